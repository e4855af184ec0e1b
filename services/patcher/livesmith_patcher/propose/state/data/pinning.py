"""The last resort for a pointer into the module that nothing can take back."""

from livesmith_contracts.codes import ReasonCode
from livesmith_patcher.propose.state import callbacks
from livesmith_patcher.propose.state.work import Work

_STATEMENTS = (
    "/* Never given back: the kernel may keep a pointer into the livepatch. */\n"
    f"__module_get({callbacks.LIVEPATCH});"
)


def pin(work: Work, path: str, why: str) -> None:
    before = work.read(path)
    callbacks.on(work, path, "pre_patch", _STATEMENTS, name="pin")
    if work.read(path) != before:
        work.did(path, None, f"The module keeps itself in memory for good, as {why}.")
        work.review.append(
            f"The module is pinned, as {why}. That pointer is still followed once the patch is "
            "disabled, and new code then runs beside old."
        )


def pin_what_is_left(work: Work) -> None:
    """Only in a round that has found nothing better to do about the audit's blocks."""
    if work.edits:
        return
    for block in work.blocks:
        if block.code is ReasonCode.POINTER_INTO_MODULE and block.file:
            pin(work, block.file, f"nothing takes back the address of {block.symbol}")
