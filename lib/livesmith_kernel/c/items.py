"""Splits C source into its top-level items without preprocessing it.

Kernel C defeats general parsers: SYSCALL_DEFINE and attribute macros read as syntax errors, and
braces balance only within one branch of an #if. This needs no more than tokens and nesting.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import lru_cache
from itertools import pairwise

from livesmith_kernel.c.tokens import KEYWORD, is_name, tokenize

_OPENERS, _CLOSERS = frozenset("({["), frozenset(")}]")
_BRACKETS = _OPENERS | _CLOSERS
_TAGS = frozenset({"struct", "union", "enum"})
# Written like calls, but they qualify a declaration and do not name it.
_ATTRIBUTE = re.compile(
    r"__(attribute(__)?|(cond_)?acquires?|releases?|must_hold|printf|scanf|aligned|section"
    r"|(re)?alloc_size|assume_aligned|diagnose_as|counted_by|typeof(__)?|asm(__)?)|typeof|asm"
    r"|_Alignas|sizeof"
)
# These qualify a declaration too, and may stand on either side of its name.
_MARKER = re.compile(
    r"const|volatile|static|extern|typedef|__(read_mostly|ro_after_init|\w*init(data|const)\w*"
    r"|(maybe_|always_)?unused|used|packed|rcu|user|iomem|percpu|visible|weak|refdata|bitwise"
    r"|_*cacheline\w*|page_aligned\w*)"
)


class Kind(StrEnum):
    FUNCTION = auto()
    TYPE = auto()
    VARIABLE = auto()
    DECLARATION = auto()  # a prototype, an extern, or a forward declaration
    MACRO = auto()
    MACRO_CALL = auto()  # such as EXPORT_SYMBOL(f) or DEFINE_MUTEX(m)
    DIRECTIVE = auto()  # #include, #if and the like


@dataclass(frozen=True)
class Item:
    kind: Kind
    name: str
    first_line: int
    last_line: int
    # Without comments or spacing. A directive inside the item is one token.
    tokens: tuple[str, ...]

    @property
    def head(self) -> tuple[str, ...]:
        """The tokens before the first brace: a function's signature."""
        return self.tokens[: self.tokens.index("{")] if "{" in self.tokens else self.tokens


@lru_cache(maxsize=16)
def outline(text: str) -> tuple[Item, ...]:
    """Every token of the text is in exactly one item.

    It is read a function at a time, so that a file's next version costs only what differs.
    """
    items: list[Item] = []
    start = above = 0
    while start < len(text):
        end = text.find("\n}\n", start) + 3
        piece = text[start:end] if end > start + 2 else text[start:]
        found, whole = _outline(piece)
        if not whole:
            found = _outline(piece := text[start:])[0]
        items += [
            Item(item.kind, item.name, item.first_line + above, item.last_line + above, item.tokens)
            for item in found
        ]
        start, above = start + len(piece), above + piece.count("\n")
    return tuple(items)


@lru_cache(maxsize=2048)
def _outline(text: str) -> tuple[tuple[Item, ...], bool]:
    """The items, and whether the last line closes one with nothing left open."""
    items: list[Item] = []
    tokens: list[str] = []
    first = last = depth = 0
    is_body = False
    branches: list[int] = []

    def close() -> None:
        if tokens:
            kind, name = classify(tokens)
            items.append(Item(kind, name, first, last, tuple(tokens)))
            tokens.clear()

    for token, line in tokenize(text):
        if depth and token not in _BRACKETS and token[0] != "#":
            tokens.append(token)  # most tokens are these, and need no more thought
            last = line
            continue
        if depth == 0 and line > last and _is_bare_macro_call(tokens, token):
            close()
        if not tokens:
            first = line
        tokens.append(token)
        last = line
        if token[0] == "#":
            depth = _depth_after(token, depth, branches)
            if len(tokens) == 1:
                close()
        elif token in _OPENERS:
            if depth == 0 and token == "{":
                is_body = opens_function(tokens[:-1])
            depth += 1
        elif token in _CLOSERS:
            depth = max(depth - 1, 0)
            if depth == 0 and token == "}" and is_body:
                close()
        elif token == ";" and depth == 0:
            close()
    whole = not tokens and not any(branches) and last == text.count("\n")
    close()
    return tuple(items), whole


def _depth_after(directive: str, depth: int, branches: list[int]) -> int:
    """Each branch of an #if starts from the nesting at the #if."""
    if directive.startswith("#if"):
        branches.append(depth)
    elif directive.startswith("#el"):
        return branches[-1] if branches else 0
    elif directive.startswith("#endif") and branches:
        branches.pop()
    return depth


def _is_bare_macro_call(tokens: Sequence[str], following: str) -> bool:
    """Whether these are a whole `NAME(...)` that does without a semicolon."""
    if len(tokens) < 3 or tokens[-1] != ")" or following in ("{", ";", "=", "("):
        return False
    outer = _outer(tokens)
    starts_anew = following[0] == "#" or (is_name(following) and not following.startswith("__"))
    return len(outer) == 2 and starts_anew and not _ATTRIBUTE.fullmatch(outer[0])


def _outer(tokens: Sequence[str]) -> list[str]:
    """The unnested tokens, with each bracketed group reduced to its opener."""
    outer, depth = [], 0
    for token in tokens:
        if depth == 0 and token[0] != "#":
            outer.append(token)
        if token in _OPENERS:
            depth += 1
        elif token in _CLOSERS:
            depth = max(depth - 1, 0)
    return outer


