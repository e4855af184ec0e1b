"""A type that gets its old definition back must still compile, and keep what the fix parts."""

import pytest

from tests.support.layouts import fixed, kept, output, toy

pytestmark = pytest.mark.slow

HEADER = """struct box {
	int kind;
	union {
		struct {
			int size;
			int start;
		};
		struct {
			int count;
			int parent;
		};
	};
};
"""
SOURCE = """void as_file(struct box *box)
{
	box->start = 77;
}

void as_folder(struct box *box, int up)
{
	box->parent = up;
}

int parent_of(struct box *box)
{
	return box->parent;
}
"""
LEAVES = (("\t\t\tint parent;\n", ""), ("\tint kind;\n", "\tint kind;\n\tint parent;\n"))


def test_a_new_store_spares_the_neighbour_and_an_old_one_still_serves_old_code(tmp_path):
    clears = ("box->start = 77;", "box->start = 77;\n\tbox->parent = 0;")
    work = kept(fixed(toy(tmp_path, HEADER, SOURCE), *LEAVES, clears))
    main = """struct box a, b; as_file(&a); as_folder(&b, 5);
    say(a.start); say(parent_of(&a)); say(parent_of(&b)); say(b.parent);"""
    assert output(work.tree, tmp_path, main) == [77, 0, 5, 5]
    assert "parts parent of struct box from start" in work.review[0]


def test_a_union_that_becomes_a_struct_holds_both_values(tmp_path):
    work = kept(fixed(toy(tmp_path, HEADER, SOURCE), ("union {", "struct {")))
    main = "struct box a; as_file(&a); as_folder(&a, 5); say(a.start); say(parent_of(&a));"
    assert output(work.tree, tmp_path, main) == [77, 5]
    assert any("old code finds parent stale" in doubt for doubt in work.review)


def test_a_restored_definition_keeps_a_constant_that_the_fix_renames(tmp_path):
    header = "#define ROOM 12\n\nstruct box {\n\tchar name[ROOM];\n};\n"
    work = kept(fixed(toy(tmp_path, header, ""), ("ROOM", "NAME_ROOM")))
    assert output(work.tree, tmp_path, "say(sizeof(struct box)); say(NAME_ROOM);") == [12, 12]
    assert header.partition("\n\n")[2] in work.read("include/linux/box.h")


def test_a_trace_headers_list_keeps_its_values(tmp_path):
    header = (
        "#define TRACE_SYSTEM box\n"
        '#define whys \\\n\tEM(why_get, "get") \\\n\tE_(why_see, "see")\n\n'
        "#define EM(a, b) a,\n#define E_(a, b) a\nenum why { whys };\n"
    )
    target = toy(tmp_path, header, "int put(void)\n{\n\treturn why_get;\n}\n")
    inserted = "\tE_(why_see", '\tEM(why_put, "put") \\\n\tE_(why_see'
    work = kept(fixed(target, inserted, ("return why_get", "return why_put")))
    assert output(work.tree, tmp_path, "say(why_see); say(put());") == [1, 2]
    assert work.tree.changed == ["net/box.c"] and "why_put (2) as a number" in work.review[0]
