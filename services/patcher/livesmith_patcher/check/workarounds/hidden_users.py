"""The users of a name that the search for it passes over, and that would keep the old code."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.name_search import MACRO, files, spelling
from livesmith_kernel.c.tokens import without_comments
from livesmith_kernel.c.users import Site, Source, seen_from
from livesmith_kernel.target import Target
from livesmith_kernel.word_index import may_contain, raw_bytes

_CHAIN = re.compile(r"\w+(?:\s*##\s*\w+)*")
_PASTED = re.compile(r"\b\w+(?:\s*##\s*\w+)+")
_BRACKET = re.compile(r"[(),]")
# The pieces of a pasted name. A number stands for that parameter of the macro.
_Pieces = tuple[str | int, ...]


class _Body(NamedTuple):
    """A macro, or with no name the code of a file."""

    name: str
    parameters: Sequence[str]
    text: str


def aliases(source: Source, used: Site) -> Iterator[Site]:
    """What reads as a prototype and has a function for an argument, as with __alias(f)."""
    if used.item.kind is not Kind.FUNCTION:
        return
    for path in sorted(spelling(source.target, used.name, seen_from(used))):
        if path.endswith(".S") or (path != used.path and source.defining(path, used.name)):
            continue
        for item in (item for item in source.items(path) if item.kind is Kind.DECLARATION):
            tokens = item.tokens
            for at in (at for at in range(2, len(tokens) - 1) if tokens[at] == used.name):
                is_argument = tokens[at - 1] in ("(", ",") and tokens[at + 1] in (")", ",")
                if is_argument and "typeof" not in tokens[at - 2]:
                    yield Site(path, item)


def pasted(source: Source, used: Site) -> str | None:
    """A file in which macros, through any number of others, paste the name together."""
    target, near = source.target, files(source.target, seen_from(used))
    edited = {path: _bodies(source.tree.read(path) or "") for path in source.tree.changed}
    found = [paste for path in near - edited.keys() for paste in _pastes_in(target, path)]
    found += [paste for bodies in edited.values() for paste in _pastes(bodies)]
    pending = [paste for paste in dict.fromkeys(found) if _may_give(paste[1], used.name)]
    seen = set(pending)
    for macro, pieces in pending:
        paths = near & may_contain(target, macro, whole=True)
        for path in sorted(paths | edited.keys()):
            for body in edited.get(path) or _bodies_in(target, path):
                for given in _given(body, macro, pieces):
                    if not _may_give(given, used.name):
                        continue
                    if all(isinstance(piece, str) for piece in given):
                        if sum(map(bool, given)) > 1:
                            return path
                    elif (body.name, given) not in seen:
                        seen.add((body.name, given))
                        pending.append((body.name, given))
    return None


def _may_give(pieces: _Pieces, name: str) -> bool:
    if not all(piece in name for piece in pieces if isinstance(piece, str)):
        return False
    return bool(re.fullmatch("".join(p if isinstance(p, str) else ".*" for p in pieces), name))


def _given(body: _Body, macro: str, pieces: _Pieces) -> Iterator[_Pieces]:
    """What each call of the macro makes of the pieces."""
    for call in re.finditer(rf"{macro}\s*\(", body.text) if macro in body.text else ():
        if re.match(r"\w", body.text[max(call.start() - 1, 0) : call.start()]):
            continue
        arguments = _arguments(body.text, call.end())
        wanted = [arguments[p : p + 1] for p in pieces if isinstance(p, int)]
        if all(one and (not one[0] or _CHAIN.fullmatch(one[0])) for one in wanted):
            parts = (
                _pieces(arguments[p], body.parameters) if isinstance(p, int) else (p,)
                for p in pieces
            )
            yield tuple(piece for part in parts for piece in part)


def _arguments(text: str, start: int) -> list[str]:
    found, depth = [], 0
    for bracket in _BRACKET.finditer(text, start):
        if not depth and bracket[0] != "(":
            found.append(text[start : bracket.start()].strip())
            start = bracket.end()
        depth += (bracket[0] == "(") - (bracket[0] == ")")
        if depth < 0:
            break
    return found


def _pieces(chain: str, parameters: Sequence[str]) -> _Pieces:
    words = re.split(r"\s*##\s*", chain)
    return tuple(parameters.index(word) if word in parameters else word for word in words)


def _pastes(bodies: Sequence[_Body]) -> list[tuple[str, _Pieces]]:
    return [
        (body.name, _pieces(chain, body.parameters))
        for body in bodies
        if body.parameters and "##" in body.text
        for chain in _PASTED.findall(body.text)
    ]


def _bodies(text: str) -> list[_Body]:
    code = without_comments(text).replace("\\\n", "")
    macros = [
        _Body(name, re.findall(r"\w+", listed), body)
        for name, listed, body in MACRO.findall(code)
        if listed or "(" in body
    ]
    return [*macros, _Body("", (), MACRO.sub("", code))]


@lru_cache(maxsize=512)
def _bodies_in(target: Target, path: str) -> list[_Body]:
    return _bodies(raw_bytes(target, path).decode(errors="replace"))


@lru_cache(maxsize=32768)
def _pastes_in(target: Target, path: str) -> list[tuple[str, _Pieces]]:
    return _pastes(_bodies_in(target, path)) if b"##" in raw_bytes(target, path) else []
