"""A module's life in the guest: load, take effect, unload. Each claim rests on what was read."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.evidence import CheckVerdict, Finding
from livesmith_contracts.exercise import FUNCTIONAL_CHECK, GENERIC_LOAD, LineEvidence
from livesmith_kernel.target import VMLINUX
from livesmith_runtime import activity
from livesmith_runtime.settings import Settings
from livesmith_runtime.text import first_few
from livesmith_verifier import functional, functions, line_evidence, provision, transition
from livesmith_verifier.executed import EmulatorLog, Executed, Kprobes
from livesmith_verifier.functional import Check
from livesmith_verifier.guest import Guest, GuestLost
from livesmith_verifier.health import Health
from livesmith_verifier.job import VerifyJob
from livesmith_verifier.livepatch import Livepatch
from livesmith_verifier.observations import CheckSeen, Observations, Refuted
from livesmith_verifier.own_guest import OwnGuest
from livesmith_verifier.patched_tables import Tables
from livesmith_verifier.upgrade import try_upgrade
from livesmith_verifier.workloads.across_transitions import TransitionWorkloads
from livesmith_verifier.workloads.plan import Plan

CYCLES = 3


class ModuleLifecycle:
    def __init__(
        self,
        guest: Guest,
        job: VerifyJob,
        checks: Sequence[Check],
        plan: Plan,
        log: Path | None,
        settings: Settings,
    ) -> None:
        """`log` is where QEMU lists the code that runs, if it does."""
        self._guest = guest
        self._job = job
        self._checks = checks
        self.seen = seen = Observations(accelerator=guest.machine.accelerator)
        self._health = Health(guest, seen)
        self._patch = Livepatch(guest, job.target, seen, job.module, job.binary, settings)
        self._previous = job.previous and Livepatch(
            guest, job.target, seen, job.previous.module, job.previous.binary, settings
        )
        self._patches = [self._patch, *([self._previous] if self._previous else [])]
        self._tables = Tables(guest, job.module, seen)
        self.transition_workloads = TransitionWorkloads(plan)
        self._executed: Executed = (
            EmulatorLog(guest, log, job.module.name, job.binary)
            if log
            else Kprobes(guest, job.changed)
        )
        seen.module = self._patch.state
        seen.checks = {check.fix: CheckSeen() for check in checks}

    async def run(self, agent: bytes, needed: Sequence[str]) -> Finding | None:
        """None means that the module passed. Raises Fault where the VM is to blame."""
        try:
            await self._set_up(agent, needed)
        except GuestLost as lost:
            raise self._guest.fault(f"The VM was lost before any test: {lost}.") from lost
        try:
            finding = await self._verdict()
        except GuestLost as lost:
            finding = await self._health.post_mortem(lost)
            if not self._health.begun:
                return self._lost_unpatched(lost, finding)
        if (
            finding
            and self._previous
            and self.seen.upgrade.started
            and not self.seen.upgrade.passed
        ):
            summary = f"The upgrade from {self._previous.name} failed. {finding.summary}"
            return Finding(code=finding.code, summary=summary)
        return finding

    def line_evidence(self) -> LineEvidence:
        """A run that was cut short knows of the lines that ran, and not of the others."""
        executed, changed = self._executed, self._job.changed
        self.seen.line_method = executed.method if executed.periods else None
        self.seen.generated_not_run = line_evidence.generated_not_run(changed, executed)
        return line_evidence.of(changed, executed, is_whole=bool(self.seen.ran or self.seen.cycles))

    async def _set_up(self, agent: bytes, needed: Sequence[str]) -> None:
        guest = self._guest
        activity.report("setting the VM up")
        await provision.identify(guest, self._job.target.pin, self.seen)
        await provision.equip(guest, agent)
        for patch in self._patches:
            await patch.upload()
        await guest.put_all({check.file: check.program for check in self._checks})
        self.seen.preloaded = await provision.preload(guest, self._job.target, needed)
        if isinstance(guest, OwnGuest):
            await self.transition_workloads.install(guest)
        else:
            objects = {name for patch in self._patches for name in patch.module.objects}
            await provision.identify_modules(
                guest, self._job.target, objects & {*self.seen.preloaded}
            )
        await self._health.read()

    def _lost_unpatched(self, lost: GuestLost, finding: Finding) -> Finding:
        if self.transition_workloads.printed:  # the run without a livepatch will tell
            return finding
        if not self._checks:
            raise self._guest.fault(f"The VM was lost before the livepatch was loaded: {lost}.")
        return Finding(
            code=ReasonCode.FUNCTIONAL_CHECK_INCONCLUSIVE,
            summary=f"A functional check brought down the unpatched kernel. {finding.summary}",
        )

    async def _verdict(self) -> Finding | None:
        try:
            await self._steps()
        except Refuted as refuted:
            return await self._with_the_kernels_words(refuted.finding)
        return None

    async def _with_the_kernels_words(self, finding: Finding) -> Finding:
        """They say more than the step that failed."""
        self.seen.problems += await self._health.read()
        is_hang = finding.code is ReasonCode.WORKLOAD_FAILED
        if is_hang:
            self.seen.stalled = await transition.stuck_tasks(self._guest, self._patch.name)
        if self._health.begun and (is_hang or finding.code is ReasonCode.TRANSITION_STALLED):
            try:
                await self._health.judge()
            except Refuted as complaint:
                # A hang that does not repeat is put down to the workload. A complaint never is.
                code = complaint.finding.code if is_hang else finding.code
                return Finding(code=code, summary=f"{finding.summary} {complaint.finding.summary}")
        if finding.code is ReasonCode.LOAD_FAILED and (symbols := self._health.unresolved()):
            summary = f"{finding.summary.rstrip('.')}. Its log says: {first_few(symbols, 3)}."
            return Finding(code=finding.code, summary=summary)
        return finding

    async def _steps(self) -> None:
        self._demand_objects()
        await self._run_checks("before")
        checks_make_it_warn = bool(self._checks and await self._health.read())
        await self.transition_workloads.before_loading()
        if self.transition_workloads.printed:
            await self._health.read()
        hooks = functions.redirected((await self._guest.step("hooks")).text)
        for patch in self._patches:
            patch.beside(hooks)
        await self._tables.note()
        self._health.begin()
        cycles = 1 if self._job.module.pinned else CYCLES
        for cycle in range(cycles):
            activity.report("loading and unloading the livepatch", cycle, cycles)
            await (self._later_cycle(busy=cycle == 1) if cycle else self._first_cycle())
            self.seen.cycles += 1
        await self.transition_workloads.after_unloading()
        if self.transition_workloads.printed:
            await self._health.judge()
        if len(self.seen.rounds) < 2 or not all(self.seen.rounds):
            raise self._guest.fault("The workload did not run on two CPUs during the transitions.")
        self.seen.level = 2 if self._job.module.pinned else 3
        await self._run_checks("after")
        if checks_make_it_warn:  # as the unpatched kernel did before
            await self._health.read()
        elif self._checks:
            await self._health.judge()
        self._judge_checks()
        await self._upgrade()

    def _demand_objects(self) -> None:
        """A livepatch loads happily without the modules that it patches, and tests nothing."""
        for patch in self._patches:
            wanted = {"is for": patch.module.objects, "needs": patch.module.dependencies}
            for verb, names in wanted.items():
                if absent := set(names) - {VMLINUX, *self.seen.preloaded}:
                    raise Refuted(
                        ReasonCode.OBJECT_NOT_LOADABLE,
                        f"{patch.name} {verb} {', '.join(sorted(absent))}, which would not load "
                        "in the VM, so it could not be tested.",
                    )

    async def _first_cycle(self) -> None:
        """One thing runs at a time, so that each line is credited to what first ran it."""
        patch, executed = self._patch, self._executed
        await executed.before_loading()
        await patch.load()
        await patch.confirm_in_effect()
        await self._tables.confirm_switched()
        self.seen.level = 2
        await patch.watch(executed)
        # A workload's objects have timers and threads, which may run the new code by themselves.
        in_transition = None if self.transition_workloads.printed else GENERIC_LOAD
        await executed.end_period(in_transition)
        if self._checks:
            await self._run_checks("patched")
            await executed.end_period(FUNCTIONAL_CHECK)
        await self.transition_workloads.under_the_livepatch(executed.end_period)
        async with self.transition_workloads.while_unloading():
            await patch.disable()
        await executed.end_period(in_transition)
        await patch.stop_watching(executed)
        await self._tables.confirm_restored()
        await (patch.confirm_pinned() if patch.module.pinned else patch.remove())
        await self._health.judge()

    async def _later_cycle(self, *, busy: bool) -> None:
        async with self.transition_workloads.while_loading() if busy else contextlib.nullcontext():
            await self._patch.load()
        await self._patch.confirm_in_effect()
        await self._patch.disable()
        await self._patch.remove()
        await self._health.judge()

    async def _upgrade(self) -> None:
        if self._previous and self._job.previous:
            shared = [check for check in self._checks if check.fix in self._job.previous.cves]
            activity.report("upgrading from the previous bundle")
            self.seen.upgrade.started = True
            await try_upgrade(self._guest, self._previous, self._patch, shared, self.seen.upgrade)
            await self._health.judge()
            self.seen.upgrade.passed = True

    async def _run_checks(self, moment: str) -> None:
        for done, check in enumerate(self._checks):
            activity.report(f"running the functional checks ({moment})", done, len(self._checks))
            seen = self.seen.checks[check.fix]
            seen.runs[moment], before, after = await functional.run(self._guest, check)
            if moment == "patched":
                seen.functions_ran = self._patch.ran_between(before, after)
                seen.tables_switched = self.seen.tables_switched

    def _judge_checks(self) -> None:
        results = {fix: functional.result(seen) for fix, seen in self.seen.checks.items()}
        worst = functional.overall(results.values())
        if worst.verdict not in (CheckVerdict.FAILED, CheckVerdict.INCONCLUSIVE):
            return
        fix = next(fix for fix, result in results.items() if result is worst)
        runs = self.seen.checks[fix].runs
        statuses = ", ".join(f"{run.return_code} {when}" for when, run in runs.items())
        if worst.verdict is CheckVerdict.FAILED:
            raise Refuted(
                ReasonCode.FUNCTIONAL_CHECK_FAILED,
                f"{functional.title(fix)} sees the old behaviour under the livepatch ({statuses}).",
            )
        raise Refuted(
            ReasonCode.FUNCTIONAL_CHECK_INCONCLUSIVE,
            f"{functional.title(fix)} exited with {statuses}, where 1, 0, 1 was expected.",
        )
