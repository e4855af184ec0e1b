"""Reads a top-level piece of a header: what it declares, and whether it emits code or data.

Macros at its top level are expanded, once for each definition that a unit may see.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise, product
from math import prod

from livesmith_kernel.header_index.directives import (
    CLOSER,
    Macro,
    Macros,
    arguments,
    closing,
    tokenize,
)
from livesmith_kernel.header_index.items import DIRECTIVE_MARK
from livesmith_kernel.header_index.top_level_pieces import Endings

_MAX_STEPS = 3000
_ATTRIBUTES = {"__attribute__", "__attribute", "_Alignas"}
_ASM = {"asm", "__asm", "__asm__"}
_TYPEOF = {"typeof", "__typeof", "__typeof__"}
_TAGGED = {"struct", "union", "enum"}
_INLINE = {"inline", "__inline", "__inline__"}
_QUALIFIERS = {
    *_INLINE,
    *("const", "volatile", "restrict", "__const", "__const__", "__volatile__", "__restrict"),
    *("__extension__", "_Noreturn", "__seg_gs", "__seg_fs"),
}
_STORAGE = {"static", "extern", "typedef"}
_BASIC = {
    *("void", "char", "short", "int", "long", "float", "double", "signed", "unsigned"),
    *("_Bool", "__signed__", "__signed", "__int128"),
}
_KEYWORDS = _QUALIFIERS | _STORAGE | _BASIC | _TAGGED | _TYPEOF | _ATTRIBUTES | _ASM
_FORCING = ("used", "alias", "weak", "weakref", "constructor", "destructor", "ifunc", "copy")
_EMITTING = {spelling for name in _FORCING for spelling in (name, f"__{name}__")}
_KEPT = "'"  # before a word that is not to be expanded


@dataclass
class Reading:
    names: set[str] = field(default_factory=set)
    # The units in which it may emit something, or is not understood.
    emitting: int = 0


class _Emits(Exception):
    pass


class _NotUnderstood(Exception):
    pass


class Reader:
    def __init__(self, macros: Macros) -> None:
        self._macros = cache(macros)
        self.endings = Endings(self._macros)
        self._decorations: dict[tuple[str, int], bool] = {}
        self._expansions: dict[tuple[str, int], set[str]] = {}
        self._reading = Reading()
        self._steps = 0

    def read(self, code: str, units: int) -> Reading:
        self._reading, self._steps = Reading(), 0
        self._read(tokenize(code), units, 0)
        return self._reading

    def enum_words(self, code: str, units: int) -> set[str] | None:
        """All that is left of an enum once its macros are expanded, if that is certain.

        A list such as __BPF_FUNC_MAPPER spells many names that it only pastes into others.
        """
        tokens, at = tokenize(code), 0
        if tokens[0] != "enum" or "{" not in tokens[1:3] or DIRECTIVE_MARK in tokens:
            return None
        try:
            for _ in range(_MAX_STEPS):
                while at < len(tokens) and not self._seen(tokens[at], units):
                    at += 1
                if at == len(tokens):
                    return {token.removeprefix(_KEPT) for token in tokens}
                macro, *others = self._seen(tokens[at], units)
                if others or not macro.takes_arguments or tokens[at + 1 : at + 2] != ["("]:
                    break
                end = _part_end(tokens, at + 1)
                bodies = self._substituted(macro, arguments(tokens[at + 2 : end - 1]), units)
                tokens[at:end] = [token for body in bodies for token in body]
                if len(tokens) > 100 * _MAX_STEPS:
                    break
        except _NotUnderstood:
            return None
        return None

    def _read(self, tokens: list[str], units: int, depth: int, guess: bool = False) -> None:
        """A `guess` takes some macro for a plain name. If that is not C, the guess was wrong."""
        try:
            while tokens and (units := units & ~self._reading.emitting):
                self._steps += 1 + len(tokens) // 1000
                if self._steps > _MAX_STEPS or depth > 100:
                    raise _Emits
                tokens = self._first_declaration(tokens, units, depth, guess)
                guess = False
        except _Emits:
            self._reading.emitting |= units
        except _NotUnderstood:
            self._reading.emitting |= 0 if guess else units

    def _seen(self, name: str, units: int) -> list[Macro]:
        found = self._macros(name) if name.isidentifier() else ()
        return [macro for macro in found if macro.units & units]

    def _first_declaration(
        self, tokens: list[str], units: int, depth: int, guess: bool
    ) -> list[str]:
        """Read it, and give the tokens that are left to read."""
        parts: list[list[str]] = []
        decorations: list[str] = []
        at = 0
        while at < len(tokens):
            token, end = tokens[at], _part_end(tokens, at)
            called = tokens[end : end + 1] == ["("]
            found = [m for m in self._seen(token, units) if called or not m.takes_arguments]
            if token in _ATTRIBUTES or any(macro.takes_arguments for macro in found):
                end = _part_end(tokens, end)
            if token == ";":
                self._declare(parts, decorations, units)
                return tokens[end:]
            if token in _ATTRIBUTES or (found and self._decorates(token, units)):
                decorations += tokens[at:end]
            elif found:
                alone = not at and self.endings(token)
                self._branch(tokens[:end] if alone else tokens, at, found, units, depth, guess)
                return tokens[end:] if alone else []
            elif token == "{" and parts and parts[-1][0] == "(":
                self._declare([*parts, ["{"]], decorations, units)
                return tokens[end:]
            else:
                parts.append(tokens[at:end])
            at = end
        if parts or decorations:
            raise _NotUnderstood
        return []

    def _branch(
        self, tokens: list[str], at: int, found: list[Macro], units: int, depth: int, guess: bool
    ) -> None:
        name, before = tokens[at], tokens[:at]
        plain = bool(at) or tokens[1:2] != ["("]
        for macro in found:
            end, given = at + 1, []
            if macro.takes_arguments:
                end = _part_end(tokens, end)
                given = arguments(tokens[at + 2 : end - 1])
                # Such as STATIC_CALL_KEY(name), which is no prototype.
                bare = all(len(words) == 1 and words[0] not in _KEYWORDS for words in given)
                plain = plain and not (depth and bare)
            both = units & macro.units
            try:
                bodies = list(self._substituted(macro, given, both))
            except _NotUnderstood:
                self._reading.emitting |= both
                continue
            for body in bodies:
                self._read([*before, *body, *tokens[end:]], both, depth + 1, guess)
        if plain and tokens[at + 1 :]:
            kept = [*before, f"{_KEPT}{name}", *tokens[at + 1 :]]
            self._read(kept, units, depth + 1, guess=True)

    def _substituted(self, macro: Macro, given: list[list[str]], units: int) -> Iterator[list[str]]:
        """Arguments go in unexpanded, which is the same but for pasting and for commas."""
        bound = macro.bind(given) if macro.takes_arguments else {}
        if bound is None or "__VA_OPT__" in macro.body or not macro.balanced:
            raise _NotUnderstood
        pasted = {a if b == "##" else b for a, b in pairwise(macro.body) if "##" in (a, b)}
        named = macro.parameters[:-1] if macro.variadic else []
        choices = {name: [tokens] for name, tokens in bound.items()}
        for name in bound.keys() & {*pasted, *named}:
            choices[name] = list(self._expanded(bound[name], units))
        if prod(map(len, choices.values())) > _MAX_STEPS:
            raise _NotUnderstood
        for chosen in product(*choices.values()):
            yield _substitute(macro, dict(zip(choices, chosen, strict=True)))

    def _expanded(self, tokens: list[str], units: int) -> Iterator[list[str]]:
        """An argument as it is, and as an outer macro may have expanded it."""
        yield tokens
        for macro in self._used(tokens, units):
            if len(tokens) > 1 or "," in macro.body or any(self._used(macro.body, units)):
                raise _NotUnderstood
            yield macro.body

    def _used(self, tokens: Sequence[str], units: int) -> Iterator[Macro]:
        for token, following in pairwise([*tokens, ""]):
            if token == DIRECTIVE_MARK:
                raise _NotUnderstood
            for macro in self._seen(token, units):
                if following == "(" if macro.takes_arguments else macro.text != token:
                    yield macro

    def _decorates(self, name: str, units: int) -> bool:
        """Whether each definition gives only attributes and qualifiers."""
        if (name, units) not in self._decorations:
            self._decorations[name, units] = name in _QUALIFIERS
            found = self._seen(name, units)
            alike = len({macro.takes_arguments for macro in found}) == 1
            self._decorations[name, units] = alike and all(
                not self._undecorated(macro.body, units, macro.parameters) for macro in found
            )
        return self._decorations[name, units]

    def _undecorated(self, tokens: list[str], units: int, kept: Sequence[str] = ()) -> list[str]:
        """From the first token that is no attribute or qualifier."""
        while tokens and tokens[0] not in kept:
            if tokens[0] in _QUALIFIERS and not self._seen(tokens[0], units):
                called = False
            elif tokens[0] in _ATTRIBUTES:
                called = True
            elif self._decorates(tokens[0], units):
                called = self._seen(tokens[0], units)[0].takes_arguments
            else:
                break
            if called and (tokens[1:2] != ["("] or closing(tokens, 1) is None):
                break
            tokens = tokens[_part_end(tokens, 1) if called else 1 :]
        return tokens

    def _expansion(self, name: str, units: int) -> set[str]:
        """The tokens that a word may turn into, short of pasting."""
        if (name, units) not in self._expansions:
            found, pending = {name}, [name]
            while pending:
                for macro in self._seen(pending.pop(), units):
                    fresh = set(macro.body).difference(found, macro.parameters)
                    found |= fresh
                    pending += fresh
            self._expansions[name, units] = found
        return self._expansions[name, units]

    def _declare(self, parts: list[list[str]], decorations: list[str], units: int) -> None:
        heads = [part[0].removeprefix(_KEPT) for part in parts]
        if not parts or heads[0] == "_Static_assert":
            return
        spelled = {token for word in decorations for token in self._expansion(word, units)}
        if spelled & _EMITTING or "=" in heads or DIRECTIVE_MARK in heads or heads[0] in _ASM:
            raise _Emits
        names: set[str] = set()
        at = self._specifiers(parts, heads, names, units)
        storage = _STORAGE.intersection(heads)
        if parts[-1] == ["{"]:
            if "static" not in storage or not _INLINE & {*heads, *spelled}:
                raise _Emits
            parts, storage = parts[:-1], {"extern"}
        declarators = _split(parts[at:]) if parts[at:] else []
        for declarator in declarators:
            name, is_function = self._declarator(declarator, units)
            if not is_function and not storage & {"extern", "typedef"}:
                raise _Emits
            names.add(name)
        if not declarators and heads[0] in _TAGGED and len(heads) == 2 and heads[1] != "{":
            names.add(heads[1])
        self._reading.names |= names

    def _specifiers(
        self, parts: list[list[str]], heads: list[str], names: set[str], units: int
    ) -> int:
        """Where the declarators start."""
        at, typed = 0, False
        while at < len(heads):
            word = heads[at]
            if word in _TAGGED:
                tag = heads[at + 1 : at + 2] if heads[at + 1 : at + 2] != ["{"] else []
                at += len(tag)
                if parts[at + 1 :] and heads[at + 1] == "{" and len(parts[at + 1]) > 1:
                    at += 1
                    names.update(tag, self._defined_in(word, parts[at][1:-1], units))
            elif word in _TYPEOF:
                at += 1
                if at == len(parts) or "{" in parts[at]:
                    raise _NotUnderstood
            elif word not in _KEYWORDS and (typed or not word.isidentifier()):
                break
            typed = typed or word not in _QUALIFIERS | _STORAGE
            at += 1
        if not typed:
            raise _NotUnderstood
        return at

    def _declarator(self, parts: list[list[str]], units: int) -> tuple[str, bool]:
        """Its name, and whether it is plainly that of a function."""
        tokens = [token for part in parts for token in part]
        nested = False
        while (tokens := self._undecorated(tokens, units)) and tokens[0] in "*(":
            nested, tokens = nested or tokens[0] == "(", tokens[1:]
        name = tokens[0].removeprefix(_KEPT) if tokens else ""
        words = [part[0] for part in parts if part[0] not in "*([" and part[0] not in _KEYWORDS]
        if not name.isidentifier() or name in _KEYWORDS or len(words) > (not nested):
            raise _NotUnderstood
        if nested and any(self._used(tokens[:2], units)):
            raise _Emits
        return name, not nested and tokens[1:2] == ["("]

    def _defined_in(self, keyword: str, body: list[str], units: int) -> Iterator[str]:
        """The tags and enumerators in a type's body. Macros must not make any."""
        if keyword == "enum":
            for enumerator in arguments(body):
                head = enumerator[: enumerator.index("=")] if "=" in enumerator else enumerator
                after = [b for a, b in pairwise(enumerator) if a == DIRECTIVE_MARK]
                for name in filter(str.isidentifier, head + after):
                    # `FOO,` is often followed by `#define FOO FOO` or `#define FOO 3`.
                    if not all(m.text == name or m.text.isdigit() for m in self._seen(name, units)):
                        raise _Emits
                    yield name
            return
        at = 0
        while at < len(body):
            token, end = body[at], at + 1
            if token == "[":
                end = _part_end(body, at)
            elif token in _TAGGED:
                head = self._undecorated(body[end:], units)
                tag = head[:1] if head[:1] != ["{"] else []
                if head[len(tag) : len(tag) + 1] == ["{"]:
                    if tag and self._seen(tag[0], units):
                        raise _Emits
                    start = len(body) - len(head) + len(tag)
                    end = _part_end(body, start)
                    yield from (*tag, *self._defined_in(token, body[start + 1 : end - 1], units))
            elif token == "{":
                raise _Emits
            elif {"{", "##"} & self._expansion(token, units) and not self._decorates(token, units):
                called = body[end : end + 1] == ["("]
                if any(called or not m.takes_arguments for m in self._seen(token, units)):
                    raise _Emits
            at = end


def _part_end(tokens: list[str], at: int) -> int:
    """After this token or, if it opens a bracket, after the one that closes it."""
    end = closing(tokens, at) if at < len(tokens) and tokens[at] in CLOSER else at
    if end is None:
        raise _NotUnderstood
    return end + 1


def _split(parts: list[list[str]]) -> list[list[list[str]]]:
    found: list[list[list[str]]] = [[]]
    for part in parts:
        if part == [","]:
            found.append([])
        else:
            found[-1].append(part)
    return found


def _substitute(macro: Macro, bound: dict[str, list[str]]) -> list[str]:
    found: list[str] = []
    joinable = False
    for before, token in pairwise(["", *macro.body]):
        if token == "##":
            continue
        tokens = bound.get(token, [_KEPT + token if token == macro.name else token])
        if before == "#":
            found[-1], joinable = '""', False
        elif before == "##" and joinable and tokens and found[-1] != ",":
            found[-1:] = [(found[-1] + tokens[0]).replace(_KEPT, ""), *tokens[1:]]
        elif before == "##" and joinable and not tokens and found[-1] == ",":
            found.pop()
        else:
            found += tokens
            joinable = bool(tokens) or (before == "##" and joinable)
    return found
