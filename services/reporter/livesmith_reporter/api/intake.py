"""Takes in a task: once for each idempotency key, and within the quotas."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence

from livesmith_cases.input_files import as_found, store_inputs
from livesmith_cases.runs import Run, create_run, new_run_id
from livesmith_contracts import api, subjects
from livesmith_contracts.api import Role
from livesmith_contracts.base import digest
from livesmith_contracts.codes import Priority, Service
from livesmith_contracts.events import KeyClaimed, decode
from livesmith_contracts.inputs import Duplicate, ListEntry, Manifest, RunSettings, TargetPin
from livesmith_reporter.api.queries import Queries
from livesmith_reporter.api.quotas import Quotas
from livesmith_reporter.api.refusals import Refusal
from livesmith_reporter.api.tokens import Identity
from livesmith_runtime.errors import Fault
from livesmith_runtime.live_workers import Presence, roll_call
from livesmith_runtime.text import first_few

# From a release, and the builds of it that workers have, to the one that a run is for.
PinTarget = Callable[[str, Sequence[TargetPin]], TargetPin]


class Intake:
    def __init__(self, queries: Queries, quotas: Quotas, pin_target: PinTarget) -> None:
        self._bus, self._projection = queries.bus, queries.projection
        self._queries, self._quotas, self._pin_target = queries, quotas, pin_target

    async def submit(self, asked: api.TaskRequest, who: Identity) -> api.Accepted:
        who.require(Role.SUBMIT)
        run_id = await self._claimed(asked, who)
        await self._projection.catch_up()
        created = None
        if run_id not in self._projection.runs:
            present = await roll_call(self._bus.client)
            async with self._quotas.admission[asked.priority]:
                run_id, created = await self._create(asked, who, present)
            # A long list is left to a reporter, if there is one, so that the answer is quick.
            alone = not any(worker.service is Service.REPORTER for worker in present)
            if created and (alone or asked.priority is Priority.URGENT):
                await created.sweep(subjects.SHARED_POOL, who.author)
        assert run_id is not None
        task = (await self._queries.tally(run_id)).task()
        return api.Accepted(**dict(task), created=created is not None)

    async def _create(
        self, asked: api.TaskRequest, who: Identity, present: Sequence[Presence]
    ) -> tuple[str, Run | None]:
        """The run is None where another request with this key made it."""
        run_id = await self._claimed(asked, who)
        await self._projection.catch_up()
        if run_id and run_id in self._projection.runs:
            return run_id, None
        named = asked.kernel_version
        releases = dict.fromkeys([named] if isinstance(named, str) else named)
        self._quotas.require_size(len(asked.cves) * len(releases))
        _require_listed(asked.files, set(asked.cves))
        settings = RunSettings(
            targets=tuple(self._pin(release, present) for release in releases),
            offline=asked.offline or asked.confidential,
            confidential=asked.confidential,
            priority=asked.priority,
            max_attempts=asked.max_attempts,
        )
        self._quotas.require_a_place(asked.priority)
        await self._quotas.require_room(size_of(asked.files))
        manifest = await self._manifest(asked)
        if asked.idempotency_key:
            claim = KeyClaimed(request_sha256=_fingerprint(asked))
            await self._bus.log.claim_key(_subject(asked, who), new_run_id(), claim, who.author)
        run_id = await self._claimed(asked, who) or new_run_id()
        listed = "".join(f"{cve}\n" for cve in asked.cves).encode()
        try:
            return run_id, await create_run(
                self._bus, settings, manifest, listed, who.author, run_id
            )
        except Fault:
            await self._projection.catch_up()
            if asked.idempotency_key and run_id in self._projection.runs:
                return run_id, None
            raise

    def _pin(self, release: str, present: Sequence[Presence]) -> TargetPin:
        """Builders may be scaled to none, and then the other services say what there is."""
        served = [(worker.service, pin) for worker in present for pin in worker.targets]
        built = [p for service, p in served if service is Service.BUILDER and p.release == release]
        return self._pin_target(release, built or [pin for _, pin in served])

    async def _claimed(self, asked: api.TaskRequest, who: Identity) -> str | None:
        """The run that the key stands for. A crash may have come before that run was made."""
        if asked.idempotency_key is None:
            return None
        stored = await anext(self._bus.log.read(_subject(asked, who)), None)
        claim = decode(stored.data) if stored else None
        if claim and claim.data != KeyClaimed(request_sha256=_fingerprint(asked)):
            raise Refusal(
                409,
                f"This idempotency key belongs to another request, the task {claim.run_id}.",
                hint="Use a new key for a new request.",
            )
        return claim.run_id if claim else None

    async def _manifest(self, asked: api.TaskRequest) -> Manifest:
        entries: dict[str, ListEntry] = {}
        duplicates: dict[str, Duplicate] = {}
        for line, cve in enumerate(asked.cves, 1):
            if first := entries.get(cve):
                duplicates.setdefault(cve, Duplicate(cve_id=cve, line=line, first_line=first.line))
            else:
                inputs = await store_inputs(as_found(asked.files.get(cve)), self._bus.blobs)
                entries[cve] = ListEntry(name=cve, line=line, inputs=inputs)
        return Manifest(entries=tuple(entries.values()), duplicates=tuple(duplicates.values()))


def _subject(asked: api.TaskRequest, who: Identity) -> str:
    """A key is its submitter's own."""
    return subjects.key_subject(digest(f"{who.author.actor} {asked.idempotency_key}".encode()))


def _fingerprint(asked: api.TaskRequest) -> str:
    """Without defaults, so that a later release's new parameter leaves it as it is."""
    fields = asked.model_dump(mode="json", exclude_defaults=True)
    return digest(json.dumps(fields, sort_keys=True).encode())


def size_of(files: Mapping[str, api.CaseFiles]) -> int:
    uploads = (upload for f in files.values() for upload in (*f.fixes, *f.records, f.check))
    return sum(len(upload.content) for upload in uploads if upload)


def _require_listed(files: Collection[str], cves: Collection[str]) -> None:
    if strays := [cve for cve in files if cve not in cves]:
        raise Refusal(
            422,
            f"There are files for {first_few(strays, 5)}, which the list does not have.",
            hint="Add them to `cves`, or leave their files out.",
        )
