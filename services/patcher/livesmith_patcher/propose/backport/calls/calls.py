"""ADAPT_API: a call in the added lines, to the signature that the target has."""

from collections.abc import Iterator
from functools import cached_property

from livesmith_contracts.advice import Substitution
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.c.api_history import history
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.tokens import arguments
from livesmith_patcher.propose.backport.calls import alignment, context_lines, supplying
from livesmith_patcher.propose.backport.calls.declarations import Tokens, agrees
from livesmith_patcher.propose.backport.calls.editing import written
from livesmith_patcher.propose.backport.calls.foresee import Mismatch
from livesmith_patcher.propose.backport.calls.mending import (
    about,
    has_effect,
    mend,
    occurrence,
    remembered,
    usable,
)
from livesmith_patcher.propose.backport.calls.roles import is_diagnostic, weight
from livesmith_patcher.propose.backport.calls.search import callers
from livesmith_patcher.propose.backport.calls.supplying import Value
from livesmith_patcher.propose.context import Proposal, RewriteContext


def adapt_api(context: RewriteContext) -> Proposal:
    codes = {ReasonCode.API_MISMATCH, ReasonCode.TYPE_MISMATCH}
    return mend(context, codes, lambda context, mismatch: _Call(context, mismatch).adapted())


class _Call:
    def __init__(self, context: RewriteContext, mismatch: Mismatch) -> None:
        self._task, self._mismatch = context, mismatch
        self._name, self._body = mismatch.symbol, mismatch.body
        self._given = mismatch.arguments or []
        self._signatures = self._body.view.signatures(self._name)
        # A function says more than the macro that stands in for it under some option.
        self._signature = max(self._signatures, key=lambda s: any(k for _, k in s.parameters))

    def adapted(self) -> Substitution:
        """By the strongest evidence that there is. Memory comes before a guess."""
        shown = context_lines.other_arguments(self._task, self._mismatch)
        known = [e.rule("arguments") for e in about(history().arguments, self._mismatch)]
        if rule := next(self._fitting([*filter(None, [shown]), *known]), None):
            return rule
        try:
            declared = self._by_declaration()
        except Refused:
            if rule := next(self._fitting(remembered(self._task, "arguments")), None):
                return rule
            raise
        recalled = remembered(self._task, "arguments") if declared.basis == "guess" else []
        return next(self._fitting(recalled), declared)

    def _fitting(self, rules: list[Substitution]) -> Iterator[Substitution]:
        for rule in usable(rules, self._mismatch):
            place = occurrence(rule, self._mismatch)
            call = place and place[2][0] == self._name and arguments(place[2], 1)
            if call and self._is_accepted(call[0]):
                if rule.basis != "api_history":
                    kept = " , ".join(" ".join(("", *argument, "")) for argument in call[0])
                    for gone in (a for a in self._given if " ".join(("", *a, "")) not in kept):
                        self._confirm_weightless(gone)
                yield rule

    def _is_accepted(self, passed: list[Tokens]) -> bool:
        """A sizeof that a rule brings is a buffer's size only if that is an array."""
        for measured in (a[2:-1] for a in passed if a[0] == "sizeof" and a not in self._given):
            if not ((kind := self._body.type_of(measured)) and kind.is_array):
                raise Refused(
                    f"The target's {self._name}() needs the size of `{written(measured)}`, which "
                    "is not known to be an array there."
                )
        types = [self._body.type_of(argument) for argument in passed]
        return any(
            signature.takes(len(passed))
            and all(
                agrees(a, b) is not False
                for a, (_, b) in zip(types, signature.parameters, strict=False)
            )
            for signature in self._signatures
        )

    def _confirm_weightless(self, argument: Tokens) -> None:
        kind = self._body.type_of(argument)
        carried = weight(argument, kind) or ("an effect" if has_effect(argument) else None)
        if carried and not is_diagnostic(argument, kind):
            raise Refused(
                f"The target's {self._name}() has no parameter for `{written(argument)}`, which "
                f"may carry {carried}."
            )

    @cached_property
    def _others(self) -> list[list[Tokens]]:
        found = callers(self._body.view.target, self._name, self._signature.file) or []
        return [call for call in found if len(call) == len(self._signature.parameters)]

    def _by_declaration(self) -> Substitution:
        wanted = self._signature.parameters
        given = [(argument, self._body.type_of(argument)) for argument in self._given]
        ties = [] if self._signature.variadic else alignment.best(given, wanted)
        found, refusals = {}, []
        for tie in ties:
            try:
                values = self._values(tie)
                found[tuple(value.tokens for value in values[: len(wanted)])] = tie, values
            except Refused as refusal:
                refusals.append(refusal)
        if len(found) != 1:
            listed = ", ".join(name or str(kind) for name, kind in wanted)
            unclear = (
                f"Nothing shows how the fix's arguments fit the target's {self._name}({listed})."
            )
            raise refusals[-1] if refusals and not found else Refused(unclear)
        tie, values = found.popitem()[1]
        return self._rule(tie, values, bool(refusals) or tie.loose)

    def _values(self, tie: alignment.Alignment) -> list[Value]:
        """One for each parameter, then an empty one for each argument that is dropped."""
        passed = {p: self._given[a] for p, a in enumerate(tie.sources) if a is not None}
        values = []
        for place, (name, kind) in enumerate(self._signature.parameters):
            value: Value | None = Value(passed.get(place, ()), "")
            if place not in passed:
                value = supplying.missing(self._body, place, (name, kind), passed, self._others)
            elif kind and agrees(self._body.type_of(passed[place]), kind) is False:
                value = supplying.converted(self._body, passed[place], place, kind, self._others)
            if value is None:
                what = f"{name} ({kind})" if kind else name
                raise Refused(
                    f"The target's {self._name}() takes {what}, and nothing shows what the fix "
                    "should pass for it."
                )
            values.append(value)
        dropped = (a for index, a in enumerate(self._given) if index not in tie.sources)
        return [*values, *map(self._dropped, dropped)]

    def _dropped(self, argument: Tokens) -> Value:
        if is_diagnostic(argument, self._body.type_of(argument)):
            return Value((), f"{written(argument)} only reaches a message")
        if argument == ("NULL",) or (len(argument) == 1 and argument[0][0] == '"'):
            return Value((), f"{written(argument)} is taken to ask for nothing", is_guess=True)
        self._confirm_weightless(argument)
        raise Refused(
            f"The target's {self._name}() has no parameter for `{written(argument)}`, and nothing "
            "shows that the fix can do without it."
        )

    def _rule(self, tie: alignment.Alignment, values: list[Value], loose: bool) -> Substitution:
        """An argument is a slot only where the rule cannot then match a call that is right."""
        count = len(tie.sources)
        slots = {
            a: f"${a + 1}"
            for p, a in enumerate(tie.sources)
            if a is not None and values[p].tokens == self._given[a]
            if a == p or count != len(self._given)
        }
        added = (values[p].tokens for p, a in enumerate(tie.sources) if a is None)
        if any(token in self._body.variables for tokens in added for token in tokens):
            slots = {}  # what is added depends on this call's own arguments
        old = [slots.get(a) or written(argument) for a, argument in enumerate(self._given)]
        new = [
            slots[a] if a in slots else written(value.tokens)
            for a, value in zip(tie.sources, values, strict=False)
        ]
        reasons = [
            f"declared in {self._signature.file}",
            *(v.evidence for v in values if v.evidence),
        ]
        return Substitution(
            kind="arguments",
            upstream=f"{self._name}({', '.join(old)})",
            target=f"{self._name}({', '.join(new)})",
            basis="guess" if loose or any(value.is_guess for value in values) else "declaration",
            evidence="; ".join(reasons),
            function=self._body.item.name,
        )
