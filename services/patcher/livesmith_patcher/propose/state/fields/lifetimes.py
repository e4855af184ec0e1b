"""Where the objects of a type are made, cleared, copied and freed, also as a part of others."""

import posixpath
import re
from dataclasses import dataclass, field
from enum import Enum, auto

from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.name_search import spelling
from livesmith_kernel.c.primitives import ALLOCATES, ALLOCATES_ZEROED, COPIES, FREES
from livesmith_kernel.c.tokens import is_name
from livesmith_kernel.c.types.model import Record, Span
from livesmith_kernel.c.types.program import Program
from livesmith_kernel.c.types.written import Written, WrittenCall, written
from livesmith_kernel.c.users import Site, Source

MAX_FILES, MAX_DEPTH = 200, 3
_NEUTRAL = re.compile(r"kmem_cache_create\w*|mempool_(create|init)\w*")
_MARKS = ("->", ".")
_QUALIFIERS = r"(?:(?:const|volatile|__(?:rcu|read_mostly|maybe_unused)) |__\w+ (?=\*))*+"
# For a table that gives the core a size, to allocate zeroed: where the core frees such objects.
_CORE = {
    ("proto", "obj_size"): ("net/core/sock.c", "sk_prot_free"),
    ("pernet_operations", "size"): ("net/core/net_namespace.c", "ops_free"),
}


class Stage(Enum):
    MADE = auto()
    CLEARED = auto()
    FREED = auto()
    FREED_LATER = auto()  # after a grace period


@dataclass(frozen=True)
class Holder:
    """The type itself, or one that has it as a part."""

    type: str
    path: str
    route: tuple[str, ...] = ()  # the members that lead to the part


@dataclass(frozen=True)
class Event:
    stage: Stage
    site: Site
    holder: Holder
    span: Span  # a pointer to the holder


@dataclass
class Lifetime:
    events: list[Event] = field(default_factory=list)
    # Each of these is a list of phrases.
    zeroed: list[str] = field(default_factory=list)
    maybe_not_zeroed: list[str] = field(default_factory=list)
    copies: list[str] = field(default_factory=list)
    unfollowed: list[str] = field(default_factory=list)
    # The functions that have one as an automatic variable.
    on_stack: list[str] = field(default_factory=list)

    @property
    def doubt_of_zero(self) -> str | None:
        """Why the bytes that no member uses may hold something, or be looked at."""
        reasons = [*self.maybe_not_zeroed, *self.copies, *self.unfollowed]
        return reasons[0] if reasons else None if self.zeroed else "no allocation was found"

    @property
    def is_seen_freed(self) -> bool:
        return any(event.stage in (Stage.FREED, Stage.FREED_LATER) for event in self.events)

    @property
    def makers(self) -> set[str]:
        return {event.site.name for event in self.events if event.stage is Stage.MADE}


def lifetime_of(program: Program, record: Record) -> Lifetime:
    life, source, budget = Lifetime(), Source(program.patched), MAX_FILES
    first = record.members[0].type if record.members else None
    base = first.record if first and first.kind == "record" else None
    holders = [Holder(record.name, record.path)]
    for holder in holders:
        search = _Search(program, source, life, holder, None if holder.route else base)
        budget -= search.run(budget)
        for outer in search.outer:
            if len(outer.route) <= MAX_DEPTH and budget > 0:
                holders += [outer] * (outer not in holders)
            else:
                life.unfollowed.append(f"it is a part of {outer.type}, which was not searched")
    return life


def pointers(item: Item, kind: str) -> set[str]:
    """The names that an item declares as pointers to a type."""
    found = set()
    for rest in re.findall(rf"\b{kind} (?=([^;{{]*))", " ".join(item.tokens)):
        first = re.match(rf"{_QUALIFIERS}\* {_QUALIFIERS}(\w+)", rest)
        if first or re.match(r"\w+ [,=]", rest):
            found |= {*(first.groups() if first else ()), *re.findall(r", \* (\w+)", rest)}
    return found


