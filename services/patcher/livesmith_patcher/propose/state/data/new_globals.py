"""A variable that the fix adds lives in the module, where some of the kernel's sections are not."""

from livesmith_kernel.c.edits import without_markers
from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_patcher.propose.state.candidate import Candidate
from livesmith_patcher.propose.state.data import variables
from livesmith_patcher.propose.state.data.tables import SECTIONS


def settle_globals(candidate: Candidate) -> None:
    for path in candidate.sources:
        known = {variables.name_of(item) for item in candidate.originals(path)}
        for item in reversed(candidate.items(path)):
            name = variables.name_of(item)
            if not name or name in known:
                continue
            if item.kind is Kind.MACRO_CALL and item.name.startswith("DEFINE_PER_CPU"):
                raise Refused(
                    f"The fix adds the per-CPU variable {name}, which kpatch cannot link."
                )
            if set(SECTIONS) & set(item.tokens):
                text = without_markers(candidate.text_of(path, item), SECTIONS)
                candidate.replace(path, item, text.replace(" ;", ";"))
                candidate.note_edit(path, None, f"{name} goes into a section of its own.")
