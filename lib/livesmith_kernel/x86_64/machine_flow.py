"""The basic blocks of a compiled x86-64 function, with the kernel's own ways between them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from livesmith_kernel.binary.section_offsets import Relocatable, offset_of, place, section_of
from livesmith_runtime import confinement, process

_PREFIXES = r"(?:(?:lock|rep[nez]*|[cd]s|data16|notrack|bnd|rex[.\w]*) +)*"
_INSTRUCTION = re.compile(rf"^ *([0-9a-f]+):\t{_PREFIXES}(\S+) *(\S*)", re.M)
_SECTION = re.compile(r"^Disassembly of section (.*):$", re.M)
_NEVER_RETURNS = re.compile(
    r"__stack_chk_fail|(__)?fortify_panic|panic|abort|usercopy_abort|do_exit|do_group_exit"
    r"|do_task_dead|make_task_dead|kthread_(complete_and_)?exit|__module_put_and_kthread_exit"
)
_ONLY_READ = ("cmp", "test", "bt", "push", "mul", "imul", "div", "idiv", "jmp")
_USE_FLAGS = ("cmov", "set", "sbb", "adc")
_BUG_FLAGS = {12: 10, 8: 4, 6: 4}  # where they are, by the size of struct bug_entry
_WARNING = 1


class Instruction(NamedTuple):
    place: int
    end: int
    mnemonic: str
    operand: str

    @property
    def calls(self) -> bool:
        return self.mnemonic.startswith("call")

    @property
    def is_padding(self) -> bool:
        return self.mnemonic.startswith(("nop", "int3")) or self[2:] == ("xchg", "%ax,%ax")

    @property
    def touches_memory(self) -> bool:
        """Beyond the stack, where gcc keeps what it likes."""
        is_address = "(" in self.operand and "(%rsp" not in self.operand
        return is_address and not self.mnemonic.startswith(("lea", "nop"))

    @property
    def has_effect(self) -> bool:
        """It calls, stores or traps, which gcc never does before it knows that it must."""
        writes = self.operand.endswith(")") and not self.mnemonic.startswith(_ONLY_READ)
        stores = writes and self.touches_memory
        return self.calls or stores or self.mnemonic == "ud2"


@dataclass(eq=False)
class Block:
    instructions: list[Instruction]
    successors: list["Block"] = field(default_factory=list)
    predecessors: list["Block"] = field(default_factory=list)
    # It ends with a choice: a conditional jump, a jump label or a table of jumps.
    chooses: bool = False
    # Paths join here, and one of them comes from the instruction above.
    joins_from_above: bool = False

    @property
    def returns(self) -> bool:
        """Or jumps to another function."""
        return not self.successors and self.instructions[-1].mnemonic.startswith(("ret", "jmp"))

    @property
    def uses_flags(self) -> bool:
        """It chooses a value without a jump."""
        return any(each.mnemonic.startswith(_USE_FLAGS) for each in self.instructions)


async def disassembled(built: Path) -> str:
    command = ["objdump", "--disassemble", "--disassemble-zeroes", "--no-show-raw-insn", str(built)]
    done = await confinement.run(command, confinement.View(read=(built,)), timeout=600)
    return process.checked(command, done).text


class Disassembly:
    def __init__(self, listing: str) -> None:
        parts = _SECTION.split(listing)
        self._texts = dict(zip(parts[1::2], parts[2::2], strict=True))

    def instructions(self, section: str, start: int, size: int, at: int) -> list[Instruction]:
        """Those of a function, as if it began at the place `at`."""
        listed = _INSTRUCTION.findall(self._texts.get(section, ""))
        rows = [row for row in listed if start <= int(row[0], 16) < start + size]
        places = [*(int(row[0], 16) - start + at for row in rows), at + size]
        if places[0] != at:
            raise ValueError(f"objdump lists no instruction at {section}+{start:#x}")
        return [
            Instruction(here, end, mnemonic, _moved(mnemonic, operand, at - start))
            for (here, end), (_, mnemonic, operand) in zip(pairwise(places), rows, strict=True)
        ]


def _moved(mnemonic: str, operand: str, shift: int) -> str:
    is_direct = mnemonic.startswith(("j", "loop")) and operand[:1] != "*"
    return f"{int(operand, 16) + shift:x}" if is_direct else operand


class HiddenJumps:
    """The ways that the kernel's tables add to an object's code, or take from it."""

    def __init__(self, built: Relocatable) -> None:
        self.built = built
        self.labels = dict(self._pairs("__jump_table", 16))
        self.fixups = dict(self._pairs("__ex_table", 12))
        self.alternatives = built.index(".altinstr_aux")

    def _pairs(self, section: str, size: int) -> Iterator[tuple[int, int]]:
        fields = dict(self.built.targets(self.built.index(section)))
        yield from (
            (to, fields[at + 4]) for at, to in fields.items() if not at % size and at + 4 in fields
        )

    @cached_property
    def warnings(self) -> set[int]:
        """The `ud2` instructions after which the kernel goes on."""
        table, sections = self.built.data("__bug_table"), self.built.sections
        sites = [
            (at, to)
            for at, to in self.built.targets(self.built.index("__bug_table"))
            if ".text" in sections[section_of(to)].name
            and "rodata" not in sections[section_of(to)].name
        ]
        flags = _BUG_FLAGS.get(len(table) // len(sites)) if sites else None
        return {to for at, to in sites if flags is None or table[at + flags] & _WARNING}

    @cached_property
    def in_tables(self) -> set[int]:
        """Where an indirect jump may lead."""
        tables = (i for i, s in enumerate(self.built.sections) if s.name.startswith(".rodata"))
        return {to for index in tables for _, to in self.built.targets(index)}

    def ways(self, instruction: Instruction) -> list[int]:
        """Where it may lead, perhaps in another function. Exceptions are left out."""
        at, end, mnemonic, operand = instruction
        if at in self.labels:
            return [end, self.labels[at]]
        if mnemonic.startswith(("j", "loop")):
            if operand[:1] == "*":
                return sorted(self.in_tables)
            relocated = self._target(end - 4) if end - at > 4 else None
            target = int(operand, 16) if relocated is None else relocated + 4
            if self.alternatives and section_of(target) == self.alternatives:
                return [end, *self._feature_test(target)]
            return [target] if mnemonic.startswith("jmp") else [end, target]
        if instruction.calls:
            return [] if _NEVER_RETURNS.fullmatch(self.built.symbol_at(end - 4)) else [end]
        if mnemonic == "ud2":
            return [end] if at in self.warnings else []
        return [] if mnemonic.startswith(("ret", "int3")) else [end]

    def _target(self, at: int) -> int | None:
        return self.built.target(section_of(at), offset_of(at))

    def _feature_test(self, start: int) -> list[int]:
        """static_cpu_has() jumps to a test outside the function, which jumps back either way."""
        jumps = (
            to + 4
            for at, to in self.built.targets(self.alternatives)
            if place(self.alternatives, at) > start and section_of(to + 4)
        )
        return list(jumps)[:2]


def blocks_of(instructions: Sequence[Instruction], hidden: HiddenJumps) -> list[Block]:
    """Of a function and its cold part. The first is its entry. Padding that never runs has none."""
    inside = {instruction.place for instruction in instructions}
    ways: dict[int, list[int]] = {}
    choosing, leaders = set(), {instructions[0].place}
    for instruction in instructions:
        at, found = instruction.place, hidden.ways(instruction)
        if len(found) > 1:
            choosing.add(at)
        if at in hidden.fixups:
            found.append(hidden.fixups[at])
        ways[at] = [to for to in dict.fromkeys(found) if to in inside]
        if found != [instruction.end] or instruction.end not in inside:
            leaders.update(ways[at], [instruction.end])
    blocks: list[Block] = []
    for instruction in instructions:
        if instruction.place in leaders or blocks[-1].instructions[-1].end != instruction.place:
            blocks.append(Block([]))
        blocks[-1].instructions.append(instruction)
    by_place = {block.instructions[0].place: block for block in blocks}
    entered = Counter(to for block in blocks for to in ways[block.instructions[-1].place])
    kept: list[Block] = []
    for block in blocks:
        first, last = block.instructions[0], block.instructions[-1]
        if kept and not entered[first.place] and all(i.is_padding for i in block.instructions):
            entered[last.end] -= last.end in ways[last.place]
            continue
        kept.append(block)
        block.chooses = last.place in choosing
        block.successors = [by_place[to] for to in ways[last.place]]
        for successor in block.successors:
            successor.predecessors.append(block)
    for above, block in pairwise(kept):
        touches = above.instructions[-1].end == block.instructions[0].place
        joins = len(block.predecessors) > 1
        block.joins_from_above = touches and joins and above in block.predecessors
    return kept
