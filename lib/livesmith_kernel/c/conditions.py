"""One form for the ways to write a condition that mean exactly the same."""

from collections.abc import Collection
from itertools import pairwise

from livesmith_kernel.c.tokens import Tokens, arguments, is_name

_MAX_DEPTH = 40
_ASSIGNMENTS = {"=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="}
_COMPARISONS = {"==", "!=", "<", ">", "<=", ">="}
_NEGATED = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_MIRRORED = {">": "<", ">=": "<="}
_ARITHMETIC = {"+", "-", "*", "/", "%", "<<", ">>", "&", "|", "^"}
ALWAYS, NEVER = ("1",), ("0",)
_CONSTANTS = {("true",): ALWAYS, ALWAYS: ALWAYS, ("false",): NEVER, NEVER: NEVER}


def normal(condition: Tokens, *, negated: bool = False) -> Tokens:
    """Two conditions with the same normal form are true at the same times, with the same effects.

    The order of `&&` and `||` is kept, since the left side may guard the right.
    """
    return _normal(condition, negated, 0)


def parts(condition: Tokens, operator: str) -> list[Tokens]:
    """The operands of a chain of `&&` or of `||`. Anything else is its own single part."""
    cuts = [-1, *_places(condition, (operator,)), len(condition)]
    return [condition[start + 1 : end] for start, end in pairwise(cuts)]


def _normal(tokens: Tokens, negated: bool, depth: int) -> Tokens:
    tokens = _unwrapped(tokens)
    if not tokens or depth > _MAX_DEPTH or _places(tokens, {",", "?", *_ASSIGNMENTS}):
        return _atom(tokens, negated)
    for operator, dual in (("||", "&&"), ("&&", "||")):
        if len(operands := parts(tokens, operator)) > 1:
            return _joined(dual if negated else operator, operands, negated, depth)
    if tokens in _CONSTANTS:
        return NEVER if (_CONSTANTS[tokens] == ALWAYS) == negated else ALWAYS
    compared = _places(tokens, _COMPARISONS)
    if len(compared) == 1 and not _binary(tokens, {"&", "|", "^"}):
        at = compared[0]
        left, operator, right = _unwrapped(tokens[:at]), tokens[at], _unwrapped(tokens[at + 1 :])
        operator = _NEGATED[operator] if negated else operator
        if right in (("NULL",), ("0",)) and operator in ("==", "!="):
            return _normal(left, operator == "==", depth + 1)
        if operator in _MIRRORED:
            left, operator, right = right, _MIRRORED[operator], left
        return (*_operand(left), operator, *_operand(right))
    if tokens[0] == "!" and not compared and not _binary(tokens, _ARITHMETIC):
        return _normal(tokens[1:], not negated, depth + 1)
    return _atom(tokens, negated)


def _joined(operator: str, operands: list[Tokens], negated: bool, depth: int) -> Tokens:
    result: list[str] = []
    for operand in operands:
        form = _normal(operand, negated, depth + 1)
        is_looser = operator == "&&" and _places(form, ("||",))
        result += [operator, "(", *form, ")"] if is_looser else [operator, *form]
    return tuple(result[1:])


def _atom(tokens: Tokens, negated: bool) -> Tokens:
    return ("!", "(", *tokens, ")") if negated else _operand(tokens)


def _operand(tokens: Tokens) -> Tokens:
    loose = {",", "?", "||", "&&", "&", "|", "^", *_ASSIGNMENTS, *_COMPARISONS}
    return ("(", *tokens, ")") if _places(tokens, loose) else tokens


def _unwrapped(tokens: Tokens) -> Tokens:
    """Without parentheses around the whole, or a hint for the branch predictor."""
    for _ in range(_MAX_DEPTH):
        start = int(tokens[:1] in (("likely",), ("unlikely",)))
        group = arguments(tokens, start)
        if not group or group[1] != len(tokens) or tokens[start + 1] == "{":
            break
        tokens = tokens[start + 1 : -1]
    return tokens


def _places(tokens: Tokens, operators: Collection[str]) -> list[int]:
    found, depth = [], 0
    for index, token in enumerate(tokens):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if not depth and token in operators:
            found.append(index)
    return found


def _binary(tokens: Tokens, operators: Collection[str]) -> bool:
    """Whether one of these follows an operand, and so is no prefix such as `*p` or `&x`."""
    before = (tokens[at - 1] for at in _places(tokens, operators) if at)
    return any(t in (")", "]", "++", "--") or t[0] in "0123456789'" or is_name(t) for t in before)
