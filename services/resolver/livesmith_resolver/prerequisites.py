"""Looks up the small definitions that a fix's added lines use, in the kernel that it came from.

There is no search of the whole tree. A name is sought in the file that uses it, and then in the
headers that this includes, nearest first. A prototype's body is sought in a few C files.
"""

import posixpath
import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from livesmith_contracts.prerequisites import Prerequisite, Prerequisites
from livesmith_kernel.c.changes import C_SUFFIXES
from livesmith_kernel.c.enumerators import enumerators
from livesmith_kernel.c.free_names import free_names, names_in
from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.tokens import tokens_of, without_comments
from livesmith_kernel.patch import FilePatch
from livesmith_kernel.x86_64.names import ARCH_INCLUDE, OTHER_ARCH_FOLDER
from livesmith_resolver.source_file import DEFINES, Placed, SourceFile, source_file

MAX_LINES, MAX_CHARACTERS = 40, 4000  # of one definition
MAX_NAMES, MAX_DEPTH, MAX_SECONDS = 200, 3, 60
_MAX_SIBLINGS = 8
_BASE_COMMIT = re.compile(r"^base-commit: *(\w[\w./-]{0,99})[ \t]*$", re.MULTILINE)
_PLAIN_PATH = re.compile(r"\w[\w+.-]*(/\w[\w+.-]*)*", re.ASCII)
_COMMENT_LINE = re.compile(r"\s*\*(\s|/)")
_NOT_THE_KERNEL = re.compile(rf"(Documentation|tools|scripts|samples)/|{OTHER_ARCH_FOLDER}")
# Where the C file that is named after a public header usually is.
_CORE_FOLDERS = ("kernel", "lib", "mm", "fs", "block", "net/core", "net/ipv4", "net/ipv6")


class Unreadable(Exception):
    """Why the search cannot go on, as a clause."""


@dataclass(frozen=True)
class Origin:
    """The tree that a fix came from. Its functions raise Unreadable."""

    commit: str
    # None for a file that the tree does not have.
    read: Callable[[str], str | None]
    # The same for the release that the target is based on. What that has needs no record.
    read_release: Callable[[str], str | None]
    # The paths in a folder, if the source can list them.
    listing: Callable[[str], Sequence[str]]
    # How many #include lines away from a file its headers are read.
    include_levels: int
    max_reads: int


class _Wanted(NamedTuple):
    name: str
    seen_from: str
    depth: int


def base_commit(patch: str) -> str | None:
    """The tree that a patch says it was made for, as `git format-patch --base` writes it."""
    found = _BASE_COMMIT.search(patch)
    return found[1] if found else None


def look_up(patches: Sequence[FilePatch], origin: Origin) -> Prerequisites:
    search = _Search(origin, [patch.path for patch in patches])
    try:
        search.run(_used_by(patches))
    except Unreadable as error:
        search.gaps.append(f"The search stopped early: {error}.")
    return Prerequisites(
        commit=origin.commit,
        found=tuple(dict.fromkeys(search.found)),
        left_out=search.left_out,
        gaps=tuple(dict.fromkeys(search.gaps)),
    )


def _used_by(patches: Sequence[FilePatch]) -> list[_Wanted]:
    wanted, defined = [], set[str]()
    for patch in patches:
        path = patch.new_path or ""
        if not path.endswith(C_SUFFIXES) or _NOT_THE_KERNEL.match(path):
            continue
        added = (line for hunk in patch.hunks for line in hunk.new if line not in hunk.old)
        code = without_comments("".join(line for line in added if not _COMMENT_LINE.match(line)))
        defined |= {macro or function for macro, function in DEFINES.findall(f"\n{code}")}
        names = names_in(tokens_of(re.sub(r"#[ \t]*include.*|#", "", code)))
        wanted += [_Wanted(name, path, 1) for name in _helpers_and_constants(names, code)]
    return [entry for entry in wanted if entry.name not in defined]


def _helpers_and_constants(names: Sequence[str], code: str) -> list[str]:
    """Any other name is that of a variable or a type."""
    called = set(re.findall(r"(\w+)\s*\(", code))
    return [name for name in names if " " not in name and (name in called or name != name.lower())]


