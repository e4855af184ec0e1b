"""The packages that are the same for every kernel: livesmith-host, and the meta-package."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from livesmith_packages import deb, rpm
from livesmith_packages.package import Link, Package

HOST, META = "livesmith-host", "livesmith-livepatch"
SOURCES = Path(__file__).with_name("host")
_UNITS = "/usr/lib/systemd/system"
# The links are in the package, so no script enables anything, and `systemctl mask` lasts.
_WANTED_BY = {
    "livesmith-host.service": "sysinit.target",
    "livesmith-host-check-in.service": "multi-user.target",
    "livesmith-host-update.timer": "timers.target",
}
_NEEDS = ("curl", "kmod", "systemd")
_FORMATS = {
    "deb": (deb.build, "Depends", _NEEDS),
    "rpm": (rpm.build, "Requires", (*_NEEDS, "findutils", "gawk", "util-linux")),
}
# These packages follow from livesmith's version alone, so their date is a constant.
_DATE = datetime(2026, 1, 1, tzinfo=UTC)


def host_files() -> dict[str, bytes | Link]:
    """What livesmith-host installs, by path."""
    files: dict[str, bytes | Link] = {f"/usr/sbin/{HOST}": (SOURCES / HOST).read_bytes()}
    for source, destination in (("lib", f"/usr/lib/{HOST}"), ("systemd", _UNITS)):
        files |= {f"{destination}/{f.name}": f.read_bytes() for f in (SOURCES / source).iterdir()}
    links = {f"{_UNITS}/{by}.wants/{unit}": Link(f"../{unit}") for unit, by in _WANTED_BY.items()}
    return files | links


def _script(name: str) -> str:
    return (SOURCES / "packaging" / f"{name}.sh").read_text()


async def host_packages(out: Path, formats: Sequence[str] = tuple(_FORMATS)) -> list[Path]:
    """Writes both packages in each format. The same livesmith always writes the same bytes."""
    version = metadata.version("livesmith")
    host = Package(
        name=HOST,
        version=version,
        summary="Loads livesmith's livepatches, and says which are in effect",
        description=[
            "It loads the running kernel's livepatch at installation and early in boot,",
            "and does not load one again after a crash.",
        ],
        license="Apache-2.0",
        date=_DATE,
        changes=[f"The host side of livesmith {version}."],
        files=host_files(),
        after_install=_script("host-installed"),
        before_removal=_script("host-removing"),
    )
    meta = replace(
        host,
        name=META,
        summary="Keeps a livepatch installed for each installed kernel",
        description=[
            "With this package, the hourly timer of livesmith-host installs and upgrades",
            "the livepatch package of every installed kernel.",
        ],
        files={f"/usr/lib/{HOST}/follow-kernels": b"While this file exists, updates install.\n"},
        after_install=_script("meta-installed"),
        before_removal="",
    )
    made = []
    for name in formats:
        build, relation, needs = _FORMATS[name]
        made.append(await build(replace(host, relations={relation: needs}), out))
        made.append(await build(replace(meta, relations={relation: [HOST]}), out))
    return made
