import pytest

from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.parsing import parsed
from livesmith_kernel.c.types.program import Program
from livesmith_kernel.patched_tree import PatchedTree
from tests.support.layouts import HEADER, SOURCE, fixed, toy

BOX = """struct box {
	u8 tag;
	union { u32 n; u16 half; };
	u8 on:1;
	int slot[2];
};
struct lid { int n; };
#define box_n(b) ((b)->n)
static inline void bump(struct box *b) { b->n++; }
"""
USES = """/* Ünïcode moves bytes, and not characters. */
struct box first = { .n = 1 };
struct box *find(int key);

int use(struct box *b, struct lid *l, void *p)
{
	struct box *made = kmalloc(sizeof(b->n));

	if (l->n) (b)->n = READ_ONCE(find(1)[0].n);
	WRITE_ONCE(first.n, box_n(b));
	b->slot[1] = 2;
	kfree(container_of(p, struct box, n));
	memset(&made->n, 0, 4);
	return 0;
}
"""


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return toy(tmp_path_factory.mktemp("typed"), BOX, USES)


def test_a_record_has_its_offsets_and_holes(target):
    box = Program(PatchedTree(target, {})).record(HEADER, "struct box")
    assert [(m.name, m.offset, m.bits, m.in_union) for m in box.members] == [
        ("tag", 0, 8, False),
        ("n", 32, 32, True),
        ("half", 32, 16, True),
        ("on", 64, 1, False),
        ("slot", 96, 64, False),
    ]
    assert (box.size, box.holes) == (20, [(8, 24), (65, 31)])


def test_each_access_is_found_by_its_type_with_its_text_and_use(target):
    program = Program(PatchedTree(target, {}))
    found = program.accesses(HEADER, "struct box", ["n", "slot"])
    assert [(a.function, target.read(a.path)[slice(*a.span)], a.use) for a in found] == [
        ("box_n", "(b)->n", "read"),
        ("bump", "b->n", "update"),
        ("first", ".n", "write"),
        ("use", "b->n", "unevaluated"),
        ("use", "(b)->n", "write"),
        ("use", "find(1)[0].n", "read"),
        ("use", "first.n", "write"),
        ("use", "b->slot", "write"),
        ("use", "n", "address"),
        ("use", "made->n", "address"),
    ]
    assert (found[0].in_macro, found[0].expanded_in, found[-1].call) == (True, ("use",), "memset")
    made, freed = program.calls(["kmalloc", "kfree"], [SOURCE])
    assert made.result.record == freed.arguments[0].type.record == "struct box"


def test_a_use_that_does_not_compile_is_refused_and_not_missed(target):
    tree = fixed(target, ("&made->n", "&unknown->n"))
    with pytest.raises(Refused, match="does not compile where it uses n"):
        Program(tree).accesses(HEADER, "struct box", ["n"])


@pytest.mark.usefixtures("confined_by")
def test_libclang_reads_the_tree_and_nothing_outside_it(target, tmp_path):
    (tmp_path / "outside.h").write_text("#define SIZE 77\n")
    text = f'#define ELSEWHERE "{tmp_path}/outside.h"\n#include ELSEWHERE\n'
    text += "#ifndef SIZE\n#define SIZE 1\n#endif\nstruct probe { char bytes[SIZE]; };\n"
    tree = fixed(target, ("struct lid {", f"{text}struct lid {{"))
    seen = parsed(tree, target.reach([SOURCE])[0], records=["struct probe"])
    assert seen.records["struct probe"].size == 1 and seen.errors
