"""Whether added statements must run before or after some of the target's own, or may do either."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from livesmith_kernel.c.statements import Form
from livesmith_kernel.c.tokens import KEYWORD, Tokens, calls, is_name
from livesmith_patcher.propose.backport.placing.likeness import is_lock
from livesmith_patcher.propose.backport.placing.rows import JUMPS, Row

_HARMLESS = re.compile(
    r"(un)?likely|IS_ERR\w*|PTR_ERR|ERR_PTR|READ_ONCE|ARRAY_SIZE|BIT|offsetof|container_of"
    r"|(min|max|clamp)(_t)?|__?[lb]e\d+_to_cpu|[lb]e\d+_to_cpu|cpu_to_[lb]e\d+|[nh]to[nh][sl]"
    r"|WARN\w*|trace_\w+|lockdep_assert\w+"
)
# With a string among its arguments. Without, dev_info_free may do anything.
_LOGS = re.compile(r"printk\w*|pr_\w+|\w+_(dbg|debug|err|warn|info)(_\w+)?|\w*(DBG|DEBUG)\w*")
_ASSIGNS = re.compile(r"([-+*/%&|^]|<<|>>)?=|\+\+|--")


class Order(Enum):
    """Of the added statements."""

    EITHER = auto()
    BEFORE = auto()
    AFTER = auto()
    UNKNOWN = auto()


def variables(tokens: Tokens) -> set[str]:
    """Names that are not members, tags, labels, constants or called."""
    padded = ("", *tokens, "")
    return {
        token
        for before, token, after in zip(padded, tokens, padded[2:], strict=False)
        if is_name(token) and not (KEYWORD.fullmatch(token) or token.isupper() or after == "(")
        if before not in (".", "->", "struct", "union", "enum", "goto")
    }


@dataclass(frozen=True)
class _Effects:
    uses: set[str]
    assigns: set[str]  # local variables
    tests: set[str]
    acts: bool  # stores through a pointer, or calls something other than to check it
    exits: bool
    jumps: bool  # to code that may read a local variable
    locks: bool
    only_declares: bool
    labelled: bool

    @classmethod
    def of(cls, rows: Sequence[Row]) -> Self:
        uses, assigns, tests, stores = set[str](), set[str](), set[str](), False
        for row in rows:
            uses |= variables(row.tokens)
            assigns |= row.declared
            tests |= variables(row.tokens) if row.form is Form.BRANCH else set()
            padded = ("", "", *row.tokens, "")
            for a, b, token, after in zip(padded, padded[1:], padded[2:], padded[3:], strict=False):
                if _ASSIGNS.fullmatch(token) and not row.declares:
                    stores |= a in (".", "->", "*") or b in ("]", ")")
                    assigns |= variables((a, b)[a not in (".", "->") :]) or variables((after,))
        called = {name for row in rows for name in _acting(row)}
        exits = any(token in JUMPS for row in rows for token in row.tokens)
        is_check = rows[0].form is Form.BRANCH and all(
            row.tokens[0] in (*JUMPS, "}") and not any(_acting(row)) for row in rows[1:]
        )
        return cls(
            uses,
            assigns,
            tests,
            acts=stores or (bool(called) and not (is_check and exits)),
            exits=exits,
            jumps=any(t in JUMPS and t != "return" for row in rows for t in row.tokens),
            locks=any(map(is_lock, called)),
            only_declares=all(row.declares or row.is_directive for row in rows),
            labelled=any(s.form is Form.LABEL for row in rows for s in row.statements),
        )


def _acting(row: Row) -> Iterator[str]:
    for name, passed in calls(row.tokens):
        logs = _LOGS.fullmatch(name) and any(word[0] == '"' for part in passed for word in part)
        if not (logs or KEYWORD.fullmatch(name) or _HARMLESS.fullmatch(name)):
            yield name


def order(added: Sequence[Row], own: Sequence[Row]) -> Order:
    """Within a function, a type or a table."""
    if any(_is_entry(row) for row in (*added, *own)):
        named = all(row.tokens[0] in (".", "[") for row in added)
        return Order.EITHER if named else Order.UNKNOWN
    ours, theirs = _Effects.of(added), _Effects.of(own)
    after, before = bool(theirs.assigns & ours.uses), bool(ours.assigns & theirs.uses)
    if ours.only_declares or theirs.only_declares:
        after |= not ours.only_declares
        before |= not theirs.only_declares
    elif _interfere(ours, theirs) or _interfere(theirs, ours):
        return Order.UNKNOWN
    elif ours.exits or theirs.exits:
        after |= theirs.exits and bool(theirs.tests & ours.uses)
        before |= ours.exits and bool(ours.tests & theirs.uses)
    return (Order.EITHER, Order.AFTER, Order.BEFORE, Order.UNKNOWN)[after + 2 * before]


def _interfere(one: _Effects, other: _Effects) -> bool:
    does_something = other.acts or other.exits or bool(other.assigns)
    return (
        one.labelled
        or (one.locks and does_something)
        or (one.exits and other.acts)
        or (one.jumps and bool(other.assigns - one.uses))
        or (one.acts and does_something and (other.acts or bool(one.uses & other.uses)))
    )


def _is_entry(row: Row) -> bool:
    return row.tokens[-1] == "," and not row.declares


def top_level_order(added: Sequence[Row], own: Sequence[Row]) -> Order:
    """Only that a name is defined above its use."""
    after, before = _defines(own) & _words(added), _defines(added) & _words(own)
    return (Order.EITHER, Order.AFTER, Order.BEFORE, Order.UNKNOWN)[bool(after) + 2 * bool(before)]


def _defines(rows: Sequence[Row]) -> set[str]:
    names = {row.owner.split()[-1] for row in rows if row.owner}
    names |= {name for row in rows if not row.owner for name in row.declared}
    return names | {m[1] for row in rows if (m := re.match(r"#define (\w+)", row.tokens[0]))}


def _words(rows: Sequence[Row]) -> set[str]:
    return {word for row in rows for word in re.findall(r"\w+", " ".join(row.tokens))}
