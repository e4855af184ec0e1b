"""A candidate in the making. Each transformation edits it in turn, and says what it did."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from livesmith_contracts.advice import PlannedEdit
from livesmith_contracts.audit import AuditFinding
from livesmith_kernel.c.changes import C_SUFFIXES, Change, changes
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_kernel.target import Target


@dataclass
class Work:
    # All of the fix applies. It may hold an earlier round's transformations.
    tree: PatchedTree
    # What blocked the last attempt, and its build's log, if it got that far.
    blocks: Sequence[AuditFinding] = ()
    log: str = ""
    edits: list[PlannedEdit] = field(default_factory=list)
    # Sentences for the review page: what holds and why, and what a person must judge.
    proven: list[str] = field(default_factory=list)
    review: list[str] = field(default_factory=list)
    # Functions and macros whose calls the fix adds, and the candidate makes in another way.
    superseded: set[str] = field(default_factory=set)

    @property
    def target(self) -> Target:
        return self.tree.target

    def read(self, path: str) -> str:
        return self.tree.read(path) or ""

    def write(self, path: str, text: str) -> None:
        self.tree = self.tree.edited({path: text})

    def changes(self) -> list[tuple[str, Change]]:
        """Each item that differs from the target's, as things stand, with its file."""
        return [
            (path, change)
            for path in self.tree.changed
            if path.endswith(C_SUFFIXES)
            for change in changes(self.target.read(path), self.tree.read(path))
        ]

    def did(self, path: str, function: str | None, description: str) -> None:
        self.edits.append(PlannedEdit(file=path, function=function, description=description))
