"""Modules that build, and must not become a success. Each is loaded only in a throw-away VM."""

import asyncio
import os
import signal
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from livesmith_contracts.evidence import ReplacedFunction
from livesmith_kernel.target import Target
from livesmith_runtime import process
from livesmith_runtime.errors import Fault
from livesmith_runtime.settings import Settings
from livesmith_verifier.verify import Previous, VerifyJob, verify
from tests.conftest import DEBIAN
from tests.support import livepatches
from tests.support.facts import MODULE
from tests.support.livepatches import FIXED, HOSTNAMES, WIDE, build, described, job_of, script
from tests.support.processes import outcomes
from tests.support.toy import edit

ONE, TWO, THREE = (f"CVE-2026-000{n}" for n in range(1, 4))
# For the tests that wait for a limit. It counts only the time that the VM is given.
IMPATIENT = Settings(vm_seconds=16)
LAST_LINE = "EXPORT_SYMBOL(ip_options_rcv_srr);\n"
REFUSING_CALLBACK = """\
#include "kpatch-macros.h"
static int refuse(patch_object *object)
{
	return -ENODEV;
}
KPATCH_PRE_PATCH_CALLBACK(refuse);
"""


@pytest.fixture(scope="module")
def hostnames(debian):
    return asyncio.run(build(debian, "lp_hostnames", HOSTNAMES))


@pytest.fixture(scope="module")
def wide(debian):
    return asyncio.run(build(debian, "lp_wide", WIDE))


def test_what_goes_wrong_in_the_vm_is_a_verdict_with_its_evidence(real_cli, debian):
    cli = real_cli
    test = "\tif (len < 0 || len > __NEW_UTS_LEN)\n"
    warns = edit(debian, "kernel/sys.c", test, f"\tWARN_ON(len == 7);\n{test}")
    # Its driver loads only under Xen. The kernel would take the livepatch, and patch nothing.
    unloadable = edit(debian, "drivers/net/xen-netfront.c", "if (mtu > max)", "if (mtu >= max)")
    for name, patch in ((ONE, warns), (TWO, warns), (THREE, unloadable)):
        cli.write(f"fixes/{name}.patch", patch)
    cli.write(f"checks/{ONE}.sh", "hostname seventh")
    cli.write(f"checks/{TWO}.sh", "hostname other")
    cli.write("cves.txt", f"{ONE}\n{TWO}\n{THREE}\n")
    arguments = ("--kernel-version", DEBIAN, "--fixes", "fixes", "--checks", "checks")
    summary = cli.json("run", "--cves", "cves.txt", *arguments, status=1)
    assert outcomes(summary) == {
        ONE: ("failed", "kernel_warning"),
        TWO: ("success", None),
        THREE: ("manual_required", "object_not_loadable"),
    }
    run = cli.folder / "runs/latest"
    assert [module.parts[-3] for module in run.rglob("*.ko")] == [TWO]
    assert "WARNING: CPU" in (run / ONE / "logs/dmesg_1.log").read_text()
    assert cli.read(f"runs/latest/{ONE}/verification.json")["level"] == 2
    report = cli.read(f"runs/latest/{TWO}/report.json")
    assert report["verification"]["level"] == 3
    assert any("proves nothing" in caveat for caveat in report["caveats"])


@pytest.mark.parametrize(
    ("check", "code", "words", "logged"),
    [
        (livepatches.PANICS, "kernel_crash", "Kernel panic", "Kernel panic - not syncing: test"),
        (livepatches.TAINTS, "kernel_warning", "the taint U", "patching complete"),
        (livepatches.HANGS, "kernel_crash", "without a word", "this is its console"),
    ],
    ids=["panic", "taint", "silent hang"],
)
async def test_harm_to_the_kernel_is_a_verdict(debian, hostnames, check, code, words, logged):
    result = await verify(job_of(debian, hostnames, check), IMPATIENT)
    assert result.finding.code == code and words in result.finding.summary
    assert (result.verification.level, result.verification.cycles) == (2, 0)
    assert logged in result.dmesg


