"""A copy of a constant table is in the module, and so is gone once that is unloaded."""

from collections.abc import Iterator

from livesmith_kernel.c.items import Item
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.tokens import KEYWORD, is_name
from livesmith_kernel.c.users import Site, declarator, uses, words

_MEASURES = ("sizeof", "ARRAY_SIZE")


def table_doubts(table: Site, user: Site, copy: Item) -> Iterator[str]:
    """What the text shows. The builder's audit follows any other address that is passed on."""
    found, is_array = words(user.item), "[" in declarator(copy)
    head = user.item.head
    returns_pointer = "*" in head[: head.index("(")] if "(" in head else False
    for at in uses(user.item, copy):
        is_address = found[at - 1] == "&" or (is_array and found[at + 1 : at + 2] != ("[",))
        if not is_address or found[at - 2] in _MEASURES:
            continue
        before = found[: at - (found[at - 1] == "&")]
        is_stored = before[-1] == "=" and (before[-3] in (".", "->") or before[-2] == "]")
        is_returned = before[-1] == "return" or (returns_pointer and before[-1] == "=")
        is_passed = before[-1] in ("(", "{", ",") and found[at + 1] in (",", "}", ")")
        # One struct with addresses in it is a table of operations, which is given to be kept.
        is_given = is_passed and not is_array and _holds_addresses(table.item)
        if is_stored or is_returned or is_given:
            raise Refused(
                f"{user} hands out the address of {table.name}, which a copy cannot outlive."
            )
    if _holds_addresses(table.item):
        yield (
            f"The copy of {table.name} may hold the addresses of strings or functions in the "
            "module: see that no user keeps one."
        )


def _holds_addresses(table: Item) -> bool:
    """Constants are in capitals, by the kernel's custom."""
    head = declarator(table)
    value = table.tokens[len(head) :]
    return any(
        (token[0] == '"' and ("*" in head or "char" not in head))
        or (
            is_name(token)
            and token.islower()
            and not KEYWORD.fullmatch(token)
            and token not in ("true", "false")
            and before not in (".", "struct", "union")
            and after != "("
            and earlier != "sizeof"
        )
        for earlier, before, token, after in zip(
            ("", *value), value, value[1:], value[2:], strict=False
        )
    )
