"""`#line` keeps the numbers of moved lines, leads back to the patched file, and changes no more."""

import random
import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livesmith_kernel.apply import Application
from livesmith_kernel.c.line_numbers import line_map, renumbered
from tests.support.toy_audit import sides

HEAD = "#define ID(...) __VA_ARGS__\n#define QUOTE(...) #__VA_ARGS__\n#define ALIAS() ID\n"
# `@` is a name of its own and the number of its line. `%` is where other lines may come.
SHAPES = [
    "f(@);\n%",
    "\n%",
    "/* a\n~ */ f(@);\n%",
    "f(@); /* it's \"\n~ */\n%",
    "// a \\\nnot code\n%",
    "f(@); \\ \ng();\n%",
    'f("/*", \'"\', @);\n%',
    'f("a\\\n#b");\n%',
    "#define M \\\n^1\n%#undef M\n",
    "#if 0\n%#endif\n%",
    "#ifdef NO\nit's off\n%#else\n%#endif\n%",
    "#if 1\n%#elif 1\n%#else\n%#endif\n%",
    "ID(@,\n$@);\n%",
    "f(QUOTE(a\n$b));\n%",
    "ID\n/* a */\n(@);\n%",
    # No directive may stand between a macro and its arguments, so these cannot all stay.
    "ID\n/* a\n~ */\n(?);\n%",
    "ALIAS()\n/* a\n~ */\n\n(?);\n%",
    "if (a &&\n$(@))\n%",
]
# On these the two readers of C may disagree, and the file is then left as it is.
ODD = [
    "/\\\n* a\n~ *\\\n/\n%",
    "#if 0\nit's /* off\n%#else\n%#endif\n%",
    "/* a */ # ifdef NO /* b\n*/\n%&:endif\n",
]
FILLERS = {"~": "prose\n", "^": "2 + \\\n", "$": "c,\n"}


def marked_program(seed, shapes):
    """Each line starts with a space, or with + or - if only one side has it."""
    chance, names = random.Random(seed), iter(range(10_000))

    def block(depth, mark):
        own = mark if mark != " " else chance.choice("    +-")
        text = ""
        for piece in re.split(r"([%~^$])", chance.choice(shapes)):
            if piece == "%":
                text += "".join(block(depth - 1, own) for _ in range(chance.randrange(2) * depth))
            elif piece in FILLERS:
                side = own if own != " " else chance.choice("+-")
                text += (side + FILLERS[piece]) * chance.randrange(3)
            else:
                kept = "kept" if own == " " else "other"
                piece = piece.replace("@", f"{kept}@").replace("?", "other@")
                piece = re.sub("@", lambda _: f"{next(names)} __LINE__", piece)
                text += "".join(own + line for line in piece.replace("&:", "%:").splitlines(True))
        return text

    functions = (f" void f{n}(void)\n {{\n{block(2, ' ')}{block(2, ' ')} }}\n" for n in range(6))
    return "".join(functions)


def preprocessed(folder, *texts):
    """Each text's tokens without the numbers, and the number that each name has beside it."""
    files = [folder / f"{at}.c" for at in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_text(text)
    command = ["gcc", "-E", "-P", "-w", "-std=gnu11", *files]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    probe = re.compile(r"\b((?:kept|other)\d+)\s+(\d+)")
    return [
        (
            re.findall(r'"[^"\n]*"|\w+|\S', probe.sub(r"\1", text)),
            {name: int(number) for name, number in probe.findall(text)},
        )
        for text in output.split("START")[1:]
    ]


def check(folder, before, after, must_keep=True):
    before, after = f"START;\n{before}", f"START;\n{after}"
    lines = line_map(Application([], {"a.c": before}, {"a.c": after}))
    text = lines.files["a.c"].text if lines.files else after
    (_, old), (meant, plain), (tokens, new) = preprocessed(folder, before, after, text)
    assert tokens == meant
    kept = [name for name in old if name.startswith("kept") and must_keep]
    assert {name: new[name] for name in kept} == {name: old[name] for name in kept}
    if not re.search(r"^# *(line|\d)", after, re.MULTILINE):
        assert {name: lines.line("a.c", number) for name, number in new.items()} == plain
        assert {name: lines.number("a.c", line) for name, line in plain.items()} == new
    return text


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.booleans(), st.sampled_from([[], [], ODD]))
def test_the_preprocessor_agrees(tmp_path_factory, seed, final_newline, odd):
    marked = marked_program(seed, SHAPES + odd)
    before, after = (re.sub(r"(?m)^ ", "", side) for side in sides(marked))
    end = None if final_newline else -1
    check(tmp_path_factory.mktemp("cpp"), HEAD + before[:end], HEAD + after[:end], not odd)


F = "int f(void)\n{\n\treturn g(kept1 __LINE__);\n}\n"
G = "int g(void)\n{\n\ta();\n\treturn h(kept2 __LINE__);\n}\n"
LONGER = F.replace("{\n", "{\n\tcheck(other1 __LINE__);\n")
TABLE = "TABLE(first,\n      kept3 __LINE__);\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (F + G, G + F),
        (F + G, F + G.replace("g(void)", "copy(void)").replace("kept", "other") + G),
        (F + TABLE, LONGER + TABLE),
        (F + G, LONGER + G.replace("\treturn", "        return /* a */")),
        (f'{F}#line 2 "other.y"\n{G}', f'{LONGER}#line 2 "other.y"\n{G}'),
        (f"#line 100\n{F}{G}", f"#line 100\n{LONGER}{G}"),
        (f'# 100 "a.c"\n{F}{G}', f'# 100 "a.c"\n{LONGER}{G}'),
        (F + G, f"{LONGER}#line 900\n{G}"),
        ((F + G).replace("\n", "\r\n"), (LONGER + G).replace("\n", "\r\n")),
    ],
)
def test_lines_keep_their_numbers(tmp_path, before, after):
    assert check(tmp_path, before, after) != f"START;\n{after}"


def test_added_lines_are_numbered_past_the_old_end():
    found = renumbered(F + G, LONGER + G)
    added = "\tcheck(other1 __LINE__);\n"
    assert found.text == (LONGER + G).replace(added, f"#line 10\n{added}#line 3\n")
    assert (found.lines[10], found.lines[3], found.numbers[9]) == (3, 4, 8)


def test_a_patchs_own_directive_hides_no_line_from_the_map():
    found = renumbered(F + G, f"{LONGER}#line 1\n{G}")
    assert sorted(found.lines.values()) == [1, 2, 3, 4, 5, 7, 8, 9, 10, 11]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (F + G, F.replace("g(", "h(") + G),
        (F, F + G),
        (None, F),
        (F + G, LONGER + 'char *s = R"(\n)";\n' + G),
        (F + G, LONGER + "\r" + G),
    ],
)
def test_a_file_stays_as_it_is_if_nothing_moves_or_gcc_may_read_it_otherwise(before, after):
    fix = Application([], {"a.c": before}, {"a.c": after})
    assert line_map(fix).with_directives(fix) == fix
    assert line_map(fix).line("a.c", 7) == 7
