"""A variable whose definition the fix changes gets the target's back, and the fix's by other means.

Code that only reads a constant may have its value compiled in, so it is given a fixed copy. Whoever
holds the variable's address sees the slots that callbacks write into it.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from livesmith_kernel.c.changes import Change
from livesmith_kernel.c.edits import respelled, without_markers
from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.scope import Scope
from livesmith_kernel.c.table_uses import TableUses
from livesmith_kernel.c.tokens import is_name
from livesmith_kernel.c.users import Site, Source, is_static, names, uses, words
from livesmith_patcher.propose.state import transitions
from livesmith_patcher.propose.state.candidate import Candidate
from livesmith_patcher.propose.state.data import (
    constant_folding,
    empty_slots,
    pinning,
    switching,
    variables,
)
from livesmith_patcher.propose.state.data.initializers import (
    Definition,
    Slot,
    Unreadable,
    definition,
    differences,
    has_another_length,
)
from livesmith_runtime.text import first_few

COPY = "livesmith_fixed_"
SECTIONS = (
    "__read_mostly",
    "__ro_after_init",
    "__initdata",
    "__initconst",
    "__net_initdata",
    "__refdata",
    "__cacheline_aligned",
    "__cacheline_aligned_in_smp",
)
_WRITES = re.compile(r"(\+\+|--|[-+*/%&|^]?=|<<=|>>=)$")
_CHECKS = re.compile(r"(\w+_)?(validate|verify|check\w*)(_\w+)?")


def switch_tables(candidate: Candidate) -> None:
    changes = candidate.changes()
    for path in candidate.sources:
        # In the order of the file, so that a table sees that one above it has got a copy.
        for name in dict.fromkeys(map(variables.name_of, candidate.items(path))):
            done = switching.is_switched(candidate, path, name or "")
            if name and not done and not re.search(rf"\b{COPY}{name}\b", candidate.read(path)):
                old = variables.named(candidate.originals(path), name)
                new = variables.named(candidate.items(path), name)
                if old and new:
                    _Variable(candidate, path, name, old, new, changes).transform()


@dataclass
class _Variable:
    candidate: Candidate
    path: str
    name: str
    old: Item
    new: Item
    changes: list[tuple[str, Change]]

    def transform(self) -> None:
        if self.old.tokens == self.new.tokens and not (self._pinned_macros or self._outgrown):
            return
        restored = outline(self._old_text)[0] if self._pinned_macros else self.old
        was, now = definition(restored, self.name), definition(self.new, self.name)
        if is_static(self.old) != is_static(self.new) and was == now:
            return
        if not (was and now) or was.element != now.element or was.is_array != now.is_array:
            self._replace(was)
            return
        try:
            if self._outgrown or has_another_length(was, now):
                raise Unreadable("its length changes")
            slots = differences(was, now)
        except Unreadable as why:
            self._replace(was, str(why))
        else:
            self._edit(was, slots)

    @cached_property
    def _old_text(self) -> str:
        """With the target's value in place of each macro that the fix has changed."""
        text = self.candidate.original_text(self.path, self.old)
        return respelled(text, self._pinned_macros)

    @cached_property
    def _pinned_macros(self) -> dict[str, str]:
        found = {}
        for change in (c for _, c in self.changes if c.old and c.new):
            assert change.old is not None
            plain = re.fullmatch(r"#define (\w+) (.+)", change.old.tokens[0])
            if plain and plain[1] in self.old.tokens:
                found[plain[1]] = f"({plain[2]})"
        return found

    @cached_property
    def _outgrown(self) -> bool:
        """Whether an enumerator that the fix adds may have lengthened it."""
        was = definition(self.old, self.name)
        enums = [c.item for _, c in self.changes if c.old and c.item.tokens[0] == "enum"]
        if not (was and was.length and enums):
            return False
        scope, spelled = Scope(self.candidate.target, self.path), set(filter(is_name, was.length))
        for name in list(spelled):
            macros = (item for _, item in scope.definitions(name) if item.kind is Kind.MACRO)
            spelled |= next(map(names, macros), set())
        return any(spelled & names(enum) for enum in enums)

    @cached_property
    def _users(self) -> list[Site]:
        found = Source(self.candidate.tree).mentions(Site(self.path, self._named))
        idle = (Kind.DECLARATION, Kind.TYPE, Kind.DIRECTIVE)
        return [s for s in found if s.item.kind not in idle and not self._is_defined_by(s.item)]

    @cached_property
    def _named(self) -> Item:
        item = self.new
        return Item(Kind.VARIABLE, self.name, item.first_line, item.last_line, item.tokens)

    def _is_defined_by(self, item: Item) -> bool:
        return variables.name_of(item) == self.name

    def _ways(self, user: Site, table: Definition) -> Iterator[str]:
        """For each use: whether it only reads, writes, or takes the address."""
        found = (*words(user.item), "")
        for at in uses(user.item, self._named):
            end = _past_path(found, at + 1)
            decays = table.is_array and end == at + 1
            is_addressed = found[at - 1] == "&" and not _is_operand(found[at - 2])
            if found[at - 2 : at] in (("sizeof", "("), ("ARRAY_SIZE", "(")):
                yield "size"
            elif user.item.kind is not Kind.FUNCTION or decays or is_addressed:
                yield "address"
            elif _WRITES.match(found[end]) or found[at - 1] in ("++", "--"):
                yield "write"
            else:
                is_macro = found[at - 1] == "(" and re.search("ONCE|assign|INIT", found[at - 2])
                yield "write" if is_macro else "read"

    def _edit(self, table: Definition, slots: list[Slot]) -> None:
        candidate, name = self.candidate, self.name
        ways = {user: set(self._ways(user, table)) for user in self._users}
        shared = not is_static(self.old) or any({"address", "write"} & w for w in ways.values())
        constant = table.is_const or not shared
        readers = [u for u, w in ways.items() if "read" in w and u.path == self.path and constant]
        if slots and {"__initconst", "__initdata"} & set(self.old.tokens):
            raise Refused(f"The fix changes {name}, which is freed once it has been used.")
        if slots:
            self._demand_replaceable(readers)
        self._restore(readers if slots else [], "" if shared else "__maybe_unused", whole=False)
        if slots and shared:
            self._switch(table, slots)
            takers = [u for u, w in ways.items() if "address" in w and u.path == self.path]
            candidate.review += (
                constant_folding.doubts(candidate, name, takers) if table.is_const else []
            )

    def _switch(self, table: Definition, slots: list[Slot]) -> None:
        candidate, name, path = self.candidate, self.name, self.path
        uses = TableUses(candidate.target, path, name)
        functions = {i.name for i in candidate.items(path) if i.kind is Kind.FUNCTION}
        pointers = [s for s in slots if self._holds_a_function(s, functions)]
        values = [slot for slot in slots if slot not in pointers]
        for slot in values if not table.is_const else ():
            if reader := slot.member and uses.read_in_registering(slot.member):
                raise Refused(
                    f"The fix changes {name}{slot.path}, which {reader} has used in registering "
                    "the table. Writing it now would leave the registration as it is."
                )
        transitions.demand_independent_slots(candidate, path, name, pointers)
        empty_slots.demand_single_reads(candidate, path, name, table, slots, pointers)
        alterable = [s for s in values if not table.is_const and '"' not in "".join(s.old + s.new)]
        switching.switch(candidate, path, name, table, slots, alterable)
        listed = first_few([name + slot.path for slot in slots], 6)
        candidate.note_edit(path, None, f"Callbacks write {listed}, and restore what was there.")
        candidate.reasons.append(
            f"{name} is defined as in the target. The fix's values go into {listed} before any "
            "function is replaced, with every CPU stopped, and come out after the last is restored."
        )
        candidate.review += _doubts(name, uses, slots, pointers, alterable)
        if copiers := uses.copiers([slot.member for slot in slots]):
            candidate.review.append(
                f"{first_few(copiers, 3)} seems to copy {name}. Copies made before the module is "
                "loaded do not get the fix, and those made under it keep it after unloading."
            )
            if any(self._is_new(token) for slot in slots for token in slot.new):
                pinning.pin(candidate, path, f"a copy of {name} may point into it")

    def _holds_a_function(self, slot: Slot, functions: set[str]) -> bool:
        value = [token for token in slot.new or slot.old if token != "&"]
        if len(value) != 1 or not is_name(value[0]) or value[0].isupper():
            return slot.new == ("NULL",)
        found = Scope(self.candidate.target, self.path).definitions(value[0])
        callable_ = (Kind.FUNCTION, Kind.DECLARATION)
        return value[0] in functions or any(
            item.kind in callable_ and "(" in item.head for _, item in found
        )

    def _is_new(self, name: str) -> bool:
        added = (change.item for _, change in self.changes if change.old is None)
        return name.startswith(COPY) or any(
            name == (item.name if item.kind is Kind.FUNCTION else variables.name_of(item))
            for item in added
        )

    def _replace(self, was: Definition | None, why: str = "") -> None:
        """The variable cannot take the fix's value, so all its users get another."""
        candidate, name, why = (
            self.candidate,
            self.name,
            why or "its type or its defining macro changes",
        )
        if foreign := [user for user in self._users if user.path != self.path]:
            raise Refused(f"{name} needs a new copy, as {why}, and {foreign[0]} uses it too.")
        if not (was and was.is_const) and not self._is_only_read(was):
            raise Refused(f"{name} needs a new copy, as {why}, and that would lose what it holds.")
        if odd := [u for u in self._users if u.item.kind is Kind.MACRO_CALL]:
            raise Refused(f"{name} needs a new copy, as {why}, and {odd[0]} has registered it.")
        self._demand_replaceable(self._users)
        self._restore(
            self._users, "__maybe_unused" if was and was.is_const else "__used", whole=True
        )
        holders = [u.name for u in self._users if u.item.kind is Kind.VARIABLE]
        if holders:
            candidate.review.append(
                f"{first_few(holders, 3)} comes to point to a copy of {name}, as {why}. A task "
                "that reads its length before that moment and its entries after sees a mixture."
            )

    def _is_only_read(self, table: Definition | None) -> bool:
        ways = {way for user in self._users for way in self._ways(user, table)} if table else None
        return ways is not None and ways <= {"read", "size"}

    def _demand_replaceable(self, users: Sequence[Site]) -> None:
        for user in users:
            if "__init" in user.item.head:
                raise Refused(f"The fix changes {self.name}, which {user} has already used.")

    def _restore(self, users: Sequence[Site], marker: str, *, whole: bool) -> None:
        """`users` are given a copy: for every use if `whole`, and else where they only read."""
        candidate, path, name = self.candidate, self.path, self.name
        table = definition(self.new, name)
        decays = rf"|\b{name}\b(?!\s*\[)" if table and table.is_array else ""
        kept = rf"(?<![\w\])&] )(?<!&)&{name}\b{decays}"
        for user in sorted(users, key=lambda user: -user.item.first_line):
            text = candidate.text_of(path, _current(candidate, user))
            pieces = [text] if whole else re.split(f"({kept})", text)
            pieces[::2] = [respelled(piece, {name: COPY + name}) for piece in pieces[::2]]
            candidate.replace(path, _current(candidate, user), "".join(pieces))
        current = variables.named(candidate.items(path), name)
        assert current is not None
        text = variables.needed_again(candidate, path, self.old)
        text += variables.marked(self._old_text, self.old, marker) if marker else self._old_text
        if users:
            fixed = without_markers(candidate.text_of(path, current), SECTIONS)
            fixed = respelled(fixed, {name: COPY + name})
            text += f"/* {name} as the fix defines it. */\n{'static ' * (not is_static(self.new))}"
            text += fixed
            candidate.declare(name, COPY + name)
            given = first_few([user.name for user in users], 4)
            candidate.note_edit(
                path, None, f"{given} will use {COPY}{name}, which has the fix's value."
            )
        candidate.replace(path, current, text)
        candidate.note_edit(path, None, f"{name} is defined as in the target.")


