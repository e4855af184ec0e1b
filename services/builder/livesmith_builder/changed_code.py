"""Tells the verifier where a patch's changed lines are in the module that was built of it."""

import logging
from collections.abc import Sequence
from pathlib import Path

from livesmith_builder import kpatch
from livesmith_builder.workspace import Workspace
from livesmith_contracts.exercise import ChangedCode
from livesmith_kernel.apply import Application
from livesmith_kernel.line_code.changed import changed_code
from livesmith_kernel.line_code.compiled_lines import CompiledFunction, compiled_functions
from livesmith_kernel.line_code.machine_flow import Disassembly, disassembled
from livesmith_kernel.line_code.placement import placed
from livesmith_kernel.line_numbers import LineMap
from livesmith_kernel.symbols import Symbols
from livesmith_kernel.target import Unit
from livesmith_runtime import process
from livesmith_runtime.text import one_line

logger = logging.getLogger(__name__)


async def changed_code_in(
    space: Workspace, module: bytes | None, units: Sequence[Unit], fix: Application, lines: LineMap
) -> tuple[ChangedCode | None, str]:
    """With a line for the build's log, if the objects could not be read."""
    if module is None:
        return None, ""
    file = space.scratch / "module.ko"
    file.write_bytes(module)
    listing = await disassembled(file)
    objects = [(space.patched.folder / u.object, kpatch.extract_of(space, u)) for u in units]
    return await process.in_thread(from_objects, objects, module, listing, fix, lines)


def from_objects(
    objects: Sequence[tuple[Path, Path]],
    module: bytes,
    listing: str,
    fix: Application,
    lines: LineMap,
) -> tuple[ChangedCode, str]:
    """Each object comes with what kpatch took from it. A failure here does not cost the module."""
    try:
        symbols, disassembly, files = Symbols(module), Disassembly(listing), set(fix.changed)
        compiled: list[CompiledFunction] = []
        for built, extract in objects:
            if extract.exists():
                data = built.read_bytes()
                parts = placed(Symbols(data), Symbols(extract.read_bytes()), symbols)
                compiled += compiled_functions(data, parts, disassembly, files, lines.line)
        return changed_code(fix, compiled), ""
    except Exception as error:
        logger.warning("the changed lines were not found in the module", exc_info=error)
        # An OSError would name this machine's folders.
        said = error.strerror if isinstance(error, OSError) else error
        why = one_line(f"{type(error).__name__}: {said}")
        return changed_code(fix, None), f"livesmith: no changed line can be watched ({why})\n"
