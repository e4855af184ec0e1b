"""Fixes of a fix, as the records of later CVEs and the stable list tell of them. Pure."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from livesmith_contracts.resolution import Commit, CommitRole, Doubt, ResolveVerdict, Standing
from livesmith_resolver.choose import Choice, choose, short
from livesmith_resolver.evidence import Evidence
from livesmith_resolver.statement import ids_of, overlap
from livesmith_resolver.versions import Kernel


@dataclass(frozen=True)
class LaterFix:
    # What is said against the fix, as a sentence without its full stop.
    finding: str
    # The commits that mend it, on any branch.
    ids: tuple[str, ...]
    # Those for this kernel's own branch, in order.
    commits: tuple[Commit, ...] = ()


def known_as(commits: Iterable[Commit], evidence: Evidence) -> list[str]:
    """The ids by which a later commit may cite this fix. Other branches' backports are not it."""
    mainline = (c for c, release in evidence.fixes.items() if release and release.is_mainline)
    own = (name for commit in commits for name in ids_of(commit))
    return list(dict.fromkeys((*own, *mainline, *evidence.assigned)))


def in_records(
    ids: Sequence[str], records: Iterable[Evidence], kernel: Kernel
) -> Iterator[LaterFix]:
    """The CVEs that these commits brought, and that this kernel's release has not fixed."""
    for later in records:
        blamed = (commit for statement in later.statements for commit in statement.introducers)
        if later.metadata.rejected or not overlap(blamed, ids):
            continue
        if later.standing(kernel) is not Standing.FIXED:
            commits = choose(later, kernel, rank=False).commits
            is_own = all(commit.branch == kernel.branch for commit in commits)
            finding = f"The fix brings a bug of its own, {later.metadata.cve_id}"
            yield LaterFix(finding, tuple(later.fixes), commits if is_own else ())


def with_follow_ups(choice: Choice, evidence: Evidence, kernel: Kernel) -> Choice:
    """Adds the fixes of the CVEs that this fix brings, and so on, where its branch has them."""
    if choice.verdict is not ResolveVerdict.FIX_FOUND or choice.standing is Standing.FIXED:
        return choice
    is_own = all(commit.branch == kernel.branch for commit in choice.commits)
    ids, before = known_as(choice.commits, evidence), None
    while is_own and before is not choice:
        before = choice
        for later in in_records(ids, evidence.later.values(), kernel):
            if later.commits and not overlap(later.ids, ids):
                ids = [*ids, *later.ids]
                choice = _including(choice, later)
    return choice


def _including(choice: Choice, later: LaterFix) -> Choice:
    update = {"role": CommitRole.FOLLOW_UP, "reason": f"{later.finding}, and this fixes that."}
    added = tuple(commit.model_copy(update=update) for commit in later.commits)
    return replace(
        choice,
        commits=(*choice.commits, *added),
        candidates=(*choice.candidates, *added),
        caveats=(*choice.caveats, f"{later.finding}. Its fix, {short(added)}, is included."),
    )


def doubts(found: Iterable[LaterFix], accounted_for: Sequence[str]) -> Iterator[Doubt]:
    """One for each later fix that the patch is not known to hold."""
    seen, findings = list(accounted_for), set()
    for later in found:
        if later.finding not in findings and not overlap(later.ids, seen):
            mend = short(later.commits) or "".join(later.ids[-1:])[:12]
            lacks = f"Nothing shows that the patch holds {mend or 'what puts that right'}."
            yield Doubt(summary=f"{later.finding}. {lacks}")
        seen += later.ids
        findings.add(later.finding)
