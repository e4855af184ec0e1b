"""The list of bundles, and one bundle's whole record for an auditor.

A run's folder follows from that run's events alone, so its manifest cannot say who released the
bundle. The record adds that from the rings.
"""

from collections.abc import AsyncIterator, Callable
from datetime import datetime
from typing import Annotated, Literal

from pydantic import StringConstraints

from livesmith_cases.bundles.line import Line, Request, all_requested, is_revoked
from livesmith_cases.operations import Context, operation
from livesmith_cases.rings import Rings
from livesmith_contracts import subjects
from livesmith_contracts.api import Asked, CveId, Role
from livesmith_contracts.base import LineName, Model, Release
from livesmith_contracts.decisions import Revocation
from livesmith_contracts.events import BundleRequested, Event, decode
from livesmith_contracts.inputs import Bundle, TargetPin
from livesmith_contracts.report import BundleManifest
from livesmith_contracts.watch import FixAdmitted
from livesmith_reporter.bundle_manifest import bundle_manifest
from livesmith_reporter.repositories.ring_status import Act, WithdrawnFix, withdrawn_fixes
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import InputError

BundleName = Annotated[str, StringConstraints(pattern=r"^bundle-[a-z][a-z0-9]{0,19}-[0-9]{1,9}$")]
State = Literal["building", "verified", "failed", "revoked", "withdrawn", "empty", "abandoned"]


class BundleRow(Model):
    name: str
    kernel_version: str
    run_id: str
    requested_by: str
    requested_at: datetime
    # A `withdrawn` one holds a withdrawn fix. An `empty` one has no module, and unloads the last.
    state: State
    cves: tuple[str, ...]
    # Those whose current bundle it is.
    rings: tuple[str, ...]


class BundleList(Model):
    bundles: tuple[BundleRow, ...]


class RingRelease(Model):
    ring: str
    released: Act
    promoted_from: str | None
    # When the ring got its next bundle.
    until: datetime | None


class Admission(Model):
    """A person let in a fix that the watch's policy would not ship by itself."""

    cve_id: str
    admitted: Act


class Shipment(Model):
    """What events outside a bundle's own run say of it."""

    admitted: tuple[Admission, ...]
    releases: tuple[RingRelease, ...]
    withdrawn: tuple[WithdrawnFix, ...]


class BundleRecord(Shipment):
    bundle: BundleRow
    # None unless it passed in the VM.
    manifest: BundleManifest | None
    revocation: Revocation | None


class BundlesRequest(Asked):
    kernel_version: Release | None = None
    line: LineName | None = None
    cve: CveId | None = None


class BundleRecordRequest(Asked):
    bundle: BundleName
    kernel_version: Release | None = None


@operation("/bundles", Role.READ, reads=True)
async def list_bundles(context: Context, asked: BundlesRequest) -> BundleList:
    """Every bundle, oldest first, with its state, its CVEs and the rings that have it."""

    def is_wanted(each: BundleRequested) -> bool:
        return (
            asked.kernel_version in (None, each.target.release)
            and asked.line in (None, each.bundle.line)
            and asked.cve in (None, *(fix.cve_id for fix in each.bundle.fixes))
        )

    return BundleList(bundles=tuple(await bundle_rows(context.bus, is_wanted)))


async def bundle_rows(bus: Bus, is_wanted: Callable[[BundleRequested], bool]) -> list[BundleRow]:
    """Oldest first."""
    wanted = [(event, each) for event, each in await all_requested(bus) if is_wanted(each)]
    if not wanted:
        return []
    rows, lines, rings = [], dict[tuple[str, str], Line](), await Rings.load(bus)
    for event, each in wanted:
        key = (each.target.fingerprint, each.bundle.line)
        line = lines[key] = lines.get(key) or await Line.load(bus, each.target, each.bundle.line)
        rows.append(_row(event, each.target, _request(line, event), rings))
    return rows


