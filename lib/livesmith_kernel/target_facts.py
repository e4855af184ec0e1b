"""What a target's own files say about its code, worked out when it is first asked for."""

import contextlib
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.binary.elf import ELF_ERRORS
from livesmith_kernel.binary.inlining import DebugInfo
from livesmith_kernel.binary.linked import Function, Linked
from livesmith_kernel.c.conditionals import Options, compiled_text
from livesmith_kernel.patch import to_text
from livesmith_kernel.prepare.finish import effective_config
from livesmith_kernel.target import VMLINUX, Target, Unit, UnitKind, module_name
from livesmith_kernel.x86_64.names import ARCH_FOLDER
from livesmith_runtime.errors import Fault

# Past this many units, the search for the copies of a header's function is cut short.
MAX_UNITS_READ = 150
_OPEN_MODULES, _REMEMBERED = 32, 4096
# The parent of any other, such as a vDSO, is neither vmlinux nor a module.
_LINKED_IN = (UnitKind.PATCHABLE, UnitKind.LIB)
_CONDITIONAL = re.compile(r"#[ \t]*if")
_OVERRIDE = re.compile(r"(?:#[ \t]*(?:define|undef)[ \t]+|-[DU] ?)(CONFIG_\w+)")
# A pattern that begins with fixed text is found ten times as fast.
_MAY_OVERRIDE = re.compile(
    r"CONFIG_(?:(?<=[DU\t]CONFIG_)|(?<=[DU \t] CONFIG_)|(?<=(?:efine|undef) CONFIG_))"
)


@dataclass(frozen=True)
class Copy:
    """A function of the running kernel that holds a source function's code."""

    name: str
    object: str
    hookable: bool | None
    runs_once: bool
    is_clone: bool


class TargetFacts:
    """Raises a Fault where a binary cannot be read, so an empty answer means that there is none."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._overrides: dict[str, frozenset[str]] = {}
        self._module = lru_cache(maxsize=_OPEN_MODULES)(self._open_module)
        self.copies = lru_cache(maxsize=_REMEMBERED)(self._copies)

    def compiled_texts(
        self, path: str, *texts: str | None, undecided: Iterable[str] = ()
    ) -> list[str | None]:
        """Versions of a file, without the #if branches that this kernel leaves out."""
        if self._config is None or not any(text and _CONDITIONAL.search(text) for text in texts):
            return list(texts)
        tested = {name for text in texts for name in re.findall(r"CONFIG_\w+", text or "")}
        overridden = {name for text in texts for name in _overrides_in(text)}.union(undecided)
        # These describe the tools of whoever configured the tree, which the kernel's may not be.
        overridden |= {name for name in tested if not effective_config(f"{name}=y")}
        options = Options(self._config, overridden | self._overridden_for(path) if tested else ())
        return [text and compiled_text(text, options) for text in texts]

    @cached_property
    def _config(self) -> dict[str, str] | None:
        return self._target.config if (self._target.tree / ".config").is_file() else None

    def _overridden_for(self, path: str) -> set[str]:
        """The options that any file or Makefile of a unit with this file sets for itself."""
        units = {unit.path for unit in self._target.reach([path])}
        files = self._target.included_by(units) | {"Makefile", f"{ARCH_FOLDER}/Makefile"}
        for unit in units:
            while unit := posixpath.dirname(unit):
                files |= {f"{unit}/Makefile", f"{unit}/Kbuild"}
        files.discard("include/generated/autoconf.h")
        for file in files - self._overrides.keys():
            self._overrides[file] = _overrides_in(self._target.read(file))
        return set().union(*map(self._overrides.__getitem__, files))

    @cached_property
    def _vmlinux(self) -> tuple[Linked, DebugInfo]:
        return (linked := Linked.mapped(self._target.vmlinux)), DebugInfo(linked)

    def _open_module(self, parent: str) -> tuple[Linked, DebugInfo]:
        return (linked := Linked.mapped(self._target.debug_modules / parent)), DebugInfo(linked)

    @contextlib.contextmanager
    def _reading(self, parent: str) -> Iterator[tuple[Linked, DebugInfo]]:
        try:
            yield self._vmlinux if parent == VMLINUX else self._module(parent)
        except ELF_ERRORS as error:
            # The text of an OSError has this machine's path in it.
            cause = error.strerror if isinstance(error, OSError) else error
            raise Fault(
                ReasonCode.TARGET_BROKEN,
                f"{parent} of the target {self._target.release} cannot be read: {cause}.",
                hint="Delete the target's folder under LIVESMITH_CACHE, and make it again with "
                "`livesmith target prepare`.",
            ) from error

    def _copies(self, path: str, function: str) -> list[Copy]:
        """The function itself, and all that it was inlined into."""
        units = [unit for unit in self._target.reach([path]) if unit.kind is UnitKind.PATCHABLE]
        found = (
            copy
            for parent, unit in self._knowing(function, units)[:MAX_UNITS_READ]
            for copy in self._copies_in(parent, unit, function)
        )
        return list(dict.fromkeys(found))

    def is_freed(self, function: str) -> bool:
        """Whether this is a global function of vmlinux that is gone once the kernel has booted."""
        with self._reading(VMLINUX) as (linked, _):
            return any(found.runs_once for found in linked.functions(function, ""))

    def dependencies(self, parent: str) -> set[str]:
        """The modules that must be loaded for this one to load."""
        with self._reading(parent) as (linked, _):
            listed = re.search(rb"(?:^|\0)depends=([^\0]+)", linked.data(".modinfo"))
        return set(map(module_name, to_text(listed[1]).split(","))) if listed else set()

    def _knowing(self, function: str, units: list[Unit]) -> list[tuple[str, str]]:
        by_parent: dict[str, list[str]] = {}
        for unit in units:
            for parent in unit.parents:
                by_parent.setdefault(parent, []).append(unit.path)
        found = []
        for parent, sources in by_parent.items():
            with self._reading(parent) as (_, debug):
                knowing = sources if len(units) == 1 else debug.mentioning(function, sources)
            found += [(parent, source) for source in knowing]
        return found

    def _copies_in(self, parent: str, unit: str, function: str) -> list[Copy]:
        with self._reading(parent) as (linked, debug):
            return [
                _copy(name, parent, found)
                for name in (function, *debug.holders(unit).get(function, ()))
                if (found := linked.functions(name, posixpath.basename(unit)))
            ]


def _overrides_in(text: str | None) -> frozenset[str]:
    return frozenset(_OVERRIDE.findall(text) if text and _MAY_OVERRIDE.search(text) else ())


def _copy(name: str, parent: str, clones: list[Function]) -> Copy:
    hookable = {clone.hookable for clone in clones}
    return Copy(
        name,
        module_name(parent),
        None if None in hookable else all(hookable),
        all(clone.runs_once for clone in clones),
        any(clone.is_clone for clone in clones),
    )


@lru_cache(maxsize=16)
def survey_of(target: Target) -> TargetFacts:
    return TargetFacts(target)
