"""The names that `##` may build from a piece of source, under any definitions of its macros.

Only the two ends of an argument can be pasted, so a value is a string: one token, or the first
and the last with a space between them. A name that is not wholly known is a shape, in which `*`
stands for any token, `#` for a number and `%` for a token from the command line.
"""

import bisect
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

from livesmith_kernel.header_index.conditions import EVERY
from livesmith_kernel.header_index.directives import Macro, arguments, closing, tokenize
from livesmith_kernel.header_index.top_level_pieces import BALANCED

_UNKNOWN = frozenset({"* *"})
_COUNTERS = ("__LINE__", "__COUNTER__", "__INCLUDE_LEVEL__")
_MAX_DEPTH = 24
_MAX_VALUES = 200
_CALL = re.compile(rf"\s*+\(({BALANCED})\)")
_NEXT = re.compile(r"\s*(\w+|\S)")
_NOT_A_USE = re.compile(r"\b(?:ifn?def|defined\s*\(?)\s*$")
_STAND_IN = "Q_Q"
_STOOD_IN = re.compile(rf"{_STAND_IN}(\d+){_STAND_IN}")
_WILD = re.compile(r"[*#%]")
# The values of a macro's parameters: expanded and, after `##`, as they were given. A parameter
# with none is left to the macro's callers.
_Values = Mapping[str, frozenset[str]]
# Names and shapes, each with the units in which it may be built.
Pasted = dict[str, int]
_Arguments = list[list[str]]


class _Passed(NamedTuple):
    """A macro's name as a whole argument of another."""

    to: str
    place: int
    among: int


# None is a call that is made elsewhere, with any arguments.
_Use = _Arguments | _Passed | None


def is_shape(name: str) -> bool:
    return _WILD.search(name) is not None


def _is_word(token: str) -> bool:
    return token[0].isalnum() or token[0] == "_"


def _joined(body: Sequence[str]) -> list[str]:
    """Each run of pasted tokens as one, such as `trace_##name`. A string is only a quote."""
    found: list[str] = []
    for at, token in enumerate(body):
        before = body[at - 1] if at else ""
        if before == "#":
            found[-1] = '"'
        elif token == "##":
            continue
        elif before == "##" and found and _is_word(found[-1]) and _is_word(token):
            found[-1] += f"##{token}"
        else:
            found.append(token)
    return found


class _Body:
    def __init__(self, macro: Macro, macros: Container[str]) -> None:
        self.macro = macro
        self._macros = macros
        self.tokens = _joined(macro.body)
        self.pastes = {token for token in self.tokens if "##" in token}
        self.operands = _parameters_in(macro, self.pastes)
        self.unbound = dict.fromkeys(
            (*macro.parameters, *(f"##{name}" for name in self.operands)), frozenset[str]()
        )
        self.is_alias = not macro.takes_arguments and len(self.tokens) == 1 and not self.pastes

    @cached_property
    def uses(self) -> dict[str, list[_Use]]:
        found: dict[str, list[_Use]] = defaultdict(list)
        for at, token in enumerate(self.tokens):
            if token.isidentifier() and token not in self.macro.parameters:
                for use in _use_at(self.tokens, at, self._may_be_replaced):
                    to_parameter = isinstance(use, _Passed) and use.to in self.macro.parameters
                    found[token].append(None if to_parameter else use)
        return found

    def calls_of(self, parameter: str) -> list[_Arguments] | None:
        """Their arguments, or None if the body does more with it than call it or paste it."""
        uses = [
            use
            for at, token in enumerate(self.tokens)
            if token == parameter
            for use in _use_at(self.tokens, at, self._may_be_replaced) or [None]
        ]
        calls = [use for use in uses if isinstance(use, list)]
        return calls if len(calls) == len(uses) else None

    def _may_be_replaced(self, token: str) -> bool:
        return token in self.macro.parameters or "##" in token or token in self._macros


def _use_at(tokens: list[str], at: int, may_be_replaced: Callable[[str], bool]) -> list[_Use]:
    """How the macro that is named here may be called. Empty if no `(` can come to follow it."""
    following = "".join(tokens[at + 1 : at + 2])
    if following == "(":
        return [_arguments_at(tokens, at + 1)]
    if following not in (",", ")"):
        return [None] if following in ("", "#") or may_be_replaced(following) else []
    around = list(_open_parentheses(tokens, at))
    callees = [tokens[start - 1] if start else ")" for start in around]
    if around and not any(callee in ")#" or may_be_replaced(callee) for callee in callees):
        return []
    # The first token of an argument may be pasted, and so become the name of another macro.
    first = len(around) > 1 and tokens[around[0] - 2] in "(,"
    if around and tokens[at - 1] in "(," and not first:
        given = _arguments_at(tokens, around[0])
        if given is not None and may_be_replaced(callees[0]):
            return [_Passed(callees[0], len(arguments(tokens[around[0] + 1 : at])) - 1, len(given))]
    return [None]


