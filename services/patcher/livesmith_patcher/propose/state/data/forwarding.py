"""Where the fix puts a new function in the place of one that it removes, the old one calls it.

The kernel then keeps the pointer that it has, in every copy too, and none leads into the module.
"""

import difflib
from collections.abc import Sequence

from livesmith_kernel.c.edits import respelled
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.scope import parameters
from livesmith_kernel.c.tokens import KEYWORD, is_name
from livesmith_kernel.c.users import special_section
from livesmith_patcher.propose.state.data import editing
from livesmith_patcher.propose.state.data.initializers import Slot
from livesmith_patcher.propose.state.work import Work


def of_slots(work: Work, path: str, slots: Sequence[Slot]) -> list[Slot]:
    """Those that need no switching any more."""
    done = []
    for slot in slots:
        same = [other for other in slots if other.old == slot.old]
        agree = len(slot.old) == len(slot.new) == 1 and all(o.new == slot.new for o in same)
        if agree and slot.new != ("NULL",) and _forward(work, path, slot.old[0], slot.new[0]):
            done += same
    return done


def of_stored_functions(work: Work) -> None:
    for path in editing.sources(work):
        changes = editing.compiled_changes(work, path)
        added = {c.item.name for c in changes if not c.old and c.item.kind is Kind.FUNCTION}
        for change in changes if added else ():
            if not (change.old and change.new and change.new.kind is Kind.FUNCTION):
                continue
            was, now = change.old.tokens, change.new.tokens
            for tag, a, b, c, d in difflib.SequenceMatcher(None, was, now, False).get_opcodes():
                swapped = tag == "replace" and b - a == d - c == 1 and now[c] in added
                if swapped and now[d] != "(" and _forward(work, path, was[a], now[c]):
                    user = editing.function(editing.items(work, path), change.new.name)
                    assert user is not None
                    text = respelled(editing.text_of(work, path, user), {now[c]: was[a]})
                    editing.replace(work, path, user, text)


def _forward(work: Work, path: str, old: str, new: str) -> bool:
    now = editing.items(work, path)
    remark = f"/* The kernel points to {old}, and the fix has {new} in its place. */\n"
    if remark in work.read(path):
        return True
    removed = editing.function(editing.originals(work, path), old)
    given = parameters(removed) if removed else None
    if not removed or given is None or special_section(removed) or editing.function(now, old):
        return False
    passed = [_name(parameter) for parameter in given]
    successor = editing.function(now, new)
    if not all(passed) or (successor and _types(successor) != _types(removed)):
        return False
    head = editing.original_text(work, path, removed).partition("{")[0]
    call = f"{'return ' * (_types(removed)[0] != ('void',))}{new}({', '.join(passed)});"
    text = f"{remark}{head}{{\n\t{call}\n}}\n"
    if successor:
        editing.replace(work, path, successor, f"{editing.text_of(work, path, successor)}\n{text}")
    else:
        first = next(item for item in now if item.kind is Kind.VARIABLE and new in item.tokens)
        editing.put_before(work, path, first, f"{text}\n")
    work.did(path, old, f"Stays, and calls {new}, so that no pointer has to change.")
    work.review.append(
        f"The fix has {new} in place of {old}, and the rewrite has {old} call it. Objects made "
        f"before loading thus reach {new}, and those made under it reach the old {old} afterwards."
    )
    return True


def _name(parameter: Sequence[str]) -> str:
    plain = [token for token in parameter if is_name(token) and not token.startswith("__")]
    is_named = len(plain) > 1 and not _is_a_type(plain) and "(" not in parameter
    return plain[-1] if is_named and not KEYWORD.fullmatch(plain[-1]) else ""


def _is_a_type(words: Sequence[str]) -> bool:
    return words[-2] in ("struct", "union", "enum") or list(words[:-1]) == ["const"]


def type_of(parameter: Sequence[str]) -> tuple[str, ...]:
    """A parameter without its name."""
    last = max((at for at, token in enumerate(parameter) if token == _name(parameter)), default=-1)
    return tuple(token for at, token in enumerate(parameter) if at != last)


def _types(function: Item) -> list[tuple[str, ...]]:
    """What it returns, and what it takes."""
    head = function.head[: function.head.index(function.name)]
    returned = tuple(t for t in head if t not in ("static", "inline") and not t.startswith("__"))
    given = parameters(function) or []
    return [returned, *map(type_of, given)]