class _Search:
    """For one holder. Pointers to it are known by their declarations."""

    def __init__(
        self, program: Program, source: Source, life: Lifetime, holder: Holder, base: str | None
    ) -> None:
        self._program, self._source, self._life = program, source, life
        self._holder, self._type, self._base = holder, holder.type, base
        self._members: set[str] = set()  # pointers to it in other types
        self._shared: set[str] = set()  # global pointers, and functions that return one
        self.outer: list[Holder] = []

    def run(self, budget: int) -> int:
        """Returns how many files it has read."""
        tag = self._type.split()[-1]
        paths = self._files(tag, rf"\b{self._type}\b".replace(" ", r"\s+"))
        if len(paths) > budget:
            self._life.unfollowed.append(f"{len(paths)} files use {self._type}, too many to search")
            stem = posixpath.splitext(posixpath.basename(self._holder.path))[0]
            paths = [path for path in paths if stem in posixpath.basename(path)][:budget]
        sites = [Site(path, item) for path in paths for item in self._source.items(path)]
        for site in sites:
            if tag in site.item.tokens:
                self._read_declarations(site)
        for name in sorted(self._members | {outer.route[0] for outer in self.outer}):
            use = rf"(free\w*|memset)\([^;]*[>.]{name}\b|[>.]{name} = [^;]*alloc"
            more = [path for path in self._files(name, use) if path not in paths][:budget]
            sites += [Site(path, item) for path in more for item in self._source.items(path)]
            paths += more
        wanted = {tag, *self._members, *self._shared, *(outer.route[0] for outer in self.outer)}
        functions = [
            site
            for site in sites
            if site.item.kind is Kind.FUNCTION and not wanted.isdisjoint(site.item.tokens)
        ]
        for read in (self._read_making, self._read_ending):
            for site in functions:
                read(site, *self._tokens(site))
        return len(paths)

    def _files(self, word: str, pattern: str) -> list[str]:
        tree = self._program.patched
        found = spelling(tree.target, word, self._holder.path) | {*tree.changed}
        return sorted(
            path
            for path in found
            if path.endswith((".c", ".h")) and re.search(pattern, tree.read(path) or "")
        )

    def _tokens(self, site: Site) -> tuple[Written, range]:
        text = written(self._program.patched.read(site.path) or "")
        return text, text.tokens_of(site.item)

    def _read_declarations(self, site: Site) -> None:
        item, life = site.item, self._life
        code = " ".join(item.tokens)
        if re.search(rf"\b{self._type} __(user|iomem|percpu)\b", code):
            life.unfollowed.append(f"{site} has it outside ordinary memory")
        if item.kind is Kind.TYPE:
            self._members |= pointers(item, self._type)
            self._read_parts(site, code)
        elif re.match(rf"[\w ]*\b{self._type} {_QUALIFIERS}\* ", code):
            self._shared.add(item.name)
        if item.kind is Kind.FUNCTION or f"sizeof ( {self._type} )" not in code:
            return
        slots = re.findall(rf"\. (\w+) = sizeof \( {self._type} \)", code)
        for (table, slot), freeing in _CORE.items():
            if table in item.head and slot in slots:
                life.zeroed.append(f"the core allocates it for {site.name}")
                self._read_core(*freeing)
                return
        life.maybe_not_zeroed.append(f"{site} uses its size")

    def _read_parts(self, site: Site, code: str) -> None:
        for found in re.finditer(rf"\b{self._type} {_QUALIFIERS}(\w+) ([^;]*);", code):
            before = code[: found.start()]
            if before.count("(") > before.count(")"):
                continue
            is_plain = before.count("{") - before.count("}") == 1 and not {*"[,"} & {*found[2]}
            if is_plain and not site.name.startswith("union"):
                route = (found[1], *self._holder.route)
                self.outer.append(Holder(site.name, site.path, route))
            else:
                self._life.unfollowed.append(f"it is in an array, union or alias in {site}")

    def _read_core(self, path: str, function: str) -> None:
        for site in () if self._holder.route else self._source.defining(path, function):
            text, tokens = self._tokens(site)
            for call in text.calls(tokens):
                if FREES.fullmatch(call.name):
                    self._note(Stage.FREED, site, call.spans[-1])

    def _note(self, stage: Stage, site: Site, span: Span) -> None:
        event = Event(stage, site, self._holder, span)
        self._life.events += [event] * (event not in self._life.events)

    def _points_to_it(self, site: Site, span: Span) -> bool:
        code = written(self._program.patched.read(site.path) or "").code(span)
        code = re.sub(r"^\([\w ]+\*\) ?", "", code)
        if member := re.fullmatch(r"[^&*].*(?:->|\.)(\w+)", code):
            found = member[1] in self._members and self._program.type_of(site.path, span)
            return bool(found and found.kind == "pointer" and found.record == self._type)
        if re.match(rf"(container_of|\w+_entry)\(.*, {self._type},", code):
            return True
        name = re.fullmatch(r"(\w+)(\(.*\))?", code)
        return bool(name and name[1] in self._shared | pointers(site.item, self._type))

    def _sizes(self, site: Site) -> re.Pattern[str]:
        names = "|".join(pointers(site.item, self._type) | self._shared) or "$^"
        members = "|".join(self._members) or "$^"
        return re.compile(
            rf"\bsizeof ?\(? ?({self._type}\b(?! ?\*)|\* ?\(?(({names})|[\w.>-]+[>.]({members}))"
            rf"\b(?!->))|\bstruct_size ?\(({names}),"
        )

    def _read_making(self, site: Site, text: Written, tokens: range) -> None:
        life, sizes = self._life, self._sizes(site)
        calls = list(text.calls(tokens))
        code = text.code(text.span(tokens[0], tokens[-1]))
        cleared = {c.arguments[0] for c in calls if c.name == "memset" and c.arguments[1] == "0"}
        is_explained = False
        for call in calls:
            is_sized = bool(sizes.search(", ".join(call.arguments)))
            if COPIES.fullmatch(call.name) and is_sized:
                life.copies.append(f"{site.name} copies it with {call.name}()")
            if ALLOCATES.fullmatch(call.name) and call.name not in self._shared:
                assigned = _assigned(call)
                is_direct = assigned is not None and self._points_to_it(site, assigned)
                if not (is_direct or is_sized):
                    continue
                name = text.code(assigned) if assigned else ""
                flags = "".join(call.arguments)
                zeroes = (
                    ALLOCATES_ZEROED.fullmatch(call.name)
                    or "__GFP_ZERO" in flags
                    or name in cleared
                )
                phrase = f"{site.name} allocates it with {call.name}()"
                (life.zeroed if zeroes else life.maybe_not_zeroed).append(phrase)
                self._read_allocation(site, call, is_direct, tokens)
                is_explained = True
            elif is_sized and (call.name == "memset" or _NEUTRAL.fullmatch(call.name)):
                is_explained = True
                if call.name == "memset" and call.arguments[1] != "0":
                    life.maybe_not_zeroed.append(f"{site.name} fills it")
        if f"obj_size = sizeof({self._type});" in code:
            life.zeroed.append(f"the core allocates it for the protocol of {site.name}")
        elif sizes.search(code) and not is_explained:
            life.maybe_not_zeroed.append(f"{site.name} uses its size")
        self._read_values(site, text, tokens, code)

    def _read_allocation(
        self, site: Site, call: WrittenCall, is_direct: bool, tokens: range
    ) -> None:
        if is_direct:
            self._note(Stage.MADE, site, call.span)
            return
        names, text = pointers(site.item, self._type), call.text
        for at in range(call.last, tokens.stop):
            if text.words[at] in names and text.word(at + 1) == "=" and text.word(at - 1) != "->":
                self._note(Stage.MADE, site, text.span(at + 2, text.expression_end(at + 2)))
                break

    def _read_values(self, site: Site, text: Written, tokens: range, code: str) -> None:
        """Whole objects: on the stack, assigned, or cleared from one member to another."""
        life, words = self._life, self._type.split()
        names = "|".join(pointers(site.item, self._type)) or "$^"
        parts = {outer.route[0] for outer in self.outer}
        targets = (
            self._program.type_of(site.path, text.span(text.postfix_start(at), at))
            for at in tokens
            if text.words[at] in parts and text.word(at + 1) == "=" and text.word(at - 1) in _MARKS
        )
        if re.search(rf"[;{{}})] \*({names}) = |= \*({names});", code) or any(
            found and found.kind == "record" and found.record == self._type for found in targets
        ):
            life.copies.append(f"{site.name} assigns it whole")
        ranges = rf"mem(set|cpy)\([^;]*offsetof\w*\({self._type},|memset_\w+\(({names}),"
        if re.search(ranges, code):
            life.maybe_not_zeroed.append(f"{site.name} writes to a range of its bytes")
        for at in tokens[len(site.item.head) :]:
            name = at + len(words)
            if text.words[at:name] != words or not is_name(text.word(name)):
                continue
            if (
                text.word(name + 1) in (";", "=", ",", "[")
                and "static" not in text.words[at - 2 : at]
            ):
                life.maybe_not_zeroed.append(f"{site.name} has one on its stack")
                life.on_stack.append(site.name)

    def _read_ending(self, site: Site, text: Written, tokens: range) -> None:
        own = pointers(site.item, self._type)
        # A pointer to its first member has the same address.
        bases = pointers(site.item, self._base) if self._base and own else set()
        parts = "|".join(outer.route[0] for outer in self.outer) or "$^"
        for call in text.calls(tokens):
            if FREES.fullmatch(call.name):
                is_first = call.name.startswith(("kfree", "kvfree"))
                stage = Stage.FREED_LATER if "_rcu" in call.name else Stage.FREED
                given = list(zip(call.spans, call.arguments, strict=True))
                for span, code in given[:1] if is_first else given:
                    if code in bases or self._points_to_it(site, span):
                        self._note(stage, site, span)
            elif call.name == "memset" and len(call.spans) == 3:
                if re.fullmatch(rf"&.*[>.]({parts})", call.arguments[0]):
                    found = self._program.type_of(site.path, call.spans[0])
                    is_whole = found is not None and found.record == self._type
                else:
                    is_sized = self._sizes(site).match(call.arguments[2])
                    is_whole = bool(is_sized and self._points_to_it(site, call.spans[0]))
                if is_whole:
                    self._note(Stage.CLEARED, site, call.spans[0])


def _assigned(call: WrittenCall) -> Span | None:
    """What a call's value is stored in, perhaps after a cast."""
    text, at = call.text, call.at - 1
    if text.word(at) == ")":
        at = text.partner.get(at, at) - 1
    return text.span(text.postfix_start(at - 1), at - 1) if text.word(at) == "=" else None
