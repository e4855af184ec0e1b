"""An exported function stays exported, with the type that modules know."""

from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.users import exported_by
from livesmith_patcher.propose.state.candidate import Candidate
from livesmith_patcher.propose.state.interfaces.old_functions import OldFunctions, signature


def keep_exports(candidate: Candidate) -> None:
    changes, kept = candidate.changes(), OldFunctions(candidate)
    arrived = {c.item.name for _, c in changes if not c.old and c.item.kind is Kind.FUNCTION}
    for path, change in changes:
        old, new = change.old, change.new
        if old and not new and (name := exported_by(old)):
            if name in arrived:
                raise Refused(f"The fix moves the exported {name}, which modules find in {path}.")
            if now := [item for item in candidate.items(path) if exported_by(item) == name]:
                candidate.replace(path, now[0], candidate.original_text(path, old))
                candidate.note_edit(path, name, "Is exported in the way that the target has it.")
                candidate.review.append(
                    f"The fix changes which modules may link with {name}, and the rewrite cannot: "
                    f"it stays {old.name}."
                )
            else:
                kept.need([name])
        elif old and new and old.kind is Kind.FUNCTION:
            is_exported = old.name in map(exported_by, candidate.originals(path))
            if is_exported and signature(old) != signature(new):
                kept.fork(old.name)
    for site in kept.restore():
        if site.name in map(exported_by, candidate.originals(site.path)):
            candidate.reasons.append(f"{site.name} keeps its type and its export, and so its CRC.")
            candidate.review.append(
                f"No code in the tree calls the old {site.name} any more, and it stays as it is. A "
                "module from outside the tree that calls it does not get the fix. If other code of "
                "the fix now does its work, that is left undone for an object from before loading."
            )
