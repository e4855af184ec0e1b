"""The clone as a source: consulted off the event loop, with what came of it in the evidence."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from livesmith_contracts.prerequisites import Prerequisites
from livesmith_contracts.resolution import Source, SourceStatus
from livesmith_kernel.patch import MAX_PATCH_BYTES, FilePatch, to_bytes
from livesmith_resolver.choose import Choice, choose
from livesmith_resolver.clone import GIT_ERRORS, Clone
from livesmith_resolver.evidence import Evidence
from livesmith_resolver.prerequisites import Origin, Unreadable, look_up
from livesmith_resolver.refine_with_clone import SOURCE, mark_introducers, refine
from livesmith_resolver.versions import Kernel
from livesmith_runtime import process

T = TypeVar("T")
_INCLUDE_LEVELS, _MAX_READS = 3, 2000


class CloneSource:
    def __init__(self, path: Path) -> None:
        self._clone = Clone(path)

    async def choose(self, evidence: Evidence, kernel: Kernel) -> Choice:
        def work() -> Choice:
            mark_introducers(evidence, self._clone)
            refined = refine(choose(evidence, kernel), evidence, kernel, self._clone)
            if branch := self._clone.branch(kernel.version):
                _note(evidence, f"has {branch.name} up to {branch.tip[:12]}", SourceStatus.ANSWERED)
            else:
                _note(evidence, f"lacks the branch linux-{kernel.branch}", SourceStatus.ABSENT)
            return refined

        if refined := await self._consult(work, evidence):
            return refined
        plain = choose(evidence, kernel)
        caveat = "The clone could not be read, so no follow-up or revert was sought in it."
        return replace(plain, caveats=(*plain.caveats, caveat))

    async def patch(self, commit: str, evidence: Evidence) -> tuple[str, str] | None:
        """A commit as `git format-patch` writes it, and where it came from."""
        text = await self._consult(lambda: self._clone.patch(commit), evidence)
        if not text or len(text) > MAX_PATCH_BYTES:
            return None
        blob, detail = evidence.keep(to_bytes(text)), f"gave {commit[:12]}"
        evidence.sources.append(Source(kind="patch", name=SOURCE, detail=detail, blob=blob))
        return text, SOURCE

    async def prerequisites(
        self, patches: Sequence[FilePatch], revision: str, kernel: Kernel
    ) -> Prerequisites | None:
        """None if the clone lacks that revision."""
        clone = self._clone

        def ask(function: Callable[..., T], *arguments: str) -> T:
            try:
                with clone.lock:
                    return function(*arguments)
            except GIT_ERRORS as error:
                raise Unreadable(
                    f"the clone is partial or damaged ({type(error).__name__})"
                ) from None

        def work() -> Prerequisites | None:
            if (commit := ask(clone.commit_named, revision)) is None:
                return None
            release = ask(clone.commit_named, f"v{kernel.version}")
            origin = Origin(
                commit,
                read=partial(ask, clone.read, commit),
                read_release=partial(ask, clone.read, release) if release else lambda _: None,
                listing=partial(ask, clone.listing, commit),
                include_levels=_INCLUDE_LEVELS,
                max_reads=_MAX_READS,
            )
            return look_up(patches, origin)

        try:
            return await process.in_thread(work)
        except Unreadable as error:
            return Prerequisites(gaps=(f"Nothing was searched: {error}.",))

    async def _consult(self, work: Callable[[], T], evidence: Evidence) -> T | None:
        def alone() -> T:
            with self._clone.lock:
                return work()

        try:
            return await process.in_thread(alone)
        except GIT_ERRORS as error:
            # The error's own text may hold the clone's path, which is not for the log.
            detail = f"unavailable: it is partial or damaged ({type(error).__name__})"
            _note(evidence, detail, SourceStatus.UNAVAILABLE)
            return None


def _note(evidence: Evidence, detail: str, status: SourceStatus) -> None:
    evidence.sources.append(Source(kind="clone", name=SOURCE, detail=detail, status=status))
