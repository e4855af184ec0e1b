"""Sets the records' choice against a clone of stable, which knows more and may be newer."""

from dataclasses import replace

from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.resolution import (
    Commit,
    CommitRole,
    Obstacle,
    ResolveVerdict,
    Standing,
)
from livesmith_resolver import related_commits
from livesmith_resolver.choose import MIN_SCORE, OWN_BRANCH, Choice, ranked, short
from livesmith_resolver.clone import Branch, Clone, Entry
from livesmith_resolver.evidence import Evidence
from livesmith_resolver.related_commits import Relative
from livesmith_resolver.statement import overlap
from livesmith_resolver.versions import Kernel, Version

SOURCE = "stable-git"
_BACKPORT, _RELATIVE, _SAME_TITLE, _NAMES_CVE, _ONE_OF_SEVERAL = 0.9, 0.85, 0.75, 0.7, 0.5


def mark_introducers(evidence: Evidence, clone: Clone) -> None:
    """Other issuers link to the commit that brought the bug as they do to its fix."""
    if not evidence.by_kernel_team and evidence.statements:
        for message in filter(None, map(clone.message, evidence.fixes)):
            evidence.statements[0].introducers.update(message.fixes + message.reverts)


def refine(choice: Choice, evidence: Evidence, kernel: Kernel, clone: Clone) -> Choice:
    if choice.verdict in (ResolveVerdict.REJECTED, ResolveVerdict.NOT_KERNEL):
        return choice
    branch = clone.branch(kernel.version)
    found = _on_branch(branch, choice, evidence, clone) if branch else {}
    own = [commit for commit in choice.commits if commit.branch == kernel.branch]
    if branch and found and all(branch.known_as(commit.commit_id or "") for commit in own):
        # What the branch lacks of a fix in several parts still has to come from elsewhere.
        rest = [
            commit
            for commit in choice.commits
            if commit.commit_id in evidence.assigned
            and not any(overlap(entry.ids, (commit.commit_id or "",)) for entry in found)
            and len(found) < len(evidence.assigned)
            and (not own or commit.release is None)
        ]
        return _with_relatives(choice, found, rest, branch, kernel, clone)
    nearest = Version.parse(choice.commits[0].release or "") if choice.commits else None
    if nearest and not nearest.is_mainline and not own and (other := clone.branch(nearest)):
        there = {
            entry: commit
            for commit in choice.commits
            for entry in other.known_as(commit.commit_id or "")
        }
        if len(there) >= len(choice.commits):
            return _with_relatives(choice, there, [], other, kernel, clone)
    if choice.commits and choice.standing is not Standing.FIXED:
        caveat = "The clone's branches lack the fix, so they show no follow-up or revert of it."
        return replace(choice, caveats=(*choice.caveats, caveat))
    return choice


def _on_branch(
    branch: Branch, choice: Choice, evidence: Evidence, clone: Clone
) -> dict[Entry, Commit]:
    """The fixes that the branch has: those that the records lead to, or else by their words."""
    found: dict[Entry, Commit] = {}
    for candidate in choice.candidates:
        if candidate.role is not CommitRole.FIX or not candidate.commit_id:
            continue
        named = candidate.commit_id
        message = clone.message(named)
        upstream = message.upstream if message and message.upstream else named
        for entry in (*branch.known_as(named), *branch.known_as(upstream)):
            if overlap((entry.id,), (named,)):
                score = max(candidate.score or 0, OWN_BRANCH)
                reason = f"The records name it, and it is on {branch.name} in the clone."
                found[entry] = _commit(entry, branch, score, reason, f"{candidate.source}, ")
            elif entry not in found:
                reason = f"It is the backport to {branch.name} of {upstream[:12]}."
                found[entry] = _commit(entry, branch, _BACKPORT, reason)
    if found or choice.commits or choice.probe:
        return found
    title = evidence.metadata.title if evidence.by_kernel_team else None
    titled = branch.mentioning(title) if title else []
    naming = branch.mentioning(evidence.metadata.cve_id)
    entries = [e for e in titled or naming if not related_commits.revert_of(branch, e)]
    entries = [e for e in entries if not any(map(evidence.brought_the_bug, e.ids))]
    score = _ONE_OF_SEVERAL if len(entries) > 1 else _SAME_TITLE if titled else _NAMES_CVE
    reason = "Its title is that of the CVE's record." if titled else "Its message names the CVE."
    return {entry: _commit(entry, branch, score, reason) for entry in entries}