class _Search:
    def __init__(self, origin: Origin, fixed_files: Sequence[str]) -> None:
        self._origin, self._deadline = origin, time.monotonic() + MAX_SECONDS
        self._folders = list(dict.fromkeys(map(posixpath.dirname, fixed_files)))
        self._texts: dict[tuple[str, bool], str | None] = {}
        self._included: dict[str, list[str]] = {}
        self._done: set[tuple[str, str]] = set()
        self.found: list[Prerequisite] = []
        self.left_out: dict[str, str] = {}
        self.gaps: list[str] = []

    def run(self, wanted: Sequence[_Wanted]) -> None:
        """The fix's own names first, so that a limit cuts off what is furthest from it."""
        waiting, asked = deque(wanted), set[tuple[str, str]]()
        while waiting:
            name, seen_from, depth = waiting.popleft()
            if (name, seen_from) in asked:
                continue
            if len(asked) == MAX_NAMES:
                raise Unreadable(f"it is limited to {MAX_NAMES} names")
            asked.add((name, seen_from))
            for entry in self._definitions(name, seen_from):
                self.found.append(entry)
                needs = _helpers_and_constants(free_names(entry.text), entry.text)
                # A header may lean on what its includer has included.
                start = entry.file if entry.file.endswith(".c") else seen_from
                if depth < MAX_DEPTH:
                    waiting += (_Wanted(need, start, depth + 1) for need in needs)

    def _text(self, path: str, *, of_release: bool = False) -> str | None:
        if (path, of_release) not in self._texts and _PLAIN_PATH.fullmatch(path):
            if len(self._texts) == self._origin.max_reads:
                raise Unreadable(f"it is limited to {self._origin.max_reads} files")
            if time.monotonic() > self._deadline:
                raise Unreadable(f"it is limited to {MAX_SECONDS} seconds")
            read = self._origin.read_release if of_release else self._origin.read
            self._texts[path, of_release] = read(path)
        return self._texts.get((path, of_release))

    def _file(self, path: str) -> SourceFile:
        return source_file(self._text(path) or "")

    def _in_sight(self, start: str) -> Iterator[str]:
        """The file and then its headers, which are read only as far as the caller goes."""
        paths, levels = [start], {start: 0}
        for path in paths:
            yield path
            if levels[path] == self._origin.include_levels:
                continue
            if path not in self._included:
                self._included[path] = list(self._headers_of(path))
            for header in self._included[path]:
                if header not in levels:
                    levels[header] = levels[path] + 1
                    paths.append(header)

    def _headers_of(self, path: str) -> Iterator[str]:
        folder = posixpath.dirname(path)
        for quoted, name in self._file(path).includes:
            if quoted:
                places = [f"{folder}/{name}", f"{posixpath.dirname(folder)}/{name}"]
            elif name.startswith("asm/"):
                places = [f"{ARCH_INCLUDE}/{name}", f"include/asm-generic/{name[4:]}"]
            else:
                places = [f"include/{name}", f"include/uapi/{name}"]
            found = (p for p in map(posixpath.normpath, places) if self._text(p) is not None)
            yield from filter(None, [next(found, None)])

    def _definitions(self, name: str, seen_from: str) -> list[Prerequisite]:
        """Empty if the name has been dealt with, or if the target's own release has it."""
        for path in self._in_sight(seen_from):
            if name not in (file := self._file(path)).may_define:
                continue
            if name in source_file(self._text(path, of_release=True) or "").may_define:
                return []
            if name not in file.by_name:
                continue
            if (name, path) in self._done:
                return []
            self._done.add((name, path))
            found = [self._record(name, *form) for form in self._forms(name, path)]
            return [] if None in found else list(filter(None, found))
        levels = self._origin.include_levels
        self.left_out.setdefault(
            name, f"it is neither in {seen_from} nor in a header {levels} or fewer includes away"
        )
        return []

    def _forms(self, name: str, path: str) -> Iterator[tuple[str, Placed]]:
        """Each definition in the file, or else what its prototypes stand for."""
        placed = self._file(path).by_name[name]
        has_body = any(p.item.kind is Kind.FUNCTION and not p.conditions for p in placed)
        for item, conditions in placed:
            if item.kind is not Kind.DECLARATION:
                yield path, Placed(item, conditions)
            elif not has_body and "static" not in item.tokens:
                for home, body in self._bodies(name, path):
                    yield home, Placed(body.item, (*conditions, *body.conditions))

    def _bodies(self, name: str, header: str) -> list[tuple[str, Placed]]:
        folder, stem = posixpath.dirname(header), posixpath.basename(header)[:-2]
        near = self._folders if header.startswith("include/") else [folder, *self._folders]
        folders = dict.fromkeys((*near, *_CORE_FOLDERS, f"net/{stem}"))
        namesakes = [f"{folder}/{stem}.c" for folder in folders]
        start = re.compile(rf"^(?:\w[\w \t*]*[ \t*])?{re.escape(name)}\(", re.MULTILINE)

        def among(paths: Sequence[str]) -> list[tuple[str, Placed]]:
            texts = ((path, self._text(path) or "") for path in paths if path.endswith(".c"))
            return [
                (path, placed)
                for path, text in texts
                if f"{name}(" in text and start.search(text)
                for placed in source_file(text).by_name.get(name, ())
                if placed.item.kind is Kind.FUNCTION and "static" not in placed.item.head
            ]

        found = among(namesakes)
        for beside in near + ["net/core"] * any(f.startswith("net/") for f in near):
            found = found or among(self._origin.listing(beside))
        if not found:
            self.left_out[name] = f"{header} declares it, and no C file nearby has its body"
        return found

    def _record(self, name: str, path: str, placed: Placed) -> Prerequisite | None:
        item, file, in_c_file = placed.item, self._file(path), path.endswith(".c")
        entry = Prerequisite(
            name=name,
            kind="function" if item.kind is Kind.FUNCTION else "macro",
            file=path,
            text="",
            condition=" && ".join(dict.fromkeys(placed.conditions)),
            is_private=in_c_file and _is_private(placed),
        )
        if name in (values := enumerators(item)):
            if values[name] is None:
                self.left_out[name] = f"its value in {path} cannot be worked out"
                return None
            at = list(values).index(name)
            nearest = sorted(enumerate(values), key=lambda pair: abs(pair[0] - at))
            siblings = tuple(other for _, other in nearest[1 : _MAX_SIBLINGS + 1])
            text = f"enum {{ {name} = {values[name]} }};\n"
            return entry.model_copy(
                update={"kind": "enumerator", "text": text, "siblings": siblings}
            )
        text = file.text_of(item).encode(errors="replace").decode()
        if item.kind not in (Kind.FUNCTION, Kind.MACRO):
            self.left_out[name] = f"{path} has it as a variable or a type"
            return None
        if text.count("\n") > MAX_LINES or len(text) > MAX_CHARACTERS:
            limit = f"{MAX_LINES} lines or {MAX_CHARACTERS} characters"
            self.left_out[name] = f"its definition in {path} has more than {limit}"
            return None
        needs = free_names(text) if in_c_file else []
        private = (need for need in needs if any(map(_is_private, file.by_name.get(need, ()))))
        statics = (need for need in needs if need not in file.by_name and _is_static(file, need))
        return entry.model_copy(update={"text": text, "private_needs": (*private, *statics)})


def _is_private(placed: Placed) -> bool:
    return placed.item.kind in (Kind.MACRO, Kind.TYPE) or "static" in placed.item.head


def _is_static(file: SourceFile, name: str) -> bool:
    """As `static DEFINE_MUTEX(name)` and `static int other, name` make it."""
    items = (placed.item for alike in file.by_name.values() for placed in alike)
    variables = (item for item in items if item.kind in (Kind.VARIABLE, Kind.MACRO_CALL))
    return any(
        "static" in item.head and name in item.head and _is_declared(name, item.head)
        for item in variables
    )


def _is_declared(name: str, head: Sequence[str]) -> bool:
    at = head.index(name)
    return head[at - 1] in ("(", ",", "*") or head[at + 1 : at + 2] in ((",",), ("=",))
