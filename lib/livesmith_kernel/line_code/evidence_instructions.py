"""The instructions that show that a statement ran, in one compiled function."""

from typing import NamedTuple

from livesmith_kernel.line_code.source_flow import HEAD, reached
from livesmith_kernel.line_code.walk import Walk
from livesmith_kernel.x86_64.machine_flow import Block, Instruction


class Witnesses(NamedTuple):
    """If any of them ran, so did the source. If they are `complete`, the reverse holds too."""

    found: list[Instruction]
    complete: bool


def of_statement(walk: Walk, node: int) -> Witnesses:
    """Its own proofs, and on paths without one, those of a statement that implies it."""
    flow, run = walk.flow, _leading_to(walk, node)
    # Under an #if, a statement may be absent though those around it run.
    under = {*flow.statements[node].conditionals}
    candidates: dict[Block, Instruction] = {}
    # First its own, then those of what can only run after it, then of what runs just before it.
    for others in ([node], sorted(flow.only_after(node) - {flow.exit}), run[1:]):
        for other in others:
            if under <= {*flow.statements[other].conditionals}:
                candidates = walk.proofs.get(other, {}) | candidates
        if (found := _first_met(walk, node, candidates)).complete:
            return found
    check = flow.only_way_in(run[-1])
    if check and flow.word(check) == "if" and flow.successors[check][0] == run[-1] and not under:
        candidates = {block: block.instructions[0] for block in _held(walk, check)} | candidates
    return _first_met(walk, node, candidates)


def of_branch(walk: Walk, check: int) -> Witnesses:
    """That the condition of an `if` held."""
    first = walk.flow.successors[check][0]
    if first == walk.flow.exit or walk.flow.only_way_in(first) != check:
        return Witnesses([], complete=False)
    return of_statement(walk, first)


def of_function(walk: Walk, head: int) -> Witnesses:
    """That it was entered."""
    if walk.inlined:
        return of_statement(walk, head)
    return Witnesses([walk.entry.instructions[0]], complete=True)


def _leading_to(walk: Walk, node: int) -> list[int]:
    """It, and the statements before it with no way in or out between them."""
    found = [node]
    while (above := walk.flow.only_way_in(found[-1])) is not None and above not in found:
        if walk.flow.forks(above) or above in walk.tests:  # a macro with a test may return
            break
        found.append(above)
    return found


def _first_met(walk: Walk, node: int, candidates: dict[Block, Instruction]) -> Witnesses:
    """A candidate is not needed if every path to it has met another."""
    met = reached([walk.entry], lambda block: block.successors, lambda b: b not in candidates)
    own, stretches = walk.proofs.get(node, {}), walk.stretches.get(node, ())
    found = [each for block, each in candidates.items() if block in met or block in own]
    if not found:
        return Witnesses([], complete=not stretches and node not in walk.own)
    # The blocks of the paths that go from the entry to an end, and meet no candidate.
    unmet = met - candidates.keys()
    ends = (block for block in unmet if not block.successors)
    unseen = reached(ends, lambda block: block.predecessors, unmet.__contains__) & unmet
    return Witnesses(found, not any(start in unseen and end in unseen for start, end in stretches))


def _held(walk: Walk, check: int) -> list[Block]:
    """Blocks that the jumps of a condition lead to, when their other way is known to mean `false`.

    This finds the `mov $-22,%eax` of an error path, which often has no mark, or the wrong line.
    """
    flow, tests = walk.flow, walk.tests.get(check, [])
    held, failed = (walk.first_from(way) for way in flow.successors[check])
    any_suffices = not {"&&", "?"} & {*flow.tokens(check)}

    def means_false(block: Block) -> bool:
        return _next_statements(walk, block, check) <= failed - held

    found = []
    for block in dict.fromkeys(to for test in tests for to in test.successors):
        others = [to for above in block.predecessors for to in above.successors if to is not block]
        if (
            all(above in tests for above in block.predecessors)
            and all(state.node == check for state in walk.states[block])
            and not (block.chooses or block.uses_flags)
            and _next_statements(walk, block, check) <= held - failed
            and any(map(means_false, others))
            and all(means_false(to) or (any_suffices and to in tests) for to in others)
        ):
            found.append(block)
    return found


def _next_statements(walk: Walk, start: Block, check: int) -> set[int]:
    """The first after the condition that each path from this block has a sign of."""

    def first_in(block: Block) -> int | None:
        nodes = (s.node for s in walk.signs[block] if s.node != check and s.leads)
        return next(nodes, walk.flow.exit if block.returns else None)

    blocks = reached([start], lambda block: block.successors, lambda b: first_in(b) is None)
    nodes = (node for node in map(first_in, blocks) if node is not None)
    return {walk.flow.exit if node == HEAD else node for node in nodes}
