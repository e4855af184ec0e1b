"""Which of a run's cases an operator means."""

from collections.abc import Sequence

from livesmith_cases.runs import Member, Run
from livesmith_contracts.case import Case, can_retry
from livesmith_contracts.codes import SkipReason
from livesmith_runtime.errors import InputError


def named_members(run: Run, cves: Sequence[str] | None) -> list[Member]:
    wanted = {name.upper() for name in cves or ()}
    if unknown := wanted - {member.entry.name.upper() for member in run.members}:
        raise InputError(
            f"The run {run.id} has no case {', '.join(sorted(unknown))}.",
            hint=f"`livesmith status {run.id}` lists its cases.",
        )
    return [member for member in run.members if not wanted or member.entry.name.upper() in wanted]


def to_retry(run: Run, cves: Sequence[str] | None) -> list[tuple[Member, Case]]:
    chosen = [
        (member, case)
        for member in named_members(run, cves)
        if (case := member.history.case) and _worth_retrying(case, named=bool(cves))
    ]
    if not chosen:
        raise InputError(
            "There is nothing to retry: a case must have ended, and not in success. One "
            "that was skipped, rejected or revoked, or waits for review, must be named.",
            hint=f"See `livesmith status {run.id}`. An open case needs `run --resume`.",
        )
    return chosen


def _worth_retrying(case: Case, *, named: bool) -> bool:
    skip = case.outcome.skip if case.outcome else None
    # A candidate waits for its review, and what was rejected or revoked would only be made again.
    judged = case.awaited_sha256 or case.barred_by
    settled = judged or (skip and skip.reason is not SkipReason.CANCELLED)
    return can_retry(case) and case.submitted.entry.invalid_text is None and (named or not settled)
