"""Bundles and rings on a real log. Builds and VMs are made up."""

from dataclasses import dataclass

from livesmith.session import Session
from livesmith_cases import releasing, revocation, withdrawal
from livesmith_cases.bundles import bundling
from livesmith_cases.rings import Rings
from livesmith_cases.runs import Run
from livesmith_contracts.events import CaseRevoked
from livesmith_contracts.inputs import InputFile
from livesmith_kernel.patch import unified_diff
from livesmith_packages import Livepatch, bundle_packages
from livesmith_runtime.bus import Bus
from livesmith_runtime.settings import Settings
from tests.support import ledger
from tests.support.ledger import FIXES, GOOD, carried_on, decided
from tests.support.runs import TESTER
from tests.support.toy import CORE, FILES, TOY, pin

A, B, C = GOOD, "CVE-2026-0008", "CVE-2026-0009"
_PART = FILES["net/part.c"]
PATCHES = {
    A: FIXES[GOOD],
    B: unified_diff("net/part.c", _PART, _PART.replace("1;", "2;")).encode(),
    C: unified_diff("net/core.c", CORE, "2;".join(CORE.rsplit("0;", 1))).encode(),
}


def with_real_packages(monkeypatch, folder):
    """From now on, a made-up build of a bundle has the packages that the builder would make."""
    build = ledger.build

    async def packed(job):
        fact, bundle = await build(job), job.case.inputs.bundle
        if bundle is None:
            return fact
        target, binary = job.case.submitted.target, await job.blobs.get(fact.module.blob)
        livepatch = Livepatch(target, bundle, job.case.ref.run_id, fact.module, binary)
        made = await bundle_packages(livepatch, folder)
        files = {
            field: InputFile(name=file.name, blob=await job.blobs.put(file.read_bytes()))
            for field, file in (("package", made.rpm), ("deb", made.deb))
        }
        return fact.model_copy(update=files)

    monkeypatch.setattr(ledger, "build", packed)


async def revoke(bus, history, *, everywhere=True):
    fact = CaseRevoked(module_sha256=history.case.module.blob.sha256, reason="It is wrong.")
    assert await revocation.revoke(bus.log, history, fact, TESTER)
    if everywhere:
        await revocation.publish(bus, history.case, TESTER)


@dataclass
class Shipping:
    bus: Bus
    settings: Settings

    @property
    def session(self):
        return Session(self.settings, self.bus, TESTER)

    async def succeed(self, *cves, header=b"", **more):
        fixes = {cve: header + PATCHES[cve] for cve in cves}
        run = await decided(self.bus, self.settings, fixes, **more)
        assert all(member.history.case.succeeded for member in run.members)
        return run

    async def bundle(self, *cves, to=(), **more):
        """Gives its case."""
        planned = await bundling.plan(self.session, bundling.BundleOrder(cves, **more))
        run = await bundling.request(self.session, planned, "normal")
        await carried_on(self.bus, self.settings, run)
        for ring in to:
            assert await self.release(planned.bundle.number, ring, planned.bundle.line)
        return run.members[0].history

    async def release(self, number, ring, line="main", target=None, **more):
        target = target or pin()
        return await releasing.release(self.bus, TESTER, target, line, number, ring, "why", **more)

    async def withdraw(self, *cves):
        await withdrawal.withdraw(self.bus, TESTER, cves, "It leaks.")
        return await self.settle()

    async def settle(self):
        """Gives what is left over."""
        while True:
            left = await withdrawal.advance(self.bus, TESTER)
            building = {each.run_id for each in left if each.state == "building"}
            if not building:
                return left
            for run_id in building:
                await carried_on(self.bus, self.settings, await Run.load(self.bus, run_id))

    async def held(self):
        current = (await Rings.load(self.bus)).current
        return {ring: (it.number, it.cves) for (ring, on), it in current.items() if on == TOY}
