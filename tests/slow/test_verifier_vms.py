"""The operator's own VMs: a disk image, and a test VM over SSH. Both are made here, on loopback."""

import asyncio
import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
from pathlib import Path

import asyncssh
import pytest

from livesmith_contracts.base import digest
from livesmith_kernel.binary import elf
from livesmith_runtime import process
from livesmith_runtime.errors import Fault
from livesmith_runtime.settings import Settings
from livesmith_verifier import image, qemu
from livesmith_verifier.machines import examine
from livesmith_verifier.verify import verify, vm_environment
from tests.support import distribution, livepatches
from tests.support.distribution import PASSWORD, USER
from tests.support.livepatches import FIXED, build, job_of

TRACING = "/sys/kernel/tracing"
# All that a case could leave behind.
STATE = f"""\
cut -d ' ' -f 1 /proc/modules | sort; cat /proc/mounts
ls -A /sys/kernel/livepatch /var/lib /tmp /run /root {TRACING}/instances
cat {TRACING}/kprobe_events {TRACING}/enabled_functions {TRACING}/current_tracer
grep -lszx LIVESMITH_GUEST=1 /proc/[0-9]*/environ; true
"""
# A kprobe with a post handler claims the right to redirect its function, as a livepatch does.
BLOCKER = """\
#include <linux/kprobes.h>
#include <linux/module.h>
static void after(struct kprobe *probe, struct pt_regs *registers, unsigned long flags) {}
static struct kprobe probe = { .symbol_name = "__x64_sys_sethostname", .post_handler = after };
int init_module(void) { return register_kprobe(&probe); }
void cleanup_module(void) { unregister_kprobe(&probe); }
MODULE_LICENSE("GPL");
"""
VERIFIER = """\
import asyncio, pickle, sys
from livesmith_verifier.verify import verify
asyncio.run(verify(*pickle.load(sys.stdin.buffer)))
"""


@pytest.fixture(scope="module")
def hostnames(debian):
    return asyncio.run(build(debian, "lp_hostnames", livepatches.HOSTNAMES))


@pytest.fixture(scope="module")
def with_dummy(debian):
    """The fix for host names, and one in the module dummy."""
    return asyncio.run(build(debian, "lp_dummy", [livepatches.WIDE[0], livepatches.WIDE[-1]]))


@pytest.fixture(scope="module")
def system(debian, tmp_path_factory):
    return asyncio.run(distribution.make(debian, tmp_path_factory.mktemp("distribution")))


def login_settings(system, **more):
    return Settings(vm_key=system.key, vm_key_password=PASSWORD, **more)


async def test_a_disk_image_is_booted_and_never_written(debian, system, with_dummy):
    settings = login_settings(system, vm_images={debian.release: system.qcow2})
    before = digest(system.qcow2.read_bytes())
    result = await verify(job_of(debian, with_dummy, f"echo >/etc/mark && {FIXED}"), settings)
    seen = result.verification
    assert (result.finding, seen.level, seen.taint_before) == (None, 4, 64)
    assert seen.objects_patched == {"dummy": True, "vmlinux": True}
    assert "an old line" in result.dmesg and PASSWORD not in result.log
    assert digest(system.qcow2.read_bytes()) == before
    assert system.qcow2.name in (await vm_environment(debian, settings)).os


async def test_a_vendors_image_is_offered_a_key_for_this_boot(debian, system, tmp_path):
    async with image.boot(debian, system.qcow2, tmp_path, Settings()) as guest:
        seed = (await guest.run("cat", "/etc/seed")).text
    assert seed.startswith("#cloud-config\n") and "\ninstance-id: " in seed
    assert "PRIVATE" not in seed


