"""What the values of a function's SSA form are: their types, and where they come from."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from livesmith_kernel.binary.compiled import Compiled
from livesmith_kernel.binary.gimple import STRING, Function, Statement

SSA_NAME = re.compile(r"(?<![\w.>])(?:[A-Za-z_]\w*)?_\d+(?:\(D\))?(?![\w.])")
_CAST = re.compile(r"\((?!D\))[^&]*\) (?=\S+$)")
_MEMORY = re.compile(r"MEM(?: <[^>]*>)? ?\[\([^\]]*\)(&?[\w.]+(?:\(D\))?)( \+ -?\d+B)?\](.*)")
_PATH = re.compile(r"\(?\*?([\w$]+(?:\(D\))?)\)?(->|\.|(?=\[)|$)(.*)")
_QUALIFIER = re.compile(r"\b(const|volatile|static|extern|register|restrict) ?")


@dataclass(frozen=True)
class Place:
    """A piece of memory: `struct sock.sk_err`, a global's name, or a part of a local variable."""

    key: str
    pointer: str = ""  # the value that it is reached through
    local: str = ""  # the variable on the stack that it is a part of


class Body:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.name = function.name
        self.statements = function.statements
        self._code = function.code
        self._values: dict[str, bool] = {}
        self._places: dict[str, Place | None] = {}

    def is_value(self, text: str) -> bool:
        if text not in self._values:
            self._values[text] = self._is_value(text)
        return self._values[text]

    def _is_value(self, text: str) -> bool:
        if not SSA_NAME.fullmatch(text):
            return False
        declared = self._code.types
        return text.endswith("(D)") or (
            text in self._assigned
            and (text not in declared or bool(re.fullmatch(r"\w*?_\d+", text)))
        )

    @cached_property
    def _assigned(self) -> dict[str, Statement]:
        return {s.target: s for s in self.statements if SSA_NAME.fullmatch(s.target)}

    @cached_property
    def uses(self) -> dict[str, list[Statement]]:
        found: dict[str, list[Statement]] = {}
        for statement in self.statements:
            text = statement.text.removeprefix("# ")
            text = text.removeprefix(statement.target) if self.is_value(statement.target) else text
            for name in set(SSA_NAME.findall(re.sub(STRING, "", text))):
                found.setdefault(name, []).append(statement)
        return found

    def parameter(self, index: int) -> str | None:
        """The value that a parameter has on entry, if it is used at all."""
        names = self._code.parameters[index : index + 1]
        entry = re.compile(rf"{re.escape(names[0])}_\d+\(D\)") if names else None
        return next((name for name in self.uses if entry and entry.fullmatch(name)), None)

    def parameter_index(self, value: str) -> int | None:
        """Which parameter a value is, as it was on entry."""
        name = re.fullmatch(r"(\w+)_\d+\(D\)", value)
        parameters = self._code.parameters
        return parameters.index(name[1]) if name and name[1] in parameters else None

    def definition(self, value: str) -> Statement | None:
        return self._assigned.get(value) if self.is_value(value) else None

    def is_pointer(self, value: str) -> bool:
        return value.startswith("&") or "*" in self.type_of(value)

    def type_of(self, value: str) -> str:
        types = self._code.types
        declared = types.get(value) or types.get(re.sub(r"_\d+(\(D\))?$", "", value), "")
        return _QUALIFIER.sub("", declared).strip()

    def pointee(self, value: str) -> str:
        """The struct that a value points to, or nothing."""
        match = re.fullmatch(r"((?:struct|union) \w+) \*", self.type_of(value))
        return match[1] if match else ""

    def origin(self, value: str) -> tuple[str, Statement | None]:
        """Past copies and casts: the value, address or memory that it is, and the statement."""
        statement = None
        for _ in range(50):
            if (statement := self._assigned.get(value)) is None or statement.callee:
                break
            source = _CAST.sub("", statement.value, count=1)
            if not self.is_value(source):
                return source, statement
            value = source
        return value, statement

    def place(self, text: str) -> Place | None:
        """None for what is not memory, or is not understood."""
        if text not in self._places:
            self._places[text] = self._place(text)
        return self._places[text]

    def _place(self, text: str) -> Place | None:
        if self.is_value(text) or not re.match(r"[(*A-Za-z_]", text) or text.startswith("PHI <"):
            return None
        if memory := _MEMORY.fullmatch(text):
            return self._through(memory[1], (memory[2] or "") + _tidy(memory[3]))
        if not (path := _PATH.fullmatch(text)) or " " in text:
            return None
        base, rest = path[1], _tidy(path[2].replace("->", ".") + path[3])
        if self.is_value(base):
            return self._through(base, rest)
        on_stack = base in self._code.types and base not in self._code.statics
        return Place(base + rest, local=base if on_stack or base == "D" else "")

    def addressed(self, value: str) -> Place | None:
        """The place that a value is the address of."""
        source = self.origin(value)[0]
        return self.place(source[1:]) if source.startswith("&") else None

    def loaded(self, value: str) -> Place | None:
        """The place that a value was read from."""
        source, statement = self.origin(value)
        return None if statement and statement.callee else self.place(source)

    def _through(self, pointer: str, rest: str) -> Place:
        inner = self.addressed(pointer)
        owner = self.pointee(pointer)
        if inner and (inner.local or not (owner and rest)):
            return Place(inner.key + rest, inner.pointer, inner.local)
        return Place(f"{owner}{rest}" if owner else "", pointer)

    def form(self, value: str, depth: int = 2) -> str:
        """A value without its SSA names, so that the two builds' values can be compared."""
        source, statement = self.origin(value)
        if statement and statement.callee:
            if depth == 0:
                return "_"
            arguments = ", ".join(self.form(a, depth - 1) for a in statement.arguments)
            return f"{'(*)' if self.is_value(statement.callee) else statement.callee}({arguments})"
        if self.is_value(source) or source.startswith("PHI <"):
            return "_"
        if place := self.place(source.removeprefix("&")):
            return "_" if place.local else f"{'&' * source.startswith('&')}{place.key or '*'}"
        if depth == 0 and SSA_NAME.search(source):
            return "_"
        return SSA_NAME.sub(lambda name: self.form(name[0], depth - 1), source)

    def stores(self) -> Iterator[tuple[Statement, Place]]:
        """To memory that is not this function's stack."""
        for statement in self.statements:
            place = self.place(statement.target) if statement.target else None
            if place and not place.local:
                yield statement, place


