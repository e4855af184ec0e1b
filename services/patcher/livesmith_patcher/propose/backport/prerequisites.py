"""COPY_PREREQUISITE: a small helper or constant that an earlier commit gave the fix's kernel."""

import re
from dataclasses import dataclass, field
from itertools import pairwise

from livesmith_contracts.advice import PlannedEdit
from livesmith_contracts.prerequisites import Prerequisite, Prerequisites
from livesmith_kernel.c.changes import C_SUFFIXES, changes
from livesmith_kernel.c.conditionals import Options, evaluate
from livesmith_kernel.c.free_names import free_names, members_in, names_in
from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.scope import Scope
from livesmith_kernel.c.users import words
from livesmith_kernel.patch import split_lines
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.propose.context import NotApplicable, Proposal, RewriteContext

MAX_COPIES = 8  # for one file
_LINKAGE = re.compile(r"\b(static|extern|inline|noinline|noinline_for_stack)\s+")
_SPECIAL = re.compile(r"__(weak|init|exit|meminit|section|sched|kprobes|bpf_kfunc)|noinstr|asm\w*")
_STATIC_KEY = re.compile(r"static_(branch|key|call)\w*|(DEFINE|DECLARE)_STATIC_\w+|DO_ONCE\w*")


def copy_prerequisite(context: RewriteContext) -> Proposal:
    tree, edits, known = context.tree, list[PlannedEdit](), context.prerequisites
    unavailable: list[str] = []
    # Headers first, since a C file then sees their copies.
    for path in sorted(tree.changed, key=lambda path: not path.endswith(".h")):
        if not path.endswith(C_SUFFIXES) or (text := tree.read(path)) is None:
            continue
        file = _UsingFile(context, tree, path)
        edited = (change.new for change in changes(tree.target.read(path), text) if change.new)
        for name in dict.fromkeys(name for item in edited for name in names_in(words(item))):
            if known.named(name, path) and file.lacks(name):
                file.bring(name, path)
            elif name in known.left_out and file.lacks(name):
                unavailable.append(name)
        if file.copies:
            tree = tree.edited({path: _with_copies(text, file.copies, known.commit)})
        edits += [
            PlannedEdit(
                file=path,
                function=None,
                description=f"copy {entry.name} from {entry.file} at commit {known.commit[:12]}",
            )
            for entry in file.copies
        ]
    # Without the compiler's word, a name may only seem to be missing, as a local variable does.
    for name in (name for name in unavailable if not edits or name == context.plan.symbol):
        raise Refused(_why_not(name, known))
    if edits:
        return Proposal(tree, tuple(edits))
    if known.gaps:
        raise Refused(f"The fix's own kernel may define what is missing. {' '.join(known.gaps)}")
    raise NotApplicable("No definition from the fix's own kernel is recorded for what is missing.")


@dataclass
class _UsingFile:
    context: RewriteContext
    tree: PatchedTree
    path: str
    # Each after those that it needs.
    copies: list[Prerequisite] = field(default_factory=list)
    _begun: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        tree = self.tree
        # A header may lean on what its includer has included.
        units = [] if self.path.endswith(".c") else tree.target.reach([self.path])[:1]
        roots = (self.path, *(unit.path for unit in units))
        self._scopes = [Scope(tree.target, root, tree.read(root)) for root in roots]
        in_sight = {self.path, *(header for scope in self._scopes for header in scope.headers)}
        self._from_the_fix = {
            word
            for path in tree.changed
            if path in in_sight or tree.target.read(path) is None
            for change in changes(tree.target.read(path), tree.read(path))
            if change.new
            for word in _introduced_by(change.new)
        }

    def lacks(self, name: str) -> bool:
        word = name.split()[-1]
        if word in self._from_the_fix:
            return False
        if name == self.context.plan.symbol:  # the compiler's word goes before a mere mention
            return not any(next(scope.definitions(name), None) for scope in self._scopes)
        return not any(scope.knows(word) for scope in self._scopes)

    def bring(self, name: str, seen_from: str) -> None:
        if name in self._begun:
            return
        self._begun.add(name)
        if len(self._begun) > MAX_COPIES:
            raise Refused(f"{self.path} would need more than {MAX_COPIES} definitions copied.")
        entry, known = self._chosen(name, seen_from), self.context.prerequisites
        what, item = f"{name} from {entry.file}", outline(entry.text)[0]
        _confirm_stateless(item, what)
        for member in filter(self.lacks, members_in(words(item))):
            raise Refused(f"{what} uses the member {member}, which the target's structs lack.")
        for need in free_names(entry.text):
            is_elsewhere = need in entry.private_needs and entry.file != self.path
            if is_elsewhere and need not in self._begun and not self.lacks(need):
                raise Refused(f"{what} uses that file's own {need}, and {self.path} has another.")
            if self.lacks(need):
                if not known.named(need, entry.file):
                    why = _why_not(need, known)
                    raise Refused(f"{what} needs {need}, which the target lacks too. {why}")
                self.bring(need, entry.file)
        self.copies.append(entry)

    def _chosen(self, name: str, seen_from: str) -> Prerequisite:
        """The one that the target's configuration would compile."""
        forms = self.context.prerequisites.named(name, seen_from)
        if not forms:
            raise Refused(_why_not(name, self.context.prerequisites))
        options = Options(self.tree.target.config if any(f.condition for f in forms) else {})
        holds = {form: evaluate(form.condition or "1", options) for form in forms}
        possible = [form for form in forms if holds[form] is not False]
        if len(possible) != 1 or not holds[possible[0]]:
            raise Refused(
                f"The target's configuration does not single out one definition of {name} among "
                f"those in {forms[0].file}."
            )
        return possible[0]


