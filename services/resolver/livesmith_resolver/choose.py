"""Scores the commits that the records name, and picks those for one kernel. Pure."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from livesmith_contracts.resolution import (
    Commit,
    CommitRole,
    Doubt,
    Obstacle,
    ResolveVerdict,
    Standing,
)
from livesmith_resolver.evidence import Evidence
from livesmith_resolver.versions import Kernel, Version

# Below this no commit is used without a person.
MIN_SCORE = 0.6
OWN_BRANCH, _OTHER_BRANCH, _ONLY_LINK, _SECOND_FIX, UNPLACED = 0.95, 0.8, 0.7, 0.7, 0.4
_PER_RELEASE, _FARTHEST, _CONFIRMED = 0.01, 0.62, 0.03


@dataclass(frozen=True)
class Choice:
    verdict: ResolveVerdict
    standing: Standing
    summary: str
    candidates: tuple[Commit, ...] = ()
    # The fix for this kernel, in order.
    commits: tuple[Commit, ...] = ()
    # Where the version is clear of the bug: another branch's fix, to try on the source.
    probe: tuple[Commit, ...] = ()
    caveats: tuple[str, ...] = ()
    obstacle: Obstacle | None = None
    doubts: tuple[Doubt, ...] = ()
    # A clone's branch has the fix, and was searched for its follow-ups and reverts.
    from_history: bool = False


def choose(evidence: Evidence, kernel: Kernel, *, rank: bool = True) -> Choice:
    """Without `rank`, the choice is the same, and lists no candidates."""
    cve_id, standing = evidence.metadata.cve_id, evidence.standing(kernel)
    title = evidence.metadata.title if evidence.by_kernel_team else None

    def scored(commits: Iterable[str]) -> tuple[Commit, ...]:
        return tuple([_candidate(c, title, evidence, kernel, standing) for c in commits])

    candidates = ranked(scored(evidence.fixes)) if rank else ()
    choice = Choice(ResolveVerdict.UNKNOWN, standing, "", candidates)
    if evidence.metadata.rejected:
        summary = f"{cve_id} has been rejected by its issuer."
        return replace(choice, verdict=ResolveVerdict.REJECTED, summary=summary)
    if evidence.about_kernel is False:
        summary = f"The records of {cve_id} are about another product than the Linux kernel."
        return replace(choice, verdict=ResolveVerdict.NOT_KERNEL, summary=summary)
    usable = [c for c in evidence.fixes if not evidence.brought_the_bug(c)]
    if not usable:
        return _without_fix(choice, evidence)
    if any(evidence.fixes.values()) or evidence.spans:
        return _by_release(choice, usable, scored, evidence, kernel)
    return _by_link(choice, list(scored(usable)), evidence)


def ranked(candidates: Iterable[Commit]) -> tuple[Commit, ...]:
    return tuple(sorted(candidates, key=lambda commit: -(commit.score or 0)))


def _candidate(
    commit: str, title: str | None, evidence: Evidence, kernel: Kernel, standing: Standing
) -> Commit:
    release, sources = evidence.fixes[commit], evidence.named_by[commit]
    role, branch = CommitRole.FIX, release.branch if release else None
    if evidence.brought_the_bug(commit):
        role, score, reason = CommitRole.INTRODUCER, 0.0, "It brought the bug."
    elif release and release.series == kernel.version.series and not release.is_mainline:
        score, reason = OWN_BRANCH, f"It is the fix in {release}, on this kernel's own branch."
    elif release and standing is Standing.FIXED and kernel.has(release):
        score, reason = OWN_BRANCH, f"It is the fix in {release}, which this branch descends from."
    elif release:
        distance = release.distance(kernel.version)
        score = max(_OTHER_BRANCH - _PER_RELEASE * distance, _FARTHEST)
        reason = f"It is the fix in {release}; series between that and this kernel: {distance}."
    elif commit in evidence.assigned:
        score, branch = _SECOND_FIX, "mainline"
        reason = "The CVE was assigned for it too, though no release is given for it."
    elif sum(not evidence.brought_the_bug(fix) for fix in evidence.fixes) == 1:
        score, reason = _ONLY_LINK, "It is the only kernel commit that the records link to."
    else:
        score, reason = UNPLACED, "The records name it, and do not say which branch it is on."
    if score >= MIN_SCORE and len(sources) > 1:
        score, reason = score + _CONFIRMED, f"{reason} {len(sources)} sources name it."
    return Commit(
        source=", ".join(sources),
        commit_id=commit,
        title=title,
        branch=branch,
        release=str(release) if release else None,
        role=role,
        score=round(score, 2),
        reason=reason,
    )


def _without_fix(choice: Choice, evidence: Evidence) -> Choice:
    cve_id = evidence.metadata.cve_id
    if silent := evidence.unavailable:
        summary = f"No fix of {cve_id} is known, and {silent[0].name}: {silent[0].detail}."
    elif not evidence.statements:
        summary = f"No source that was asked has a record of {cve_id}."
    elif evidence.about_kernel:
        summary = f"The records of {cve_id} name no commit that fixes it."
        return replace(choice, verdict=ResolveVerdict.NO_FIX, summary=summary)
    else:
        summary = f"The records of {cve_id} name no kernel commit, and do not rule the kernel out."
    return replace(choice, summary=summary)


def _by_link(choice: Choice, linked: list[Commit], evidence: Evidence) -> Choice:
    if len(linked) > 1 and any(commit.commit_id not in evidence.assigned for commit in linked):
        summary = (
            f"The records link to {len(linked)} commits, and do not say which branch each is on."
        )
        return replace(choice, summary=summary)
    caveat = "The records do not say which branch the fix is from, nor name a backport of it."
    return replace(
        choice,
        verdict=ResolveVerdict.FIX_FOUND,
        summary=f"The records name {short(linked)} as the fix.",
        commits=tuple(linked),
        caveats=(caveat,),
    )


def _by_release(
    choice: Choice,
    usable: list[str],
    scored: Callable[[Iterable[str]], tuple[Commit, ...]],
    evidence: Evidence,
    kernel: Kernel,
) -> Choice:
    placed = {commit: release for commit in usable if (release := evidence.fixes[commit])}
    own = _of_branch(placed, kernel.version)
    series, ends = kernel.version.series, {span.fixed for span in evidence.spans}
    due = {end for end in ends if end and end.series == series and not end.is_mainline}
    unplaced = [c for c in usable if c not in placed and c not in evidence.assigned]
    nearest = own or _nearest(placed, kernel, choice.standing)
    further = _further_fixes(nearest, placed, evidence)
    commits = scored(commit for commit in (*nearest, *further) if commit in usable)
    # A release that brought the bug and its fix together is in no span, and may be this branch's.
    may_be_own = unplaced and not own and choice.standing is Standing.NOT_AFFECTED
    if not nearest or may_be_own or due - {placed[commit] for commit in own}:
        summary = (
            f"The records name {len(unplaced)} commits without their branch, so they do not tell "
            f"which is for {kernel.branch}."
        )
        probe = commits if choice.standing is Standing.NOT_AFFECTED else ()
        return replace(choice, summary=summary, probe=probe)
    releases = " and ".join(dict.fromkeys(str(placed[commit]) for commit in nearest))
    caveats = [
        f"The CVE was also assigned for {commit[:12]}, of which no backport is recorded. It is "
        "taken from mainline."
        for commit in further
    ]
    if choice.standing is Standing.NOT_AFFECTED:
        return replace(
            choice,
            verdict=ResolveVerdict.NOT_AFFECTED,
            summary=f"By its version, {kernel} never got the bug. Only its source can confirm it.",
            commits=commits if own else (),
            probe=commits,
            caveats=tuple(caveats),
        )
    summary = f"Fixed in {releases} by {short(commits)}."
    if choice.standing is Standing.FIXED:
        summary += f" By its version, {kernel} has that."
    elif not own:
        summary += f" No fix is recorded for {kernel.branch}, and this is the nearest."
        caveats.append(f"The fix is that of {releases}: none is recorded for {kernel.branch}.")
    return replace(
        choice,
        verdict=ResolveVerdict.FIX_FOUND,
        summary=summary,
        commits=commits,
        caveats=tuple(caveats),
    )


def _of_branch(placed: dict[str, Version], member: Version) -> list[str]:
    """The fixes on the stable branch of a series, by release and then in the record's order."""
    found = [c for c, r in placed.items() if r.series == member.series and not r.is_mainline]
    return sorted(found, key=placed.__getitem__)


