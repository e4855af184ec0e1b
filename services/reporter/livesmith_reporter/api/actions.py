"""Cancel, retry and review. Each checks the caller's role itself, whichever way it is asked."""

from collections.abc import Collection, Sequence

from livesmith_cases.input_files import as_found, store_inputs
from livesmith_contracts import api, subjects
from livesmith_contracts.api import Role
from livesmith_contracts.codes import Status
from livesmith_reporter.api.intake import size_of
from livesmith_reporter.api.queries import Queries
from livesmith_reporter.api.quotas import Quotas
from livesmith_reporter.api.refusals import Refusal
from livesmith_reporter.api.tokens import Identity
from livesmith_reporter.case_selection import to_retry
from livesmith_reporter.run_status import RunStatus
from livesmith_reporter.summary import case_folder, case_summary
from livesmith_reporter.verdicts import record_verdict
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import first_few, several_lines


class Actions:
    def __init__(self, queries: Queries, quotas: Quotas) -> None:
        self._bus, self._projection = queries.bus, queries.projection
        self._queries, self._quotas = queries, quotas

    async def cancel(self, task_id: str, asked: api.CancelRequest, who: Identity) -> api.Changed:
        who.require(Role.SUBMIT)
        tally = await self._queries.tally(task_id)
        _require_cases(tally, asked.cves)
        run = await tally.excerpt(asked.cves or [r.cve_id for r in tally.rows if not r.status])
        cancelled = await run.cancel(run.members, who.author)
        return await self._changed(task_id, [case_folder(run, member) for member in cancelled])

    async def retry(self, task_id: str, asked: api.RetryRequest, who: Identity) -> api.Changed:
        who.require(Role.SUBMIT)
        tally = await self._queries.tally(task_id)
        _require_cases(tally, [*asked.cves, *asked.files])
        ended = [row.cve_id for row in tally.rows if row.status not in (None, Status.SUCCESS)]
        run = await tally.excerpt(asked.cves or ended)
        try:
            chosen = to_retry(run, asked.cves)
        except InputError as error:
            raise Refusal(409, str(error), hint="The task's status has each case's.") from None
        retried = []
        async with self._quotas.admission[tally.settings.priority]:
            await self._projection.catch_up()
            if tally.finished:
                self._quotas.require_a_place(tally.settings.priority)
            await self._quotas.require_room(size_of(asked.files))
            memory_position = await self._bus.log.position()
            for member, case in chosen:
                found = as_found(asked.files.get(member.entry.name))
                inputs = await store_inputs(found, self._bus.blobs, case.inputs)
                if await run.retry(member, inputs, who.author, memory_position):
                    await self._bus.queues.relay(member.history.case, subjects.SHARED_POOL)
                    retried.append(case_folder(run, member))
        return await self._changed(task_id, retried)

    async def review(
        self, task_id: str, cve: str, asked: api.ReviewRequest, who: Identity
    ) -> api.Reviewed:
        who.require(Role.APPROVE)
        tally = await self._queries.tally(task_id)
        _require_cases(tally, [cve])
        run = await tally.excerpt([cve])
        if not (reason := several_lines(asked.reason)):
            raise Refusal(422, "The reason is empty.", hint="Say why, for a later reader.")
        try:
            member, note, _ = await record_verdict(
                run, cve, asked.digest, asked.verdict, reason, who.name, who.author, self._bus
            )
        except InputError as error:
            raise Refusal(409, str(error), hint=error.hint) from None
        return api.Reviewed(case=case_summary(run, member), note=note)

    async def _changed(self, task_id: str, folders: Sequence[str]) -> api.Changed:
        task = (await self._queries.tally(task_id)).task()
        return api.Changed(**dict(task), changed=tuple(folders))


def _require_cases(tally: RunStatus, names: Collection[str]) -> None:
    if unknown := [name for name in names if not tally.named(name)]:
        raise Refusal(
            404,
            f"The task {tally.id} has no case {first_few(unknown, 5)}.",
            hint="Its status lists its cases.",
        )
