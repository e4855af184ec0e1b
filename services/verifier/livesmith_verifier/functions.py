"""The functions that a livepatch replaces, and what the kernel says of each."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from livesmith_kernel.binary import kpatch_tables
from livesmith_kernel.binary.elf import ObjectFile, Section
from livesmith_kernel.target import VMLINUX, Target, module_name
from livesmith_runtime import process

Name = tuple[str, str]  # the object's and the function's

# ftrace marks with I the functions whose calls it may redirect.
_REDIRECTED = re.compile(r"^(\S+)(?: \[(\w+)\])? \(\d+\) R? +I\b", re.MULTILINE)


@dataclass(frozen=True)
class Function:
    object: str
    name: str
    position: int  # among the object's symbols of that name, from 1
    # Where its new code is in the livepatch module. `symbol` is empty if it would be ambiguous.
    section: str = ""
    offset: int = 0
    symbol: str = ""

    @property
    def label(self) -> str:
        name = self.name if self.position == 1 else f"{self.name},{self.position}"
        return name if self.object == VMLINUX else f"{name} [{self.object}]"


def replaced_by(module: bytes) -> list[Function]:
    elf = ObjectFile(module)
    names = Counter(elf.symbol_names())
    found = [
        Function(*each, symbol=each.name if names[each.name] == 1 else "")
        for each in kpatch_tables.replacements(elf)
    ]
    return sorted(found, key=lambda function: (function.object, function.name, function.position))


def redirected(enabled_functions: str) -> Counter[Name]:
    """From tracefs's file of that name, which has a line for each address."""
    return Counter((home or VMLINUX, name) for name, home in _REDIRECTED.findall(enabled_functions))


def not_redirected(
    functions: Sequence[Function],
    listed: Collection[str],
    hooks: Counter[Name],
    aliases: Mapping[Name, Collection[str]],
) -> list[Function]:
    """Each needs its folder in sysfs, as `OBJECT/NAME,POSITION`, and an ftrace hook of its own."""
    left, missing = hooks.copy(), []
    for function in functions:
        home, name = function.object, function.name
        spellings = (name, *aliases.get((home, name), ()))
        hook = next(((home, each) for each in spellings if left[home, each] > 0), None)
        if hook and f"{home}/{name},{function.position}" in listed:
            left[hook] -= 1
        else:
            missing.append(function)
    return missing


async def aliases_of(target: Target, functions: Sequence[Function]) -> dict[Name, set[str]]:
    """ftrace prints one name for an address, which may have several, as a system call's does."""
    files = {module_name(file.name): file for file in target.debug_modules.rglob("*.ko")}
    files[VMLINUX] = target.vmlinux
    aliases: dict[Name, set[str]] = defaultdict(set)
    for home in {function.object for function in functions} & files.keys():
        places = defaultdict(set)
        for name, section, value, _ in await process.in_thread(_defined_in, files[home]):
            places[section, value].add(name)
        for names in places.values():
            for name in names if len(names) > 1 else ():
                aliases[home, name] |= names - {name}
    return aliases


def _defined_in(file: Path) -> list[tuple[str, Section, int, int]]:
    return list(ObjectFile.mapped(file).defined_functions())


def event_name(index: int) -> str:
    return f"livesmith_{index}"


def calls(kprobe_profile: str) -> dict[int, int]:
    """How often each watched function was entered, by its index. A miss is an entry too."""
    rows = re.findall(r"^ *livesmith_(\d+) +(\d+) +(\d+)$", kprobe_profile, re.MULTILINE)
    return {int(index): int(hits) + int(misses) for index, hits, misses in rows}