def _tidy(path: str) -> str:
    """Without unnamed members and computed indices."""
    return re.sub(r"\[(?!\d+\])[^\]]*\]", "[]", re.sub(r"\.D\.(?=\.|$)", "", path))


class Program:
    """One build of all audited units: the original, or the patched."""

    def __init__(self, units: Sequence[Compiled]) -> None:
        self._units = units
        self._bodies: dict[Function, Body] = {}

    def find(self, unit: Compiled, name: str) -> tuple[Compiled, Body] | None:
        """What a call from this unit leads to, if it is in any of them."""
        for home in (unit, *self._units):
            symbol = home.symbol_of(name)
            function = home.functions.get(name)
            if function and (home is unit or (symbol and symbol.is_global)):
                if function not in self._bodies:
                    self._bodies[function] = Body(function)
                return home, self._bodies[function]
        return None

    def reached(self, unit: Compiled, name: str) -> set[str]:
        """Every function that one may call, however indirectly."""
        found: set[str] = set()
        pending = [(unit, name)]
        while pending:
            if entry := self.find(*pending.pop()):
                fresh = entry[1].function.callees - found
                found |= fresh
                pending += [(entry[0], callee) for callee in fresh]
        return found


def callers_in(unit: Compiled, name: str) -> set[str]:
    return {
        caller
        for caller, function in unit.functions.items()
        if caller != name and f"{name} (" in function.dump and name in function.callees
    }


def is_called_unseen(unit: Compiled, name: str) -> bool:
    """Whether another unit may call it, or anything that has its address."""
    symbol = unit.symbol_of(name)
    return symbol is not None and (symbol.is_global or unit.symbols.is_addressed(symbol))
