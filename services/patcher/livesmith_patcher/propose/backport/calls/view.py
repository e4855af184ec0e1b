"""What one file of a tree can see: the target's declarations, as the fix leaves them."""

import difflib
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

from livesmith_kernel.c.items import Item, Kind, outline, unnested
from livesmith_kernel.c.scope import Scope, parameters
from livesmith_kernel.c.tokens import directives
from livesmith_kernel.patch import split_lines
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.propose.backport.calls.declarations import Type, declared, members
from livesmith_patcher.propose.backport.calls.search import headers_with

_TRACEPOINT = re.compile(r"(?:(?:un)?register_)?trace_(\w+)")
_BUILT_IN = re.compile(
    r"__\w+__|__builtin_\w+|__auto_type|typeof|asm|inline|register|_[A-Z][a-z]\w+"
)


@dataclass(frozen=True)
class Signature:
    file: str
    # Those of a macro have no types.
    parameters: tuple[tuple[str, Type | None], ...]
    variadic: bool
    returns: Type | None

    def takes(self, count: int) -> bool:
        return count >= len(self.parameters) if self.variadic else count == len(self.parameters)


def may_introduce(text: str, name: str) -> bool:
    """Spares reading a file that only uses a name: inside functions, or a tag without members."""
    word = re.escape(name.split()[-1])
    if " " in name:
        return bool(re.search(rf"\b{word}\s*(\w+\s*)?\{{", text))
    for found in re.finditer(rf"{word}\b", text):
        before = text[text.rfind("\n", 0, found.start()) + 1 : found.start()]
        is_listed = text[found.end() : found.end() + 1] != "(" and before.rstrip()[-1:] in ",{"
        if not before.startswith(("\t", " *")) or is_listed or "#" in before:
            return True
    return False


def introduces(item: Item, name: str) -> bool:
    """Whether an item declares a name or tag, be it as an enumerator or through a macro."""
    if item.name == name:
        return not item.tokens[0].startswith("#undef")
    if name not in item.tokens or item.kind is Kind.FUNCTION:
        return False
    if item.tokens[-2:] == (name, ";") and "=" not in unnested(item.tokens):
        return True
    if ("}", name) in pairwise(item.tokens):
        return True
    if "enum" in item.tokens and "{" in item.tokens:
        at = item.tokens.index(name)
        return item.tokens[at - 1][0] in "{,#" and item.tokens[at + 1 : at + 2] != (";",)
    if item.kind is Kind.MACRO_CALL:
        return not item.name.startswith("EXPORT_") and name in re.findall(r"\w+", item.name)
    return item.kind is not Kind.TYPE and name in dict(declared(item.tokens[:-1]))


