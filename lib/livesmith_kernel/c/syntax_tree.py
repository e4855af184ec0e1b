"""A function, type or table as a tree of statements, in a form that is fit to compare."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from livesmith_kernel.c import conditions
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.scope import parameters
from livesmith_kernel.c.statements import (
    Declarator,
    Form,
    Statement,
    declarators,
    spelled,
    statements,
)
from livesmith_kernel.c.tokens import LITERAL, Tokens, blank_comments

EXITS = ("return", "goto", "break", "continue")
# Stands for the head that an entry of a table, as in `{ 1, 2 },`, does not have.
ENTRY = "@"
_ENTRY = re.compile(rf"({LITERAL})|((?:(?<=[{{,])|\A\s*\t)\s*)\{{")
_OTHER_DECLARATIONS = {"static", "extern", "__free", "typedef", "asm"}


@dataclass(eq=False)
class Node:
    """One statement. `int n = 0, i;` is three: two that declare, and `n = 0`."""

    form: Form
    tokens: Tokens
    # The condition, loop or opening that governs it. An `else` has the parent of its `if`.
    parent: "Node | None" = field(default=None, repr=False)
    # The column at which its line begins, if it was read from text as people wrote it.
    indent: int = 0
    # The local variable that it declares, and does nothing more with.
    declares: str | None = None
    # It is the initial value in a declaration.
    initialises: bool = False
    # The text that it was read from begins or ends inside it.
    cut: bool = False
    in_bare_block: bool = False
    # The lines that it stands on, counted from 1 in the text that it was read from.
    lines: range = range(0)

    def __str__(self) -> str:
        text = "{ ... }" if self.tokens == (ENTRY,) else spelled(self.tokens)
        return f"`{text}`" if len(text) <= 160 else f"`{text[:150].rpartition(' ')[0]} ...`"

    @property
    def key(self) -> Tokens:
        """Equal for statements that mean exactly the same."""
        return _key(self.tokens)

    @property
    def is_check(self) -> bool:
        return self.tokens[0] == "if"

    @property
    def is_exit(self) -> bool:
        return self.tokens[0] in EXITS

    @property
    def ancestors(self) -> Iterator["Node"]:
        """Innermost first."""
        node = self.parent
        while node:
            yield node
            node = node.parent

    def is_within(self, other: "Node") -> bool:
        return self is other or other in self.ancestors


@lru_cache(maxsize=2**14)
def _key(tokens: Tokens) -> Tokens:
    if tokens[0] in ("if", "while") and tokens[-1] == ")":
        return (tokens[0], "(", *conditions.normal(tokens[1:]), ")")
    return tokens


def nodes_of(text: str, *, is_code: bool) -> list[Node]:
    """In the order of the text, which may be a fragment. `is_code` is false for a type or a table.

    A block that opened above the text is a parent that is not among the nodes.
    """
    if not is_code:
        text = _ENTRY.sub(lambda m: m[1] or f"{m[2]}{ENTRY} {{", blank_comments(text))
    lines, found = text.split("\n"), statements(text)
    heads: dict[int, Node] = {}
    nodes: list[Node] = []
    for index, statement in enumerate(found):
        parent = None
        for at in statement.path:
            if at not in heads:
                heads[at] = Node(Form.OPENING, ("{",), parent)
            parent = heads[at]
        line = lines[min(statement.first_line, len(lines)) - 1].expandtabs()
        indent = len(line) - len(line.lstrip())
        whole = Node(statement.form, statement.tokens, parent, indent, cut=statement.cut)
        whole.in_bare_block, heads[index] = statement.in_bare_block, whole
        whole.lines = range(statement.first_line, statement.last_line + 1)
        nodes += (is_code and _declarations(statement, whole)) or [whole]
    return nodes


def _declarations(statement: Statement, whole: Node) -> list[Node]:
    """An array's value is no assignment, and a static variable's is not given at this place."""
    declared = declarators(statement)
    is_plain = all(not {"(", ")"} & {*d.type} for d in declared.values())
    if statement.cut or not is_plain or _OTHER_DECLARATIONS & {*statement.tokens}:
        return []
    if any(d.value and "[" in d.type for d in declared.values()):
        return []
    found = []
    for name, (kind, value) in ((name, (d.type, d.value)) for name, d in declared.items()):
        at = kind.index("[") if "[" in kind else len(kind)
        tokens = (*kind[:at], name, *kind[at:])
        found.append(replace(whole, tokens=tokens, declares=name))
        if value:
            found.append(replace(whole, tokens=(name, "=", *value), initialises=True))
    written = statement.tokens.count(",") - sum(node.tokens.count(",") for node in found)
    return found if written == len(declared) - 1 else []


def parameters_of(head: Tokens, name: str) -> dict[str, Declarator]:
    listed = parameters(Item(Kind.FUNCTION, name, 0, 0, head)) or ()
    each = (declarators(Statement(Form.SIMPLE, tokens, 0, 0)) for tokens in listed)
    return {name: declarator for found in each for name, declarator in found.items()}


def variables_of(nodes: Sequence[Node], name: str) -> dict[str, Tokens]:
    """The type of each parameter and local variable of a function."""
    found: dict[str, Tokens] = {}
    for node in nodes:
        listed: Mapping[str, Declarator] = {}
        if node.form is Form.OPENING and not node.parent and name in node.tokens:
            listed = parameters_of(node.tokens, name)
        elif node.form is Form.SIMPLE or (node.form is Form.OPENING and "=" in node.tokens):
            listed = declarators(Statement(Form.SIMPLE, node.tokens, 0, 0))
        found |= {k: d.type for k, d in listed.items() if k not in found}
    return found