async def test_a_stalled_transition_names_the_task_that_sleeps_in_the_old_code(debian):
    sleeper = await livepatches.sleeper(debian)
    result = await verify(job_of(debian, sleeper), IMPATIENT)
    assert (result.finding.code, result.verification.level) == ("transition_stalled", 1)
    (task,) = result.verification.stalled_tasks
    assert (task.pid, task.name) == (2, "kthreadd") and "kthreadd" in task.stack
    assert "kthreadd (pid 2" in result.finding.summary
    assert "starting patching transition" in result.dmesg


async def test_a_signed_bundle_replaces_the_last_and_its_fix_never_lapses(debian, hostnames, wide):
    fixes = {
        ONE: script(FIXED),
        TWO: script("grep -q vmalloc-new /proc/vmallocinfo"),
        THREE: script("ip link set dummy0 up; ! echo 0 >/sys/class/net/dummy0/carrier"),
    }
    previous = Previous(described(hostnames), hostnames, (ONE,))
    job = job_of(
        debian, livepatches.signed_by_a_stranger(debian, wide), fixes=fixes, previous=previous
    )
    result = await verify(job, Settings())
    seen = result.verification
    assert (result.finding, seen.level, seen.cycles) == (None, 4, 3)
    assert seen.objects_patched == {"dummy": True, "vmlinux": True}
    assert (seen.taint_before, seen.taint_after) == (0, 1 << 12 | 1 << 13 | 1 << 15)
    assert seen.cpus == 2 and seen.workload.transitions == 9
    assert len(seen.workload.rounds) == 2 and min(seen.workload.rounds) > 0

    assert "__x64_sys_sethostname" in seen.checks[ONE].functions_ran
    assert "s_show,3" in seen.checks[TWO].functions_ran
    assert "dummy_change_carrier [dummy]" in seen.checks[THREE].functions_ran
    assert "dummy_change_carrier [dummy]" not in seen.checks[ONE].functions_ran
    assert {"hrtimer_nanosleep", "__do_sys_getppid"} <= set(seen.functions_ran)
    assert {"s_show", "__ia32_sys_sethostname"} <= set(seen.functions_not_seen)
    assert "do_sysinfo.isra.0" in (*seen.functions_ran, *seen.functions_not_seen)
    caveat, of_the_key = seen.caveats
    assert "s_show" in caveat and "never ran" in caveat
    assert seen.signature == "untrusted" and "without trusting" in of_the_key

    upgrade = seen.upgrade
    assert (upgrade.previous_name, upgrade.passed) == ("lp_hostnames", True)
    assert upgrade.previous_replaced and upgrade.previous_removed
    assert list(upgrade.checks) == [ONE]
    assert upgrade.checks[ONE].runs_during > 0 and upgrade.checks[ONE].failures_during == 0


async def test_a_bundle_that_lacks_a_fix_that_it_claims_is_refused(debian, hostnames, wide):
    # Without kprobes, as some kernels are, the function tracer shows what ran.
    no_kprobes = "mount --bind /dev/null /sys/kernel/tracing/kprobe_events"
    fixes = {ONE: script(f"{no_kprobes} && {FIXED}")}
    fixes[TWO] = script("grep -q vmalloc-new /proc/vmallocinfo")
    fixes[THREE] = script("no-such-program")
    previous = Previous(described(wide), wide, (ONE, TWO))
    result = await verify(job_of(debian, hostnames, fixes=fixes, previous=previous), Settings())
    seen = result.verification
    assert result.finding.code == "functional_check_failed" and TWO in result.finding.summary
    assert [check.verdict for check in seen.checks.values()] == ["passed", "failed", "inconclusive"]
    assert (seen.level, seen.upgrade.passed) == (3, False)
    assert [check.functions_ran for check in seen.checks.values()] == [seen.functions_ran, (), ()]
    assert seen.functions_ran == ("__x64_sys_sethostname",) and "function tracer" in result.log


