"""The patch job's next prompt, put together from the case's events, so any worker can go on."""

from dataclasses import dataclass
from typing import Self

from livesmith_advisor.model import patch_messages as messages
from livesmith_advisor.model.dossier import Dossier
from livesmith_advisor.model.interview import calls_of
from livesmith_advisor.model.patch_messages import FailedPatch, FixHunk
from livesmith_advisor.model.patch_reply import PatchReader
from livesmith_advisor.model.prompts import Prompt
from livesmith_advisor.planner import Situation
from livesmith_contracts.advice import Briefing, LookupAnswers, RewritePlan
from livesmith_contracts.audit import Audit
from livesmith_contracts.base import Blob
from livesmith_contracts.case import Attempt, Case, Review
from livesmith_contracts.prerequisites import Prerequisites
from livesmith_contracts.resolution import Resolution
from livesmith_kernel.patch import to_text
from livesmith_runtime.blobs import Blobs
from livesmith_runtime.job import Job

_MAX_FINDINGS = 60


@dataclass(frozen=True)
class Conversation:
    case: Case
    blobs: Blobs
    fix: str
    first: Briefing
    hunks: list[FixHunk]
    # The messages and replies so far, and the plans that the model has made.
    turns: tuple[str, ...]
    plans: list[RewritePlan]

    @classmethod
    async def of(cls, job: Job) -> Self:
        case, blobs = job.case, job.blobs
        assert case.original_patch is not None
        fix, told = (
            to_text(await blobs.get(case.original_patch)),
            case.attempts[0].prepared.briefing,
        )
        first = await blobs.get_model(told, Briefing) if told else Briefing(units=())
        calls = [call for call in calls_of(case) if call.job == "patch"]
        said = (blob for call in calls for blob in (call.message, call.reply) if blob)
        turns = tuple([await _text(blob, blobs) for blob in said])
        planned = (entry.planned for attempt in case.attempts for entry in attempt.rounds)
        plans = [await blobs.get_model(p.plan, RewritePlan) for p in planned if p.consultation]
        return cls(case, blobs, fix, first, messages.hunks_of(fix, first), turns, plans)

    def reader(self, situation: Situation) -> PatchReader:
        return PatchReader(situation, self.hunks, self.plans, may_claim=not self._rejection)

    async def prompt(self, dossier: Dossier, situation: Situation, calls_left: int) -> Prompt:
        parts: list[str] = []
        if not self.turns:
            excerpts = (*self.first.excerpts, *dossier.briefing.excerpts)
            parts += messages.the_task(dossier, self.fix, self.hunks, excerpts, situation.concerned)
            parts += messages.the_prerequisites(await self._prerequisites())
            if self._rejection:
                parts += messages.the_rejected_claim(self._rejection.reason)
        rounds = self.case.attempts[-1].rounds
        last = rounds[-1] if self.turns and rounds and rounds[-1].planned.consultation else None
        if last and last.answered:
            found = await self.blobs.get_model(last.answered.answers, LookupAnswers)
            parts += messages.the_answers(found)
        elif last and last.refused:
            parts += messages.the_refusal(last.refused.reason)
        else:
            parts += messages.the_failure(dossier, await self._failed_patch())
        attempts = situation.max_attempts - situation.attempt
        parts.append(f"Attempts left: {attempts}. Replies left, with this one: {calls_left}.")
        return Prompt("patch", turns=(*self.turns, dossier.scrub("\n\n".join(parts))))

    @property
    def _rejection(self) -> Review | None:
        verdicts = [each.review for each in self.case.earlier if each.claim and each.review]
        return verdicts[-1] if verdicts and verdicts[-1].verdict == "rejected" else None

    async def _prerequisites(self) -> Prerequisites:
        assert self.case.resolution is not None
        blob = (await self.blobs.get_model(self.case.resolution, Resolution)).prerequisites
        return await self.blobs.get_model(blob, Prerequisites) if blob else Prerequisites()

    async def _failed_patch(self) -> FailedPatch:
        case, last = self.case, self.case.attempts[-1]
        made, blob = last.prepared.rewrite, last.prepared.patch
        is_the_models = bool(made and made.replaces_earlier)
        doubts = [doubt for each in case.rewrites_in_force for doubt in each.review]
        refused = filter(None, (entry.refused for entry in last.rounds))
        return FailedPatch(
            diff=await _text(blob, self.blobs) if blob and made and not is_the_models else "",
            is_the_models=is_the_models,
            doubts=doubts if made else None,
            findings=(await self._findings(last))[:_MAX_FINDINGS],
            refusals=[refusal.reason for refusal in refused if refusal.applicable],
        )

    async def _findings(self, attempt: Attempt) -> list[str]:
        if attempt.verify:
            problems = attempt.verify.verification.dmesg_problems
            lines = (await _text(attempt.verify.dmesg, self.blobs)).splitlines()
            # The stack follows the kernel's first complaint.
            starts = (at for at, line in enumerate(lines) if any(p in line for p in problems))
            return lines[next(starts, len(lines)) :] or list(problems)
        if attempt.build and attempt.build.audit:
            blocks = (await self.blobs.get_model(attempt.build.audit, Audit)).blocks
            return [line for block in blocks for line in (block.summary, *block.evidence)]
        return []


async def _text(blob: Blob, blobs: Blobs) -> str:
    return (await blobs.get(blob)).decode(errors="replace")
