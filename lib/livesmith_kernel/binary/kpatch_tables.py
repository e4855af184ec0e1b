"""The tables that a livepatch module hands to the kernel, as kpatch-patch.h declares them."""

from livesmith_contracts.evidence import ReplacedFunction
from livesmith_kernel.binary.elf import ObjectFile

# struct kpatch_patch_func: five longs, then the name and the object's name.
_FUNC_SIZE, _FUNC_NAME, _FUNC_OBJECT = 56, 40, 48
_CALLBACK_SIZE, _CALLBACK_OBJECT = 16, 8  # a function, and its object's name


def replaced_functions(module: bytes) -> tuple[ReplacedFunction, ...]:
    """What a livepatch will redirect, from the table that it hands to the kernel."""
    elf, table = ObjectFile(module), ".kpatch.funcs"
    functions = [
        ReplacedFunction(
            object=elf.string_at(table, start + _FUNC_OBJECT),
            name=elf.string_at(table, start + _FUNC_NAME),
        )
        for start in range(0, len(elf.data(table)), _FUNC_SIZE)
    ]
    return tuple(sorted(functions, key=lambda function: (function.object, function.name)))


def callback_objects(module: bytes) -> tuple[str, ...]:
    """The objects for which a livepatch has callbacks."""
    elf = ObjectFile(module)
    tables = (s.name for s in elf.sections if s.name.startswith(".kpatch.callbacks."))
    found = {
        elf.string_at(table, start + _CALLBACK_OBJECT)
        for table in tables
        for start in range(0, len(elf.data(table)) - _CALLBACK_OBJECT, _CALLBACK_SIZE)
    }
    return tuple(sorted(found))
