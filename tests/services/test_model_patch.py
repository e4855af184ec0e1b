"""What the patcher does with a model's edits, look-ups and quotes."""

import pytest

from livesmith_contracts.advice import (
    HunkMark,
    Lookup,
    NotAffectedClaim,
    Quote,
    Replacement,
    RewritePlan,
    Substitution,
)
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.patch import parse, unified_diff
from livesmith_patcher import lookups
from livesmith_patcher.not_affected import verified
from livesmith_patcher.propose.context import RewriteContext
from livesmith_patcher.round import carry_out, compiled_part
from tests.support.model import CHECK, USE
from tests.support.toy import CORE

PATH = "net/core.c"
FIXED = CORE.replace(USE, CHECK + USE, 1).replace("\treset(id);", "\treset(id, 1);")
# Its first hunk does not apply, and its second does.
FIX = unified_diff(PATH, *(text.replace("finish(", "done(", 1) for text in (CORE, FIXED)))


def edit(old=USE, new=CHECK + USE, file=PATH, within="gadget_read"):
    return Replacement(file=file, old=old, new=new, within=within)


def patched(toy, *edits, statuses=("adapted", "kept"), **fields):
    plan = RewritePlan(
        attempt_index=2,
        input_failure="",
        target_change_id=None,
        strategy="model_patch",
        reason="r",
        semantic_must_keep=("all",),
        replacements=edits,
        hunks=[
            HunkMark(hunk=n, file=PATH, status=s, reason="r") for n, s in enumerate(statuses, 1)
        ],
        **fields,
    )
    return carry_out(RewriteContext(compiled_part(FIX, toy), plan, original=parse(FIX)))


@pytest.mark.parametrize(
    "edits",
    [
        [edit()],
        [edit("    copy(g,  len);\n", f"{CHECK}    copy(g,  len);\n")],
        [edit(), edit("\treset(id);\n", "\treset(id, 1);\n", within=None)],
    ],
    ids=["exact", "spacing lost", "kept hunk written out too"],
)
def test_edits_and_kept_hunks_make_the_fix(toy, edits):
    done = patched(toy, *edits)
    assert done.tree.read(PATH) == FIXED
    assert done.record.proven and not done.record.review and done.record.reasons == ("r",)
    assert [entry.function for entry in done.record.edits] == ["gadget_read"]


def test_an_edit_of_another_file_is_for_a_person_to_judge(toy):
    other = edit("\treturn 1;\n", "\treturn 2;\n", "net/part.c", None)
    assert any("part" in doubt for doubt in patched(toy, edit(), other).record.review)


def test_marking_a_hunk_dropped_excuses_nothing(toy):
    record = patched(toy, statuses=["dropped", "kept"]).record
    assert not record.proven and any("len > limit" in doubt for doubt in record.review)


def test_nothing_that_a_plan_declares_proves_it(toy):
    precedent = {"cve_id": "CVE-2026-0002", "run_id": "20260101-000000-abcdef"}
    rule = Substitution(
        kind="arguments", upstream="limit", target="roof", basis="memory", precedent=precedent
    )
    done = patched(toy, edit(new=CHECK.replace("limit", "roof") + USE), substitutions=[rule])
    assert done.record.review and not done.record.proven and not done.record.substitutions


@pytest.mark.parametrize(
    ("edits", "statuses", "reason"),
    [
        ([edit(within=None)], ["adapted", "kept"], "stand 2 times in net/core.c, at lines 13, 24"),
        ([edit(USE + "\tdone(g);\n")], ["adapted", "kept"], r"lacks `done\(g\);` after"),
        ([edit(within="other")], ["adapted", "kept"], "does not define other"),
        ([edit("")], ["adapted", "kept"], "only for a new file"),
        ([], ["kept", "kept"], "marked kept, and do not apply"),
        ([edit("\treset(id);\n", "", within=None)], ["adapted", "kept"], "change line 31"),
        ([edit(new=CHECK.replace(">", "<=") + USE)], ["adapted", "kept"], "the opposite"),
    ],
)
def test_a_patch_is_refused_with_its_cause(toy, edits, statuses, reason):
    with pytest.raises(Refused, match=reason):
        patched(toy, *edits, statuses=statuses)


