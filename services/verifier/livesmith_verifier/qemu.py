"""QEMU's command line, and whether KVM really works here."""

import asyncio
import contextlib
import os
import re
from pathlib import Path

from livesmith_kernel.prepare import host
from livesmith_kernel.x86_64 import names
from livesmith_runtime import files, process
from livesmith_runtime.settings import Settings

QEMU = names.QEMU
# QEMU 7.2 can leave a pointer's bits in EFLAGS after a cmpxchg16b, and Debian 13's kernel then dies
# of a double fault in kmalloc(). The kernel does without the instruction if the CPU lacks it.
CPU = "qemu64,+rdrand,-cx16"
# Some distributions need x86-64-v2, which the CPU that is quickest to emulate lacks.
CPU_V2 = "Nehalem,+rdrand"
MEGABYTES = 1024
# The emulated CPUs read one counter. Without this word the kernel distrusts it, and each look at
# the clock goes to an emulated HPET.
FOR_EMULATION = "tsc=reliable"
_PROBE_SECONDS = 4


def for_kernel(accelerator: str, release: str, *, parallel: bool = True) -> str:
    """What `-accel` is given.

    With a thread for each emulated CPU, one may go on running the int3 that the other put in while
    it rewrote kernel code, and the guest oopses. From 6.4 on, every livepatch transition rewrites
    each cond_resched(), which makes that likely. CPUs that take turns on one thread cannot race.
    Nor do they spin for one that the host has put aside, so `parallel` also costs more.
    """
    series = tuple(int(number) for number in re.findall(r"\d+", release)[:2])
    in_turns = accelerator == "tcg" and (series >= (6, 4) or not parallel)
    return "tcg,thread=single" if in_turns else accelerator


def machine(accelerator: str, megabytes: int = MEGABYTES) -> list[str | Path]:
    """A machine whose console is QEMU's output, and whose reset ends QEMU."""
    return [
        QEMU,
        # A kernel without ACPI finds only the first core of each socket.
        *("-accel", accelerator, "-smp", "2,sockets=2", "-m", str(megabytes)),
        *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio"),
    ]


def command(image: Path, accelerator: str, kernel_arguments: str = "") -> list[str | Path]:
    """A kernel, booted directly, that resets on a panic or an oops."""
    # The guest's programs are this machine's, and so is the C library that they need.
    emulated = CPU_V2 if host.uses_dnf() else CPU
    return [
        *machine(accelerator),
        *("-cpu", "host" if accelerator == "kvm" else emulated, "-kernel", image),
        *("-append", f"console=ttyS0 panic=-1 oops=panic {kernel_arguments}"),
    ]


async def accelerator(image: Path, settings: Settings) -> str:
    """Some nested hypervisors offer a /dev/kvm under which a guest hangs, so try a real boot."""
    if settings.vm_accelerator != "auto":
        return settings.vm_accelerator
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return "tcg"
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    answer = settings.cache / "verifier" / f"accelerator-{boot}"
    async with files.locked(answer.with_name("accelerator.lock")):
        if not answer.exists():
            for outdated in answer.parent.glob("accelerator-*"):
                outdated.unlink()
            files.write_atomically(answer, b"kvm" if await _boots_under_kvm(image) else b"tcg")
    return answer.read_text()


async def _boots_under_kvm(image: Path) -> bool:
    async with process.spawn(command(image, "kvm")) as guest:
        assert guest.stdout is not None
        with contextlib.suppress(TimeoutError, asyncio.IncompleteReadError):
            await asyncio.wait_for(guest.stdout.readuntil(b"Linux version"), _PROBE_SECONDS)
            return True
    return False
