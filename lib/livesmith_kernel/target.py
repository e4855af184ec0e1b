"""A prepared kernel, as the services read it. Nothing in its folder names where that is."""

import json
import os
import posixpath
import re
import secrets
from collections.abc import Iterable
from enum import StrEnum, auto
from functools import cached_property, lru_cache
from pathlib import Path

from pydantic import TypeAdapter

from livesmith_contracts.base import RELEASE_PATTERN, Model
from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.inputs import TargetPin
from livesmith_kernel.c.includes import IncludeGraph
from livesmith_kernel.patch import to_text
from livesmith_runtime.errors import Fault, InputError
from livesmith_runtime.text import one_line

DEFAULT_RELEASE = "6.6.102-5.2.an23.x86_64"
VMLINUX = "vmlinux"


class UnitKind(StrEnum):
    """Whether a livepatch can replace a unit's code and, if not, what the unit is."""

    PATCHABLE = auto()
    LIB = auto()  # kpatch leaves lib/ out, as it has no ftrace hooks
    ASSEMBLY = auto()
    VDSO = auto()
    OFFSETS = auto()  # turned into constants for assembly code
    BOOT = auto()  # the decompressor, linker scripts, build tools: not in the running kernel


class Unit(Model):
    """A translation unit, spelled as Kbuild spells it: perhaps with `..` in the path."""

    source: str
    kind: UnitKind
    # "vmlinux", or modules by their path in the tree.
    parents: tuple[str, ...] = ()

    @property
    def path(self) -> str:
        return posixpath.normpath(self.source)

    @property
    def object(self) -> str:
        return f"{self.source[:-2]}.o"


class TargetInfo(Model):
    """target.json, whose presence says that the folder is complete."""

    format: int = 1
    pin: TargetPin
    banner: str
    stage_seconds: dict[str, float] = {}


UNITS = TypeAdapter(list[Unit])


def module_name(parent: str) -> str:
    """How the running kernel calls a unit's parent."""
    return posixpath.basename(parent).removesuffix(".ko").replace("-", "_")


