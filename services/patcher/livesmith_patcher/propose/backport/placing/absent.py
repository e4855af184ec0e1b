"""Hunks for code that came after the target, which a rewrite may leave out for review."""

from difflib import SequenceMatcher

from livesmith_kernel.c.changes import changes
from livesmith_kernel.c.effects import is_variable
from livesmith_kernel.c.items import Kind, opened_by
from livesmith_kernel.c.name_search import spelling
from livesmith_kernel.c.statements import Form, Statement, is_declaration, statements
from livesmith_kernel.patched_tree import PatchedTree, RejectedHunk

# A statement as alike as this may be the same code, from before it was moved into a function.
_MAY_BE_THE_SAME = 0.75


def later_function(rejected: RejectedHunk, tree: PatchedTree) -> str | None:
    """The one function that a hunk changes, if the target has neither it nor the changed code.

    The rest of the fix must change a function that the target does have.
    """
    hunk, text = rejected.hunk, tree.read(rejected.path)
    if text is None or not rejected.path.endswith(".c") or not (name := _function(rejected)):
        return None
    if name.strip("_") in text or not _changes_a_function(tree):
        return None
    old, new = (statements("".join(side)) for side in (hunk.old, hunk.new))
    there, kept = statements(tree.target.read(rejected.path) or ""), {s.tokens for s in new}
    code = [s for s in old if s.form is not Form.OPENING and not is_declaration(s)]
    telling = [s for s in code if len(mentions(s)) > 1]
    found = [s for s in telling if any(_may_be_the_same(s, other) for other in there)]
    if 2 * len(found) >= len(telling) or any(s.tokens not in kept for s in found):
        return None
    return None if spelling(tree.target, name, None) else name


def mentions(statement: Statement) -> set[str]:
    return set(filter(is_variable, statement.tokens))


def _may_be_the_same(ours: Statement, theirs: Statement) -> bool:
    shares_names = 2 * len(mentions(ours) & mentions(theirs)) >= len(mentions(ours))
    return (
        shares_names
        and SequenceMatcher(None, ours.tokens, theirs.tokens).ratio() >= _MAY_BE_THE_SAME
    )


def _function(rejected: RejectedHunk) -> str | None:
    """None if any change lies outside its body."""
    hunk = rejected.hunk
    above, rest = hunk.old[: hunk.leading], (hunk.old[hunk.leading :], hunk.new[hunk.leading :])
    pairs = enumerate(zip(*(side[::-1] for side in rest), strict=False))
    tail = next((n for n, (a, b) in pairs if a != b), min(map(len, rest)))
    changed = [line for side in rest for line in side[: len(side) - tail]]
    if any(_is_outside(line) for line in changed):
        return None
    head = next((line for line in reversed(above) if _is_outside(line) and line[0] != "{"), None)
    head = head or hunk.label
    return opened_by(head) if "(" in head and not head.rstrip().endswith(";") else None


def _is_outside(line: str) -> bool:
    return not line[0].isspace() and not line.rstrip().endswith(":")


def _changes_a_function(tree: PatchedTree) -> bool:
    return any(
        change.old and change.new and change.item.kind is Kind.FUNCTION
        for path in tree.changed
        if path.endswith(".c")
        for change in changes(tree.target.read(path), tree.read(path))
    )
