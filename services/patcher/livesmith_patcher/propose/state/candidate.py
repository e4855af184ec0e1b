"""A candidate in the making. Each transformation edits it in turn, and says what it did."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from livesmith_contracts.advice import PlannedEdit, Substitution
from livesmith_contracts.audit import AuditFinding
from livesmith_kernel.c.changes import C_SUFFIXES, Change, changes
from livesmith_kernel.c.edits import Editor
from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.c.name_search import spelling
from livesmith_kernel.c.users import Site, Source, words
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_kernel.target import Target
from livesmith_kernel.target_facts import survey_of


@dataclass
class Candidate:
    """An edit takes effect at once, and moves the items below it."""

    # All of the fix applies. It may hold an earlier round's transformations.
    tree: PatchedTree
    # What blocked the last attempt, if it got that far.
    blocks: Sequence[AuditFinding] = ()
    edits: list[PlannedEdit] = field(default_factory=list)
    # Sentences for the review page: what speaks for the rewrite, and what a person must judge.
    reasons: list[str] = field(default_factory=list)
    review: list[str] = field(default_factory=list)
    # For the checker: how the candidate writes the fix's expressions, and the calls of the fix
    # whose work it does in another way.
    mappings: list[Substitution] = field(default_factory=list)
    superseded: set[str] = field(default_factory=set)

    @property
    def target(self) -> Target:
        return self.tree.target

    @property
    def pristine(self) -> PatchedTree:
        return PatchedTree(self.target, {})

    @property
    def sources(self) -> list[str]:
        return [path for path in self.tree.changed if path.endswith(".c")]

    def note_edit(self, path: str, function: str | None, description: str) -> None:
        self.edits.append(PlannedEdit(file=path, function=function, description=description))

    def declare(self, upstream: str, own: str) -> None:
        """`upstream` is empty for a statement that only the candidate has."""
        rule = Substitution(kind="equivalent", upstream=upstream, target=own, basis="declaration")
        self.mappings += [rule] * (rule not in self.mappings)

    def read(self, path: str) -> str:
        return self.tree.read(path) or ""

    def items(self, path: str) -> Sequence[Item]:
        return Source(self.tree).items(path)

    def originals(self, path: str) -> Sequence[Item]:
        return Source(self.pristine).items(path)

    def function(self, path: str, name: str) -> Item | None:
        return function_in(self.items(path), name)

    def text_of(self, path: str, item: Item) -> str:
        return Editor(self.read(path)).of(item)

    def original_text(self, path: str, item: Item) -> str:
        return Editor(self.target.read(path) or "").of(item)

    def changes(self) -> list[tuple[str, Change]]:
        """Each item that differs from the target's, as things stand, with its file."""
        return [
            (path, change)
            for path in self.tree.changed
            if path.endswith(C_SUFFIXES)
            for change in changes(self.target.read(path), self.tree.read(path))
        ]

    def compiled_changes(self, path: str) -> list[Change]:
        texts = self.target.read(path), self.tree.read(path)
        return changes(*survey_of(self.target).compiled_texts(path, *texts))

    def write(self, path: str, text: str) -> None:
        self.tree = self.tree.edited({path: text})

    @contextmanager
    def editing(self, path: str) -> Iterator[Editor]:
        editor = Editor(self.read(path))
        yield editor
        self.write(path, editor.text)

    def replace(self, path: str, item: Item, text: str) -> None:
        with self.editing(path) as editor:
            editor.replace(item, text)

    def put_before(self, path: str, item: Item, text: str) -> None:
        with self.editing(path) as editor:
            editor.put_before(item, outline(self.read(path)), text)

    def append(self, path: str, text: str) -> None:
        if text not in self.read(path):
            self.write(path, f"{self.read(path)}\n{text}")

    def put_back(self, path: str, original: Item) -> None:
        """An item of the target, behind the nearest one that was above it and is still there."""
        above = [
            i for i in outline(self.target.read(path) or "") if i.first_line < original.first_line
        ]
        keys, now = [(item.kind, item.name) for item in above], outline(self.read(path))
        with self.editing(path) as editor:
            at = 0
            while keys and not at:
                same, nth = [i for i in now if (i.kind, i.name) == keys[-1]], keys.count(keys[-1])
                at = editor.span(same[nth - 1])[1] if len(same) >= nth else 0
                keys.pop()
            gap = "\n" * (original.kind in (Kind.FUNCTION, Kind.VARIABLE))
            editor.insert(at, gap + self.original_text(path, original))


def function_in(items: Sequence[Item], name: str) -> Item | None:
    return next((i for i in items if i.kind is Kind.FUNCTION and i.name == name), None)


def files_spelling(tree: PatchedTree, name: str, seen_from: str | None) -> Iterator[str]:
    """The tree's own files come first, so that a caller who stops early saves the search."""
    own = dict.fromkeys([*filter(None, [seen_from]), *tree.changed])
    yield from (path for path in own if name in (tree.read(path) or ""))
    found = spelling(tree.target, name, seen_from) - own.keys()
    yield from sorted(path for path in found if path.endswith(C_SUFFIXES))


def sites_spelling(tree: PatchedTree, name: str, seen_from: str | None) -> Iterator[Site]:
    source = Source(tree)
    for path in files_spelling(tree, name, seen_from):
        yield from (Site(path, item) for item in source.items(path) if name in words(item))
