"""The order in which the statements of one C function can run, from its text alone."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from itertools import pairwise
from typing import TypeVar

from livesmith_kernel.c.statements import Form, Statement, declarators, statements
from livesmith_kernel.c.tokens import KEYWORD, is_name

T = TypeVar("T")
HEAD = 0
_JUMPS = ("return", "goto", "break", "continue")
_ENDLESS = re.compile(r"while \( (1|true) \)|for \(.*; ;.*")


def reached(
    starts: Iterable[T], ways: Callable[[T], Iterable[T]], through: Callable[[T], bool]
) -> set[T]:
    """These nodes of a graph, and all that they lead to by way of those that let us `through`."""
    found, pending = set[T](), list(starts)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            if through(node):
                pending += ways(node)
    return found


class SourceFlow:
    """A node is the index of a statement. HEAD is the function's head, and `exit` follows the last.

    A jump that a macro hides is not seen.
    """

    def __init__(self, text: str, first_line: int) -> None:
        self.statements: Sequence[Statement] = statements(text)
        self.exit = len(self.statements)
        self._above = first_line - 1
        self._children: dict[int, list[int]] = defaultdict(list)
        for node, statement in enumerate(self.statements):
            if node != HEAD and statement.form is not Form.DIRECTIVE:
                self._children[max(statement.path[-1:] or [HEAD])].append(node)
        self._labels = {
            s.tokens[0]: node
            for node, s in enumerate(self.statements)
            if s.form is Form.LABEL and s.tokens[0] not in ("case", "default")
        }
        # Of an `if`, the first is where it leads if its condition holds.
        self.successors: list[list[int]] = [[] for _ in range(self.exit + 1)]
        self.successors[HEAD] = [self._link(HEAD, self.exit, self.exit, self.exit)]
        self.predecessors: list[list[int]] = [[] for _ in self.successors]
        for node, ways in enumerate(self.successors):
            for to in ways:
                self.predecessors[to].append(node)
        self.only_after = cache(self._only_after)
        self.bound_for = cache(self._bound_for)

    def _link(self, owner: int, after: int, broken: int, continued: int) -> int:
        """Link the statements that `owner` governs, last first, and give the first that runs."""
        following, otherwise, beyond = after, None, after
        for node in reversed(self._children[owner]):
            statement, word = self.statements[node], self.word(node)
            if word == "else":
                otherwise = self._link(node, following, broken, continued)
                continue
            if word == "if":
                then = self._link(node, following, broken, continued)
                ways = [then, following if otherwise is None else otherwise]
            elif word == "switch":
                self._link(node, following, following, continued)
                inside = (n for n, s in enumerate(self.statements) if self._switch_of(s) == node)
                ways = [n for n in inside if self.word(n) in ("case", "default")]
                ways += [following] * ("default" not in map(self.word, ways))
            elif word == "do":  # and `following` is its `while`
                ways = [self._link(node, following, beyond, following)]
                self.successors[following] = [ways[0], beyond]
            elif self.is_loop(node):
                ways = [self._link(node, node, following, node)]
                ways += [following] * (not _ENDLESS.fullmatch(" ".join(statement.tokens)))
            elif word in _JUMPS:
                label = self._labels.get(statement.tokens[-1], self.exit)
                targets = {"goto": label, "break": broken, "continue": continued}
                ways = [targets.get(word, self.exit)]
                ways += [following] * bool(statement.conditionals)  # it may not be compiled
            else:
                ways = [self._link(node, following, broken, continued)]
            self.successors[node] = ways
            following, otherwise, beyond = node, None, following
        return following

    def _switch_of(self, statement: Statement) -> int | None:
        return next((n for n in statement.path[::-1] if n > 0 and self.word(n) == "switch"), None)

    def tokens(self, node: int) -> tuple[str, ...]:
        return self.statements[node].tokens if node < self.exit else ("",)

    def word(self, node: int) -> str:
        return self.tokens(node)[0]

    def lines(self, node: int) -> range:
        statement = self.statements[node]
        return range(statement.first_line + self._above, statement.last_line + self._above + 1)

    @cached_property
    def node_at(self) -> dict[int, int]:
        """By line. Of several statements on one line, the first stands for all."""
        found: dict[int, int] = {}
        for node in range(1, self.exit):
            if not self._is_silent(node):
                # The values of an initialiser belong to the statement that has the brace.
                opened = (n for n in self.statements[node].path if n > 0)
                whole = next((n for n in opened if self._is_initialiser(n)), node)
                for line in self.lines(node):
                    found.setdefault(line, whole)
        return dict.fromkeys(self.lines(HEAD), HEAD) | found

    def _is_silent(self, node: int) -> bool:
        """It never has code, whatever DWARF says of its line."""
        statement = self.statements[node]
        if statement.form in (Form.LABEL, Form.DIRECTIVE) or self.word(node) in ("else", "do"):
            return True
        return bool(declarators(statement)) and not {"=", "(", "["} & {*statement.tokens}

    def _is_initialiser(self, node: int) -> bool:
        tokens = self.tokens(node)
        return self.statements[node].form is Form.OPENING and "=" in tokens and tokens[-1] in "=)"

    def is_loop(self, node: int) -> bool:
        """Any macro that opens a block is taken for one."""
        form = self.statements[node].form
        opens = form is Form.OPENING and node != HEAD and not self._is_initialiser(node)
        return form is Form.LOOP or (opens and self.tokens(node)[-1] == ")")

    def forks(self, node: int) -> bool:
        return len(self.successors[node]) > 1

    def only_jumps(self, node: int) -> bool:
        word = self.word(node)
        return word in _JUMPS and (word != "return" or len(self.tokens(node)) == 1)

    def callees(self, node: int) -> set[str]:
        """Functions and macros."""
        pairs = pairwise(self.tokens(node))
        return {a for a, b in pairs if b == "(" and is_name(a) and not KEYWORD.fullmatch(a)}

    def are_alike(self, one: int, other: int) -> bool:
        """So that gcc may keep one copy of the code for both."""
        calls_same = bool(self.callees(one) & self.callees(other))
        return calls_same or self.tokens(one) == self.tokens(other)

    def operands(self, node: int) -> int:
        """Of its condition."""
        return 1 + sum(token in ("&&", "||", "?") for token in self.tokens(node))

    def rejects(self, check: int) -> bool:
        """Whether the branch of an `if` ends by leaving."""
        return any(self.word(node) in _JUMPS for node in self._children[check][-1:])

    def onward(self, starts: Iterable[int], through: Callable[[int], bool]) -> set[int]:
        return reached(starts, self.successors.__getitem__, through)

    def backward(self, starts: Iterable[int], through: Callable[[int], bool]) -> set[int]:
        return reached(starts, self.predecessors.__getitem__, through)

    def _only_after(self, node: int) -> set[int]:
        """It, and the statements that cannot run unless it has. A macro may jump to any label."""
        entries = [HEAD, *self._labels.values()] if node != HEAD else []
        others = self.onward(entries, node.__ne__)
        return self.onward([node], lambda _: True) - others | {node}

    def _bound_for(self, node: int) -> set[int]:
        """The statements from which every way to the exit leads through this one."""
        if self.exit not in self.onward([node], lambda _: True):
            return set()
        return self.backward([node], lambda _: True) - self.backward([self.exit], node.__ne__)

    def only_way_in(self, node: int) -> int | None:
        """The statement that always comes just before this one."""
        above = self.predecessors[node]
        return above[0] if len(above) == 1 and node not in self._labels.values() else None
