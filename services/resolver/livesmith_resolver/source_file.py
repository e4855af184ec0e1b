"""One C file of the kernel that a fix came from: what it includes, and what it defines."""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

from livesmith_kernel.c.edits import Editor
from livesmith_kernel.c.enumerators import enumerators
from livesmith_kernel.c.includes import included_names
from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.patch import to_bytes

# A #define, or a function or prototype that starts its line.
DEFINES = re.compile(r"\n(?:#[ \t]*define[ \t]+(\w+)|(?:\w[\w \t*]*[ \t*])?(\w+)\()")
_LISTS = re.compile(r"\n[ \t]+([A-Z_]\w*+)[ \t]*+(?:[=,\n]|/\*)")
_ONE_LINE_ENUM = re.compile(r"\nenum\b[\w \t]*\{(.+)")


class Placed(NamedTuple):
    item: Item
    # One for each #if that it stands under.
    conditions: tuple[str, ...]


class SourceFile:
    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def includes(self) -> list[tuple[bool, str]]:
        return included_names(to_bytes(self.text))

    @cached_property
    def may_define(self) -> frozenset[str]:
        """Spares splitting a file into items. It also has some names that are only used."""
        text = f"\n{self.text}"
        defined = (macro or function for macro, function in DEFINES.findall(text))
        listed = re.findall(r"\w+", " ".join(_ONE_LINE_ENUM.findall(text)))
        return frozenset((*defined, *listed, *_LISTS.findall(text)))

    @cached_property
    def by_name(self) -> dict[str, list[Placed]]:
        """An enum is listed under each of its constants too."""
        found: dict[str, list[Placed]] = {}
        for placed in _placed(outline(self.text)):
            item = placed.item
            for name in (item.name, *(enumerators(item) if item.kind is Kind.TYPE else ())):
                found.setdefault(name, []).append(placed)
        return found

    def text_of(self, item: Item) -> str:
        return Editor(self.text).of(item).rstrip() + "\n"


# Most headers are the same at one fix's commit as at the next.
source_file = lru_cache(maxsize=1024)(SourceFile)


def _placed(items: tuple[Item, ...]) -> Iterator[Placed]:
    # For each open #if, the conditions of its branches so far. A header's guard has none.
    groups: list[list[str]] = []
    for index, item in enumerate(items):
        keyword, _, rest = item.tokens[0].partition(" ")
        if index == 0 and keyword == "#ifndef" and items[1:] and _is_guard(rest, items[1]):
            groups.append([])
        elif keyword in ("#if", "#ifdef", "#ifndef"):
            tests = {"#ifdef": f"defined({rest})", "#ifndef": f"!defined({rest})"}
            groups.append([tests.get(keyword, rest)])
        elif keyword in ("#elif", "#else") and groups:
            groups[-1].append(rest)
        elif keyword == "#endif":
            del groups[-1:]
        elif item.kind is not Kind.DIRECTIVE and keyword != "#undef":
            earlier = (f"!({test})" for group in groups for test in group[:-1])
            own = (f"({group[-1]})" for group in groups if group and group[-1])
            yield Placed(item, (*earlier, *own))


def _is_guard(name: str, following: Item) -> bool:
    return following.tokens[0] in (f"#define {name}", f"#define {name} 1")
