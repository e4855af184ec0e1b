"""The `Code` of the lines of one source function, from every compiled function that holds it."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from livesmith_contracts.exercise import Code, Span
from livesmith_kernel.csource import tokenize
from livesmith_kernel.line_code import witnesses
from livesmith_kernel.line_code.compiled_lines import CompiledFunction
from livesmith_kernel.line_code.source_flow import SourceFlow
from livesmith_kernel.line_code.walk import HEAD, Walk, is_call
from livesmith_kernel.statements import Form, is_declaration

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

    def of_line(self, line: int) -> Code | None:
        node = self._flow.node_at.get(line)
        if not node:
            return Code()
        if not self._has_code(node):
            return None if self._has_more else Code()
        if self._is_optional(node, line):
            return self._of_operand(node, line)
        own: list[Span] = []
        starts: list[Span] = []
        partial = self._has_more
        for function, walk in self._copies:
            found, complete = witnesses.of_statement(walk, node)
            own += (function.span(sign.instruction) for sign in walk.own.get(node, ()))
            starts += map(function.span, found.values())
            partial |= not complete and bool(found or node in walk.own or walk.marked >> node & 1)
        return _code([*own, *starts], starts, partial) if starts else None

    def _has_code(self, node: int) -> bool:
        """Also where gcc has given that code to another statement."""
        flow, walks = self._flow, [copy.walk for copy in self._copies]
        if any(node in walk.own for walk in walks):
            return True
        statement = flow.statements[node]
        if flow.only_jumps(node) or self._is_left_out(node):
            return False
        if flow.forks(node) or flow.word(node) == "return":
            return not self._is_constant(node)
        if is_declaration(statement) and not flow.may_call(node):
            return False
        marked = [walk for walk in walks if walk.marked >> node & 1]
        return not marked or (flow.may_call(node) and any(node in walk.lossy for walk in marked))

    def _is_constant(self, node: int) -> bool:
        tokens = self._flow.tokens(node)
        return self._flow.forks(node) and not any(map(_VARIABLE.fullmatch, tokens))

    def _is_left_out(self, node: int) -> bool:
        """By the preprocessor, or by a condition such as IS_ENABLED()."""
        statements, statement = self._flow.statements, self._flow.statements[node]
        seen = [
            other
            for index, other in enumerate(statements)
            if any(index in walk.own or walk.marked >> index & 1 for _, walk in self._copies)
        ]
        constants = (n for n in statement.path if n > 0 and self._is_constant(n))
        return (
            not seen
            or any(all(n not in s.conditionals for s in seen) for n in statement.conditionals)
            or any(all(n not in s.path for s in seen) for n in constants)
        )

    def _is_optional(self, node: int, line: int) -> bool:
        """Whether the statement can run without this line of it."""
        lines = self._flow.lines(node)
        if line <= lines[0]:
            return False
        before = [token for token, _ in tokenize("\n".join(self._bare[lines[0] - 1 : line - 1]))]
        first = [token for token, _ in tokenize(self._bare[line - 1])][:1]
        skipped = [False]  # for each open bracket
        for token in before + first:
            if token in ("(", "[", "{"):
                skipped.append(False)
            elif token in (")", "]", "}") and len(skipped) > 1:
                skipped.pop()
            elif token in ("&&", "||", "?", ";", ","):
                skipped[-1] = token != ","
        is_loop = self._flow.statements[node].form is Form.LOOP and self._flow.word(node) != "while"
        return any(skipped) or is_loop or any(t[0] == "#" for t in before)

    def _of_operand(self, node: int, line: int) -> Code | None:
        # gcc gives the test of `a ? b : c` the line of its colon.
        only_calls = "?" in self._flow.tokens(node)
        spans, partial = [], self._has_more or only_calls
        for function, walk in self._copies:
            for sign in walk.own.get(node, ()):
                if sign.line != line:
                    continue
                if sign in walk.believed and (is_call(sign.instruction) or not only_calls):
                    spans.append(function.span(sign.instruction))
                else:
                    partial = True
        return _code(spans, (), partial) if spans else None

    def of_branch(self, check: int) -> Code:
        spans, partial = list[Span](), self._has_more
        for function, walk in self._copies:
            found, complete = witnesses.of_branch(walk, check)
            spans += map(function.span, found.values())
            partial |= not complete and bool(found or check in walk.own or walk.marked >> check & 1)
        return _code(spans, (), partial) if spans else Code()

    def of_function(self) -> Code:
        own: list[Span] = []
        starts: list[Span] = []
        partial = self._has_more
        for function, walk in self._copies:
            own += (
                function.span(sign.instruction) for signs in walk.own.values() for sign in signs
            )
            if not walk.inlined:
                starts.append(function.span(function.blocks[0].instructions[0]))
                continue
            found, complete = witnesses.of_statement(walk, HEAD)
            if not complete:
                found = {
                    b: sign.instruction for seen in walk.witnesses.values() for b, sign in seen
                }
            starts += map(function.span, found.values())
            partial |= not complete
        return _code([*own, *starts], starts, partial) if starts else Code(partial=partial)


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
