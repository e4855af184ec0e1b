"""The workloads that one verification runs and what they should print, or why it runs none."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from livesmith_kernel.target import Target
from livesmith_runtime.settings import Settings
from livesmith_runtime.text import first_few
from livesmith_verifier import functions
from livesmith_verifier.job import VerifyJob
from livesmith_verifier.machines import is_own
from livesmith_verifier.workloads import choose, disks, library
from livesmith_verifier.workloads.instances import NEEDED_OPTIONS, Equipment
from livesmith_verifier.workloads.library import Workload
from livesmith_verifier.workloads.measure import Measurements
from livesmith_verifier.workloads.outputs import Expected

_MOST_FIXES_PAID_FOR = 10
_BUSES = "pci|usb|acpi|of|platform|i2c|spi|hid|sdio|vmbus|xen|virtio|auxiliary|mdio|serio|wmi|nd"


@dataclass(frozen=True)
class Plan:
    workloads: tuple[Workload, ...] = ()
    expected: Mapping[str, Expected] = field(default_factory=dict)
    equipment: Equipment | None = None
    set_aside: Mapping[str, str] = field(default_factory=dict)  # each with its reason
    why_none: str = ""  # a clause

    def without(self, reasons: Mapping[str, str]) -> "Plan":
        kept = tuple(each for each in self.workloads if each.name not in reasons)
        aside = {**self.set_aside, **reasons}
        why = f"{first_few([*aside], 3)} reached it, and had to be set aside"
        return replace(
            self,
            workloads=kept,
            equipment=self.equipment if kept else None,
            set_aside=aside,
            why_none="" if kept else why,
        )


def obstacle(target: Target, settings: Settings) -> str | None:
    """Why no workload can run on this target, as a clause."""
    if settings.workloads == (library.NONE,):
        return "workloads are turned off"
    if not is_own(target, settings):
        return "workloads run only in the verifier's own VM"
    if not disks.can_be_made():
        return "the workloads' tools are Debian's, and this verifier has no apt"
    if off := library.options_off(target, NEEDED_OPTIONS):
        return f"workloads need {first_few(off, 3)}, which this kernel lacks"
    return None


def applicable(target: Target, settings: Settings) -> list[Workload]:
    return [each for each in library.load(settings) if not each.lacks(target)]


async def for_job(job: VerifyJob, settings: Settings) -> Plan:
    target = job.target
    if why := obstacle(target, settings):
        return Plan(why_none=why)
    workloads = applicable(target, settings)
    tools = await disks.tools(workloads, settings)
    measured = await Measurements(target, tools, settings).of_all(workloads)
    usable = [each for each in measured if not each.measurement.set_aside]
    replaced = {(each.object, each.name) for each in functions.replaced_by(job.binary)}
    seconds = settings.workload_seconds * min(len(job.fixes) or 1, _MOST_FIXES_PAID_FOR)
    chosen = await choose.for_livepatch(usable, replaced, job.changed.edits, target, seconds)
    if not chosen:
        return Plan(why_none=_why_unreached(target, job.module.objects))
    own = tuple(each.workload for each in chosen)
    return Plan(
        own,
        {each.workload.name: each.measurement.expected for each in chosen},
        await Equipment.of(own, tools, target, settings),
    )


def _why_unreached(target: Target, objects: Sequence[str]) -> str:
    aliases = (target.root / "lib/modules" / target.release / "modules.alias").read_text()
    drivers = set(re.findall(rf"^alias (?:{_BUSES})\b\S* (\S+)$", aliases, re.MULTILINE))
    if drivers.issuperset(objects):
        return f"no workload reaches it, and it needs a device that {objects[0]} drives"
    return "no workload reaches it"
