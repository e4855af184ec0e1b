"""Which events a trace header defines, and by what text."""

import re
from collections import defaultdict

from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.c.tokens import calls, is_name
from livesmith_kernel.c.users import names, words

_MARK = re.compile(r"#\s*(define\s+TRACE_SYSTEM\b|include\s*<trace/define_trace\.h>)")
_DEFINER = re.compile(r"(TRACE_EVENT|DEFINE_EVENT|DECLARE_TRACE|DECLARE_EVENT)\w*")


def is_trace_header(path: str, text: str) -> bool:
    return path.endswith(".h") and _MARK.search(text) is not None


class TraceHeader:
    def __init__(self, text: str) -> None:
        items = outline(text)
        # The kernel's macros that define an event or a class, and the header's own around them.
        self._definers = {w for item in items for w in words(item) if _DEFINER.fullmatch(w)}
        macros = [item for item in items if item.kind is Kind.MACRO]
        while more := {m.name for m in macros if names(m) & self._definers} - self._definers:
            self._definers |= more
        self.parts = [
            item
            for item in items
            if (item.kind is Kind.MACRO and item.name in self._definers)
            or (item.kind is Kind.MACRO_CALL and item.tokens[0] in self._definers)
        ]
        self._shared: dict[str, list[Item]] = defaultdict(list)
        for item in self.parts:
            if item.kind is Kind.MACRO:
                self._shared[item.name].append(item)
            elif "CLASS" in item.tokens[0] and (given := _leading_names(item)):
                self._shared[given[0]].append(item)

    def events(self) -> dict[str, set[tuple[str, ...]]]:
        """Each with the tokens of its definition, its class and the macros between them."""
        found: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        for item in self.parts:
            if item.kind is Kind.MACRO or "CLASS" in item.tokens[0]:
                continue
            whole = [item]
            for part in whole:
                used = (other for name in names(part) for other in self._shared.get(name, ()))
                whole += [other for other in used if other not in whole]
            for name in self._names(item):
                found[name] |= {part.tokens for part in whole}
        return dict(found)

    def _names(self, item: Item) -> list[str]:
        given = _leading_names(item)
        if not (macros := self._shared.get(item.tokens[0])):
            return given[1:2] if item.tokens[0].startswith("DEFINE_EVENT") else given[:1]
        own = ([name for name in given if name not in self._shared] or given)[:1]
        # A header's own macro may paste the event's name together.
        body = " ".join(word for macro in macros for word in words(macro))
        pasted = re.findall(r"(?:DEFINE_EVENT\w* \( \w+ ,|TRACE_EVENT\w* \() ([\w #]+?) ,", body)
        parameters = " ".join(re.findall(r"\bdefine \w+ \(([^)]*)", body)).split()
        return [
            "".join(name if piece in parameters else piece for piece in spelling.split(" ## "))
            for name in own
            for spelling in pasted
        ] or own


def _leading_names(item: Item) -> list[str]:
    given = next(calls(item.tokens), ("", []))[1]
    return [tokens[0] for tokens in given[:2] if len(tokens) == 1 and is_name(tokens[0])]
