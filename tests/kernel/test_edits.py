"""Edits by item and by offset, all planned on one text."""

import random

import pytest

from livesmith_kernel.c.edits import Editor
from livesmith_kernel.c.items import outline
from livesmith_kernel.c.refusal import Refused

TEXT = "int a;\n\nint f(void)\n{\n\treturn x->y->z +\n\t\t1;\n}\n"


def span(piece):
    return TEXT.index(piece), TEXT.index(piece) + len(piece)


@pytest.mark.parametrize("seed", range(10))
def test_the_order_in_which_edits_are_planned_does_not_matter(seed):
    editor, items = Editor(TEXT), outline(TEXT)
    edits = [
        lambda: editor.replace(items[0], "long a;\n"),
        lambda: editor.put_before(items[1], items, "int g(void);\n"),
        lambda: editor.wrap(span("x"), "inner(", ")"),
        lambda: editor.wrap(span("x->y"), "outer(", ")"),
        lambda: editor.splice(span("+\n\t\t1"), "- 1"),
    ]
    for edit in random.Random(seed).sample(edits, len(edits)):
        edit()
    function = "int f(void)\n{\n\treturn outer(inner(x)->y)->z - 1\n;\n}\n"
    assert editor.of(items[1]) == function
    assert editor.text == f"long a;\nint g(void);\n{function}"


def test_edits_that_overlap_are_refused():
    editor = Editor(TEXT)
    editor.splice(span("x->y"), "p")
    editor.splice(span("y->z"), "q")
    with pytest.raises(Refused, match="overlap at `y->z"):
        _ = editor.text
