"""Who uses a name in what a target compiles, and whether a livepatch can replace that user.

These are facts about texts. The workarounds plan with them, and the checker asks anew about the
result.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.c.name_search import files, spelling
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.tokens import is_name, tokenize, without_comments
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_kernel.target import VMLINUX, Target, UnitKind
from livesmith_kernel.target_facts import survey_of
from livesmith_runtime.text import shortened

DEFINITIONS = (Kind.FUNCTION, Kind.MACRO, Kind.VARIABLE)
# A function with one of these shares a section only for the sake of stack traces or of modpost.
IDLE_SECTIONS = {"__sched": ".sched.text", "__lockfunc": ".spinlock.text", "__ref": ".ref.text"}
_OWN_SECTION = re.compile(
    r"noinstr|__(kprobes|cpuidle|irq_entry|softirq_entry|section|meminit|exit|init|head)"
)
_EXPORT = re.compile(r"EXPORT_\w*SYMBOL\w*\((\w+)")
_ASSEMBLER = {"asm", "__asm__", "__asm", "asm_inline", "asm_goto", "alias", "__alias", "__alias__"}
NOT_A_USE = (".", "->", "struct", "union", "enum", "goto")


class Standing(Enum):
    """What a livepatch can do about a function."""

    REPLACEABLE = auto()
    UNHOOKABLE = auto()
    INLINE = auto()  # in a header, which is to stay as it is
    LIB = auto()
    BOOT = auto()  # freed once the kernel is up
    MODULE_LOAD = auto()  # runs whenever its module is loaded or removed


@dataclass(frozen=True)
class Site:
    path: str
    item: Item

    @property
    def name(self) -> str:
        return self.item.name

    @property
    def key(self) -> tuple[str, str]:
        return self.path, self.item.name

    def __str__(self) -> str:
        return f"{shortened(self.item.name, 60) or 'a declaration'} in {self.path}"


def words(item: Item) -> tuple[str, ...]:
    """Its tokens, with each directive taken apart."""
    return tuple(
        word
        for token in item.tokens
        for word in ([w for w, _ in tokenize(token[1:])] if token[0] == "#" else [token])
    )


def names(item: Item) -> set[str]:
    return set(filter(is_name, words(item)))


def uses(item: Item, used: Item) -> list[int]:
    """Where among its words an item names another. A macro is expanded even as a member."""
    found = words(item)
    if used.kind is not Kind.MACRO and item.kind is Kind.FUNCTION and _shadows(item, used.name):
        return []
    return [
        at
        for at, word in enumerate(found)
        if word == used.name and (used.kind is Kind.MACRO or found[at - 1] not in NOT_A_USE)
    ]


def _shadows(function: Item, name: str) -> bool:
    """Whether a parameter has this name, or a variable whose scope is the whole body."""
    tokens = function.tokens
    at = next((i for i, t in enumerate(tokens) if t == name and tokens[i - 1] not in NOT_A_USE), 0)
    before = [token for token in tokens[:at] if token != "*"]
    if not before or not is_name(before[-1]) or before[-1] in ("return", "else", "do", "sizeof"):
        return False
    is_outermost = before.count("{") - before.count("}") <= 1
    starts = at < len(function.head) or before.count("(") == before.count(")")
    statement = itertools.takewhile(lambda token: token not in ";{}(,", reversed(before))
    return (
        is_outermost
        and starts
        and tokens[at + 1] in ",);="
        and all(map(is_name, statement))
        and "return" not in before[-3:]
    )


def declarator(item: Item) -> tuple[str, ...]:
    """What comes before the body or the initial value."""
    head = item.head
    return head[: head.index("=")] if "=" in head else head


def is_static(item: Item) -> bool:
    return "static" in declarator(item)


def is_constant(item: Item) -> bool:
    qualifiers = [token for token in declarator(item) if token in ("const", "*")]
    return item.kind is Kind.VARIABLE and qualifiers[-1:] == ["const"]


def exported_by(item: Item) -> str | None:
    found = _EXPORT.match(item.name) if item.kind is Kind.MACRO_CALL else None
    return found[1] if found else None


def special_section(item: Item) -> str | None:
    """The marker of a section that the function's correctness may depend on."""
    return next((token for token in item.head if _OWN_SECTION.fullmatch(token)), None)


def static_locals(function: Item) -> list[tuple[str, ...]]:
    """The declarations of a function's lasting variables, without the semicolon."""
    body, found = function.tokens[len(function.head) :], []
    for start in (at for at, token in enumerate(body) if token == "static"):
        depth = 0
        for end in range(start, len(body)):
            depth += (body[end] == "{") - (body[end] == "}")
            if body[end] == ";" and not depth:
                found.append(body[start:end])
                break
    return found


