"""How each use of a field gets at its shadow variable, without an allocation that could fail."""

import re
from collections.abc import Mapping
from enum import StrEnum

from livesmith_kernel.c import effects, primitives
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.model import Form, Use
from livesmith_kernel.c.types.written import WrittenCall
from livesmith_kernel.c.users import Site, Source
from livesmith_patcher.propose.state.control_flow import Body
from livesmith_patcher.propose.state.fields import hashed_locks
from livesmith_patcher.propose.state.fields.added_fields import AddedFields, Mention
from livesmith_patcher.propose.state.fields.initial_values import InitialValue
from livesmith_patcher.propose.state.fields.lifetimes import Lifetime
from livesmith_patcher.propose.state.fields.sleeping import Context

_READS = re.compile(
    rf"{primitives.LOADS.pattern}|test_bit|h?list_empty|hlist_unhashed|(\w*work|timer)_pending"
)
_DESTROYS = re.compile(r"(rt_)?mutex_destroy")
_KEEPS_THE_INITIAL_VALUE = re.compile(
    rf"h?list_del_init|lockdep_assert_held\w*|{_DESTROYS.pattern}"
)


class Accessor(StrEnum):
    """Each is the end of a function's name."""

    PEEK = "_peek"  # reads zero if there is none
    FIND = "_find"  # there is one, or the use is the same on initial values
    MAKE = "_make"  # sleeps until there is one


class AccessorChoice:
    def __init__(
        self,
        source: Source,
        added: AddedFields,
        initial: Mapping[str, InitialValue],
        life: Lifetime,
    ) -> None:
        self._source, self._added, self._initial, self._life = source, added, initial, life
        self._contexts: dict[Site, Context] = {}
        # The locks before which a shadow variable is to be made, each with a use that needs it.
        self.prepared: list[tuple[WrittenCall, Mention]] = []

    def of(self, mention: Mention) -> Accessor:
        """Raises Refused where none is sure to work."""
        access, initial = mention.access, self._initial[mention.access.member]
        reads = access.use in (Use.READ, Use.UNEVALUATED) or _is_given_to(mention, _READS)
        if reads and not initial.statements:
            return Accessor.PEEK
        is_idle = reads or initial.is_given_by(mention)
        is_idle |= _is_given_to(mention, _KEEPS_THE_INITIAL_VALUE)
        # The initial values are made by a callback, which a header's other users may not have had.
        if (is_idle and not access.in_header) or hashed_locks.gives_up(mention):
            return Accessor.FIND
        if self._came_from_it(mention):
            return Accessor.FIND
        site = Site(mention.path, mention.item)
        if site not in self._contexts:
            self._contexts[site] = Context(self._source, site)
        if self._contexts[site].may_sleep(mention.last):
            return Accessor.MAKE
        lock = self._contexts[site].lock_above(mention.last)
        if lock and self._is_known_before(mention, lock):
            self.prepared.append((lock, mention))
            return Accessor.FIND
        raise Refused(
            f"{mention.quote} needs a shadow variable for the new {access.member} of "
            f"{self._added.type}, and nothing shows that it may sleep. An allocation could fail "
            "there, and what the fix stores would be lost."
        )

    def _came_from_it(self, mention: Mention) -> bool:
        """Whether the object's pointer is only ever set by the way back from one of its fields."""
        back = {
            m.line
            for m in self._added.mentions
            if m.access.form is Form.NAMED and m.item == mention.item
        }
        changes = _changes(mention, mention.pointer)
        is_given = mention.pointer in mention.item.head
        return bool(changes) and not is_given and all(back.intersection(at) for at in changes)

    def _is_known_before(self, mention: Mention, lock: WrittenCall) -> bool:
        """Whether the object stays the same from the lock on, and keeps its shadow variable."""
        root = re.fullmatch(r"(\w+)|&(\w+)(->\w+)?(\.\w+)*", mention.pointer)
        line, key = mention.text.line(lock.span[0]), (mention.path, mention.function)
        is_dropped = any(
            event.site.key == key and lock.span[0] < event.span[0] < mention.access.span[0]
            for event in self._life.events
        )
        return bool(root and not is_dropped) and all(
            lines.stop <= line for lines in _changes(mention, root[1] or root[2] if root else "")
        )


def destroys(mention: Mention) -> bool:
    return _is_given_to(mention, _DESTROYS)


def _is_given_to(mention: Mention, callees: re.Pattern[str]) -> bool:
    """As a whole argument, or by its address."""
    text, call = mention.text, mention.call
    first = mention.first - (text.word(mention.first - 1) == "&")
    is_whole = text.word(first - 1) in ("(", ",") and text.word(mention.last + 1) in (")", ",")
    return bool(call and is_whole and callees.fullmatch(call.name))


def _changes(mention: Mention, name: str) -> list[range]:
    """The lines of each statement that may give a variable another value."""
    body = Body(mention.text.text, mention.item)
    return [
        range(body.line(node), body.line(node) + len(node.lines))
        for node in body.nodes[1:]
        if name in effects.assigned(node.tokens)
        or ("for_each" in node.tokens[0] and name in effects.values(node.tokens))
    ]
