"""ADAPT_CONDITIONAL: the fix tests an option that the target has under another name."""

import re

from livesmith_contracts.advice import PlannedEdit, Substitution
from livesmith_kernel.c.api_history import Entry, history
from livesmith_kernel.c.correspondence import Correspondence
from livesmith_kernel.c.refusal import Refused
from livesmith_patcher.propose.backport.calls.mending import remembered
from livesmith_patcher.propose.context import NotApplicable, Proposal, RewriteContext
from livesmith_patcher.unknown_options import all_options, has_option, unknown_options


def adapt_conditional(context: RewriteContext) -> Proposal:
    """An option is renamed in the whole fix at once, or a part of it would stay masked."""
    tree, rules, edits = context.tree, list[Substitution](), list[PlannedEdit]()
    for finding in unknown_options(context.target, context.tree.texts):
        assert finding.file is not None and finding.symbol is not None
        rule = _other_option(context, finding.symbol)
        # The unpatched file does not have the name, so only added lines change.
        text = re.sub(rf"\b{rule.upstream}\b", rule.target, tree.read(finding.file) or "")
        tree = tree.edited({finding.file: text})
        rules.append(rule)
        what = f"test {rule.target} for {rule.upstream}"
        edits.append(PlannedEdit(file=finding.file, function=None, description=what))
    if not rules:
        raise NotApplicable("The target has every option that the fix tests.")
    return Proposal(tree, tuple(edits), Correspondence(tuple(dict.fromkeys(rules))))


def _other_option(context: RewriteContext, name: str) -> Substitution:
    known = [Entry(upstream=a, target=b).rule("conditional") for a, b in history().options.items()]
    rules = (*known, *remembered(context, "conditional"), *_alike(context, name))
    fitting = (r for r in rules if r.upstream == name and re.fullmatch(r"CONFIG_\w+", r.target))
    rule = next((rule for rule in fitting if has_option(context.target, rule.target)), None)
    if rule is None:
        raise Refused(
            f"The target has no option that is known to be {name}. If it has that feature "
            "regardless, take the condition out of the fix; if not, that part is not needed."
        )
    if rule.target not in context.target.config:
        raise Refused(
            f"{name} seems to be the target's {rule.target}, which is off. What the fix has under "
            "it would be compiled out, so judge whether this kernel needs that part."
        )
    return rule


def _alike(context: RewriteContext, name: str) -> list[Substitution]:
    """The same words in another order, or all but one of three or more.

    A name less its last word is left out, being the usual name of the option's parent.
    """
    words = name.split("_")[1:]
    shorter = [words[:at] + words[at + 1 :] for at in range(len(words) - 1) if len(words) > 2]
    found = [
        other
        for other in all_options(context.target)
        if (theirs := other.split("_")[1:]) in shorter or sorted(theirs) == sorted(words)
    ]
    rule = Substitution(kind="conditional", upstream=name, target="", basis="guess")
    update = {"target": found[0], "evidence": "their names"} if len(found) == 1 else None
    return [rule.model_copy(update=update)] if update else []
