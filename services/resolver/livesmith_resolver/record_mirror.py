"""livesmith's own copy of the kernel's vulns.git, under the cache.

async with open_mirror(settings.cache, load_resolver_settings()) as mirror:
    RecordFolder(mirror.folder)
"""

import asyncio
import contextlib
import shutil
import ssl
import urllib.request
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pygit2
from pygit2.enums import CheckoutStrategy, RepositoryOpenFlag

from livesmith_contracts.codes import ReasonCode
from livesmith_resolver.clone import GIT_ERRORS
from livesmith_resolver.settings import OFF, ResolverSettings
from livesmith_runtime import files, subprocess_pool
from livesmith_runtime.errors import Fault
from livesmith_runtime.text import one_line
from livesmith_runtime.web_settings import is_web_address

_TIP = "refs/upstream/tip"
_PUBLISHED, _REJECTED = "cve/published", "cve/rejected"
_FETCH_SECONDS = 1800


@dataclass(frozen=True)
class Mirror:
    folder: Path  # as `--records` takes it. It is also a git repository.
    commit: str
    fetched_at: datetime  # when the source last answered
    stale_because: str | None = None  # why the source was not asked, or did not answer

    def warning(self, now: datetime) -> str | None:
        if self.stale_because is None:
            return None
        hours = max(0, (now - self.fetched_at) // timedelta(hours=1))
        age = f"{hours // 24} days" if hours >= 48 else f"{hours} h"
        return (
            f"The CVE records are {age} old (fetched {self.fetched_at:%Y-%m-%d %H:%M} UTC), so "
            f"newer CVEs are missing: {self.stale_because}."
        )


class _NotFetched(Exception):
    """Its text holds no password."""


@contextlib.asynccontextmanager
async def open_mirror(
    cache: Path,
    settings: ResolverSettings,
    *,
    offline: bool = False,
    max_age: timedelta = timedelta(0),
) -> AsyncIterator[Mirror]:
    """Bring the copy up to date, unless it is younger than `max_age`.

    No file changes while the block lasts: a process that has fetched newer records waits for it.
    """
    home = cache / "vulns"
    folder, fetched, checked_out = home / "records", home / "fetched", home / "checked-out"
    async with contextlib.AsyncExitStack() as reading:
        async with files.locked(home / "update.lock"):
            tip, stale_because = _tip(folder), None
            if tip is None or not fetched.exists():
                # Whatever is there was left by a first fetch that was killed, or is damaged.
                tip = None
                fetched.unlink(missing_ok=True)
                checked_out.unlink(missing_ok=True)
                shutil.rmtree(folder, ignore_errors=True)
            if tip is None or not timedelta(0) <= datetime.now(UTC) - _time_of(fetched) < max_age:
                try:
                    tip = await _update(folder, settings, offline or settings.offline)
                    fetched.touch()
                except _NotFetched as error:
                    stale_because = str(error)
            if tip is None:
                raise Fault(
                    ReasonCode.PATCH_FETCH_FAILED,
                    f"There is no copy of the kernel's CVE records yet, and {stale_because}.",
                    hint="Set LIVESMITH_VULNS_GIT to a copy of vulns.git that this machine can "
                    "reach, or give a checkout of it as --records.",
                    retryable=True,
                )
            is_whole = checked_out.exists() and (folder / _PUBLISHED).is_dir()
            if not is_whole or checked_out.read_text() != tip:
                async with files.locked(home / "read.lock"):
                    checked_out.unlink(missing_ok=True)
                    await subprocess_pool.call(_check_out, folder, tip)
                    files.write_atomically(checked_out, tip.encode())
            await reading.enter_async_context(files.locked(home / "read.lock", shared=True))
            mirror = Mirror(folder, tip, _time_of(fetched), stale_because)
        yield mirror


def _time_of(file: Path) -> datetime:
    return datetime.fromtimestamp(file.stat().st_mtime, UTC)


def _open(folder: Path) -> pygit2.Repository:
    return pygit2.Repository(str(folder), RepositoryOpenFlag.NO_SEARCH)


def _tip(folder: Path) -> str | None:
    try:
        return str(_open(folder).references[_TIP].peel(pygit2.Commit).id)
    except GIT_ERRORS:
        return None


async def _update(folder: Path, settings: ResolverSettings, offline: bool) -> str:
    url, proxy = settings.vulns_git.get_secret_value(), None
    if url == OFF:
        raise _NotFetched("LIVESMITH_VULNS_GIT is off")
    if is_web_address(url):
        if offline:
            raise _NotFetched("livesmith is offline")
        parts = urlsplit(url)
        if not urllib.request.proxy_bypass(parts.hostname or ""):
            proxy = urllib.request.getproxies().get(parts.scheme)
    source = _Source(
        url, settings.vulns_branch, proxy, settings.source_seconds, ssl.get_default_verify_paths()
    )
    try:
        async with asyncio.timeout(_FETCH_SECONDS):
            tip, problem = await subprocess_pool.call(_fetch, folder, source)
    except TimeoutError:
        tip, problem = None, f"it took more than {_FETCH_SECONDS} s"
    if tip is None:
        for password in filter(None, (urlsplit(u).password for u in (url, proxy or ""))):
            problem = problem.replace(password, "…").replace(unquote(password), "…")
        raise _NotFetched(f"vulns.git could not be fetched ({one_line(problem)})")
    return tip


@dataclass(frozen=True, repr=False)
class _Source:
    """All that the fetch needs of our environment, which a subprocess does not inherit."""

    url: str
    branch: str
    proxy: str | None
    seconds: float
    authorities: ssl.DefaultVerifyPaths


def _fetch(folder: Path, source: _Source) -> tuple[str | None, str]:
    """The new tip, or else what went wrong."""
    milliseconds = int(source.seconds * 1000)
    pygit2.settings.server_connect_timeout = pygit2.settings.server_timeout = milliseconds
    _remove_leftovers(folder)
    try:
        # A fetch from a local source makes libgit2 forget where our history is cut off.
        if tip := _tip(folder):
            files.write_atomically(folder / ".git/shallow", f"{tip}\n".encode())
        if source.url.startswith("https:") and any(trusted := source.authorities[:2]):
            pygit2.settings.set_ssl_cert_locations(*trusted)
        repository = pygit2.init_repository(folder)
        repository.config["core.symlinks"] = False  # no record may stand for a file of ours
        incoming = "refs/upstream/incoming"
        if incoming in repository.references:
            repository.references.delete(incoming)
        # Anonymous, so that the address and its password are not written to the configuration.
        remote = repository.remotes.create_anonymous(source.url)
        # Only the newest tree is needed. libgit2 1.9 refuses a depth for a local source.
        depth = 1 if is_web_address(source.url) else 0
        remote.fetch([f"+refs/heads/{source.branch}:{incoming}"], proxy=source.proxy, depth=depth)
        if incoming not in repository.references:
            return None, f"it has no branch {source.branch}; see LIVESMITH_VULNS_BRANCH"
        commit = repository.references[incoming].peel(pygit2.Commit)
        if _PUBLISHED not in commit.tree:
            return None, f"its branch {source.branch} has no folder {_PUBLISHED}"
        repository.references.create(_TIP, commit.id, force=True)
    except (*GIT_ERRORS, TypeError) as error:
        return None, str(error)
    return str(commit.id), ""


def _check_out(folder: Path, tip: str) -> None:
    _remove_leftovers(folder)
    try:
        repository = _open(folder)
        commit = repository[tip].peel(pygit2.Commit)
        strategy = CheckoutStrategy.FORCE | CheckoutStrategy.REMOVE_UNTRACKED
        repository.checkout_tree(  # type: ignore[no-untyped-call]
            commit, strategy=strategy, paths=[_PUBLISHED, _REJECTED]
        )
        repository.set_head(commit.id)
    except GIT_ERRORS as error:
        raise Fault(
            ReasonCode.PATCH_FETCH_FAILED,
            f"The copy of the kernel's CVE records cannot be written: {one_line(str(error))}.",
            hint="Check the free space in LIVESMITH_CACHE. If there is enough, delete its folder "
            "`vulns`, and the records are fetched again.",
        ) from None


def _remove_leftovers(folder: Path) -> None:
    """Those of a killed libgit2. We hold the only lock that counts."""
    for pattern in ("*.lock", "refs/**/*.lock", "objects/pack/pack_git2_*"):
        for leftover in (folder / ".git").glob(pattern):
            leftover.unlink()
