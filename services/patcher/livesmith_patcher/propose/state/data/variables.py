"""Finds a file's variables, and writes the target's definitions back."""

import re
from collections.abc import Sequence

from livesmith_kernel.c.items import Item, Kind, unnested
from livesmith_kernel.c.tokens import arguments, is_name
from livesmith_kernel.c.users import declarator, names
from livesmith_patcher.propose.state.candidate import Candidate

_DEFINER = re.compile(r"DE(FINE|CLARE)_\w+|\w*(LIST|NOTIFIER)_HEAD|RADIX_TREE")


def name_of(item: Item) -> str | None:
    """Also of what a macro such as DEFINE_MUTEX defines."""
    if item.kind is Kind.MACRO_CALL:
        macro = item.name.partition("(")[0]
        found = arguments(item.tokens, item.tokens.index(macro) + 1)
        if not (_DEFINER.fullmatch(macro) and found and found[0]):
            return None
        named = found[0][-1 if "PER_CPU" in macro else 0]
        return named[0] if len(named) == 1 else None
    if item.kind is not Kind.VARIABLE or is_name(item.name):
        return item.name if item.kind is Kind.VARIABLE else None
    plain = unnested(item.tokens)  # it defines its own type, and has that type's name
    return next(t for t in reversed(plain[: plain.index("=")]) if is_name(t) and t[:2] != "__")


def named(items: Sequence[Item], name: str) -> Item | None:
    """Of a tentative definition and the real one, the latter."""
    return next((item for item in reversed(items) if name_of(item) == name), None)


def marked(text: str, item: Item, marker: str) -> str:
    """The text of a static definition, with an attribute."""
    if "static" not in declarator(item) or marker in item.tokens:
        return text
    return re.sub(r"^(\s*static)\b", rf"\1 {marker}", text, count=1, flags=re.MULTILINE)


def needed_again(candidate: Candidate, path: str, restored: Item) -> str:
    """The target's text of all that an item of the target uses, and that the fix has removed."""

    def label(item: Item) -> str:
        return name_of(item) or item.name

    kinds = (Kind.FUNCTION, Kind.VARIABLE, Kind.MACRO, Kind.MACRO_CALL)
    present = {label(item) for item in candidate.items(path) if item.kind in kinds}
    gone = [i for i in candidate.originals(path) if i.kind in kinds and label(i) not in present]
    needed = [restored]
    for item in needed:
        needed += [other for other in gone if other not in needed and label(other) in names(item)]
    return "".join(f"{candidate.original_text(path, i)}\n" for i in gone if i in needed[1:])
