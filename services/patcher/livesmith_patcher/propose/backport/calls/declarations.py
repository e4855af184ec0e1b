"""Reads the names and types that a declaration introduces, as far as telling pointers apart."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from livesmith_kernel.c.items import unnested
from livesmith_kernel.c.tokens import arguments, is_name

Tokens = tuple[str, ...]
TAGS = ("struct", "union", "enum")
_ALIASES = {"struct rcu_head": "struct callback_head"}  # by a #define
_INTEGER = re.compile(
    r"char|short|int|long|(un)?signed|(__)?[us](8|16|32|64)|__[bl]e(16|32|64)|u?int\d+_t"
    r"|(s?size|loff|off|gfp|pid|pgoff|sector|umode|fmode|dev|k?time(64)?|dma_addr|phys_addr)_t"
)
_QUALIFIER = re.compile(
    r"const|volatile|static|extern|register|(__always_|no|__)?inline|asmlinkage|notrace"
    r"|__(user|rcu|iomem|percpu|force|maybe_unused|always_unused|must_check|init|cold|pure|weak"
    r"|read_mostly|packed|visible|sched|net_init|net_exit|FORTIFY_INLINE)"
)


@dataclass(frozen=True)
class Type:
    base: str  # "int" stands for every integer and enum
    depth: int = 0  # of pointers
    is_array: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        return f"{self.base} {'*' * self.depth}".rstrip()

    @property
    def is_record(self) -> bool:
        return self.base.startswith(("struct ", "union "))

    def deeper(self, levels: int) -> "Type | None":
        depth = self.depth + levels
        return replace(self, depth=depth, is_array=False) if depth >= 0 else None


INT, NULL = Type("int"), Type("NULL")


def agrees(given: Type | None, wanted: Type | None) -> bool | None:
    """Whether one can be passed as the other. None where that takes a compiler to say."""
    if given is None or wanted is None:
        return None
    if given == wanted or wanted == Type("bool"):
        return given.base in (wanted.base, "int") or None
    if given == NULL:
        return True if wanted.depth else False if wanted == INT else None
    if Type("void", 1) in (given, wanted) and given.depth and wanted.depth:
        return True
    plain = all(side.is_record or side.base in ("int", "bool", "void") for side in (given, wanted))
    if given == Type("bool") and wanted == INT:
        return True
    return False if plain else None


def split(tokens: Sequence[str], separator: str) -> list[Tokens]:
    """At each separator that is in no brackets."""
    parts, depth, start = [], 0, 0
    for index, token in enumerate(tokens):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token == separator and depth == 0:
            parts.append(tuple(tokens[start:index]))
            start = index + 1
    return [*parts, tuple(tokens[start:])]


def declared(tokens: Sequence[str]) -> Iterator[tuple[str, Type | None]]:
    """Each declarator's name, which is empty for an unnamed parameter, and its type."""
    base = None
    for number, part in enumerate(split(tokens, ",")):
        part = split(split(part, "=")[0], ":")[0]
        plain = [token for token in unnested(part) if not _QUALIFIER.fullmatch(token)]
        if "(" in plain and plain[plain.index("(") - 1] == "__free":
            del plain[plain.index("(") - 1 : plain.index("(") + 1]
        if "(" in plain:  # a pointer to a function, or a macro that declares
            inside = part[part.index("(") :]
            yield next(filter(is_name, inside), ""), None
            continue
        if number == 0:
            base, plain = _specifier(plain)
        names = [token for token in plain if is_name(token)]
        likely = [name for name in names if not name.startswith("__") and not name.isupper()]
        depth = plain.count("*") + plain.count("[")
        yield (likely or names or [""])[0], Type(base, depth, "[" in plain) if base else None


def _specifier(plain: list[str]) -> tuple[str | None, list[str]]:
    if "{" in plain:
        return None, plain[plain.index("{") + 1 :]
    if len(plain) > 1 and plain[0] in TAGS:
        if plain[1].isupper():  # perhaps a macro
            return None, plain[2:]
        tag = " ".join(plain[:2])
        return "int" if plain[0] == "enum" else _ALIASES.get(tag, tag), plain[2:]
    words = next((i for i, token in enumerate(plain) if not _INTEGER.fullmatch(token)), len(plain))
    if words:
        return "int", plain[words:]
    return (plain[0], plain[1:]) if plain and is_name(plain[0]) else (None, [])


def members(record: Sequence[str]) -> dict[str, Type | None]:
    """With those of its anonymous structs and unions."""
    code = [token for token in record if token[0] != "#"]
    found: dict[str, Type | None] = {}
    for part in split(code[code.index("{") + 1 : -1], ";") if "{" in code else ():
        if part and part[0] in TAGS and part[-1] == "}":
            found |= members(part)
        elif part and part[0].startswith("struct_group") and (group := arguments(part, 1)):
            found |= members(("{", *group[0][-1], "}"))
        else:
            found |= {name: kind for name, kind in declared(part) if name}
    return found
