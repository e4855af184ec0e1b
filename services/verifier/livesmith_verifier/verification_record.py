"""Turns observations into verification.json, with the level that they support and its caveats."""

from collections.abc import Iterator, Mapping, Sequence

from livesmith_contracts import layout
from livesmith_contracts.evidence import (
    CheckResult,
    CheckVerdict,
    Finding,
    Upgrade,
    Verification,
    Workload,
)
from livesmith_contracts.exercise import Exercise
from livesmith_kernel.module_signature import is_signed
from livesmith_runtime.text import first_few, one_line
from livesmith_verifier import functional, kernel_log
from livesmith_verifier.job import VerifyJob
from livesmith_verifier.observations import CheckSeen, Observations

_MOST_NAMED = 12


def record(
    job: VerifyJob,
    seen: Observations,
    finding: Finding | None,
    exercise: Exercise | None = None,
    review: tuple[str, ...] = (),
) -> Verification:
    results = {
        fix: functional.result(seen.checks.get(fix, CheckSeen()))
        if source
        else CheckResult(verdict=CheckVerdict.NOT_PROVIDED)
        for fix, source in job.checks.items()
    }
    proven = all(result.verdict is CheckVerdict.PASSED for result in results.values())
    not_seen = [label for label, ran in seen.ran.items() if not ran]
    caveats = [*_of_checks(results), *_of_the_run(seen, not_seen), *_of_the_signature(job, seen)]
    caveats += [
        one_line(f"The workload {run.name} was set aside, so it shows nothing. {run.detail}")
        for run in (exercise.workloads if exercise else ())
        if run.result == "set_aside"
    ]
    return Verification(
        result="failed" if finding else "passed",
        level=4 if seen.level == 3 and proven and not finding else seen.level,
        module_name=job.module.name,
        module_sha256=job.module.blob.sha256,
        uname_r=seen.uname_r,
        build_id=seen.build_id,
        accelerator=seen.accelerator,
        preloaded_modules=seen.preloaded,
        load_return_code=seen.module.load_status,
        signature=seen.module.signature,
        livepatch_enabled=seen.module.enabled,
        transition_finished=seen.module.transition_finished,
        objects_patched=seen.module.objects_patched,
        functional_check=functional.overall(results.values()),
        unload_return_code=seen.module.unload_status,
        dmesg_problems=seen.problems,
        log_path=layout.verify_log(job.attempt),
        dmesg_path=layout.dmesg_log(job.attempt),
        cpus=seen.cpus,
        workload=Workload(transitions=seen.transitions, rounds=seen.rounds),
        cycles=seen.cycles,
        taint_before=seen.taint_before,
        taint_after=seen.taint_after,
        functions_ran=tuple(label for label, ran in seen.ran.items() if ran),
        functions_not_seen=(*not_seen, *seen.unwatched),
        tables_switched=seen.tables_switched,
        stalled_tasks=seen.stalled,
        checks={fix: result for fix, result in results.items() if fix},
        upgrade=_upgrade(job, seen),
        caveats=() if finding else tuple(caveats),
        exercise=exercise,
        review=review,
    )


def _upgrade(job: VerifyJob, seen: Observations) -> Upgrade | None:
    if job.previous is None:
        return None
    return Upgrade(
        previous_name=job.previous.module.name,
        previous_sha256=job.previous.module.blob.sha256,
        passed=seen.upgrade.passed,
        previous_replaced=seen.upgrade.replaced,
        previous_removed=seen.upgrade.removed,
        checks=seen.upgrade.checks,
    )


def _listed(names: Sequence[str]) -> str:
    return first_few(names, _MOST_NAMED)


def _of_checks(results: Mapping[str, CheckResult]) -> Iterator[str]:
    if lacking := [fix for fix, r in results.items() if r.verdict is CheckVerdict.NOT_PROVIDED]:
        whose = f" for {_listed(lacking)}" if any(lacking) else ""
        yield f"There was no functional check{whose}, so the fixed behaviour was not observed."
    for fix, result in results.items():
        if result.verdict is CheckVerdict.PROVES_NOTHING:
            always = result.before and result.before.return_code == functional.FIXED
            why = "also passed without the patch" if always else "was not seen to run any new code"
            yield f"{functional.title(fix)} {why}: it proves nothing."


def _of_the_signature(job: VerifyJob, seen: Observations) -> Iterator[str]:
    enrol = "A host that enforces signatures must have its certificate enrolled."
    copy = "so a copy that differs only in its signature was verified"
    match seen.module.signature, is_signed(job.binary):
        case "refused", False:
            yield f"The VM's kernel refused the module as unsigned, {copy}."
        case "refused", True:
            yield f"The VM's kernel refused the module's key, {copy}. {enrol}"
        case "untrusted", _:
            yield f"The VM's kernel loaded the module without trusting its signature. {enrol}"
        case None, True:
            yield f"The VM's kernel was not seen to check the module's signature. {enrol}"


def _of_the_run(seen: Observations, not_seen: Sequence[str]) -> Iterator[str]:
    if not_seen:
        yield f"The new code of {_listed(not_seen)} never ran in the VM, so it is untested."
    if seen.unwatched:
        yield (
            f"The VM's kernel could not count the calls of {_listed(seen.unwatched)}, so whether "
            "the new code ran is unknown."
        )
    if seen.tables_unread:
        yield (
            f"The VM's /proc/kcore did not show {_listed(seen.tables_unread)}, so it is known "
            "only that the callbacks ran, and not what they wrote."
        )
    if idle := [fix for fix, check in seen.upgrade.checks.items() if not check.runs_during]:
        yield f"The upgrade ended before the check of {_listed(idle)} had its turn to run in it."
    if set(kernel_log.taint_letters(seen.taint_before or 0)) & set("WD"):
        yield (
            "The VM's kernel had warned before the livepatch was loaded, so a warning that it "
            "prints only once may have been missed."
        )
    if seen.lines_lost:
        yield f"The kernel logged so much that {seen.lines_lost} lines were lost unread."
    if seen.left_behind:
        yield f"The test VM could not be cleaned of {' and '.join(seen.left_behind)}. Reboot it."
