"""Joins an object's DWARF to the instructions of its functions in a module."""

import bisect
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from livesmith_contracts.exercise import Span
from livesmith_kernel.binary.debug_lines import DebugLines, InlinedCall, Row
from livesmith_kernel.binary.section_offsets import Relocatable, place
from livesmith_kernel.binary.symbols import Symbol, source_name
from livesmith_kernel.line_code.placement import Placed
from livesmith_kernel.line_code.source_flow import HEAD, SourceFlow
from livesmith_kernel.line_code.walk import Sign
from livesmith_kernel.x86_64.machine_flow import (
    Block,
    Disassembly,
    HiddenJumps,
    Instruction,
    blocks_of,
)

_COLD = re.compile(r"\.cold(\.\d+)?$")
# From a file and gcc's number for a line, to the line of the patched file.
Numbering = Callable[[str, int], int | None]


@dataclass(eq=False)
class CompiledFunction:
    """A function of the object with its cold part, which comes second."""

    parts: Sequence[Placed]
    rows: Sequence[Row]
    calls: Sequence[InlinedCall]
    hidden: HiddenJumps
    disassembly: Disassembly

    @property
    def name(self) -> str:
        return source_name(self.parts[0].symbol.name)

    @property
    def is_placed(self) -> bool:
        return all(part.in_module for part in self.parts)

    @cached_property
    def lines(self) -> set[tuple[str, int]]:
        """Those of the changed files that DWARF names for it."""
        return {(row.file, row.line) for row in self.rows if row.line} | {
            (call.file, call.line) for call in self.calls
        }

    @cached_property
    def blocks(self) -> list[Block]:
        instructions = [
            instruction
            for symbol, there in self.parts
            if there
            for instruction in self.disassembly.instructions(
                there.section, there.start, there.size, _start(symbol)
            )
        ]
        return blocks_of(instructions, self.hidden)

    def span(self, instruction: Instruction) -> Span:
        for symbol, there in self.parts:
            if there and 0 <= (offset := instruction.place - _start(symbol)) < symbol.size:
                start = there.start + offset
                end = start + instruction.end - instruction.place
                return Span(section=there.section, start=start, end=end)
        raise ValueError("an instruction lies outside its function")

    def signs(self, file: str, flow: SourceFlow, *, inlined: bool) -> dict[Block, list[Sign]]:
        """What DWARF says of one source function, for each block in order."""
        nodes = flow.node_at
        starts = [row.place for row in self.rows]
        places = sorted(i.place for block in self.blocks for i in block.instructions)
        called_at: dict[int, int] = {}
        for call in self.calls:
            if call.file == file and nodes.get(call.line):
                first, last = (bisect.bisect_left(places, at) for at in (call.start, call.end))
                called_at |= dict.fromkeys(places[first:last], call.line)

        def is_mark(row: Row) -> bool:
            if not (row.is_stmt and row.file == file and row.line in nodes):
                return False
            # A macro on a later line of a statement has marks too, for statements of its own.
            node = nodes[row.line]
            return inlined if node == HEAD else row.line == flow.lines(node)[0]

        def of(block: Block, instruction: Instruction) -> Iterator[Sign]:
            after = bisect.bisect(starts, instruction.place)
            if not after:
                return
            row = self.rows[after - 1]
            rows = self.rows[bisect.bisect_left(starts, row.place) : after]
            for mark in filter(is_mark, rows if row.place == instruction.place else ()):
                yield Sign(nodes[mark.line], mark.line, instruction, is_mark=True)
            is_direct = row.file == file and nodes.get(row.line)
            line = row.line if is_direct else called_at.get(instruction.place)
            tests = block.chooses and instruction is block.instructions[-1]
            has_line = not (instruction.is_padding or _runs_on(rows, block))
            if line and (has_line or tests or instruction.calls or instruction.mnemonic == "ud2"):
                yield Sign(nodes[line], line, instruction, is_mark=False)

        found = {b: [sign for each in b.instructions for sign in of(b, each)] for b in self.blocks}
        for above, block in pairwise(self.blocks):
            found[block] = [s for s in found[block] if not _trails(s, found[above], above, flow)]
        return found


def _trails(sign: Sign, before: Sequence[Sign], above: Block, flow: SourceFlow) -> bool:
    """A macro may end with marks that have no code, and so have the address of the next block."""
    last = above.instructions[-1]
    touches = sign.instruction.place == last.end and not last.mnemonic.startswith(("jmp", "ret"))
    goes_on = any(other.node == sign.node for other in before[-1:])
    return sign.is_mark and touches and goes_on and not flow.is_loop(sign.node)


def _runs_on(rows: Sequence[Row], block: Block) -> bool:
    """Whether the rows of one place only continue the line of the block that lies above this."""
    row, top = rows[-1], block.instructions[0].place
    repeats = row.place == top and row.repeats and not row.is_stmt
    return row.place < top or (repeats and (len(rows) == 1 or block.joins_from_above))


def _start(symbol: Symbol) -> int:
    return place(symbol.index, symbol.start)


def compiled_functions(
    data: bytes,
    placed: Sequence[Placed],
    disassembly: Disassembly,
    files: Collection[str],
    numbering: Numbering,
) -> list[CompiledFunction]:
    """Lines are those of the patched `files`. Every other line is 0."""
    built = Relocatable(data)
    debug, hidden = DebugLines(built), HiddenJumps(built)
    sections = {part.symbol.index for part in placed}

    def line_of(file: str, number: int) -> int:
        return (numbering(file, number) or 0) if file in files else 0

    rows = [
        Row(at, file, line_of(file, number), is_stmt, repeats)
        for at, file, number, is_stmt, repeats in debug.rows(sections)
    ]
    calls = [
        call._replace(line=line_of(call.file, call.line))
        for call in debug.inlined_calls(sections, files)
    ]
    groups: dict[str, list[Placed]] = defaultdict(list)
    for part in sorted(placed, key=lambda part: len(part.symbol.name)):
        groups[_COLD.sub("", part.symbol.name)].append(part)
    starts, found = [row.place for row in rows], []
    for parts in groups.values():
        ranges = sorted((_start(symbol), _start(symbol) + symbol.size) for symbol, _ in parts)
        own_rows = [
            row
            for start, end in ranges
            for row in rows[bisect.bisect_left(starts, start) : bisect.bisect_left(starts, end)]
        ]
        own_calls = [call for call in calls if any(a <= call.start < b for a, b in ranges)]
        if not own_rows:
            raise ValueError(f"its DWARF has no lines for {parts[0].symbol.name}")
        found.append(CompiledFunction(parts, own_rows, own_calls, hidden, disassembly))
    return found
