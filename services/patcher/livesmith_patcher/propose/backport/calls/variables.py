"""A local variable or parameter that the target's function has under another name."""

from livesmith_contracts.advice import Substitution
from livesmith_kernel.c.api_history import history
from livesmith_patcher.propose.backport.calls import context_lines
from livesmith_patcher.propose.backport.calls.body import MEMBER_OF, Body
from livesmith_patcher.propose.backport.calls.foresee import Mismatch
from livesmith_patcher.propose.backport.calls.mending import about, remembered, usable
from livesmith_patcher.propose.context import RewriteContext


def other_variable(context: RewriteContext, mismatch: Mismatch) -> Substitution | None:
    body, name = mismatch.body, mismatch.symbol
    rule = Substitution(
        kind="variable", upstream=name, target="", basis="guess", function=body.item.name
    )
    shown = context_lines.other_name(context, mismatch)
    if shown and shown[0] in body.variables and shown[0] not in _brought(body):
        update = {"target": shown[0], "basis": "fix_context", "evidence": shown[1]}
        return rule.model_copy(update=update)
    for entry in about(history().variables, mismatch):
        if str(body.parameters.get(entry.target)) == entry.type:
            return entry.rule("variable", body.item.name)
    local = (rule for rule in remembered(context, "variable") if rule.function == body.item.name)
    if known := next(usable(local, mismatch), None):
        return known
    if other := _by_its_members(body, name):
        evidence = f"{other} is the only variable whose struct has the fields that the fix uses"
        return rule.model_copy(update={"target": other, "evidence": evidence})
    return None


def _brought(body: Body) -> set[str]:
    return set(body.variables) - set(body.unpatched)


def _by_its_members(body: Body, name: str) -> str | None:
    tokens = ("", *body.tokens)
    uses = {
        (tokens[at + 1], tokens[at + 2])
        for at in range(1, len(tokens) - 2)
        if tokens[at] == name and tokens[at - 1] not in MEMBER_OF and tokens[at + 1] in MEMBER_OF
    }
    fitting = [
        other
        for other, kind in body.variables.items()
        if uses and kind and kind.is_record and other not in _brought(body)
        if all(
            (mark == "->") == (kind.depth == 1) and member in body.view.members(kind.base)
            for mark, member in uses
        )
    ]
    return fitting[0] if len(fitting) == 1 else None
