"""A struct that the target has under another tag. All of the source here is made up."""

import pytest

from livesmith_kernel.apply import apply
from livesmith_kernel.patch import parse, unified_diff
from livesmith_patcher.adapt import adapt
from tests.support.toy import COMPILED, FILES, make_toy_target

PATH = "net/core.c"
SOURCE = """\
struct {tag} {{
	int size;
}};

static int note_read({parameter}, int len)
{{
	int total = 0;
	int step = 1;
	int spare = 2;

	total += step;
	total += spare;
	total += len;
	return total;
}}

static int note_size(void *data)
{{
{local}	return 1;
}}
"""
CHECK = ("\ttotal += len;\n", "\tif (len < sizeof(struct wire_note))\n\t\treturn -1;\n")
AS_PARAMETER = {"parameter": "struct {tag} *note", "local": ""}
AS_CAST = {"parameter": "void *note", "local": "\tdata = (struct {tag} *)data;\n"}


def source(tag, form):
    return SOURCE.format(tag=tag, **{key: text.format(tag=tag) for key, text in form.items()})


def checked(text, check=CHECK[1]):
    return text.replace(CHECK[0], check + CHECK[0]).replace("return 1;", "return 2;")


def adapted(folder, upstream, text, check=CHECK[1]):
    target = make_toy_target(folder, files=FILES | {PATH: text}, compiled=COMPILED)
    result = adapt(unified_diff(PATH, upstream, checked(upstream, check)), target)
    return result, result.patch and apply(parse(result.patch), target.read).after[PATH]


@pytest.mark.parametrize(
    ("form", "witness"),
    [(AS_PARAMETER, "`note` in note_read()"), (AS_CAST, "`data` in note_size()")],
)
def test_a_tag_is_taken_from_a_variable_that_both_have(tmp_path, form, witness):
    text = source("old_note", form)
    result, after = adapted(tmp_path, source("wire_note", form), text)
    assert after == checked(text).replace("wire_note", "old_note"), result.refusal
    assert any(witness in d and "same size" in d for d in result.doubts)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("*note,", "*memo,"),
        ("struct old_note", "union old_note"),
        ("\treturn total;", "\t{\n\t\tstruct other *note;\n\t}\n\treturn total;"),
    ],
)
def test_a_tag_that_no_one_variable_shows_is_refused(tmp_path, old, new):
    text = source("old_note", AS_PARAMETER).replace(old, new)
    result, _ = adapted(tmp_path, source("wire_note", AS_PARAMETER), text)
    assert result.patch is None
    assert "struct wire_note" in result.refusal


def test_a_tag_that_the_fix_uses_too_is_another_struct(tmp_path):
    check = CHECK[1].replace("))", ") + sizeof(struct old_note))")
    sides = (source(tag, AS_PARAMETER) for tag in ("wire_note", "old_note"))
    assert adapted(tmp_path, *sides, check)[0].patch is None
