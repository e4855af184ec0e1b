"""What makes two patches the same patch, to a revocation."""

import difflib

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from livesmith_cases.patch_identity import edits_digest
from livesmith_kernel.patch import to_bytes, unified_diff

BEFORE = [f"\tstep_{number}(a, b);\n" for number in range(12)]
WORDS = st.sampled_from(["x", "y", "1", "(", ")", ";", "<", "=", '"a /* b"', '"a  /* b"', "'\"'"])
CODE = st.lists(WORDS, min_size=1, max_size=6)
GAPS = st.sampled_from([" ", "\t", "\f", " /* why */ ", " /* two\n * lines */ ", "\n", " // c\n"])


def adding(text, at=5, path="a.c", context=3):
    after = "".join([*BEFORE[:at], text, "\n", *BEFORE[at:]])
    lines = [f"{line}\n" for line in after.split("\n")[:-1]]
    diff = difflib.unified_diff(BEFORE, lines, f"a/{path}", f"b/{path}", n=context)
    return edits_digest("".join(diff).encode())


@given(CODE, st.data(), st.integers(1, 5))
def test_comments_spacing_and_context_make_no_difference(code, data, context):
    respaced = "".join(word + data.draw(GAPS) for word in code)
    assert adding(respaced, context=context) == adding(" ".join(code))


@given(CODE, CODE)
def test_other_code_is_another_patch(one, other):
    assume(one != other)
    assert adding(" ".join(one)) != adding(" ".join(other))


@pytest.mark.parametrize("elsewhere", [{"at": 6}, {"path": "b.c"}])
def test_the_same_code_in_another_place_is_another_patch(elsewhere):
    assert adding("x;") != adding("x;", **elsewhere)


@given(*[st.text("ab \n\r\f\\/*\"'+-@\udcff", max_size=30)] * 2)
def test_whatever_the_patcher_writes_can_be_read(before, after):
    assert edits_digest(to_bytes(unified_diff("a.c", before, after)))
