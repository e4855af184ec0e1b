"""Makes sure that a guest is the target, and gives it what a verification needs."""

import re
from collections.abc import Collection, Sequence
from importlib import resources
from pathlib import Path

from livesmith_contracts.base import digest
from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.inputs import TargetPin
from livesmith_kernel.binary import elf
from livesmith_kernel.target import Target, module_name
from livesmith_runtime import files
from livesmith_runtime.errors import Fault
from livesmith_runtime.text import one_line
from livesmith_verifier import functional, transition
from livesmith_verifier.guest import Guest
from livesmith_verifier.observations import Observations

_PRELOAD_BATCH = 40
_BUILD_ID = ".note.gnu.build-id"


def resource(name: str) -> bytes:
    return resources.files(__package__).joinpath(name).read_bytes()


async def build_agent(cache: Path, folder: Path) -> bytes:
    source = resource("agent.c")
    built = cache / "verifier" / f"agent-{digest(source)[:16]}"
    if not built.exists():
        try:
            files.write_atomically(built, await functional.compile_static(source.decode(), folder))
        except functional.CheckBroken as error:
            raise Fault(
                ReasonCode.TOOL_MISSING,
                f"gcc cannot make a static program: {error}",
                hint="Install the static C library: libc6-dev, or glibc-static.",
            ) from error
    return built.read_bytes()


async def identify(guest: Guest, pin: TargetPin, seen: Observations) -> None:
    script = "uname -r; nproc; cat /sys/kernel/notes"
    output = (await guest.run("sh", "-c", script, quiet=True)).output
    release, cpus, notes = (*output.split(b"\n", 2), b"", b"")[:3]
    seen.uname_r = one_line(release.decode(errors="replace"))
    seen.build_id = elf.build_id_in_notes(notes)
    seen.cpus = int(cpus) if cpus.isdigit() else 0
    guest.transcript.append(f"{seen.uname_r}, build id {seen.build_id}, {seen.cpus} CPUs")
    if (seen.uname_r, seen.build_id) != (pin.release, pin.build_id):
        raise guest.fault(
            f"The VM runs {seen.uname_r} with build id {seen.build_id}, and the target is "
            f"{pin.release} with {pin.build_id}.",
            ReasonCode.KERNEL_MISMATCH,
            hint="Boot the VM with the target's very kernel, or prepare the target again.",
        )
    if seen.cpus < 2:
        raise guest.fault("The VM has fewer than two CPUs.", hint="Give it at least two.")


async def equip(guest: Guest, agent: bytes) -> None:
    if not guest.own:
        await guest.run("sh", "-c", 'umask 022; mkdir -p "$0"', guest.folder)
        await guest.put_all({"steps.sh": resource("steps.sh"), "agent": agent})
    answer = await guest.step("prepare")
    if answer.status != 0 or transition.workload_failure(answer.text):
        raise guest.fault(
            f"The VM cannot be tested even without a livepatch: {one_line(answer.text)}",
            hint="It needs ftrace turned on, tracefs without lockdown=confidentiality, a loopback "
            "interface, and a var file system without noexec.",
        )
    guest.follow_log()


async def identify_modules(guest: Guest, target: Target, names: Collection[str]) -> None:
    """A module that the guest loaded by itself may be another build than the target's."""
    for file in target.debug_modules.rglob("*.ko") if names else ():
        if (name := module_name(file.name)) in names:
            notes = await guest.run("cat", f"/sys/module/{name}/notes/{_BUILD_ID}", quiet=True)
            wanted = elf.build_id_in_notes(elf.section_data(file, _BUILD_ID))
            if elf.build_id_in_notes(notes.output) != wanted:
                raise guest.fault(
                    f"The VM has loaded another build of {name} than the target's.",
                    ReasonCode.KERNEL_MISMATCH,
                    hint="Unload it, or give the VM the modules of the target's very kernel.",
                )


async def preload(guest: Guest, target: Target, needed: Sequence[str]) -> tuple[str, ...]:
    """Load the target's own copies of these files, in order. Returns all that is then loaded."""
    if not needed:
        return ()
    loaded = (await guest.step("module_names", quiet=True)).text.split()
    words: list[str] = []
    uploads = {}
    for path in needed:
        file = Path(path).name
        name = module_name(re.sub(r"\.ko\.\w+$", ".ko", file))
        if name in loaded:
            continue
        place = path if guest.own else file  # an operator's /lib/modules is left alone
        uploads[place] = (target.root / path[1:]).read_bytes()
        words += [name, place]
    await guest.put_all(uploads)
    for start in range(0, len(words), _PRELOAD_BATCH):
        await guest.step("preload", *words[start : start + _PRELOAD_BATCH])
    return tuple(sorted((await guest.step("module_names")).text.split()))