def _open_parentheses(tokens: list[str], at: int) -> Iterator[int]:
    """Those around this token, innermost first."""
    depth = 0
    for start in range(at - 1, -1, -1):
        depth += (tokens[start] == ")") - (tokens[start] == "(")
        if depth < 0:
            depth = 0
            yield start


def _arguments_at(tokens: list[str], start: int) -> _Arguments | None:
    """None if they do not end, or if a conditional between them may choose among them."""
    if (end := closing(tokens, start)) is None:
        return None
    given = arguments(tokens[start + 1 : end])
    for argument in given:
        marks = (at for at, token in enumerate(argument) if token == "#")
        if any(argument[:at].count("(") == argument[:at].count(")") for at in marks):
            return None
    return given


class Pasting:
    def __init__(
        self,
        macros: Mapping[str, Sequence[Macro]],
        from_flags: Container[str],
        always_defined: Container[str],
    ) -> None:
        self._always_defined = always_defined
        self._macros = macros
        self._from_flags = from_flags
        self._bodies: dict[Macro, _Body] = {}
        # The parameters that may end up beside a ##, and the macros that have any.
        self._pasted: dict[Macro, set[str]] = defaultdict(set)
        self.pasters: dict[str, list[Macro]] = {}
        self._callees: dict[Macro, list[str]] = {}
        self._alike: dict[str, list[str]] = {}
        self._deciding: dict[tuple[str, int], list[int]] = {}
        self._patterns: dict[tuple[object, ...], list[tuple[str, int]]] = {}
        self._find_pasters()

    def in_text(self, text: str, spelled: set[str], units: int) -> Pasted:
        def is_macro(token: str) -> bool:
            return token.isidentifier() and self._may_be_macro(token, units)

        found: Pasted = {}
        for name in spelled & self.pasters.keys():
            if any(macro.units & units for macro in self.pasters[name]):
                for use in _uses(text, name, is_macro):
                    if not (isinstance(use, list) and self._call_like(name, use, units, found)):
                        self._call(name, use, {}, units, (), found)
        return found

    def _call_like(self, name: str, given: _Arguments, units: int, found: Pasted) -> bool:
        """Calls that differ only in plain words paste alike, unless they paste a macro's name."""
        plain: list[str] = []
        pattern = [["0"]] * len(given)
        for place in self._places(name, len(given)):
            pattern[place] = []
            for token in given[place]:
                if token.isidentifier() and not self._may_be_macro(token, units):
                    plain.append(token)
                    token = f"{_STAND_IN}{len(plain) - 1}{_STAND_IN}"
                pattern[place].append(token if _is_word(token) else token[0])
        key = (name, *map(tuple, pattern))
        if key not in self._patterns:
            general: Pasted = {}
            self._call(name, pattern, {}, EVERY, (), general)
            self._patterns[key] = [
                (_STOOD_IN.sub(r"{\1}", pasted), where) for pasted, where in general.items()
            ]
        for pasted, where in self._patterns[key]:
            if both := where & units:
                filled = pasted.format(*plain)
                if filled != pasted and self._may_be_macro(filled, both):
                    return False
                found[filled] = found.get(filled, 0) | both
        return True

    def _places(self, name: str, count: int) -> list[int]:
        """Those of a call's arguments that decide what it pastes."""
        if (name, count) not in self._deciding:
            places = [[str(place)] for place in range(count)]
            found = {place for m in self.pasters[name] for place in self._feeding(m, places)}
            self._deciding[name, count] = sorted(map(int, found))
        return self._deciding[name, count]

    def in_macro(self, macro: Macro, spelled: set[str]) -> Pasted:
        """What does not depend on its arguments. The rest is found where it is called."""
        found: Pasted = {}
        if "##" in macro.text or not self.pasters.keys().isdisjoint(spelled):
            if "##" in macro.text and "__VA_OPT__" in spelled:
                found["**"] = macro.units
            if not self._body(macro).is_alias:
                values = self._body(macro).unbound
                self._expand(macro, values, macro.units, (), found, self.pasters)
        return found

    def with_any_arguments(self, name: str, units: int) -> Pasted:
        found: Pasted = {}
        self._call(name, None, {}, units, (), found)
        return found

    def _body(self, macro: Macro) -> _Body:
        if macro not in self._bodies:
            self._bodies[macro] = _Body(macro, self._macros)
        return self._bodies[macro]

    def _find_pasters(self) -> None:
        callers, pending = defaultdict(list), []
        for macro in (macro for found in self._macros.values() for macro in found):
            if macro.parameter_list or macro.text.isidentifier():
                for word in macro.words:
                    callers[word].append(macro)
            if macro.parameter_list and "##" in macro.text:
                pending += self._mark(macro, self._body(macro).pastes)
        while pending:
            callee = pending.pop()
            for macro in callers.get(callee.name, ()):
                if not macro.units & callee.units or macro.name == callee.name:
                    continue
                body = self._body(macro)
                if body.is_alias and macro not in self.pasters.get(macro.name, ()):
                    self.pasters.setdefault(macro.name, []).append(macro)
                    pending.append(macro)
                for given in body.uses.get(callee.name, ()):
                    if isinstance(given, list) and (marked := list(self._feeding(callee, given))):
                        if _parameters_in(macro, marked):
                            known = self._callees.setdefault(macro, [])
                            known += [callee.name] * (callee.name not in known)
                        pending += self._mark(macro, marked)

    def _mark(self, macro: Macro, tokens: Iterable[str]) -> list[Macro]:
        """The macro, if more of its parameters are pasted than was known."""
        fresh = _parameters_in(macro, tokens) - self._pasted[macro]
        if fresh and not self._pasted[macro]:
            self.pasters.setdefault(macro.name, []).append(macro)
        self._pasted[macro] |= fresh
        return [macro] if fresh else []

    def _feeding(self, callee: Macro, given: _Arguments) -> Iterator[str]:
        """The tokens that decide what the callee pastes."""
        places = [callee.parameters.index(name) for name in self._pasted[callee]]
        if not callee.takes_arguments or (callee.variadic and len(callee.parameters) - 1 in places):
            places = list(range(len(given)))
        elif callee.variadic or len(given) != len(callee.parameters):
            places = list(range(min(max(places) + 1, len(given))))
        return (token for place in places for token in given[place])

    def _call(
        self,
        name: str,
        given: _Use,
        values: _Values,
        units: int,
        active: tuple[str, ...],
        found: Pasted,
    ) -> None:
        if isinstance(given, _Passed):
            for arguments_there, values_there in self._calls_within(given, units):
                self._call(name, arguments_there, values_there, units, active, found)
            return
        for macro in self.pasters[name] if name not in active else ():
            if not (both := units & macro.units):
                continue
            if not macro.takes_arguments:
                self._call(macro.text, given, values, both, (*active, name), found)
                continue
            passed = self._pass(macro, self._pasted[macro], given, values, both, 0)
            if passed is not None:
                self._expand(macro, passed, both, active, found, self._callees.get(macro, ()))

    def _calls_within(
        self, passed: _Passed, units: int
    ) -> Iterator[tuple[_Arguments | None, _Values]]:
        """How the macro that takes another as an argument calls it."""
        takers = [macro for macro in self._macros.get(passed.to, ()) if macro.units & units]
        if not takers:
            yield None, {}
        for macro in takers:
            body, calls = self._body(macro), None
            if not macro.variadic and len(macro.parameters) == passed.among:
                calls = body.calls_of(macro.parameters[passed.place])
            unknown = dict.fromkeys(body.unbound, _UNKNOWN)
            yield from [(None, {})] if calls is None else ((call, unknown) for call in calls)

    def _expand(
        self,
        macro: Macro,
        values: _Values,
        units: int,
        active: tuple[str, ...],
        found: Pasted,
        callees: Iterable[str],
    ) -> None:
        body, active = self._body(macro), (*active, macro.name)
        for paste in body.pastes:
            for value in _paste(paste, values):
                for name in value.removesuffix(" )").split():
                    if name == "*" or name[0] in "#0123456789":
                        continue
                    known = found.get(name, 0)
                    found[name] = known | units
                    if name in self.pasters and units & ~known:
                        self._call(name, None, {}, units, (), found)
        for name in body.uses.keys() & callees if callees is not self.pasters else body.uses:
            for given in body.uses[name] if name in self.pasters else ():
                self._call(name, given, values, units, active, found)

    def _pass(
        self,
        macro: Macro,
        wanted: Container[str],
        given: _Arguments | None,
        values: _Values,
        units: int,
        depth: int,
    ) -> _Values | None:
        """None if this definition cannot take these arguments."""
        bound = None if given is None else macro.bind(given)
        sure = 0 if given is None else len(macro.parameters)
        if given is not None and (macro.variadic or bound is None):
            # A parameter that holds several tokens may hold commas, which shift what follows.
            shifting = (at for at, tokens in enumerate(given) if _may_shift(tokens, values))
            sure = next(shifting, sure)
            if bound is None:
                if sure == len(macro.parameters):
                    return None
                bound = dict(zip(macro.parameters, given, strict=False))
        body = self._body(macro)
        passed = dict(body.unbound)
        for at, name in enumerate(macro.parameters):
            tokens = bound.get(name) if bound and at < sure else None
            if name in body.operands:
                passed[f"##{name}"] = _UNKNOWN if tokens is None else _unexpanded(tokens, values)
            if name in wanted and name in body.tokens:
                passed[name] = (
                    _UNKNOWN if tokens is None else self._value(tokens, values, units, depth)
                )
        return passed

    def _value(self, tokens: list[str], values: _Values, units: int, depth: int) -> frozenset[str]:
        """What these tokens may expand to. A macro among them may also be undefined."""
        if depth > _MAX_DEPTH:
            return _UNKNOWN
        if not tokens:
            return frozenset({""})
        first = tokens[0]
        if len(tokens) == 1:
            if first in values:
                return values[first]
            found = {v for word in _paste(first, values) for v in self._word(word, units, depth)}
        elif self._is_call(tokens, values, units):
            given = arguments(tokens[2:-1])
            found = set() if first in self._always_defined else {f"{first} )"}
            for macro in self._macros[first]:
                if both := units & macro.units:
                    passed = self._pass(macro, macro.parameters, given, values, both, depth + 1)
                    if passed is not None:
                        found |= self._value(self._body(macro).tokens, passed, both, depth + 1)
        else:
            heads = self._edge(first, values, units, 0)
            tails = self._edge(tokens[-1], values, units, -1)
            if tokens[-1] == ")" and not (first == "(" and closing(tokens, 0) == len(tokens) - 1):
                tails = {"*"}
            found = {f"{head} {tail}" for head in heads for tail in tails}
        return frozenset(found) if len(found) <= _MAX_VALUES else _UNKNOWN

    def _is_call(self, tokens: list[str], values: _Values, units: int) -> bool:
        found = [macro for macro in self._macros.get(tokens[0], ()) if macro.units & units]
        whole = tokens[1] == "(" and closing(tokens, 1) == len(tokens) - 1
        called = bool(found) and all(macro.takes_arguments for macro in found)
        return whole and called and tokens[0] not in values

    def _word(self, word: str, units: int, depth: int) -> set[str]:
        if word in _COUNTERS:
            return {"#"}
        if word in self._from_flags:
            return {word, "%"}
        if " " in word or is_shape(word):
            expands = any(self._may_be_macro(end, units) for end in word.split())
            return {word, *_UNKNOWN} if expands else {word}
        found = {word}
        for macro in self._macros.get(word, ()):
            if not macro.takes_arguments and macro.units & units and macro.text != word:
                tokens = self._body(macro).tokens
                found |= self._value(tokens, {}, units & macro.units, depth + 1)
        return found

    def _edge(self, token: str, values: _Values, units: int, side: int) -> set[str]:
        """What stands at one end of several tokens."""
        if not _is_word(token):
            return {""}
        found = set()
        for value in _paste(token, values):
            word = value.split(" ")[side]
            found.add("*" if not value or self._may_be_macro(word, units) else word)
        return found

    def _may_be_macro(self, word: str, units: int) -> bool:
        if word in _COUNTERS or word in ("*", "__VA_OPT__") or word in self._from_flags:
            return True
        if word not in self._macros and word.isidentifier():
            return False
        names = self._macros_like(word) if is_shape(word) else [word]
        return any(macro.units & units for name in names for macro in self._macros.get(name, ()))

    def _macros_like(self, shape: str) -> list[str]:
        if shape not in self._alike:
            parts = _WILD.split(shape)
            forwards, backwards = self._sorted_names
            starting, ending = _starting(forwards, parts[0]), _starting(backwards, parts[-1][::-1])
            if len(starting) < len(ending):
                names = [forwards[at] for at in starting]
            else:
                names = [backwards[at][::-1] for at in ending]
            pattern = re.sub(r"[*%]+", ".*", shape).replace("#", r"\d+")
            names = [n for n in names if n.startswith(parts[0]) and n.endswith(parts[-1])]
            self._alike[shape] = [name for name in names if re.fullmatch(pattern, name)]
        return self._alike[shape]

    @cached_property
    def _sorted_names(self) -> tuple[list[str], list[str]]:
        return sorted(self._macros), sorted(name[::-1] for name in self._macros)


