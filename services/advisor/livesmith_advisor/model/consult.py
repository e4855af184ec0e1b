"""Where the rules have no plan left: a model's explanation if they have none, and its patch."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial

from livesmith_advisor.model.boundary import may_patch, needs_explaining
from livesmith_advisor.model.client import complete
from livesmith_advisor.model.conversation import Conversation
from livesmith_advisor.model.dossier import Dossier
from livesmith_advisor.model.explanation import read_explanation
from livesmith_advisor.model.interview import Complete, Interview
from livesmith_advisor.model.settings import ModelSettings
from livesmith_advisor.planner import Situation
from livesmith_contracts.advice import Briefing, Consultation, EvidencePack, RewritePlan
from livesmith_contracts.analysis import ChangeUnits
from livesmith_contracts.decisions import Failure
from livesmith_runtime.job import Job

Retriever = Callable[[Job, Dossier], Awaitable[EvidencePack]]


@dataclass(frozen=True)
class Advice:
    """All that a model can bring about: text, and a plan for the patcher to judge or answer."""

    consultation: Consultation
    plan: RewritePlan | None = None


@dataclass(frozen=True)
class Consultant:
    settings: ModelSettings
    scrub: Callable[[str], str] = str
    retrieve: Retriever | None = None
    complete: Complete = complete

    async def consult(self, job: Job, situation: Situation, briefing: Briefing, log: str) -> Advice:
        case, failure = job.case, situation.failure
        run = case.submitted.settings
        if why_not := self.settings.why_not(offline=run.offline, confidential=run.confidential):
            return Advice(Consultation(note=f"{why_not} The rules stand alone."))
        interview = Interview(job, self.settings, complete=self.complete)
        dossier = await self._dossier(job, failure, briefing, log)
        talk = await Conversation.of(job) if may_patch(case, failure) else None
        if talk and not talk.hunks:
            interview.notes.append("An earlier release began this case. Retry it for a patch.")
            talk = None
        is_new = not any(entry.planned.consultation for entry in case.attempts[-1].rounds)
        explains = is_new and needs_explaining(failure)
        if self.retrieve and (explains or (talk and not talk.turns)):
            dossier = replace(dossier, evidence=await self.retrieve(job, dossier))
        said, plan = [], None
        read = partial(read_explanation, dossier=dossier)
        if explains and (explanation := await interview.ask(dossier.to_explain(), read)):
            said.append(explanation.text)
        if talk:
            prompt = await talk.prompt(dossier, situation, interview.calls_left)
            reader = talk.reader(situation)
            plan = await interview.ask(prompt, lambda text, _: reader.read(text))
        if plan and plan.decision == "manual_required":
            interview.notes.append("The model saw no safe patch.")
            said, plan = [*said, plan.reason], None
        if plan is None and interview.notes:
            interview.notes.append("The rules' outcome stands.")
        consultation = Consultation(
            calls=tuple(interview.calls),
            evidence=dossier.evidence and await job.blobs.put_model(dossier.evidence),
            explanation=" ".join(said) or None,
            note=" ".join(interview.notes) or None,
        )
        return Advice(consultation, plan)

    async def _dossier(self, job: Job, failure: Failure, briefing: Briefing, log: str) -> Dossier:
        case = job.case
        assert case.analysis is not None
        units = await job.blobs.get_model(case.analysis.change_units, ChangeUnits)
        return Dossier(
            cve_id=case.ref.name,
            kernel=case.submitted.target.release,
            attempt=case.attempts[-1].index,
            intent=units.fix_intent.summary,
            failure=failure,
            log=log,
            briefing=briefing,
            scrub=lambda text: self.settings.redact(self.scrub(text)),
        )
