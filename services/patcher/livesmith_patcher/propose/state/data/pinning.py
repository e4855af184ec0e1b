"""The last resort for a pointer into the module that nothing can take back."""

from livesmith_contracts.codes import ReasonCode
from livesmith_patcher.propose.state import callbacks
from livesmith_patcher.propose.state.candidate import Candidate

_STATEMENTS = (
    "/* Never given back: the kernel may keep a pointer into the livepatch. */\n"
    f"__module_get({callbacks.LIVEPATCH});"
)


def pin(candidate: Candidate, path: str, why: str) -> None:
    before = candidate.read(path)
    callbacks.on(candidate, path, "pre_patch", _STATEMENTS, name="pin")
    if candidate.read(path) != before:
        candidate.note_edit(path, None, f"The module keeps itself in memory for good, as {why}.")
        candidate.review.append(
            f"The module is pinned, as {why}. That pointer is still followed once the patch is "
            "disabled, and new code then runs beside old."
        )


def pin_what_is_left(candidate: Candidate) -> None:
    """Only in a round that has found nothing better to do about the audit's blocks."""
    if candidate.edits:
        return
    for block in candidate.blocks:
        if block.code is ReasonCode.POINTER_INTO_MODULE and block.file:
            pin(candidate, block.file, f"nothing takes back the address of {block.symbol}")