@operation("/bundles/record", Role.READ, reads=True)
async def get_bundle_record(context: Context, asked: BundleRecordRequest) -> BundleRecord:
    """For each CVE of a bundle: where its fix came from, who approved it and what ran in the VM.

    Also who released the bundle to which ring, and when.
    """
    bus = context.bus
    event, found = await find_bundle(bus, asked.bundle, asked.kernel_version)
    request = _request(await Line.load(bus, found.target, found.bundle.line), event)
    rings, case = await Rings.load(bus), request.case
    return BundleRecord(
        bundle=_row(event, found.target, request, rings),
        manifest=await bundle_manifest(case, bus.blobs) if case else None,
        revocation=case.revocation if case else None,
        **dict(await shipment(bus, rings, found.target, found.bundle, event.run_id)),
    )


async def find_bundle(bus: Bus, name: str, release: str | None) -> tuple[Event, BundleRequested]:
    """If several builds of one kernel release have a bundle of this name, the newest."""
    found = {
        each.target.release: (event, each)
        for event, each in await all_requested(bus)
        if each.bundle.name == name and release in (None, each.target.release)
    }
    if len(found) > 1:
        raise InputError(
            f"Each of {', '.join(sorted(found))} has a {name}.",
            hint="Name the kernel with --kernel-version.",
        )
    if not found:
        raise InputError(
            f"There is no {name}{f' for {release}' if release else ''}.",
            hint="`livesmith bundles` lists them.",
        )
    return next(iter(found.values()))


async def shipment(
    bus: Bus, rings: Rings, target: TargetPin, bundle: Bundle, run_id: str
) -> Shipment:
    of_the_kernel = [it for it in rings.releases() if it[1].target.release == target.release]
    releases = tuple(
        RingRelease(
            ring=fact.ring,
            released=Act.of(event),
            promoted_from=fact.promoted_from,
            until=next((e.time for e, f in of_the_kernel[at + 1 :] if f.ring == fact.ring), None),
        )
        for at, (event, fact) in enumerate(of_the_kernel)
        if fact.bundle_run == run_id
    )
    against = [it for it in rings.withdrawn if any(it.covers(target, fix) for fix in bundle.fixes)]
    return Shipment(
        admitted=tuple([each async for each in _admissions(bus, target, bundle)]),
        releases=releases,
        withdrawn=withdrawn_fixes(rings, against),
    )


async def _admissions(bus: Bus, target: TargetPin, bundle: Bundle) -> AsyncIterator[Admission]:
    held = {(fix.cve_id, fix.patch.sha256) for fix in bundle.fixes}
    async for stored in bus.log.read_many(subjects.watch_subject(target.fingerprint)):
        event = decode(stored.data) if b'"type":"FixAdmitted"' in stored.data else None
        if (
            event
            and isinstance(fact := event.data, FixAdmitted)
            and (fact.cve_id, fact.patch_sha256) in held
        ):
            yield Admission(cve_id=fact.cve_id, admitted=Act.of(event))


def _request(line: Line, event: Event) -> Request:
    return next(request for request in line.requests if request.run_id == event.run_id)


def _row(event: Event, target: TargetPin, request: Request, rings: Rings) -> BundleRow:
    return BundleRow(
        name=request.bundle.name,
        kernel_version=target.release,
        run_id=request.run_id,
        requested_by=event.actor,
        requested_at=event.time,
        state=_state(target, request, rings),
        cves=tuple(fix.cve_id for fix in request.bundle.fixes),
        rings=tuple(it.ring for it in rings.current.values() if it.bundle_run == request.run_id),
    )


def _state(target: TargetPin, request: Request, rings: Rings) -> State:
    case, fixes = request.case, request.bundle.fixes
    if not fixes or request.open:
        return "building" if fixes else "empty"
    if not (case and case.was_delivered):
        return "failed" if case else "abandoned"
    if is_revoked(case):
        return "revoked"
    return "withdrawn" if any(rings.withdrawal_of(target, fix) for fix in fixes) else "verified"
