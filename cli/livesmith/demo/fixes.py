"""Cuts the demo's fixes from two of Debian's source packages, once."""

from importlib import resources
from pathlib import Path

import yaml

from livesmith_contracts.base import Model, digest
from livesmith_kernel.patch import to_bytes, to_text, unified_diff
from livesmith_kernel.prepare import packages
from livesmith_kernel.prepare.progress import Progress
from livesmith_kernel.target import Target
from livesmith_runtime import files
from livesmith_runtime.settings import Settings

CHECKS = Path(str(resources.files(__package__))) / "checks"


class DemoCase(Model):
    title: str
    files: tuple[str, ...]
    expect: dict[str, str | int | None]


class Demo(Model):
    release: str
    package: str
    fixed_version: str
    cases: dict[str, DemoCase]


def load_demo() -> Demo:
    text = resources.files(__package__).joinpath("cases.yaml").read_text()
    return Demo.model_validate(yaml.safe_load(text))


async def cut_fixes(demo: Demo, target: Target, settings: Settings, progress: Progress) -> Path:
    """A folder for --fixes."""
    folder = settings.cache / "demo" / digest(demo.to_json())[:16]
    async with files.locked(folder.with_suffix(".lock")):
        if all((folder / f"{cve_id}.patch").exists() for cve_id in demo.cases):
            return folder
        package = packages.pinned(demo.package, demo.fixed_version)
        download = await packages.download(package, settings, progress)
        origin = (
            f"derived, not an upstream commit: cut from the difference between Debian's "
            f"{demo.package} {target.pin.packages[demo.package]} and {demo.fixed_version}"
        )
        with progress.task("cut the fixes"), files.scratch(settings.cache / "scratch") as fixed:
            wanted = [path for case in demo.cases.values() for path in case.files]
            await packages.unpack_source(download, fixed, wanted)
            for cve_id, case in demo.cases.items():
                patch = f"Subject: {case.title}\nOrigin: {origin}\n\n" + "".join(
                    unified_diff(path, target.read(path), to_text((fixed / path).read_bytes()))
                    for path in case.files
                )
                files.write_atomically(folder / f"{cve_id}.patch", to_bytes(patch))
    return folder
