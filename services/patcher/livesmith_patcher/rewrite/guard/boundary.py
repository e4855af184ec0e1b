"""The rewrites that only a person may approve, however well they were made."""

from collections.abc import Iterator

from livesmith_contracts.analysis import SemanticRole
from livesmith_kernel.changes import C_SUFFIXES, changes
from livesmith_kernel.csource import Item
from livesmith_patcher.rewrite.guard import effects
from livesmith_patcher.rewrite.guard.function import Function
from livesmith_patcher.rewrite.task import Draft, Rewritten, Task
from livesmith_patcher.risks import semantic_role

RISKY = {
    SemanticRole.LOCKING_ORDER: "locking",
    SemanticRole.REFCOUNT_LIFETIME: "an object's lifetime",
}


def beyond_the_boundary(task: Task, rewritten: Rewritten, folded: Draft) -> Iterator[str]:
    """`folded` is the proposal with any workaround undone, so that it differs by the fix alone."""
    for old, new in rewritten.moved.items():
        yield f"The fix is for {old}, and is put in {new}."
    placed = [misfit for misfit in task.draft.misfits if misfit not in rewritten.draft.misfits]
    if task.unit is None and len({(m.path, m.units) for m in placed}) > 1:
        yield "Several change units are rewritten in one attempt."
    roles = [(task.unit.name, task.unit.semantic_role)] if task.unit else []
    for name, role in (*roles, *_roles(task, rewritten, folded)):
        if role in RISKY:
            yield f"The change to {name} is about {RISKY[role]}, and it was rewritten."


def _roles(task: Task, rewritten: Rewritten, folded: Draft) -> Iterator[tuple[str, SemanticRole]]:
    """Of the whole change to each item that this round touched, whatever the plan calls it."""
    for path in (path for path in rewritten.draft.changed if path.endswith(C_SUFFIXES)):
        touched = {c.item.name for c in changes(task.draft.read(path), rewritten.draft.read(path))}
        for change in changes(task.target.read(path), folded.read(path)):
            if change.new and change.item.name in touched:
                yield change.item.name, role_of(change.old, change.new)


def role_of(was: Item | None, now: Item) -> SemanticRole:
    """A check excuses what is given back on its way out, and nothing that is taken."""
    function = Function(was, now)
    added = [function[j] for j in sorted(function.fresh)]
    texts = ([f"{statement};" for statement in side] for side in (added, function.removed))
    if (role := semantic_role((), *texts)) in RISKY:
        return role
    leaving = {
        function[j].path for j in function.exits if function.fresh & {*function[j].path[-1:]}
    }
    kept = [statement for statement in added if statement.path not in leaving]
    changed = [held for s in (*kept, *function.removed) for held in effects.gives_back(s)]
    for statement in (*added, *function.removed):
        counts = effects.operations(statement.tokens)
        changed += [held for held in effects.takes(statement) if held.is_lock or counts]
    if any(held.is_lock for held in changed):
        return SemanticRole.LOCKING_ORDER
    return SemanticRole.REFCOUNT_LIFETIME if changed else role