@pytest.mark.parametrize(
    "path",
    [
        "net/Makefile",
        "net/mktable.c",
        "arch/x86/entry.S",
        "scripts/mod/modpost.c",
        "include/generated/autoconf.h",
        "net/new.h",
        "../outside.c",
        "net/../net/core.c",
    ],
)
def test_only_the_kernels_own_c_is_edited(toy, path):
    with pytest.raises(Refused, match=r"Edit 2: .*(is no C source|compiles no file)"):
        patched(toy, edit(), edit(toy.read(path) or "", "int a;\n", path, None))


def asked(toy, tool, **fields):
    (answer,) = lookups.look_up([Lookup(tool=tool, **fields)], toy, {PATH})
    return f"{answer.summary}\n{answer.text}"


def test_look_ups_read_the_target(toy):
    (toy.tree / ".config").write_text("CONFIG_NET=y\n")
    assert "net/core.c:24: copy(g, len);    [below static int gadget_peek" in asked(
        toy, "find", name="copy("
    )
    assert "files: 0." in asked(toy, "find", name="copy(", path="include")
    assert "\tint size;\n};" in asked(toy, "read", name="struct gadget")
    assert "lines 29 to 33\nSYSCALL" in asked(toy, "read", name="sys_gadget_reset", path=PATH)
    assert asked(toy, "read", path=PATH, lines=(13, 13)).endswith(f"\n{USE}")
    assert "No definition" in asked(toy, "read", name="absent")
    assert "compiles nothing under" in asked(toy, "find", name="x", path="nowhere")
    assert "CONFIG_NET is y" in asked(toy, "config", name="NET")
    assert "not set" in asked(toy, "config", name="CONFIG_USB")


@pytest.mark.parametrize("path", ["certs/signing_key.pem", "net/key.c", "net/out.c", "../out.c"])
def test_no_look_up_or_quote_reaches_a_key_or_leaves_the_tree(toy, path):
    (toy.tree / "certs").mkdir()
    for secret, link in (("certs/signing_key.pem", "net/key.c"), ("../out.c", "net/out.c")):
        (toy.tree / secret).write_text("the secret\n")
        (toy.tree / link).symlink_to(toy.tree / secret)
    said = asked(toy, "read", path=path) + asked(toy, "find", name="secret", path=path)
    assert "the secret" not in said
    with pytest.raises(Refused, match=r"has no file|is not the path"):
        verified(NotAffectedClaim(reason="r", quotes=[Quote(file=path, text="the secret")]), toy)


def test_answers_are_bounded_and_say_so(toy):
    (toy.tree / PATH).write_text("int a;\n" * 10_000)
    answers = lookups.look_up([Lookup(tool="read", path=PATH)] * 20, toy, ())
    assert len(answers) == 8 and all("too long" in answer.summary for answer in answers)
    assert sum(len(answer.text) for answer in answers) <= lookups.MAX_TOTAL_CHARACTERS
    assert "files: 10000. The first 60" in asked(toy, "find", name="int a;", path=PATH)


@pytest.mark.parametrize(
    ("text", "absent", "reason"),
    [
        ("reset(id, 1);", (), "not consecutive whole lines"),
        (" ", (), "not consecutive whole lines"),
        (USE, (), "stands at lines 13, 24"),
        ("reset(id);", ("gadget_peek",), "net/core.c has it"),
    ],
)
def test_false_evidence_is_refused(toy, text, absent, reason):
    claim = NotAffectedClaim(reason="r", quotes=[Quote(file=PATH, text=text)], absent=absent)
    with pytest.raises(Refused, match=reason):
        verified(claim, toy)
