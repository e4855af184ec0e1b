"""After this, the trace events are the target's, and each exported function is where it was."""

from livesmith_patcher.propose.state.interfaces.additions import move_additions
from livesmith_patcher.propose.state.interfaces.events import silence_events
from livesmith_patcher.propose.state.interfaces.exports import keep_exports
from livesmith_patcher.propose.state.work import Work


def keep_interfaces(work: Work) -> None:
    earlier = len(work.edits)
    silence_events(work)
    keep_exports(work)
    # Sparing a header is no reason by itself to make a candidate of a fix.
    if len(work.edits) > earlier:
        move_additions(work)
