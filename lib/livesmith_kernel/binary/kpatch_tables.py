"""The tables that a livepatch module hands to the kernel, as kpatch-patch.h declares them."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from livesmith_contracts.evidence import ReplacedFunction
from livesmith_kernel.binary.elf import ObjectFile

# The names of sections, or their starts. A callback's ends with its phase.
ANY_TABLE, FUNCTIONS, CALLBACKS = ".kpatch.", ".kpatch.funcs", ".kpatch.callbacks."
FORCED = ".kpatch.force"
# struct kpatch_patch_func: new_addr, new_size, old_addr, old_size, sympos, name, objname.
_FUNC_SIZE, _FUNC_POSITION, _FUNC_NAME, _FUNC_OBJECT = 56, 32, 40, 48
_CALLBACK_SIZE, _CALLBACK_OBJECT = 16, 8  # a function, and its object's name


class Replacement(NamedTuple):
    object: str
    name: str
    position: int  # among the object's symbols of that name, from 1
    # Where its new code is.
    section: str
    offset: int


def replacements(elf: ObjectFile) -> Iterator[Replacement]:
    table = elf.data(FUNCTIONS)
    for start, _, index, addend in elf.relocation_table(elf.index(FUNCTIONS)):
        if start % _FUNC_SIZE == 0:
            _, _, home, value, _ = elf.symbols[index]
            yield Replacement(
                elf.string_at(FUNCTIONS, start + _FUNC_OBJECT),
                elf.string_at(FUNCTIONS, start + _FUNC_NAME),
                struct.unpack_from("<Q", table, start + _FUNC_POSITION)[0] or 1,
                elf.sections[home].name,
                value + addend,
            )


def replaced_functions(module: bytes) -> tuple[ReplacedFunction, ...]:
    """What a livepatch will redirect, from the table that it hands to the kernel."""
    found = sorted(replacements(ObjectFile(module)))
    return tuple(ReplacedFunction(object=each.object, name=each.name) for each in found)


def callback_objects(module: bytes) -> tuple[str, ...]:
    """The objects for which a livepatch has callbacks."""
    elf = ObjectFile(module)
    tables = (s.name for s in elf.sections if s.name.startswith(CALLBACKS))
    found = {
        elf.string_at(table, start + _CALLBACK_OBJECT)
        for table in tables
        for start in range(0, len(elf.data(table)) - _CALLBACK_OBJECT, _CALLBACK_SIZE)
    }
    return tuple(sorted(found))
