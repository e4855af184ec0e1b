"""The `Code` of the lines of one source function, from every compiled function that holds it."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from livesmith_contracts.exercise import Code, Span
from livesmith_kernel.c.items import unnested
from livesmith_kernel.c.statements import is_declaration
from livesmith_kernel.c.tokens import is_name, tokenize
from livesmith_kernel.line_code import evidence_instructions
from livesmith_kernel.line_code.compiled_lines import CompiledFunction
from livesmith_kernel.line_code.evidence_instructions import Witnesses
from livesmith_kernel.line_code.source_flow import HEAD, SourceFlow
from livesmith_kernel.line_code.walk import Walk

_VARIABLE = re.compile(r"(?!(?:if|while|switch|sizeof|true|false)$)[a-z_]\w*")


class Copy(NamedTuple):
    function: CompiledFunction
    walk: Walk


class SourceCode:
    def __init__(
        self, flow: SourceFlow, bare: Sequence[str], copies: Sequence[Copy], *, has_more: bool
    ) -> None:
        """`bare` is the file's lines without comments. `has_more`: some copy was not placed."""
        self._flow, self._bare, self._copies, self._has_more = flow, bare, copies, has_more
        # The statements that DWARF knows of.
        self._seen = {node for _, walk in copies for node in (*walk.own, *walk.marks)}

    def of_line(self, line: int) -> Code | None:
        node = self._flow.node_at.get(line, HEAD)
        if node == HEAD:
            return Code()
        if not self._has_code(node):
            return None if self._has_more else Code()
        if self._is_optional(node, line):
            return self._of_operand(node, line)
        starts, partial = self._witnessed(evidence_instructions.of_statement, node)
        return _code([*self._own([node]), *starts], starts, partial) if starts else None

    def of_branch(self, check: int) -> Code:
        spans, partial = self._witnessed(evidence_instructions.of_branch, check)
        return _code(spans, (), partial) if spans else Code()

    def of_function(self) -> Code:
        starts, partial = self._witnessed(evidence_instructions.of_function, HEAD)
        if not starts:
            return Code(partial=partial)
        return _code([*self._own(self._seen), *starts], starts, partial)

    def _own(self, nodes: Iterable[int]) -> list[Span]:
        return [
            function.span(sign.instruction)
            for node in nodes
            for function, walk in self._copies
            for sign in walk.own.get(node, ())
        ]

    def _witnessed(
        self, find: Callable[[Walk, int], Witnesses], node: int
    ) -> tuple[list[Span], bool]:
        """The witnesses in all copies, and whether they are partial."""
        spans, partial = list[Span](), self._has_more
        for function, walk in self._copies:
            found, complete = find(walk, node)
            spans += map(function.span, found)
            partial |= not complete
        return spans, partial

    def _has_code(self, node: int) -> bool:
        """Also where gcc has given that code to another statement."""
        flow, walks = self._flow, [copy.walk for copy in self._copies]
        if any(node in walk.own for walk in walks):
            return True
        if flow.only_jumps(node) or self._is_left_out(node):
            return False
        if flow.forks(node) or flow.word(node) == "return":
            return not self._is_constant(node)
        if is_declaration(flow.statements[node]) and not flow.callees(node):
            return False
        # With a mark and no instruction, it needed none. With neither, it was merged with another.
        return node not in self._seen

    def _is_constant(self, node: int) -> bool:
        tokens = self._flow.tokens(node)
        return self._flow.forks(node) and not any(map(_VARIABLE.fullmatch, tokens))

    def _is_left_out(self, node: int) -> bool:
        """By the preprocessor, or by a condition such as IS_ENABLED()."""
        statement = self._flow.statements[node]
        seen = [self._flow.statements[other] for other in self._seen]
        constants = (n for n in statement.path if n > 0 and self._is_constant(n))
        return (
            not seen
            or any(all(n not in s.conditionals for s in seen) for n in statement.conditionals)
            or any(all(n not in s.path for s in seen) for n in constants)
        )

    def _is_optional(self, node: int, line: int) -> bool:
        """Whether the statement can run without this line of it."""
        top = self._flow.lines(node)[0]
        if line <= top:
            return False
        before, first = self._tokens(top, line), self._tokens(line, line + 1)[:1]
        skipped = [False]  # for each open bracket
        for previous, token in zip(["", *before], before + first, strict=False):
            if token in ("(", "[", "{"):
                skipped.append(False)
            elif token in (")", "]", "}") and len(skipped) > 1:
                skipped.pop()
            elif token in ("&&", "||", "?", ";", ","):
                skipped[-1] = token != ","
            elif previous == ")" and is_name(token) and len(skipped) == 1 and "=" not in before:
                return True  # the body of a macro that may be a loop
        has_step = self._flow.is_loop(node) and self._flow.word(node) != "while"
        return any(skipped) or has_step or any(token[0] == "#" for token in before)

    def _of_operand(self, node: int, line: int) -> Code | None:
        """gcc marks no operand, and may give its test the line of another."""
        spans = [
            function.span(sign.instruction)
            for function, walk in self._copies
            for sign in walk.own.get(node, ())
            if sign.line == line and sign in walk.certain
        ]
        if (way := self._way_after_all(node, line)) is not None:
            spans += self._witnessed(evidence_instructions.of_statement, way)[0]
        return _code(spans, (), partial=True) if spans else None

    def _way_after_all(self, node: int, line: int) -> int | None:
        """A statement that runs only if an `if` has evaluated the operand that begins this line."""
        flow, before = self._flow, self._tokens(self._flow.lines(node)[0], line)
        tokens, depth = flow.tokens(node)[2:-1], 1
        if tokens[:1] in (("likely",), ("unlikely",)) and len(unnested(tokens)) == 3:
            tokens, depth = tokens[2:-1], 2
        joints = {"&&", "||", "?", ","}.intersection(unnested(tokens))
        if flow.word(node) != "if" or before.count("(") - before.count(")") != depth:
            return None
        if joints not in ({"&&"}, {"||"}) or any(token[0] == "#" for token in tokens):
            return None
        way = flow.successors[node][joints == {"||"}]
        return way if way != flow.exit and flow.only_way_in(way) == node else None

    def _tokens(self, first: int, end: int) -> list[str]:
        return [token for token, _ in tokenize("\n".join(self._bare[first - 1 : end - 1]))]


def _code(instructions: Iterable[Span], starts: Iterable[Span], partial: bool) -> Code:
    joined: list[tuple[str, int, int]] = []
    for section, start, end in sorted({(s.section, s.start, s.end) for s in instructions}):
        if joined and joined[-1][0] == section and joined[-1][2] == start:
            start = joined.pop()[1]
        joined.append((section, start, end))
    return Code(
        instructions=tuple(Span(section=name, start=a, end=b) for name, a, b in joined),
        statement_starts=tuple(sorted(set(starts), key=lambda span: (span.section, span.start))),
        partial=partial,
    )
