"""Whether a change only turns inputs away, so that what old code has left means the same."""

import re
from collections.abc import Sequence

from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.primitives import only_asks
from livesmith_kernel.c.statements import Form, Statement, is_declaration, statements
from livesmith_kernel.c.tokens import KEYWORD, calls, is_name

_UPDATE = re.compile(r"\+\+|--|([-+*/%&|^]|<<|>>)=")
_THROUGH_A_POINTER = re.compile(r"((->|\.) \w+|\]|\( \* [^()]+ \)) \(")
_OVERFLOW = re.compile(r"check_\w+_overflow")


def only_adds_checks(was: Item | None, now: Item) -> bool:
    """Whether all that is new is conditions without an effect, and ways out under them."""
    if was is None or now.kind is not Kind.FUNCTION:
        return False
    old, new = statements(_as_text(was)), statements(_as_text(now))
    added = _added(old, new)
    if added is None:
        return False
    own = {token for i in added if is_declaration(new[i]) for token in new[i].tokens}

    def is_check(statement: Statement) -> bool:
        tokens = statement.tokens
        if _has_effect(statement, own):
            return False
        leaves = tokens[0] in ("return", "goto", "break", "continue")
        is_local = is_declaration(statement) and "(" not in tokens
        gives = [token for token in tokens[1:] if is_name(token) and token.islower()]
        is_exit = leaves and (tokens[0] != "return" or set(gives) <= {"false", "true"})
        guarded = is_exit and any(index in added for index in statement.path)
        return statement.form is Form.BRANCH or is_local or guarded

    return all(is_check(new[index]) for index in added)


def _added(old: Sequence[Statement], new: Sequence[Statement]) -> list[int] | None:
    """None unless each old statement is still there, under the conditions that it had."""
    added: list[int] = []
    places: dict[int, int] = {}  # from an index in the new to that in the old
    for index, statement in enumerate(new):
        at, path = len(places), tuple(map(places.get, statement.path))
        if at < len(old) and (statement.tokens, path) == (old[at].tokens, old[at].path):
            places[index] = at
        else:
            added.append(index)
    return added if len(places) == len(old) else None


def _has_effect(statement: Statement, own: set[str]) -> bool:
    """Other than on a variable that the change declares, whose name is among `own`."""
    tokens = statement.tokens
    if any(map(_UPDATE.fullmatch, tokens)) or tokens.count("=") > is_declaration(statement):
        return True
    if _THROUGH_A_POINTER.search(" ".join(tokens)):
        return True
    for name, arguments in calls(tokens):
        if _OVERFLOW.fullmatch(name):
            if not (arguments and len(arguments[-1]) == 2 and arguments[-1][1] in own):
                return True
        elif not (KEYWORD.fullmatch(name) or only_asks(name)):
            return True
    return False


def _as_text(item: Item) -> str:
    return " ".join(f"\n{token}\n" if token[0] == "#" else token for token in item.tokens)
