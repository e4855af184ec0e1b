"""Where in the kernel's source a name is used. An object knows only its own unit."""

import posixpath
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import chain

from livesmith_kernel.apply import Application
from livesmith_kernel.binary.gimple import Function
from livesmith_kernel.c.conditionals import Options, compiled_text
from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.target import Target, Unit
from livesmith_kernel.word_index import may_contain


class Sources:
    """The files that the target compiles, as patched, without the #if branches that are off."""

    def __init__(self, target: Target, application: Application) -> None:
        self._target, self._patched = target, application.after
        self._texts: dict[str, str] = {}
        self._outlines: dict[str, tuple[Item, ...]] = {}

    def read(self, path: str) -> str:
        if path not in self._texts:
            text = self._patched[path] if path in self._patched else self._target.read(path)
            self._texts[path] = text or ""
        return self._texts[path]

    def items(self, path: str, name: str) -> list[Item]:
        """The functions, variables and macros of a file that spell the name."""
        word = _word(name)
        return [
            item
            for item in self._outline(path)
            if name in item.tokens or (item.kind is Kind.MACRO and word.search(item.tokens[0]))
        ]

    def tokens_of(self, function: Function) -> tuple[str, ...]:
        """As it is written, before any macro is expanded."""
        path, first, last = function.span
        items = (item for item in self._outline(path) if item.kind is Kind.FUNCTION)
        return next((i.tokens for i in items if i.first_line <= last and first <= i.last_line), ())

    def exports(self, path: str, name: str) -> bool:
        return bool(re.search(rf"EXPORT_\w+\({re.escape(name)}\b", self.read(path)))

    def spelling(self, name: str, home: str) -> Iterator[str]:
        """The other files that have the word and can be linked to it, nearest first."""
        word, parents = _word(name), self._parents.get(home, set())
        anywhere = not parents or self.exports(home, name)

        def distance(path: str) -> tuple[int, bool, str]:
            return -len(posixpath.commonpath([path, home])), path[-1] == "h", path

        naming = may_contain(self._target, name, whole=True).union(self._patched)
        for path in sorted(naming, key=distance):
            linked = anywhere or not self._parents.get(path, parents).isdisjoint(parents)
            if linked and path != home and name in self.read(path) and word.search(self.read(path)):
                yield path

    def users_elsewhere(self, name: str, home: Unit) -> Iterator[tuple[str, Item]]:
        """The functions and variables of other files that use the name, each with its file."""
        for path in self.spelling(name, home.path):
            for item in self.items(path, name):
                if item.kind in (Kind.FUNCTION, Kind.VARIABLE) and item.name != name:
                    yield path, item

    def negating_caller(self, name: str, home: Unit) -> str:
        """A function that calls it with an argument such as `-pages`, if there is one."""
        negated = re.compile(rf"\b{re.escape(name)} \( ([^;{{]*, )?- ")
        near = self.items(home.path, name)
        is_static = any(item.name == name and "static" in item.head for item in near)
        far = () if is_static else (item for _, item in self.users_elsewhere(name, home))
        return next((i.name for i in chain(near, far) if negated.search(" ".join(i.tokens))), "")

    def writers_nearby(self, member: str, home: Unit) -> Iterator[tuple[Unit, Item]]:
        """The functions of a unit's folder that write a member of this name, whatever its type."""
        access = rf"(->|\.) {re.escape(member)}\b"
        before, after = (
            r"(\+\+|--|WRITE_ONCE \()( \w+ (->|\.))* \w+",
            r"(\+\+|--|([-+*/%&|^]|<<|>>)?= )",
        )
        writing = re.compile(f"{before} {access}|{access} {after}")
        folder = home.path.rpartition("/")[0]
        for unit in self._target.units:
            if unit.path.rpartition("/")[0] == folder and member in self.read(unit.path):
                for item in self.items(unit.path, member):
                    if item.kind is Kind.FUNCTION and writing.search(" ".join(item.tokens)):
                        yield unit, item

    def _outline(self, path: str) -> tuple[Item, ...]:
        if path not in self._outlines:
            text = compiled_text(self.read(path), Options(self._target.config))
            self._outlines[path] = outline(text)
        return self._outlines[path]

    @cached_property
    def _parents(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for unit in self._target.units:
            found.setdefault(unit.path, set()).update(unit.parents)
        return found


def _word(name: str) -> re.Pattern[str]:
    return re.compile(rf"\b{re.escape(name)}\b")
