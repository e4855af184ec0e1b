"""Cuts the demo's fixes from two of Debian's source packages, once."""

import shutil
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
    workloads: tuple[str, ...]
    cases: dict[str, DemoCase]


def load_demo() -> Demo:
    text = resources.files(__package__).joinpath("cases.yaml").read_text()
    return Demo.model_validate(yaml.safe_load(text))


def _folder(demo: Demo, settings: Settings) -> Path:
    return settings.cache / "demo" / digest(demo.to_json())[:16]


def _is_cut(demo: Demo, folder: Path) -> bool:
    return all((folder / f"{cve_id}.patch").exists() for cve_id in demo.cases)


async def unpack_fixed(
    demo: Demo, settings: Settings, progress: Progress, *, urgent: bool = False
) -> Path:
    """The slow part of cut_fixes, which needs no target: the cases' files from the later source."""
    folder = _folder(demo, settings)
    fixed, partial = folder.with_suffix(".fixed"), folder.with_suffix(".partial")
    async with files.locked(folder.with_suffix(".lock")):
        if not (fixed.exists() or _is_cut(demo, folder)):
            package = packages.pinned(demo.package, demo.fixed_version)
            download = await packages.download(package, settings, progress)
            wanted = [path for case in demo.cases.values() for path in case.files]
            shutil.rmtree(partial, ignore_errors=True)
            with progress.task("unpack the fixed files"):
                await packages.unpack_source(download, partial, wanted, urgent=urgent)
            partial.rename(fixed)
    return fixed


async def cut_fixes(demo: Demo, target: Target, settings: Settings, progress: Progress) -> Path:
    """A folder for --fixes."""
    folder = _folder(demo, settings)
    fixed = await unpack_fixed(demo, settings, progress, urgent=True)
    async with files.locked(folder.with_suffix(".lock")):
        if not _is_cut(demo, folder):
            origin = (
                f"derived, not an upstream commit: cut from the difference between Debian's "
                f"{demo.package} {target.pin.packages[demo.package]} and {demo.fixed_version}"
            )
            for cve_id, case in demo.cases.items():
                patch = f"Subject: {case.title}\nOrigin: {origin}\n\n" + "".join(
                    unified_diff(path, target.read(path), to_text((fixed / path).read_bytes()))
                    for path in case.files
                )
                files.write_atomically(folder / f"{cve_id}.patch", to_bytes(patch))
        shutil.rmtree(fixed, ignore_errors=True)
    return folder
