"""Inline assembly: its operands, and whether it may change anything but them."""

import re
from dataclasses import dataclass

from livesmith_kernel.binary.gimple import Statement, split_arguments
from livesmith_kernel.x86_64.inline_assembly import CHANGES_AN_INPUT, WITHOUT_TRACE

_OPERAND = re.compile(r'(?:"\w+" )?"([^"]*)" (.+)')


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
    changed = inputs if CHANGES_AN_INPUT.search(template) else outputs
    written = tuple(text for constraint, text in changed if constraint.strip("=+") == "m")
    known = WITHOUT_TRACE.search(template) or WITHOUT_TRACE.search(groups[1].replace('"', ""))
    return Assembly(
        template,
        tuple(text for _, text in outputs),
        tuple(text for _, text in inputs),
        written,
        acts="__volatile__" in head and not (written or known),
    )