class Lab:
    """The operator's side of a test VM."""

    def __init__(self, target, system, folder):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.system = system
        (folder / "known_hosts").write_text(f"[127.0.0.1]:{self.port} {system.host_key}\n")
        self.settings = login_settings(
            system,
            vm_hosts={target.release: f"127.0.0.1:{self.port}"},
            vm_known_hosts=folder / "known_hosts",
        )

    def but(self, **changes):
        return self.settings.model_copy(update=changes)

    async def sh(self, script, stdin=b""):
        async with asyncssh.connect(
            "127.0.0.1",
            self.port,
            username="root",
            client_keys=[asyncssh.read_private_key(self.system.key, PASSWORD)],
            known_hosts=str(self.settings.vm_known_hosts),
            config=None,
            agent_path=None,
            connect_timeout=10,
        ) as ssh:
            done = await ssh.run(script, input=stdin, encoding=None)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    async def until(self, condition):
        await asyncio.wait_for(self.sh(f"until {condition}; do sleep 0.3; done"), 120)

    async def wait_until_up(self):
        async with asyncio.timeout(300):
            while True:
                with contextlib.suppress(OSError, asyncssh.Error):
                    return await self.sh(f"mount -t tracefs tracefs {TRACING}")
                await asyncio.sleep(0.5)

    @contextlib.asynccontextmanager
    async def left_as_it_is(self):
        before = await self.sh(STATE)
        yield
        assert await self.sh(STATE) == before

    @contextlib.asynccontextmanager
    async def having(self, change, undo, stdin=b""):
        await self.sh(change, stdin)
        try:
            yield
        finally:
            await self.sh(undo)


