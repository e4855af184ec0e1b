"""A patch is untrusted input. It may change C in the tree, and nothing that the build runs.

What that C names is not judged here, since the tools that read it are confined.
The patcher holds most of this earlier. The builder does not rely on that, as any client of the bus
can send it work.
"""

from collections.abc import Sequence

from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.evidence import Finding
from livesmith_kernel.c.changes import C_SUFFIXES
from livesmith_kernel.patch import FilePatch


def refusal(patches: Sequence[FilePatch]) -> Finding | None:
    """From the text, before any tool sees it."""
    for patch in patches:
        path = patch.path
        moved = patch.old_path and patch.new_path != patch.old_path
        if not path.endswith(C_SUFFIXES):
            return _finding(path, "is a Makefile, Kconfig, script or other input of the build")
        if path.startswith(("scripts/", "tools/")):
            return _finding(path, "is among the build's own tools, with rules of its own")
        if patch.opaque or moved:
            return _finding(path, "is renamed, deleted, or made a link or a binary")
    return None


def _finding(path: str, what: str) -> Finding:
    summary = f"{path} {what}, and such a patch is never built unattended."
    return Finding(code=ReasonCode.UNSUPPORTED_FILE, summary=summary, file=path)
