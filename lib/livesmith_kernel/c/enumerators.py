"""Works out the values of an enum's constants from its tokens."""

import ast
import operator
import re
from collections.abc import Callable, Mapping, Sequence

from livesmith_kernel.c.items import Item
from livesmith_kernel.c.tokens import arguments

_MAX_TOKENS, _INT_BITS = 40, 31
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.BitOr: operator.or_,
    ast.BitAnd: operator.and_,
    ast.LShift: lambda value, bits: value << min(bits, _INT_BITS),
}
_INTEGER = re.compile(r"(0[xX][\da-fA-F]+|\d+)[uUlL]*")


def enumerators(item: Item) -> dict[str, int | None]:
    """None for a value that is no plain int, or that rests on a macro or on an #if in the enum."""
    if "enum" not in item.head or "(" in item.head or "{" not in item.tokens:
        return {}
    listed = arguments(("(", *item.tokens[len(item.head) + 1 :]), 0)
    found: dict[str, int | None] = {}
    value: int | None = -1
    is_conditional = False
    for entry in listed[0] if listed else ():
        is_conditional |= any(token.startswith("#if") for token in entry)
        if code := [token for token in entry if token[0] != "#"]:
            if code[1:2] == ["="]:
                value = _value(code[2:], found)
            else:
                value = value + 1 if value is not None and len(code) == 1 else None
            found[code[0]] = None if is_conditional else value
    return found


def _value(tokens: Sequence[str], known: Mapping[str, int | None]) -> int | None:
    """These operators bind in Python as they do in C."""
    plain = (number[1] if (number := _INTEGER.fullmatch(token)) else token for token in tokens)
    if len(tokens) > _MAX_TOKENS:
        return None
    try:
        return _evaluate(ast.parse(" ".join(plain), mode="eval").body, known)
    except (SyntaxError, ValueError):
        return None


def _evaluate(node: ast.expr, known: Mapping[str, int | None]) -> int:
    match node:
        case ast.Constant(int(value)):
            pass
        case ast.Name(name) if (earlier := known.get(name)) is not None:
            value = earlier
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](_evaluate(left, known), _evaluate(right, known))
        case ast.Call(ast.Name("BIT"), [bit]):
            value = 1 << min(_evaluate(bit, known), _INT_BITS)
        case _:
            raise ValueError("not a constant")
    # Outside this range, the result depends on the operands' types.
    if not 0 <= value < 2**_INT_BITS:
        raise ValueError("out of range")
    return value
