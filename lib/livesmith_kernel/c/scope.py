"""Which names a file of a target can see, and where each is defined.

It follows every #include, whatever #if it stands under, so it errs towards knowing a name. The
compiler has the last word.
"""

import posixpath
import re
from collections.abc import Iterator
from functools import cached_property, lru_cache

from livesmith_kernel.c.includes import FORCED, STANDARD, included_names
from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.c.tokens import arguments, without_comments, word_pattern
from livesmith_kernel.patch import to_bytes
from livesmith_kernel.target import Target

_TRACEPOINT = re.compile(r"trace_(\w+?)(_enabled|_rcuidle)?")
_BUILT_IN = re.compile(r"__(builtin_\w+|func__|FILE__|LINE__|attribute__)|typeof|asm|inline|union")


class Scope:
    def __init__(self, target: Target, path: str, text: str | None = None) -> None:
        """`text` stands in for the file, as when a patch has added an #include to it."""
        self._target, self._path = target, path
        self._text = (target.read(path) or "") if text is None else text

    @cached_property
    def headers(self) -> tuple[str, ...]:
        """Nearest first."""
        found = dict.fromkeys([*_includes(self._target, self._path, self._text), *FORCED])
        pending = list(found)
        for path in pending:
            fresh = [file for file in _included_by(self._target, path) if file not in found]
            found.update(dict.fromkeys(fresh))
            pending += fresh
        return tuple(path for path in found if path != self._path)

    def mentioning(self, name: str) -> Iterator[tuple[str, str]]:
        """Each file that has this word in its code, unpatched, with that code."""
        word = word_pattern(name)
        own = _code(self._target, self._path)
        if word.search(own):
            yield self._path, own
        for path in self.headers:
            if name in (code := _code(self._target, path)) and word.search(code):
                yield path, code

    def knows(self, name: str) -> bool:
        """Whether the unpatched file or a header has this word in its code, or pastes it."""
        if _BUILT_IN.fullmatch(name) or next(self.mentioning(name), None):
            return True
        if event := _TRACEPOINT.fullmatch(name):
            return bool(next(self.mentioning(event[1]), None))
        return self._is_generated(name)

    def _is_generated(self, name: str) -> bool:
        """As PageDirty is by PAGEFLAG(Dirty, …), through Page##uname."""
        for path in (self._path, *self.headers):
            for prefix, suffix in _pastes(self._target, path):
                stem = name.removeprefix(prefix).removesuffix(suffix)
                if stem and name == f"{prefix}{stem}{suffix}" and self._is_argument(stem, path):
                    return True
        return False

    def _is_argument(self, stem: str, path: str) -> bool:
        macro = r"\w+" if stem.isupper() else "[A-Z_0-9]+"
        call = re.compile(rf"^\s*(static )?{macro}\((\w+, *)*{re.escape(stem)}[,)]", re.M)
        return any(call.search(_code(self._target, file)) for file in (path, self._path))

    def definitions(self, name: str) -> Iterator[tuple[str, Item]]:
        """Each function, prototype, macro, type or variable of this name, nearest first."""
        for path, _ in self.mentioning(name.split()[-1]):
            for item in outline(self._target.read(path) or ""):
                if item.name == name and not item.tokens[0].startswith("#undef"):
                    yield path, item


def parameters(item: Item) -> list[tuple[str, ...]] | None:
    """The tokens of each parameter of a function, prototype or macro. None for anything else."""
    if item.kind is Kind.MACRO:
        listed = re.match(r"#define \w+\(([^)]*)\)", item.tokens[0])
        return listed and [tuple(p.split()) for p in listed[1].split(",") if p.strip()]
    head = item.head
    if item.kind not in (Kind.FUNCTION, Kind.DECLARATION) or item.name not in head:
        return None
    found = arguments(head, head.index(item.name) + 1)
    return found and [parameter for parameter in found[0] if parameter != ("void",)]


@lru_cache(maxsize=4096)
def _code(target: Target, path: str) -> str:
    return without_comments(target.read(path) or "")


@lru_cache(maxsize=4096)
def _pastes(target: Target, path: str) -> frozenset[tuple[str, str]]:
    """The fixed start and end of each name that a macro of this file pastes together."""
    lines = (line for line in _code(target, path).split("\n") if "##" in line)
    found = set()
    for pasted in (match for line in lines for match in re.findall(r"\w+(?:\s*##\s*\w+)+", line)):
        first, *_, last = re.split(r"\s*##\s*", pasted)
        found |= {(first, ""), ("", last), (first, last)}
    return frozenset(found)


@lru_cache(maxsize=8192)
def _included_by(target: Target, path: str) -> tuple[str, ...]:
    return _includes(target, path, target.read(path) or "")


def _includes(target: Target, path: str, text: str) -> tuple[str, ...]:
    """A folder's own -I flags are taken to name the folders above it, or their include/."""
    above, folder = [], path
    while folder := posixpath.dirname(folder):
        above += [folder, f"{folder}/include"]
    found = []
    for quoted, name in included_names(to_bytes(text)):
        folders = (*above[: int(quoted)], *STANDARD, *above)
        files = (posixpath.normpath(f"{folder}/{name}") for folder in folders)
        plain = next((file for file in files if _exists(target, file)), None)
        found += [plain or _in_the_same_subsystem(target, path, name)]
    return tuple(filter(None, found))


def _in_the_same_subsystem(target: Target, path: str, name: str) -> str | None:
    """As fs/xfs/libxfs is to fs/xfs. Of several, the nearest."""
    files = [
        file
        for file in _by_name(target).get(posixpath.basename(name), ())
        if file.endswith(f"/{name}")
    ]
    shared = {file: posixpath.commonpath([path, file]) for file in files if path}
    return max(
        (file for file in shared if "/" in shared[file]),
        key=lambda file: len(shared[file]),
        default=None,
    )


@lru_cache(maxsize=16)
def _by_name(target: Target) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for path in sorted(target.compiled_files):
        found.setdefault(posixpath.basename(path), []).append(path)
    return found


@lru_cache(maxsize=16384)
def _exists(target: Target, path: str) -> bool:
    inside = not path.startswith(("..", "/"))
    return inside and len(path) < 255 and (target.tree / path).is_file()
