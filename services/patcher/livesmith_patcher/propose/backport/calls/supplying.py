"""What to pass for a parameter that the fix's call has nothing for, or the wrong pointer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from livesmith_kernel.c.api_history import history
from livesmith_kernel.c.tokens import is_name, tokens_of
from livesmith_patcher.propose.backport.calls.alignment import Parameter
from livesmith_patcher.propose.backport.calls.body import MEMBER_OF, Body
from livesmith_patcher.propose.backport.calls.declarations import Tokens, Type, agrees
from livesmith_patcher.propose.backport.calls.mending import has_effect
from livesmith_patcher.propose.backport.calls.roles import EXTACK, weight

Calls = Sequence[Sequence[Tokens]]
_ENOUGH_CALLERS = 2


@dataclass(frozen=True)
class Value:
    tokens: Tokens
    evidence: str
    is_guess: bool = False


def missing(
    body: Body, place: int, parameter: Parameter, passed: Mapping[int, Tokens], others: Calls
) -> Value | None:
    """`passed` is what the call has for other parameters. `others` are the target's calls."""
    name, kind = parameter
    at_hand = [word for word, other in body.parameters.items() if kind and other == kind]
    if kind == EXTACK:
        return Value((at_hand[0] if len(at_hand) == 1 else "NULL",), f"{name} only takes a message")
    forms = {_in_our_terms(call, place, passed) for call in others}
    if len(forms) == 1 and _can_write(body, form := forms.pop(), kind):
        # Another local variable may hold anything, or nothing yet, at the place of our call.
        foreign = body.variables.keys() & set(form) - {t for a in passed.values() for t in a}
        sure = len(others) >= _ENOUGH_CALLERS and not weight((name,), kind)
        sure = sure and (not foreign or list(form) == at_hand)
        return Value(form, f"every call in the target passes that for {name}", not sure)
    if kind and kind.is_record and len(at_hand) == 1 and (at_hand[0],) not in passed.values():
        return Value((at_hand[0],), f"it is the function's only {kind}", is_guess=True)
    return None


def _in_our_terms(call: Sequence[Tokens], place: int, passed: Mapping[int, Tokens]) -> Tokens:
    """`rq->q` of `f(rq->q, rq)`, with our own argument for `rq`."""
    value = call[place]
    for index, ours in passed.items():
        at = _within(value, call[index])
        if at is not None and is_name(call[index][0]) and value != call[index]:
            return (*value[:at], *_operand(ours), *value[at + len(call[index]) :])
    return value


def _within(tokens: Tokens, part: Tokens) -> int | None:
    places = (at for at in range(len(tokens)) if part and tokens[at : at + len(part)] == part)
    return next((at for at in places if not at or tokens[at - 1] not in MEMBER_OF), None)


def _operand(tokens: Tokens) -> Tokens:
    is_chain = all(is_name(token) or token in MEMBER_OF for token in tokens)
    return tokens if is_chain else ("(", *tokens, ")")


def _can_write(body: Body, form: Tokens, kind: Type | None) -> bool:
    fits = agrees(body.type_of(form), kind) is not False
    return bool(form) and fits and not body.unknown_in(form) and not has_effect(form)


def converted(
    body: Body, argument: Tokens, place: int, wanted: Type, others: Calls
) -> Value | None:
    """For a pointer that is one level off."""
    given = body.type_of(argument)
    assert given is not None
    for pointer in history().pointers:
        if (pointer.given, pointer.wanted) == (str(given), str(wanted)):
            form = _filled(tokens_of(pointer.target), argument)
            if body.type_of(form) == wanted:
                return Value(form, f"the usual way from a {given} to its {wanted}")
    forms = {
        form: _filled(form, argument)
        for form in _ways(body, given, [call[place] for call in others])
        if body.type_of(_filled(form, argument)) == wanted
    }
    if (
        argument[-2:-1] == ("->",)
        and body.type_of(outer := argument[argument[0] == "&" : -2]) == wanted
    ):
        return Value(outer, f"it is the {wanted} that the fix's argument is taken from", True)
    if len(forms) != 1:
        return None
    form, tokens = forms.popitem()
    head, tail = form[: form.index("$1")], form[form.index("$1") + 1 :]
    usual = len(others) >= _ENOUGH_CALLERS and all(
        len(value := call[place]) >= len(form)
        and (value[: len(head)], value[len(value) - len(tail) :]) == (head, tail)
        for call in others
    )
    why = "every call in the target does so" if usual else f"it is the one way to a {wanted}"
    return Value(tokens, why, not usual)


def _ways(body: Body, given: Type, values: Sequence[Tokens]) -> Iterator[Tokens]:
    """Through a member, or through an accessor that other callers use there."""
    for member in body.view.members(given.base) if given.depth == 1 else ():
        yield from (("$1", "->", member), ("&", "$1", "->", member))
    yield ("&", "$1")
    for name in {value[0] for value in values if value[1:2] == ("(",) and value[-1] == ")"}:
        taken = [[kind for _, kind in s.parameters] for s in body.view.signatures(name)]
        if taken and all(kinds == [given] for kinds in taken):
            yield (name, "(", "$1", ")")


def _filled(form: Tokens, argument: Tokens) -> Tokens:
    value = argument if form[-1] == ")" else _operand(argument)
    return tuple(token for word in form for token in (value if word == "$1" else (word,)))
