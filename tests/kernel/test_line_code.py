"""Where changed lines are in compiled code, beside what that code does when it runs."""

import random
import shutil

import pytest

from livesmith_builder.changed_code import from_objects
from livesmith_contracts.exercise import Code
from livesmith_kernel.apply import Application
from livesmith_kernel.binary.symbols import Symbols
from livesmith_kernel.c.line_numbers import LineMap
from livesmith_kernel.line_code.changed import changed_code
from livesmith_kernel.line_code.differences import differences
from livesmith_kernel.line_code.placement import placed
from tests.support.traced import PRELUDE, Program, built, missed, runs, tool, wrong_claims

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is missing")
TOP = PRELUDE.count("\n")
VERSIONS = ("-gdwarf-4", "-gdwarf-5")


def sides(marked):
    """A text before and after a patch, from one whose lines may begin with + or -."""
    lines = marked.splitlines(keepends=True)
    return [
        "".join(line.removeprefix(own) for line in lines if line[0] != other)
        for own, other in ("-+", "+-")
    ]


def patched(folder, marked, *flags):
    before, after = sides(PRELUDE + marked)
    return built(folder, {"a.c": before}, {"a.c": after}, *flags), after


def by_text(changed):
    return {line.text.strip(): line for line in changed.lines}


def subject(body):
    return f"int subject(struct thing *t, int a, int b)\n{{\n{body}}}\n"


def assert_exact(changed, seen, *texts):
    """These lines, and their branches, are seen in just the runs in which they ran."""
    assert not wrong_claims(changed, seen) and not missed(changed, seen)
    for line in map(by_text(changed).get, texts):
        assert not line.code.partial
        assert [run.saw(line.code) for run in seen] == [line.line in run.lines for run in seen]
        assert any(run.saw(line.code) for run in seen)
        if line.branch is not None:
            assert [run.saw(line.branch) for run in seen] == [line.line in r.held for r in seen]
            assert {run.saw(line.branch) for run in seen} == {True, False}


@pytest.mark.parametrize("version", VERSIONS)
def test_a_new_check_and_its_cold_error_path_are_seen_when_they_run(tmp_path, version):
    body = """\
	if (get(1))
		return 1;
+	/* Too long. */
+
+	if (t->len > 5) {
+		warn(a);
+		return -22;
+	}
	put(b);
	return 0;
"""
    changed, source = patched(tmp_path, subject(body), version)
    lines = by_text(changed)
    assert [*lines] == ["if (t->len > 5) {", "warn(a);", "return -22;", "}"]
    assert_exact(changed, runs(tmp_path, source, 40), *[*lines][:3])
    assert [line.rejects for line in changed.lines] == [True, False, False, False]
    assert {span.section for span in lines["warn(a);"].code.instructions} == {
        ".text.unlikely.subject"
    }
    assert lines["}"].code == Code()
    assert [(edit.first, edit.last) for edit in changed.edits] == [(TOP + 4, TOP + 5)]


@pytest.mark.parametrize(
    "body",
    [
        pytest.param(
            "\tif (get(1))\n\t\treturn -22;\n+\tif (get(2))\n+\t\treturn -22;\n"
            "\tput(a);\n\treturn 0;\n",
            id="an error that an earlier check returns too",
        ),
        pytest.param(
            "+\tif (get(2)) {\n+\t\tput(1);\n+\t\treturn -22;\n+\t}\n"
            "\tif (get(1)) {\n\t\tput(1);\n\t\treturn -22;\n\t}\n\treturn get(a);\n",
            id="a tail that a later check has too",
        ),
        pytest.param("+\tif (a > 3)\n+\t\tb = 3;\n\tput(b);\n\treturn 0;\n", id="a cmov"),
        pytest.param(
            "\tint err = 0;\n+\tif (a > 3) {\n+\t\terr = -22;\n+\t\tgoto out;\n+\t}\n"
            "\terr = get(1);\nout:\n\tdrop(t);\n\treturn err;\n",
            id="a constant that is loaded before the test",
        ),
        pytest.param(
            "\tif (a == 1)\n\t\treturn -22;\n+\tif (a == 2)\n+\t\treturn -22;\n\treturn get(b);\n",
            id="two tests that become one",
        ),
        pytest.param(
            "+\tif (get(1))\n+\t\tPUBLISH(a);\n+\tif (get(2) > 7)\n+\t\tBUG();\n\treturn get(b);\n",
            id="macros whose last marks lie on the other path",
        ),
    ],
)
def test_code_that_gcc_hoists_or_shares_is_not_taken_for_the_lines_own(tmp_path, body):
    changed, source = patched(tmp_path, subject(body))
    seen = runs(tmp_path, source, 40)
    assert {changed.lines[0].line in run.held for run in seen} == {True, False}
    assert not wrong_claims(changed, seen) and not missed(changed, seen)
    assert all(line.code != Code() for line in changed.lines if "return" in line.text)


