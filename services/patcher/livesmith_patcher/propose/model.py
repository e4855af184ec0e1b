"""Turns a model's edits into a patch."""

from livesmith_kernel.c.correspondence import Correspondence
from livesmith_kernel.c.items import Item, outline
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.patch import split_lines
from livesmith_patcher.propose.context import Proposal, RewriteContext


def model_edit(context: RewriteContext) -> Proposal:
    """The edits stand in for all that the fix does to one function."""
    plan, tree = context.plan, context.tree
    unit = next(iter(plan.planned_edits), None)
    if unit is None or unit.function is None or not plan.replacements:
        raise Refused("The model's plan has no edit for a function.")
    patched, pristine = tree.read(unit.file) or "", context.target.read(unit.file) or ""
    now, was = _named(patched, unit.function), _named(pristine, unit.function)
    if len(now) != len(was):
        raise Refused(f"The hunks that fit add, rename or remove a definition of {unit.function}.")
    lines, old_lines = split_lines(patched), split_lines(pristine)
    texts = ["".join(old_lines[item.first_line - 1 : item.last_line]) for item in was]
    for edit in plan.replacements:
        if (count := sum(text.count(edit.old) for text in texts)) != 1 or not edit.old:
            raise Refused(f"What the model would replace stands {count} times in {unit.function}.")
        texts = [text.replace(edit.old, edit.new) for text in texts]
    for item, text in reversed(list(zip(now, texts, strict=True))):
        lines[item.first_line - 1 : item.last_line] = [text]
    claimed = tuple(
        s.model_copy(update={"basis": "guess", "precedent": None}) for s in plan.substitutions
    )
    tree = tree.edited({unit.file: "".join(lines)}, tree.rejected)
    return Proposal(tree, plan.planned_edits, Correspondence(claimed))


def model_candidate(context: RewriteContext) -> Proposal:
    """The edits go on top of the last attempt, in any of its files."""
    tree = context.tree
    for edit in context.plan.replacements:
        text = tree.read(edit.file)
        if text is None or edit.file not in context.tree.changed:
            raise Refused(f"The model's plan edits {edit.file}, which the fix does not touch.")
        if (count := text.count(edit.old)) != 1 or not edit.old:
            raise Refused(f"What the model would replace stands {count} times in {edit.file}.")
        tree = tree.edited({edit.file: text.replace(edit.old, edit.new)})
    review = (
        "A model wrote this rewrite, and may have added anything to it. Read every line.",
        *(f"In the model's words: {risk}" for risk in context.plan.risks),
    )
    return Proposal(tree, context.plan.planned_edits, review=review)


def _named(text: str, name: str) -> list[Item]:
    return [item for item in outline(text) if item.name == name]