def _starting(names: list[str], prefix: str) -> range:
    return range(bisect.bisect_left(names, prefix), bisect.bisect_left(names, f"{prefix}~"))


def _parameters_in(macro: Macro, tokens: Iterable[str]) -> set[str]:
    return {part for token in tokens for part in token.split("##")}.intersection(macro.parameters)


def _may_shift(tokens: list[str], values: _Values) -> bool:
    depth = 0
    for token in tokens:
        depth += (token == "(") - (token == ")")
        if not depth and values and any(" " in v and ")" not in v for v in _held(token, values)):
            return True
    return False


def _held(token: str, values: _Values) -> Iterable[str]:
    return _paste(token, values) if "##" in token else values.get(token, ())


def _paste(token: str, values: _Values) -> set[str]:
    if not _is_word(token):
        return {" "}
    if "##" not in token:
        return set(values.get(token, (token,)))
    parts = (values.get(f"##{part}", (part,)) for part in token.split("##"))
    # Nothing can be pasted to the end of a call.
    return {value for value in map("".join, product(*parts)) if ")" not in value[:-1]}


def _unexpanded(tokens: list[str], values: _Values) -> frozenset[str]:
    if len(tokens) < 2:
        return frozenset(_paste(tokens[0], values) if tokens else {""})
    heads = {value.split(" ")[0] if value else "*" for value in _paste(tokens[0], values)}
    tails = {value.split(" ")[-1] if value else "*" for value in _paste(tokens[-1], values)}
    return frozenset(f"{head} {tail}" for head in heads for tail in tails)