class Layout:
    """The parts of a target's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.info_file = folder / "target.json"
        self.tree = folder / "source"  # configured and prepared, with no objects in it
        self.vmlinux = folder / "vmlinux"
        self.boot_image = folder / "vmlinuz"
        self.debug_modules = folder / "debug"  # unstripped, by their path in the tree
        self.root = folder / "root"  # holds lib/modules/RELEASE, as on a host
        self.units_file = folder / "units.json"
        self.includes_file = folder / "includes.json"
        self.kbuild_file = folder / "kbuild.json"
        self.cover_file = folder / "cover.json"  # only if it was prepared to cover patches


class Target(Layout):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.info = TargetInfo.model_validate_json(self.info_file.read_bytes())
        self.pin = self.info.pin
        self.release = self.pin.release
        self._identity = secrets.token_bytes(8)
        self._real_path = lru_cache(maxsize=4096)(os.path.realpath)

    def __reduce__(self) -> tuple[object, ...]:
        """Another process opens it once, and so keeps what it has worked out about it."""
        return _reopened, (self.folder, self._identity)

    @cached_property
    def units(self) -> list[Unit]:
        return UNITS.validate_json(self.units_file.read_bytes())

    @cached_property
    def _graph(self) -> IncludeGraph:
        return IncludeGraph(json.loads(self.includes_file.read_bytes()))

    @cached_property
    def _units_by_path(self) -> dict[str, list[Unit]]:
        by_path: dict[str, list[Unit]] = {}
        for unit in self.units:
            by_path.setdefault(unit.path, []).append(unit)
        return by_path

    def reach(self, paths: Iterable[str]) -> list[Unit]:
        """The units that are built from these files, or that may include one."""
        dependents = sorted(self._graph.dependents(paths))
        return [unit for path in dependents for unit in self._units_by_path.get(path, ())]

    def including(self, paths: Iterable[str]) -> set[str]:
        """These files, and all that may include one of them."""
        return self._graph.dependents(paths)

    def included_by(self, paths: Iterable[str]) -> set[str]:
        """These files, and all that they may include."""
        return self._graph.dependencies(paths)

    @cached_property
    def compiled_files(self) -> frozenset[str]:
        """Every source and header that some unit may be built from."""
        return frozenset(self._graph.files)

    def compiles_under(self, folder: str) -> bool:
        return not folder or folder in self._unit_folders

    @cached_property
    def _unit_folders(self) -> set[str]:
        folders = set()
        for folder in self._units_by_path:
            while (folder := folder.rpartition("/")[0]) and folder not in folders:
                folders.add(folder)
        return folders

    def read(self, path: str) -> str | None:
        """A source file, or None if there is no such plain file inside the tree."""
        if (file := self._plain_file(path)) is None:
            return None
        with open(file, "rb", buffering=0) as opened:  # noqa: PTH123
            return to_text(opened.readall())

    def has(self, path: str) -> bool:
        """Whether `read` would give its text."""
        return self._plain_file(path) is not None

    def _plain_file(self, path: str) -> str | None:
        folder, _, name = path.rpartition("/")
        file = f"{self._real_path(self._root + folder)}/{name}"
        if os.path.islink(file):  # noqa: PTH114
            file = os.path.realpath(file)
        is_plain = file.startswith(self._root) and os.path.isfile(file)  # noqa: PTH113
        return file if is_plain and not (self.keys and Path(file) in self.keys) else None

    @cached_property
    def keys(self) -> tuple[Path, ...]:
        """A kernel that was compiled here has left the key that signs its modules in its tree."""
        config = self.config if (self.tree / ".config").is_file() else {}
        names = {"certs/signing_key.pem", config.get("CONFIG_MODULE_SIG_KEY", "").strip('"')}
        return tuple(sorted((self.tree / n).resolve() for n in names if (self.tree / n).is_file()))

    @cached_property
    def _root(self) -> str:
        return f"{self.tree.resolve()}/"

    @cached_property
    def config(self) -> dict[str, str]:
        return parse_config((self.tree / ".config").read_text())


@lru_cache(maxsize=16)
def _reopened(folder: Path, identity: bytes) -> Target:
    return Target(folder)


def parse_config(text: str) -> dict[str, str]:
    return dict(re.findall(r"^(CONFIG_\w+)=(.*)$", text, re.MULTILINE))


def targets_folder(cache: Path) -> Path:
    return cache / "targets"


def installed(cache: Path) -> list[Target]:
    found = sorted(targets_folder(cache).glob("[0-9]*/target.json"))
    return [Target(info.parent) for info in found]


def check_release(release: str) -> None:
    if not re.fullmatch(RELEASE_PATTERN, release):
        raise InputError(
            f"{one_line(release, 80)!r} is not a kernel release.",
            hint="Give what `uname -r` prints on the target, such as 6.1.0-47-cloud-amd64.",
        )


def find(cache: Path, release: str) -> Target | None:
    check_release(release)
    layout = Layout(targets_folder(cache) / release)
    return Target(layout.folder) if layout.info_file.exists() else None


class Targets:
    """The targets that a worker has."""

    def __init__(self, cache: Path) -> None:
        self._all = {target.release: target for target in installed(cache)}

    def pins(self) -> list[TargetPin]:
        return [target.pin for target in self._all.values()]

    def pinned(self, pin: TargetPin) -> Target:
        target = self._all.get(pin.release)
        # Read again: the folder may have been prepared anew since this worker started.
        if target and target.info_file.exists() and Target(target.folder).pin == pin:
            return target
        raise Fault(
            ReasonCode.KERNEL_MISMATCH,
            f"This worker's copy of {pin.release} is not the build that the run is for.",
            hint="Prepare the same target on every worker, and restart the workers.",
            retryable=True,
        )
