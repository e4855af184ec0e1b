import contextlib
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from livesmith_kernel.apply import apply, reverse
from livesmith_kernel.patch import PatchError, normalise, parse, to_bytes, to_text, unified_diff
from tests.support.toy import CORE

LINES = st.sampled_from(
    [
        "a\n",
        "b\n",
        "\n",
        "\tc();\n",
        "-- x\n",
        "++ y\n",
        "@@ -1 +1 @@\n",
        "\f\n",
        "é\udcff\n",
        "d\r\n",
    ]
)
TEXTS = st.builds(
    lambda lines, tail: "".join(f"{n} {line}" for n, line in lines) + tail,
    st.lists(st.tuples(st.integers(0, 10**6), LINES), unique_by=lambda line: line[0], max_size=25),
    st.sampled_from(["", "no newline"]),
)
FIXED = CORE.replace("\tcopy(g, len);", "\tif (len < 0)\n\t\treturn -EINVAL;\n\tcopy(g, len);", 1)
FIX = unified_diff("net/core.c", CORE, FIXED)
COMMIT = f"From {'ab' * 20} Mon Sep 17 00:00:00 2001\nSubject: x\n\nWhy.\n---\n net/core.c | 2 ++\n"


def applied(patch, text):
    result = apply(parse(patch), lambda _: text)
    return [match.state for match in result.matches], result.after["net/core.c"]


@st.composite
def edits(draw):
    before = draw(TEXTS.filter(bool))
    kept = [line for line in before.split("\n") if draw(st.integers(0, 4))]
    kept.insert(draw(st.integers(0, len(kept))), "new " + draw(LINES).rstrip("\n"))
    return before, "\n".join(kept)


@given(edits())
def test_a_diff_applies_forwards_and_backwards(pair):
    before, after = pair
    patches = parse(unified_diff("net/core.c", before, after))
    assert apply(patches, lambda _: before).after == {"net/core.c": after}
    assert apply(reverse(patches), lambda _: after).after == {"net/core.c": before}


@given(st.lists(LINES, max_size=14), st.lists(LINES, max_size=14))
def test_among_lookalike_lines_a_patch_gives_the_right_text_or_is_refused(old, new):
    before, after = "x\n" + "".join(old), "x\n" + "".join(new) + "y\n"
    result = apply(parse(unified_diff("f.c", before, after)), lambda _: before)
    assert not result.clean or result.after["f.c"] == after


@given(st.lists(st.sampled_from([*FIX.splitlines(True), "@@ -1,2 +1 @@\n", "\\\n"]) | st.text()))
def test_any_text_is_parsed_or_refused(lines):
    with contextlib.suppress(PatchError):
        assert apply(parse("".join(lines)), lambda _: CORE).before


def test_gnu_patch_takes_our_diffs_without_fuzz_or_offset(tmp_path):
    (tmp_path / "net").mkdir()
    (tmp_path / "net/core.c").write_text(CORE)
    done = subprocess.run(
        ["patch", "-p1", "-F0"], input=FIX.encode(), cwd=tmp_path, capture_output=True
    )
    assert done.stdout == b"patching file net/core.c\n"
    assert (tmp_path / "net/core.c").read_text() == FIXED


@pytest.mark.parametrize(
    "saved",
    [
        FIX.replace("\n", "\r\n").encode(),
        FIX.encode("utf-8-sig"),
        FIX.replace("\n", "\r\n").encode("utf-16"),
        FIX.rstrip("\n").encode(),
        f"{COMMIT} 1 file changed, 2 insertions(+)\n\n{FIX}".encode(),
        FIX.replace("a/net", "net").replace("b/net", "net").encode(),
        FIX.replace("\n \n", "\n\n").encode(),
        FIX.replace("a/net/core.c", "linux.orig/net/core.c.orig\t2026-01-01").encode(),
        f"Subject: x\n\n- a point\n---\n net/core.c | 2 ++\n\n{FIX}-- \n2.39.5\n\n".encode(),
    ],
)
def test_a_patch_as_people_save_it_means_the_same(saved):
    assert applied(normalise(saved), CORE) == (["applies"], FIXED)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (FIX.encode("utf-16")[:-41], "shorter"),
        (FIX.encode("utf-16-le"), "without a BOM"),
        (FIX.encode("utf-32"), "UTF-32"),
    ],
)
def test_an_encoding_that_cannot_be_read_is_named(saved, cause):
    with pytest.raises(PatchError, match=cause):
        parse(normalise(saved))