def _current(candidate: Candidate, site: Site) -> Item:
    """The same item, wherever edits have moved it."""
    return next(i for i in candidate.items(site.path) if i.tokens == site.item.tokens)


def _is_operand(token: str) -> bool:
    return token != "return" and (is_name(token) or token[:1].isdigit() or token == "]")


def _past_path(tokens: Sequence[str], at: int) -> int:
    """After the indexes and members that follow a variable's name."""
    depth = 0
    while at < len(tokens) - 1 and (depth or tokens[at] in ("[", ".")):
        depth += (tokens[at] == "[") - (tokens[at] == "]")
        at += 2 if tokens[at] == "." and not depth else 1
    return at


def _doubts(
    name: str, uses: TableUses, slots: list[Slot], pointers: list[Slot], alterable: list[Slot]
) -> Iterator[str]:
    def listed(chosen: Sequence[Slot]) -> str:
        return first_few([name + slot.path for slot in chosen], 4)

    if checks := [slot for slot in pointers if _CHECKS.fullmatch(slot.member or "")]:
        yield (
            f"{listed(checks)} checks an object when that is made or changed. Those that exist "
            "have not passed the fix's check, and keep the flaw until they are made again."
        )
    if alterable:
        yield (
            f"{listed(alterable)} gets the fix's value only if it still has the target's initial "
            "one, and goes back only if it still has the fix's. What was derived from it stays."
        )
    given = f" It was given to {uses.registrars[0]} with its old values." if uses.registrars else ""
    yield (
        f"{listed(slots)} may change between two reads by one task. What was accepted or set up "
        f"under the old value is not looked at again.{given}"
    )
