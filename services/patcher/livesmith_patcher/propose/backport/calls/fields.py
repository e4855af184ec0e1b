"""FOLLOW_FIELD: a field that the target's struct has under another name. A person must agree."""

from collections.abc import Collection, Iterator

from livesmith_contracts.advice import Substitution
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.c.api_history import history
from livesmith_kernel.c.refusal import Refused
from livesmith_patcher.propose.backport.calls import context_lines
from livesmith_patcher.propose.backport.calls.body import MEMBER_OF, bodies
from livesmith_patcher.propose.backport.calls.foresee import Mismatch
from livesmith_patcher.propose.backport.calls.mending import about, mend, remembered, usable
from livesmith_patcher.propose.backport.calls.view import View
from livesmith_patcher.propose.context import Proposal, RewriteContext

_MIN_ABBREVIATION = 3


def follow_field(context: RewriteContext) -> Proposal:
    return mend(context, {ReasonCode.FIELD_MISMATCH}, _other_field)


def _other_field(context: RewriteContext, mismatch: Mismatch) -> Substitution:
    name, record, view = mismatch.symbol, mismatch.record, mismatch.body.view
    for rule in usable(_candidates(context, mismatch), mismatch):
        if view.has_member(record, rule.target) if record else view.mentions(rule.target):
            return rule.model_copy(update={"function": mismatch.body.item.name})
    raise Refused(
        f"The target's {record or 'struct'} has no field {name} under any name that can be told, "
        "and a livepatch cannot add one. The fix may rely on an earlier commit."
    )


def _candidates(context: RewriteContext, mismatch: Mismatch) -> Iterator[Substitution]:
    name, record, body = mismatch.symbol, mismatch.record, mismatch.body
    rule = Substitution(kind="field", upstream=name, target="", basis="guess")
    if shown := context_lines.other_name(context, mismatch):
        update = {"target": shown[0], "basis": "fix_context", "evidence": shown[1]}
        yield rule.model_copy(update=update)
    yield from (e.rule("field") for e in about(history().fields, mismatch) if e.type == record)
    yield from remembered(context, "field")
    members = body.view.members(record) if record else {}
    alike = [other for other in members if _is_alike(name, other, members)]
    # One that the fix uses beside the missing field is another field.
    if len(alike) == 1 and alike[0] not in _fields_in_use(context, mismatch):
        yield rule.model_copy(update={"target": alike[0], "evidence": f"their names in {record}"})


def _fields_in_use(context: RewriteContext, mismatch: Mismatch) -> set[str]:
    """In the lines that the last attempt adds to this function."""
    found = bodies(View(context.tree, mismatch.body.view.path))
    same = (body for body in found if body.item.name == mismatch.body.item.name)
    return {b.tokens[at] for b in same for at in b.added if b.tokens[at - 1] in MEMBER_OF}


def _is_alike(name: str, other: str, members: Collection[str]) -> bool:
    """The same words, but for abbreviations and a prefix that the struct's fields share."""
    firsts = [member.lstrip("_").split("_")[0] for member in members]
    shared = {word for word in firsts if firsts.count(word) * 2 > len(firsts) > 1}
    ours, theirs = (_words(word, shared) for word in (name, other))
    return len(ours) == len(theirs) and all(map(_abbreviates, ours, theirs))


def _words(name: str, prefixes: Collection[str]) -> list[str]:
    first, *rest = name.strip("_").split("_")
    return rest if rest and first in prefixes else [first, *rest]


def _abbreviates(one: str, other: str) -> bool:
    """As len does length, and cnt does count. A number or a plural makes another field."""
    short, long = sorted((one, other), key=len)
    if short == long or long in (f"{short}s", f"{short}ed") or not long.isalpha():
        return short == long
    letters = iter(long)
    skeleton = all(letter in letters for letter in short) and short[:1] == long[:1]
    return len(short) >= _MIN_ABBREVIATION and skeleton
