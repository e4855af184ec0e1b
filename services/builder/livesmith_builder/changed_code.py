"""Tells the verifier where a patch's changed lines are in the module that was built of it."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from livesmith_builder.workspace import Workspace
from livesmith_contracts.exercise import ChangedCode
from livesmith_kernel.apply import Application
from livesmith_kernel.binary.symbols import Symbols
from livesmith_kernel.c.line_numbers import LineMap
from livesmith_kernel.line_code.changed import changed_code, renumbers_itself
from livesmith_kernel.line_code.compiled_lines import CompiledFunction, compiled_functions
from livesmith_kernel.line_code.placement import placed
from livesmith_kernel.x86_64.machine_flow import Disassembly, disassembled
from livesmith_runtime import process
from livesmith_runtime.text import one_line

logger = logging.getLogger(__name__)


class Mapped(NamedTuple):
    code: ChangedCode
    # Lines for the build's log, on what could not be mapped. That never costs the module.
    remarks: str


async def changed_code_in(
    space: Workspace,
    module: bytes,
    objects: Sequence[tuple[Path, Path]],
    fix: Application,
    lines: LineMap,
) -> Mapped:
    file = space.scratch / "module.ko"
    try:
        file.write_bytes(module)
        listing = await disassembled(file)
    except Exception as error:
        return _unknown(fix, error)
    return await process.in_thread(from_objects, objects, module, listing, fix, lines)


def from_objects(
    objects: Sequence[tuple[Path, Path]],
    module: bytes,
    listing: str,
    fix: Application,
    lines: LineMap,
) -> Mapped:
    """Each object comes with what kpatch took from it. `listing` is the module's disassembly."""
    try:
        symbols, disassembly, files = Symbols(module), Disassembly(listing), set(fix.changed)
        compiled: list[CompiledFunction] = []
        for built, extract in objects:
            if extract.exists():
                data = built.read_bytes()
                parts = placed(Symbols(data), Symbols(extract.read_bytes()), symbols)
                compiled += compiled_functions(data, parts, disassembly, files, lines.line)
        code = changed_code(fix, compiled)
    except Exception as error:
        return _unknown(fix, error)
    blind = {
        f.name: "it was not found just once in the module" for f in compiled if not f.is_placed
    }
    blind |= {
        p: "it has its own #line" for p in fix.changed if renumbers_itself(fix.after[p] or "")
    }
    return Mapped(code, "".join(_remark(name, why) for name, why in blind.items()))


def _unknown(fix: Application, error: Exception) -> Mapped:
    logger.warning("the changed lines were not found in the module", exc_info=error)
    # An OSError would name this machine's folders.
    said = error.strerror if isinstance(error, OSError) else error
    why = one_line(f"{type(error).__name__}: {said}")
    return Mapped(changed_code(fix, None), _remark("the patch", why))


def _remark(where: str, why: str) -> str:
    return f"livesmith: no changed line of {where} can be watched: {why}\n"
