"""Packs a bundle where the kpatch utility looks for it, and its service loads it at each boot."""

import re
from collections.abc import Sequence
from importlib import resources
from string import Template

from livesmith_contracts.inputs import Bundle
from livesmith_kernel.target import Target
from livesmith_runtime import files, process
from livesmith_runtime.settings import Settings
from livesmith_runtime.text import one_line

_MAX_CAVEAT = 2000


class _Spec(Template):
    delimiter = "@"


def _described(caveats: Sequence[str]) -> str:
    """rpm expands macros, joins lines at a backslash, and reads a line's start as a directive."""
    said = (one_line(caveat, _MAX_CAVEAT).rstrip("\\ ").replace("%", "%%") for caveat in caveats)
    heading = ["", "A patch may leave a host exposed, as these caveats say:"] if caveats else []
    return "\n".join([*heading, *(f"- {line}" for line in said)])


def spec(
    bundle: Bundle,
    module_name: str,
    release: str,
    dependencies: Sequence[str],
    caveats: Sequence[str],
) -> tuple[str, str]:
    """The package's name and its spec. Every value but the caveats is from a closed alphabet."""
    name = f"livesmith-{bundle.line}-{re.sub(r'[^A-Za-z0-9]', '_', release)}"
    # An RPM version has one dash at most, so a release with more is no kernel RPM's.
    kernel = f"kernel-uname-r = {release}" if release.count("-") < 2 else f"/boot/vmlinuz-{release}"
    cves = [fix.cve_id for fix in bundle.fixes]
    return name, _Spec(resources.files(__package__).joinpath("bundle.spec").read_text()).substitute(
        name=name,
        number=bundle.number,
        release=release,
        kernel=kernel,
        module=module_name,
        provides="\n".join(f"Provides: livepatch({cve})" for cve in cves),
        cves="\n".join(cves),
        caveats=_described(caveats),
        dependencies=" ".join(name for name in dependencies if re.fullmatch(r"\w+", name)),
    )


async def pack(
    bundle: Bundle,
    module_name: str,
    module: bytes,
    target: Target,
    settings: Settings,
    dependencies: Sequence[str] = (),
    caveats: Sequence[str] = (),
) -> tuple[str, bytes]:
    """The file's name and its bytes, which depend on neither the day nor the machine."""
    name, text = spec(bundle, module_name, target.release, dependencies, caveats)
    with files.scratch(settings.cache / "scratch") as folder:
        (folder / f"{module_name}.ko").write_bytes(module)
        (folder / "bundle.spec").write_text(text)
        macros = dict.fromkeys(("_topdir", "_sourcedir", "_rpmdir", "_tmppath", "_dbpath"), folder)
        defines = [word for item in macros.items() for word in ("--define", "{} {}".format(*item))]
        await process.run(
            ["rpmbuild", "-bb", "--quiet", "--target", "x86_64", *defines, "bundle.spec"],
            cwd=folder,
            env={"SOURCE_DATE_EPOCH": "1", "HOME": str(folder)},
            timeout=300,
        )
        file = f"{name}-{bundle.number}-1.x86_64.rpm"
        return file, (folder / "x86_64" / file).read_bytes()
