"""Cases with rewrites, recorded on a real log with their blobs, and with no build or VM."""

from dataclasses import dataclass

from livesmith_cases.runs import Run, create_run
from livesmith_contracts import events as ev
from livesmith_contracts.advice import PlannedEdit, Rewrite, RewritePlan, Substitution
from livesmith_contracts.analysis import ChangeUnit, ChangeUnits, FixIntent, PatchIR, TargetContext
from livesmith_contracts.audit import Audit
from livesmith_contracts.case import next_step
from livesmith_contracts.decisions import AffectedChange, Failure, Location, Outcome, Signal
from livesmith_contracts.inputs import ListEntry, Manifest, RunSettings
from livesmith_contracts.resolution import CveMetadata, Resolution
from livesmith_contracts.subjects import SHARED_POOL
from livesmith_kernel.patch import unified_diff
from livesmith_runtime.bus import Bus
from livesmith_runtime.log import Draft
from tests.support.facts import DECISION, FINDING, MODULE, PASSED, WHERE
from tests.support.runs import TESTER
from tests.support.toy import CORE, TOY, pin

CVE = "CVE-2026-0001"
FILE, FUNCTION = "net/core.c", "gadget_read"
GUESS = Substitution(kind="helper", upstream="fits_new", target="fits", basis="guess", evidence="e")
DOUBT = "That fits means what fits_new means is a guess."


def fix(helper):
    check = f"\tif (!{helper}(len))\n\t\treturn -EINVAL;\n\tcopy(g, len);\n"
    return unified_diff(FILE, CORE, CORE.replace("\tcopy(g, len);\n", check, 1)).encode()


def failure(symbol="fits_new", words="It does not compile."):
    signal = Signal(
        rule="implicit", pattern="implicit", excerpt=words, source="log", line_start=1, line_end=1
    )
    return Failure(
        stage="build",
        category="compile",
        reason_code="missing_api_or_include",
        summary=words,
        next_step="n",
        signals=(signal,),
        location=Location(file=FILE, function=FUNCTION, symbol=symbol),
        affected_change=AffectedChange(change_id="CU-001", file=FILE, function=FUNCTION),
    )


def rewrite(*substitutions, strategy="rename_helper", review=(), words="calls fits"):
    return Rewrite(
        strategy=strategy,
        edits=(PlannedEdit(file=FILE, function=FUNCTION, description=words),),
        substitutions=substitutions,
        proven=(f"The check is kept: {words}",),
        review=review,
    )


