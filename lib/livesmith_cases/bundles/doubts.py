"""What has spoken against a bundle's fixes since it was made. No such fix is called fixed."""

from collections.abc import Iterable

from livesmith_cases.rings import Rings
from livesmith_cases.rulings import Rulings
from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.case import Case
from livesmith_contracts.inputs import BundledFix
from livesmith_contracts.watch import ShippedFixChanged
from livesmith_runtime.bus import Bus


class Doubts:
    """For one answer: it reads each kernel's changed records once."""

    def __init__(self, bus: Bus, rings: Rings) -> None:
        self._bus, self._rings, self._rulings = bus, rings, Rulings(bus)
        # By target and CVE: the newest change, with its position.
        self._changes: dict[str, dict[str, tuple[int, ShippedFixChanged]]] = {}

    async def about(self, bundle: Case, fixes: Iterable[BundledFix]) -> dict[str, str]:
        """By CVE. The bundle is one that was delivered."""
        found = {fix.cve_id: await self._against(bundle, fix) for fix in fixes}
        return {cve_id: doubt for cve_id, doubt in found.items() if doubt}

    async def _against(self, bundle: Case, fix: BundledFix) -> str | None:
        target = bundle.submitted.target
        if not bundle.succeeded:
            if bundle.barred_as != "bundled":  # the module itself, and not one of its fixes
                return f"The bundle was revoked. {bundle.barred_by or bundle.revocation}"
            on = target.fingerprint
            if bars := await self._rulings.against_fix(on, fix.cve_id, fix.run_id, fix.patch):
                return str(bars[0])
        if flag := next((flag for flag in bundle.flags if flag.cve_id == fix.cve_id), None):
            return str(flag)
        if withdrawn := self._rings.withdrawal_of(target, fix):
            return f"It was withdrawn: {withdrawn.reason}"
        if found := (await self._changes_on(target.fingerprint)).get(fix.cve_id):
            # A run that began later has read the newer record.
            run = await self._bus.log.last(subjects.run_subject(fix.run_id))
            if run is None or run.sequence < found[0]:
                return f"Upstream: {found[1].reason}"
        return None

    async def _changes_on(self, target: str) -> dict[str, tuple[int, ShippedFixChanged]]:
        if target not in self._changes:
            changes = self._changes[target] = {}
            async for stored in self._bus.log.read_many(subjects.watch_subject(target)):
                if b'"type":"ShippedFixChanged"' in stored.data:
                    fact = ev.decode(stored.data).data
                    if isinstance(fact, ShippedFixChanged) and fact.change != "rejected":
                        changes[fact.cve_id] = stored.sequence, fact
        return self._changes[target]
