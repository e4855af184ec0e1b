"""Inline assembly: its operands, and whether it may change anything but them."""

import re
from dataclasses import dataclass

from livesmith_kernel.binary.gimple import Statement, split_arguments

_OPERAND = re.compile(r'(?:"\w+" )?"([^"]*)" (.+)')
# Barriers, annotations, BUG and WARN, jump labels, tests, reads of the CPU, and user memory.
_WITHOUT_TRACE = re.compile(
    r'""|\.byte 0x0f, 0x0b|__jump_table|\.altinstr_aux|^[^a-z]*(\d+: *)?\.pushsection \.discard\S+ '
    r'[^;]*\.popsection"$|lock; addl \$0|[lsm]fence|rep; nop|"(bt|test)[bwlq]? |%%gs:|"mov %%cr'
    r"|rd(tsc|msr|rand|seed|pid)|cpuid|prefetch|preempt_schedule|__(put|get)_user|pushf|\b(cli|sti)\b"
    r"|pv_ops\.(irq\.|\w+\.read_|\w+\.\w+_val\b|\w+\.make_)|\b(stac|clac)\b|0x0f,0x01,0xc[ab]"
)


@dataclass(frozen=True)
class Assembly:
    template: str
    # Values or places, as the dump writes them.
    outputs: tuple[str, ...]
    inputs: tuple[str, ...]
    written: tuple[str, ...]
    # It may change a register of the CPU, a device, or memory that it does not name.
    acts: bool


def assembly(statement: Statement) -> Assembly:
    head, _, rest = statement.text.removesuffix(")").partition('" :')
    template = head[head.find('"') :] + '"' * bool(rest)
    groups = [*rest.split(" :"), ""][:2]
    outputs, inputs = (
        [m.groups() for m in map(_OPERAND.fullmatch, split_arguments(group.strip())) if m]
        for group in groups
    )
    # The kernel names the word that a bit operation changes among its inputs.
    changed = inputs if re.search(r"\bbt[src]", template) else outputs
    written = tuple(text for constraint, text in changed if constraint.strip("=+") == "m")
    known = _WITHOUT_TRACE.search(template) or _WITHOUT_TRACE.search(groups[1].replace('"', ""))
    return Assembly(
        template,
        tuple(text for _, text in outputs),
        tuple(text for _, text in inputs),
        written,
        acts="__volatile__" in head and not (written or known),
    )
