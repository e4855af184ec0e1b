"""The order in which the statements of one C function can run, from its text alone."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise

from livesmith_kernel.csource import KEYWORD, is_name
from livesmith_kernel.statements import Form, Statement, declarators, statements

JUMPS = ("return", "goto", "break", "continue")
_ENDLESS = re.compile(r"while \( (1|true) \)|for \(.*; ;.*")


def members(nodes: int) -> Iterator[int]:
    """Sets of nodes are the bits of a number."""
    while nodes:
        yield (lowest := nodes & -nodes).bit_length() - 1
        nodes ^= lowest


class SourceFlow:
    """A node is the index of a statement. 0 is the function's head, and `exit` follows the last.

    Control flow that a macro hides is not seen, but for the loops that statements.py knows.
    """

    def __init__(self, text: str, first_line: int) -> None:
        self.statements: Sequence[Statement] = statements(text)
        self._above = first_line - 1
        self.exit = len(self.statements)
        self._children: dict[int, list[int]] = defaultdict(list)
        for node, statement in enumerate(self.statements):
            if node and statement.form is not Form.DIRECTIVE:
                self._children[max(statement.path[-1:] or [0])].append(node)
        self._labels = {
            s.tokens[0]: node for node, s in enumerate(self.statements) if s.form is Form.LABEL
        }
        # Of an `if`, the first is where it leads if its condition holds.
        self.successors: list[list[int]] = [[] for _ in range(self.exit + 1)]
        self.successors[0] = [self._link(0, self.exit, self.exit, self.exit)]

    def tokens(self, node: int) -> tuple[str, ...]:
        return self.statements[node].tokens if node < self.exit else ("",)

    def word(self, node: int) -> str:
        return self.tokens(node)[0]

    def lines(self, node: int) -> range:
        statement = self.statements[node]
        return range(statement.first_line + self._above, statement.last_line + self._above + 1)

    def _link(self, owner: int, after: int, broken: int, continued: int) -> int:
        """Link the statements that `owner` governs, and give the first that runs."""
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
                ways = [n for n in self._children[node] if self.word(n) in ("case", "default")]
                ways += [following] * ("default" not in map(self.word, ways))
            elif word == "do":
                ways = [self._link(node, following, beyond, following)]
                self.successors[following] = [ways[0], beyond]
            elif statement.form is Form.LOOP:
                ways = [self._link(node, node, following, node)]
                ways += [following] * (not _ENDLESS.fullmatch(" ".join(statement.tokens)))
            elif word in JUMPS:
                label = self._labels.get(statement.tokens[-1], self.exit)
                ways = [
                    {"goto": label, "break": broken, "continue": continued}.get(word, self.exit)
                ]
                ways += [following] * bool(statement.conditionals)  # it may not be compiled
            else:
                ways = [self._link(node, following, broken, continued)]
            self.successors[node] = ways
            following, otherwise, beyond = node, None, following
        return following

    def forks(self, node: int) -> bool:
        return len(self.successors[node]) > 1

    def is_silent(self, node: int) -> bool:
        """It never has code, whatever DWARF says of its line."""
        statement = self.statements[node]
        if statement.form in (Form.LABEL, Form.DIRECTIVE) or statement.tokens[0] in ("else", "do"):
            return True
        return bool(declarators(statement)) and not {"=", "(", "["} & {*statement.tokens}

    @cached_property
    def node_at(self) -> dict[int, int]:
        """By line. Of several statements on one line, the first stands for all."""
        found: dict[int, int] = {}
        for node in range(1, self.exit):
            if not self.is_silent(node):
                # The values of an initialiser belong to the statement that has the brace.
                opened = (n for n in self.statements[node].path if n > 0)
                whole = next((n for n in opened if self._is_initialiser(n)), node)
                for line in self.lines(node):
                    found.setdefault(line, whole)
        body = self.lines(1)[0] if self.exit > 1 else self.lines(0)[-1] + 2
        return dict.fromkeys(range(self._above + 1, max(body, self.lines(0)[-1] + 1)), 0) | found

    def _is_initialiser(self, node: int) -> bool:
        statement = self.statements[node]
        return (
            statement.form is Form.OPENING
            and "=" in statement.tokens
            and statement.tokens[-1] in "=)"
        )

    def reached(self, starts: Sequence[int], passable: int = -1) -> int:
        """These nodes, and all that they lead to by way of passable ones."""
        found, pending = 0, list(starts)
        while pending:
            if not found >> (node := pending.pop()) & 1:
                found |= 1 << node
                if passable >> node & 1:
                    pending += self.successors[node]
        return found

    @cached_property
    def later(self) -> list[int]:
        """For each node, those that may run after it."""
        return self._closure(backwards=True)

    @cached_property
    def further(self) -> list[int]:
        """As `later`, without going round a loop."""
        return self._closure(backwards=False)

    def _closure(self, *, backwards: bool) -> list[int]:
        found, changed = [0] * (self.exit + 1), True
        while changed:
            changed = False
            for node in reversed(range(self.exit)):
                total = 0
                for to in self.successors[node]:
                    if backwards or to > node:
                        total |= 1 << to | found[to]
                changed |= total != found[node]
                found[node] = total
        return found

    @cached_property
    def inevitable(self) -> list[int]:
        """For each node, itself and those that run on every way from it to the exit."""
        leaves = [bool(later >> self.exit & 1) for later in self.later]
        found = [-1 if leaves[node] else 1 << node for node in range(self.exit + 1)]
        changed = True
        while changed:
            changed = False
            for node in filter(leaves.__getitem__, reversed(range(self.exit))):
                common = -1
                for to in self.successors[node]:
                    common &= found[to]
                changed |= common | 1 << node != found[node]
                found[node] = common | 1 << node
        return found

    @cached_property
    def predecessors(self) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in self.successors]
        for node, ways in enumerate(self.successors):
            for to in ways:
                found[to].append(node)
        return found

    def straight(self, node: int) -> list[int]:
        """From this node to the first that forks, or to the exit."""
        found = [node]
        while len(ways := self.successors[found[-1]]) == 1 and ways[0] not in found:
            found.append(ways[0])
        return found

    def guarded_by(self, check: int) -> int:
        """The statements under an `if` that run only when its condition holds."""
        inside = sum(1 << n for n, s in enumerate(self.statements) if check in s.path)
        otherwise = self.reached([0, self.successors[check][1]], passable=~(1 << check))
        return inside & ~otherwise

    def check_before(self, node: int) -> int | None:
        """The `if` whose branch begins with this statement, unless there is another way to it."""
        above, *others = self.predecessors[node] or [0]
        is_first = self.word(above) == "if" and self.successors[above][0] == node
        return above if is_first and not others else None

    def only_jumps(self, node: int) -> bool:
        return self.word(node) in JUMPS and (
            self.word(node) != "return" or len(self.tokens(node)) == 1
        )

    def rejects(self, check: int) -> bool:
        """Whether the branch of an `if` ends by leaving."""
        return any(self.word(node) in JUMPS for node in self._children[check][-1:])

    def may_call(self, node: int) -> bool:
        tokens = self.statements[node].tokens
        return any(
            b == "(" and is_name(a) and not KEYWORD.fullmatch(a) for a, b in pairwise(tokens)
        )
