"""The names that a function or macro takes from the code around it."""

import re
from collections.abc import Iterator, Sequence

from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.c.scope import parameters
from livesmith_kernel.c.syntax_tree import nodes_of, variables_of
from livesmith_kernel.c.tokens import KEYWORD, is_name
from livesmith_kernel.c.users import words

_TAGS = ("struct", "union", "enum")
_OF_THE_COMPILER = re.compile(r"__\w+__|__builtin_\w+|__auto_type|typeof|inline|defined|CONFIG_\w+")


def free_names(text: str) -> list[str]:
    """Of the text's first item, in order of use. A tag comes with its keyword: `struct net`."""
    item = outline(text)[0]
    own, code = {item.name}, _code(item)
    if item.kind is Kind.FUNCTION:
        own |= {*variables_of(nodes_of(text, is_code=True), item.name)}
        own |= {code[at + 1] for at, word in enumerate(code[:-1]) if word == "goto"}
    elif item.kind is Kind.MACRO:
        own |= {parameter[0] for parameter in parameters(item) or ()}
        own |= {*_declared_in_macro(code)}
    else:
        return []
    return [name for name in names_in(code) if name not in own]


def names_in(code: Sequence[str]) -> list[str]:
    """All but members and the compiler's own words."""
    found = (
        f"{before} {word}" if before in _TAGS else word
        for before, word in zip(("", *code), code, strict=False)
        if is_name(word)
        and before not in (".", "->")
        and not (KEYWORD.fullmatch(word) or _OF_THE_COMPILER.fullmatch(word))
    )
    return list(dict.fromkeys(found))


def members_in(code: Sequence[str]) -> list[str]:
    found = (code[at + 1] for at, word in enumerate(code[:-1]) if word in (".", "->"))
    return list(dict.fromkeys(filter(is_name, found)))


def _code(item: Item) -> tuple[str, ...]:
    if item.kind is Kind.MACRO:
        return words(item)[1:]
    return tuple(token for token in item.tokens if token[0] != "#")


def _declared_in_macro(code: Sequence[str]) -> Iterator[str]:
    """The variables of a statement expression, as in `({ typeof(x) y = (x); … })`."""
    for before, word, after in zip(code, code[1:], code[2:], strict=False):
        ends_type = before in (")", "*") or (is_name(before) and before not in ("return", "else"))
        if "{" in code and ends_type and after in ("=", ";"):
            yield word
