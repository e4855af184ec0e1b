"""Functions that a fix leaves alone, and that the compiler is likely to change all the same."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.target import Target
from livesmith_kernel.target_facts import survey_of


def likely_side_effects(
    path: str, before: str, after: str, target: Target
) -> Iterator[tuple[str, str]]:
    """Each function of a C file, with the reason."""
    old, new = _functions(before), _functions(after)
    # Whether gcc inlines a static function depends on how many calls of it there are.
    calls, new_calls = _calls(old), _calls(new)
    for item in old:
        free = "static" in item.head and not {"inline", "__always_inline"} & set(item.head)
        if free and calls[item.name] != new_calls[item.name]:
            copies = survey_of(target).copies(path, item.name) or ()
            if any(copy.name != item.name or copy.is_clone for copy in copies):
                callers = (other.name for other in old if _calls([other])[item.name])
                yield from ((name, f"the fix changes who calls {item.name}") for name in callers)


def _functions(text: str) -> list[Item]:
    return [item for item in outline(text) if item.kind is Kind.FUNCTION]


def _calls(functions: Sequence[Item]) -> Counter[str]:
    bodies = (item.tokens[len(item.head) :] for item in functions)
    return Counter(name for body in bodies for name, after in pairwise(body) if after == "(")
