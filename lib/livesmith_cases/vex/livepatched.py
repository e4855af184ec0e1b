"""OpenVEX for the fixes that a bundle has, or that are in effect on a host."""

import re
import time
from datetime import UTC, datetime

from pydantic import Field

from livesmith_cases.bundles.doubts import Doubts
from livesmith_cases.fleet_settings import FleetSettings
from livesmith_cases.heartbeats import Heartbeat, Heartbeats
from livesmith_cases.lookup import cases_named
from livesmith_cases.operations import Context, operation
from livesmith_cases.rings import Rings
from livesmith_cases.vex.document import document, products
from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.api import Asked, Role
from livesmith_contracts.base import Release
from livesmith_contracts.case import Case
from livesmith_contracts.hosts import HostChanged, HostReport
from livesmith_contracts.resolution import Resolution
from livesmith_contracts.vex import Statement, VexDocument, Vulnerability
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import first_few, one_line


class VexRequest(Asked):
    bundle: str | None = Field(default=None, pattern=r"^bundle-[a-z][a-z0-9]{0,19}-[0-9]{1,9}$")
    kernel_version: Release | None = None
    host: str | None = Field(default=None, min_length=1, max_length=253)


@operation("/vex", Role.READ, reads=True)
async def get_vex(context: Context, asked: VexRequest) -> VexDocument:
    """OpenVEX that tells a scanner which CVEs a livepatch fixes.

    Give a `host`, by its name or id, for what is in effect there. Or give a `bundle`, with its
    `kernel_version` if several kernels have one of that name.
    """
    if asked.host and not (asked.bundle or asked.kernel_version):
        statements = await _of_host(context.bus, asked.host)
    elif asked.bundle and not asked.host:
        case = await _named_bundle(context.bus, asked.bundle, asked.kernel_version)
        where = f"Fixed by the livepatch {asked.bundle}, on a host where that is in effect."
        statements = await _of_bundle(context.bus, case, where)
    else:
        raise InputError(
            "A VEX document is for one host or for one bundle.",
            hint="Name either a host, or a bundle and perhaps its kernel.",
        )
    return document(statements, datetime.now(UTC))


async def _delivered(bus: Bus, name: str, release: str | None) -> list[Case]:
    """One for each build of a kernel. A damaged history may hide a revocation."""
    found = []
    for history in await cases_named(bus.log, name):
        case = history.case
        if case and case.inputs.bundle and release in (None, case.submitted.target.release):
            if history.damage:
                raise InputError(
                    f"The history of {name} is damaged: {history.damage}.",
                    hint="`livesmith audit` says more.",
                )
            found += [case] * case.was_delivered
    return found


async def _named_bundle(bus: Bus, name: str, release: str | None) -> Case:
    if not (found := await _delivered(bus, name, release)):
        raise InputError(
            f"There is no verified {name}{f' for {release}' if release else ''}.",
            hint="`livesmith bundles` lists them.",
        )
    if len(found) > 1:
        releases = sorted(case.submitted.target.release for case in found)
        raise InputError(
            f"Several kernels have a {name}: {first_few(releases, 10)}.",
            hint="Name one with --kernel-version, or name a host.",
        )
    return found[0]


async def _of_bundle(bus: Bus, case: Case, where: str) -> list[Statement]:
    bundle = case.inputs.bundle
    assert bundle is not None
    caveats = (await bus.blobs.get_model(bundle.resolution, Resolution)).caveats
    doubts = await Doubts(bus, await Rings.load(bus)).about(case, bundle.fixes)
    kernel = products(case.submitted.target)
    statements = []
    for fix in bundle.fixes:
        prefix = f"{fix.cve_id}: "
        own = (caveat.removeprefix(prefix) for caveat in caveats if caveat.startswith(prefix))
        doubt = doubts.get(fix.cve_id)
        lead = f"{bundle.name} has a fix, which is in doubt. {doubt}" if doubt else where
        notes = (lead, fix.headline, *(f"Caveat: {caveat}" for caveat in own))
        statements.append(
            Statement(
                vulnerability=Vulnerability(name=fix.cve_id),
                products=kernel,
                status="under_investigation" if doubt else "fixed",
                status_notes=" ".join(one_line(note, 2000) for note in notes if note),
            )
        )
    return statements


async def _of_host(bus: Bus, name: str) -> list[Statement]:
    report, since = await _last_report(bus, name)
    if report.loaded_bundle is None:
        return []
    host = f"{one_line(report.hostname)} ({report.host_id})"
    builds = await _delivered(bus, report.loaded_bundle, report.kernel)
    case = next((c for c in builds if c.submitted.target.build_id == report.build_id), None)
    if case is None:
        raise InputError(
            f"{host} has loaded {report.loaded_bundle}, and the log has no verified bundle of that "
            f"name for its build of {report.kernel}.",
            hint="Ask the server whose repository that host uses.",
        )
    where = (
        f"Fixed on the host {host} by the livepatch {report.loaded_bundle}, as that host reported "
        f"on {since:%Y-%m-%d %H:%M} UTC. This says nothing of other hosts."
    )
    statements, is_current = [], await _is_current(bus, report.host_id, since)
    for statement in await _of_bundle(bus, case, where):
        cve_id = statement.vulnerability.name
        if not is_current:
            update = {
                "status": "under_investigation",
                "status_notes": f"{host} had loaded a fix. It has since stopped checking in, or "
                "its latest report was turned away.",
            }
        elif cve_id in report.cves_overridden:
            update = {
                "status": "affected",
                "status_notes": f"On {host}, BPF or a kprobe overrides a function of its fix.",
                "action_statement": "Detach that program, or boot a kernel that has the fix.",
            }
        elif cve_id not in report.cves_in_effect or report.state == "transition":
            update = {
                "status": "under_investigation",
                "status_notes": f"{host} has loaded a fix, and does not show that it is in effect.",
            }
        else:
            update = {}
        statements.append(statement.model_copy(update=update))
    return statements


async def _is_current(bus: Bus, host_id: str, reported: datetime) -> bool:
    heartbeat = await Heartbeats(bus).last(host_id) or Heartbeat(time=0)
    quiet = time.time() - max(heartbeat.time, reported.timestamp())
    return not heartbeat.refused and quiet <= FleetSettings.load().silent_seconds


async def _last_report(bus: Bus, name: str) -> tuple[HostReport, datetime]:
    is_id = re.fullmatch("[0-9a-f]{32}", name)
    wanted = subjects.host_subject(name) if is_id else subjects.ALL_HOSTS
    end = await bus.log.position()
    last = {
        stored.subject: stored async for stored in bus.log.scan(0, end, wanted, only_newest=True)
    }
    last |= {stored.subject: stored async for stored in bus.log.read(wanted, end)}
    events = (ev.decode(stored.data) for stored in last.values())
    found = [
        (event.data, event.time)
        for event in events
        if isinstance(event.data, HostChanged)
        and (is_id or event.data.report.hostname.lower() == name.lower())
    ]
    if not found:
        raise InputError(
            f"No host {one_line(name, 80)} has checked in.", hint="`livesmith hosts` lists them."
        )
    if len(found) > 1:
        ids = first_few([fact.report.host_id for fact, _ in found], 10)
        raise InputError(
            f"{len(found)} hosts are called {one_line(name, 80)}.",
            hint=f"Give one of their ids: {ids}.",
        )
    fact, since = found[0]
    if fact.cloned_until and fact.cloned_until > datetime.now(UTC):
        raise InputError(
            f"Several machines check in as {one_line(name, 80)}, so no report is known to be its.",
            hint="Give each clone a machine id of its own.",
        )
    return fact.report, since
