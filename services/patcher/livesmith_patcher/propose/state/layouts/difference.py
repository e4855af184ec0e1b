"""How the fix changes one struct or union, and the uses of its members before and after."""

import difflib
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from livesmith_kernel.c.types.model import Access, Member, Record, Type
from livesmith_kernel.c.types.program import Program
from livesmith_kernel.c.users import Source
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.propose.state.layouts.splices import Splices
from livesmith_patcher.propose.state.work import Work
from livesmith_runtime.text import first_few

_BOOT_ONLY = frozenset({"__init", "__meminit", "__exit"})


@dataclass
class Difference:
    work: Work
    splices: Splices
    old: Record
    new: Record
    # Declarations for the old definition to gain.
    gained: list[str] = field(default_factory=list)
    # Old members that the fixed code no longer uses.
    abandoned: list[Member] = field(default_factory=list)
    # Pointers that the fix makes arrays, and that stay pointers.
    allocated: list[tuple[Member, Member]] = field(default_factory=list)
    # For a file, the first word that needs each #include.
    includes: dict[str, tuple[str, str]] = field(default_factory=dict)
    _uses: dict[tuple[bool, str], list[Access]] = field(default_factory=dict)

    @property
    def added(self) -> list[Member]:
        return [m for m in self.new.members if m.name and not self.old.member(m.name)]

    @property
    def removed(self) -> list[Member]:
        return [m for m in self.old.members if m.name and not self.new.member(m.name)]

    @property
    def common(self) -> list[tuple[Member, Member]]:
        return [(m, now) for m in self.old.members if m.name and (now := self.new.member(m.name))]

    @property
    def retyped(self) -> list[tuple[Member, Member]]:
        return [(old, new) for old, new in self.common if not same_type(old, new)]

    @property
    def moved(self) -> list[str]:
        """The fewest members that would have to go back for the rest to be in order."""
        before = [old.name for old, _ in self.common]
        after = [member.name for member in self.new.members if member.name in before]
        blocks = difflib.SequenceMatcher(None, before, after, False).get_matching_blocks()
        still = {name for start, _, size in blocks for name in before[start : start + size]}
        return [name for name in before if name not in still]

    @property
    def tag(self) -> str:
        return self.old.name.split()[-1].replace(".", "_")

    def label(self, member: Member) -> str:
        return f"{member.name} of {self.old.name}"

    def uses(self, members: Collection[Member], *, before: bool = False) -> list[Access]:
        """In the fixed code, or in the target's. One question for many members saves parsing."""
        tree = PatchedTree(self.work.target, {}) if before else self.work.tree
        record = self.old if before else self.new
        if names := [m.name for m in members if (before, m.name) not in self._uses]:
            found = Program(tree).accesses(record.path, record.name, names)
            self._uses |= {(before, n): [a for a in found if a.member == n] for n in names}
        return [access for m in members for access in self._uses[before, m.name]]

    def to_edit(self, member: Member) -> list[Access]:
        """Its uses, but for those in unchanged init code, which goes on using the old member."""
        return [a for a in self.uses([member]) if not (self.is_unchanged(a) and self._is_init(a))]

    def is_unchanged(self, access: Access) -> bool:
        now, was = (
            self._items(self.work.tree, access),
            self._items(PatchedTree(self.work.target, {}), access),
        )
        return now == was

    def _is_init(self, access: Access) -> bool:
        heads = (
            item[: item.index("{")] for item in self._items(self.work.tree, access) if "{" in item
        )
        return any(not _BOOT_ONLY.isdisjoint(head) for head in heads)

    def _items(self, tree: PatchedTree, access: Access) -> list[tuple[str, ...]]:
        return [i.tokens for i in Source(tree).items(access.path) if i.name == access.function]

    def text(self, access: Access) -> str:
        return self.work.read(access.path)

    def prefix(self, access: Access) -> str:
        """`base->`, on one line."""
        written = self.text(access)[access.span[0] : access.span[1] - len(access.member)]
        return re.sub(r"\s*\\?\n\s*", " ", written)

    def rename(self, access: Access, name: str) -> None:
        if name != access.member:
            end = access.span[1]
            self.splices.replace(access.path, (end - len(access.member), end), name)

    def did(self, accesses: Collection[Access], description: str) -> None:
        for access in accesses:
            self.work.did(access.path, access.function, description)


def plain(type_: Type) -> str:
    """An unnamed struct is spelled with its line, which may differ."""
    return re.sub(r"[\w:]*\((unnamed|anonymous)[^)]*\)", "{}", type_.canonical)


def same_type(old: Member, new: Member) -> bool:
    widths = [member.bits if member.is_bitfield else None for member in (old, new)]
    return plain(old.type) == plain(new.type) and widths[0] == widths[1]


def described(member: Member) -> str:
    return member.type.spelled + (f":{member.bits}" if member.is_bitfield else "")


def functions(accesses: Collection[Access]) -> str:
    return first_few(list(dict.fromkeys(access.function for access in accesses)), 6)
