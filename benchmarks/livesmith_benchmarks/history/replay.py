"""Publishes each day to `livesmith watch` processes, which are killed at random."""

import asyncio
import contextlib
import random
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import pygit2

from livesmith_benchmarks.history.days import Day, Upstream
from livesmith_benchmarks.history.tally import Tally, tally
from livesmith_cases.rings import Rings
from livesmith_cases.watch.state import Watches
from livesmith_contracts import subjects
from livesmith_contracts.codes import ReasonCode
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import Fault

_PATIENCE_SECONDS = 3600
_KILL_WITHIN_SECONDS = 10
_CLAIMS = (subjects.ALL_WATCHES, subjects.ALL_LINES)


@dataclass
class Process:
    """A `livesmith` command, which adds to the log file in its folder."""

    folder: Path
    environment: Mapping[str, str]
    arguments: Sequence[str]
    running: subprocess.Popen[bytes] | None = None

    def start(self, *more: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "livesmith", *self.arguments, *more]
        with (self.folder / "log").open("ab") as log:
            self.running = subprocess.Popen(
                command, cwd=self.folder, env=self.environment, stdout=log, stderr=log
            )

    def kill(self) -> None:
        if self.running:
            self.running.kill()
            self.running.wait()
        self.running = None

    @property
    def has_exited(self) -> bool:
        return self.running is not None and self.running.poll() is not None


@dataclass
class Replay:
    """The services are the caller's. Each replica has a copy of the records of its own."""

    bus: Bus
    environment: Mapping[str, str]
    folder: Path
    policy: Path
    # The apt repository's folder, if anything writes one.
    repository: Path | None = None
    kill_share: float = 0.5
    seed: int = 1
    say: Callable[[str], None] = lambda message: None
    _kills: int = 0
    _in_repository: dict[str, datetime] = field(default_factory=dict)

    async def run(self, source: pygit2.Repository, days: Sequence[Day]) -> Tally:
        """The second replica runs for the middle half of the days."""
        upstream, chance = Upstream(source, self.folder / "upstream"), random.Random(self.seed)
        self._replicas = first, second = [self._replica(name, upstream) for name in "ab"]
        published = []
        with contextlib.ExitStack() as stack:
            stack.callback(asyncio.create_task(self._read_the_repository()).cancel)
            for replica in self._replicas:
                stack.callback(replica.kill)
            first.start()
            for number, day in enumerate(days):
                is_shared = number > 0 and len(days) / 4 <= number < len(days) * 3 / 4
                if is_shared and not second.running:
                    second.start()
                elif not is_shared:
                    second.kill()
                commit = upstream.publish(day)
                published.append((day, datetime.now(UTC)))
                self.say(f"{day.time:%Y-%m-%d}: {len(day.touched)} records are new or changed")
                await self._until_fetched(commit)
                if number == 0:  # which spares the second a whole fetch
                    shutil.copytree(first.folder / "cache", second.folder / "cache")
                if chance.random() < self.kill_share:
                    await self._kill_one(chance)
                if number == 0:  # a later day would become a part of the backlog
                    await self._until_the_backlog_is_done()
            first.kill()
            second.kill()
            await self._once(first)
            heads = await self._heads()
            await self._once(second)
            is_still = heads == await self._heads()
            counted = await self._tally(published)
        late = () if is_still else ("a further pass found something to do",)
        return counted.model_copy(update={"faults": (*counted.faults, *late)})

    def _replica(self, name: str, upstream: Upstream) -> Process:
        folder = self.folder / f"watch-{name}"
        own = {"CACHE": folder / "cache", "HOME": folder / "home", "VULNS_GIT": upstream.path}
        environment = {**self.environment, **{f"LIVESMITH_{k}": str(v) for k, v in own.items()}}
        return Process(folder, environment, ("watch", "--policy", str(self.policy)))

    async def _pause(self) -> None:
        for replica in (replica for replica in self._replicas if replica.has_exited):
            raise _exited(replica)
        await asyncio.sleep(0.1)

    async def _until_fetched(self, commit: str) -> None:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while not any(_checked_out(replica) == commit for replica in self._replicas):
                await self._pause()

    async def _until_the_backlog_is_done(self) -> None:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while not any(
                it.backlog_done for it in (await Watches.load(self.bus)).kernels.values()
            ):
                await self._pause()
                await asyncio.sleep(1)

    async def _kill_one(self, chance: random.Random) -> None:
        """At a random moment, or as soon as a watch has written: what follows is then undone."""
        victim = chance.choice([replica for replica in self._replicas if replica.running])
        seconds, on_a_claim = chance.uniform(0, _KILL_WITHIN_SECONDS), chance.random() < 0.5
        claimed = asyncio.Event()

        async def note(_: object) -> None:
            claimed.set()

        client = self.bus.client
        listeners = [await client.subscribe(it, cb=note) for it in _CLAIMS if on_a_claim]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds * (3 if on_a_claim else 1)):
                await claimed.wait()
        if victim.has_exited:
            raise _exited(victim)
        victim.kill()
        for listener in listeners:
            await listener.unsubscribe()
        self._kills += 1
        self.say(f"killed {victim.folder.name}{' as a watch wrote' * claimed.is_set()}")
        victim.start()

    async def _once(self, replica: Process) -> None:
        replica.start("--once")
        assert replica.running is not None
        async with asyncio.timeout(4 * _PATIENCE_SECONDS):
            while not replica.has_exited:
                await asyncio.sleep(0.1)
        if replica.running.returncode not in (0, 1):
            raise _exited(replica)

    async def _heads(self) -> list[object]:
        return [await self.bus.log.last(subject) for subject in _CLAIMS]

    async def _tally(self, published: Sequence[tuple[Day, datetime]]) -> Tally:
        rings = await Rings.load(self.bus)
        shipped = {cve for release in rings.current.values() for cve in release.cves}
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(300):
                while self.repository and shipped - self._in_repository.keys():
                    await asyncio.sleep(0.2)
        seen = self._in_repository if self.repository else None
        return await tally(self.bus, published, seen, self._kills)

    async def _read_the_repository(self) -> None:
        while self.repository:
            for index in self.repository.glob("apt/dists/*/main/binary-*/Packages"):
                with contextlib.suppress(FileNotFoundError):
                    for listed in re.findall(r"(?mi)^Livesmith-CVEs: (.*)", index.read_text()):
                        for cve_id in re.findall(r"CVE-\d+-\d+", listed):
                            self._in_repository.setdefault(cve_id, datetime.now(UTC))
            await asyncio.sleep(0.5)


def _checked_out(replica: Process) -> str | None:
    with contextlib.suppress(FileNotFoundError):
        return (replica.folder / "cache/vulns/checked-out").read_text()
    return None


def _exited(process: Process) -> Fault:
    return Fault(
        ReasonCode.INTERNAL_ERROR,
        f"{process.folder.name} has ended by itself.",
        hint=f"See {process.folder / 'log'}.",
    )
