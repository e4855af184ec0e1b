"""A fix that replaces one operand of a statement, where the target has a third in that position."""

from collections.abc import Iterator
from itertools import accumulate, pairwise

from livesmith_kernel.c.statements import spelled
from livesmith_kernel.c.tokens import KEYWORD, Tokens, is_name
from livesmith_patcher.propose.backport.placing.align import Source
from livesmith_patcher.propose.backport.placing.likeness import is_lock, is_reference
from livesmith_patcher.propose.backport.placing.rows import Row
from livesmith_runtime.text import first_few

_BETWEEN = ("&&", "||", ",")
_BEFORE, _AFTER = (*_BETWEEN, "(", "=", "return"), (*_BETWEEN, ")", ";")


def rivals(base: Tokens, fixed: Tokens, target: Tokens) -> tuple[Tokens, Tokens, Tokens] | None:
    """The one operand in which the three differ, if the fix's can stand for the target's.

    So it can if the fix drops what the target lacks, and keeps nothing that the target lacks.
    """
    sides = (base, fixed, target)
    head, tail = _shared(sides), _shared(tuple(side[::-1] for side in sides))
    starts = [n for n in range(1, head + 1) if base[n - 1] in _BEFORE]
    ends = [n for n in range(1, tail + 1) if base[-n] in _AFTER]
    for start, end in sorted(((a, b) for a in starts for b in ends), key=sum, reverse=True):
        old, new, theirs = (side[start:-end] for side in sides)
        if all(map(_is_operand, (old, new, theirs))):
            lacking = _names(old) - _names(theirs)
            holds = any(is_lock(name) or is_reference(name) for name in _names(theirs))
            fits = lacking and not lacking & _names(new) and not holds and "=" not in theirs
            return (old, new, theirs) if fits else None
    return None


def doubts(source: Source, row: Row, old: Tokens, new: Tokens, theirs: Tokens) -> Iterator[str]:
    was, now, had = map(spelled, (old, new, theirs))
    yield (
        f"The fix replaces `{was}` with `{now}`. The target has `{had}` in that position, "
        f"and it is replaced too: judge whether `{now}` covers what it stood for. If the flaw came "
        f"with `{was}`, the target does not have it."
    )
    for before, name in pairwise(("", *theirs)):
        is_shared = is_name(name) and (name.isupper() or before in ("->", "."))
        if is_shared and name not in (*new, "NULL"):
            rows = (r for r in source.code if name in r.tokens and r.owner != row.owner)
            if users := sorted({r.owner for r in rows if r.owner and not r.declares}):
                yield (
                    f"{row.owner} no longer looks at {name} there, which {first_few(users, 8)} "
                    f"may still set or pass. Each that does not also bring about `{now}` loses "
                    "what it asked for."
                )


def _shared(sides: tuple[Tokens, ...]) -> int:
    columns = enumerate(zip(*sides, strict=False))
    return next((n for n, column in columns if len(set(column)) > 1), min(map(len, sides)))


def _is_operand(tokens: Tokens) -> bool:
    depths = list(accumulate((t in ("(", "[")) - (t in (")", "]")) for t in tokens))
    is_one = all(depth or t not in _BETWEEN for t, depth in zip(tokens, depths, strict=True))
    return bool(tokens) and min(depths) >= 0 and not depths[-1] and is_one


def _names(tokens: Tokens) -> set[str]:
    return {token for token in tokens if is_name(token) and not KEYWORD.fullmatch(token)}
