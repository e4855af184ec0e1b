"""The statements and expressions that assign to a member, taken apart."""

import re
from dataclasses import dataclass

from livesmith_kernel.c.types.model import Access, Span
from livesmith_kernel.c.types.written import is_callee, written
from livesmith_patcher.propose.state.layouts.splices import Splices

_ASSIGNS = re.compile(r"([-+*/%&|^]|<<|>>)?=")


@dataclass(frozen=True)
class Store:
    path: str
    span: Span
    operator: str  # "" for a plain assignment, "+" for += and ++
    value: Span | None  # None for ++ and --
    # Of `x++` where its value is used: what gives that from the new value.
    correction: str = ""

    def rewrite(self, splices: Splices, before: str, current: str, after: str) -> None:
        """Puts the value to be stored between two texts. `current` reads the member."""
        if self.value is None:
            text = f"{before}{current} {self.operator} 1{after}"
            splices.replace(
                self.path, self.span, f"({text}{self.correction})" if self.correction else text
            )
            return
        opening, closing = (f"{current} {self.operator} (", ")") if self.operator else ("", "")
        splices.replace(self.path, (self.span[0], self.value[0]), before + opening)
        splices.wrap(self.path, self.value, "", closing + after)
        if self.span[1] > self.value[1]:
            splices.replace(self.path, (self.value[1], self.span[1]), "")


def store_at(text: str, access: Access) -> Store | None:
    """None if it is no plain store, or one inside a macro that is given the member."""
    tokens = written(text)
    first, last = tokens.index(access.span[0]), tokens.index(access.span[1]) - 1
    if tokens.word(first - 2) == "WRITE_ONCE" and tokens.word(last + 1) == ",":
        whole = tokens.span(first - 2, tokens.partner[first - 1])
        return Store(access.path, whole, "", tokens.arguments(first - 1)[1])
    while tokens.partner.get(first - 1) == last + 1 and not is_callee(tokens.word(first - 2)):
        first, last = first - 1, last + 1
    before, after = tokens.word(first - 1), tokens.word(last + 1)
    if found := _ASSIGNS.fullmatch(after):
        end = tokens.expression_end(last + 2)
        return Store(
            access.path, tokens.span(first, end), found[1] or "", tokens.span(last + 2, end)
        )
    if before in ("++", "--"):
        return Store(access.path, tokens.span(first - 1, last), before[0], None)
    if after in ("++", "--"):
        is_statement = tokens.word(last + 2) == ";" and before in (";", "{", "}", "else")
        correction = "" if is_statement else " - 1" if after == "++" else " + 1"
        return Store(access.path, tokens.span(first, last + 1), after[0], None, correction)
    return None


def has_effects(expression: str) -> bool:
    """Whether it may matter how often it is evaluated. A call in a base only finds the object."""
    return re.search(r"\+\+|--|[^=!<>]=[^=]", expression) is not None