class View:
    def __init__(self, tree: PatchedTree, path: str) -> None:
        self.tree, self.target, self.path = tree, tree.target, path
        self.text = tree.read(path) or ""
        self._declared: dict[str, bool] = {}
        self._definitions: dict[str, list[tuple[str, Item]]] = {}

    @cached_property
    def added(self) -> frozenset[int]:
        """The numbers, from 1, of the lines that the fix brings."""
        old, new = split_lines(self.target.read(self.path) or ""), split_lines(self.text)
        rows = difflib.SequenceMatcher(None, old, new).get_opcodes()
        return frozenset(n + 1 for tag, _, _, a, b in rows if tag != "equal" for n in range(a, b))

    @cached_property
    def is_unit(self) -> bool:
        """Whether it is compiled by itself, or would be."""
        units = [unit.path for unit in self.target.reach([self.path])]
        return self.path in units if units else self.path.endswith(".c")

    @cached_property
    def _changed(self) -> list[str]:
        return self.tree.changed

    @cached_property
    def _scopes(self) -> dict[str, Scope]:
        """A header may lean on what its includer has included, and the fix may add to either."""
        units = [unit.path for unit in self.target.reach([self.path])]
        roots = [self.path] if self.is_unit else [self.path, *units[:1]]
        scopes = {path: Scope(self.target, path, self.tree.read(path)) for path in roots}
        reached = {header for scope in scopes.values() for header in scope.headers}
        for path in self._changed:
            if path in reached or (path.endswith(".h") and self.target.read(path) is None):
                scopes.setdefault(path, Scope(self.target, path, self.tree.read(path)))
        return scopes

    def _mentioning(self, word: str) -> Iterator[tuple[str, str]]:
        seen = [path for path in self._scopes if path in self._changed]
        for path in seen:
            if word in (text := self.tree.read(path) or ""):
                yield path, text
        for scope in self._scopes.values():
            for path, _ in scope.mentioning(word):
                if path not in seen:
                    seen.append(path)
                    yield path, self.target.read(path) or ""

    def definitions(self, name: str) -> list[tuple[str, Item]]:
        if name not in self._definitions:
            self._definitions[name] = [
                (path, item)
                for path, text in self._mentioning(name.split()[-1])
                if may_introduce(text, name)
                for item in _items(text)
                if introduces(item, name)
            ]
        return self._definitions[name]

    def mentions(self, word: str) -> bool:
        """Whether it is anywhere in the code around, other than in the fix's own functions."""
        if any(scope.knows(word) for scope in self._scopes.values()):
            return True
        found = re.compile(rf"\b{re.escape(word)}\b")
        return any(
            item.kind not in (Kind.FUNCTION, Kind.DIRECTIVE) and found.search(" ".join(item.tokens))
            for path in self._scopes.keys() & self._changed
            for item in outline(self.tree.read(path) or "")
        )

    def declares(self, name: str) -> bool:
        """It errs towards yes, as for a name that the unpatched code calls or pastes together."""
        if name not in self._declared:
            self._declared[name] = bool(_BUILT_IN.fullmatch(name)) or self._declares(name)
        return self._declared[name]

    def _declares(self, name: str) -> bool:
        uses = [code for scope in self._scopes.values() for _, code in scope.mentioning(name)]
        called = re.compile(rf"{re.escape(name)}(?<![\w.>]{re.escape(name)})\(")
        if any(map(called.search, uses)) or self.macros(name) or self.definitions(name):
            return True
        if event := _TRACEPOINT.fullmatch(name):  # whose own name may be pasted together too
            words = event[1].split("_")
            ends = ("_".join(words[at:]) for at in range(max(len(words) - 1, 1)))
            return any(map(self.mentions, ends)) or self.mentions(name)
        # A short word in lower case may be no more than a parameter's or a member's name.
        is_distinct = name != name.lower() or name.startswith("dev_attr_")
        return self.mentions(name) and (not uses or is_distinct)

    def signatures(self, name: str) -> list[Signature]:
        """One for each #if branch. There are none if some branch has no parameters to read."""
        found = []
        for path, item in self.definitions(name):
            listed = parameters(item) if item.name == name else None
            if listed is None:
                if item.tokens != (f"#define {name} {name}",):
                    return []
                continue
            fixed = [p for p in listed if "..." not in "".join(p)]
            if item.kind is Kind.MACRO:
                named, returns = [(p[0], None) for p in fixed], None
                found.append(Signature(path, tuple(named), fixed != listed, returns))
            else:
                typed = tuple(next(declared(p)) for p in fixed)
                head = item.head[: item.head.index(name)]
                found.append(Signature(path, typed, fixed != listed, next(declared(head))[1]))
        return found

    def records(self, tag: str) -> list[Item]:
        return [item for _, item in self.definitions(tag) if "{" in item.tokens]

    def members(self, tag: str) -> dict[str, Type | None]:
        """Where #if branches or namesakes disagree on a member's type, it has none."""
        found: dict[str, Type | None] = {}
        for record in self.records(tag):
            for name, kind in members(record.tokens).items():
                found[name] = kind if found.get(name, kind) == kind else None
        return found

    def has_member(self, tag: str, name: str) -> bool:
        """A macro may stand for a member, or for a list of them."""
        records = self.records(tag)
        if any(name in record.tokens for record in records) or self.macros(name):
            return True
        runs = (zip(r.tokens, r.tokens[1:], r.tokens[2:], strict=False) for r in records)
        words = {
            word
            for run in runs
            for before, word, after in run
            if before[0] in ";{#" and (word.isupper() or after == ";")
        }
        lists = [macro for word in words for macro in self.macros(word)]
        return any(";" in macro for macro in lists) and self.mentions(name)

    def macros(self, name: str) -> list[str]:
        """Each #define of it, also one inside a struct."""
        opening = re.compile(rf"#define {re.escape(name)}\b")
        found = (directive for _, text in self._mentioning(name) for directive in _defines(text))
        return list(filter(opening.match, found))

    def is_incomplete(self, tag: str) -> bool:
        """Whether a header that is out of sight has the struct's members, and none in sight."""
        word = tag.split()[-1]
        if any(may_introduce(text, tag) for _, text in self._mentioning(word)):
            return False
        elsewhere = headers_with(self.target, posixpath.dirname(self.path), word)
        return any(may_introduce(self.target.read(path) or "", tag) for path in elsewhere)


# Far more headers are in sight than `outline` remembers.
_items = lru_cache(maxsize=256)(outline)


@lru_cache(maxsize=256)
def _defines(text: str) -> tuple[str, ...]:
    return tuple(line for line, _, _ in directives(text) if line.startswith("#define "))
