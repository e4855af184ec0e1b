"""Whether one CVE is fixed on each host, and why that is said."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Self

from livesmith_cases import lookup
from livesmith_cases.bundles.doubts import Doubts
from livesmith_contracts.fleet import Coverage
from livesmith_contracts.hosts import HostReport
from livesmith_reporter.fleet.exposure import (
    NOTHING_KNOWN,
    PATCHABLE,
    Build,
    Exposure,
    build_of,
    exposures,
)
from livesmith_reporter.fleet.host_projection import Host
from livesmith_reporter.fleet.state import Fleet
from livesmith_runtime.text import one_line

_SILENT = Exposure(Coverage.SILENT, "It has stopped checking in.")


@dataclass
class CveCoverage:
    fleet: Fleet
    cve_id: str
    kernels: dict[Build, Exposure]
    # By build: the bundles that hold a fix for it, by their numbers too, and why the fix of some of
    # them is in doubt.
    holders: dict[Build, dict[str, int]]
    distrusted: dict[tuple[Build, str | None], str]
    # By a report's identity, which is far quicker than its value. The report is kept alive.
    _known: dict[int, tuple[HostReport, Exposure]] = field(default_factory=dict)

    @classmethod
    async def load(cls, fleet: Fleet, cve_id: str) -> Self:
        log, doubts = fleet.bus.log, Doubts(fleet.bus, fleet.rings)
        holders: dict[Build, dict[str, int]] = defaultdict(dict)
        distrusted: dict[tuple[Build, str | None], str] = {}
        for history in await lookup.bundles_holding(log, cve_id):
            if (case := history.case) and case.was_delivered and (bundle := case.inputs.bundle):
                target = case.submitted.target
                holders[build_of(target)][bundle.name] = bundle.number
                fixes = (fix for fix in bundle.fixes if fix.cve_id == cve_id)
                if doubt := (await doubts.about(case, fixes)).get(cve_id):
                    distrusted[build_of(target), bundle.name] = one_line(doubt, 600)
        return cls(fleet, cve_id, await exposures(log, fleet.cases, cve_id), holders, distrusted)

    def of(self, host: Host, now: float) -> Exposure:
        if self.fleet.is_silent(host, now):
            return _SILENT
        if doubt := host.doubt(now):
            return Exposure(Coverage.UNKNOWN, doubt)
        if (known := self._known.get(id(host.report))) is None:
            known = self._known[id(host.report)] = host.report, self._by_report(host.report)
        return known[1]

    def _by_report(self, report: HostReport) -> Exposure:
        build, loaded = (report.kernel, report.build_id), report.loaded_bundle
        if self.cve_id in report.cves_overridden:
            why = f"BPF or a kprobe overrides a function that {loaded} patches for it."
            return Exposure(Coverage.EXPOSED, why)
        if self.cve_id in report.cves_in_effect and loaded:
            if doubt := self.distrusted.get((build, loaded)):
                why = f"It runs {loaded}, whose fix for this CVE is in doubt. {doubt}"
                return Exposure(Coverage.UNKNOWN, why)
            if loaded not in self.holders.get(build, {}):
                why = f"It runs {loaded}, and the log has no such bundle with a fix for this CVE."
                return Exposure(Coverage.UNKNOWN, why)
            return Exposure(Coverage.PROTECTED, f"It runs {loaded}.")
        exposure = self.kernels.get(build, NOTHING_KNOWN)
        if exposure.coverage in (Coverage.EXPOSED, Coverage.NEEDS_REBOOT):
            if report.state == "foreign_livepatch":
                why = "Its kernel is affected, unless another vendor's livepatch fixes it."
                return Exposure(Coverage.UNKNOWN, why)
            if exposure == PATCHABLE:
                return Exposure(Coverage.EXPOSED, self._why_not_loaded(report))
        return exposure

    def _why_not_loaded(self, report: HostReport) -> str:
        build, installed = (report.kernel, report.build_id), report.installed_bundle
        holders = self.holders.get(build, {})
        trusted = [name for name in holders if (build, name) not in self.distrusted]
        offered = self.fleet.rings.current.get((report.ring, report.kernel))
        if installed in trusted:
            return f"It has installed the fix in {installed}, whose state is {report.state}."
        if offered and offered.bundle in trusted:
            return f"Its ring has the fix in {offered.bundle}, which it has not installed."
        if holders and not trusted:
            return f"The fix is in doubt. {self.distrusted[build, list(holders)[-1]]}"
        return "A livepatch exists, and has not reached its ring."
