"""Chooses the few workloads that reach the most of the code which a livepatch replaces."""

from collections.abc import Collection, Mapping, Sequence

from livesmith_contracts.exercise import Edit
from livesmith_kernel.target import Target
from livesmith_runtime import process
from livesmith_verifier.functions import Name
from livesmith_verifier.workloads import reach
from livesmith_verifier.workloads.measure import Measured
from livesmith_verifier.workloads.reach import Block

MOST = 16
# A block that starts on an edited line is worth this many others, and less with each line between.
_AT_THE_EDIT, _LINES_TO_HALVE = 400, 2
_ENTRY = 20


async def for_livepatch(
    measured: Sequence[Measured],
    functions: Collection[Name],
    edits: Sequence[Edit],
    target: Target,
    seconds: float,
) -> list[Measured]:
    def read() -> dict[str, set[Block]]:
        return {
            each.workload.name: reach.blocks_in(each.reach_file.read_bytes(), functions)
            for each in measured
        }

    blocks = await process.in_thread(read)
    everything = set().union(*blocks.values())
    worth = {block: float(_ENTRY if block.offset == 0 else 1) for block in everything}
    chosen = covering(measured, blocks, worth, seconds)
    if everything - set().union(*(blocks[each.workload.name] for each in chosen)):
        # Only now do the lines matter, and reading vmlinux's DWARF takes a second or two.
        for block, places in (await reach.lines_of(target, everything)).items():
            worth[block] += nearness(places, edits)
        chosen = covering(measured, blocks, worth, seconds)
    return chosen


def nearness(places: Sequence[tuple[str, int]], edits: Sequence[Edit]) -> float:
    distances = [
        max(edit.first - line, line - edit.last, 0)
        for path, line in places
        for edit in edits
        if f"/{path}".endswith(f"/{edit.file}")
    ]
    return _AT_THE_EDIT * 0.5 ** (min(distances) / _LINES_TO_HALVE) if distances else 0


def covering(
    measured: Sequence[Measured],
    blocks: Mapping[str, set[Block]],
    worth: Mapping[Block, float],
    seconds: float,
) -> list[Measured]:
    """Each adds the most to those before it. The best, and the best with state, run at any cost.

    Only a workload with state can show that old and new code disagree about an object.
    """
    chosen: list[Measured] = []
    covered: set[Block] = set()

    def best(among: list[Measured], less: set[Block]) -> Measured | None:
        def gain(each: Measured) -> float:
            return sum(worth[block] for block in sorted(blocks[each.workload.name] - less))

        ranked = sorted(among, key=lambda each: (-gain(each), each.measurement.seconds_in_a_case))
        return ranked[0] if ranked and gain(ranked[0]) else None

    def take(each: Measured | None) -> bool:
        if each:
            chosen.append(each)
            covered.update(blocks[each.workload.name])
        return each is not None

    if not take(best([*measured], set())):
        return []
    if not chosen[0].workload.has_state:
        take(best([each for each in measured if each.workload.has_state], set()))
    while len(chosen) < MOST:
        left = seconds - sum(each.measurement.seconds_in_a_case for each in chosen)
        if not take(
            best([m for m in measured if m.measurement.seconds_in_a_case <= left], covered)
        ):
            break
    return chosen
