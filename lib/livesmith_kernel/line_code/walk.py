"""Follows a source function's statements through one compiled function that holds them.

DWARF marks where each statement begins, but an optimiser can leave a mark on a path that does not
run the statement. So the walk carries along each path the last statement that it believed, and
believes the next sign only if the source can get there from that one. A mark that is believed on
every path to it is a proof: if its instruction ran, so did its statement.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from livesmith_kernel.line_code.source_flow import HEAD, SourceFlow
from livesmith_kernel.x86_64.machine_flow import Block, Instruction


class Sign(NamedTuple):
    """What DWARF says of an instruction: it has a statement's mark, or is a part of its code."""

    node: int
    line: int
    instruction: Instruction
    is_mark: bool

    @property
    def leads(self) -> bool:
        """Whether the walk goes by it. Any instruction but a call may have been moved."""
        return self.is_mark or self.instruction.calls


class State(NamedTuple):
    """What one path knows."""

    node: int  # the last statement that it believed
    since: Block  # where that began or, if it forks, where its last jump led
    chooser: Block | None = None  # the block that ends with that jump


class Walk:
    def __init__(
        self, flow: SourceFlow, signs: Mapping[Block, Sequence[Sign]], *, inlined: bool
    ) -> None:
        """`signs` has every block, the entry first."""
        self.flow, self.signs, self.inlined = flow, signs, inlined
        self.entry = next(iter(signs))
        # By statement: its code, the blocks that have its mark, and those that end with its test.
        self.own: dict[int, list[Sign]] = {}
        self.marks: dict[int, set[Block]] = {}
        self.tests: dict[int, list[Block]] = {}
        for block, found in signs.items():
            for sign in found:
                self._count(block, sign)
        # The statements that call something, and those that the walk can see at all.
        self._calling = {node for node, own in self.own.items() if any(s.leads for s in own)}
        self._traceable = self._calling | self.marks.keys()
        # An inlined copy that has lost the mark of its head begins with one of these.
        starts = flow.successors[HEAD] if inlined else []
        self._opening = flow.onward(starts, lambda node: node not in self._traceable)
        self.first_from = cache(self._first_from)
        self._between = cache(self._find_between)
        self._has_twin = cache(self._find_twin)
        self.states: dict[Block, set[State]] = {block: set() for block in signs}  # at its top
        self._spread()
        self.proofs: dict[int, dict[Block, Instruction]] = defaultdict(dict)
        # Pairs of blocks, between which a statement may begin.
        self.stretches: dict[int, set[tuple[Block, Block]]] = defaultdict(set)
        # Instructions that run only if their own line of a statement does.
        self.certain: set[Sign] = set()
        for block in signs:
            self._judge(block)

    def _count(self, block: Block, sign: Sign) -> None:
        if sign.is_mark:
            self.marks.setdefault(sign.node, set()).add(block)
            return
        self.own.setdefault(sign.node, []).append(sign)
        if block.chooses and sign.instruction is block.instructions[-1]:
            self.tests.setdefault(sign.node, []).append(block)

    def _spread(self) -> None:
        """Find the states of each block. Outside an inlined function, a path is at its exit."""
        pending = {b: None for b in self.signs if b is self.entry or not b.predecessors}
        for block in pending:
            is_head = block is self.entry and not self.inlined
            self.states[block].add(State(HEAD if is_head else self.flow.exit, block))
        while pending:
            del pending[block := next(iter(pending))]
            states = self.states[block]
            for index, sign in enumerate(self.signs[block]):
                if moving := self._believing(block, index, states):
                    states = states - moving | {State(sign.node, block)}
            for to in block.successors:
                passed = {
                    State(s.node, to, block) if block.chooses and self.flow.forks(s.node) else s
                    for s in states
                }
                if not passed <= self.states[to]:
                    self.states[to] |= passed
                    pending[to] = None

    def _judge(self, block: Block) -> None:
        """Note what its signs show, now that its states are known."""
        states = self.states[block]
        for index, sign in enumerate(self.signs[block]):
            node, moving = sign.node, self._believing(block, index, states)
            arriving = self._arriving(sign, states)
            # The call of a statement that has a mark elsewhere may serve other statements too.
            if arriving and moving == arriving and (sign.is_mark or node not in self.marks):
                self.proofs[node].setdefault(block, sign.instruction)
            self.stretches[node].update((state.since, block) for state in arriving)
            self._note_passed(moving, self.flow.exit if node == HEAD else node, block)
            if not sign.is_mark and states and all(state.node == node for state in states):
                is_operand = block in self.tests.get(node, ()) and all(s.chooser for s in states)
                if sign.instruction.calls or (is_operand and sign.instruction.touches_memory):
                    self.certain.add(sign)
            if moving:
                states = states - moving | {State(node, block)}
        if block.returns:
            self._note_passed(states, self.flow.exit, block)

    def _note_passed(self, states: set[State], node: int, block: Block) -> None:
        for state in states:
            for unseen in self._between(state.node, node):
                self.stretches[unseen].add((state.since, block))

    @staticmethod
    def _arriving(sign: Sign, states: set[State]) -> set[State]:
        """Those for which a sign would begin a statement. At HEAD, an inlined copy begins."""
        return {s for s in states if s.node != sign.node or s.node == HEAD} if sign.leads else set()

    def _believing(self, block: Block, index: int, states: set[State]) -> set[State]:
        arriving = self._arriving(self.signs[block][index], states)
        return {state for state in arriving if self._believes(block, index, state, states)}

    def _believes(self, block: Block, index: int, state: State, states: set[State]) -> bool:
        flow, last, node = self.flow, state.node, self.signs[block][index].node
        if node == HEAD:
            # A part that gcc split off and inlined back has this mark too, in mid-function.
            first = next((s.node for s in self.signs[block][index:] if s.is_mark and s.node), None)
            is_entry = first is None or self._is_next(HEAD, first)
            return is_entry and not self._may_end_above(block, index)
        if last in flow.bound_for(node):
            return True
        if self._is_stray(block, index) or self._may_be_early(block, index, state):
            return False
        if self._has_twin(last, node):
            return False
        if self._is_next(last, node):
            falls_through = flow.word(last) == "switch" and self._may_end_above(block, index)
            return not falls_through and not _comes_either_way(state, states)
        # gcc drops a test, and marks with it, from a path on which it knows the outcome.
        can_follow = bool(self._between(last, node)) or node in self._opening
        return can_follow and not self._may_end_above(block, index)

    def _is_stray(self, block: Block, index: int) -> bool:
        """The statement must do something, and the rest of this block has none of its code.

        A macro has a mark for each statement in it, and its last ones may end up on other paths.
        """
        node, signs = self.signs[block][index].node, self.signs[block]
        return (
            any(sign.instruction.has_effect for sign in self.own.get(node, ()))
            and not any(sign.node == node and not sign.is_mark for sign in signs[index:])
            and not self.flow.forks(node)
        )

    def _may_end_above(self, block: Block, index: int) -> bool:
        """A statement without code, at the end of a block, has the address of the next block."""
        sign, signs = self.signs[block][index], self.signs[block]
        is_first = sign.is_mark and sign.instruction is block.instructions[0]
        has_code = any(sign.node in (other.node, HEAD) for other in signs if not other.is_mark)
        return is_first and block.joins_from_above and not has_code

    def _may_be_early(self, block: Block, index: int, state: State) -> bool:
        """gcc may do harmless work before the test that guards it, to make one test of two."""
        flow, signs, last = self.flow, self.signs[block], state.node
        node = signs[index].node
        # The forks that have begun and not ended: the last believed, and others of this block.
        forks = {s.node for s in signs[:index] if s.is_mark and s.node not in flow.bound_for(node)}
        forks |= {last} if not state.chooser or self._lacks_jumps(last) else set()
        is_test = flow.forks(node) or node in self.tests
        if not any(flow.forks(n) and (is_test or not flow.is_loop(n)) for n in forks - {node}):
            return False
        guarded = (s for s in signs[index:] if s.node in flow.only_after(node) and not s.is_mark)
        return not any(sign.instruction.has_effect for sign in guarded)

    def _lacks_jumps(self, check: int) -> bool:
        """Whether the last operand of an `if` may have gone into a later test."""
        operands, copies = self.flow.operands(check), len(self.marks.get(check, ()))
        is_compound = self.flow.word(check) == "if" and operands > 1
        return is_compound and len(self.tests.get(check, ())) < operands * copies

    def _find_twin(self, last: int, node: int) -> bool:
        """Whether the path may be running a like statement, for which gcc kept this one's code."""
        flow = self.flow
        if self._is_next(last, node):
            others = self.first_from(*flow.successors[last])
        else:
            others = flow.onward(flow.successors[last], lambda n: self._may_skip(n) and n != node)
        return any(
            flow.are_alike(other, node) and node not in self.first_from(other)
            for other in others - self._traceable
            if not flow.forks(other)
        )

    def _first_from(self, *nodes: int) -> set[int]:
        """The statements from these up to the first that leaves a sign, or forks."""
        flow = self.flow
        return flow.onward(nodes, lambda n: n not in self._traceable and not flow.forks(n))

    def _is_next(self, last: int, node: int) -> bool:
        return node in self.first_from(*self.flow.successors[last])

    def _may_skip(self, node: int) -> bool:
        """Whether a path may run it and show no sign of that."""
        return node not in self._calling or self.flow.forks(node)

    def _find_between(self, last: int, node: int) -> set[int]:
        """The statements that may have run unseen between these two."""
        flow = self.flow

        def passing(through: Callable[[int], bool]) -> set[int]:
            after = flow.onward(flow.successors[last], through)
            return {*filter(through, after & flow.backward(flow.predecessors[node], through))}

        if self._is_next(last, node):
            return passing(lambda n: n not in self._traceable)
        without_calls = passing(lambda n: n not in self._calling and n not in (last, node))
        return without_calls or passing(lambda n: self._may_skip(n) and n not in (last, node))


def _comes_either_way(state: State, states: set[State]) -> bool:
    """Both ways of the last jump lead here, so it has decided nothing."""
    ways = {s.since for s in states if (s.node, s.chooser) == (state.node, state.chooser)}
    return state.chooser is not None and len(ways) > 1