def unnested(tokens: Sequence[str]) -> list[str]:
    """The unnested tokens and the openers of groups, without attributes that take arguments."""
    plain: list[str] = []
    for token in _outer(tokens):
        if token == "(" and plain and _ATTRIBUTE.fullmatch(plain[-1]):
            plain.pop()
        else:
            plain.append(token)
    return plain


def opens_function(head: Sequence[str]) -> bool:
    plain = unnested(head)
    return "(" in plain and "=" not in plain and "{" not in plain


def _arguments(tokens: Sequence[str], name: str) -> list[str]:
    return [token for token in tokens[tokens.index(name) + 1 :] if is_name(token)]


def classify(tokens: Sequence[str]) -> tuple[Kind, str]:
    if tokens[0][0] == "#":
        defined = re.match(r"#(?:define|undef) (\w+)", tokens[0])
        return (Kind.MACRO, defined[1]) if defined else (Kind.DIRECTIVE, tokens[0])
    plain = unnested(tokens)
    head = plain[: next((i for i, t in enumerate(plain) if t in ("{", "=", ";")), len(plain))]
    names = [token for token in head if is_name(token)]
    called = [a for a, b in pairwise(head) if b == "(" and is_name(a)]
    has_body = "{" in plain and "(" in head and "=" not in plain[: plain.index("{")]
    if has_body and called:
        return Kind.FUNCTION, _function_name(tokens, called[-1])
    if "typedef" in plain or ("{" in plain and plain[len(head)] == "{" and _TAGS & set(head)):
        return _type_or_variable(tokens, plain, head)
    pointer = _function_pointer(tokens)
    if "=" not in plain and called and not pointer and _reads_as_macro_call(head, called[0]):
        arguments = [name for name in _arguments(tokens, called[0]) if name not in _TAGS]
        return Kind.MACRO_CALL, f"{called[0]}({', '.join(arguments[:2])})"
    if "=" not in plain and not pointer and called:
        return Kind.DECLARATION, called[-1]
    if not names or ("=" not in plain and ("extern" in plain or _is_forward(plain))):
        return Kind.DECLARATION, pointer or declared_name(head)
    return Kind.VARIABLE, pointer or declared_name(head)


def _function_name(tokens: Sequence[str], name: str) -> str:
    arguments = _arguments(tokens, name) if name.isupper() else []
    if not arguments:
        return name
    if "SYSCALL_DEFINE" in name:
        return f"{'compat_' if name.startswith('COMPAT') else ''}sys_{arguments[0]}"
    return arguments[0]  # BPF_CALL_2(name, ...), DEFINE_IDTENTRY(name)


def _type_or_variable(tokens: Sequence[str], plain: list[str], head: list[str]) -> tuple[Kind, str]:
    tag = next((token for token in head if token in _TAGS), None)
    tag_names = [t for t in head[head.index(tag) + 1 :] if is_name(t)] if tag else []
    if "{" in plain and tag_names:
        kind = Kind.VARIABLE if "=" in plain else Kind.TYPE
        return kind, f"{tag} {tag_names[-1]}"
    if "typedef" in plain:
        return Kind.TYPE, ("{" not in plain and _function_pointer(tokens)) or declared_name(plain)
    after = plain[plain.index("{") + 1 :]
    declared = declared_name(after[: after.index("=")] if "=" in after else after)
    if declared and declared != "__packed":
        return Kind.VARIABLE, declared
    first = next((t for t in tokens[tokens.index("{") :] if is_name(t)), "")
    return Kind.TYPE, f"{tag} {{{first}}}"


def _reads_as_macro_call(head: list[str], called: str) -> bool:
    """A prototype has a return type before its name."""
    return set(head[: head.index(called)]) <= {"static", "const"}


def _is_forward(plain: list[str]) -> bool:
    return len(plain) == 3 and plain[0] in _TAGS


def _function_pointer(tokens: Sequence[str]) -> str | None:
    """The name in `type (*name)(...)`."""
    start = tokens.index("(") if "(" in tokens else len(tokens)
    if tokens[start + 1 : start + 2] in (["*"], ("*",)) and "=" not in tokens[:start]:
        return next((token for token in tokens[start:] if is_name(token)), None)
    return None


def declared_name(plain: Sequence[str]) -> str:
    """What a declaration introduces: the last name after its type that is no marker."""
    words = [token for token in plain if is_name(token)]
    unmarked = [token for token in plain if not _MARKER.fullmatch(token)]
    after_type = (b for a, b in pairwise(unmarked) if a not in _TAGS and is_name(b))
    names = [name for name in after_type if not KEYWORD.fullmatch(name)]
    likely = [name for name in names if not name.startswith("__")]
    return (likely or names or list(filter(is_name, unmarked)) or words or [""])[-1]


def opened_by(line: str) -> str | None:
    """The function, type or table that begins with this line, which may break off."""
    tokens = [token for token, _ in tokenize(line.partition("{")[0])]
    if not tokens or tokens[-1] == ";" or tokens[1:2] == [":"]:
        return None
    tokens += [")"] * (tokens.count("(") - tokens.count(")"))
    return classify((*tokens, "{", "}"))[1] or None
