"""A model's claim that the kernel lacks the bug, for a person to judge."""

from livesmith_contracts import layout
from livesmith_contracts.api import ArtifactKind as Kind
from livesmith_contracts.case import Case
from livesmith_reporter.review.document import (
    Block,
    Bullets,
    FileLink,
    Paragraph,
    Section,
    Verbatim,
    VerdictForm,
    present,
)


def claim_review(case: Case) -> Section:
    claim = case.claim
    assert claim is not None
    quotes: list[Block] = []
    for quote in claim.quotes:
        quotes.append(Paragraph(f"{quote.file}, from line {quote.first_line}:"))
        quotes.append(Verbatim(quote.text.expandtabs(4).splitlines()))
    return Section(
        f"Is {case.submitted.target.release} affected by {case.ref.name}?",
        present(
            Paragraph(
                "livesmith has checked only that the evidence below is true of this kernel's "
                "source, and not that the claim follows from it. Look for the same code in other "
                "places, and compare it with",
                "A model claims that it is not.",
                [FileLink("the fix", layout.ORIGINAL_PATCH, Kind.ORIGINAL_PATCH)],
            ),
            Section("In the model's words, unchecked", [Paragraph(claim.reason)]),
            Section("What this kernel has", quotes),
            Section("Names that no compiled file spells", present(Bullets(claim.absent))),
            Section("Your verdict", _verdict(case)),
        ),
    )


def _verdict(case: Case) -> list[Block]:
    if review := case.review:
        return [Paragraph(f"{review.reviewer} {review.verdict} the claim: {review.reason}")]
    assert case.claim_sha256 is not None
    return [
        Paragraph(
            "ends this case as `skipped`, with no module. If the claim is wrong, hosts keep the "
            "bug. It holds for this case alone.",
            "Approving",
        ),
        Paragraph("leaves the CVE unfixed. A retry then asks the model for a patch.", "Rejecting"),
        VerdictForm(case.ref.run_id, case.ref.name, case.claim_sha256, ["approve", "reject"]),
    ]
