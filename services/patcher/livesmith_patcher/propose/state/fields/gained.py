"""Which of the target's types gain which fields, and where those are used."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_contracts.base import digest
from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.c.statements import spelled
from livesmith_kernel.c.types.model import Access, Member, Record
from livesmith_kernel.c.types.program import Program
from livesmith_kernel.c.types.written import Written, written
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.propose.state.fields.calls import Call, call_around, plain
from livesmith_patcher.propose.state.work import Work

_MAX_QUOTE = 90


@dataclass(frozen=True)
class Mention:
    """An access, in the text that its positions are for."""

    access: Access
    text: Written

    @property
    def path(self) -> str:
        return self.access.path

    @property
    def function(self) -> str:
        return self.access.function

    @property
    def call(self) -> Call | None:
        return call_around(self.text, self.access.span[0])

    @property
    def operation(self) -> Call | None:
        """The call whose first argument is the address of the field, or of a part of it."""
        start, call = self.access.span[0], self.call
        if call and call.spans and call.spans[0][0] < start:
            return call if plain(self.text.text[call.spans[0][0] : start]) in ("&", "&(") else None
        return None

    @property
    def last(self) -> int:
        """The token of the field's name."""
        return self.text.index(self.access.span[1]) - 1

    @property
    def line(self) -> str:
        line = self.text.text.split("\n")[self.text.line(self.access.span[1]) - 1]
        return plain(line).rstrip(" {\\")

    @property
    def _statement(self) -> str:
        first = last = self.last
        while first and self.text.word(first - 1) not in (";", "{", "}"):
            first -= 1
        while self.text.word(last + 1) not in ("{", "}", "") and self.text.word(last) != ";":
            last += 1
        return plain(self.text.text[slice(*self.text.span(first, last))])

    @property
    def quote(self) -> str:
        code = self.line
        if code.count("(") != code.count(")") and len(whole := self._statement) <= 2 * _MAX_QUOTE:
            return f"`{whole}` in {self.function}"
        return f"`{code[:_MAX_QUOTE]}{'…' * (len(code) > _MAX_QUOTE)}` in {self.function}"


@dataclass(frozen=True)
class Field:
    member: Member
    declaration: str
    mentions: tuple[Mention, ...]

    @property
    def name(self) -> str:
        return self.member.name

    @property
    def functions(self) -> list[str]:
        return sorted({mention.function for mention in self.mentions})


@dataclass(frozen=True)
class Gain:
    path: str
    items: tuple[Item, Item]  # the target's definition, and the fix's
    record: Record  # as the target has it
    fields: tuple[Field, ...]

    @property
    def type(self) -> str:
        return self.record.name

    @property
    def is_nameless(self) -> bool:
        """Whether it is defined by a member of another type, and goes by `struct outer.member`."""
        return "." in self.type

    @property
    def in_c(self) -> str:
        return "void" if self.is_nameless else self.type

    @property
    def forward(self) -> str:
        return f"{self.in_c};\n" if " " in self.in_c else ""

    @property
    def digest(self) -> str:
        """No other fix adds these fields to this type."""
        return digest(" ".join((self.type, *(f.declaration for f in self.fields))).encode())

    def name(self, kind: str) -> str:
        return f"{COPY_PREFIX}{kind}_{self.digest[:6]}"

    @property
    def mentions(self) -> list[Mention]:
        return [mention for field in self.fields for mention in field.mentions]

    @property
    def names(self) -> str:
        return ", ".join(field.name for field in self.fields)

    def only(self, fields: list[Field]) -> "Gain":
        return replace(self, fields=tuple(fields))


def gains(work: Work, program: Program) -> Iterator[Gain]:
    """A type that also loses a member, or whose members change, is not among them."""
    before = Program(PatchedTree(work.target, {}))
    for path, change in work.changes():
        old, new = change.old, change.new
        if not (old and new and new.kind is Kind.TYPE and not new.name.startswith("enum")):
            continue
        lines, known = range(new.first_line, new.last_line + 1), before.records(path)
        pairs = [
            (known[now.name], now)
            for now in {record.name: record for record in program.records(path).values()}.values()
            if now.name in known and any(m.path == path and m.line in lines for m in now.members)
        ]
        for was, now in pairs if all(_keeps(*pair) for pair in pairs) else ():
            if added := [member for member in now.members if not was.member(member.name)]:
                found = program.accesses(path, now.name, [member.name for member in added])
                fields = (_field(work, member, found) for member in added)
                yield Gain(path, (old, new), was, tuple(fields))


def _field(work: Work, member: Member, accesses: list[Access]) -> Field:
    own = (access for access in accesses if access.member == member.name)
    mentions = (Mention(access, written(work.read(access.path))) for access in own)
    return Field(member, _declaration(work, member), tuple(mentions))


def _keeps(was: Record, now: Record) -> bool:
    def shape(member: Member | None) -> tuple[str, int] | None:
        """An unnamed type is known by its place in the file, and an embedded one may grow."""
        if member is None:
            return None
        return re.sub(r"\([^()]* at [^()]*\)", "", member.type.canonical), (
            member.bits * member.is_bitfield
        )

    return all(shape(member) == shape(now.member(member.name)) for member in was.members)


def _declaration(work: Work, member: Member) -> str:
    name, kind = member.name, member.type.spelled
    if re.search(r"\((unnamed|anonymous)", kind):
        return _as_written(work, member)
    if member.is_bitfield:
        return f"{kind} {name}:{member.bits};"
    if "(*" in kind:
        return re.sub(r"\(\*+", rf"\g<0>{name}", kind, count=1) + ";"
    element, bracket, bounds = kind.partition("[")
    return f"{element.rstrip()}{' ' * ('*' not in element[-1:])}{name}{bracket}{bounds};"


def _as_written(work: Work, member: Member) -> str:
    text = written(work.read(member.path))
    at = max(
        at
        for at, word in enumerate(text.words)
        if word == member.name and text.line(text.spans[at][0]) == member.line
    )
    first = at
    while text.word(first - 1) not in (";", "{"):
        first = min(first - 1, text.partner.get(first - 1, first))
    return spelled(text.words[first : text.words.index(";", at) + 1])


def defines(text: str, name: str) -> bool:
    return any(item.name == name for item in outline(text))
