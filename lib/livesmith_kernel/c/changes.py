"""Which top-level items of a C file a patch changes. Comments and spacing are no change."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from livesmith_kernel.c.items import Item, Kind, outline

C_SUFFIXES = (".c", ".h")


@dataclass(frozen=True)
class Change:
    """`old` is None for an added item, and `new` for a removed one."""

    old: Item | None
    new: Item | None

    @property
    def item(self) -> Item:
        item = self.new or self.old
        assert item is not None
        return item


def changes(before: str | None, after: str | None) -> list[Change]:
    old_items, new_items = outline(before or ""), outline(after or "")
    # A name may have several definitions, one for each branch of an #if. They pair up in order.
    old: dict[tuple[Kind, str], list[Item]] = defaultdict(list)
    new: dict[tuple[Kind, str], list[Item]] = defaultdict(list)
    for items, by_name in ((old_items, old), (new_items, new)):
        for item in items:
            by_name[item.kind, item.name].append(item)
    found = []
    for key in {**new, **old}:
        olds, news = old[key], new[key]
        if len(olds) != len(news):
            olds, news = _without(olds, news), _without(news, olds)
        for index in range(max(len(olds), len(news))):
            pair = [side[index] if index < len(side) else None for side in (olds, news)]
            if None in pair or olds[index].tokens != news[index].tokens:
                found.append(Change(*pair))
    if not found and (moved := _first_moved(old_items, new_items)):
        found.append(moved)
    return sorted(found, key=lambda change: change.item.first_line)


def _without(items: list[Item], others: list[Item]) -> list[Item]:
    unmatched = [other.tokens for other in others]
    kept = []
    for item in items:
        if item.tokens in unmatched:
            unmatched.remove(item.tokens)
        else:
            kept.append(item)
    return kept


def _first_moved(old_items: Sequence[Item], new_items: Sequence[Item]) -> Change | None:
    """Order matters too: moving an #endif changes what is compiled."""
    for old, new in zip(old_items, new_items, strict=True):
        if old.tokens != new.tokens:
            return Change(next(item for item in old_items if item.tokens == new.tokens), new)
    return None
