"""How each value of one call is computed, with the helpers that the patch changes opened up.

A value's slice is every operation that it depends on. Slices are named without variables or line
numbers, so two builds compute a value in the same way exactly if its two slices are equal.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from livesmith_builder.audit.resources import is_part
from livesmith_builder.audit.statements.assembly import assembly
from livesmith_builder.audit.statements.branches import Branches, Edge, phi_arms
from livesmith_builder.audit.statements.callees import Callees, is_copy, is_named
from livesmith_builder.audit.statements.state import CALLERS_MEMORY, RAW_DATA, owner_of
from livesmith_builder.audit.values import SSA_NAME, Body, Place, Program
from livesmith_kernel.compiled import Compiled
from livesmith_kernel.gimple import STRING, Statement

# A name holds this many levels of operands, which tells `a - b` from `b - a`.
_NAME_DEPTH = 3
MAX_FRAMES = 2000
_LINES_OF_A_CALL = 16
# A function that fills this many members which it never reads is making the object.
_MEMBERS_OF_A_CONSTRUCTOR = 4
_CAST = re.compile(r"\(([^&]*?)\) (\S+)")
_BIT_FIELD = re.compile(r"BIT_FIELD_REF <(.+), \d+, \d+>")
_ZERO = ("0", "0B", "{}", '""')


def _is_a_line(value: str, statement: Statement) -> bool:
    """Whether it is __LINE__, which in a call of several lines may be any of them."""
    names_its_place = "&__func__" in statement.arguments or '.c"' in statement.text
    slack = _LINES_OF_A_CALL if names_its_place else 0
    return (
        value.isdigit()
        and int(value) > _LINES_OF_A_CALL
        and abs(int(value) - statement.line) <= slack
    )


class TooManyCallsError(Exception):
    """The changed helpers call each other in more ways than are followed."""


@dataclass(eq=False)
class Node:
    """One operation."""

    label: str
    frame: "Frame | None" = None
    statement: Statement | None = None
    # What it reads of lasting state.
    reads: frozenset[str] = frozenset()
    # Each group is in order, and the groups are alternatives, as the arms of a PHI are.
    operands: list[tuple["Node", ...]] = field(default_factory=list)
    is_number: bool = False  # a parameter that is no pointer
    _names: dict[int, int] = field(default_factory=dict)

    def name(self, depth: int = _NAME_DEPTH) -> int:
        if depth not in self._names:
            groups = self.operands if depth else ()
            named = (tuple(node.name(depth - 1) for node in group) for group in groups)
            self._names[depth] = hash((self.label, frozenset(named)))
        return self._names[depth]

    def reading(self, helpers: Collection[str] = (), depth: int = _NAME_DEPTH) -> set[str]:
        """The lasting state that its name takes in, but for what these helpers read."""
        in_a_helper = self.frame and any(name in helpers for name in self.frame.path[1:])
        # The tests that choose among values are operations of their own.
        if in_a_helper or self.label == "if":
            return set()
        operands = (operand for group in self.operands for operand in group) if depth else ()
        return set(self.reads).union(*(each.reading(helpers, depth - 1) for each in operands))

    @cached_property
    def slice(self) -> tuple["Node", ...]:
        found = {self: None}
        pending = [self]
        while pending:
            fresh = [n for group in pending.pop().operands for n in group if n not in found]
            found |= dict.fromkeys(fresh)
            pending += fresh
        return tuple(found)

    @cached_property
    def signature(self) -> frozenset[int]:
        return frozenset(node.name() for node in self.slice)


@dataclass(frozen=True)
class Guard:
    """A branch that must be taken for a statement to run."""

    test: Node
    # The statement runs if the test is true, or else if it is false.
    holds: bool
    # The other way fails the call.
    is_check: bool


class Build:
    """The original or the patched code, and which of its functions and tables the patch changes."""

    def __init__(
        self,
        program: Program,
        opened: Collection[str],
        tables: Collection[str] = (),
        renamed: Mapping[str, str] | None = None,
    ) -> None:
        self.program, self.opened, self.tables = program, opened, tables
        self._renamed = renamed or {}
        self.callees = Callees(program)
        self.frames = 0
        self._branches: dict[Body, Branches] = {}

    def key(self, place: Place) -> str:
        """With a renamed member under its old name."""
        return self._renamed.get(place.key, place.key)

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

    def made(self, allocation: Statement) -> set[str]:
        """The keys of what an allocation becomes: its struct, and the members that hold it."""
        body = self.body
        copies = (s.target for s in body.statements if body.origin(s.target)[1] is allocation)
        holders = (p.key for s, p in body.stores() if body.origin(s.value)[1] is allocation)
        return {*map(body.pointee, copies), *holders} - {""}

    def being_made(self, store: Statement) -> str:
        """The struct of which a store sets a member, if this function allocates or fills it."""
        place = self.body.place(store.target)
        owner = owner_of(place.key) if place else ""
        call = self.body.origin(place.pointer)[1] if place and owner else None
        allocated = call is not None and "alloc" in call.callee
        return owner if allocated or owner in self._filled else ""

    @cached_property
    def _filled(self) -> set[str]:
        body = self.body
        read = {place.key for s in body.statements if s.value and (place := body.place(s.value))}
        written = Counter(map(owner_of, {place.key for _, place in body.stores()} - read))
        reading = Counter(map(owner_of, read))
        return {
            owner
            for owner, count in written.items()
            if count >= max(_MEMBERS_OF_A_CONSTRUCTOR, 3 * reading[owner])
        }

    def on_error_path(self, statement: Statement) -> bool:
        own = self.branches.on_error_path(self.branches.block_of[id(statement)])
        return own or bool(self.caller and self.caller[0].on_error_path(self.caller[1]))

    def memory(self, place: Place) -> frozenset[str]:
        """The keys of the lasting state that a place may be. None, for one on a stack."""
        if place.local or (place.pointer and self._local_behind(place.pointer)):
            return frozenset()
        return (
            frozenset({self.build.key(place)}) if is_named(place) else self.pointee(place.pointer)
        )

    def pointee(self, pointer: str) -> frozenset[str]:
        """The keys of the lasting state that a pointer may lead to."""
        found: set[str] = set()
        for frame, source, statement in self._sources(pointer, typed=True):
            body = frame.body
            if frame._local_behind(source):
                continue
            if (owner := body.pointee(source)) and not is_part(owner):
                found.add(owner)
            elif statement and statement.callee:
                stores = body.stores()
                found.update(p.key for s, p in stores if body.origin(s.value)[0] == source)
                found.update([RAW_DATA] * ("alloc" not in statement.callee))
            elif source.endswith("(D)"):
                found.add(CALLERS_MEMORY)
            elif place := body.place(source.removeprefix("&")):
                found.add(place.key if is_named(place) else "")
                found.update(() if is_named(place) else frame._behind(place.pointer))
        return frozenset(found - {"", "__func__"})

    def _behind(self, pointer: str) -> frozenset[str]:
        if (key := f"*{pointer}") in self._resolving or not pointer:
            return frozenset()
        self._resolving.add(key)
        found = self.pointee(pointer)
        self._resolving.discard(key)
        return found

    def _sources(
        self, pointer: str, *, typed: bool = False
    ) -> Iterator[tuple["Frame", str, Statement | None]]:
        """Where a pointer comes from, past copies, offsets and calls, or up to a struct's type."""
        pending, seen = [(self, pointer)], set()
        while pending:
            if (entry := pending.pop()) in seen:
                continue
            seen.add(entry)
            frame, value = entry
            statement = frame.body.definition(value)
            owner = frame.body.pointee(value) if typed else ""
            text = re.sub(r"^\([^&]*?\) ", "", statement.value) if statement else ""
            if owner and not is_part(owner):
                yield frame, value, statement
            elif given := frame._argument(value):
                pending.append(given)
            elif text.startswith("PHI <"):
                pending += [(frame, arm) for arm, _ in phi_arms(text)]
            elif text:
                pending.append((frame, text.partition(" + ")[0] if text[:3] != "MEM" else text))
            else:
                yield frame, value, statement

    def _local_behind(self, pointer: str) -> "tuple[Frame, str] | None":
        """The variable on a stack that a pointer certainly leads into."""
        if (key := f"&{pointer}") in self._resolving:
            return None
        self._resolving.add(key)
        found = set()
        for frame, source, _ in self._sources(pointer):
            place = frame.body.place(source[1:]) if source.startswith("&") else None
            if place and place.pointer and not place.local:
                found.add(frame._local_behind(place.pointer))
            elif source != "0B":
                found.add((frame, place.local) if place and place.local else None)
        self._resolving.discard(key)
        return found.pop() if len(found) == 1 else None

    def _argument(self, value: str) -> "tuple[Frame, str] | None":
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
        return (self._value(value) for value in values if not _is_a_line(value, statement))

    def _value(self, text: str) -> Node:
        if text not in self._nodes:
            if text in self._resolving:
                return Node("loop")
            self._resolving.add(text)
            self._nodes[text] = self._define(text)
            self._resolving.discard(text)
        return self._nodes[text]

    def _define(self, text: str) -> Node:
        if given := self._argument(text):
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
        if _is_a_line(statement.value, statement):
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
        local = (self, place.local) if place.local else self._local_behind(place.pointer)
        chosen = map(self._value, self.choosing(bare, place))
        if local:
            stored = local[0]._stored(local[1], place.key if place.local else "")
            return self._operation("local", statement, (*chosen, stored)) if "[" in bare else stored
        bits = text.partition(",")[2] if field_read else ""
        label = f"{'&' * (bare != text)}{self.build.key(place)}{bits}"
        changed = bare == text and re.split(r"[.\[]", place.key)[0] in self.build.tables
        reads = self.memory(place) if bare == text else ()
        return self._operation(label + " as patched" * changed, statement, chosen, reads)

    def choosing(self, text: str, place: Place) -> list[str]:
        """The values that say where a place is. A struct's member is known by its name alone."""
        inner = self.body.origin(place.pointer)[0] if place.pointer else ""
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
        reads = {key for place in places if place for key in self.memory(place)}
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
                    own = sorted(way)
                    tests = (self._test(edge) for edge in own if not branches.is_check(edge.block))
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
        found = (self, place.local) if place.local else self._local_behind(place.pointer)
        return found == (home, local)

    def _fills(self, call: Statement, home: "Frame", local: str) -> bool:
        given = call.arguments[:1] if is_copy(call.callee) else call.arguments
        pointers = (argument for argument in given if self.body.is_pointer(argument))
        if id(call) in self.opened or all(self._local_behind(p) != (home, local) for p in pointers):
            return False
        if call.callee.endswith("memset") and call.arguments[1] == "0":
            return False
        pure = self.build.callees.of(self.unit, self.body, call).is_pure
        return not pure or self.build.program.find(self.unit, call.callee) is None
