"""Follows a source function's statements through one compiled function that holds them.

DWARF gives each instruction one line, though gcc may have moved it above its test, or made one
copy serve two statements. So the walk carries along each path the last statement that it believed,
and believes the next only if the source can get there from that one. What is believed on every path
that leads to it is a witness: if it ran, so did its statement.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from livesmith_kernel.line_code.machine_flow import Block, Instruction
from livesmith_kernel.line_code.source_flow import SourceFlow, members
from livesmith_kernel.statements import Form

HEAD = 0
_COMPARES = ("cmp", "test", "bt")
_USES_FLAGS = ("cmov", "set", "sbb", "adc")


class Sign(NamedTuple):
    """What DWARF says: that a statement begins at an instruction, or that this is a part of it."""

    node: int
    line: int
    instruction: Instruction
    begins: bool
    # The instruction has no line, and takes that of the code that lies above it.
    inherited: bool = False


class _State(NamedTuple):
    node: int
    # The last choice since that statement began, as its block and the block that was chosen.
    choice: tuple[Block, Block] | None = None


def is_call(instruction: Instruction) -> bool:
    return instruction.mnemonic.startswith("call")


def uses_flags(block: Block) -> bool:
    return any(instruction.mnemonic.startswith(_USES_FLAGS) for instruction in block.instructions)


class Walk:
    def __init__(
        self,
        flow: SourceFlow,
        signs: Mapping[Block, Sequence[Sign]],
        *,
        inlined: bool,
        doubtful: Collection[Instruction] = (),
    ) -> None:
        """`signs` has every block, the entry first. `doubtful` is from the walk of the caller."""
        self.flow, self.signs, self.inlined, self._doubtful = flow, signs, inlined, doubtful
        self.own: dict[int, list[Sign]] = defaultdict(list)
        self.marked = self.choosing = self.stopping = self._calling = 0
        for block, found in signs.items():
            for sign in found:
                self._count(block, sign)
        seen = self.marked | self.choosing | self._calling
        self._passable = sum(
            1 << n for n in range(1, flow.exit) if not (seen >> n & 1 or flow.forks(n))
        )
        self.next_after = cache(self._next_after)
        self._has_twin = cache(self._find_twin)
        self.states: dict[Block, set[_State]] = {block: set() for block in signs}
        self._spread()
        # Each of these is the first that its path sees of a statement.
        self.witnesses: dict[int, list[tuple[Block, Sign]]] = defaultdict(list)
        self.believed: set[Sign] = set()
        # Statements that may also begin where there is no witness.
        self.lossy: set[int] = set()
        # The instructions of statements whose beginning was not believed.
        self.doubts: set[Instruction] = set()
        for block in signs:
            self._judge(block)

    def _count(self, block: Block, sign: Sign) -> None:
        bit = 1 << sign.node
        if sign.begins:
            self.marked |= bit
            return
        if not sign.inherited:
            self.own[sign.node].append(sign)
        if sign.instruction is block.instructions[-1]:
            self.choosing |= bit * block.chooses
            self.stopping |= bit * (block.chooses or sign.instruction.mnemonic == "ud2")
        self._calling |= bit * is_call(sign.instruction)

    def _next_after(self, node: int) -> int:
        """The statements of which a sign can be the next."""
        return self.flow.reached(self.flow.successors[node], self._passable)

    def next_from(self, node: int, also_past: int = 0) -> int:
        return self.flow.reached([node], self._passable | also_past)

    @staticmethod
    def is_firm(block: Block, sign: Sign) -> bool:
        """gcc never runs a call or a jump before it knows that it must."""
        chooses = block.chooses and sign.instruction is block.instructions[-1]
        return sign.begins or chooses or is_call(sign.instruction)

    def _spread(self) -> None:
        start = _State(self.flow.exit if self.inlined else HEAD)
        entry = next(iter(self.signs))
        pending = {block: None for block in self.signs if block is entry or not block.predecessors}
        for block in pending:
            self.states[block].add(start if block is entry else _State(self.flow.exit))
        while pending:
            del pending[block := next(iter(pending))]
            states = self.states[block]
            for index, sign in enumerate(self.signs[block]):
                if self.is_firm(block, sign):
                    states = self._step(block, index, states)[0]
            for to in block.successors:
                passed = {self._leaving(s, block, to) for s in states} if block.chooses else states
                if not passed <= self.states[to]:
                    self.states[to] |= passed
                    pending[to] = None

    def _leaving(self, state: _State, block: Block, to: Block) -> _State:
        return _State(state.node, (block, to)) if self.flow.forks(state.node) else state

    def _judge(self, block: Block) -> None:
        states, refused = self.states[block], set()
        for index, sign in enumerate(self.signs[block]):
            firm = self.is_firm(block, sign)
            if sign.inherited:
                continue
            following, accepted = self._step(block, index, states)
            is_first = any(state.node != sign.node for state in accepted) or sign.node == HEAD
            if states and len(accepted) == len(states):
                self.believed.add(sign)
                if is_first and (firm or not self.marked >> sign.node & 1):
                    self.witnesses[sign.node].append((block, sign))
            elif sign.begins:
                refused.add(sign.node)
                if is_first or not accepted:
                    self.lossy.add(sign.node)
            elif sign.node in refused:
                self.doubts.add(sign.instruction)
            elif not self.marked >> sign.node & 1:
                self.lossy.add(sign.node)
            states = following if firm else states

    def _step(
        self, block: Block, index: int, states: set[_State]
    ) -> tuple[set[_State], list[_State]]:
        """The states after a sign, and those before it that believe it."""
        node, following, accepted = self.signs[block][index].node, set(), []
        for state in states:
            if state.node == node != HEAD or self._believes(block, index, state, states):
                accepted.append(state)
                if state.node != node:
                    following.add(_State(node))
                    # With no jump, its test may be a constant, or be merged into a later one.
                    if state.choice or not self.flow.forks(state.node):
                        continue
            following.add(state)
        return following, accepted

    def _believes(self, block: Block, index: int, state: _State, states: set[_State]) -> bool:
        flow, last, sign = self.flow, state.node, self.signs[block][index]
        node = sign.node
        if node == HEAD:
            return sign.instruction not in self._doubtful and not self._may_end_above(block, sign)
        if flow.inevitable[last] >> node & 1:
            return True
        if self._may_end_above(block, sign) or self._is_early(block, index):
            return False
        if not flow.later[last] >> node & 1:
            returned = self.inlined and (last == flow.exit or self.next_after(last) >> flow.exit)
            anew = sign.begins and sign.instruction not in self._doubtful
            return bool(returned and anew and self.next_after(HEAD) >> node & 1)
        firm, is_next = self.is_firm(block, sign), bool(self.next_after(last) >> node & 1)
        if flow.forks(last):
            if self.is_undecided(block, index, last):
                return False
            if uses_flags(block) and not (state.choice and firm):
                return False
            is_next = is_next and self._is_chosen(state, states)
        return is_next or (firm and not self._has_twin(last, node))

    def _may_end_above(self, block: Block, sign: Sign) -> bool:
        """A statement without code, at the end of a block, has the address of the next block."""
        if not (
            sign.begins and block.joins_from_above and sign.instruction is block.instructions[0]
        ):
            return False
        own = (s.node for s in self.signs[block] if not (s.begins or s.inherited))
        return not any(sign.node in (node, HEAD) for node in own)

    def _is_early(self, block: Block, index: int) -> bool:
        """Whether the block goes on with a statement that cannot follow this one."""
        sign = self.signs[block][index]
        onward = self.flow.further[sign.node] | self.next_after(sign.node) | 1 << sign.node
        for other in self.signs[block][index + 1 :]:
            if other.node == HEAD or (other.begins and sign.begins and other.node != sign.node):
                return False
            if self.is_firm(block, other) and not onward >> other.node & 1:
                return True
        return False

    def is_undecided(self, block: Block, index: int, check: int) -> bool:
        """Whether the condition is still being worked out, at this sign of the block."""
        if self.flow.statements[check].form is Form.LOOP:
            return False  # gcc repeats its test at the end of its body
        for at, sign in enumerate(self.signs[block]):
            if sign.node != check:
                continue
            if sign.begins and at > index:
                return False
            tests = sign.instruction.mnemonic.startswith(_COMPARES + _USES_FLAGS)
            if not sign.begins and (tests or (at >= index and self.is_firm(block, sign))):
                return True
        return False

    def _is_chosen(self, state: _State, states: set[_State]) -> bool:
        """Whether a jump took this way and not the other, and did so for this statement alone."""
        if state.choice is None:
            return False
        chooser = state.choice[0]
        if sum(_State(state.node, (chooser, to)) in states for to in chooser.successors) > 1:
            return False
        ends = (self.flow.straight(way)[-1] for way in self.flow.successors[state.node])
        return all(self.choosing >> end & 1 for end in ends if self.flow.word(end) == "if")

    def _find_twin(self, last: int, node: int) -> bool:
        """Whether the path may be running another statement, for which gcc kept this one's code.

        It merges two runs of statements only if they go on in the same way.
        """
        flow, tail = self.flow, self.flow.straight(node)
        for start in self._unaccounted(last):
            if node in (other := flow.straight(start)) or start in tail:
                continue
            joined = next((at for at, n in enumerate(tail) if n in other), None)
            if joined is not None:
                mine, others = tail[:joined], other[: other.index(tail[joined])]
            elif flow.word(tail[-1]) and flow.tokens(tail[-1]) == flow.tokens(other[-1]):
                mine, others = tail[:-1], other[:-1]
            else:
                continue
            if not any(self._calling >> n & 1 for n in mine) or any(map(flow.may_call, others)):
                return True
        return False

    def _unaccounted(self, last: int) -> Iterator[int]:
        """The statements that may follow, and whose code may be another's."""
        flow = self.flow
        yield from flow.successors[last]
        for node in members(flow.later[last] & ~self.marked & ~(1 << flow.exit)):
            if not flow.is_silent(node) and not flow.only_jumps(node):
                yield node