def _uses(text: str, name: str, is_macro: Callable[[str], bool]) -> Iterator[_Use]:
    """The text is cut into tokens only as far as it must be, which is seldom far."""
    calls = set()
    at = text.find(name)
    while at >= 0:
        end = at + len(name)
        whole = not any(map(_is_word, text[max(at - 1, 0) : at] + text[end : end + 1]))
        if whole and not _NOT_A_USE.search(text, max(at - 24, 0), at):
            if call := _CALL.match(text, end):
                calls.add(call[0])
            elif (following := _NEXT.match(text, end)) and following[1] in ",)":
                before = tokenize(text[:at])
                yield from _use_at(before + tokenize(text[at:]), len(before), is_macro)
            else:
                yield from _use_at([name, following[1] if following else ""], 0, is_macro)
        at = text.find(name, end)
    yield from (_arguments_at(tokenize(call), 0) for call in calls)


class Shapes:
    """Finds the shapes that a name fits."""

    def __init__(self, shapes: Iterable[str], spelled: Container[str]) -> None:
        self._spelled = spelled
        self._by_ends: dict[str, dict[str, list[str]]] = {}
        for shape in shapes:
            parts = _WILD.split(shape)
            self._by_ends.setdefault(parts[0], {}).setdefault(parts[-1], []).append(shape)
        self._tokens: dict[str, bool] = {}

    def fitting(self, name: str) -> Iterator[str]:
        for length in range(len(name) + 1):
            by_end = self._by_ends.get(name[:length], {})
            for start in range(length, len(name) + 1) if by_end else ():
                for shape in by_end.get(name[start:], ()):
                    if fits_all(shape) or self._fits(shape, name):
                        yield shape

    def _fits(self, shape: str, name: str) -> bool:
        wild = _WILD.search(shape)
        if wild is None or not name.startswith(shape[: wild.start()]):
            return shape == name
        shape, name = shape[wild.end() :], name[wild.start() :]
        return any(
            (wild[0] != "#" or name[:end].isdigit())
            and self._fits(shape, name[end:])
            and (wild[0] != "*" or self._is_token(name[:end]))
            for end in range(len(name) + 1)
        )

    def _is_token(self, piece: str) -> bool:
        """Whether some source spells it or may paste it.

        A shape that fits all names does not count here: what uses one is reached by every name.
        """
        if piece not in self._tokens:
            self._tokens[piece] = True
            self._tokens[piece] = (
                not piece.isidentifier()
                or piece in self._spelled
                or not all(map(fits_all, self.fitting(piece)))
            )
        return self._tokens[piece]


def fits_all(shape: str) -> bool:
    return not shape.strip("*%_") and len(_WILD.findall(shape)) > 1
