"""Judges a patch that may also hold definitions from the kernel that the fix came from.

A definition that is the resolver's own record, token for token, counts as a part of the fix. That
shows that the text is the same. Whether it means the same in the target is a second question.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from livesmith_contracts.prerequisites import Prerequisite, Prerequisites
from livesmith_kernel.c import primitives
from livesmith_kernel.c.changes import C_SUFFIXES, changes
from livesmith_kernel.c.conditionals import Options, evaluate
from livesmith_kernel.c.correspondence import Correspondence
from livesmith_kernel.c.edits import Editor
from livesmith_kernel.c.effects import WRITES, effects_of, own_variables, purity_in
from livesmith_kernel.c.enumerators import enumerators
from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.c.scope import Scope, parameters
from livesmith_kernel.c.syntax_tree import nodes_of
from livesmith_kernel.c.tokens import Tokens, calls, tokens_of
from livesmith_kernel.c.users import names, words
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_kernel.target import Target
from livesmith_patcher.check.judge import judge
from livesmith_patcher.check.verdict import Verdict

_LINKAGE = {"static", "extern", "inline", "noinline", "noinline_for_stack"}


def judge_with_prerequisites(
    fix: PatchedTree, patch: PatchedTree, declared: Correspondence, known: Prerequisites
) -> Verdict:
    doubts, shown, rest = list[str](), list[str](), patch
    for path in patch.changed if known.found else ():
        text = patch.read(path)
        if text is None or not path.endswith(C_SUFFIXES):
            continue
        added = [c.new for c in changes(fix.read(path), text) if c.new and not c.old]
        copies = {item: entry for item in added if (entry := _original(item, path, known))}
        if not copies or (without := _without(text, copies)) is None:
            continue
        file = _File(patch.target, path, text, list(copies.values()))
        for entry in copies.values():
            what = f"{entry.name}, from {entry.file} at commit {known.commit[:12]}"
            shown.append(f"{path} has an unaltered copy of {what}.")
            doubts += [f"{what}, {doubt}" for doubt in file.doubts(entry)]
        rest = rest.edited({path: without})
    if shown and known.is_assumed:
        doubts.append(
            f"The copies are from commit {known.commit[:12]}, and nothing shows that the fix was "
            "written for that tree."
        )
    verdict = judge(fix, rest, declared)
    return replace(
        verdict,
        differences=(*verdict.differences, *doubts),
        shown=(*verdict.shown, *shown),
    )


def _without(text: str, copies: Collection[Item]) -> str | None:
    """None if their lines hold more, such as other code or the start of a comment."""
    editor = Editor(text)
    for item in copies:
        editor.replace(item, "\n" * editor.of(item).count("\n"))
    others = [item.tokens for item in outline(text) if item not in copies]
    return editor.text if [item.tokens for item in outline(editor.text)] == others else None


def _original(item: Item, path: str, known: Prerequisites) -> Prerequisite | None:
    """The record of which this is a copy. A function's may differ only in being static."""
    if item.kind is Kind.FUNCTION and "static" not in item.head:
        return None
    named = (entry for entry in known.found if entry.name in words(item))
    same = [entry for entry in named if _unlinked(outline(entry.text)[0]) == _unlinked(item)]
    return min(same, key=lambda entry: entry.file != path, default=None)


def _unlinked(item: Item) -> Tokens:
    return (
        *(token for token in item.head if token not in _LINKAGE),
        *item.tokens[len(item.head) :],
    )


