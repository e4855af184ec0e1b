"""The cases that the watch has made, kept up to date from the end of the log."""

from collections.abc import Iterator

from livesmith_cases.runs import Member, Run, create_run, run_ids
from livesmith_cases.watch.state import KernelWatch
from livesmith_contracts import subjects
from livesmith_contracts.case import Case
from livesmith_contracts.history import Stored
from livesmith_contracts.inputs import Manifest
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import Fault
from livesmith_runtime.log import Author


class WatchedCases:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self.runs: dict[str, Run] = {}
        self._members: dict[tuple[str, str, str], Member] = {}

    async def load(self, watch: KernelWatch, author: Author | None = None) -> None:
        """With an author, it also creates each run that a crash has left only named."""
        named = {record.run_id for record in watch.records.values()}
        named |= {admitted.case_run for _, admitted in watch.admitted.values()}
        lacking = sorted(filter(None, named - self.runs.keys()))
        existing = set(await run_ids(self._bus)) if lacking else set()
        for run_id in lacking:
            if run_id in existing:
                self._keep(await Run.load(self._bus, run_id))
            elif author and run_id in watch.runs:
                self._keep(await self._create(watch, run_id, author))

    async def _create(self, watch: KernelWatch, run_id: str, author: Author) -> Run:
        bus, taken = self._bus, watch.runs[run_id]
        assert taken.settings and taken.manifest
        manifest = await bus.blobs.get_model(taken.manifest, Manifest)
        listed = "".join(f"{entry.name}\n" for entry in manifest.entries).encode()
        try:
            return await create_run(bus, taken.settings, manifest, listed, author, run_id)
        except Fault:
            if run_id not in await run_ids(bus):
                raise
            return await Run.load(bus, run_id)  # another replica has just created it

    def _keep(self, run: Run) -> None:
        self.runs[run.id] = run
        for member in run.members:
            self._members[member.target.fingerprint, member.entry.name, run.id] = member

    def take(self, stored: Stored) -> bool:
        """Fold in a message of the log. True if it has ended one of these cases, or amended it."""
        run = self.runs.get(subjects.run_of(stored.subject))
        member = run.take(stored) if run else None
        return bool(member and member.history.ended)

    def member(self, watch: KernelWatch, cve_id: str, run_id: str) -> Member | None:
        return self._members.get((watch.target.fingerprint, cve_id, run_id))

    def case(self, watch: KernelWatch, cve_id: str, run_id: str) -> Case | None:
        member = self.member(watch, cve_id, run_id)
        return member.history.case if member and not member.history.damage else None

    def answering(self, watch: KernelWatch) -> Iterator[tuple[Run, Member]]:
        """The case of each CVE that has one for its record as it now is."""
        for record in watch.records.values():
            if record.run_id and (member := self.member(watch, record.cve_id, record.run_id)):
                yield self.runs[record.run_id], member
