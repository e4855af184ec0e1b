"""What can be asked about tasks. It is all answered from the log, never from a run's folder."""

from dataclasses import dataclass

from livesmith_cases.runs import Member, Run
from livesmith_contracts import layout
from livesmith_contracts.api import TaskList
from livesmith_contracts.report import Report
from livesmith_reporter.api.refusals import Refusal
from livesmith_reporter.case_files import generation_files
from livesmith_reporter.report import minimal_report
from livesmith_reporter.run_status import RunStatus
from livesmith_reporter.status_projection import StatusProjection
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import Fault


@dataclass(frozen=True)
class Queries:
    bus: Bus
    projection: StatusProjection

    async def tasks(self, offset: int, limit: int, cve: str | None = None) -> TaskList:
        """Newest first."""
        await self.projection.catch_up()
        runs = [run for run in reversed(self.projection.runs.values()) if not cve or run.named(cve)]
        end = offset + limit
        return TaskList(
            tasks=tuple(run.task() for run in runs[offset:end]),
            next_offset=end if end < len(runs) else None,
        )

    async def tally(self, task_id: str) -> RunStatus:
        await self.projection.catch_up()
        if (tally := self.projection.runs.get(task_id)) is None:
            raise Refusal(404, f"There is no task {task_id}.", hint="/v1/tasks lists them.")
        if tally.newer:
            raise tally.newer.with_traceback(None)
        return tally

    async def latest_with(self, cve: str, kernel_version: str | None) -> str:
        await self.projection.catch_up()
        for run in reversed(self.projection.runs.values()):
            if any(kernel_version in (None, row.kernel_version) for row in run.named(cve)):
                return run.id
        raise Refusal(404, f"No task has {cve} for that kernel.", hint="Submit it.")

    async def case(self, task_id: str, cve: str, kernel_version: str | None) -> tuple[Run, Member]:
        run = await (await self.tally(task_id)).excerpt([cve])
        members = [m for m in run.members if kernel_version in (None, m.target.release)]
        if not members:
            raise Refusal(
                404, f"The task {task_id} has no such case.", hint="Its status lists its cases."
            )
        if len(members) > 1:
            releases = ", ".join(member.target.release for member in members)
            raise Refusal(
                422, "The task is for several kernels.", hint=f"Give kernel_version: {releases}."
            )
        return run, members[0]

    async def report(self, task_id: str, cve: str, kernel_version: str | None) -> Report:
        run, member = await self.case(task_id, cve, kernel_version)
        history = member.history
        if history.damage:
            return minimal_report(run, member, history.damage)
        if history.case is None or not history.ended:
            raise Refusal(
                409,
                f"{member.entry.name} has not ended, so it has no report yet.",
                hint="Ask for the task's status until it has.",
            )
        try:
            files = await generation_files(run, member, history.case, self.bus.blobs)
        except Fault as fault:
            return minimal_report(run, member, str(fault))
        document = files[layout.REPORT]
        assert isinstance(document, bytes)
        return Report.model_validate_json(document)
