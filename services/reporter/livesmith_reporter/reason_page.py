"""rewrite_reason.md: one round, for a person."""

from collections.abc import Iterable

from livesmith_contracts.advice import PlannedEdit, Rewrite, Substitution
from livesmith_reporter.markup import bullets, page, paragraphs, table, text
from livesmith_reporter.rounds import Rewriting

_WITHOUT_A_REWRITE = {
    "look_up": "Look-ups in the target",
    "not_affected": "A claim that the kernel is not affected",
}


def reason_page(rewriting: Rewriting) -> bytes:
    plan, made = rewriting.plan, rewriting.rewrite
    return page(
        paragraphs([f"# {_title(rewriting)}"], authorship(rewriting)),
        {
            "The failure": _failure(rewriting),
            "The plan": _plan(rewriting),
            "What the fix does, and any rewrite must achieve": bullets(plan.semantic_must_keep),
            "Edits": edits(made.edits) if made else [],
            "Substitutions": substitutions(made.substitutions) if made else [],
            "What the checker proved": bullets(made.proven) if made else [],
            "The proposer's account, unchecked": account(made) if made else [],
            "What is left to judge": (bullets(made.review) or ["Nothing."]) if made else [],
            "Refused plans": _refused(rewriting),
            "The model": model(rewriting),
        },
    )


def authorship(rewriting: Rewriting) -> list[str]:
    if rewriting.plan.source != "llm":
        return []
    return [
        "**A model wrote this plan.** Its reasons, and what it says of each hunk, are the model's "
        "words, and are not proven."
    ]


def _title(rewriting: Rewriting) -> str:
    if rewriting.rewrite:
        return f"Why attempt {rewriting.attempt} is a rewrite"
    if rewriting.unanswered:
        return f"A plan for attempt {rewriting.attempt}, not carried out"
    return f"Why there is no attempt {rewriting.attempt}"


def _failure(rewriting: Rewriting) -> list[str]:
    failure = rewriting.failure
    if failure is None:
        return []
    change = failure.affected_change
    place = f"{change.change_id}: {change.function or 'top level'}, {change.file}" if change else ""
    return paragraphs(
        [f"Attempt {rewriting.attempt - 1}: `{failure.reason_code}`. {text(failure.summary)}"],
        [f"The change at fault is {text(place)}."] if change else [],
        bullets(f"{s.source}, line {s.line_start}: {s.excerpt}" for s in failure.signals),
    )


def _plan(rewriting: Rewriting) -> list[str]:
    plan = rewriting.plan
    by = "the model" if plan.source == "llm" else "the rules"
    what = (
        f"`{plan.strategy}`"
        if plan.strategy
        else _WITHOUT_A_REWRITE.get(plan.decision, "No rewrite")
    )
    unit = f" for {text(plan.target_change_id)}" if plan.target_change_id else ""
    words = "In the model's words, unchecked: " if plan.source == "llm" else ""
    return [f"{what}{unit}, chosen by {by}. {words}{text(plan.reason)}"]


def account(made: Rewrite) -> list[str]:
    rows = (
        (str(h.hunk), h.file + (f", here {h.moved_to}" if h.moved_to else ""), h.status, h.reason)
        for h in made.hunks
    )
    heads = ("Hunk", "File", "The model marks it", "In the model's words, unchecked")
    return paragraphs(bullets(made.reasons), table(heads, rows))


def edits(made: Iterable[PlannedEdit]) -> list[str]:
    rows = ((edit.file, edit.function or "", edit.description) for edit in made)
    return table(("File", "Function", "Edit"), rows)


def substitutions(made: Iterable[Substitution]) -> list[str]:
    rows = (
        (s.upstream, s.target, s.kind + (f" in {s.function}" if s.function else ""), s.basis)
        + (s.evidence,)
        for s in made
    )
    return table(("Upstream", "Here", "Kind", "Basis", "Evidence"), rows)


def _refused(rewriting: Rewriting) -> list[str]:
    rows = (
        (
            plan.strategy or "none",
            "the model" if plan.source == "llm" else "the rules",
            plan.reason if plan.applicable else f"Not applicable. {plan.reason}",
        )
        for plan in (refusal.record for refusal in rewriting.refusals)
    )
    return table(("Strategy", "Chosen by", "Why it was refused"), rows)


def model(rewriting: Rewriting) -> list[str]:
    turns = rewriting.consultations
    calls = [call for turn in turns for call in turn.calls]
    used = any(call.outcome == "used" for call in calls)
    notes = dict.fromkeys(turn.note for turn in turns if turn.note)
    said = dict.fromkeys(words for t in turns for words in (t.explanation, t.summary) if words)
    rows = ((call.job, call.model, call.outcome, call.detail) for call in calls)
    return paragraphs(
        [" ".join(["Rules and model." if used else "Rules only.", *map(text, notes)])],
        table(("Job", "Model", "Reply", "Detail"), rows),
        *([f"In the model's words, unchecked: {text(words, 4000)}"] for words in said),
    )
