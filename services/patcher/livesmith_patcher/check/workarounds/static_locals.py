"""Checks that keeping a static local has no effect, and hides no loss of its value."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.users import Site, Source, is_constant, static_locals, writable_locals

_KEEPER = re.compile(
    rf"(?<=[{{;] )char {COPY_PREFIX}(?P<name>\w+) __maybe_unused = \( \{{ "
    r"(?:(?P<own>static [^;]*) ; )?"
    r'asm volatile \( "" : : "r" \( & (?P=name) \) \) ; '
    r'if \( RELOC_HIDE \( 0L , 0 \) \) printk \( "%p" , & (?P=name) \) ; 0 ; \} \) ; '
)


def kept_static_locals(
    pristine: Source, fixed: Source, proposed: Source, paths: Sequence[str]
) -> Iterator[str]:
    """The doubts. Raises Refused."""
    for path in paths:
        fix, now = fixed.items(path), proposed.items(path)
        if len(fix) != len(now):
            raise Refused(f"The workaround adds something to {path}, or removes something.")
        for before, after in zip(fix, now, strict=True):
            if before.tokens == after.tokens:
                continue
            was = pristine.defining(path, before.name)
            if before.kind is not Kind.FUNCTION or len(was) != 1:
                raise Refused(f"The workaround changes {Site(path, after)}, which has no static.")
            yield from _function(was[0], before, after)
            if _state([after]) - _state([was[0].item]) or (
                set(writable_locals(was[0].item)) & _kept(after)
                and _state(now) - _state(pristine.items(path))
            ):
                raise Refused(
                    f"The fix has a new variable in place of a static one of {was[0]}, and the "
                    "value that this has reached would be lost."
                )


def _kept(function: Item) -> set[tuple[str, ...]]:
    """The declarations that stand only in a keeper."""
    text = _KEEPER.sub("", " ".join(function.tokens))
    return {declared for declared in static_locals(function) if " ".join(declared) not in text}


def _state(items: Sequence[Item]) -> set[tuple[str, ...]]:
    found = {
        i.tokens for i in items if i.kind in (Kind.VARIABLE, Kind.MACRO_CALL) and not is_constant(i)
    }
    return found | {d for i in items if i.kind is Kind.FUNCTION for d in writable_locals(i)}


def _function(was: Site, fixed: Item, proposed: Item) -> Iterator[str]:
    known = [" ".join(declared) for declared in static_locals(was.item)]
    text = " ".join(proposed.tokens)
    for keeper in _KEEPER.finditer(text):
        if keeper["own"] and keeper["own"] not in known:
            raise Refused(f"{was} has no such variable as the {keeper['name']} that is kept.")
    rest, wanted = _KEEPER.sub("", text).split(" "), " ".join(fixed.tokens).split(" ")
    pairs = set(zip(wanted, rest, strict=False))
    renamed = {new: old for new, old in pairs if new != old}
    declared = [" ".join(renamed.get(token, token) for token in d) for d in static_locals(fixed)]
    is_static = all(
        old not in wanted and any(old in d.split(" ") and d in known for d in declared)
        for old in renamed.values()
    )
    members = {b for a, b in pairwise(wanted) if a in (".", "->")}
    back = [renamed.get(word, word) for word in wanted]
    if back != rest or not is_static or members & renamed.keys():
        raise Refused(f"The workaround changes what {was} does.")
    for new, old in renamed.items():
        if _uses(" ".join(was.item.tokens), old) != _uses(" ".join(rest), old):
            yield f"In {was.name}, {new} starts from the value of {old}, which was used otherwise."


def _uses(text: str, name: str) -> list[str]:
    return [piece.strip() for piece in re.split(r"[;{}]", text) if name in piece.split(" ")]