def test_a_condition_of_several_lines_has_its_branch_on_the_first_that_changed(tmp_path):
    body = (
        "\tif (get(0)) {\n\t\tput(0);\n\t} else if (get(1) ||\n"
        "+\t    get(2) ||\n+\t    get(3) ||\n"
        "\t    get(4)) {\n\t\tdrop(t);\n\t}\n\treturn get(5);\n"
    )
    changed, source = patched(tmp_path, subject(body))
    first, second = changed.lines
    assert second.branch is None and not first.rejects
    seen = runs(tmp_path, source, 40)
    assert [run.saw(first.branch) for run in seen] == [first.line - 1 in run.held for run in seen]
    assert [run.saw(second.code) for run in seen] == [second.line in run.lines for run in seen]


def test_a_last_operand_without_a_call_is_shown_by_what_follows_it(tmp_path):
    body = "\tif (get(1) ||\n+\t    a > 5)\n-\t    0)\n\t\treturn 1;\n\treturn get(5);\n"
    changed, source = patched(tmp_path, subject(body))
    seen, code = runs(tmp_path, source, 40), changed.lines[0].code
    assert code.partial and any(run.saw(code) for run in seen)
    assert not any(run.saw(code) and changed.lines[0].line not in run.lines for run in seen)


def test_a_file_with_its_own_line_directive_is_unknown_and_says_so(tmp_path):
    text = PRELUDE + '#line 1 "other.c"\n' + subject("\treturn get(a);\n")
    changed = built(tmp_path, {}, {"a.c": text}, remark="its own #line")
    assert by_text(changed)["return get(a);"].code is None


def test_an_argument_on_a_line_of_its_own_runs_with_its_statement(tmp_path):
    changed, _ = patched(tmp_path, subject("\tput(\n-\t\t1);\n+\t\t2);\n\treturn 0;\n"))
    assert changed.lines[0].code.statement_starts
    assert [(edit.first, edit.last) for edit in changed.edits] == [(TOP + 4, TOP + 4)]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_line_has_what_was_inlined_at_it_and_every_copy_of_itself(tmp_path, version):
    marked = """\
static inline void count(struct thing *t)
{
	t->count += get(1);
}
+static inline void livesmith_note(struct thing *t)
+{
+	count(t);
+}
+static inline void unused(void)
+{
+	put(9);
+}
""" + subject(
        "\tif (a > 5)\n+\t\tlivesmith_note(t);\n-\t\t;\n"
        "\tif (b > 5)\n+\t\tlivesmith_note(t + 0);\n-\t\t;\n\treturn 0;\n"
    )
    changed, source = patched(tmp_path, marked, version)
    seen = runs(tmp_path, source, 40)
    assert_exact(changed, seen, "count(t);", "livesmith_note(t);")
    inner = by_text(changed)["count(t);"]
    assert sum(span.end - span.start for span in inner.code.instructions) >= 2 * 10
    note, unused = changed.added_functions
    assert (note.name, note.generated, unused.generated) == ("livesmith_note", True, False)
    assert [run.saw(note.code) for run in seen] == [inner.line in run.lines for run in seen]
    assert unused.code == by_text(changed)["put(9);"].code == Code()


def test_lines_without_instructions_have_no_code(tmp_path):
    body = """\
+	int spare;
+#ifdef CONFIG_ABSENT
+	put(1);
+#endif
+	if (ENABLED)
+		put(2);
+	NOTHING(a);
	return get(a);
"""
    macros = "+#define ENABLED 0\n+#define NOTHING(x) \\\n+\tdo { } while (0)\n"
    changed, _ = patched(tmp_path, macros + subject(body))
    assert len(changed.lines) == 10
    assert all(line.code == Code() for line in changed.lines)


