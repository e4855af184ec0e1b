"""Checks the evidence of a model's claim that the target lacks the bug. A person judges it."""

from livesmith_contracts import layout
from livesmith_contracts.advice import MAX_QUOTES, NotAffectedClaim, Quote
from livesmith_contracts.case import Case
from livesmith_contracts.codes import FailureCategory, ReasonCode, StepName
from livesmith_contracts.decisions import Decision, Failure
from livesmith_contracts.events import CaseHeld
from livesmith_kernel.c.line_search import places_of
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.tokens import word_pattern
from livesmith_kernel.patch import split_lines
from livesmith_kernel.target import Target
from livesmith_kernel.word_index import may_contain
from livesmith_patcher.lookups import readable, source
from livesmith_runtime.text import first_few


def verified(claim: NotAffectedClaim, target: Target) -> NotAffectedClaim:
    """With each quote as the target has it. Raises Refused."""
    if not 0 < len(claim.quotes) <= MAX_QUOTES:
        raise Refused(f"A claim needs from 1 to {MAX_QUOTES} quotes.")
    for name in claim.absent:
        word = word_pattern(name)
        paths = sorted(may_contain(target, name, whole=True))
        if path := next((path for path in paths if word.search(target.read(path) or "")), None):
            raise Refused(f"The claim says that the target lacks {name}, and {path} has it.")
    quotes = tuple(_found(n, quote, target) for n, quote in enumerate(claim.quotes, 1))
    return claim.model_copy(update={"quotes": quotes})


def _found(number: int, quote: Quote, target: Target) -> Quote:
    """It must have one place, or the reader might take it for code that it is not."""
    lines, quoted = split_lines(source(quote.file, target)), split_lines(quote.text.strip())
    starts = places_of(quoted, lines)
    if not starts:
        raise Refused(f"Quote {number} is not consecutive whole lines of {quote.file}.")
    if len(starts) > 1:
        listed = first_few([str(at + 1) for at in starts], 5)
        raise Refused(f"Quote {number} stands at lines {listed} of {quote.file}. Quote more.")
    text = readable("".join(lines[starts[0] : starts[0] + len(quoted)]))
    return Quote(file=quote.file, text=text, first_line=starts[0] + 1)


def held_for_review(case: Case, claim: NotAffectedClaim) -> CaseHeld:
    planned = case.attempts[-1].rounds[-1].planned
    names = f"{case.ref.run_id} {case.ref.name} --digest {planned.plan.sha256[:12]}"
    summary = (
        "A model claims that this kernel is not affected. Its quotes are in the target's source, "
        "and nothing shows that its conclusion is right."
    )
    failure = Failure(
        stage=StepName.APPLY,
        category=FailureCategory.REVIEW,
        reason_code=ReasonCode.NOT_AFFECTED_CLAIMED,
        severity="medium",
        summary=summary,
        next_step=f"Read {layout.CLAIM_PAGE}. To confirm it, run `livesmith approve {names} "
        "--reason WHY`. Otherwise run `livesmith reject` in the same way.",
        evidence=(layout.CLAIM_PAGE, layout.ORIGINAL_PATCH),
    )
    decision = Decision(
        facts=(planned.failure.summary, summary),
        options=("skip", "manual_required"),
        chosen="manual_required",
        reason="A wrong skip leaves a machine exposed, so none rests on a model's word.",
        next_check="a person confirms or rejects the claim",
    )
    return CaseHeld(failure=failure, decision=decision, claim=claim)