def _nearest(placed: dict[str, Version], kernel: Kernel, standing: Standing) -> list[str]:
    mainline = sorted((c for c in placed if placed[c].is_mainline), key=placed.__getitem__)
    inherited = [commit for commit in mainline if kernel.has(placed[commit])]
    if standing is Standing.FIXED and inherited:
        return inherited
    # What mainline fixed before this series began is not the fix of a bug that it still has.
    releases = [release for commit, release in placed.items() if commit not in inherited]
    if not releases:
        return []
    best = min(releases, key=lambda r: (r.distance(kernel.version), r < kernel.version))
    if best.is_mainline:
        return [commit for commit in mainline if commit not in inherited]
    return _of_branch(placed, best)


def _further_fixes(chosen: list[str], placed: dict[str, Version], evidence: Evidence) -> list[str]:
    """A .dyad can miss a second fix. A branch with as many commits as mainline has them all."""
    missed = [commit for commit in evidence.assigned if commit not in placed]
    if not (chosen and missed):
        return []
    in_mainline = max(sum(release.is_mainline for release in placed.values()), 1)
    return missed if len(chosen) < in_mainline + len(missed) else []


def short(commits: Iterable[Commit]) -> str:
    return ", then ".join((commit.commit_id or "")[:12] for commit in commits)
