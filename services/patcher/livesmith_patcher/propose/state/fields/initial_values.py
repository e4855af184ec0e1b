"""What a new field holds at first, which an object that predates the patch must be given too."""

import re
from dataclasses import dataclass

from livesmith_kernel.c.items import outline
from livesmith_kernel.c.primitives import INITIALISES
from livesmith_kernel.c.tokens import is_name, tokens_of
from livesmith_patcher.propose.state.fields.added_fields import Field, Mention
from livesmith_patcher.propose.state.fields.lifetimes import Lifetime

ZERO = ("0", "false", "NULL", "0U", "0UL", "0ULL")
_CONSTRUCTOR = re.compile(r"(\w+_)?(init|alloc|create|new|setup|probe|ctor)(_\w+)?")


@dataclass(frozen=True)
class InitialValue:
    # C that names the new shadow variable `shadow`. Zero needs none.
    statements: tuple[str, ...] = ()
    path: str | None = None  # the file whose names they use
    phrase: str = "zero"

    def is_given_by(self, mention: Mention) -> bool:
        if mention.stored in ZERO:
            return not self.statements
        return (_storing(mention) or _initialising(mention)) in self.statements


def initial_value(field: Field, life: Lifetime) -> InitialValue:
    if calls := {found: m for m in field.mentions if (found := _initialising(m))}:
        first = next(iter(calls.values()))
        return InitialValue(tuple(calls), first.path, f"{first.quote} leaves it")
    early = {m.stored: m for m in field.mentions if m.stored and _constructs(m, life)}
    if len(early) == 1:
        [(value, mention)] = early.items()
        if value not in ZERO and _is_constant(mention, value) and (found := _storing(mention)):
            return InitialValue((found,), mention.path, f"{value}, after {mention.quote}")
    return InitialValue()


def _storing(mention: Mention) -> str | None:
    place, call = f"shadow->{mention.access.member}", mention.call
    if mention.stored is None:
        return None
    if call is None or mention.text.word(mention.last + 1) == "=":
        return f"{place} = {mention.stored};"
    return f"{call.name}({'&' * bool(mention.operation)}{place}, {mention.stored});"


def _initialising(mention: Mention) -> str | None:
    """The call that sets up the field or a part of it, if a constructor can repeat that."""
    call = mention.operation
    if not (call and INITIALISES.fullmatch(call.name)):
        return None
    part = mention.text.code((mention.access.span[1], call.spans[0][1])).rstrip(")")
    given = (*call.arguments[1:], *re.findall(r"\[(.*?)\]", part))
    if not all(_is_constant(mention, code) for code in given):
        return None
    place = f"&shadow->{mention.access.member}{part}"
    return f"{call.name}({', '.join((place, *call.arguments[1:]))});"


def _constructs(mention: Mention, life: Lifetime) -> bool:
    """Whether it is an unconditional statement of a function that sets objects up."""
    text, first = mention.text, mention.call.at if mention.call else mention.first
    above = text.words[text.tokens_of(mention.item).start : first]
    is_plain = text.word(first - 1) in (";", "{", "}") and above.count("{") == above.count("}") + 1
    is_early = mention.function in life.makers or _CONSTRUCTOR.fullmatch(mention.function)
    return is_plain and bool(is_early)


def _is_constant(mention: Mention, code: str) -> bool:
    """Whether it means the same at the end of the file, and calls no function."""
    words, defined = (*tokens_of(code), ""), {item.name for item in outline(mention.text.text)}
    return not {"->", "."} & {*words} and all(
        word.isupper() or word in ("true", "false") or (words[at + 1] != "(" and word in defined)
        for at, word in enumerate(words)
        if is_name(word)
    )
