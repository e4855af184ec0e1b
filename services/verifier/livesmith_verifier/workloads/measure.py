"""Runs each workload once for a target, without a livepatch, and keeps what it did."""

import contextlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from livesmith_contracts.base import Model
from livesmith_kernel.target import Target, targets_folder
from livesmith_runtime import activity, capacity, files, process
from livesmith_runtime.settings import Settings
from livesmith_verifier import kernel_log
from livesmith_verifier.guest import GuestLost, Overdue
from livesmith_verifier.health import Health
from livesmith_verifier.observations import Observations
from livesmith_verifier.own_guest import OwnGuest
from livesmith_verifier.time_limits import host_too_busy
from livesmith_verifier.workloads import disks, outputs, reach, uploads
from livesmith_verifier.workloads.instances import Equipment, Launcher, Phase
from livesmith_verifier.workloads.library import Workload
from livesmith_verifier.workloads.outputs import Output

_FORMAT = 1
# Each phase, and which of two instances runs it.
_WITH_STATE: tuple[tuple[Phase, int], ...] = (
    ("make", 0),
    ("use", 0),
    ("make", 1),
    ("use", 1),
    ("destroy", 1),
    ("use", 0),
    ("destroy", 0),
)
_WITHOUT_STATE: tuple[tuple[Phase, int], ...] = (("use", 0), ("use", 1))
# How often a case runs each phase, after its first time.
_REPEATS: dict[Phase, int] = {"make": 2, "use": 6, "destroy": 2}


class Measurement(Model):
    expected: dict[Phase, str] = {}
    # For each time that a phase ran. The first includes translating the code and loading modules.
    seconds: dict[Phase, tuple[float, ...]] = {}
    set_aside: str | None = None  # why it cannot be used

    @property
    def seconds_in_a_case(self) -> float:
        repeats = _REPEATS if "make" in self.seconds else {}
        runs = self.seconds.items()
        return sum(times[0] + repeats.get(phase, 0) * min(times) for phase, times in runs)


@dataclass(frozen=True)
class Measured:
    workload: Workload
    measurement: Measurement
    reach_file: Path


class Measurements:
    """The cache of one target's. A workload is measured again when its source changes."""

    def __init__(self, target: Target, tools: Path, settings: Settings) -> None:
        self._target = target
        self._tools = tools
        # Only an emulator can say which code ran.
        self._settings = settings.model_copy(update={"vm_accelerator": "tcg"})
        shared, own = _folders(target, settings)
        self._folder = shared if os.access(targets_folder(settings.cache), os.W_OK) else own

    async def of_all(
        self, workloads: Sequence[Workload], done: Callable[[int], object] | None = None
    ) -> list[Measured]:
        """Cases that wait for the same measurements share the work, one VM to a core."""
        known = {each.name: found for each in workloads if (found := self._recall(each))}
        missing = [each for each in workloads if each.name not in known]
        if len(missing) > 2:
            await activity.step_aside()
        queue = iter(missing)

        async def work() -> None:
            for workload in queue:
                left = len(workloads) - len(known)
                activity.report("measuring the workloads, once", len(missing) - left, len(missing))
                known[workload.name] = await self.of(workload)
                if done:
                    done(len(known))

        await process.together(*(work() for _ in range(self._slots)))
        return [known[workload.name] for workload in workloads]

    def _recall(self, workload: Workload) -> Measured | None:
        return recall(workload, self._target, self._settings)

    @property
    def _slots(self) -> int:
        return min(capacity.usable().cores, self._settings.vm_slots)

    async def of(self, workload: Workload, *, again: bool = False) -> Measured:
        file = _file(workload, self._folder)
        if not again and (known := self._recall(workload)):
            return known
        async with files.locked(self._folder / f"{workload.name}.lock"):
            if not again and (known := self._recall(workload)):
                return known
            measurement, reached = await self._measure(workload)
            files.write_atomically(file.with_suffix(".reach"), reached)
            files.write_atomically(file, measurement.to_json())
        return Measured(workload, measurement, file.with_suffix(".reach"))

    async def _measure(self, workload: Workload) -> tuple[Measurement, bytes]:
        target, settings = self._target, self._settings
        try:
            equipment = await Equipment.of([workload], self._tools, target, settings)
        except uploads.Unusable as error:
            return Measurement(set_aside=str(error)), b""
        with files.scratch(settings.cache / "verifier" / "jobs") as folder:
            log = folder / "blocks.log"
            token = activity.watcher.set(None)  # a VM's start is no news here
            try:
                async with equipment.unpatched_vm(folder, settings, reach.qemu_options(log)) as vm:
                    return await _in_vm(vm, workload, equipment, log)
            finally:
                activity.watcher.reset(token)


async def _in_vm(
    guest: OwnGuest, workload: Workload, equipment: Equipment, log: Path
) -> tuple[Measurement, bytes]:
    health = Health(guest, Observations())
    try:
        launcher = await equipment.install(guest)
        await health.read()
    except GuestLost as lost:
        raise guest.fault(f"The VM was lost before any workload ran: {lost}.") from lost
    try:
        measurement = await _rehearse(guest, launcher, workload)
        problems = await health.read()
        reached = await reach.record(guest, equipment.target, log)
    except GuestLost as lost:
        if excuse := await guest.machine.excuse():
            raise guest.fault(f"The VM was lost, as {excuse}.") from lost
        problems = kernel_log.problems_in(guest.machine.console().splitlines())
        so_far = lost.output.splitlines()[-10:] if isinstance(lost, Overdue) else []
        why = "\n".join([f"On the unpatched kernel, {lost}.", *so_far])
        measurement, reached = Measurement(set_aside=why), b""
    if (problems or measurement.set_aside) and guest.machine.time_limits.starved:
        raise host_too_busy()
    if problems:
        said = re.sub(r"^\[[ \d.]+\] ", "", problems[0])
        why = f"It makes the unpatched kernel complain: {said}"
        measurement = measurement.model_copy(update={"set_aside": why})
    return measurement, reached


async def _rehearse(guest: OwnGuest, launcher: Launcher, workload: Workload) -> Measurement:
    instances, printed = {}, []
    seconds: dict[Phase, tuple[float, ...]] = {}
    for phase, which in _WITH_STATE if workload.has_state else _WITHOUT_STATE:
        started = guest.machine.time_limits.clock()
        if which not in instances:
            instances[which] = await launcher.start(workload)
        printed.append(Output(phase, phase, await instances[which].run(phase)))
        took = round(guest.machine.time_limits.clock() - started, 2)
        seconds[phase] = (*seconds.get(phase, ()), took)
    return Measurement(
        expected=outputs.first_of_each_phase(printed),
        seconds=seconds,
        set_aside=outputs.why_unsteady(printed),
    )


def _folders(target: Target, settings: Settings) -> tuple[Path, Path]:
    """The one that verifiers share, and this one's own, for when it may not write there."""
    name = f"{target.release}-{target.pin.fingerprint[:16]}-{_FORMAT}"
    return disks.shared_folder(settings) / name, settings.cache / "verifier" / "workloads" / name


def _file(workload: Workload, folder: Path) -> Path:
    return folder / f"{workload.name}-{uploads.sources_digest(workload)[:16]}.json"


def recall(workload: Workload, target: Target, settings: Settings) -> Measured | None:
    """A damaged record counts as none."""
    for folder in _folders(target, settings):
        file = _file(workload, folder)
        if (reached := file.with_suffix(".reach")).exists():
            with contextlib.suppress(FileNotFoundError, ValueError):
                return Measured(
                    workload, Measurement.model_validate_json(file.read_bytes()), reached
                )
    return None
