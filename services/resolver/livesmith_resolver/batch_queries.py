"""Puts many CVEs to the resolver outside a run, a few at a time."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path
from typing import TypeVar

from livesmith_cases.input_files import InputFiles
from livesmith_contracts.resolution import Resolution
from livesmith_kernel import target as targets
from livesmith_kernel.prepare.progress import Advance
from livesmith_resolver.resolve import Question, Resolver
from livesmith_resolver.settings import load_resolver_settings
from livesmith_resolver.versions import Kernel
from livesmith_runtime import process
from livesmith_runtime.settings import Settings

T = TypeVar("T")
R = TypeVar("R")
_AT_ONCE = 8


@contextlib.asynccontextmanager
async def open_resolver(settings: Settings, clone: Path | None) -> AsyncIterator[Resolver]:
    resolver = Resolver(load_resolver_settings(), settings.cache, clone)
    async with contextlib.aclosing(resolver):
        yield resolver


def kernel_of(release: str, settings: Settings) -> Kernel:
    """A prepared target knows the upstream release that Debian's names hide."""
    prepared = targets.find(settings.cache, release)
    return Kernel.of_pin(prepared.pin) if prepared else Kernel.of_release(release)


def question(
    cve_id: str, kernel: Kernel, found: InputFiles, offline: bool, *, candidates: bool = True
) -> Question:
    return Question(
        cve_id,
        kernel,
        found.records,
        found.fixes,
        found.problem,
        offline,
        found.unread_records,
        candidates,
    )


async def commits_for(
    resolver: Resolver,
    cves: Sequence[str],
    kernel: Kernel,
    files_of: Callable[[str], InputFiles],
    offline: bool,
) -> list[Resolution]:
    """What `livesmith resolve` says of each."""

    async def ask(cve_id: str) -> Resolution:
        found = files_of(cve_id)
        asked = question(cve_id, kernel, found, offline)
        if found.fixes or found.problem:
            return (await resolver.resolve(asked)).resolution
        return await resolver.find(asked)

    return await each(cves, ask)


async def each(
    items: Sequence[T], work: Callable[[T], Awaitable[R]], advance: Advance = lambda done: None
) -> list[R]:
    results: dict[int, R] = {}
    pending = iter(enumerate(items))
    step = len(items) // 500 + 1

    async def take() -> None:
        for index, item in pending:
            results[index] = await work(item)
            if len(results) % step == 0:
                advance(len(results))
            await asyncio.sleep(0)  # local sources never wait, and Ctrl-C needs a turn

    await process.together(*(take() for _ in range(_AT_ONCE)))
    return [results[index] for index in range(len(items))]