@dataclass
class Story:
    bus: Bus
    run: Run

    @classmethod
    async def begin(
        cls,
        bus,
        release=TOY,
        role="security_boundary_check",
        title="A title",
        name=CVE,
        doubts=(),
        metadata=None,
        **more,
    ):
        manifest = Manifest(entries=(ListEntry(name=name, line=1),))
        settings = RunSettings(targets=(pin(release),), **more)
        run = await create_run(bus, settings, manifest, b"", TESTER)
        await run.sweep(SHARED_POOL, TESTER)
        return await cls(bus, run).analysed(role, title, doubts, metadata)

    @property
    def member(self):
        return self.run.members[0]

    @property
    def case(self):
        return self.member.history.case

    async def record(self, *facts):
        for fact in facts:
            assert await self.bus.log.append(
                self.member.history, TESTER, lambda case, f=fact: Draft(f, next_step(case))
            )
        return self

    async def analysed(
        self, role="security_boundary_check", title="A title", doubts=(), metadata=None
    ):
        put = self.bus.blobs.put_model
        unit = ChangeUnit(
            change_id="CU-001",
            file=FILE,
            kind="function",
            name=FUNCTION,
            function=FUNCTION,
            change_type="add_check",
            semantic_role=role,
            target_context=TargetContext(status="applies", target_function_exists=True),
            risk_tags=(),
            rewrite_allowed=True,
        )
        intent = FixIntent(summary="s", source="none")
        units = ChangeUnits(cve_id=CVE, kernel_version=TOY, fix_intent=intent, units=(unit,))
        ir = PatchIR(
            files=(), functions=(), risk_tags=(), target_status="applies", semantic_summary=""
        )
        resolution = await put(
            Resolution(metadata=metadata or CveMetadata(cve_id=CVE, title=title))
        )
        return await self.record(
            ev.FixResolved(
                resolution=resolution,
                patch=await self.bus.blobs.put(fix("fits_new")),
                review=doubts,
            ),
            ev.PatchAnalyzed(
                patch_ir=await put(ir), change_units=await put(units), context_match=await put(ir)
            ),
        )

    async def prepared(self, made=None, patch=None):
        blob = await self.bus.blobs.put(patch or fix("fits" if made else "fits_new"))
        return await self.record(ev.AttemptPrepared(patch=blob, decision=DECISION, rewrite=made))

    async def misfit(self, made=None):
        log = await self.bus.blobs.put(b"no")
        patch = await self.bus.blobs.put(fix("fits")) if made else None
        return await self.record(
            ev.ApplyFailed(log=log, finding=FINDING, patch=patch, rewrite=made)
        )

    async def _audit(self, result):
        return await self.bus.blobs.put_model(
            Audit(result=result, checks=(), objects=(), findings=())
        )

    async def unbuilt(self, audited=False, log=b"error"):
        audit = await self._audit("blocked") if audited else None
        log = await self.bus.blobs.put(log)
        return await self.record(ev.BuildFailed(log=log, environment=WHERE, audit=audit))

    async def _plan(self, strategy, words, **more):
        plan = RewritePlan(
            attempt_index=len(self.case.attempts) + 1,
            input_failure="failure.json",
            target_change_id="CU-001",
            strategy=strategy,
            reason=words,
            semantic_must_keep=(f"Keep the check: {words}",),
            **more,
        )
        return await self.bus.blobs.put_model(plan)

    async def planned(self, strategy="rename_helper", why=None, asked=None, words="why", **more):
        plan = await self._plan(strategy, words, **more)
        return await self.record(
            ev.RewritePlanned(
                failure=why or failure(), plan=plan, decision=DECISION, consultation=asked
            )
        )

    async def given_up(self, asked=None):
        plan = await self._plan(None, "Nothing is left to try.", decision="manual_required")
        outcome = Outcome(status="manual_required", failure=failure(words="It still fails."))
        return await self.record(
            ev.FailureClassified(outcome=outcome, decision=DECISION, plan=plan, consultation=asked)
        )

    async def verified(self, environment=WHERE):
        log = await self.bus.blobs.put(b"fine")
        blob = await self.bus.blobs.put(f"module {self.run.id} {self.case.generation}".encode())
        module = MODULE.model_copy(update={"blob": blob})
        passed = PASSED.model_copy(update={"module_sha256": blob.sha256})
        return await self.record(
            ev.BuildSucceeded(
                module=module,
                log=log,
                compiled_objects=(),
                environment=environment,
                audit=await self._audit("clean"),
            ),
            ev.Verified(verification=passed, log=log, dmesg=log, environment=WHERE),
        )

    async def rewritten(self, made, why=None):
        """From an analysed case, through a build that fails, to a verified rewrite."""
        await self.prepared()
        await self.unbuilt()
        await self.planned(made.strategy, why)
        await self.prepared(made)
        return await self.verified()

    def verdict(self, verdict):
        digest = self.case.candidate.blob.sha256
        return ev.CaseReviewed(verdict=verdict, module_sha256=digest, reason="I read it.")

    async def reviewed(self, verdict):
        assert await self.run.review(self.member, self.verdict(verdict), TESTER)
        return self


async def candidate(bus, release=TOY, substitution=GUESS, **settings):
    story = await Story.begin(bus, release, **settings)
    return await story.rewritten(rewrite(substitution, review=(DOUBT,)))
