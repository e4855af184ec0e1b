"""Records a person's verdict on a candidate or a claim, from a command, the API or the page."""

from typing import NamedTuple

from livesmith_cases import revocation
from livesmith_cases.rulings import Rulings
from livesmith_cases.runs import Member, Run
from livesmith_contracts import layout
from livesmith_contracts.api import Verdict
from livesmith_contracts.base import Blob
from livesmith_contracts.events import CaseReviewed, UnreadableEvent
from livesmith_contracts.history import History
from livesmith_contracts.report import CaseSummary
from livesmith_reporter.case_files import generation_files
from livesmith_reporter.case_selection import named_members
from livesmith_reporter.summary import case_summary
from livesmith_runtime.blobs import Blobs
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import InputError
from livesmith_runtime.log import Author


class Recorded(NamedTuple):
    member: Member
    # Set if it had this verdict already.
    note: str | None
    # The cases of other runs that the verdict decides.
    others: list[History]


async def record_verdict(
    run: Run,
    cve: str,
    prefix: str,
    verdict: Verdict,
    reason: str,
    reviewer: str | None,
    author: Author,
    bus: Bus,
) -> Recorded:
    """On the case whose module's digest begins with `prefix`, and on that module in every run."""
    member, module = _member(run, cve, prefix)
    fact = CaseReviewed(verdict=verdict, module_sha256=module, reason=reason, reviewer=reviewer)
    if verdict == "approved":
        _refuse_a_pinned_module(member)
        await _require_the_evidence(run, member, bus.blobs)
    # A ruling from another run stands, even if whoever gave it was cut short before it got here.
    await Rulings(bus).settle(member.history, author)
    is_new = await run.review(member, fact, author)
    note = None if is_new else _require_the_same(case_summary(run, member), verdict, module)
    case = member.history.case
    others = await revocation.publish(bus, case, author) if case and case.rulings else []
    await run.refresh(member)
    return Recorded(member, note, others)


def _member(run: Run, cve: str, prefix: str) -> tuple[Member, str]:
    """With several targets the digest says which is meant. Also gives the digest in full."""
    modules, held = [], None
    for member in named_members(run, [cve]):
        if member.history.damage:
            raise UnreadableEvent(member.history.damage)
        case = member.history.case
        if case and case.claim_sha256:
            modules.append((member, case.claim_sha256))
        elif case and case.candidate:
            modules.append((member, case.candidate.blob.sha256))
        elif case and case.review and case.module:
            modules.append((member, case.module.blob.sha256))
        elif case and case.barred_by and case.outcome and case.outcome.failure:
            failure = case.outcome.failure
            held = InputError(f"Nothing was recorded. {failure.summary}", hint=failure.next_step)
    if not modules:
        raise held or InputError(
            f"{cve.upper()} has no candidate in the run {run.id}.",
            hint=f"`livesmith status {run.id}` lists the candidates apart.",
        )
    for member, module in modules:
        if module.startswith(prefix):
            return member, module
    raise InputError(
        f"The digest {prefix} is not that of this case's candidate or claim. Nothing was recorded.",
        hint=f"A retry may have replaced it. Run `livesmith replay {run.id}`, and read "
        f"{layout.REVIEW_PAGE} or {layout.CLAIM_PAGE} again.",
    )


def _refuse_a_pinned_module(member: Member) -> None:
    case = member.history.case
    if case and case.module and case.module.pinned and not case.claim:
        raise InputError(
            "This module is pinned, and a success must unload. Nothing was recorded.",
            hint="Rewrite the fix to leave no pointer into the module, and give it with "
            "`livesmith retry --fixes`.",
        )


async def _require_the_evidence(run: Run, member: Member, blobs: Blobs) -> None:
    """A success whose module is lost would be of no use, and could not be retried."""
    assert member.history.case is not None
    for content in (await generation_files(run, member, member.history.case, blobs)).values():
        if isinstance(content, Blob):
            await blobs.get(content)


def _require_the_same(row: CaseSummary, verdict: Verdict, module: str) -> str:
    """Saying again what the log says already is no error."""
    review = row.review
    if review is None or review.module_sha256 != module or row.revocation:
        raise InputError(
            f"{row.folder} is no longer a candidate. Nothing was recorded. {row.summary or ''}",
            hint=row.next_step or "It has been retried. `livesmith status` shows where it stands.",
        )
    already = f"{review.reviewer} {review.verdict} it at {review.time:%Y-%m-%d %H:%M} UTC."
    if review.verdict != verdict:
        raise InputError(
            f"{already} Nothing was recorded.",
            hint=row.next_step or "To withdraw an approval, use `livesmith revoke`.",
        )
    return f"{already} Nothing more was recorded."
