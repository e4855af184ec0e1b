"""What the kernel does with a table of operations, as far as the source near it shows.

Writing into a table reaches nobody who has copied it, and a pointer that is written into it may
be copied onwards.
"""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, lru_cache

from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.c.tokens import calls, is_name
from livesmith_kernel.target import VMLINUX, Target

_COPIERS = {"memcpy": 1, "memmove": 1, "kmemdup": 0, "devm_kmemdup": 1, "kmemdup_array": 0}
_MAX_FUNCTIONS = 40


class TableUses:
    def __init__(self, target: Target, path: str, name: str) -> None:
        self._target, self._path, self._name = target, path, name

    @cached_property
    def registrars(self) -> list[str]:
        """The functions that are given its address in order to register it."""
        found = (
            callee
            for _, item in self._spelling({self._name})
            for callee, given in calls(item.tokens)
            if re.search(r"regist|_add(_|$)", callee)
            and not re.search(r"(un|de)regist", callee)
            and {("&", self._name), (self._name,)} & set(given)
        )
        return list(dict.fromkeys(found))

    def read_in_registering(self, member: str) -> str | None:
        """A function that uses this member while the table is being registered."""
        for _, item in self._registering:
            if re.search(rf"(->|\] \.) {re.escape(member)}\b", " ".join(item.tokens)):
                return item.name
        return None

    def copiers(self, members: Collection[str]) -> list[str]:
        """The functions that copy all of it, or one of these members, into another object."""
        found = [
            f"{item.name} in {path}"
            for path, item in self._spelling(self._handles)
            if _copies(item.tokens, self._handles, members)
        ]
        for path, item in self._registering:
            typed = rf"struct {self._tag} (?:const )?\* (?:const )?(\w+)"
            if _copies(item.tokens, set(re.findall(typed, " ".join(item.tokens))), members):
                found.append(f"{item.name} in {path}")
        return list(dict.fromkeys(found))

    @cached_property
    def _tag(self) -> str:
        heads = (i.head for _, i in self._spelling({self._name}) if i.name == self._name)
        return next((head[head.index("struct") + 1] for head in heads if "struct" in head), "")

    @cached_property
    def _handles(self) -> set[str]:
        """Its name, and those of the members that are made to point to it."""
        stored = re.compile(rf"(?:\.|->) (\w+) = (?:& )?{re.escape(self._name)} [,;}}]")
        texts = (" ".join(item.tokens) for _, item in self._spelling({self._name}))
        return {self._name, *(member for text in texts for member in stored.findall(text))}

    @cached_property
    def _near(self) -> dict[str, str]:
        """The sources of its module or, in vmlinux, of its folder."""
        own = {parent for unit in self._target.reach([self._path]) for parent in unit.parents}
        folder = posixpath.dirname(self._path)
        paths = (
            unit.path
            for unit in self._target.units
            if own.intersection(unit.parents)
            and (VMLINUX not in own or posixpath.dirname(unit.path) == folder)
        )
        return {path: self._target.read(path) or "" for path in (self._path, *paths)}

    def _spelling(self, wanted: set[str]) -> Iterator[tuple[str, Item]]:
        for path, text in self._near.items():
            for item in outline(text) if any(name in text for name in wanted) else ():
                if item.kind in (Kind.FUNCTION, Kind.VARIABLE) and wanted.intersection(item.tokens):
                    yield path, item

    @cached_property
    def _registering(self) -> list[tuple[str, Item]]:
        """The registrars, and what they call in their own files."""
        found = []
        for registrar in self.registrars:
            path = _home(self._target, registrar)
            own = outline(self._target.read(path) or "") if path else ()
            functions = {item.name: item for item in own if item.kind is Kind.FUNCTION}
            reached = [registrar] if registrar in functions else []
            for name in reached:
                called = dict.fromkeys(callee for callee, _ in calls(functions[name].tokens))
                reached += [c for c in called if c in functions and c not in reached]
                del reached[_MAX_FUNCTIONS:]
            found += [(path, functions[name]) for name in reached]
        return found


@lru_cache(maxsize=64)
def _home(target: Target, function: str) -> str:
    wanted = f"{function}(".encode()
    opening = re.compile(rb"^(?:\w[\w *]*[ *])?" + re.escape(wanted) + rb"[^;{]*\{", re.MULTILINE)
    for unit in target.units:
        file = target.tree / unit.path
        if file.is_file() and wanted in (data := file.read_bytes()) and opening.search(data):
            return unit.path
    return ""


def _copies(tokens: Sequence[str], handles: set[str], members: Collection[str]) -> bool:
    for callee, given in calls(tokens):
        source = given[_COPIERS[callee] :][:1] if callee in _COPIERS else []
        if source and source[0][-1:] and source[0][-1] in handles:
            return True
    for left, right in re.findall(r"([^;{}]*) = ([^;{}=]*) ;", " ".join(tokens)):
        words = right.split()
        is_path = all(w in ("*", ".", "->") or is_name(w) for w in words)
        if not (words and is_path and re.search(r"->|\.|^ ?\*", left)):
            continue
        whole = words[-1] in handles and words[0] == "*"
        if whole or (len(words) > 2 and words[-1] in members and words[-3] in handles):
            return True
    return False
