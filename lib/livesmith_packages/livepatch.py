"""The package of one kernel: a bundle's module, and the manifest that livesmith-host reads."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from livesmith_contracts.base import digest
from livesmith_contracts.evidence import Module
from livesmith_contracts.inputs import Bundle, BundledFix, TargetPin
from livesmith_packages import deb, rpm
from livesmith_packages.host_side import HOST, META
from livesmith_packages.package import Link, Package, Packages

_SYMBOL = re.compile(r"[\w.$]+", re.ASCII)


@dataclass(frozen=True)
class Livepatch:
    """A bundle as it was built."""

    target: TargetPin
    bundle: Bundle
    run_id: str
    module: Module
    binary: bytes
    caveats: Sequence[str] = ()
    # The signer's, as DER, for hosts to enrol.
    certificate: bytes | None = None


def deb_name(release: str) -> str:
    """host/lib/update.sh spells it the same way."""
    return f"{META}-{re.sub('[_~]', '-', release.lower())}"


def rpm_name(release: str, line: str) -> str:
    return f"livesmith-{line}-{re.sub(r'[^A-Za-z0-9]', '_', release)}"


async def bundle_packages(livepatch: Livepatch, out: Path) -> Packages:
    """Their version is the bundle's number. The same livepatch always gives the same bytes."""
    bundle, release, module = livepatch.bundle, livepatch.target.release, livepatch.module
    cves = [fix.cve_id for fix in bundle.fixes]
    files = {"manifest": manifest(livepatch), "livepatch.ko": livepatch.binary}
    if livepatch.certificate:
        files["signer.der"] = livepatch.certificate
    description = [
        f"livesmith-host loads {bundle.name} if this kernel is running.",
        "It holds a patch for each of these CVEs:",
        *cves,
    ]
    if livepatch.caveats:
        description += ["", "A patch may leave a host exposed, as these caveats say:"]
        description += [f"- {caveat}" for caveat in livepatch.caveats]
    version, date = str(bundle.number), _time_of(livepatch.run_id)
    package = _package(release, version, date, description, _changes(bundle), files)
    # It leads nowhere until livesmith-host has loaded the module: see host/lib/load.sh.
    for_kpatch = {
        f"/var/lib/kpatch/{release}/{module.name}.ko": Link(
            f"/run/{HOST}/loaded/{release}/{module.name}.ko"
        )
    }
    return await _build(package, livepatch.target, bundle.line, cves, for_kpatch, out)


async def empty_packages(
    target: TargetPin, line: str, after: int, date: datetime, out: Path
) -> Packages:
    """With no module, so that hosts unload theirs. They follow bundle `after`, before the next."""
    said = ["No patch is left for this kernel, so this package unloads the last bundle."]
    files = {"manifest": f"line {line}\nmodule none\n".encode()}
    package = _package(target.release, f"{after}.1", date.astimezone(UTC), said, said, files)
    return await _build(package, target, line, [], {}, out)


def manifest(livepatch: Livepatch) -> bytes:
    bundle, module = livepatch.bundle, livepatch.module
    lines = [
        ["bundle", bundle.name],
        ["line", bundle.line],
        ["module", module.name],
        ["sha256", digest(livepatch.binary)],
        ["build_id", livepatch.target.build_id],
        ["needs", *filter(_SYMBOL.fullmatch, module.dependencies)],
        *(
            ["fix", fix.cve_id, fix.patch.sha256, *_functions_of(fix, bundle, module)]
            for fix in bundle.fixes
        ),
    ]
    return "".join(" ".join(words) + "\n" for words in lines).encode()


def _functions_of(fix: BundledFix, bundle: Bundle, module: Module) -> list[str]:
    """Those that it replaced alone, and any that no fix accounts for. gcc's suffixes may differ."""

    def stems(of: BundledFix) -> set[str]:
        return {name.partition(".")[0] for name in of.functions}

    own = stems(fix)
    only_others = {stem for other in bundle.fixes for stem in stems(other)} - own if own else set()
    names = {f.name for f in module.functions if f.name.partition(".")[0] not in only_others}
    return sorted(filter(_SYMBOL.fullmatch, names))


def _time_of(run_id: str) -> datetime:
    return datetime.strptime(run_id[:15], "%Y%m%d-%H%M%S").replace(tzinfo=UTC)


def _changes(bundle: Bundle) -> list[str]:
    before = bundle.previous.cves if bundle.previous else ()
    dated = {f.cve_id: f"{f.cve_id} (run of {_time_of(f.run_id):%Y-%m-%d})" for f in bundle.fixes}
    return [
        *(f"Add the patch for {said}." for cve, said in dated.items() if cve not in before),
        *(f"Drop the patch for {cve}." for cve in before if cve not in dated),
        *(f"Keep the patch for {said}." for cve, said in dated.items() if cve in before),
    ]


def _package(
    release: str,
    version: str,
    date: datetime,
    description: Sequence[str],
    changes: Sequence[str],
    files: dict[str, bytes],
) -> Package:
    tell_the_host = f"[ ! -x /usr/sbin/{HOST} ] || /usr/sbin/{HOST} package-changed '{release}'"
    return Package(
        name=deb_name(release),
        version=version,
        summary=f"Cumulative livepatch for Linux {release}",
        description=description,
        license="GPL-2.0-only",
        date=date,
        changes=changes,
        files={f"/usr/lib/livesmith/{release}/{name}": data for name, data in files.items()},
        has_machine_code=True,
        after_install=tell_the_host,
        after_removal=tell_the_host,
    )


async def _build(
    package: Package,
    target: TargetPin,
    line: str,
    cves: Sequence[str],
    for_kpatch: dict[str, Link],
    out: Path,
) -> Packages:
    release = target.release
    # An RPM version has one dash at most, so a release with more is no kernel RPM's.
    kernel = f"kernel-uname-r = {release}" if release.count("-") < 2 else f"/boot/vmlinuz-{release}"
    as_rpm = replace(
        package,
        name=rpm_name(release, line),
        files={**package.files, **for_kpatch},
        relations={
            "Requires": [HOST, kernel],
            "Recommends": ["kpatch"],
            "Provides": [f"{META}({release})", *(f"livepatch({cve})" for cve in cves)],
        },
    )
    # Depending on the kernel's package would keep apt from removing an old kernel.
    as_deb = replace(package, relations={"Depends": [HOST], "Livesmith-CVEs": cves})
    return Packages(
        deb=None if target.kind == "rpm" else await deb.build(as_deb, out),
        rpm=await rpm.build(as_rpm, out),
    )
