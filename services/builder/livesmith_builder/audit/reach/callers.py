"""Who calls a function, or has its address: by gcc's dump in audited units, else by the text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from livesmith_builder.audit.reach import occasions
from livesmith_builder.audit.reach.first_use import is_first_use_only
from livesmith_builder.audit.reach.occasions import ANY_TIME, BOOT, DEVICE, Occasion
from livesmith_builder.audit.statements.branches import Branches
from livesmith_builder.audit.subject import Pair, Subject
from livesmith_builder.audit.values import Body
from livesmith_kernel.binary.kpatch_tables import ANY_TABLE
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.tokens import is_name

_SYSTEM_CALL = re.compile(r"(__(do|se|x64|ia32)_)?(compat_)?sys_\w+")
# Macros whose function the kernel calls from a trap, or for a program that a user loads.
_ENTRY_MACRO = re.compile(r"DEFINE_IDTENTRY\w*|BPF_CALL_\d|\w*SYSCALL\w*DEFINE\d")
_STARTUP_ASSEMBLY = re.compile(r"head|trampoline|realmode|wakeup|hibernate")
_WORK = re.compile(r"DECLARE_(DELAYED_|DEFERRABLE_)?WORK")


@dataclass(frozen=True)
class Named:
    """A function, or a macro or work item that stands between two."""

    path: str
    name: str


@dataclass(frozen=True)
class Link:
    """One step up. Without a caller, the kernel itself comes in here."""

    how: str
    caller: Named | None = None
    # The caller gets here no more often than this.
    occasion: Occasion = ANY_TIME
    starts_a_thread: bool = False
    # The function runs on the caller's stack.
    is_call: bool = False


class Callers:
    def __init__(self, subject: Subject) -> None:
        self._sources = subject.sources
        self._pairs = {pair.unit.path: pair for pair in subject.pairs}
        self._near: dict[Named, list[Link]] = {}

    def near(self, function: Named) -> list[Link]:
        """From its own unit or header."""
        if function not in self._near:
            self._near[function] = list(dict.fromkeys(self._links_near(function)))
        return self._near[function]

    def far(self, function: Named) -> Iterator[Link]:
        """From other files, nearest first. Each costs a search, and the reading of a file."""
        if not self.is_visible_elsewhere(function):
            return
        for path in self._sources.spelling(function.name, function.path):
            if path.endswith(".S"):
                occasion = DEVICE if _STARTUP_ASSEMBLY.search(path) else ANY_TIME
                yield Link(f"{function.name} is called from {path}", None, occasion)
            elif not self._has_its_own(path, function.name):
                yield from self._by_text(path, function.name)

    def marked(self, function: Named) -> Link | None:
        """When it runs, if its own definition says so."""
        name, pair, own = function.name, self._pair_of(function), self._definition(function)
        head = own.head if own else ()
        symbol = pair.new.symbols.by_name.get(name) if pair else None
        if "__init" in head or (symbol and symbol.section.startswith(".init")):
            return Link(f"{name} is __init", None, BOOT)
        if "__meminit" in head:
            return Link(f"{name} is __meminit", None, DEVICE)
        if _SYSTEM_CALL.fullmatch(name) or any(map(_ENTRY_MACRO.fullmatch, head)):
            return Link(f"{name} is an entry into the kernel")
        return None

    def is_visible_elsewhere(self, function: Named) -> bool:
        if pair := self._pair_of(function):
            symbol = pair.new.symbol_of(function.name)
            return symbol is not None and symbol.is_global
        return not (
            function.path.endswith(".c") and self._has_its_own(function.path, function.name)
        )

    def is_exported(self, function: Named) -> bool:
        return self._sources.exports(function.path, function.name)

    def is_a_thread(self, function: Named) -> bool:
        return any(link.starts_a_thread for link in self._by_text(function.path, function.name))

    def _pair_of(self, function: Named) -> Pair | None:
        pair = self._pairs.get(function.path)
        return pair if pair and function.name in pair.new.functions else None

    def _definition(self, function: Named) -> Item | None:
        items = self._sources.items(function.path, function.name)
        return next((i for i in items if (i.kind, i.name) == (Kind.FUNCTION, function.name)), None)

    def _has_its_own(self, path: str, name: str) -> bool:
        own = self._definition(Named(path, name))
        return own is not None and "static" in own.head

    def _links_near(self, function: Named) -> Iterator[Link]:
        if link := self.marked(function):
            yield link
        elif pair := self._pair_of(function):
            yield from self._by_dump(pair, function.name)
        else:
            yield from self._by_text(function.path, function.name)

    def _by_dump(self, pair: Pair, name: str) -> Iterator[Link]:
        path = pair.unit.path
        items = self._sources.items(path, name)
        declared = [i for i in items if i.kind in (Kind.VARIABLE, Kind.MACRO_CALL)]
        in_tables = [link for item in declared for link in _uses_in(path, item, name)]
        yield from in_tables
        for table in () if in_tables else pair.new.symbols.users.get(name, ()):
            if table.section.startswith((".data", ".rodata", ANY_TABLE, "__param")):
                yield Link(f"{name} is in {table.name}")
        for other, user in pair.new.functions.items():
            if other != name and user.mentions(name):
                yield from self._in_body(Named(path, other), Body(user), name)

    def _in_body(self, user: Named, body: Body, name: str) -> Iterator[Link]:
        for statement in body.statements:
            given = [body.origin(value)[0] for value in statement.arguments]
            place = body.place(statement.target) if statement.target else None
            if statement.callee == name:
                yield self._call(user, body, name, id(statement))
            elif name in given:
                yield _given(user, name, statement.callee)
            elif place and statement.value == name and "." in place.key:
                yield _stored(user, name, place.key.rpartition(".")[2])
            elif place and statement.value == name and not place.local:
                yield Link(f"{user.name} stores {name} in {place.key or 'memory'}")
            elif re.search(rf"(?<![\w.>]){name}\b", statement.text):
                yield Link(f"{user.name} takes the address of {name}", user)

    def _call(self, user: Named, body: Body, name: str, statement: int) -> Link:
        branches = Branches(body)
        block, occasion = branches.block_of[statement], occasions.of_function(user.name)
        if is_first_use_only(body, branches, block):
            occasion = occasions.FIRST_USE
        elif branches.precedes_the_loops(block) and self.is_a_thread(user):
            occasion = occasions.THREAD_START
        return Link(f"{name} is called by {user.name}", user, occasion, is_call=True)

    def _by_text(self, path: str, name: str) -> Iterator[Link]:
        for item in self._sources.items(path, name):
            if item.name != name and item.kind is not Kind.DECLARATION:
                yield from _uses_in(path, item, name)


def _uses_in(path: str, item: Item, name: str) -> Iterator[Link]:
    user, tokens = Named(path, item.name), item.tokens
    if item.kind is Kind.MACRO:
        yield Link(f"{name} is used by the macro {item.name}", user, is_call=True)
    for at in (at for at, token in enumerate(tokens) if token == name):
        before = tokens[max(at - 4, 0) : at]
        before = before[:-1] if before[-1:] == ("&",) else before
        taker = _taker(tokens, at)
        if before[-1:] in ((".",), ("->",), ("struct",)):
            continue
        if item.kind is Kind.FUNCTION and tokens[at + 1 : at + 2] == ("(",):
            occasion = occasions.of_function(item.name)
            yield Link(f"{name} is called by {item.name}", user, occasion, is_call=True)
        elif before[-1:] == ("=",) and before[-3:-2] in ((".",), ("->",)):
            yield _stored(user, name, before[-2], item.head)
        elif _WORK.fullmatch(taker):
            work = tokens[tokens.index(taker) + 2]
            yield Link(f"{name} is the function of {work}", Named(path, work))
        elif taker.startswith(("EXPORT_", "NOKPROBE", "ALLOW_ERROR", "STACK_FRAME", "BTF_ID")):
            continue
        elif taker:
            yield _given(user if item.kind is Kind.FUNCTION else None, name, taker)
        elif item.kind is Kind.FUNCTION and before[-1:] != ("=",):
            yield Link(f"{item.name} takes the address of {name}", user)
        elif item.kind in (Kind.FUNCTION, Kind.VARIABLE):
            yield Link(f"{name} is kept by {item.name}")


def _taker(tokens: tuple[str, ...], at: int) -> str:
    """The function or macro in whose arguments a token stands."""
    depth = 0
    for back in range(at - 1, 0, -1):
        if tokens[back] in ("{", "}", ";"):
            break
        depth += {")": 1, "(": -1}.get(tokens[back], 0)
        if depth < 0:
            return tokens[back - 1] if is_name(tokens[back - 1]) else ""
    return ""


def _given(user: Named | None, name: str, taker: str) -> Link:
    occasion = occasions.of_taker(taker)
    if occasion is None and user:
        return Link(f"{user.name} gives {name} to {taker}", user)
    thread = occasions.starts_a_thread(taker)
    return Link(f"{name} is given to {taker}", None, occasion or ANY_TIME, thread)


def _stored(user: Named, name: str, slot: str, table_type: tuple[str, ...] = ()) -> Link:
    occasion = occasions.of_slot(slot, table_type)
    how = f"{name} is .{slot} of {user.name}"
    return Link(how, None, occasion, occasions.starts_a_thread(slot))
