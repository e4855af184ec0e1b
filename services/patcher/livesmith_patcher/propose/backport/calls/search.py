"""Looks through the whole target for a name: who calls it, and which headers have it."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from livesmith_kernel.c.items import Kind, outline
from livesmith_kernel.c.tokens import calls
from livesmith_kernel.target import Target
from livesmith_kernel.word_index import may_contain, raw_bytes
from livesmith_patcher.propose.backport.calls.declarations import Tokens

MAX_CALLING_FILES = 40
_PUBLIC = ("include", "arch/x86/include")


def _having(target: Target, paths: Iterable[str], word: str) -> Iterator[str]:
    needle, whole = word.encode(), re.compile(rf"\b{re.escape(word)}\b".encode())
    lacking = target.compiled_files - may_contain(target, word, whole=True)
    for path in (path for path in paths if path not in lacking):
        if needle in (data := raw_bytes(target, path)) and whole.search(data):
            yield path


@lru_cache(maxsize=64)
def users(target: Target, word: str) -> tuple[str, ...]:
    """The compiled files that have this word."""
    return tuple(_having(target, sorted(target.compiled_files), word))


@lru_cache(maxsize=64)
def headers_with(target: Target, folder: str, word: str) -> tuple[str, ...]:
    """Of the public headers, and those in one folder."""
    beside = (posixpath.join(folder, f.name) for f in sorted((target.tree / folder).glob("*.h")))
    return tuple(_having(target, dict.fromkeys((*beside, *_public_headers(target))), word))


@lru_cache(maxsize=16)
def _public_headers(target: Target) -> tuple[str, ...]:
    files = (file for folder in _PUBLIC for file in (target.tree / folder).rglob("*.h"))
    return tuple(sorted(file.relative_to(target.tree).as_posix() for file in files))


def callers(target: Target, name: str, declared_in: str) -> list[list[Tokens]] | None:
    """The arguments of each call in the unpatched target. None if there are too many to read."""
    files = (declared_in,) if declared_in.endswith(".c") else users(target, name)
    if len(files) > MAX_CALLING_FILES:
        return None
    return [
        given
        for path in files
        for item in outline(target.read(path) or "")
        if item.kind is Kind.FUNCTION and name in item.tokens
        for called, given in calls(item.tokens[len(item.head) :])
        if called == name
    ]