def _commit(entry: Entry, branch: Branch, score: float, reason: str, also: str = "") -> Commit:
    return Commit(
        source=f"{also}{SOURCE}",
        commit_id=entry.id,
        title=entry.message.title,
        branch=branch.name,
        release=str(entry.release) if entry.release else None,
        upstream=entry.message.upstream,
        score=score,
        reason=reason,
    )


def _with_relatives(
    choice: Choice,
    fixes: dict[Entry, Commit],
    rest: list[Commit],
    branch: Branch,
    kernel: Kernel,
    clone: Clone,
) -> Choice:
    if any((commit.score or 0) < MIN_SCORE for commit in fixes.values()):
        summary = f"{len(fixes)} commits on {branch.name} may be the fix, and none stands out."
        candidates = ranked((*fixes.values(), *choice.candidates))
        return replace(
            choice, verdict=ResolveVerdict.UNKNOWN, summary=summary, candidates=candidates
        )
    series, aside, obstacle = _without_reverted(fixes, branch)
    related = related_commits.follow_ups(branch, list(series))
    if branch.name == kernel.branch:
        mended = [*series, *(relative.entry for relative in related)]
        related += related_commits.prerequisites(clone, branch, mended, kernel)
    if len(related) > related_commits.MAX_RELATIVES:
        summary = f"The fix needs more than {related_commits.MAX_RELATIVES} other commits."
        obstacle = Obstacle(code=ReasonCode.INCOMPLETE_FIX, summary=summary)
    series |= {relative.entry: _related(relative, branch) for relative in related}
    commits = (*(series[e] for e in sorted(series, key=lambda entry: entry.position)), *rest)
    known = {commit.commit_id for commit in (*commits, *aside)}
    others = [commit for commit in choice.candidates if commit.commit_id not in known]
    on_own = branch.name == kernel.branch
    caveats = [] if on_own and not rest else list(choice.caveats)
    caveats += [
        f"{relative.entry.id[:12]} ({relative.entry.message.title}) is included. {relative.reason}"
        for relative in related
    ]
    if any(commit.score == _NAMES_CVE and commit.source == SOURCE for commit in commits):
        caveats.append("No record names the fix. It is the one commit that mentions the CVE.")
    stays_clear = choice.verdict is ResolveVerdict.NOT_AFFECTED and any(
        commit.branch == branch.name for commit in choice.commits
    )
    summary = f"Fixed on {branch.name} by {short(commits)}."
    return Choice(
        ResolveVerdict.NOT_AFFECTED if stays_clear else ResolveVerdict.FIX_FOUND,
        _standing(choice, list(series), kernel, stays_clear) if on_own else choice.standing,
        obstacle.summary if obstacle else choice.summary if stays_clear else summary,
        ranked((*commits, *aside, *others)),
        commits,
        caveats=tuple(caveats),
        obstacle=obstacle,
        from_history=True,
    )


def _standing(choice: Choice, series: list[Entry], kernel: Kernel, stays_clear: bool) -> Standing:
    had = {kernel.has(entry.release) if entry.release else False for entry in series}
    if stays_clear:
        return choice.standing
    return (
        Standing.FIXED if had == {True} else Standing.UNKNOWN if None in had else Standing.AFFECTED
    )


def _without_reverted(
    fixes: dict[Entry, Commit], branch: Branch
) -> tuple[dict[Entry, Commit], list[Commit], Obstacle | None]:
    """The fixes that stand, the commits that are set aside, and why a person must look."""
    standing, aside, obstacle = {}, [], None
    for entry, commit in fixes.items():
        revert = related_commits.revert_of(branch, entry)
        if revert is None:
            standing[entry] = commit
            continue
        if revert in fixes:
            standing[entry] = commit  # the records name both, so the series holds both
            continue
        reason = f"It reverts {entry.id[:12]}."
        aside.append(_related(Relative(revert, CommitRole.REVERT, reason), branch))
        if again := related_commits.second_try(branch, entry):
            reason = f"It takes the place of {entry.id[:12]}, which was reverted."
            standing[again] = _commit(again, branch, _BACKPORT, reason)
        else:
            standing[entry] = commit
            summary = f"The fix {entry.id[:12]} was reverted on {branch.name} by {revert.id[:12]}."
            obstacle = Obstacle(code=ReasonCode.INCOMPLETE_FIX, summary=summary)
    return standing, aside, obstacle


def _related(relative: Relative, branch: Branch) -> Commit:
    score = 0.0 if relative.role is CommitRole.REVERT else _RELATIVE
    commit = _commit(relative.entry, branch, score, relative.reason)
    return commit.model_copy(update={"role": relative.role})
