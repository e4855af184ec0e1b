"""Makes a .deb with dpkg-deb."""

import gzip
import hashlib
import tempfile
from email.utils import format_datetime
from pathlib import Path

from livesmith_packages.package import MAINTAINER, Link, Package, plain_lines, script, write_tree
from livesmith_runtime import process


async def build(package: Package, out: Path) -> Path:
    architecture = "amd64" if package.has_machine_code else "all"
    changelog = gzip.compress(_changelog(package).encode(), mtime=0)
    files = {**package.files, f"/usr/share/doc/{package.name}/changelog.gz": changelog}
    control = {
        "control": _control(package, architecture),
        "md5sums": "".join(
            f"{hashlib.md5(data, usedforsecurity=False).hexdigest()}  {name[1:]}\n"
            for name, data in sorted(files.items())
            if not isinstance(data, Link)
        ),
    }
    for name, action, commands in (
        ("postinst", "configure", package.after_install),
        ("prerm", "remove", package.before_removal),
        ("postrm", "remove", package.after_removal),
    ):
        if commands:
            control[name] = "#!/bin/sh\n" + script(f'[ "$1" = {action} ]', commands)
    files |= {f"/DEBIAN/{name}": text.encode() for name, text in control.items()}
    out.mkdir(parents=True, exist_ok=True)
    file = out / f"{package.name}_{package.version}_{architecture}.deb"
    with tempfile.TemporaryDirectory() as folder:
        write_tree(Path(folder), files, package.date)
        await process.run(
            ["dpkg-deb", "--root-owner-group", "-Zgzip", "--build", folder, file.absolute()],
            env={"SOURCE_DATE_EPOCH": str(int(package.date.timestamp()))},
            timeout=300,
        )
    return file


def _control(package: Package, architecture: str) -> str:
    description = (f" {line or '.'}" for line in plain_lines(package.description))
    fields = {
        "Package": package.name,
        "Version": package.version,
        "Architecture": architecture,
        "Maintainer": MAINTAINER,
        "Section": "kernel",
        "Priority": "optional",
        **{name: ", ".join(values) for name, values in package.relations.items() if values},
        "Description": "\n".join([package.summary, *description]),
    }
    return "".join(f"{name}: {value}\n" for name, value in fields.items())


def _changelog(package: Package) -> str:
    changes = "".join(f"  * {line}\n" for line in plain_lines(package.changes))
    return (
        f"{package.name} ({package.version}) stable; urgency=high\n\n{changes}\n"
        f" -- {MAINTAINER}  {format_datetime(package.date)}\n"
    )