async def test_a_fix_that_lapses_only_in_the_upgrade_fails_the_bundle(debian, hostnames, wide):
    both = "[ -e /sys/module/lp_wide ] && [ -e /sys/module/lp_hostnames ]"
    fixes = {ONE: script(f"{FIXED} || exit 1; sleep 0.5; if {both}; then exit 1; fi")}
    previous = Previous(described(wide), wide, (ONE,))
    result = await verify(job_of(debian, hostnames, fixes=fixes, previous=previous), Settings())
    assert result.finding.code == "functional_check_failed"
    assert "The upgrade from lp_wide failed" in result.finding.summary
    assert "during the transition" in result.finding.summary
    seen = result.verification
    assert (seen.result, seen.level, seen.upgrade.passed) == ("failed", 3, False)
    assert seen.upgrade.previous_replaced and seen.upgrade.checks[ONE].failures_during > 0


async def test_a_check_that_runs_no_new_code_proves_nothing_even_on_a_stalling_host(
    debian, hostnames
):
    async def hold_qemu_up():
        while not any("lp_hostnames" in file.read_text() for file in consoles()):
            await asyncio.sleep(0.05)
        (qemu,) = qemus()
        os.kill(qemu.pid, signal.SIGSTOP)
        await asyncio.sleep(IMPATIENT.vm_seconds + 1)
        os.kill(qemu.pid, signal.SIGCONT)

    def qemus():
        return [child for child in psutil.Process().children() if "qemu" in child.name()]

    def consoles():
        return [Path(f"/proc/{qemu.pid}/fd/1") for qemu in qemus()]

    job = job_of(debian, hostnames, "[ -e /sys/module/lp_hostnames ]")
    result, _ = await process.together(verify(job, IMPATIENT), hold_qemu_up())
    seen = result.verification
    assert (result.finding, seen.level) == (None, 3)
    assert seen.functional_check.verdict == "proves_nothing"
    assert any("not seen to run any new code" in caveat for caveat in seen.caveats)


async def test_a_module_that_breaks_ordinary_work_fails_without_any_check(debian):
    call = "\treturn do_madvise(current->mm, start, len_in, behavior);"
    edits = [("mm/madvise.c", call, f"\tif (behavior == MADV_DONTNEED)\n\t\treturn 0;\n{call}")]
    result = await verify(job_of(debian, await build(debian, "lp", edits)), Settings())
    assert result.finding.code == "functional_check_failed"
    assert "memory: wrong result" in result.finding.summary


async def test_a_function_that_is_not_redirected_is_named(debian, hostnames):
    job = job_of(debian, hostnames)
    claimed = (*job.module.functions, ReplacedFunction(object="vmlinux", name="ip_options_get"))
    job = replace(job, module=job.module.model_copy(update={"functions": claimed}))
    result = await verify(job, Settings())
    assert (result.finding.code, result.verification.level) == ("object_not_patched", 1)
    assert result.finding.summary.endswith("not in effect in ip_options_get.")


async def test_a_module_that_the_kernel_refuses_fails_at_level_1(debian):
    path = "net/ipv4/ip_options.c"
    edits = [
        (path, "kfree(*optp);", "kvfree(*optp);"),
        (path, LAST_LINE, LAST_LINE + REFUSING_CALLBACK),
    ]
    result = await verify(job_of(debian, await build(debian, "lp", edits)), Settings())
    assert (result.finding.code, result.verification.level) == ("load_failed", 1)
    assert "pre-patch callback failed" in result.dmesg


async def test_a_vm_that_does_not_boot_is_the_environments_fault(debian, tmp_path):
    broken = Target(debian.folder)
    broken.boot_image = tmp_path / "vmlinuz"
    broken.boot_image.write_bytes(b"not a kernel")
    with pytest.raises(Fault) as fault:
        await verify(VerifyJob(broken, MODULE, b""), Settings(vm_accelerator="tcg"))
    assert fault.value.code == "vm_unavailable" and fault.value.log


async def test_another_build_of_the_same_release_is_not_trusted(debian, hostnames):
    other = Target(debian.folder)
    other.pin = debian.pin.model_copy(update={"build_id": "00" * 20})
    with pytest.raises(Fault) as fault:
        await verify(job_of(other, hostnames), Settings())
    assert fault.value.code == "kernel_mismatch"
