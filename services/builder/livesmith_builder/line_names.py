"""Keeps the names of data that a macro names by __LINE__, when a fix above it moves its lines.

kpatch pairs symbols by name. To it such a variable is a new one, and whatever points to it has
changed. A #line directive on each side compiles the definition as if it stood where it did, and
leaves every other line its number in the patched file, by which the audit reads gcc's dumps.
"""

import re
from collections.abc import Collection

from livesmith_kernel.csource import Item, Kind, outline
from livesmith_kernel.patch import split_lines
from livesmith_kernel.symbols import source_name


def with_old_numbers(before: str, after: str, gone: Collection[str], new: Collection[str]) -> str:
    """`gone` are the variables that only the original objects have, and `new` the reverse."""
    lines, fresh = split_lines(after), set(map(source_name, new))
    unmatched = _definitions(after)
    for old in _definitions(before):
        now = next((item for item in unmatched if item.tokens == old.tokens), None)
        if now is None:
            continue
        unmatched.remove(now)
        last = lines[now.last_line - 1]
        ends_cleanly = last.endswith("\n") and last.rfind("/*") <= last.rfind("*/")
        if ends_cleanly and any(_moved(source_name(name), old, now) & fresh for name in gone):
            lines[now.last_line - 1] += f"#line {now.last_line + 1}\n"
            lines[now.first_line - 1] = f"#line {old.first_line}\n{lines[now.first_line - 1]}"
    return "".join(lines)


def _definitions(text: str) -> list[Item]:
    return [item for item in outline(text) if item.kind in (Kind.VARIABLE, Kind.MACRO_CALL)]


def _moved(name: str, old: Item, now: Item) -> set[str]:
    """What a name becomes, if it holds the number of one of the definition's lines."""
    shift = now.first_line - old.first_line
    return {
        f"{name[: found.start()]}{line + shift}{name[found.end() :]}"
        for line in range(old.first_line, old.last_line + 1)
        for found in re.finditer(rf"{line}(?!\d)", name)
        if shift
    }
