"""A fix may drop a wait because other code comes to check instead. Old code has no such check."""

from collections import Counter
from collections.abc import Iterator, Sequence

from livesmith_kernel.c.changes import Change
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.primitives import waits
from livesmith_runtime.text import first_few


def dropped(changes: Sequence[Change]) -> Iterator[str]:
    functions = [change for change in changes if change.item.kind is Kind.FUNCTION]
    for change in functions:
        if not (change.old and change.new):
            continue
        lost = _waits(change.old) - _waits(change.new)
        others = [
            other.item.name
            for other in functions
            if other is not change and other.new and _safeguards(other.new) > _safeguards(other.old)
        ]
        if lost and others:
            yield (
                f"{change.item.name} no longer calls {first_few(sorted(lost), 3)}, and may count "
                f"on what {first_few(others, 4)} gains. During a transition, and just after "
                "unloading, what it did not wait for can run as old code, with neither safeguard."
            )


def _waits(item: Item | None) -> Counter[str]:
    return Counter(filter(waits, item.tokens if item else ()))


def _safeguards(item: Item | None) -> int:
    return _waits(item).total() + (item.tokens.count("if") if item else 0)
