"""Makes an RPM with rpmbuild."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from livesmith_packages.package import MAINTAINER, Package, plain_lines, script, write_tree
from livesmith_runtime import process

_MACROS = {
    # Stripping would take a module's signature off, and change what was verified.
    "__os_install_post": "%{nil}",
    "debug_package": "%{nil}",
    "_build_id_links": "none",
    "_buildhost": "livesmith",
    "use_source_date_epoch_as_buildtime": "1",
    "clamp_mtime_to_source_date_epoch": "1",
    "_binary_payload": "w9.gzdio",
}
_FOLDER_MACROS = ("_topdir", "_sourcedir", "_rpmdir", "_tmppath", "_dbpath")
_OUR_FOLDERS = ("/usr/lib/livesmith", "/var/lib/kpatch/")


async def build(package: Package, out: Path) -> Path:
    architecture = "x86_64" if package.has_machine_code else "noarch"
    name = f"{package.name}-{package.version}-1.{architecture}.rpm"
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_tree(folder / "root", package.files, package.date)
        (folder / "package.spec").write_text(_spec(package), encoding="utf-8")
        defines = [word for macro in _FOLDER_MACROS for word in ("--define", f"{macro} {folder}")]
        await process.run(
            ["rpmbuild", "-bb", "--quiet", "--target", architecture, *defines, "package.spec"],
            cwd=folder,
            env={"SOURCE_DATE_EPOCH": str(int(package.date.timestamp())), "HOME": temporary},
            timeout=300,
        )
        shutil.copyfile(folder / architecture / name, out / name)
    return out / name


def _text(lines: Sequence[str]) -> list[str]:
    """rpm expands macros, and joins lines at a backslash."""
    return [line.rstrip("\\ ").replace("%", "%%") for line in plain_lines(lines)]


def _spec(package: Package) -> str:
    lines = [f"%global {name} {value}" for name, value in _MACROS.items()]
    lines += [f"Name: {package.name}", f"Version: {package.version}", "Release: 1"]
    lines += [f"Summary: {package.summary}", f"License: {package.license}", "AutoReqProv: no"]
    lines += [f"{name}: {value}" for name, values in package.relations.items() for value in values]
    lines += ["%description", *_text(package.description)]
    lines += ["%install", "mkdir -p %{buildroot}", "cp -a %{_sourcedir}/root/. %{buildroot}"]
    for section, condition, commands in (
        # After the transaction, so that a module that crashes the host leaves rpm's database whole.
        ("%posttrans", "true", package.after_install),
        ("%preun", '[ "$1" = 0 ]', package.before_removal),
        ("%postun", '[ "$1" = 0 ]', package.after_removal),
    ):
        if commands:
            lines += [section, script(condition, commands).replace("%", "%%")]
    folders = {str(parent) for name in package.files for parent in PurePosixPath(name).parents}
    lines += ["%files", *(f"%dir {f}" for f in sorted(folders) if f.startswith(_OUR_FOLDERS))]
    lines += sorted(package.files)
    lines += ["%changelog", f"* {package.date:%a %b %d %Y} {MAINTAINER} - {package.version}-1"]
    lines += [f"- {line}" for line in _text(package.changes)]
    return "\n".join(lines) + "\n"
