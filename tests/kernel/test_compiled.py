"""The readers of gcc's output, on what this machine's gcc makes of small programs."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from livesmith_kernel.binary import dwarf, gimple
from livesmith_kernel.binary.compiled import DUMP_FLAGS, Compiled

SOURCE = """
enum mode { QUIET, LOUD = 7 };
typedef struct { int counter; } atomic_t;
struct thing {
	char tag;
	unsigned dead:1, busy:2;
	union { long number; struct thing *next; };
	atomic_t users;
	enum mode modes[3];
};
void sink(const char *, void *);
static int calls;
static inline void hold(struct thing *t) { t->users.counter++; }
static void callback(void) { calls++; }
int use(struct thing *t, int how)
{
	switch (how) {
	case 1:
		hold(t);
		break;
	case 2:
		asm goto("jmp %l0\\n\\t# \\"quoted\\"" :::: out);
		sink("a, (b", callback);
		break;
	default:
		return -1;
	}
out:
	return calls;
}
"""


def compiled(folder, source, *flags):
    folder.mkdir(exist_ok=True)
    (folder / "unit.c").write_text(source)
    sections = ["-ffunction-sections", "-fdata-sections", "-fno-pic", "-mcmodel=kernel"]
    command = ["gcc", "-O2", "-g", *sections, *DUMP_FLAGS.split(), *flags, "-c", "unit.c"]
    subprocess.run(command, cwd=folder, check=True)
    return Compiled(folder / "unit.o")


@pytest.fixture
def unit(tmp_path):
    return compiled(tmp_path, SOURCE)


def test_calls_keep_their_arguments_and_lines(unit):
    (call,) = [s for s in unit.functions["use"].statements if s.callee == "sink"]
    assert (call.arguments, call.where) == (('"a, (b"', "callback"), "unit.c:23")


def test_every_block_is_reached_through_cases_and_asm_goto(unit):
    blocks = unit.functions["use"].code.blocks
    reached = {number for block in blocks.values() for number in block.successors}
    assert reached == set(list(blocks)[1:])
    (jump,) = [block for block in blocks.values() if any(s.is_asm for s in block.statements)]
    assert unit.functions["use"].code.labels["out"] in jump.successors


def test_inlining_and_references_are_read_from_the_object(unit):
    use = unit.symbols.by_name["use"]
    assert unit.sources_of(use) == {"use", "hold"}
    taken = {r.string or r.name for r in unit.symbols.references(use) if not r.relative}
    assert taken == {b"a, (b", "callback"}
    assert {user.name for user in unit.symbols.users["calls"]} == {"use", "callback"}


def test_a_shape_changes_with_what_a_function_says_and_not_where_it_stands(unit, tmp_path):
    above = "struct other { int a; };\nint more(struct other o) { return o.a ? 1 : 2; }\n"
    moved = compiled(tmp_path / "moved", above + SOURCE)
    edited = compiled(tmp_path / "edited", SOURCE.replace("return -1", "return -2"))
    assert moved.functions["use"].shape == unit.functions["use"].shape
    assert edited.functions["use"].shape != unit.functions["use"].shape


@pytest.mark.parametrize("version", ["-gdwarf-4", "-gdwarf-5"])
def test_layouts_have_bit_fields_and_unnamed_members(tmp_path, version):
    types = dwarf.types_in(compiled(tmp_path, SOURCE, version).file.read_bytes())
    assert [str(member) for member in types.layouts["struct thing"].members] == [
        "tag (s8) at byte 0",
        "dead (u32) at byte 1, bit 0, 1 wide",
        "busy (u32) at byte 1, bit 1, 2 wide",
        "number (s64) at byte 8",
        "next (struct thing *) at byte 8",
        "users.counter (s32) at byte 16",
        "modes (u32[3]) at byte 20",
    ]
    assert (types.layouts["atomic_t"].size, types.enumerators["LOUD"]) == (4, 7)


ATOMS = st.sampled_from(["_1", "p_2(D)", '"a, \\"b)"', "&p_2(D)->a.b[3]", "0B", "-1"])
ARGUMENTS = st.recursive(
    ATOMS,
    lambda inner: st.lists(inner, min_size=1, max_size=3).map(lambda it: f"F <{', '.join(it)}>"),
    max_leaves=10,
)


@given(st.lists(ARGUMENTS, max_size=4))
def test_arguments_are_split_only_at_their_own_commas(arguments):
    assert gimple.split_arguments(", ".join(arguments)) == arguments


@given(st.text(alphabet=';{}"<>()[] \n:=_12bgoto'))
def test_a_damaged_dump_still_parses(text):
    (function,) = gimple.functions(f";; Function f (f)\nvoid f ()\n{{\n  <bb 2> :\n{text}").values()
    assert function.code.signature == "void f ()" and 2 in function.code.blocks