@pytest.mark.parametrize("version", VERSIONS)
def test_static_functions_of_one_name_are_told_apart(tmp_path, version):
    def unit(name, factor):
        return sides(
            f'#include "sub/../both.h"\n__attribute__((noinline)) static int same(int a)\n{{\n'
            f"+\tput({factor});\n\treturn shared(a) * {factor};\n}}\n"
            f"int {name}(int a)\n{{\n\treturn same(a) + 1;\n}}\n"
        )

    header = sides(
        PRELUDE + "static inline int shared(int a)\n{\n+\twarn(a);\n\treturn get(a);\n}\n"
    )
    texts = {"x/main.c": unit("one", 3), "y/main.c": unit("two", 77), "include/both.h": header}
    (tmp_path / "include/sub").mkdir(parents=True)
    before, after = ({path: pair[side] for path, pair in texts.items()} for side in (0, 1))
    lines = by_text(built(tmp_path, before, after, version))
    module = Symbols((tmp_path / "module.o").read_bytes())
    first, second = sorted((s for s in module.functions if s.name == "same"), key=lambda s: s.start)
    assert first.section == second.section

    def holders(text):
        spans = lines[text].code.instructions
        return {module.covering(first.index, span.start + 1) for span in spans}

    assert (holders("put(3);"), holders("put(77);")) == ({first}, {second})
    assert holders("warn(a);") == {first, second} and lines["warn(a);"].file == "include/both.h"


def test_a_function_that_the_module_has_twice_or_with_other_bytes_is_not_placed(tmp_path):
    text = PRELUDE + "__attribute__((used)) static int same(int a)\n{\n\treturn get(a) + 7;\n}\n"
    changed = built(tmp_path, {}, {"x/main.c": text, "y/main.c": text}, remark="of same can be")
    assert by_text(changed)["return get(a) + 7;"].code is None
    assert changed.added_functions[0].code == Code(partial=True)
    data = (tmp_path / "x/main.o").read_bytes()
    own, other = Symbols(data), Symbols(data.replace(b"\x83\xc0\x07", b"\x83\xc0\x08"))
    assert [bool(placed(own, own, module)[0].in_module) for module in (own, other)] == [True, False]


def test_damaged_debug_information_gives_unknown_lines_and_says_so(tmp_path):
    _, after = patched(tmp_path, subject("+\tput(a);\n\treturn 0;\n"))
    fix = Application([], {"a.c": after.replace("\tput(a);\n", "")}, {"a.c": after})
    listing = tool(tmp_path, "objdump", "-dz", "--no-show-raw-insn", "module.o")
    module, whole = ((tmp_path / name).read_bytes() for name in ("module.o", "a.o"))
    symbols, pick, outcomes = Symbols(whole), random.Random(1), set()
    for _ in range(60):
        name = pick.choice([".debug_line", ".debug_info", ".debug_abbrev"])
        stored = symbols.section_data(symbols.section_names.index(name))
        damaged = bytearray(whole)
        damaged[whole.index(stored) + pick.randrange(len(stored))] = pick.randrange(256)
        (tmp_path / "damaged.o").write_bytes(damaged)
        objects = [(tmp_path / "damaged.o", tmp_path / "a.o")]
        changed, remark = from_objects(objects, module, listing, fix, LineMap())
        outcomes.add(bool(remark))
        assert not remark or (changed.lines[0].code is None and "can be watched" in remark)
    assert outcomes == {True, False}


def test_a_function_that_moves_to_another_file_is_not_added():
    function = "int moved(void)\n{\n\treturn 1;\n}\n"
    fix = Application([], {"a.c": function, "b.c": None}, {"a.c": "", "b.c": function})
    changed = changed_code(fix, [])
    assert not changed.added_functions and len(changed.lines) == 4
    assert [(edit.file, edit.first, edit.last) for edit in changed.edits] == [("a.c", 1, 4)]


@pytest.mark.parametrize("seed", range(20))
def test_differences_turn_the_old_lines_into_the_new(seed):
    pick = random.Random(seed)
    old = [pick.choice(["}", "", str(n)]) for n in range(pick.choice([0, 5, 40, 900]))]
    new = list(old)
    for _ in range(pick.randint(0, 4)):
        at = pick.randint(0, len(new))
        new[at : at + pick.randint(0, 2)] = pick.choices(["}", "", "new"], k=pick.randint(0, 3))
    found, result = differences(old, new), list(old)
    for was, now in reversed(found):
        result[was.start : was.stop] = new[now.start : now.stop]
    assert result == new and sum(len(now) for _, now in found) <= 12


def test_most_lines_of_random_programs_are_seen_to_run_and_none_that_does_not(tmp_path):
    shown = []
    for seed in range(8):
        source = Program(seed).text
        changed = built(tmp_path, {}, {"a.c": source}, VERSIONS[seed % 2])
        seen = runs(tmp_path, source, 30)
        assert not wrong_claims(changed, seen), seed
        shown += (
            bool(line.code) and any(run.saw(line.code) for run in seen)
            for line in changed.lines
            if line.code != Code() and any(line.line in run.lines for run in seen)
        )
    assert sum(shown) > 0.7 * len(shown)