@pytest.fixture(scope="module")
def lab(debian, system, hostnames, tmp_path_factory):
    lab = Lab(debian, system, tmp_path_factory.mktemp("lab"))
    command = [*qemu.machine("tcg"), "-cpu", qemu.CPU]
    command += ["-drive", f"if=virtio,snapshot=on,format=raw,file={system.raw}"]
    command += ["-device", "virtio-net-pci,netdev=net,romfile="]
    command += ["-netdev", f"user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{lab.port}-:22"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as machine:
        try:
            asyncio.run(lab.wait_until_up())
            yield lab
        finally:
            machine.kill()


async def refusal(job, settings):
    with pytest.raises(Fault) as raised:
        await verify(job, settings)
    fault = raised.value
    assert PASSWORD not in f"{fault} {fault.hint} {fault.log}" and not fault.retryable
    return str(fault)


async def test_a_host_key_is_never_trusted_on_first_use(debian, lab, hostnames, tmp_path):
    job = job_of(debian, hostnames)
    other = asyncssh.generate_private_key("ssh-ed25519").export_public_key().decode()
    for content in ("", f"[127.0.0.1]:{lab.port} {other}"):
        (tmp_path / "known").write_text(content)
        assert "host key" in await refusal(job, lab.but(vm_known_hosts=tmp_path / "known"))
    assert "no known_hosts" in await refusal(job, lab.but(vm_known_hosts=None))
    assert "cannot be read" in await refusal(job, lab.but(vm_key_password=None))
    assert "does not let other in" in await refusal(job, lab.but(vm_user="other"))
    assert "this very kernel" in await examine(debian, lab.settings)


async def test_only_a_vm_with_no_other_livepatch_is_used(debian, lab, hostnames):
    job, boot_id = job_of(debian, hostnames), "/proc/sys/kernel/random/boot_id"
    for file, content, words in (
        (boot_id, Path(boot_id).read_bytes(), "this very host"),
        ("/proc/cpuinfo", b"flags : fpu\n", "not a VM"),
    ):
        cover = f"cat >/etc/cover && mount --bind /etc/cover {file}"
        async with lab.having(cover, f"umount {file}", content):
            assert words in await refusal(job, lab.settings)

    sysfs = "/sys/kernel/livepatch/lp_hostnames"
    load = "cat >/etc/theirs.ko && insmod /etc/theirs.ko"
    unload = f"echo 0 >{sysfs}/enabled; until rmmod lp_hostnames; do sleep 0.2; done"
    async with lab.having(load, unload, hostnames):
        await lab.until(f"grep -q 0 {sysfs}/transition")
        async with lab.left_as_it_is():
            assert "lp_hostnames, which ours would replace" in await refusal(job, lab.settings)


async def test_another_build_of_a_patched_module_is_not_trusted(debian, lab, with_dummy):
    (file,) = debian.root.rglob("dummy.ko")
    note = elf.section_data(file, ".note.gnu.build-id")
    unsigned = file.read_bytes().removesuffix(b"~Module signature appended~\n")
    other = unsigned.replace(note, note[:-4] + bytes(4))
    async with lab.having("cat >/etc/dummy.ko && insmod /etc/dummy.ko", "rmmod dummy", other):
        assert "another build of dummy" in await refusal(job_of(debian, with_dummy), lab.settings)


async def test_a_kprobe_that_blocks_a_function_is_not_the_modules_fault(
    debian, lab, hostnames, tmp_path
):
    (tmp_path / "blocker.c").write_text(BLOCKER)
    (tmp_path / "Kbuild").write_text("obj-m := blocker.o\n")
    await process.run(["make", "-C", debian.tree, f"M={tmp_path}", "modules"], timeout=300)
    load = "cat >/etc/blocker.ko && insmod /etc/blocker.ko"
    blocker = (tmp_path / "blocker.ko").read_bytes()
    async with lab.having(load, "rmmod blocker", blocker), lab.left_as_it_is():
        words = await refusal(job_of(debian, hostnames), lab.settings)
    assert "already redirects __x64_sys_sethostname" in words


@pytest.mark.takes_minutes
async def test_cases_take_turns_beside_a_harmless_kprobe_and_leave_nothing(debian, lab, hostnames):
    add = f"echo 'p:theirs/probe __x64_sys_sethostname' >>{TRACING}/kprobe_events"
    switch = f"{TRACING}/events/theirs/enable"
    remove = f"echo 0 >{switch}; echo '-:theirs/probe' >>{TRACING}/kprobe_events"
    litter = f"# livesmith-modules: dummy\nsleep 1000 &\necho >litter\n{FIXED}"
    jobs = [job_of(debian, hostnames, litter), job_of(debian, hostnames, livepatches.WARNS)]
    async with lab.having(f"{add}; echo 1 >{switch}", remove), lab.left_as_it_is():
        passes, warns = await process.together(*(verify(job, lab.settings) for job in jobs))
    assert (passes.finding, passes.verification.level) == (None, 4)
    assert warns.finding.code == "kernel_warning"


async def test_a_cancelled_case_leaves_nothing(debian, lab, hostnames):
    check = "# livesmith-modules: dummy\n[ ! -e /sys/module/lp_hostnames ] || sleep 1000"
    async with lab.left_as_it_is():
        with_sudo = lab.but(vm_user=USER)
        case = asyncio.create_task(verify(job_of(debian, hostnames, check), with_sudo))
        await lab.until(f"grep -q livesmith {TRACING}/kprobe_events")
        case.cancel()
        with pytest.raises(asyncio.CancelledError):
            await case


@pytest.mark.faults
async def test_a_silent_holder_loses_the_vm_and_a_stall_is_undone(debian, lab, hostnames):
    sleeper = await livepatches.sleeper(debian)
    impatient = lab.but(vm_seconds=16)
    async with (
        lab.left_as_it_is(),
        process.spawn([sys.executable, "-c", VERIFIER], stdin=subprocess.PIPE) as holder,
    ):
        holder.stdin.write(pickle.dumps((job_of(debian, hostnames), impatient)))
        await lab.until("[ -e /sys/module/lp_hostnames ]")
        os.kill(holder.pid, signal.SIGSTOP)
        result = await verify(job_of(debian, sleeper), impatient)
        os.kill(holder.pid, signal.SIGCONT)
        output, _ = await holder.communicate()
    assert result.finding.code == "transition_stalled"
    assert b"Fault: This verifier was silent" in output


async def test_a_panic_is_a_verdict_without_a_console(debian, lab, hostnames):
    """The last test of the lab, which it ends."""
    result = await verify(job_of(debian, hostnames, livepatches.PANICS), lab.but(vm_seconds=16))
    assert result.finding.code == "kernel_crash"
    assert "patching complete" in result.dmesg.partition("the VM was lost")[2]
