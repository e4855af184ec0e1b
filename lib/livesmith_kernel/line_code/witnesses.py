"""What shows that a statement ran, or that a condition held, in one compiled function."""

from collections.abc import Iterator
from typing import NamedTuple

from livesmith_kernel.line_code.machine_flow import Block, Instruction
from livesmith_kernel.line_code.source_flow import members
from livesmith_kernel.line_code.walk import HEAD, Walk, uses_flags


class Witnesses(NamedTuple):
    """If any of them ran, so did the source. If they are `complete`, the reverse holds too."""

    found: dict[Block, Instruction]
    complete: bool


def of_statement(walk: Walk, node: int) -> Witnesses:
    """Its own, or else those of a statement that always runs with it."""
    together = _together(walk, node)
    check = walk.flow.check_before(min(together))
    found: dict[Block, Instruction] = {}
    for other in together:
        for block, sign in walk.witnesses.get(other, ()):
            found.setdefault(block, sign.instruction)
        is_whole = other in walk.witnesses and other not in walk.lossy
        if is_whole and (check is None or _covers(walk, check, found)):
            return Witnesses(found, complete=True)
    if check is None:
        return Witnesses(found, complete=False)
    found = _by_elimination(walk, check) | found
    return Witnesses(found, bool(found) and _covers(walk, check, found))


def of_branch(walk: Walk, check: int) -> Witnesses:
    flow = walk.flow
    first, guarded = flow.successors[check][0], flow.guarded_by(check)
    if not guarded >> first & 1:
        return Witnesses({}, complete=False)
    found, complete = of_statement(walk, first)
    if not complete:
        for node in members(guarded):
            for block, sign in walk.witnesses.get(node, ()):
                found.setdefault(block, sign.instruction)
    return Witnesses(found, complete)


def _together(walk: Walk, node: int) -> list[int]:
    """It, and the statements around it with no way in or out between them."""
    flow, found = walk.flow, [node]
    for later in flow.straight(node)[1:]:
        if later == flow.exit or len(flow.predecessors[later]) > 1:
            break
        found.append(later)
    while len(above := flow.predecessors[node]) == 1 and (node := above[0]) not in found:
        # A macro with a jump in it may return.
        if flow.forks(node) or (node != HEAD and walk.stopping >> node & 1):
            break
        found.append(node)
    return found


def _tests(walk: Walk, check: int) -> list[Block]:
    """The blocks that end with a jump of the condition."""
    return [
        block
        for block, signs in walk.signs.items()
        if block.chooses and signs and not signs[-1].begins
        if (signs[-1].node, signs[-1].instruction) == (check, block.instructions[-1])
    ]


def _first_seen(walk: Walk, block: Block, check: int) -> int | None:
    for sign in walk.signs[block]:
        if sign.node != check and sign in walk.believed and walk.is_firm(block, sign):
            return walk.flow.exit if sign.node == HEAD else sign.node
    return None


def _met(walk: Walk, starts: list[Block], check: int, ends: set[Block]) -> Iterator[int]:
    """The first statement after the condition, on each path that avoids `ends`."""
    pending, seen = list(starts), set(ends)
    while pending:
        if (block := pending.pop()) in seen:
            continue
        seen.add(block)
        if (node := _first_seen(walk, block, check)) is not None:
            yield node
        elif block.successors:
            pending += block.successors
        else:
            yield walk.flow.exit


def _sides(walk: Walk, check: int) -> tuple[int, int]:
    """The statements that may be met first if the condition holds, and if it does not."""
    then, otherwise = walk.flow.successors[check]
    return walk.next_from(then, walk.flow.guarded_by(check)), walk.next_from(otherwise)


def _covers(walk: Walk, check: int, found: dict[Block, Instruction]) -> bool:
    """Whether each way out of the condition has a witness, or is one on which it does not hold."""
    tests, (held, failed) = _tests(walk, check), _sides(walk, check)
    ways = [to for block in tests for to in block.successors]
    return all(failed >> n & 1 or not held >> n & 1 for n in _met(walk, ways, check, {*found}))


def _by_elimination(walk: Walk, check: int) -> dict[Block, Instruction]:
    """Blocks that the condition's last jump leads to, when its other way is known to be `false`.

    Their instructions may have any line, or none.
    """
    tests, (held, failed) = _tests(walk, check), _sides(walk, check)
    alternatives_only = not {"&&", "?", "!"} & {*walk.flow.tokens(check)}

    def is_false(block: Block) -> bool:
        node = _first_seen(walk, block, check)
        return (
            node is not None and len(block.predecessors) == 1 and bool((failed & ~held) >> node & 1)
        )

    found = {}
    for block in dict.fromkeys(to for test in tests for to in test.successors):
        if not all(above in tests and len(above.successors) == 2 for above in block.predecessors):
            continue
        others = [to for above in block.predecessors for to in above.successors if to is not block]
        if (
            any(map(is_false, others))
            and all(is_false(to) or (alternatives_only and to in tests) for to in others)
            and all(state.node == check for state in walk.states[block])
            and not (block in tests or uses_flags(block) or walk.is_undecided(block, 0, check))
            and not any(to in tests for to in block.successors)
            and all((held & ~failed) >> node & 1 for node in _met(walk, [block], check, set()))
        ):
            found[block] = block.instructions[0]
    return found