@given(st.binary())
def test_the_bytes_of_an_added_line_survive_beside_a_bom(added):
    saved = b"+" + added.replace(b"\n", b"") + b"\n"
    assert to_bytes(normalise(b"\xef\xbb\xbf--- a\n+" + saved)) == b"--- a\n+" + saved


def test_bytes_that_are_not_utf8_survive():
    assert to_bytes(to_text(b"\xe9\xff")) == b"\xe9\xff"


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ("<html><body>Are you a robot?</body></html>\n", "no unified diff"),
        (FIX + "+\tforgotten();\n", "line 12: the hunk is longer"),
        (FIX + "\n+\tforgotten();\n", "line 13: the hunk is longer"),
        (FIX.rsplit("\n", 2)[0] + "\n", "shorter"),
        (FIX + "@@ -30,3 +30 3 @@\n a\n", "line 12: the @@ line is damaged"),
        (f"{COMMIT} 2 files changed, 3 insertions(+)\n\n{FIX}", "line 19: it ends after 2 changed"),
        ("--- a/net/core.c\n+++ b/net/core.c\n", "has no hunk"),
        (FIX.replace("net/core.c", "../../etc/passwd"), "not a path inside"),
        (FIX.replace("a/net", "/net").replace("b/net", "/net"), "not a path inside"),
        (FIX.replace("core.c", "$(reboot).c"), "not a path inside"),
    ],
)
def test_a_damaged_patch_is_refused_with_its_cause(patch, message):
    with pytest.raises(PatchError, match=message):
        parse(patch)


def test_a_hunk_may_move_but_stays_in_its_own_function():
    assert applied(FIX, "\n" * 9 + CORE) == (["applies"], "\n" * 9 + FIXED)


def test_there_is_no_fuzz():
    drifted = CORE.replace("finish(g)", "finish(g, 0)")
    assert applied(FIX, drifted) == (["mismatch"], drifted)


def test_a_lookalike_function_is_neither_patched_nor_taken_for_the_fix():
    drifted = CORE.replace("finish(g)", "finish(g, 0)", 1)
    assert applied(FIX, drifted)[0] == ["mismatch"]
    other_is_fixed = drifted.replace(
        "\tcopy(g, len);\n\tfinish(g);", FIXED.split("prepare(g);\n")[1].split("\n\treturn err")[0]
    )
    assert "-EINVAL" in other_is_fixed
    assert applied(FIX, other_is_fixed)[0] == ["mismatch"]


def test_a_fix_that_is_there_is_not_applied_to_the_lookalike():
    assert applied(FIX, FIXED) == (["already_applied"], FIXED)


def test_without_a_label_two_matches_are_ambiguous():
    unlabelled = FIX.replace("@@ int gadget_read(struct gadget *g, int len)", "@@")
    assert applied(unlabelled, "\n" + CORE)[0] == ["ambiguous"]


def test_a_series_applies_in_order():
    final = FIXED.replace("len < 0", "len <= 0")
    assert applied(FIX + unified_diff("net/core.c", FIXED, final), CORE) == (["applies"] * 2, final)


def test_a_fix_that_renames_its_function_is_recognised_in_reverse():
    before = "int f(void)\n{\n" + "".join(f"\tstep({n});\n" for n in range(12)) + "}\n"
    after = before.replace("int f(", "int __f(").replace("step(10)", "leap(10)")
    patches = parse(unified_diff("f.c", before, after))
    assert len(patches[0].hunks) == 2
    assert apply(reverse(patches), lambda _: after).after == {"f.c": before}
