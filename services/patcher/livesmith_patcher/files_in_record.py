"""What the target says of a CVE whose patch cannot be had, from the files that its record names."""

import posixpath
import re
from functools import lru_cache

from livesmith_contracts import unresolved
from livesmith_contracts.codes import SkipReason
from livesmith_contracts.events import CaseHeld, CaseSkipped
from livesmith_contracts.resolution import Resolution
from livesmith_kernel.target import Target
from livesmith_patcher.relevance import NEVER_COMPILED, is_compiled, may_be_elsewhere

_PLAIN_PATH = re.compile(r"\w[\w.,+@-]*(/\w[\w.,+@-]*)*", re.ASCII)
_FUNCTION = re.compile(r"\b[a-z_]\w*_\w+")
_HEAD = re.compile(r"\n\w.*")


def without_patch(resolution: Resolution, target: Target, run_id: str) -> CaseSkipped | CaseHeld:
    paths = resolution.metadata.program_files
    title = resolution.metadata.title or ""
    if resolution.files_may_settle and all(_is_left_out(path, title, target) for path in paths):
        return unresolved.skipped(
            SkipReason.NOT_COMPILED,
            f"Nothing in this kernel or its modules is built from {', '.join(paths[:8])}, which "
            "the CVE's record gives as the files that its fix changes.",
            "No module is needed for this kernel. Another configuration may need one.",
        )
    return unresolved.ending(resolution, run_id)


def _is_left_out(path: str, title: str, target: Target) -> bool:
    if (known := _left_out_by_path(path, target)) is not None:
        return known
    # The record names mainline's file. In this kernel its function may still be in a neighbour.
    functions = _FUNCTION.findall(title)
    heads = _function_heads(posixpath.dirname(path), target) if functions else ""
    return not any(
        f"{name}(" in heads
        and name not in (target.read(path) or "")
        and re.search(rf"^(\w.*\b)?{name}\(.*[^;\n]$", heads, re.MULTILINE)
        for name in functions
    )


@lru_cache(maxsize=2**13)
def _left_out_by_path(path: str, target: Target) -> bool | None:
    """None for a file that the tree has, and that no unit is built from."""
    if not _PLAIN_PATH.fullmatch(path) or is_compiled(path, target):
        return False
    if NEVER_COMPILED.match(path):
        return True
    return None if target.has(path) else not may_be_elsewhere(path, target)


@lru_cache(maxsize=1024)
def _function_heads(folder: str, target: Target) -> str:
    """The lines of a folder's compiled files that begin with a word."""
    files = _compiled_by_folder(target).get(folder, ())
    return "".join("".join(_HEAD.findall(f"\n{target.read(file) or ''}")) for file in files)


@lru_cache(maxsize=16)
def _compiled_by_folder(target: Target) -> dict[str, list[str]]:
    by_folder: dict[str, list[str]] = {}
    for file in target.compiled_files:
        by_folder.setdefault(file.rpartition("/")[0], []).append(file)
    return by_folder
