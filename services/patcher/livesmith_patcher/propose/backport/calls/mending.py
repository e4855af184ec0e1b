"""Mends one mismatch after another, each by the best-founded substitution that removes it."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import pairwise

from livesmith_contracts.advice import PlannedEdit, Substitution
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.c.api_history import Entry
from livesmith_kernel.c.correspondence import Correspondence
from livesmith_kernel.c.patterns import occurrences
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.tokens import arguments, is_name, tokens_of
from livesmith_patcher.propose.backport.calls import headers
from livesmith_patcher.propose.backport.calls.body import Body
from livesmith_patcher.propose.backport.calls.declarations import Tokens
from livesmith_patcher.propose.backport.calls.editing import replaced
from livesmith_patcher.propose.backport.calls.foresee import Mismatch, mismatches
from livesmith_patcher.propose.context import NotApplicable, Proposal, RewriteContext

MAX_MISMATCHES = 100
_SIDE_EFFECT = re.compile(r"([-+*/%&|^]|<<|>>)?=|\+\+|--")
_PLAIN_CALL = re.compile(r"sizeof|[A-Z_0-9]+|[bl]e\d+_to_cpu|nto[hn][sl]")

# Gives the substitution for a mismatch. NotApplicable leaves it to another strategy.
Propose = Callable[[RewriteContext, Mismatch], Substitution]


def mend(context: RewriteContext, codes: Collection[ReasonCode], propose: Propose) -> Proposal:
    tree, rules, edits = context.tree, list[Substitution](), list[PlannedEdit]()
    left: dict[tuple[str, str], Refused] = {}
    for _ in range(MAX_MISMATCHES):
        found = (m for m in mismatches(tree, context.log) if m.code in codes)
        mismatch = next((m for m in found if (m.body.item.name, m.symbol) not in left), None)
        if mismatch is None:
            break
        body = mismatch.body
        try:
            rule = propose(context, mismatch)
        except NotApplicable as reason:
            left[body.item.name, mismatch.symbol] = reason
            continue
        place = occurrence(rule, mismatch)
        assert place is not None
        text = replaced(body, *place)
        for header in filter(None, (headers.providing(body.view, n) for n in _needs(rule, body))):
            text = headers.with_include(text, body.view.path, header, body.item.first_line)
        tree = tree.edited({body.view.path: text})
        rules.append(rule)
        what = f"write `{rule.upstream}` as `{rule.target}`"
        edits.append(PlannedEdit(file=body.view.path, function=body.item.name, description=what))
    else:
        raise Refused(f"The fix differs from the target in more than {MAX_MISMATCHES} places.")
    if not rules:
        raise next(iter(left.values()), NotApplicable("No added line has such a mismatch."))
    return Proposal(tree, tuple(dict.fromkeys(edits)), Correspondence(tuple(dict.fromkeys(rules))))


def occurrence(rule: Substitution, mismatch: Mismatch) -> tuple[int, int, Tokens] | None:
    """Where the rule's upstream form has the mismatch's symbol, and what it gives there."""
    pattern, tokens = tokens_of(rule.upstream), mismatch.body.tokens
    if tokens[mismatch.at] not in pattern or rule.function not in (None, mismatch.body.item.name):
        return None
    start = mismatch.at - pattern.index(tokens[mismatch.at])
    shift = max(start - 1, 0)  # the token before tells a member from a name
    found = next(occurrences(rule, tokens[shift:]), None)
    if found is None or found[0] + shift != start or not found[2]:
        return None
    return start, found[1] + shift, found[2]


def usable(rules: Iterable[Substitution], mismatch: Mismatch) -> Iterator[Substitution]:
    """Those that fit this place, and whose own names the target has."""
    view = mismatch.body.view
    for rule in rules:
        place = occurrence(rule, mismatch)
        if place and all(headers.providing(view, name) for name in _needs(rule, mismatch.body)):
            _confirm_evaluated_alike(rule, mismatch)
            yield rule


def about(entries: Iterable[Entry], mismatch: Mismatch) -> Iterator[Entry]:
    word = mismatch.body.tokens[mismatch.at]
    for entry in (entry for entry in entries if word in tokens_of(entry.upstream)):
        stands = not entry.statement or _is_a_statement(mismatch)
        if stands and entry.holds(mismatch.body.view.definitions):
            yield entry


def _is_a_statement(mismatch: Mismatch) -> bool:
    tokens = mismatch.body.tokens
    call, before = arguments(tokens, mismatch.at + 1), tokens[mismatch.at - 1]
    starts = before in (";", "{", "}", ")", "else") or before[0] == "#"
    return call is not None and starts and tokens[call[1]] == ";"


def remembered(context: RewriteContext, *kinds: str) -> list[Substitution]:
    """Only what the advisor's memory supplied counts as such. A model's claim is a guess."""
    basis = "memory" if context.plan.source == "rule" else "guess"
    return [
        rule if rule.basis == "guess" else rule.model_copy(update={"basis": basis})
        for rule in context.plan.substitutions
        if rule.kind in kinds
    ]


def _needs(rule: Substitution, body: Body) -> list[str]:
    own = tuple(token for token in tokens_of(rule.target) if token[0] != "$")
    return [] if rule.kind == "field" else body.unknown_in(own)


def _confirm_evaluated_alike(rule: Substitution, mismatch: Mismatch) -> None:
    pattern, form = tokens_of(rule.upstream), tokens_of(rule.target)
    slots = [token for token in pattern if token[0] == "$"]
    uneven = {slot for slot in slots if form.count(slot) != 1}
    for slot in sorted(uneven):
        place = occurrence(rule.model_copy(update={"target": slot}), mismatch)
        if place and has_effect(place[2]) and not _only_measured(slot, form):
            raise Refused(
                f"The target's form of {mismatch.symbol}() would evaluate an argument "
                f"{form.count(slot)} times, and that argument may have an effect."
            )


def _only_measured(slot: str, form: Tokens) -> bool:
    places = [index for index, token in enumerate(form) if token == slot]
    return sum(form[max(index - 2, 0)] != "sizeof" for index in places) == 1


def has_effect(tokens: Tokens) -> bool:
    called = (a for a, b in pairwise(tokens) if b == "(" and is_name(a))
    return any(map(_SIDE_EFFECT.fullmatch, tokens)) or not all(map(_PLAIN_CALL.fullmatch, called))
