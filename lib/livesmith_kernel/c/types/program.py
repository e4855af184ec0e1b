"""Questions about the types in a tree, as the target's configuration compiles it."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.model import (
    Access,
    Argument,
    Call,
    Form,
    Node,
    Record,
    Span,
    Type,
    Use,
)
from livesmith_kernel.c.types.parsing import Lines, Parsed, parsed
from livesmith_kernel.c.types.search import may_use
from livesmith_kernel.c.types.uses import combined, use_of
from livesmith_kernel.c.types.written import Written, written
from livesmith_kernel.c.users import Source
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_kernel.target import Unit, UnitKind

MAX_UNITS = 60
# The include graph ignores #if, so the first unit that may include a header perhaps does not.
_UNITS_TRIED = 3
_CODE = (Kind.FUNCTION, Kind.VARIABLE, Kind.MACRO_CALL)


class Program:
    """Any question may raise Refused."""

    def __init__(self, tree: PatchedTree) -> None:
        self.patched, self.target = tree, tree.target
        self._source = Source(tree)

    def record(self, path: str, name: str) -> Record | None:
        """As this file sees it. None if it is not defined there, or does not compile."""
        unit = self._seeing(path, records=[name], types_of=[path])
        return unit.records[name] if unit else None

    def records(self, path: str) -> dict[str, Record]:
        """Those that this file defines."""
        found = unit.records if (unit := self._seeing(path, types_of=[path])) else {}
        return {name: record for name, record in found.items() if record and record.path == path}

    def enumerators(self, path: str) -> dict[str, int]:
        """Those that this file defines."""
        unit = self._seeing(path, types_of=[path])
        return unit.enumerators[path] if unit else {}

    def errors(self, path: str) -> list[tuple[str, int]]:
        """The file and line of each error in a unit that has this file."""
        return unit.errors if (unit := self._seeing(path)) else []

    def trees(self, path: str, names: Collection[str]) -> dict[str, Node]:
        """Functions, variables and prototypes, by the names that `outline` gives them."""
        items = [item for item in self._source.items(path) if item.name in names]
        # A definition comes last, and takes the place of its prototype.
        items.sort(key=lambda item: item.kind in _CODE)
        found = self._forest({path: items})
        return {item.name: trees[-1] for _, item, trees, _ in found if trees}

    def tree(self, path: str, name: str) -> Node | None:
        return self.trees(path, [name]).get(name)

    def type_of(self, path: str, span: Span) -> Type | None:
        """Before implicit conversions."""
        item = written(self.patched.read(path) or "").item(span[0])
        tree = self.tree(path, item.name) if item else None
        return _types_at(tree, span)[0] if tree else None

    def calls(self, names: Collection[str], paths: Iterable[str]) -> list[Call]:
        """Those that the functions of these files spell, of functions and of macros."""
        wanted = {
            path: [
                item
                for item in self._source.items(path)
                if item.kind is Kind.FUNCTION and not set(names).isdisjoint(item.tokens)
            ]
            for path in paths
        }
        return [
            call
            for path, item, trees, _ in self._forest(wanted)
            if trees
            for call in self._calls_in(path, item, trees[-1], names)
        ]

    def _calls_in(self, path: str, item: Item, tree: Node, names: Collection[str]) -> list[Call]:
        text, found = written(self.patched.read(path) or ""), []
        for at in range(text.index(tree.children[-1].span[0]), text.index(tree.span[1])):
            if text.words[at] in names and text.word(at + 1) == "(" and at + 1 in text.partner:
                span = text.span(at, text.partner[at + 1])
                given = tuple(Argument(s, _types_at(tree, s)[0]) for s in text.arguments(at + 1))
                result = _types_at(tree, span)[1]
                if result or any(argument.type for argument in given):  # else under an #if
                    found.append(Call(path, text.words[at], item.name, span, given, result))
        return found

    def accesses(
        self, path: str, name: str, members: Collection[str], within: Iterable[str] | None = None
    ) -> list[Access]:
        """In the order of their files and places. `path` sees the record."""
        record = self.record(path, name)
        if record is None:
            raise Refused(f"{name} does not compile, as {path} has it.")
        if not members:
            return []
        found: dict[tuple[str, int], list[tuple[Node, Use, str]]] = defaultdict(list)
        for file, item, trees, unit in self._forest(may_use(self.patched, record, members, within)):
            resolved = set()
            for node, above in (entry for tree in trees for entry in tree.descend()):
                if node.owner and node.spelled_at and node.name in members:
                    resolved.add(node.spelled_at)
                    if node.owner == record.name:
                        found[node.spelled_at].append((node, use_of(node, above), item.name))
            self._check_resolved(file, item, unit, members, resolved)
        return [self._access(*place, found[place]) for place in sorted(found)]

    def _check_resolved(
        self,
        path: str,
        item: Item,
        unit: Parsed,
        members: Collection[str],
        seen: Collection[object],
    ) -> None:
        """clang drops a statement with an error, and a use in it would be missed."""
        lines = range(item.first_line, item.last_line + 1)
        if not any(file == path and line in lines for file, line in unit.errors):
            return
        text = written(self.patched.read(path) or "")
        for at, word in enumerate(text.words):
            start = text.spans[at][0]
            is_use = word in members and text.word(at - 1) in ("->", ".")
            if is_use and text.line(start) in lines and (path, start) not in seen:
                raise Refused(f"{item.name} in {path} does not compile where it uses {word}.")

    def _access(self, path: str, offset: int, found: list[tuple[Node, Use, str]]) -> Access:
        text, member = written(self.patched.read(path) or ""), found[0][0].name
        at = text.index(offset)
        if text.word(at) != member:
            raise Refused(f"A macro that {found[0][2]} uses pastes the name {member} together.")
        item, mark, base = text.item(offset), text.word(at - 1), None
        use = combined({use for _, use, _ in found})
        is_expression = all(node.kind == "MEMBER_REF_EXPR" for node, _, _ in found)
        if mark in ("->", ".") and is_expression:
            form, first = Form.ARROW if mark == "->" else Form.DOT, text.postfix_start(at - 2)
            base = text.span(first, at - 2)
        elif mark == "." and _designates(text, at):
            form, first, use = Form.DESIGNATOR, at - 1, Use.WRITE
        else:
            form, first = Form.NAMED, at
            use = use if is_expression else Use.ADDRESS
        call = text.enclosing_call(first)
        return Access(
            path,
            member,
            form,
            use,
            text.span(first, at),
            base,
            item.name if item else "",
            in_macro=item is not None and item.kind is Kind.MACRO,
            expanded_in=tuple(dict.fromkeys(function for _, _, function in found)),
            call=None if call is None else text.words[call],
        )

    def _forest(
        self, wanted: Mapping[str, Sequence[Item]]
    ) -> Iterator[tuple[str, Item, list[Node], Parsed]]:
        """The trees of each item. A header is read along with a C file, if one includes it."""
        pending = {
            path: code
            for path in sorted(wanted, key=lambda path: (path.endswith(".h"), path))
            if (code := [i for i in wanted[path] if i.kind not in (Kind.MACRO, Kind.DIRECTIVE)])
        }
        if sum(path.endswith(".c") for path in pending) > MAX_UNITS:
            raise Refused(f"More than {MAX_UNITS} files would have to be parsed to find the uses.")
        while pending:
            path = next(iter(pending))
            lines = {
                file: [(item.first_line, item.last_line) for item in items]
                for file, items in pending.items()
                if file == path or file.endswith(".h")
            }
            unit = self._seeing(path, lines)
            for file in [file for file in lines if unit and file in unit.files]:
                assert unit is not None
                for item in pending.pop(file):
                    yield file, item, unit.trees[file, (item.first_line, item.last_line)], unit
            pending.pop(path, None)

    def _seeing(
        self,
        path: str,
        lines: Mapping[str, Collection[Lines]] = {},
        records: Collection[str] = (),
        types_of: Collection[str] = (),
    ) -> Parsed | None:
        for unit in self._units(path)[:_UNITS_TRIED]:
            if path in (found := parsed(self.patched, unit, lines, records, types_of)).files:
                return found
        return None

    def _units(self, path: str) -> list[Unit]:
        """Those that may have this file, the likeliest first."""
        name, changed = posixpath.basename(path), self.patched.changed
        units = self.target.reach([path]) or self.target.reach(
            other for other in changed if name in (self.patched.read(other) or "")
        )
        stem = posixpath.splitext(name)[0]

        def distance(unit: Unit) -> tuple[bool, bool, bool, int]:
            shared = len(posixpath.commonpath([unit.path, path]))
            return unit.path != path, unit.path not in changed, stem not in unit.path, -shared

        compiled = (UnitKind.PATCHABLE, UnitKind.LIB)
        return sorted(
            (u for u in units if u.kind in compiled and u.path[-2:] == ".c"), key=distance
        )


def _designates(text: Written, at: int) -> bool:
    """Whether a member is one of `.a[1].b =`, and not of `offsetof(type, a.b)`."""
    while text.word(at + 1) in (".", "["):
        at = at + 2 if text.word(at + 1) == "." else text.partner.get(at + 1, at + 1)
    return text.word(at + 1) == "="


def _types_at(tree: Node, span: Span) -> tuple[Type | None, Type | None]:
    """An expression's own type, and the one that it is converted to."""
    found = [
        (node, above)
        for node, above in tree.descend()
        if node.span[0] == span[0] and node.span[1] <= span[1] and node.type
        if node.kind not in ("UNEXPOSED_EXPR", "TYPE_REF")
    ]
    if not found:
        return None, None
    # Of a macro's call in another's argument, libclang knows only where it starts.
    node, above = next((entry for entry in found if entry[0].span == span), found[0])
    converted = node
    for parent in above:
        if parent.kind not in ("UNEXPOSED_EXPR", "PAREN_EXPR", "CSTYLE_CAST_EXPR"):
            break
        converted = parent
    return node.type, converted.type
