"""Checks that a workaround for kpatch is the fix in another form, item by item."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_kernel.c.changes import C_SUFFIXES
from livesmith_kernel.c.correspondence import Correspondence
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.tokens import LITERAL
from livesmith_kernel.c.users import (
    DEFINITIONS,
    IDLE_SECTIONS,
    Site,
    Source,
    declarator,
    exported_by,
    in_lib,
    is_static,
)
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.check.verdict import Verdict
from livesmith_patcher.check.workarounds.copied_state import confirm_no_moved_state
from livesmith_patcher.check.workarounds.static_locals import kept_static_locals
from livesmith_patcher.check.workarounds.users_of_copies import Copies
from livesmith_patcher.check.workarounds.wrappers import judge_wrappers

# These say where a definition goes and who sees it, and nothing about what it does.
_LINKAGE = {"static", "extern", "inline", "__visible", "__used", "__maybe_unused", *IDLE_SECTIONS}
# The builder's audit blocks a module if a function changes in a section that kpatch passes over.
_FOR_KPATCH = {
    '#include "kpatch-syscall.h"',
    '#include "kpatch-macros.h"',
    *(f'KPATCH_IGNORE_SECTION("{section}");' for section in IDLE_SECTIONS.values()),
}
# As the kernel defines each when it is built without code patching, on spaced tokens.
_PLAIN_KEYS = (
    (r"\b(static_branch_(un)?likely|static_key_(true|false)) \(", "static_key_enabled ("),
    (r"\bstatic_branch_maybe \( CONFIG_\w+ ,", "static_key_enabled ("),
    (r"\bstatic_call_cond \(", "( void ) static_call ("),
    (
        r"\bstatic_call(?:_mod)? \( (\w+) \)",
        r"( ( typeof ( & STATIC_CALL_TRAMP ( \1 ) ) ) "
        r"( READ_ONCE ( STATIC_CALL_KEY ( \1 ) . func ) ? : ( void * ) __static_call_return0 ) )",
    ),
)


def judge_workaround(fix: PatchedTree, patch: PatchedTree, declared: Correspondence) -> Verdict:
    """Raises Refused if the patch is wrong."""
    if fix.rejected:
        raise Refused("A workaround needs a fix that applies.")
    pristine, fixed, proposed = map(Source, (PatchedTree(fix.target, {}), fix, patch))
    edited = sorted(p for p in {*fix.texts, *patch.texts} if fix.read(p) != patch.read(p))
    for path in edited:
        if not path.endswith(C_SUFFIXES) or None in (fix.read(path), patch.read(path)):
            raise Refused(f"The workaround adds or deletes {path}, or that is no C file.")
    if declared.wrapped:
        return judge_wrappers(fixed, proposed, edited, declared.wrapped)
    if declared.copied is None:
        doubts = tuple(kept_static_locals(pristine, fixed, proposed, edited))
        confirm_no_moved_state(pristine, fixed, proposed)
        shown = "The static variables that are kept are the kernel's, and nothing else changes."
        return Verdict(differences=doubts, shown=(shown,))
    copies = Copies(pristine, fixed, proposed, _origins(fixed, declared.copied))
    reader = _Reader(copies)
    for path in edited:
        reader.read(path)
    doubts = tuple(copies.doubts())
    if any("KPATCH_SYSCALL" in user.item.tokens[0] for user in copies.redirected):
        doubts += ("The fix is carried by the entry of a system call, whose body has no hook.",)
    return Verdict(differences=doubts, shown=tuple(_shown(copies, reader)))


def _origins(fixed: Source, claims: Sequence[tuple[str, str]]) -> dict[str, Site]:
    origins: dict[str, Site] = {}
    for path, name in claims:
        kinds = (*DEFINITIONS, Kind.TYPE)
        found = [item for item in fixed.items(path) if item.name == name and item.kind in kinds]
        if len(found) != 1 or name in origins:
            raise Refused(f"{name} has no single definition in {path} for a copy to be made of.")
        origins[name] = Site(path, found[0])
    return origins


def _shown(copies: Copies, reader: "_Reader") -> Iterator[str]:
    if copies.made:
        yield "Each copy is the fixed original, token for token, under a new name."
    if copies.stale:
        yield (
            "The originals are as the target has them, and each of their compiled users is "
            "redirected to a copy, is init code, or is reached only through such users."
        )
    if copies.unexported:
        yield "Each user of what is no longer exported can link with it inside the module."
    if reader.has_plain_keys:
        yield "Each key is read, and each static call made, in a form that means the same."


class _Reader:
    """Sorts each item of a proposal into what it may be, and tells `copies` what it finds."""

    def __init__(self, copies: Copies) -> None:
        self._copies, self._origins = copies, copies.origins
        self.has_plain_keys = False
        named = "|".join(map(re.escape, self._origins)) or "(?!)"
        self._copy_name = re.compile(rf"({LITERAL})|\b{COPY_PREFIX}({named})\b")

    def _form(self, tokens: Sequence[str]) -> str:
        text = self._copy_name.sub(lambda found: found[1] or found[2], " ".join(tokens))
        text = re.sub(r"^KPATCH_(SYSCALL_DEFINE\d )", r"\1", text)
        for pattern, plain in _PLAIN_KEYS:
            text = re.sub(pattern, plain, text)
        return text

    def _unlinked(self, item: Item, *, whole: bool = True) -> str:
        head = declarator(item)
        rest = item.tokens[len(head) :] if whole else ()
        return self._form([*(t for t in head if t not in _LINKAGE and t != ";"), *rest])

    def read(self, path: str) -> None:
        copies = self._copies
        texts = (copies.fixed.tree.read(path) or "", copies.proposed.tree.read(path) or "")
        had, has = (len(re.findall("static_key_enabled|STATIC_CALL_KEY", t)) for t in texts)
        self.has_plain_keys |= has > had
        was, fix = copies.pristine.items(path), copies.fixed.items(path)
        now = [
            item for item in copies.proposed.items(path) if not self._is_addition(path, item, fix)
        ]
        if in_lib(copies.target, path) and copies.proposed.tree.read(path) != copies.target.read(
            path
        ):
            raise Refused(f"{path} is still changed, and kpatch takes no patch to it.")
        self._read_originals(
            path, *([i for i in side if self._is_original(path, i)] for side in (was, fix, now))
        )
        was, fix, now = (
            [i for i in side if not self._is_original(path, i)] for side in (was, fix, now)
        )
        if [item.tokens for item in now] == [item.tokens for item in was]:
            self._read_restored(path, was, fix)
            return
        for before, after in zip([*fix, None], [*now, None], strict=False):
            if before and after and self._form(before.tokens) == self._form(after.tokens):
                if before.tokens != after.tokens:
                    copies.redirected.append(Site(path, after))
            elif strange := after or before:
                raise Refused(
                    f"The workaround changes {Site(path, strange)} beyond redirecting it."
                )

    def _is_addition(self, path: str, item: Item, fix: Sequence[Item]) -> bool:
        """A copy, its prototype, an #include that one from lib/ needs, or a word to kpatch."""
        if "".join(item.tokens) in _FOR_KPATCH:
            return all(other.tokens != item.tokens for other in fix)
        is_copy = item.name.startswith(COPY_PREFIX) or item.kind is Kind.TYPE
        origin = self._origins.get(item.name.removeprefix(COPY_PREFIX)) if is_copy else None
        if (origin is None and item.kind is not Kind.DIRECTIVE) or any(
            o.name == item.name for o in fix
        ):
            return False
        if origin is None:
            homes = {s.path for s in self._origins.values() if in_lib(self._copies.target, s.path)}
            included = (
                _included(home, i) for home in homes for i in self._copies.fixed.items(home)
            )
            return any(_included(path, item) & other for other in included)
        whole = item.kind is not Kind.DECLARATION
        if self._unlinked(item, whole=whole) != self._unlinked(origin.item, whole=whole):
            raise Refused(f"{Site(path, item)} is not what the fix makes of {origin.name}.")
        if whole:
            self._copies.made.append(Site(path, item))
        return True

    def _is_original(self, path: str, item: Item) -> bool:
        """What is copied, a prototype of that, or an export."""
        origin = self._origins.get(item.name)
        return bool(
            exported_by(item) or (origin and (path == origin.path or item.kind is Kind.DECLARATION))
        )

    def _read_originals(self, path: str, was: list[Item], fix: list[Item], now: list[Item]) -> None:
        """Each is as the target has it or as the fix has it, and has the target's linkage."""
        old, new, kept = ({self._unlinked(item): item for item in side} for side in (was, fix, now))
        for form, item in kept.items():
            linked = next(
                (other for other in was if (other.kind, other.name) == (item.kind, item.name)),
                new.get(form),
            )
            known = form in old or form in new
            if not known or linked is None or is_static(linked) != is_static(item):
                raise Refused(f"{Site(path, item)} is neither the target's nor the fix's.")
            if any(found[2] for found in self._copy_name.finditer(" ".join(item.tokens))):
                raise Refused(f"{Site(path, item)} is copied, and is changed as well.")
        for form, item in new.items():
            if form in kept:
                continue
            if form in old:
                raise Refused(f"The workaround drops {Site(path, item)}.")
            if name := exported_by(item):
                self._copies.unexported += self._copies.fixed.defining(path, name)
            elif item.kind in DEFINITIONS:
                self._copies.stale.append(self._origins[item.name])
            elif item.kind is not Kind.DECLARATION:
                raise Refused(
                    f"The fix changes {Site(path, item)}, which no copy can stand in for."
                )

    def _read_restored(self, path: str, was: list[Item], fix: list[Item]) -> None:
        """The rest of the file is the target's again. What the fix removed from it may be back."""
        is_lib = in_lib(self._copies.target, path)
        left = iter(item for item in was if not (is_lib and _included(path, item)))
        may_be_back = (*DEFINITIONS, Kind.DECLARATION)
        for item in (*(i for i in fix if not (is_lib and _included(path, i))), None):
            for old in left:
                if item and old.tokens == item.tokens:
                    break
                if old.kind not in may_be_back or old.tokens[0].startswith("#undef"):
                    raise Refused(
                        f"The workaround loses what the fix does to {Site(path, item or old)}."
                    )
                if any(self._copies.fixed.mentions(Site(path, old))):
                    raise Refused(f"The workaround loses what the fix does to {Site(path, old)}.")
            else:
                if item:
                    raise Refused(f"The workaround loses what the fix does to {Site(path, item)}.")


def _included(path: str, item: Item) -> set[str]:
    """The ways to read the name in an #include: as it stands, and from the file's folder."""
    named = re.fullmatch(r'#include[<"](.+)[>"]', item.name.replace(" ", ""))
    beside = named and posixpath.normpath(posixpath.join(posixpath.dirname(path), named[1]))
    return {named[1], beside} if named and beside else set()