@dataclass
class _File:
    """A file of the patch that holds copies."""

    target: Target
    path: str
    text: str
    copies: Sequence[Prerequisite]

    def __post_init__(self) -> None:
        self._scope = Scope(self.target, self.path, self.text)
        self._is_pure = purity_in(self._scope)

    def doubts(self, entry: Prerequisite) -> Iterator[str]:
        """Each ends a sentence that starts with the definition."""
        item = outline(entry.text)[0]
        yield from self._of_names(entry)
        yield from self._of_configuration(entry)
        if parameters(item) is None:
            yield from self._of_constant(entry, item)
        elif effect := self._effect(entry, item):
            yield (
                f"{effect}. The commit that brought it may have changed other code to suit, which "
                "the target lacks."
            )

    def _of_names(self, entry: Prerequisite) -> Iterator[str]:
        if next(self._scope.mentioning(entry.name), None):
            yield "has a name that the target uses already."
        directives = (item for item in outline(self.text) if item.kind is not Kind.MACRO)
        tests = (t for item in directives for t in item.tokens if t.startswith(("#if", "#elif")))
        if any(entry.name in tokens_of(test[1:]) for test in tests):
            yield "is tested by an #if, so the place of the copy decides what is compiled."
        copied = {other.name for other in self.copies if other.file == entry.file}
        for need in entry.private_needs if entry.file != self.path else ():
            if need not in copied:
                yield f"uses that file's own {need}, which {self.path} cannot reach."
        is_used = any(entry.name in other.private_needs for other in self.copies)
        if entry.is_private and entry.file != self.path and not is_used:
            yield f"is private to that file, so it is not what {self.path} means."

    def _of_configuration(self, entry: Prerequisite) -> Iterator[str]:
        target = self.target
        if entry.file.endswith(".c") and entry.file not in target.compiled_files:
            yield "is from a file that the target does not compile, so another may stand for it."
        if entry.condition and not evaluate(entry.condition, Options(target.config)):
            yield f"stands under `#if {entry.condition}`, which is not shown to hold here."
        inner = " ".join(re.findall(r"\bCONFIG_\w+", f"{entry.condition} {entry.text}"))
        for option in dict.fromkeys(inner.split()):
            if option not in target.config:
                yield f"depends on {option}, which is off here, or may have another name."

    def _of_constant(self, entry: Prerequisite, item: Item) -> Iterator[str]:
        """A constant means something only where other code agrees on it."""
        if rival := self._with_same_value(entry, item):
            yield f"may have the value that the target gives to {rival}."
        yield (
            "is a constant that nothing in the target sets, tests or is sized by. The commit that "
            "brought it may have changed such code."
        )

    def _with_same_value(self, entry: Prerequisite, item: Item) -> str | None:
        home = outline(self.target.read(entry.file) or "")
        if entry.kind == "macro":
            family = entry.name.rpartition("_")[0] + "_"
            alike = (i for i in home if i.kind is Kind.MACRO and i.name.startswith(family))
            return next((i.name for i in alike if words(i)[2:] == words(item)[2:]), None)
        for enum in (i for i in home if i.kind is Kind.TYPE and names(i) & {*entry.siblings}):
            values = enumerators(enum)
            value = enumerators(item)[entry.name]
            return next((name for name in values if values[name] == value), None)
        return None

    def _effect(self, entry: Prerequisite, item: Item) -> str | None:
        """None if it only works out a result, as the fix might have done in its own lines."""
        body = item.tokens[len(item.head) :] if item.kind is Kind.FUNCTION else words(item)[2:]
        for name, _ in calls(body):
            if not self._only_reads(name):
                return f"calls {name}(), which may change state"
        if {"static", "asm"} & {*body}:
            return "has a static variable or assembly"
        if item.kind is Kind.MACRO:
            return "writes to a variable or to memory" * any(map(WRITES.fullmatch, body)) or None
        nodes = nodes_of(entry.text, is_code=True)
        inside = [node for node in nodes if node.parent]
        effects = effects_of(inside, own_variables(nodes, entry.name), self._only_reads)
        if effects.stores:
            return "writes to memory"
        return "is not shown to leave memory as it is" if effects.calls_out else None

    def _only_reads(self, name: str) -> bool:
        """A copy is judged by itself. Of the target's own functions, a getter counts too."""
        if any(name == other.name for other in self.copies) or self._is_pure(name):
            return True
        if primitives.operation(name) or primitives.waits(name):
            return False
        found = [item for _, item in self._scope.definitions(name)]
        return bool(found) and all(map(_is_getter, found))


def _is_getter(item: Item) -> bool:
    """It takes only pointers to const, and all that it does is to return a value."""
    taken = parameters(item) if item.kind is Kind.FUNCTION else None
    body = item.tokens[len(item.head) :]
    is_one_return = body[1:2] == ("return",) and body.count(";") == 1
    acts = any(map(WRITES.fullmatch, body)) or any(primitives.operation(n) for n, _ in calls(body))
    return (
        bool(taken)
        and is_one_return
        and not acts
        and all("const" in parameter and "*" in parameter for parameter in taken or ())
    )
