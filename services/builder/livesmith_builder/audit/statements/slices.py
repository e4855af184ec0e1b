"""How each value of one call is computed, with the helpers that the patch changes opened up.

A value's slice is every operation that it depends on. Slices are named without variables or line
numbers, so two builds compute a value in the same way exactly if its two slices are equal.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property

from livesmith_builder.audit.statements.assembly import assembly
from livesmith_builder.audit.statements.branches import Branches, Edge, phi_arms
from livesmith_builder.audit.statements.callees import Callees, is_copy, is_named
from livesmith_builder.audit.statements.embedded import Embeddings
from livesmith_builder.audit.statements.making import Making
from livesmith_builder.audit.statements.memory import Memory
from livesmith_builder.audit.statements.nodes import Guard, Node
from livesmith_builder.audit.values import SSA_NAME, Body, Place, Program
from livesmith_kernel.binary.compiled import Compiled
from livesmith_kernel.binary.gimple import STRING, Statement
from livesmith_kernel.c.line_numbers import LineMap

MAX_FRAMES = 2000
_LINES_OF_A_CALL = 16
_CAST = re.compile(r"\(([^&]*?)\) (\S+)")
_BIT_FIELD = re.compile(r"BIT_FIELD_REF <(.+), \d+, \d+>")
_ZERO = ("0", "0B", "{}", '""')


def _is_a_line(value: str, statement: Statement, lines: LineMap) -> bool:
    """Whether it is __LINE__, which in a call of several lines may be any of them."""
    names_its_place = "&__func__" in statement.arguments or '.c"' in statement.text
    slack = _LINES_OF_A_CALL if names_its_place else 0
    line = lines.line(statement.file, int(value)) if value.isdigit() else None
    return (
        line is not None and int(value) > _LINES_OF_A_CALL and abs(line - statement.line) <= slack
    )


class TooManyCallsError(Exception):
    """The changed helpers call each other in more ways than are followed."""


class Build:
    """The original or the patched code, and which of its functions and tables the patch changes."""

    def __init__(
        self,
        program: Program,
        embeddings: Embeddings,
        opened: Collection[str],
        tables: Collection[str] = (),
        renamed: Mapping[str, str] | None = None,
    ) -> None:
        self.program, self.opened, self.tables = program, opened, tables
        self._embeddings, self._renamed = embeddings, renamed or {}
        self.callees = Callees(program)
        self.frames = 0
        self._branches: dict[Body, Branches] = {}

    def key(self, place: Place) -> str:
        """With a renamed member under its old name."""
        return self._embeddings.key(self._renamed.get(place.key, place.key))

    def branches(self, body: Body) -> Branches:
        if body not in self._branches:
            self._branches[body] = Branches(body)
        return self._branches[body]


class Frame:
    """One function, as it is called from one place."""

    def __init__(
        self,
        build: Build,
        unit: Compiled,
        body: Body,
        caller: "tuple[Frame, Statement] | None" = None,
    ) -> None:
        self.build, self.unit, self.body, self.caller = build, unit, body, caller
        self.branches = build.branches(body)
        self.memory, self.making = Memory(self), Making(body)
        self.path: tuple[str, ...] = (*(caller[0].path if caller else ()), body.name)
        self.frames: list[Frame] = caller[0].frames if caller else []
        self.frames.append(self)
        build.frames += 1
        if build.frames > MAX_FRAMES:
            raise TooManyCallsError(self.path[0])
        self._nodes: dict[str, Node] = {}
        self._tests: dict[Edge, Node] = {}
        self._unlinked: list[tuple[Node, Iterable[tuple[Node, ...]]]] = (
            caller[0]._unlinked if caller else []
        )
        self._resolving: set[str] = set()
        self.opened = {
            id(call): Frame(build, *found, (self, call))
            for call in body.statements
            if call.callee in build.opened and call.callee not in self.path
            if (found := build.program.find(unit, call.callee))
        }

    def node(self, label: str, statement: Statement, values: Iterable[str]) -> Node:
        """An operation on these values, with its whole slice."""
        return self._linked(self._operation(label, statement, self._operands(statement, values)))

    def result(self) -> Node:
        returns = [s for s in self.body.statements if s.text.startswith("return") and s.value]
        return self._linked(
            self._choice("result", None, ((self._value(s.value),) for s in returns))
        )

    def followed_pointers(self) -> Iterator[Node]:
        """The pointers that it reads from memory to get at a member, which no slice has."""
        for statement in (s for s in self.body.statements if not self.on_error_path(s)):
            for text in filter(None, (statement.target, statement.value.removeprefix("&"))):
                place = self.body.place(text)
                if place and place.pointer and self.body.loaded(place.pointer):
                    yield self._linked(self._value(place.pointer))

    def guards(self, statement: Statement) -> list[Guard]:
        edges = self.branches.deciding(self.branches.block_of[id(statement)])
        found = [self.guard(edge) for edge in sorted(edges)]
        return found + (self.caller[0].guards(self.caller[1]) if self.caller else [])

    def guard(self, edge: Edge) -> Guard:
        holds = self.branches.condition(edge)[1]
        return Guard(self._linked(self._test(edge)), holds, self.branches.is_check(edge.block))

    def calls_to(self, statement: Statement) -> list[tuple["Frame", Statement]]:
        """The call in each frame from the outermost down, and last the statement itself."""
        return [
            *(self.caller[0].calls_to(self.caller[1]) if self.caller else ()),
            (self, statement),
        ]

    def on_error_path(self, statement: Statement) -> bool:
        own = self.branches.on_error_path(self.branches.block_of[id(statement)])
        return own or bool(self.caller and self.caller[0].on_error_path(self.caller[1]))

    def argument(self, value: str) -> "tuple[Frame, str] | None":
        index = self.body.parameter_index(value)
        if index is None or self.caller is None or index >= len(self.caller[1].arguments):
            return None
        return self.caller[0], self.caller[1].arguments[index]

    def _linked(self, node: Node) -> Node:
        """Operands are filled in afterwards, since a loop makes a value depend on itself."""
        while self._unlinked:
            pending, groups = self._unlinked.pop()
            pending.operands = list(groups)
        return node

    def _operation(
        self,
        label: str,
        statement: Statement | None,
        operands: Iterable[Node],
        reads: Iterable[str] = (),
    ) -> Node:
        node = Node(label, self, statement, frozenset(reads))
        self._unlinked.append((node, (tuple(operands) for _ in range(1))))
        return node

    def _choice(
        self, label: str, statement: Statement | None, arms: Iterable[tuple[Node, ...]]
    ) -> Node:
        node = Node(label, self, statement)
        self._unlinked.append((node, arms))
        return node

    def _operands(self, statement: Statement, values: Iterable[str]) -> Iterator[Node]:
        lines = self.unit.lines
        return (self._value(value) for value in values if not _is_a_line(value, statement, lines))

    def _value(self, text: str) -> Node:
        if text not in self._nodes:
            if text in self._resolving:
                return Node("loop")
            self._resolving.add(text)
            self._nodes[text] = self._define(text)
            self._resolving.discard(text)
        return self._nodes[text]

    def _define(self, text: str) -> Node:
        if given := self.argument(text):
            return given[0]._value(given[1])
        if (index := self.body.parameter_index(text)) is not None:
            return Node(f"parameter {index}", is_number=not self.body.is_pointer(text))
        if source := self._from_assembly.get(text):
            code = assembly(source)
            label = f"output {code.outputs.index(text)} of {code.template}"
            return self._operation(label, source, map(self._value, code.inputs))
        if (statement := self.body.definition(text)) is None:
            return Node("unset") if self.body.is_value(text) else self._expression(text, None)
        if statement.callee:
            return self._call(statement)
        if statement.value.startswith("PHI <"):
            return self._phi(statement)
        cast = _CAST.fullmatch(statement.value)
        if cast and ("*" in cast[1] or self.body.type_of(text) == self.body.type_of(cast[2])):
            return self._value(cast[2])
        if _is_a_line(statement.value, statement, self.unit.lines):
            return Node("__LINE__")
        if self.body.is_value(statement.value):
            return self._value(statement.value)
        return self._expression(statement.value, statement)

    @cached_property
    def _from_assembly(self) -> dict[str, Statement]:
        statements = (statement for statement in self.body.statements if statement.is_asm)
        return {v: s for s in statements for v in assembly(s).outputs if SSA_NAME.fullmatch(v)}

    def _expression(self, text: str, statement: Statement | None) -> Node:
        if re.search(STRING, text):
            return Node(re.sub(STRING, "string", text))
        bare = text.removeprefix("&")
        field_read = _BIT_FIELD.fullmatch(text)
        place = self.body.place(field_read[1] if field_read else bare)
        if place is None:
            label = SSA_NAME.sub("_", text)
            return self._operation(label, statement, map(self._value, SSA_NAME.findall(text)))
        local = (self, place.local) if place.local else self.memory.local_behind(place.pointer)
        chosen = map(self._value, self.choosing(bare, place))
        if local:
            stored = local[0]._stored(local[1], place.key if place.local else "")
            return self._operation("local", statement, (*chosen, stored)) if "[" in bare else stored
        bits = text.partition(",")[2] if field_read else ""
        label = f"{'&' * (bare != text)}{self.build.key(place)}{bits}"
        changed = bare == text and re.split(r"[.\[]", place.key)[0] in self.build.tables
        reads = self.memory.of_place(place) if bare == text else ()
        return self._operation(label + " as patched" * changed, statement, chosen, reads)

    def choosing(self, text: str, place: Place) -> list[str]:
        """The values that say where a place is. A struct's member is known by its name alone."""
        names = SSA_NAME.findall(text)
        if text.startswith(("MEM", "*")) and names and self.body.addressed(names[0]):
            inner = self.body.origin(names[0])[0]
            names = [*SSA_NAME.findall(inner), *names[1:]]
        return [name for name in names if not (is_named(place) and name == place.pointer)]

    def _call(self, call: Statement) -> Node:
        if call.callee == "__builtin_expect":
            return self._value(call.arguments[0])
        if inner := self.opened.get(id(call)):
            returns = [s for s in inner.body.statements if s.text.startswith("return") and s.value]
            if len(returns) == 1:
                return inner._value(returns[0].value)
            return inner._choice("result", None, ((inner._value(s.value),) for s in returns))
        places = (self.body.addressed(argument) for argument in call.arguments)
        reads = {key for place in places if place for key in self.memory.of_place(place)}
        footprint = self.build.callees.of(self.unit, self.body, call)
        reads |= footprint.reads if footprint.is_pure else set()
        indirect = self.body.is_value(call.callee)
        values = (*[call.callee] * indirect, *call.arguments)
        label = "(*)()" if indirect else f"{call.callee}()"
        return self._operation(label, call, self._operands(call, values), reads)

    def _phi(self, statement: Statement) -> Node:
        """A new way to fail is no new value, so errors are left out, and the checks for them."""
        block, branches = self.branches.block_of[id(statement)], self.branches
        arms = [
            (value, source)
            for value, source in phi_arms(statement.value)
            if not branches.is_error(value)
            if not (self.body.origin(value)[0] == "0B" and self._failed(source, block))
        ]
        if len({self.body.origin(value)[0] for value, _ in arms}) == 1:
            return self._value(arms[0][0])

        def choices() -> Iterator[tuple[Node, ...]]:
            for loops in (False, True):
                group = [a for a in arms if (a[1] in branches.reachable(block)) is loops]
                ways = branches.telling_apart([source for _, source in group], block)
                for (value, _), way in zip(group, ways, strict=True):
                    tests = (self._test(e) for e in sorted(way) if not branches.is_check(e.block))
                    yield self._value(value), self._choice("if", None, ((t,) for t in tests))

        return self._choice("choice", statement, choices())

    def _failed(self, source: int, block: int) -> bool:
        branches = self.branches
        forks = len(branches.blocks[source].successors) > 1
        return branches.on_error_path(source) or (forks and branches.fails(Edge(source, block)))

    def _test(self, edge: Edge) -> Node:
        if edge not in self._tests:
            test = self.branches.test_of(edge)
            tested, holds = self.branches.condition(edge)
            if test.text.startswith("if "):
                label = f"if {holds}"
            else:
                labels = self.body.function.code.labels
                cases = re.findall(r"(default|case [^:]+): (<L\d+>|\w+)", test.text)
                label = repr([case for case, to in cases if labels.get(to) == edge.to] or holds)
            operands = (self._value(each) for each in [tested] if each)
            self._tests[edge] = self._operation(label, test, operands)
        return self._tests[edge]

    def _stored(self, local: str, key: str) -> Node:
        """All that is put into a variable on the stack, but for zeroes."""
        name = f"{local} holds {key}"
        if name not in self._nodes:
            self._nodes[name] = self._choice("stored", None, self._writes_to(local, key))
        return self._nodes[name]

    def _writes_to(self, local: str, key: str) -> Iterator[tuple[Node, ...]]:
        for frame in self.frames:
            body = frame.body
            for statement in body.statements if frame.path[: len(self.path)] == self.path else ():
                place = body.place(statement.target) if statement.target else None
                if place and frame._is_in(place, self, local):
                    overlaps = not place.local or key.startswith(place.key) or key in place.key
                    if overlaps and statement.callee:
                        yield (frame._call(statement),)
                    elif overlaps and body.origin(statement.value)[0] not in _ZERO:
                        yield (frame._value(statement.value),)
                elif statement.callee and frame._fills(statement, self, local):
                    yield (frame._call(statement),)

    def _is_in(self, place: Place, home: "Frame", local: str) -> bool:
        found = (self, place.local) if place.local else self.memory.local_behind(place.pointer)
        return found == (home, local)

    def _fills(self, call: Statement, home: "Frame", local: str) -> bool:
        given = call.arguments[:1] if is_copy(call.callee) else call.arguments
        pointers = (argument for argument in given if self.body.is_pointer(argument))
        if id(call) in self.opened or all(
            self.memory.local_behind(p) != (home, local) for p in pointers
        ):
            return False
        if call.callee.endswith("memset") and call.arguments[1] == "0":
            return False
        pure = self.build.callees.of(self.unit, self.body, call).is_pure
        return not pure or self.build.program.find(self.unit, call.callee) is None
