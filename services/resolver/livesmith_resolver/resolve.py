"""From a CVE id to its records, its commits and its patch. The service and the CLI both use it."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from livesmith_contracts.base import Blob
from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.prerequisites import Prerequisites
from livesmith_contracts.resolution import (
    Commit,
    CveMetadata,
    Doubt,
    Obstacle,
    Resolution,
    ResolveVerdict,
    Source,
    SourceStatus,
    Standing,
)
from livesmith_kernel.patch import PatchError, parse, to_bytes
from livesmith_resolver import completeness, later_fixes
from livesmith_resolver.choose import Choice, choose, short
from livesmith_resolver.evidence import Evidence
from livesmith_resolver.fixes import UnusableFix, read_commit, read_fix
from livesmith_resolver.settings import OFF, ResolverSettings
from livesmith_resolver.statement import ids_of
from livesmith_resolver.versions import Kernel
from livesmith_runtime.text import one_line

if TYPE_CHECKING:
    from livesmith_resolver.clone_source import CloneSource
    from livesmith_resolver.web import Web

Files = Sequence[tuple[str, bytes]]
_ENDS = (ResolveVerdict.REJECTED, ResolveVerdict.NOT_KERNEL)
_MAX_INTRODUCERS = 5


@dataclass(frozen=True)
class Question:
    cve_id: str
    kernel: Kernel
    records: Files = ()
    fixes: Files = ()
    # Why a file of the operator's could not be taken.
    problem: str | None = None
    offline: bool = False
    unread_records: Sequence[tuple[str, str]] = ()
    # False if the asker reads only the commits that are chosen.
    wants_candidates: bool = True
    # True if the fix is to be rewritten where it does not fit.
    wants_prerequisites: bool = False


@dataclass(frozen=True)
class Answer:
    resolution: Resolution
    patch: str | None
    # The bytes of each blob that the resolution names, by digest.
    blobs: Mapping[str, bytes]


class Resolver:
    def __init__(
        self,
        settings: ResolverSettings,
        cache: Path,
        clone: Path | None = None,
        web: "Web | None" = None,
    ) -> None:
        self._settings, self._cache = settings, cache
        self._clone: CloneSource | None = None
        self._web = web
        if clone := clone or settings.stable_git:
            # pygit2 and httpx take longer to load than `livesmith status` does to run.
            from livesmith_resolver import clone_source

            self._clone = clone_source.CloneSource(clone)

    @property
    def has_clone(self) -> bool:
        return self._clone is not None

    async def aclose(self) -> None:
        if self._web:
            await self._web.close()

    async def find(self, question: Question) -> Resolution:
        """The commits alone. A patch is fetched only to spell out an abbreviated id."""
        evidence, choice = await self._choose(question)
        if any(len(commit.commit_id or "") < 40 for commit in choice.commits):
            fetched = [await self._fetch(commit, evidence, question) for commit in choice.commits]
            pairs = zip(choice.commits, fetched, strict=True)
            choice = replace(choice, commits=tuple(f[1] if f else commit for commit, f in pairs))
        if cut := [commit for commit in choice.commits if len(commit.commit_id or "") < 40]:
            caveat = f"The records abbreviate {short(cut)}, and no source gave its full id."
            choice = replace(choice, caveats=(*choice.caveats, caveat))
        if choice.commits:
            choice = await self._with_later_fixes(question, evidence, choice, choice)
        return _resolution(evidence, choice)

    async def resolve(self, question: Question) -> Answer:
        evidence, recorded = await self._choose(question)
        choice, patch, introducing = recorded, None, None
        if question.problem:
            choice = _held(choice, ReasonCode.PATCH_FETCH_FAILED, question.problem)
        elif question.fixes:
            # Even for a rejected CVE: an operator who brings a fix wants it built.
            choice, patch = _operators_fix(question, evidence, choice)
        elif choice.verdict not in _ENDS and not choice.obstacle:
            choice, patch = await self._upstreams_fix(question, evidence, choice)
        if choice.obstacle and (question.problem or question.fixes):
            obstacle = choice.obstacle.model_copy(update={"in_own_file": True})
            choice = replace(choice, obstacle=obstacle)
        elif patch and not choice.obstacle:
            choice = await self._with_later_fixes(question, evidence, choice, recorded, patch)
        if patch and choice.standing is Standing.NOT_AFFECTED:
            introducing = await self._introducing_patch(question, evidence)
        blob = evidence.keep(to_bytes(introducing)) if introducing else None
        known = None
        if patch and question.wants_prerequisites and not choice.obstacle:
            known = await self.prerequisites(
                patch, question.kernel, choice.commits, recorded.commits, offline=question.offline
            )
            evidence.sources += [_searched(known)] if known else []
        stored = evidence.keep(known.to_json()) if known else None
        resolution = _resolution(evidence, choice, blob).model_copy(
            update={"prerequisites": stored}
        )
        return Answer(resolution, None if choice.obstacle else patch, evidence.kept)

    async def prerequisites(
        self,
        patch: str,
        kernel: Kernel,
        commits: Sequence[Commit],
        recorded: Sequence[Commit] = (),
        *,
        offline: bool = False,
    ) -> Prerequisites | None:
        """The small definitions that a fix uses. None if there is nowhere to look for them.

        `commits` are the fix's own, and `recorded` are those that the CVE's records name.
        """
        has_files = self._settings.file_url.get_secret_value() != OFF
        sources = [s for s in (self._clone, self._web_unless(offline) if has_files else None) if s]
        if not sources:
            return None
        # As for the clone and the web, this is too slow to load for every command.
        from livesmith_resolver.prerequisites import base_commit

        try:
            patches = parse(patch)
        except PatchError as error:
            return Prerequisites(gaps=(f"Nothing was searched: {error}.",))
        base = base_commit(patch)
        own = base or (commits[-1].commit_id if commits else None)
        others = (name for commit in (*commits[-1:], *recorded[-1:]) for name in ids_of(commit))
        revisions = [base] if base else list(dict.fromkeys(others))
        for revision, source in itertools.product(revisions, sources):
            if known := await source.prerequisites(patches, revision, kernel):
                return known.model_copy(update={"is_assumed": revision != own})
        lack = f"no source has {revisions[0]}" if revisions else "the fix names no commit"
        return Prerequisites(gaps=(f"Nothing was searched: {lack}. {_NAME_THE_TREE}",))

    def _web_for(self, question: Question) -> "Web | None":
        return self._web_unless(question.offline)

    def _web_unless(self, offline: bool) -> "Web | None":
        if offline or self._settings.offline:
            return None
        if self._web is None:
            from livesmith_resolver import web

            self._web = web.Web(self._settings, self._cache)
        return self._web

    async def _choose(self, question: Question) -> tuple[Evidence, Choice]:
        evidence, kernel = Evidence(CveMetadata(cve_id=question.cve_id)), question.kernel
        for name, data in question.records:
            evidence.read_file(name, data)
        for name, reason in question.unread_records:
            evidence.pass_over(name, reason)

        def settled() -> bool:
            verdict = choose(evidence, kernel, rank=False).verdict
            return verdict in _ENDS or (
                verdict is not ResolveVerdict.UNKNOWN and any(evidence.spans)
            )

        if web := self._web_for(question):
            # A fix of the operator's is not kept waiting for the slow sources.
            await web.read_records(evidence, settled, thorough=not question.fixes)

        if self._clone:
            choice = await self._clone.choose(evidence, kernel)
        else:
            choice = choose(
                evidence, kernel, rank=question.wants_candidates or bool(question.fixes)
            )
        if question.fixes:
            return evidence, choice
        if not all(statement.authenticated for statement in evidence.statements):
            choice = replace(choice, doubts=(_MAILED_RECORD,))
        return evidence, later_fixes.with_follow_ups(choice, evidence, kernel)

    async def _with_later_fixes(
        self,
        question: Question,
        evidence: Evidence,
        choice: Choice,
        recorded: Choice,
        patch: str = "",
    ) -> Choice:
        """A doubt for each later fix of the fix that it lacks, and for a search that failed."""
        ids = later_fixes.known_as((*recorded.commits, *choice.commits), evidence)
        found = list(later_fixes.in_records(ids, evidence.later.values(), question.kernel))
        doubts, caveats = list(choice.doubts), list(choice.caveats)
        failed = [source for later in evidence.later.values() for source in later.unavailable]
        searches: list[Source] = []
        if ids and not recorded.from_history and (web := self._web_for(question)):
            mailed, searches = await web.later_fixes(ids, evidence, question.kernel)
            found += mailed
            evidence.sources += searches
        failed += [source for source in searches if source.status is SourceStatus.UNAVAILABLE]
        if failed:
            said = f"The search for later fixes of the fix failed. {_outcome(failed[0])}"
            # An operator who brings a fix has chosen its commits.
            caveats += [said] if question.fixes else []
            doubts += [] if question.fixes else [Doubt(summary=said)]
        elif not (searches or recorded.from_history or question.fixes):
            caveats.append("Neither a clone nor the stable list was searched for follow-ups.")
        held = [name for commit in choice.commits for name in ids_of(commit)]
        accounted_for = (*held, *evidence.fixes, *completeness.omitted(patch))
        doubts += later_fixes.doubts(found, accounted_for)
        return replace(choice, doubts=tuple(doubts), caveats=tuple(caveats))

    async def _upstreams_fix(
        self, question: Question, evidence: Evidence, choice: Choice
    ) -> tuple[Choice, str | None]:
        wanted = choice.commits or choice.probe
        if not wanted:
            any_named = choice.candidates or evidence.fixes
            code = ReasonCode.LOW_CONFIDENCE if any_named else ReasonCode.PATCH_FETCH_FAILED
            no_fix = choice.verdict is ResolveVerdict.NO_FIX
            return _held(choice, ReasonCode.NO_FIX if no_fix else code, choice.summary), None
        texts, commits, caveats, doubts = [], [], list(choice.caveats), choice.doubts
        for commit in wanted:
            found = await self._fetch(commit, evidence, question)
            if found is None and len(wanted) == 1:
                found = await self._from_mail(commit, evidence, question)
                doubts += (_MAILED_PATCH,)
            if found is None:
                summary = f"{choice.summary} No source gave the patch of {short([commit])}."
                return _held(choice, ReasonCode.PATCH_FETCH_FAILED, summary), None
            texts.append(found[0])
            commits.append(found[1])
        if not choice.commits:
            caveats.append(f"By its version this kernel lacks the bug. {_PROBE_CAVEAT}")
        choice = replace(choice, commits=tuple(commits), caveats=tuple(caveats), doubts=doubts)
        return choice, "".join(texts)

    async def _fetch(
        self, commit: Commit, evidence: Evidence, question: Question
    ) -> tuple[str, Commit] | None:
        name = commit.commit_id or ""
        found = await self._clone.patch(name, evidence) if self._clone else None
        if found is None and (web := self._web_for(question)):
            found = await web.patch(name, evidence)
        if found is None:
            return None
        text, origin = found
        return text, _as_fetched(commit, read_commit(text), origin)

    async def _from_mail(
        self, commit: Commit, evidence: Evidence, question: Question
    ) -> tuple[str, Commit] | None:
        web = self._web_for(question)
        found = await web.posting(commit, evidence) if web else None
        return (found[0].text, _as_fetched(commit, found[0].commit, found[1])) if found else None

    async def _introducing_patch(self, question: Question, evidence: Evidence) -> str | None:
        """The bug as this branch got it later, or else as mainline did. All of it, or nothing."""
        known = [(s.introduced, s.introducer) for s in evidence.spans if s.introducer]
        own = [commit for at, commit in known if at and at.branch == question.kernel.branch]
        commits = dict.fromkeys(own or [commit for at, commit in known if at and at.is_mainline])
        texts = []
        for commit in commits if len(commits) <= _MAX_INTRODUCERS else ():
            wanted = Commit(source="", commit_id=commit, reason="")
            if not (found := await self._fetch(wanted, evidence, question)):
                return None
            texts.append(found[0])
        return "".join(texts) or None


_MAILED_PATCH = Doubt(
    summary="The patch is a mail from the stable list, not the commit, and its sender is not "
    "authenticated. Compare it with the commit.",
    bars_skip=True,
)
_MAILED_RECORD = Doubt(
    summary="The fix is known from a mail on linux-cve-announce, whose sender is not "
    "authenticated. Compare its commits with the CVE's record.",
    bars_skip=True,
)
_NAME_THE_TREE = "Put a line `base-commit: COMMIT` in the fix, to say which tree it came from."
_PROBE_CAVEAT = "Another branch's fix was set against its source all the same."


def _as_fetched(commit: Commit, read: Commit, origin: str) -> Commit:
    said = read.model_dump(include={"commit_id", "title", "author", "upstream", "message_id"})
    return commit.model_copy(update={k: v for k, v in said.items() if v} | {"origin": origin})


def _searched(known: Prerequisites) -> Source:
    said = [f"has {len(known.found)} small definitions that the fix uses."] * bool(known.commit)
    return Source(
        kind="definitions",
        name=known.commit[:12] or "the fix's kernel",
        detail=one_line(" ".join((*said, *known.gaps)), 1000),
        status=SourceStatus.ANSWERED if known.commit else SourceStatus.UNAVAILABLE,
    )


def _outcome(source: Source) -> str:
    return f"{source.name.partition('?')[0]}: {source.detail}."


def _held(choice: Choice, code: ReasonCode, summary: str) -> Choice:
    return replace(choice, obstacle=Obstacle(code=code, summary=one_line(summary, 1000)))


def _operators_fix(
    question: Question, evidence: Evidence, choice: Choice
) -> tuple[Choice, str | None]:
    given = Choice(ResolveVerdict.FIX_FOUND, choice.standing, "The operator gave the fix.")
    try:
        fix = read_fix(question.fixes, list(evidence.fixes))
    except UnusableFix as error:
        evidence.sources[:0] = [_own_source(f, evidence, error=error) for f in question.fixes]
        given = replace(given, candidates=choice.candidates)
        return _held(given, ReasonCode.PATCH_MALFORMED, str(error)), None
    evidence.sources[:0] = [
        _own_source(file, evidence, fix.origins.get(file[0])) for file in question.fixes
    ]
    obstacle, caveats, doubts = completeness.check(
        fix.commits, fix.text, choice, evidence, question.kernel
    )
    return replace(
        given,
        candidates=(*fix.commits, *choice.candidates),
        commits=fix.commits,
        caveats=(*fix.caveats, *caveats),
        obstacle=obstacle,
        doubts=(*fix.doubts, *doubts),
    ), fix.text


def _own_source(
    file: tuple[str, bytes],
    evidence: Evidence,
    origin: str | None = None,
    error: UnusableFix | None = None,
) -> Source:
    name, blob = file[0], evidence.keep(file[1])
    if error and error.name == name:
        status = SourceStatus.UNUSABLE
        return Source(kind="unusable_fix", name=name, detail=str(error), blob=blob, status=status)
    return Source(kind="fix", name=name, detail=origin or "the operator's own fix", blob=blob)


def _resolution(evidence: Evidence, choice: Choice, introducing: Blob | None = None) -> Resolution:
    return Resolution(
        metadata=evidence.metadata,
        sources=tuple(evidence.sources),
        candidates=choice.candidates,
        selected=choice.commits,
        verdict=choice.verdict,
        by_version=choice.standing,
        summary=choice.summary,
        caveats=choice.caveats,
        doubts=choice.doubts,
        obstacle=choice.obstacle,
        introducing_patch=introducing,
    )
