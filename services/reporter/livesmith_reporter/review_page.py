"""candidate/review.md: all that a person needs in order to approve a module, or to reject it."""

from livesmith_contracts import layout
from livesmith_contracts.advice import Strategy
from livesmith_contracts.case import Case
from livesmith_contracts.caveats import caveats, never_ran
from livesmith_reporter import exercise_page, reason_page, side_by_side
from livesmith_reporter.marked_diff import with_gutter
from livesmith_reporter.markup import WHOLE, block, bullets, page, paragraphs, table, text
from livesmith_reporter.report import Documents, title_of

_IN_A_MODELS_WORDS = (Strategy.MODEL_EDIT, Strategy.MODEL_CANDIDATE)


def review_page(case: Case, documents: Documents, upstream: bytes, rewrite: bytes) -> bytes:
    assert case.candidate is not None
    title = title_of(documents.resolution)
    exercise, unrun = case.exercise, never_ran(case.exercise)
    head = paragraphs(
        [f"# Review {case.ref.name} for {text(case.submitted.target.release)}"],
        [text(title)] if title else [],
        [f"**{text(unrun, WHOLE)}**"] if unrun else [],
        exercise_page.differences(exercise),
        [text(exercise.headline, WHOLE)] if exercise else [],
        [_standing(case)],
    )
    plans = [rewriting.plan for rewriting in documents.rounds if rewriting.rewrite]
    made = case.rewrites_in_force
    kept = dict.fromkeys(
        f"By the model's plan: {line}" if plan.strategy in _IN_A_MODELS_WORDS else line
        for plan in plans
        for line in plan.semantic_must_keep
    )
    doubts = (f"{n}. {text(doubt, WHOLE)}" for n, doubt in enumerate(case.doubts, 1))
    known = caveats(case, documents.audit, documents.resolution, of_the_rewrite=False)
    return page(
        head,
        {
            "What you must judge": list(doubts),
            "Earlier verdicts on this case": _earlier(case),
            "What the rewrite must keep": bullets(kept),
            "The audit's evidence": _evidence(documents),
            "The fix beside the rewrite": _beside(documents, upstream, rewrite)
            if case.is_rewritten
            else [],
            "The proposer's account, unchecked": paragraphs(*map(reason_page.account, made)),
            "How it was rewritten": _how(case, documents),
            "The changed lines": _changed_lines(case, documents, rewrite),
            "Workloads": exercise_page.workloads(exercise) if exercise else [],
            "What was proven": _proven(case, documents),
            "Caveats": bullets(known),
            "Your verdict": _verdict(case, case.candidate.blob.sha256),
        },
    )


def _standing(case: Case) -> str:
    if case.module and case.module.pinned:
        return "**This module is pinned.** It cannot be unloaded, and so is never a success."
    what = (
        "The upstream fix could not be used as it stands. This rewrite of it is built, audited and "
        "loaded in a VM, but that does not show that it means the same."
        if case.is_rewritten
        else "The patch is built as it stands, and loads, but it may not be the whole fix."
        if case.source_doubts
        else "An operator's own patch is built, and the checker cannot prove that it is the fix."
        if case.analysis and case.analysis.review
        else "The fix is built as it stands, and the kernel behaves differently under it. A fix "
        "may rightly refuse what was allowed, and livesmith cannot tell whether this one does."
        if case.vm_doubts
        else "The fix is built as it stands, and loads, but the audit found a risk in switching "
        "to it on a running kernel."
    )
    return f"{what} It is not a success until a person approves it."


def _earlier(case: Case) -> list[str]:
    assert case.candidate is not None
    here = [
        f"{review.reviewer} {review.verdict} "
        f"{'this very' if review.module_sha256 == case.candidate.blob.sha256 else 'another'} "
        f"module on {review.time:%Y-%m-%d}: {review.reason}"
        for review in filter(None, (each.review for each in case.earlier if not each.claim))
    ]
    elsewhere = [
        f"{ruling} That was this very module, but these points were not put to them: "
        + ", ".join(str(n) for n, doubt in enumerate(case.doubts, 1) if doubt not in ruling.doubts)
        for ruling in case.noted
        if ruling.kind == "approved"
    ]
    return bullets([*here, *elsewhere])


def _evidence(documents: Documents) -> list[str]:
    findings = documents.audit.to_review if documents.audit else ()
    return paragraphs(
        *(part for f in findings for part in ([text(f.summary, WHOLE)], bullets(f.evidence)))
    )


