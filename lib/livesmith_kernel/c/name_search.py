"""Which of the files that a target compiles spell a name, or paste it together.

`seen_from` narrows a search to what shares a unit with that file, as for a static function.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from livesmith_kernel.c.tokens import without_comments
from livesmith_kernel.target import Target
from livesmith_kernel.word_index import may_contain, raw_bytes

# The name, the parameters if it has any, and the body, once continued lines are joined.
MACRO = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)(?:\(([^)\n]*)\))?(.*)", re.MULTILINE)
_DEFINE = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)\(([^)]*)\)(.*)", re.MULTILINE)


class _Paste(NamedTuple):
    path: str
    macros: tuple[str, ...]  # the one that pastes, and those of its file that call it
    prefix: str
    suffix: str


@lru_cache(maxsize=64)
def files(target: Target, seen_from: str | None) -> frozenset[str]:
    """More than those that include it, since a header need not include what it uses."""
    if seen_from is None:
        return target.compiled_files
    return frozenset(target.included_by(target.including([seen_from])))


@lru_cache(maxsize=256)
def spelling(target: Target, name: str, seen_from: str | None) -> frozenset[str]:
    wanted, word = name.encode(), re.compile(rf"(?<!\w){re.escape(name)}(?!\w)".encode())
    lacking = target.compiled_files - may_contain(target, name, whole=True)
    return frozenset(
        path
        for path in files(target, seen_from) - lacking
        if wanted in (data := raw_bytes(target, path)) and word.search(data)
    )


def pasting(target: Target, name: str, seen_from: str | None) -> str | None:
    """A file with a use that no search for the name would find."""
    near = files(target, seen_from)
    for paste in _pastes(target):
        stem = name.removeprefix(paste.prefix).removesuffix(paste.suffix)
        if not stem or name != f"{paste.prefix}{stem}{paste.suffix}" or paste.path not in near:
            continue
        call = rf"\b({'|'.join(paste.macros)})\s*\(([^;{{}}]*?,)?\s*{re.escape(stem)}\s*[,)]"
        for path in sorted(spelling(target, stem, seen_from) & files(target, paste.path)):
            text = target.read(path) or ""
            if any(m in text for m in paste.macros) and re.search(call, without_comments(text)):
                return path
    return None


@lru_cache(maxsize=4)
def _pastes(target: Target) -> list[_Paste]:
    found = set()
    for path in target.compiled_files:
        if b"##" not in (data := raw_bytes(target, path)):
            continue
        macros = _DEFINE.findall(data.decode(errors="replace").replace("\\\n", ""))
        for name, listed, body in (macro for macro in macros if "##" in macro[2]):
            given = set(re.findall(r"\w+", listed))
            family = (name, *(other for other, _, rest in macros if f"{name}(" in rest))
            for pasted in re.findall(r"\b\w+(?:\s*##\s*\w+)+", body):
                pieces = ("#" if p in given else p for p in re.split(r"\s*##\s*", pasted))
                if len(ends := "".join(pieces).split("#")) == 2:
                    found.add(_Paste(path, family, *ends))
    return sorted(found)
