"""What the target calls things, as far as the lines that a hunk shares with it show."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

from livesmith_contracts.advice import Substitution
from livesmith_kernel.c.effects import MEMBER_OF
from livesmith_kernel.c.patterns import occurrences, swap_in, token_edits
from livesmith_kernel.c.statements import spelled
from livesmith_kernel.c.tokens import KEYWORD, Tokens, calls, is_name
from livesmith_patcher.propose.backport.placing.lines import Line

_Kind = Literal["helper", "arguments", "field", "variable"]


def renames(
    pairs: Iterable[tuple[Line, Line]], lines: Sequence[Line], written: Sequence[Line]
) -> list[Substitution]:
    """Each spelling of the fix that its function in the target never has, with the target's.

    `written` are all the lines of the fix's hunks. A name that they use is another thing to it.
    """
    found: dict[tuple[str, str | None], Substitution] = {}
    used = {name for line in written for name in line.names}
    for ours, theirs in pairs:
        if ours.tokens == theirs.tokens or not (ours.is_code and theirs.statement):
            continue
        body = [line.tokens for line in lines if line.owner == theirs.owner]
        for kind, old, new in _differences(ours.tokens, theirs.tokens):
            rule = Substitution(
                kind=kind,
                upstream=spelled(old),
                target=spelled(new),
                basis="fix_context",
                evidence=f"the fix's `{spelled(ours.tokens)}` is `{spelled(theirs.tokens)}`",
                function=theirs.owner or None,
            )
            is_taken = len(new) == 1 and new[0] in used
            if not is_taken and not any(next(occurrences(rule, t), None) for t in body):
                found.setdefault((rule.upstream, rule.function), rule)
    return list(found.values())


def needed(
    rules: Iterable[Substitution], added: Sequence[Line], knows: Callable[[str], bool]
) -> Iterator[Substitution]:
    """A helper that the target has too stays, although one line there calls another."""
    for rule in rules:
        is_used = any(next(occurrences(rule, line.tokens), None) for line in added)
        if is_used and not (
            rule.kind == "helper" and is_name(rule.upstream) and knows(rule.upstream)
        ):
            yield rule


def _differences(ours: Tokens, theirs: Tokens) -> Iterator[tuple[_Kind, Tokens, Tokens]]:
    for start, end, new in token_edits(ours, theirs):
        words = (*ours[start:end], *new)
        if end - start == len(new) == 1 and all(map(_is_word, words)):
            yield _kind(ours, start), words[:1], new
    back = swap_in(theirs, ours)
    if swap := swap_in(ours, theirs) or (back and (back[1], back[0])):
        yield "helper" if swap[0][1:2] == ("(",) else "variable", *swap
    for (name, given), (other, passed) in zip(calls(ours), calls(theirs), strict=False):
        if name != other or not _is_word(name):
            continue
        if len(given) == len(passed):
            yield from (
                ("variable", a, b) for a, b in zip(given, passed, strict=True) if _is_operand(a, b)
            )
        elif all(a in max(given, passed, key=len) for a in min(given, passed, key=len)):
            slots: dict[Tokens, Tokens] = {
                a: (f"${n}",) for n, a in enumerate(given, 1) if a in passed
            }
            old, new = (
                (name, "(", *[t for a in side for t in (",", *slots.get(a, a))][1:], ")")
                for side in (given, passed)
            )
            yield "arguments", old, new


def _is_operand(ours: Tokens, theirs: Tokens) -> bool:
    return len(ours) != len(theirs) and bool(theirs) and any(map(_is_word, ours))


def _is_word(token: str) -> bool:
    return is_name(token) and not KEYWORD.fullmatch(token)


def _kind(tokens: Tokens, at: int) -> _Kind:
    if at and tokens[at - 1] in MEMBER_OF:
        return "field"
    is_global = tokens[at].isupper() or tokens[at + 1 : at + 2] == ("(",)
    return "helper" if is_global or tokens[at - 1] in ("struct", "union", "enum") else "variable"