def _beside(documents: Documents, upstream: bytes, rewrite: bytes) -> list[str]:
    files = documents.patch_ir.files if documents.patch_ir else ()
    uncompiled = {file.path for file in files if not file.compiled}
    parts = [
        [
            "Between the columns, `|` marks lines that differ, and `<` or `>` a line that only one "
            f"side has. The patches themselves are [the fix](../{layout.ORIGINAL_PATCH}) and "
            f"[the rewrite](../{layout.CANDIDATE_PATCH})."
        ]
    ]
    for pair in side_by_side.pairs(upstream, rewrite):
        names = dict.fromkeys(filter(None, (pair.upstream_path, pair.rewrite_path)))
        parts.append([f"### {text(', here '.join(names))}"])
        if pair.upstream_path is None:
            parts.append(["**The upstream fix does not change this file.**"])
        elif pair.rewrite_path is None and pair.upstream_path in uncompiled:
            parts.append(["This kernel does not compile this file, so it is left out."])
        elif pair.rewrite_path is None:
            parts.append(["**The rewrite does not change this file.**"])
        if pair.is_cut:
            parts.append([f"**Only {side_by_side.MAX_LINES} lines are shown. Read the patches.**"])
        parts.append(block(pair.columns()))
    return paragraphs(*parts)


def _changed_lines(case: Case, documents: Documents, patch: bytes) -> list[str]:
    if case.exercise:
        return exercise_page.changed_lines(case.exercise, patch, documents.line_evidence)
    return [] if case.is_rewritten else block(with_gutter(patch, None))


def _how(case: Case, documents: Documents) -> list[str]:
    parts, first = [], len(case.attempts) - len(case.rewrites_in_force) + 1
    for rewriting in documents.rounds:
        if made := rewriting.rewrite:
            link = layout.round_file(rewriting.attempt, layout.REWRITE_REASON)
            by = "a model" if rewriting.plan.source == "llm" else "the rules"
            why = f" {text(rewriting.failure.summary)}" if rewriting.failure else ""
            parts += [
                [f"### Attempt {rewriting.attempt}: `{made.strategy}`, planned by {by}"],
                [f"Attempt {rewriting.attempt - 1} failed.{why} See [the round](../{link})."],
                ["A later attempt began again from the fix, and holds nothing of this one."]
                * (rewriting.attempt < first),
                reason_page.authorship(rewriting),
                reason_page.edits(made.edits),
                reason_page.substitutions(made.substitutions),
            ]
    return paragraphs(*parts)


def proven_of(case: Case) -> list[str]:
    """A rewrite is judged against the attempt before it, so with several each fact says which."""
    made = case.rewrites_in_force
    numbered = enumerate(made, len(case.attempts) - len(made) + 1)
    return [
        f"Of attempt {n}, against {'the fix' if each is made[0] else f'attempt {n - 1}'}: {fact}"
        if len(made) > 1
        else fact
        for n, each in numbered
        for fact in each.proven
    ]


def _proven(case: Case, documents: Documents) -> list[str]:
    verify, audit = case.attempts[-1].verify, documents.audit
    assert verify is not None and case.candidate is not None
    seen = verify.verification
    checked = (
        "A functional check saw the fix come and go."
        if seen.level == 4
        else "No functional check saw the fixed behaviour."
    )
    ended = "was disabled, and could not be removed" if case.candidate.pinned else "unloaded"
    ran = f" {text(seen.exercise.headline, WHOLE)}" if seen.exercise else ""
    proven = proven_of(case)
    functions = ((function.name, function.object) for function in case.candidate.functions)
    return paragraphs(
        ["By the checker, from the source:"] * bool(proven),
        bullets(proven),
        [
            f"By [the audit](../{layout.CANDIDATE_AUDIT}), from the objects: {len(audit.checks)} "
            f"checks ran, and the result is `{audit.result}`. Its other findings are the caveats."
        ]
        if audit
        else [],
        [
            f"[In a VM](../{layout.CANDIDATE_VERIFICATION}), at level {seen.level}: the module "
            f"loaded and {ended}.{ran} {checked}"
        ],
        table(("Replaced function", "In"), functions),
    )


def _verdict(case: Case, digest: str) -> list[str]:
    names = f"{case.ref.run_id} {case.ref.name} --digest {digest}"
    verbs = ("reject",) if case.module and case.module.pinned else ("approve", "reject")
    return paragraphs(
        ["A verdict holds for the module with this SHA-256 and no other. The first one stands."],
        block(f"livesmith {verb} {names} --reason WHY" for verb in verbs),
    )
