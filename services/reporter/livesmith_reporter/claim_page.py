"""not_affected.md: a model's claim that the kernel lacks the bug, for a person to judge."""

from livesmith_contracts import layout
from livesmith_contracts.case import Case
from livesmith_reporter.markup import WHOLE, block, bullets, page, paragraphs, text


def claim_page(case: Case) -> bytes:
    claim = case.claim
    assert claim is not None
    head = paragraphs(
        [f"# Is {text(case.submitted.target.release)} affected by {case.ref.name}?"],
        [
            "**A model claims that it is not.** livesmith has checked only that the evidence below "
            "is true of the target's source, and not that the claim follows from it. Compare it "
            f"with [the fix]({layout.ORIGINAL_PATCH}), and look for the same code in other places."
        ],
    )
    quotes = (
        part
        for quote in claim.quotes
        for part in (
            [f"{text(quote.file)}, from line {quote.first_line}:"],
            block(quote.text.splitlines()),
        )
    )
    return page(
        head,
        {
            "In the model's words, unchecked": [text(claim.reason, WHOLE)],
            "What the target has": paragraphs(*quotes),
            "Names that no compiled file spells": bullets(claim.absent),
            "Your verdict": _verdict(case),
        },
    )


def _verdict(case: Case) -> list[str]:
    if review := case.review:
        return [text(f"{review.reviewer} {review.verdict} the claim: {review.reason}", WHOLE)]
    names = f"{case.ref.run_id} {case.ref.name} --digest {case.claim_sha256}"
    return paragraphs(
        ["An approval ends the case as `skipped`, with no module. It holds for this case alone."],
        block(f"livesmith {verb} {names} --reason WHY" for verb in ("approve", "reject")),
    )