def writable_locals(function: Item) -> list[tuple[str, ...]]:
    found = static_locals(function)
    return [d for d in found if not is_constant(Item(Kind.VARIABLE, "", 0, 0, d))]


def in_lib(target: Target, path: str) -> bool:
    own = (unit for unit in target.reach([path]) if unit.path == path)
    return path.startswith("lib/") or any(unit.kind is UnitKind.LIB for unit in own)


def parents(target: Target, path: str) -> set[str]:
    return {parent for unit in target.reach([path]) for parent in unit.parents}


class Source:
    """One version of the tree, without the #if branches that the target leaves out."""

    def __init__(self, tree: PatchedTree) -> None:
        self.tree, self.target = tree, tree.target
        self._items: dict[str, Sequence[Item]] = {}

    def items(self, path: str) -> Sequence[Item]:
        if path not in self._items:
            self._items[path] = _compiled_items(self.target, path, self.tree.read(path) or "")
        return self._items[path]

    def defining(self, path: str, name: str) -> list[Site]:
        found = (item for item in self.items(path) if item.name == name)
        return [Site(path, item) for item in found if item.kind in DEFINITIONS]

    def mentions(self, used: Site) -> Iterator[Site]:
        """Every other item that names this one, its prototypes and its export among them.

        Raises Refused where assembly does.
        """
        is_local = seen_from(used) is not None
        word = re.compile(rf"\b{re.escape(used.name)}\b")
        for path in self._spelling(used):
            kinds = {unit.kind for unit in self.target.reach([path])}
            code = without_comments(self.tree.read(path) or "")
            if kinds == {UnitKind.BOOT}:
                continue
            if path.endswith(".S"):
                if word.search(code):
                    raise Refused(f"The assembly code in {path} uses {used.name}.")
                continue
            own = [site.item for site in self.defining(path, used.name)]
            has_namesake = own and path != used.path and all(map(is_static, own))
            if has_namesake and not is_local and path.endswith(".c"):
                continue
            for item in self.items(path):
                if not word.search(" ".join(item.tokens)) or (path, item) == (used.path, used.item):
                    continue
                quoted = [text for text in words(item) if text[0] == '"' and word.search(text)]
                if quoted and (_ASSEMBLER & names(item) or "call " in "".join(quoted)):
                    raise Refused(f"Assembly code in {path} names {used.name}.")
                if _means(item, used.item):
                    yield Site(path, item)

    def _spelling(self, used: Site) -> list[str]:
        texts, near = self.tree.texts, files(self.target, seen_from(used))
        edited = (path for path in texts if path in near or self.target.read(path) is None)
        found = spelling(self.target, used.name, seen_from(used)) - texts.keys()
        return sorted(found | {path for path in edited if used.name in (texts[path] or "")})

    def is_hidden_syscall(self, site: Site) -> bool:
        """Whether a system call's body is a function apart, which has no hook."""
        if not any(re.fullmatch(r"SYSCALL_DEFINE\d", token) for token in site.item.head):
            return False
        bodies = survey_of(self.target).copies(site.path, f"__do_{site.name}") or ()
        return any(body.hookable is False for body in bodies)

    def standing(self, site: Site) -> Standing:
        path, head = site.path, site.item.head
        if {"__init", "__exit"} & set(head):
            built_in = parents(self.target, path) <= {VMLINUX}
            return Standing.BOOT if built_in else Standing.MODULE_LOAD
        if path.endswith(".h"):
            return Standing.INLINE
        if in_lib(self.target, path):
            return Standing.LIB
        copies = survey_of(self.target).copies(path, site.name) or []
        beside = [file for file in files(self.target, path) if file.endswith(".c")]
        holders = [
            site,
            *(s for c in copies for file in beside for s in self.defining(file, c.name)),
        ]
        marked = any(special_section(s.item) or {*IDLE_SECTIONS} & {*s.item.head} for s in holders)
        untraced = any(copy.hookable is False or copy.runs_once for copy in copies)
        if marked or untraced or (not copies and "notrace" in head):
            return Standing.UNHOOKABLE
        return Standing.REPLACEABLE


def _means(item: Item, used: Item) -> bool:
    """The members of a type and the parameters of a prototype are names of their own.

    So are the folders and the file of an #include.
    """
    if used.kind is Kind.FUNCTION and item.kind in (Kind.TYPE, Kind.DECLARATION):
        return item.name == used.name
    return not item.name.startswith("#include") and bool(uses(item, used))


@lru_cache(maxsize=256)
def _compiled_items(target: Target, path: str, text: str) -> Sequence[Item]:
    return outline(survey_of(target).compiled_texts(path, text)[0] or "")


def seen_from(site: Site) -> str | None:
    """The file that whoever uses it must share a unit with. None for a global."""
    is_local = site.path.endswith(".h") or site.item.kind is Kind.MACRO or is_static(site.item)
    return site.path if is_local else None
