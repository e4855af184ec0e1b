"""Proves from preprocessed source that a change cannot alter what a unit compiles to.

No macros are left in it, so every use of a function, type or constant spells its name. A change
is harmless to the unit if it lies in declarations that emit nothing, and no chain of mentions
leads from those to one that does. Whatever is not understood counts as emitting.
"""

import bisect
import re
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, pairwise
from pathlib import Path

from livesmith_kernel.c.items import Kind, classify, opens_function, unnested
from livesmith_kernel.c.tokens import KEYWORD, LITERAL, is_name, tokenize

_MAX_NAMES = 400  # past this the change is all over the unit, and compiling is quicker
_MAX_NESTING = 60
_EMITS = re.compile(
    r"\b(__used__|used|__alias__|alias|weakref|__weak__|weak|constructor|destructor)\b|^\s*#",
    re.MULTILINE,
)


def _piece_pattern() -> re.Pattern[str]:
    """Text up to a top-level semicolon, or through a top-level pair of braces."""
    inside = rf"""(?:[^{{}}"']++|{LITERAL})*+"""
    for _ in range(_MAX_NESTING):
        inside = rf"""(?:[^{{}}"']++|{LITERAL}|\{{{inside}\}})*+"""
    return re.compile(rf"""((?:[^{{}};"']++|{LITERAL})*+)(?:;|\{{{inside}\}})""")


_PIECE = _piece_pattern()


def declarations(text: str) -> list[str] | None:
    """The text, cut after each top-level declaration. None if it cannot be cut."""
    found, start, position = [], 0, 0
    while piece := _PIECE.match(text, position):
        position = piece.end()
        if text[position - 1] == ";" or _is_function_head(text[start : piece.end(1)]):
            found.append(text[start:position])
            start = position
    return None if text[start:].strip() else found


def _is_function_head(head: str) -> bool:
    head = head.rstrip()
    if not head.endswith(")"):
        return False
    if head.endswith("))") or "=" in head or "{" in head:
        return opens_function(_tokens(head))
    return True


def _tokens(text: str) -> list[str]:
    return [token for token, _ in tokenize(text)]


def files_may_differ(before: Path, after: Path) -> bool:
    if not (before.exists() and after.exists()):  # make deletes the output of a command that fails
        return True
    old, new = (file.read_bytes().decode("latin-1") for file in (before, after))
    return old.split() != new.split() if before.suffix == ".s" else may_differ(old, new)


def may_differ(before: str, after: str) -> bool:
    if before == after:
        return False
    old, new = declarations(before), declarations(after)
    if old is None or new is None:
        return True
    old_count, new_count = Counter(map(str.strip, old)), Counter(map(str.strip, new))
    pending = [*(old_count - new_count), *(new_count - old_count)]
    starts = [0, *accumulate(map(len, new))]
    names: set[str] = set()
    visited: set[int] = set()
    while pending:
        declared = _names_if_silent(pending.pop())
        if declared is None or len(names) > _MAX_NAMES:
            return True
        for name in declared - names:
            mentioning = {bisect.bisect(starts, at) - 1 for at in _mentions(after, name)}
            pending += [new[index] for index in mentioning - visited]
            visited |= mentioning
        names |= declared
    return False


def _mentions(text: str, name: str) -> Iterator[int]:
    at = text.find(name)
    while at >= 0:
        around = text[max(at - 1, 0) : at] + text[at + len(name) : at + len(name) + 1]
        if not re.search(r"\w", around):
            yield at
        at = text.find(name, at + len(name))


def _names_if_silent(declaration: str) -> set[str] | None:
    """The names that a declaration introduces, or None if it may emit code or data."""
    tokens = _tokens(declaration)
    plain = unnested(tokens)
    if tokens == [";"] or plain[:1] == ["_Static_assert"]:
        return set()
    kind, name = classify(tokens)
    if kind is Kind.FUNCTION:
        inline = "static" in plain and {"inline", "__inline__", "__inline"} & set(plain)
        head = declaration.partition("{")[0]
        simple = plain[-2:] == ["(", "{"] and plain.count("(") == 1  # not `type (*f(...))(...)`
        return {plain[-3]} if inline and simple and not _EMITS.search(head) else None
    defines_object = "=" in plain or (
        kind is Kind.TYPE and not {"typedef", "extern"} & set(plain) and plain[-2:] != ["{", ";"]
    )
    if kind not in (Kind.TYPE, Kind.DECLARATION) or defines_object or not name:
        return None
    if "{" not in plain and _EMITS.search(declaration):
        return None
    names = _declarators(tokens, plain) | _tags_and_enumerators(tokens)
    return {name for name in names if not KEYWORD.fullmatch(name)} or None


def _declarators(tokens: list[str], plain: list[str]) -> set[str]:
    """Errs towards too many: in `type (*name)(...)` it takes both names."""
    names = {
        token
        for token, following in pairwise(plain)
        if is_name(token) and following in ("(", "[", ",", ";")
    }
    if any(pair in (("(", "("), ("(", "["), ("(", ",")) for pair in pairwise(plain)):
        names |= {a for a, b in pairwise(tokens) if is_name(a) and b in (")", "(", "[")}
    return names


def _tags_and_enumerators(tokens: list[str]) -> set[str]:
    """What a type's definition introduces, in nested definitions too."""
    names, in_enum = set(), False
    for previous, token, following in zip(tokens, tokens[1:], tokens[2:], strict=False):
        in_enum = (in_enum or previous == "enum") and token != ";"
        tag = following == "{" and token not in ("struct", "union", "enum")
        if is_name(token) and (tag or (in_enum and previous in ("{", ","))):
            names.add(token)
    return names
