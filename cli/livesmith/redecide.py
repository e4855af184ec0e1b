"""Makes a run's decisions again, each with its service's own code and its recorded inputs."""

from collections.abc import AsyncIterator, Sequence
from typing import Literal

from livesmith_advisor.memory.records import Lesson
from livesmith_advisor.recorded import RecordedMemory, recorded_consultant
from livesmith_advisor.rules import Library, library
from livesmith_advisor.service import AdvisorService
from livesmith_cases.runs import Run
from livesmith_contracts import events as ev
from livesmith_contracts.base import Model
from livesmith_contracts.case import SERVICE_OF, Case
from livesmith_contracts.codes import Service
from livesmith_contracts.history import Stored
from livesmith_contracts.resolution import Resolution
from livesmith_patcher.service import PatcherService
from livesmith_reporter.ledger.archive import ArchiveBlobs
from livesmith_reporter.ledger.outcome_changes import changes, essentials
from livesmith_reporter.timeline import turns
from livesmith_resolver.recorded import NotRecorded, recorded_resolver
from livesmith_resolver.service import ResolverService
from livesmith_runtime.errors import Fault
from livesmith_runtime.job import Handler, Job, Recorder
from livesmith_runtime.settings import VERSION, Settings
from livesmith_runtime.text import one_line

Result = Literal[
    "same", "reworded", "rules_changed", "release_changed", "not_reproduced", "not_made_again"
]
DIFFERENT: tuple[Result, ...] = ("rules_changed", "release_changed", "not_reproduced")
_BY_A_PERSON = (ev.CaseReviewed, ev.CaseRevoked, ev.RulingApplied, ev.CaseCancelled, ev.CaseRetried)
_OBSERVED = "It records what a build or a VM showed. Only a new run can see that again."


class Redecided(Model):
    sequence: int
    event_id: str
    case: str
    kernel_version: str
    service: str
    type: str
    result: Result
    # What was decided then, and what would be now, where they differ in substance.
    then: str | None = None
    now: str | None = None
    # The fields that differ, or why it was not made again.
    detail: str | None = None


class _NotMade(Exception):
    pass


class _NoLog:
    """Memory is recorded, so nothing is read from here."""

    async def read(self, subject: str, after: int = 0) -> AsyncIterator[Stored]:
        for stored in list[Stored]():
            yield stored

    def scan(self, after: int, until: int, *only: str) -> AsyncIterator[Stored]:
        return self.read("")


class Redecider:
    def __init__(
        self,
        settings: Settings,
        blobs: ArchiveBlobs,
        lessons: Sequence[Lesson] | None,
        rules: Library | None = None,
    ) -> None:
        self._settings, self._blobs, self._lessons = settings, blobs, lessons
        self._rules = rules or library()
        self._patcher = PatcherService(settings)

    async def all_of(self, run: Run) -> AsyncIterator[Redecided]:
        """Each from the case as the log had it then, so one difference hides no later one."""
        for member in run.members:
            for sequence, event, before, _ in turns(member.history):
                is_outcome = event.step and not isinstance(
                    event.data, ev.StepStarted | ev.StepDeferred
                )
                if before and (is_outcome or isinstance(event.data, _BY_A_PERSON)):
                    yield await self._one(sequence, event, before)
                    self._blobs.made.clear()

    async def _one(self, sequence: int, event: ev.Event, case: Case) -> Redecided:
        row = Redecided(
            sequence=sequence,
            event_id=event.id,
            case=case.ref.name,
            kernel_version=case.submitted.target.release,
            service=SERVICE_OF[event.step.name] if event.step else ev.BY_HAND,
            type=event.data.type,
            result="not_made_again",
        )
        try:
            return row.model_copy(update=await self._judged(event, case))
        except (_NotMade, NotRecorded, Fault) as why:
            return row.model_copy(update={"detail": one_line(str(why))})
        except Exception as error:  # a forged input can upset a service in any way
            detail = f"The service fails on these inputs: {type(error).__name__}: {error}"
            return row.model_copy(update={"result": "not_reproduced", "detail": one_line(detail)})

    async def _judged(self, event: ev.Event, case: Case) -> dict[str, str]:
        decision = getattr(event.data, "decision", None)
        digest = decision.rules_digest if decision else None
        is_ours = (event.service_version, event.schema_version) == (VERSION, ev.SCHEMA_VERSION)
        # If its own rules do not give it, then no edit of them is to blame.
        trials = [library()] * (digest == library().digest != self._rules.digest) + [self._rules]
        then, verdict = await essentials(event.data, self._blobs), {"result": "same"}
        for rules in trials:
            fact = await self._made(event, case, rules)
            if not (fields := await changes(event.data, fact, self._blobs)):
                continue
            now = await essentials(fact, self._blobs)
            if digest not in (None, rules.digest):
                result = "reworded" if now == then else "rules_changed"
            elif not is_ours:
                result = "reworded" if now == then else "release_changed"
            else:
                result = "not_reproduced"
            verdict = {"result": result, "detail": f"It differs in {fields}."}
            verdict |= {} if now == then else {"then": then, "now": now}
            if result != "reworded":
                break
        return verdict

    async def _made(self, event: ev.Event, case: Case, rules: Library) -> ev.Fact:
        if event.step is None or isinstance(event.data, _BY_A_PERSON):
            raise _NotMade("It is a person's decision.")
        if isinstance(event.data, ev.StepAbandoned):
            raise _NotMade("It records a fault of the machine, and decides nothing of the patch.")
        handler = await self._handler(SERVICE_OF[event.step.name], event.data, case, rules)
        return await handler.handle(
            Job(case, event.step, self._blobs, Recorder(event.step), _NoLog())
        )

    async def _handler(
        self, service: Service, fact: ev.Fact, case: Case, rules: Library
    ) -> Handler:
        settings, blobs, pin = self._settings, self._blobs, case.submitted.target
        match service:
            case Service.ADVISOR if self._lessons is None:
                raise _NotMade("The archive's record of the advisor's memory is lost.")
            case Service.ADVISOR:
                consultant = recorded_consultant(getattr(fact, "consultation", None), blobs)
                memory = RecordedMemory(self._lessons or ())
                return AdvisorService(settings, rules=rules, consultant=consultant, memory=memory)
            case Service.RESOLVER:
                blob = getattr(fact, "resolution", None)
                sources = (await blobs.get_model(blob, Resolution)).sources if blob else ()
                return ResolverService(settings, recorded_resolver(sources, blobs, settings.cache))
            case Service.PATCHER if pin in self._patcher.targets():
                return self._patcher
            case Service.PATCHER:
                raise _NotMade(f"This build of {pin.release} is not installed here.")
        raise _NotMade(_OBSERVED)