def _why_not(name: str, known: Prerequisites) -> str:
    if name in known.left_out:
        return f"{name} cannot be copied from the fix's kernel: {known.left_out[name]}."
    return " ".join(known.gaps) or "Only small functions, macros and constants are copied."


def _introduced_by(item: Item) -> tuple[str, ...]:
    if item.kind is Kind.TYPE:  # with its members or constants
        tokens = item.tokens
        is_enum = "enum" in item.head
        listed = (b for a, b in pairwise(tokens) if a[0] in "{,#")
        return (*item.name.split()[-1:], *(listed if is_enum else _not_constants(tokens)))
    if item.kind is Kind.MACRO_CALL:
        return tuple(re.findall(r"\w+", item.name)[1:])
    return tuple(item.name.split()[-1:])


def _not_constants(tokens: tuple[str, ...]) -> list[str]:
    return [token for token in tokens if not token.isupper()]


def _confirm_stateless(item: Item, what: str) -> None:
    """A copy would have state of its own, or would not be the code that the kernel runs."""
    head = item.head if item.kind is Kind.FUNCTION else ()
    if "static" in words(item)[len(head) :]:
        raise Refused(f"{what} has a static variable, and a copy would have another.")
    if key := next(filter(_STATIC_KEY.fullmatch, words(item)), None):
        raise Refused(f"{what} uses {key}, whose state the kernel keeps.")
    if marker := next(filter(_SPECIAL.fullmatch, head), None):
        raise Refused(f"{what} is marked {marker}, so a static copy would not stand for it.")


def _with_copies(text: str, copies: list[Prerequisite], commit: str) -> str:
    lines = split_lines(text)
    at = _place(outline(text), {entry.name for entry in copies})
    while at and lines[at - 1].rstrip().endswith("\\"):  # a macro's item is only its first line
        at += 1
    added = (f"\n/* From {e.file} at commit {commit[:12]}. */\n{_as_static(e)}" for e in copies)
    return "".join((*lines[:at], *added, *lines[at:]))


def _as_static(entry: Prerequisite) -> str:
    if entry.kind != "function":
        return entry.text
    head, brace, body = entry.text.partition("{")
    linkage = "static" if "__always_inline" in head else "static inline"
    return f"{linkage} {_LINKAGE.sub('', head)}{brace}{body}"


def _place(items: tuple[Item, ...], names: set[str]) -> int:
    """The lines before the first user, or before an #if that holds only some of the users."""
    opened: list[int] = []
    users: list[tuple[int, ...]] = []  # for each, the #if branches around it and then itself
    for index, item in enumerate(items):
        if names.intersection(words(item)):
            users.append((*opened, index))
        if item.kind is Kind.DIRECTIVE and item.name.startswith("#if"):
            opened += [index, index]
        elif item.kind is Kind.DIRECTIVE and item.name.startswith("#el"):
            opened[-1:] = [index]
        elif item.kind is Kind.DIRECTIVE and item.name.startswith("#endif"):
            del opened[-2:]
    differing = (steps[0] for steps in zip(*users, strict=False) if len(set(steps)) > 1)
    first = next(differing, users[0][-1])
    while items[first].name.startswith("#el"):
        first = users[0][users[0].index(first) - 1]
    return items[first - 1].last_line if first else 0
