"""Everything that one call may do to state that outlives it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from livesmith_builder.audit.resources import Operation, operation
from livesmith_builder.audit.statements.assembly import assembly
from livesmith_builder.audit.statements.callees import is_answer, is_bookkeeping, is_copy
from livesmith_builder.audit.statements.nodes import Guard, Node
from livesmith_builder.audit.statements.slices import Frame
from livesmith_builder.audit.statements.state import GLOBAL_STATE, RAW_DATA, owner_of
from livesmith_builder.audit.values import Place
from livesmith_kernel.binary.gimple import Statement

STORE, INSTRUCTION = "a store", "an instruction"
# They are passed to nearly everything, to say where or for whom, or they live for one request.
_CONTEXT = re.compile(
    r"struct (net|device|user_namespace|module|kmem_cache|workqueue_struct|lock_class_key"
    r"|nlattr|nlmsghdr|netlink_ext_ack|genl_info|msghdr|iov_iter|seq_file|sk_buff|pt_regs)"
)
# What these do to a packet stays with it while it is queued.
_SHAPES_A_PACKET = re.compile(r"_*skb_(push|pull|reserve|(re)?set_\w+|orphan|dst_\w+)")
_UNDOES = re.compile(
    r"destroy|cleanup|(de|un)init|teardown|exit|fini|cancel|flush|close|stop|disable|unmap|kill"
)


@dataclass(eq=False)
class Effect:
    frame: Frame
    statement: Statement
    # STORE, INSTRUCTION, or the function that is called.
    action: str
    writes: frozenset[str]
    # The stored value or the arguments, and what says where.
    value: Node

    @cached_property
    def guards(self) -> dict[frozenset[int], Guard]:
        return {guard.test.signature: guard for guard in self.frame.guards(self.statement)}

    @cached_property
    def operation(self) -> Operation | None:
        return operation(self.frame.body, self.statement)

    @cached_property
    def direction(self) -> int:
        """+1 if it takes or adds, -1 if it gives up or subtracts, and otherwise 0."""
        if self.operation:
            return self.operation.sign
        body = self.frame.body
        total = re.fullmatch(r"(\S+) ([-+]) (\S+)", body.origin(self.statement.value)[0])
        if not total or self.action != STORE:
            return 0
        terms = map(body.loaded, (total[1], total[3]))
        return int(f"{total[2]}1") * any(bool(term and term.key in self.writes) for term in terms)

    @property
    def clears(self) -> bool:
        source = self.frame.body.origin(self.statement.value)[0]
        zeroes = self.action.endswith("memset") and self.statement.arguments[1] == "0"
        return zeroes or (self.action == STORE and source in ("0", "0B", "{}"))

    @property
    def is_plain_store(self) -> bool:
        return self.action == STORE and not self.direction

    @property
    def initialises(self) -> bool:
        """Whether it sets a member of an object that is being made, and may be uninitialised."""
        return self.action == STORE and bool(self.makes)

    @property
    def makes(self) -> str:
        """The struct that it allocates, or initialises a member of."""
        if self.action == STORE:
            return self.frame.making.being_made(self.statement)
        structs = map(owner_of, sorted(self.writes)) if "alloc" in self.action else ()
        return next(filter(None, structs), "")

    @property
    def tears_down(self) -> bool:
        return self.direction < 0 or bool(_UNDOES.search(self.action))

    @property
    def on_error_path(self) -> bool:
        return self.frame.on_error_path(self.statement)

    def excludes(self, other: "Effect") -> bool:
        """Whether a call does one or the other, as a helper that charges or uncharges does."""
        for (frame, ours), (_, theirs) in zip(self._calls(), other._calls(), strict=False):
            if ours is not theirs:
                one, two = (frame.branches.block_of[id(s)] for s in (ours, theirs))
                return one not in frame.branches.reachable(two) and (
                    two not in frame.branches.reachable(one)
                )
        return False

    def _calls(self) -> list[tuple[Frame, Statement]]:
        return self.frame.calls_to(self.statement)

    def __str__(self) -> str:
        what = self.action if self.action in (STORE, INSTRUCTION) else f"{self.action}()"
        return f"{what} at {self.statement.where}"


def effects_of(root: Frame) -> Iterator[Effect]:
    for frame in root.frames:
        for statement in frame.body.statements:
            place = frame.body.place(statement.target) if statement.target else None
            if place and not is_bookkeeping(place):
                yield from _store(frame, statement, place)
            if statement.callee and id(statement) not in frame.opened:
                yield from _call(frame, statement)
            elif statement.is_asm:
                yield from _instruction(frame, statement)


def _store(frame: Frame, statement: Statement, place: Place) -> Iterator[Effect]:
    if keys := frame.memory.of_place(place):
        stored = statement.arguments if statement.callee else (statement.value,)
        values = (*stored, *frame.choosing(statement.target, place))
        yield Effect(frame, statement, STORE, keys, frame.node(statement.callee, statement, values))


def _call(frame: Frame, call: Statement) -> Iterator[Effect]:
    body = frame.body
    action, values = call.callee, call.arguments
    footprint = frame.build.callees.of(frame.unit, body, call)
    if is_answer(action):
        yield Effect(frame, call, action, frozenset({RAW_DATA}), frame.node(action, call, values))
    if footprint.is_pure:
        return
    given = values[:1] if is_copy(action) else values
    pointers = [argument for argument in given if body.is_pointer(argument)]
    objects = {key for pointer in pointers for key in frame.memory.of(pointer)}
    # A helper writes much on its way. What counts is what it does to the objects that it is given.
    keys = {key for key in footprint.writes if key.partition(".")[0] in objects}
    if footprint.writes_arguments or not keys:
        keys |= objects if pointers else footprint.writes or {GLOBAL_STATE}
    if "alloc" in action and body.is_value(call.target):
        keys = frame.making.made(call) or keys
    if not _SHAPES_A_PACKET.fullmatch(action):
        keys = {key for key in keys if not _CONTEXT.fullmatch(key)}
    if body.is_value(action):
        slot = body.loaded(action)
        action, values = f"(*{slot.key if slot else 'pointer'})", (action, *values)
    if keys or not is_copy(action):
        yield Effect(frame, call, action, frozenset(keys), frame.node(action, call, values))


def _instruction(frame: Frame, statement: Statement) -> Iterator[Effect]:
    code = assembly(statement)
    places = [place for place in map(frame.body.place, code.written) if place]
    keys = {
        key for place in places if not is_bookkeeping(place) for key in frame.memory.of_place(place)
    }
    if keys or code.acts:
        value = frame.node(code.template, statement, code.inputs)
        yield Effect(frame, statement, INSTRUCTION, frozenset(keys or {GLOBAL_STATE}), value)
