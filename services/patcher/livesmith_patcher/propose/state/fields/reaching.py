"""How each use of a field gets at its shadow variable, without an allocation that could fail."""

import re
from collections.abc import Mapping
from enum import StrEnum

from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.model import Form, Use
from livesmith_kernel.c.users import Site, Source
from livesmith_patcher.propose.state.fields import locks
from livesmith_patcher.propose.state.fields.calls import Call, plain
from livesmith_patcher.propose.state.fields.gained import Gain, Mention
from livesmith_patcher.propose.state.fields.lifetimes import Lifetime, Stage
from livesmith_patcher.propose.state.fields.sleeping import SLEEPS, Context
from livesmith_patcher.propose.state.fields.starts import Start, restarts

_READS = re.compile(
    r"READ_ONCE|(atomic\w*|refcount|kref)_read(_acquire)?|test_bit|h?list_empty|hlist_unhashed"
    r"|rcu_(access_pointer|dereference\w*)|(delayed_)?work_pending|timer_pending"
)
_CHANGES_NOTHING_NEW = re.compile(r"h?list_del_init|lockdep_assert_held\w*")
_ASSIGNS = re.compile(r"([-+|&^]?=|\+\+|--)")


class Way(StrEnum):
    """Each is the end of an accessor's name."""

    PEEK = "_peek"  # reads zero if there is none
    FIND = "_find"  # there is one, or the use is the same on first values
    MAKE = "_make"  # sleeps until there is one


class Ways:
    def __init__(
        self, source: Source, gain: Gain, starts: Mapping[str, Start], life: Lifetime
    ) -> None:
        self._source, self._gain, self._starts, self._life = source, gain, starts, life
        self._contexts: dict[Site, Context] = {}
        # The locks before which a shadow variable is to be made, each with a use that needs it.
        self.prepared: list[tuple[Call, Mention]] = []

    def of(self, mention: Mention) -> Way:
        """Raises Refused where none is sure to work."""
        access, start = mention.access, self._starts[mention.access.member]
        reads = access.use in (Use.READ, Use.UNEVALUATED) or _is_given_to(mention, _READS)
        if reads and not start.statements:
            return Way.PEEK
        # The first values are made by a callback, which a header's other users may not have had.
        has_first_values = not (start.is_copied or access.in_header)
        is_idle = reads or restarts(mention, start) or _is_given_to(mention, _CHANGES_NOTHING_NEW)
        if (has_first_values and is_idle) or locks.gives_up(mention) or self._came_from_it(mention):
            return Way.FIND
        context, at = self._context(mention), mention.text.index(access.span[0])
        sleeps = mention.operation and SLEEPS.fullmatch(mention.operation.name)
        if sleeps or (context and context.may_sleep(at)):
            return Way.MAKE
        lock = context and context.lock_above(at)
        if context and lock and self._stays_the_same(mention, range(lock.at, context.tokens.stop)):
            self.prepared.append((lock, mention))
            return Way.FIND
        raise Refused(
            f"{mention.quote} needs a shadow variable for the new {access.member} of "
            f"{self._gain.type}, and nothing shows that it may sleep. An allocation could fail "
            "there, and what the fix stores would be lost."
        )

    def _context(self, mention: Mention) -> Context | None:
        found = Context.of(self._source, mention)
        return found and self._contexts.setdefault(found.site, found)

    def _came_from_it(self, mention: Mention) -> bool:
        """Whether the object's pointer is only ever set by the way back from one of its fields."""
        context, text = self._context(mention), mention.text
        if context is None or mention.access.form is not Form.ARROW:
            return False
        name = plain(mention.access.pointer(text.text))
        back = {
            other.call.at
            for other in self._gain.mentions
            if other.access.form is Form.NAMED and other.path == mention.path and other.call
        }
        changes = _changes(mention, name, context.tokens)
        is_given = any(word == name for word in context.site.item.head)
        return bool(changes) and not is_given and all({at - 2, at + 2} & back for at in changes)

    def _stays_the_same(self, mention: Mention, tokens: range) -> bool:
        """Whether the object is known before these tokens, and keeps its shadow variable."""
        if mention.access.base is None or any(s.is_copied for s in self._starts.values()):
            return False
        pointer = plain(mention.access.pointer(mention.text.text))
        root = re.fullmatch(r"(\w+)|&(\w+)(->\w+)?(\.\w+)*", pointer)
        is_dropped = any(
            event.site.key == (mention.path, mention.function)
            and event.stage in (Stage.CLEARED, Stage.ON_STACK, Stage.MADE)
            and mention.text.index(event.span[0]) in tokens
            for event in self._life.events
        )
        return bool(root and not is_dropped and not _changes(mention, root[1] or root[2], tokens))


def _is_given_to(mention: Mention, callees: re.Pattern[str]) -> bool:
    """As a whole argument, or by its address."""
    text, call = mention.text, mention.call
    first = text.index(mention.access.span[0])
    first -= text.word(first - 1) == "&"
    is_whole = text.word(first - 1) in ("(", ",") and text.word(mention.last + 1) in (")", ",")
    return bool(call and is_whole and callees.fullmatch(call.name))


def _changes(mention: Mention, name: str, tokens: range) -> list[int]:
    """Where a variable may get another value."""
    text = mention.text
    return [
        at
        for at in tokens
        if text.words[at] == name
        and text.word(at - 1) not in ("->", ".")
        and text.word(at + 1) not in ("->", ".", "[")
        and (
            _ASSIGNS.fullmatch(text.word(at + 1))
            or text.word(at - 1) in ("&", "++", "--")
            or ((call := text.enclosing_call(at)) and "for_each" in text.words[call])
        )
    ]
