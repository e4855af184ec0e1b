"""Reads a variable's definition, and finds the slots in which two initial values differ."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.statements import code_of
from livesmith_kernel.c.tokens import arguments, is_name

Tokens = tuple[str, ...]
# They choose a section or speak to sparse, and are no part of what the variable holds.
_MARKER = re.compile(
    r"static|_+(read_mostly|ro_after_init|\w*init(data|const)|refdata|refconst|cacheline_\w+"
    r"|maybe_unused|used|rcu)"
)


class Unreadable(Exception):
    """Why the slots cannot be told from the text."""


@dataclass(frozen=True)
class Definition:
    before: Tokens  # the type, up to the name, without markers and the variable's own const
    after: Tokens  # the dimensions, or a function pointer's parameters
    value: Tokens
    is_const: bool

    @property
    def is_array(self) -> bool:
        return self.after[:1] == ("[",)

    @property
    def length(self) -> Tokens:
        return self.after[1 : _past(self.after, 0) - 1] if self.is_array else ()

    @property
    def element(self) -> tuple[Tokens, Tokens]:
        return self.before, self.after[_past(self.after, 0) if self.is_array else 0 :]

    def declaring(self, declared: str) -> str:
        """A writable variable of its type, or of the type of its elements."""
        before, after = self.element
        inner = f"({declared})" if after[:1] == ("[",) and declared[0] == "*" else declared
        return re.sub(r"\* (?=[*\w])", "*", f"{code_of(before)} {inner}{code_of(after)}")


def definition(item: Item, name: str) -> Definition | None:
    """None for what a macro defines, and for one of several in a declaration."""
    if item.kind is not Kind.VARIABLE:
        return None
    tokens = item.tokens[:-1]
    top = list(_outermost(tokens))
    equals = next((at for at in top if tokens[at] == "="), len(tokens))
    if any(tokens[at] == "," for at in top) or name not in tokens[:equals]:
        return None
    head = [token for token in tokens[:equals] if not _MARKER.fullmatch(token)]
    at = len(head) - 1 - head[::-1].index(name)
    before, outer = head[:at], [i for i in _outermost(head[:at]) if head[i] in ("const", "*")]
    if head[at + 1 : at + 2] == [")"] or "(" in head[at - 3 : at]:
        outer = [i for i in range(at) if head[i] in ("const", "*")]
    is_const = bool(outer) and head[outer[-1]] == "const"
    if is_const:
        del before[outer[-1]]
    return Definition(tuple(before), tuple(head[at + 1 :]), tokens[equals + 1 :], is_const)


@dataclass(frozen=True)
class Slot:
    """An empty value is one that the definition leaves out, and so zero."""

    path: str  # as in `[3].doit`, and empty for the whole variable
    old: Tokens
    new: Tokens

    @property
    def member(self) -> str:
        return re.sub(r"\[.*?\]", "", self.path).rpartition(".")[2]

    @property
    def is_compound(self) -> bool:
        """Whether it may be a struct or an array, which no plain assignment can fill."""
        return any(
            value[0] == "{" or value[0][0] == '"' or "INIT" in value[0] or _is_macro_call(value)
            for value in (self.old, self.new)
            if value
        )


def differences(old: Definition, new: Definition) -> list[Slot]:
    """Raises Unreadable."""
    if not new.is_array or old.value == new.value:
        return list(_differences("", old.value, new.value))
    was, now = _elements(old.value), _elements(new.value)
    return [
        slot
        for index in {**was, **now}
        for slot in _differences(index, was.get(index, ()), now.get(index, ()))
    ]


def has_another_length(old: Definition, new: Definition) -> bool:
    """Raises Unreadable."""
    if not old.is_array or old.length or new.length or old.value == new.value:
        return old.length != new.length
    if old.value[:1] != ("{",):
        return True  # a string
    return _elements(old.value).keys() != _elements(new.value).keys()


def _differences(path: str, old: Tokens, new: Tokens) -> Iterator[Slot]:
    if old == new:
        return
    was, now = _designated(old), _designated(new)
    if was is None or now is None or not (was or now):
        if any(token[0] == "#" for token in (*old, *new)):
            raise Unreadable("a changed entry depends on an #if")
        yield Slot(path, old, new)
        return
    # Slots that are cleared come first, as one may share a union with one that is set.
    for key in sorted({**was, **now}, key=lambda key: key in now):
        yield from _differences(path + key, was.get(key, ()), now.get(key, ()))


def _entries(value: Tokens) -> list[Tokens] | None:
    if not value:
        return []
    if value[0] != "{" or _past(value, 0) != len(value):
        return None
    found = arguments(("(", *value[1:-1], ")"), 0)
    return [entry for entry in found[0] if entry] if found else None


def _designator(entry: Tokens) -> tuple[str, Tokens] | None:
    equals = next((at for at in _outermost(entry) if entry[at] == "="), None)
    if equals is None or entry[0] not in (".", "[") or "..." in entry[:equals]:
        return None
    return code_of(entry[:equals]), entry[equals + 1 :]


def _designated(value: Tokens) -> dict[str, Tokens] | None:
    """None unless every entry says which slot it is for."""
    entries = _entries(value)
    found = [_designator(entry) for entry in entries or ()]
    return None if entries is None or None in found else dict(filter(None, found))


def _elements(value: Tokens) -> dict[str, Tokens]:
    entries = _entries(value)
    if entries is None:
        raise Unreadable("a macro or a string makes its whole value")
    found: dict[str, Tokens] = {}
    base, offset = "", 0
    for entry in entries:
        if named := _designator(entry):
            found[named[0]] = named[1]
            base, offset = f"{named[0][1:].partition(']')[0]} + ", 1
        elif entry[0][0] in "#[" or _is_macro_call(entry):
            raise Unreadable("a macro, a range or an #if decides which entry goes where")
        else:
            found[f"[{base}{offset}]"] = entry
            offset += 1
    return found


def _is_macro_call(value: Tokens) -> bool:
    is_call = is_name(value[0]) and value[1:2] == ("(",) and _past(value, 1) == len(value)
    return is_call and not re.fullmatch(r"sizeof|ARRAY_SIZE|BIT(_ULL)?|offsetof", value[0])


def _outermost(tokens: Sequence[str]) -> Iterator[int]:
    at = 0
    while at < len(tokens):
        yield at
        at = _past(tokens, at)


def _past(tokens: Sequence[str], start: int) -> int:
    """The index after a token, or after the group that it opens."""
    depth = 0
    for at in range(start, len(tokens)):
        depth += (tokens[at] in ("(", "[", "{")) - (tokens[at] in (")", "]", "}"))
        if depth <= 0:
            return at + 1
    return len(tokens)
