"""RENAME_HELPER: a helper, constant, type or variable that the target spells another way."""

from collections.abc import Iterator

from livesmith_contracts.advice import Substitution
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.c.api_history import history
from livesmith_kernel.c.effects import operations
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.tokens import tokens_of
from livesmith_patcher.propose.backport.calls import context_lines, headers, tags
from livesmith_patcher.propose.backport.calls.foresee import Mismatch
from livesmith_patcher.propose.backport.calls.mending import about, mend, remembered, usable
from livesmith_patcher.propose.backport.calls.variables import other_variable
from livesmith_patcher.propose.context import NotApplicable, Proposal, RewriteContext

_DROP_REASON = "SKB_DROP_REASON_"


def rename_helper(context: RewriteContext) -> Proposal:
    return mend(context, {ReasonCode.MISSING_API_OR_INCLUDE}, _equivalent)


def _equivalent(context: RewriteContext, mismatch: Mismatch) -> Substitution:
    name, view = mismatch.symbol, mismatch.body.view
    is_word = mismatch.arguments is None and name.islower() and " " not in name
    if is_word and (rule := other_variable(context, mismatch)):
        return rule
    found = next(usable(_candidates(context, mismatch), mismatch), None)
    if found is None:
        raise NotApplicable(f"No other spelling of {name} is known.")
    if view.definitions(name) or headers.providing(view, name):
        raise NotApplicable(f"The target has {name} itself.")
    if found.basis != "api_history":
        _confirm_same_operations(found)
    return found


def _candidates(context: RewriteContext, mismatch: Mismatch) -> Iterator[Substitution]:
    name = mismatch.symbol
    yield from (entry.rule("helper") for entry in about(history().helpers, mismatch))
    if shown := context_lines.other_name(context, mismatch):
        yield Substitution(
            kind="helper", upstream=name, target=shown[0], basis="fix_context", evidence=shown[1]
        )
    if tag := tags.other_tag(context, mismatch):
        yield tag
    if name.startswith(_DROP_REASON) and _is_only_passed(mismatch):
        yield Substitution(
            kind="helper",
            upstream=name,
            target=f"{_DROP_REASON}NOT_SPECIFIED",
            basis="api_history",
            evidence="the reason for a drop only reaches a tracepoint",
        )
    yield from remembered(context, "helper", "equivalent")


def _is_only_passed(mismatch: Mismatch) -> bool:
    """Not if the fix tells this reason from others anywhere."""
    tree = mismatch.body.view.tree
    for path in tree.changed:
        tokens = tokens_of(tree.read(path) or "")
        for at in (index for index, token in enumerate(tokens) if token == mismatch.symbol):
            if {"==", "!=", "case", "<", ">", "<=", ">="} & {*tokens[at - 1 : at + 2]}:
                return False
    return True


def _confirm_same_operations(rule: Substitution) -> None:
    old, new = (operations((*tokens_of(side), "(", ")")) for side in (rule.upstream, rule.target))
    if old != new:
        raise Refused(
            f"`{rule.upstream}` takes or gives back a lock or a reference, and nothing proves that "
            f"the target's `{rule.target}` does the same."
        )
