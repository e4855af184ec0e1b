"""How the target spells what a hunk's context has under another name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal

from livesmith_contracts.advice import Substitution
from livesmith_kernel.c import primitives
from livesmith_kernel.c.effects import MEMBER_OF, has_effect
from livesmith_kernel.c.patterns import occurrences, substituted, swap_in, token_edits
from livesmith_kernel.c.statements import Form, spelled
from livesmith_kernel.c.syntax_tree import Node
from livesmith_kernel.c.tokens import KEYWORD, Tokens, calls, is_name, tokens_of

_OPERAND_MARKS = {"(", ")", ",", "[", "]", *MEMBER_OF}


def witnessed(
    places: Mapping[Node, Node], target: Sequence[Node], name: str, knows: Callable[[str], bool]
) -> list[Substitution]:
    """Each rename is shown by a statement that differs in nothing else, and whose name is free.

    `name` is the function's, and `knows` says whether its file can see a name.
    """
    found: dict[tuple[Tokens, Tokens], Substitution] = {}
    for ours, theirs in places.items():
        if ours.key == theirs.key or ours.declares or ours.form is Form.OPENING:
            continue
        if rule := _other_arguments(ours, theirs):
            found[tokens_of(rule.upstream), tokens_of(rule.target)] = rule
            continue
        swaps = list(_swaps(ours.tokens, theirs.tokens))
        rules = [_rule(ours, theirs, *swap, name) for swap in swaps]
        if all(
            _is_free(rule, swap, (list(places), target), knows)
            for rule, swap in zip(rules, swaps, strict=True)
        ):
            found |= zip(swaps, rules, strict=True)
    olds, news = ([swap[side] for swap in found] for side in (0, 1))
    return [rule for (a, b), rule in found.items() if olds.count(a) == news.count(b) == 1]


def _swaps(ours: Tokens, theirs: Tokens) -> Iterator[tuple[Tokens, Tokens]]:
    if len(ours) == len(theirs):
        pairs = {(a, b) for a, b in zip(ours, theirs, strict=True) if a != b}
        if all(is_name(t) and not KEYWORD.fullmatch(t) for pair in pairs for t in pair):
            yield from (((a,), (b,)) for a, b in sorted(pairs))
            return
    back = swap_in(theirs, ours)
    swap = swap_in(ours, theirs) or (back and (back[1], back[0]))
    # A call with other arguments is no other name for the same value.
    if not swap or swap[0][:2] == swap[1][:2] == (swap[0][0], "("):
        return
    if differ_only_in_operands(("(", *swap[0], ")"), ("(", *swap[1], ")")):
        yield swap


def _other_arguments(ours: Node, theirs: Node) -> Substitution | None:
    """A call that differs by one argument more or less. It holds for just that argument."""
    for (name, given), (other, passed) in zip(
        calls(ours.tokens), calls(theirs.tokens), strict=False
    ):
        short, long = sorted((given, passed), key=len)
        spare = [at for at in range(len(long)) if [*long[:at], *long[at + 1 :]] == short]
        if (
            name != other
            or len(spare) != 1
            or has_effect(long[spare[0]])
            or KEYWORD.fullmatch(name)
        ):
            continue
        slots = [f"${at + 1}" for at in range(len(long))]
        forms = [
            [*slots[: spare[0]], *kept, *slots[spare[0] + 1 :]]
            for kept in ([], [spelled(long[spare[0]])])
        ]
        old, new = (f"{name}({', '.join(form)})" for form in forms[:: 1 if short is given else -1])
        evidence = f"the fix's {ours} is the target's {theirs}"
        rule = Substitution(
            kind="arguments", upstream=old, target=new, basis="fix_context", evidence=evidence
        )
        if substituted([rule], ours.tokens) == theirs.tokens and not _is_variable_call(name):
            return rule
    return None


def _is_variable_call(name: str) -> bool:
    """One that takes any number of arguments says nothing by how many it is given."""
    return primitives.only_logs(name) or "printf" in name


def _rule(ours: Node, theirs: Node, old: Tokens, new: Tokens, function: str) -> Substitution:
    padded = ("", *ours.tokens, "")
    at = padded.index(old[0])
    kind: Literal["field", "helper", "variable"] = "variable"
    if len(old) == 1 and padded[at - 1] in MEMBER_OF:
        kind = "field"
    elif len(old) == 1 and (padded[at + 1] == "(" or old[0].isupper()):
        kind = "helper"
    return Substitution(
        kind=kind,
        upstream=spelled(old),
        target=spelled(new),
        basis="fix_context",
        evidence=f"the fix's {ours} is the target's {theirs}",
        function=None if kind == "helper" else function,
    )


def _is_free(
    rule: Substitution,
    swap: tuple[Tokens, Tokens],
    sides: tuple[Sequence[Node], Sequence[Node]],
    knows: Callable[[str], bool],
) -> bool:
    """If either side has both spellings, the two are different things.

    A helper or a member may be there and unused, so the whole file must be without it.
    """
    old, new = swap
    if primitives.are_opposites(old[0], new[0]):
        return False
    back = rule.model_copy(update={"upstream": rule.target})
    for pattern, nodes in zip((back, rule), sides, strict=True):
        if any(next(occurrences(pattern, node.tokens), None) for node in nodes):
            return False
    gone = [token for token in old if is_name(token) and token not in new]
    is_local = rule.kind == "variable" and gone[:1] == [old[0]] and old[1:2] != ("(",)
    if is_local and not any(old[0] in node.tokens for node in sides[1]):
        return True
    return not gone or not all(map(knows, gone))


def differ_only_in_operands(ours: Tokens, theirs: Tokens) -> bool:
    """In names and whole arguments, and in no operator, number or function that is called."""
    for a, b in ((ours, theirs), (theirs, ours)):
        for start, end, _ in token_edits(a, b):
            for at in range(start, end):
                is_prefix = a[at] in "&*" and a[at - 1] in ("(", ",")
                is_argument = {a[at - 1], *a[at + 1 : at + 2]} <= {"(", ",", ")"}
                if a[at] in _OPERAND_MARKS or is_prefix or (is_argument and a[at] == "0"):
                    continue
                is_outer_call = a[at + 1 : at + 2] == ("(",) and (
                    not at or a[at - 1] not in ("(", ",")
                )
                if not (is_name(a[at]) or a[at][0] == '"') or is_outer_call:
                    return False
    return True
