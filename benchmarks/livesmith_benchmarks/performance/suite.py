"""The benchmark's kernel and patches."""

from collections.abc import Mapping
from importlib import resources

import yaml

from livesmith.demo.fixes import Demo, DemoCase, cut_fixes, load_demo
from livesmith_contracts.base import Model
from livesmith_kernel.patch import to_bytes, unified_diff
from livesmith_kernel.prepare import packages, source
from livesmith_kernel.prepare.progress import Progress
from livesmith_kernel.target import Target, installed
from livesmith_runtime import files
from livesmith_runtime.settings import Settings


class HeaderChange(Model):
    file: str
    old: str
    new: str


class Suite(Model):
    local_version: str
    options: dict[str, str]
    fixes: dict[str, tuple[str, ...]]
    header_changes: dict[str, HeaderChange]
    rewritten: dict[str, HeaderChange] = {}

    @property
    def config(self) -> str:
        options = (option for group in self.options.values() for option in group.split())
        lines = [f"CONFIG_{option}" + ("" if "=" in option else "=y") for option in options]
        return "\n".join([*lines, f'CONFIG_LOCALVERSION="{self.local_version}"\n'])


def load_suite() -> Suite:
    text = resources.files(__package__).joinpath("suite.yaml").read_text()
    return Suite.model_validate(yaml.safe_load(text))


async def small_kernel(
    suite: Suite, stock: Target, settings: Settings, progress: Progress
) -> Target:
    for target in installed(settings.cache):
        if target.release.endswith(suite.local_version):
            return target
    name = load_demo().package
    package = packages.pinned(name, stock.pin.packages[name])
    download = await packages.download(package, settings, progress)
    with files.scratch(settings.cache / "scratch") as folder:
        with progress.task("unpack the small kernel's source"):
            await packages.unpack_source(download, folder / "tree")
        (folder / "config").write_text(suite.config)
        return await source.prepare(
            folder / "tree", folder / "config", "tinyconfig", settings, progress
        )


async def real_fixes(
    suite: Suite, stock: Target, settings: Settings, progress: Progress
) -> dict[str, bytes]:
    cases = {cve: DemoCase(title=cve, files=paths, expect={}) for cve, paths in suite.fixes.items()}
    plan: Demo = load_demo().model_copy(update={"cases": cases})
    folder = await cut_fixes(plan, stock, settings, progress)
    return {cve: (folder / f"{cve}.patch").read_bytes() for cve in cases}


def header_patches(suite: Suite, target: Target) -> dict[str, bytes]:
    return patches_of(suite.header_changes, target)


def patches_of(changes: Mapping[str, HeaderChange], target: Target) -> dict[str, bytes]:
    patches = {}
    for name, change in changes.items():
        before = target.read(change.file) or ""
        assert before.count(change.old) == 1, f"{name} does not fit {change.file}"
        after = before.replace(change.old, change.new)
        patches[name] = to_bytes(unified_diff(change.file, before, after))
    return patches
