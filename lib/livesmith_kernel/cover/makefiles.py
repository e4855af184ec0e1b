"""Which options make Kbuild compile a file. make itself evaluates each folder's makefile."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from livesmith_kernel.x86_64.names import ARCH_FOLDER, OTHER_ARCH_FOLDER, SRCARCH
from livesmith_runtime import process
from livesmith_runtime.files import walk

_ASK = (
    f"SRCARCH := {SRCARCH}"
    + """
BITS := 64
srctree := .
obj := {folder}
src := {folder}
{settings}
include {makefile}
parts = $(foreach s,objs y m,$($(1:.o=-$(s))))
goals := $(obj-y) $(obj-m) $(lib-y) $(lib-m)
$(info GOALS $(goals) $(foreach o,$(filter %.o,$(goals)),$(call parts,$(o))))
$(info READ $(MAKEFILE_LIST))
$(error done)
"""
)
# What the top Makefile hands to the top Kbuild.
_TOP = "ARCH_LIB = lib/ $(libs-y)\nARCH_DRIVERS = $(drivers-y) $(drivers-m)\nARCH_CORE = $(core-y)"
_NOT_THE_KERNEL = re.compile(rf"(Documentation|tools|scripts|{OTHER_ARCH_FOLDER})")

Values = Mapping[str, str]


def nearness(one: str, other: str) -> int:
    return len(posixpath.commonpath([one, other]))


class Makefiles:
    def __init__(self, tree: Path) -> None:
        self._tree = tree
        self._answers: dict[tuple[str, str], tuple[set[str], list[str]]] = {}
        self._symbols: dict[str, list[str]] = {}

    async def options_for(self, source: str, values: Values) -> list[str] | None:
        """What to turn on, or from m to y. None if no makefile would build it for x86-64."""
        if _NOT_THE_KERNEL.match(source):
            return None
        return await self._reach(f"{source[:-2]}.o", values, ())

    async def _reach(self, goal: str, values: Values, below: tuple[str, ...]) -> list[str] | None:
        if goal == ".":
            return []
        for folder in self._owners(goal):
            if folder in below or (own := await self._within(folder, goal, values)) is None:
                continue
            if (above := await self._reach(folder, values, (*below, folder))) is not None:
                return [*above, *own]
        return None

    def _makefile(self, folder: str) -> str | None:
        names = (f"{folder}/Kbuild", f"{folder}/Makefile")
        return next((name for name in names if (self._tree / name).is_file()), None)

    def _owners(self, goal: str) -> Iterator[str]:
        """The folders above it, and then those whose makefiles reach beyond their own."""
        yield from (str(up) for up in Path(goal).parents if self._makefile(str(up)))
        if goal.endswith(".o"):
            yield from sorted(self._reaching, key=lambda folder: -nearness(folder, goal))

    @cached_property
    def _reaching(self) -> list[str]:
        found = []
        for path, _, names in walk(self._tree):
            folder = os.path.relpath(path, self._tree)
            if {"Makefile", "Kbuild"}.isdisjoint(names) or _NOT_THE_KERNEL.match(f"{folder}/"):
                continue
            if re.search(r"(?m)^\s*include\s|\.\./\S*\.o\b", self._text(self._makefile(folder))):
                found.append(folder)
        return sorted(found)

    def _text(self, path: str | None) -> str:
        file = self._tree / (path or "")
        return file.read_text(errors="replace") if file.is_file() else ""

    @cached_property
    def _top(self) -> str:
        lines = re.findall(
            r"(?m)^(?:core|libs|drivers)-\S+\s*\+=.*/$", self._text(f"{ARCH_FOLDER}/Makefile")
        )
        return "\n".join([*lines, _TOP])

    async def _ask(self, folder: str, values: Values) -> tuple[set[str], list[str]]:
        """The objects and folders that it builds, and the makefiles that it reads."""
        settings = "\n".join(f"CONFIG_{name} := {value}" for name, value in sorted(values.items()))
        if (folder, settings) not in self._answers:
            script = _ASK.format(
                folder=folder,
                settings=f"{settings}\n{self._top if folder == '.' else ''}",
                makefile=self._makefile(folder),
            )
            done = await process.run(
                ["make", "-rR", "-f", "-"],
                cwd=self._tree,
                stdin=script.encode(),
                timeout=120,
                check=False,
            )
            said = dict(re.findall(r"(?m)^(GOALS|READ) (.*)", done.text))
            goals = {posixpath.normpath(f"{folder}/{g}") for g in said.get("GOALS", "").split()}
            read = [name for name in said.get("READ", "").split() if not name.startswith("/")]
            self._answers[folder, settings] = goals, read
        return self._answers[folder, settings]

    async def _mentioned(self, folder: str) -> list[str]:
        """The symbols in its makefile, and in all that this includes when they are on."""
        if folder not in self._symbols:
            names: set[str] = set()
            text = self._text(self._makefile(folder)) + (self._top if folder == "." else "")
            while fresh := set(re.findall(r"\bCONFIG_(\w+)", text)) - names:
                names |= fresh
                _, read = await self._ask(folder, dict.fromkeys(names, "y"))
                text = "\n".join(map(self._text, read))
            self._symbols[folder] = sorted(names)
        return self._symbols[folder]

    async def _within(self, folder: str, goal: str, values: Values) -> list[str] | None:
        names = await self._mentioned(folder)
        given = {name: values[name] for name in names if values.get(name) in ("y", "m")}

        async def builds(more: Sequence[str]) -> bool:
            return goal in (await self._ask(folder, given | dict.fromkeys(more, "y")))[0]

        if await builds(()):
            return []
        # With everything on, drop all that it can do without. Each turn finds one that it needs.
        needed: list[str] = []
        rest = [name for name in names if given.get(name) != "y"]
        if not await builds(rest):
            return None
        while not await builds(needed):
            low, high = 0, len(rest)
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (
                    (low, middle) if await builds(needed + rest[:middle]) else (middle, high)
                )
            needed, rest = [*needed, rest[low]], rest[:low]
        return needed
