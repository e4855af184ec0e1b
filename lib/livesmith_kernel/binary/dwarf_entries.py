"""Steps through the entries of 32-bit DWARF 4 and 5, and decodes only the attributes asked for."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

SUBPROGRAM, INLINED = 0x2E, 0x1D
SIBLING, NAME, LOW_PC, HIGH_PC, ORIGIN, RANGES = 0x01, 0x03, 0x11, 0x12, 0x31, 0x55
CALL_FILE, CALL_LINE = 0x58, 0x59
STRING, STRP, LINE_STRP, IMPLICIT = 0x08, 0x0E, 0x1F, 0x21
# The bytes that each form takes.
_SIZES = {0x01: 8, 0x05: 2, 0x06: 4, 0x07: 8, 0x0B: 1, 0x0C: 1, 0x0E: 4, 0x10: 4, 0x11: 1, 0x12: 2}
_SIZES |= {0x13: 4, 0x14: 8, 0x17: 4, 0x19: 0, 0x1E: 16, 0x1F: 4, 0x20: 8, 0x21: 0}
_NUMBERS = (0x0D, 0x0F, 0x15, 0x22, 0x23)
# Blocks, by the size of the length before them. 0 is a number of variable length.
_BLOCKS = {0x03: 2, 0x04: 4, 0x09: 0, 0x0A: 1, 0x18: 0}


class Shape(NamedTuple):
    """An abbreviation."""

    tag: int
    has_children: bool
    has_code: bool
    # (bytes to step over, attribute, form) for each attribute that is wanted or of no fixed size.
    steps: tuple[tuple[int, int, int], ...]
    tail: int
    # The values that stand in the abbreviation, and not in its entries.
    constants: Mapping[int, int]


def number_at(data: bytes, at: int) -> tuple[int, int]:
    """An unsigned number of variable length, and where it ends."""
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7F) << shift
        shift, at = shift + 7, at + 1
    return value | data[at] << shift, at + 1


def shapes_at(data: bytes, at: int, wanted: Collection[int]) -> Iterator[tuple[int, Shape]]:
    while data[at]:
        code, at = number_at(data, at)
        tag, at = number_at(data, at)
        has_children, at = bool(data[at]), at + 1
        steps, skip, has_code, constants = [], 0, False, {}
        while data[at]:
            attribute, at = number_at(data, at)
            form, at = number_at(data, at)
            if form == IMPLICIT:
                constants[attribute], at = number_at(data, at)
            has_code |= attribute in (LOW_PC, RANGES)
            if form in _SIZES and attribute not in wanted:
                skip += _SIZES[form]
            else:
                steps.append((skip, attribute, form))
                skip = 0
        at += 2
        yield code, Shape(tag, has_children, has_code, tuple(steps), skip, constants)


def entry_at(data: bytes, at: int, shape: Shape) -> tuple[dict[int, tuple[int, int]], int]:
    """The form and place of each attribute in `steps`, and where the next entry begins."""
    found = {}
    for skip, attribute, form in shape.steps:
        at += skip
        found[attribute] = form, at
        at = at + _SIZES[form] if form in _SIZES else end_of(data, form, at)
    return found, at + shape.tail


def end_of(data: bytes, form: int, at: int) -> int:
    if form in _SIZES:
        return at + _SIZES[form]
    if form == STRING:
        return data.index(0, at) + 1
    if form in _NUMBERS:
        return number_at(data, at)[1]
    if width := _BLOCKS[form]:
        return at + width + int.from_bytes(data[at : at + width], "little")
    return sum(number_at(data, at))


def fixed_at(data: bytes, form: int, at: int) -> int:
    return int.from_bytes(data[at : at + _SIZES[form]], "little")


def constant_at(data: bytes, form: int, at: int) -> int:
    return number_at(data, at)[0] if form in _NUMBERS else fixed_at(data, form, at)
