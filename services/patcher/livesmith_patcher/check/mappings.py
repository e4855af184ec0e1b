"""Reads a patch through the generated code that its proposer declares, as a shadow variable's.

The patch's statements are written back as the fix has them, so that the fix can be followed through
them. Nothing shows that the generated code does what is declared, so each mapping is a difference.
"""

from collections.abc import Iterator, Sequence

from livesmith_contracts.advice import COPY_PREFIX, Substitution
from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.patterns import substituted
from livesmith_kernel.c.tokens import Tokens, tokens_of
from livesmith_patcher.check.definition import Definition
from livesmith_runtime.text import first_few


def is_mapping(rule: Substitution) -> bool:
    return COPY_PREFIX in rule.target and COPY_PREFIX not in rule.upstream


class Mappings:
    def __init__(self, declared: Sequence[Substitution]) -> None:
        # `f(&$1)` comes before `f($1)`, which matches it too.
        rules = sorted(filter(is_mapping, declared), key=lambda rule: "&$" not in rule.target)
        self._backwards = [
            rule.model_copy(update={"upstream": rule.target, "target": rule.upstream})
            for rule in rules
        ]
        self._members = {_member(rule.upstream) for rule in rules} - {None}
        self._used: dict[Substitution, None] = {}

    def undo(self, definitions: Sequence[Definition]) -> list[Definition]:
        """Of one file. A definition under a generated name takes the place of the fix's."""
        if not self._backwards:
            return list(definitions)
        found = {(definition.kind, definition.name): definition for definition in definitions}
        copies = []
        for rule in self._backwards:
            for kind in (Kind.FUNCTION, Kind.VARIABLE, Kind.TYPE):
                copy, own = found.get((kind, rule.upstream)), found.get((kind, rule.target))
                is_kept = own and [n.key for n in own.actual] in ([], [n.key for n in own.target])
                if copy and own and is_kept and not copy.expected:
                    own.actual = copy.actual
                    copies.append(copy)
        for definition in definitions:
            if definition.expected:
                self._undo_in(definition)
        return [definition for definition in definitions if definition not in copies]

    def _undo_in(self, definition: Definition) -> None:
        known = {node.tokens for node in definition.expected}
        for node in (node for node in definition.actual if node.tokens not in known):
            node.tokens = self._undone(node.tokens)
        definition.actual = [node for node in definition.actual if node.tokens]
        if definition.kind is Kind.TYPE:
            kept = {node.key for node in (*definition.target, *definition.actual)}
            definition.expected = [
                node
                for node in definition.expected
                if node.key in kept or self._members.isdisjoint(node.tokens)
            ]

    def _undone(self, tokens: Tokens) -> Tokens:
        """A rule with nothing on the fix's side is for a whole statement."""
        for rule in sorted(self._backwards, key=lambda rule: not rule.target):
            result = substituted([rule], tokens)
            if result != tokens and (rule.target or not result):
                self._used[rule], tokens = None, result
        return tokens

    def differences(self) -> Iterator[str]:
        ways: dict[str, list[str]] = {}
        for rule in self._used:
            member = _member(rule.target)
            what = f"the field `{member}`" if member else f"`{rule.target}`"
            generated = next(word for word in tokens_of(rule.upstream) if COPY_PREFIX in word)
            ways.setdefault(what * (rule.target not in ("", "$1")), []).append(generated)
        for what, names in ways.items():
            listed = first_few(sorted(set(names)), 4)
            if what:
                yield f"The patch has {what} through {listed}. Nothing proves them the same."
            else:
                yield f"The patch also calls {listed}, and the fix does not."


def _member(pattern: str) -> str | None:
    tokens = tokens_of(pattern)
    return tokens[2] if len(tokens) == 3 and tokens[1] in (".", "->") else None
