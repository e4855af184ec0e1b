"""Which of the target's types gain which fields, and where those are used."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.primitives import STORES
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.model import Access, Form, Member, Record
from livesmith_kernel.c.types.program import Program
from livesmith_kernel.c.types.written import Written, WrittenCall, written
from livesmith_patcher.propose.state.candidate import Candidate
from livesmith_runtime.text import shortened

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
    def item(self) -> Item:
        item = self.text.item(self.access.span[0])
        assert item is not None
        return item

    @property
    def first(self) -> int:
        return self.text.index(self.access.span[0])

    @property
    def last(self) -> int:
        """The token of the field's name."""
        return self.text.index(self.access.span[1]) - 1

    @property
    def line(self) -> int:
        return self.text.line(self.access.span[1])

    @property
    def pointer(self) -> str:
        """C for a pointer to the object."""
        assert self.access.base is not None
        return "&" * (self.access.form is Form.DOT) + self.text.code(self.access.base)

    @cached_property
    def call(self) -> WrittenCall | None:
        """The innermost that has it in an argument."""
        at = self.text.enclosing_call(self.first)
        return None if at is None else WrittenCall(self.text, at)

    @property
    def operation(self) -> WrittenCall | None:
        """The call whose first argument is the address of the field, or of a part of it."""
        call = self.call
        is_first = call and self.text.words[call.at + 2 : self.first] in (["&"], ["&", "("])
        return call if is_first else None

    @cached_property
    def stored(self) -> str | None:
        """The value that it gives the field, if it is a plain store."""
        text, call = self.text, self.call
        if text.word(self.last + 1) == "=":
            return text.code(text.span(self.last + 2, text.expression_end(self.last + 2)))
        is_first = call and call.spans[0][1] == self.access.span[1]
        return call.arguments[-1] if call and is_first and STORES.fullmatch(call.name) else None

    @property
    def quote(self) -> str:
        code = " ".join(self.text.text.split("\n")[self.line - 1].split()).rstrip(" {\\")
        return f"`{shortened(code, _MAX_QUOTE)}` in {self.function}"


@dataclass(frozen=True)
class Field:
    member: Member
    mentions: tuple[Mention, ...]

    @property
    def name(self) -> str:
        return self.member.name

    @property
    def declaration(self) -> str:
        name, kind = self.name, self.member.type.spelled
        if self.member.is_bitfield:
            return f"{kind} {name}:{self.member.bits};"
        if "(*" in kind:
            return re.sub(r"\(\*+", rf"\g<0>{name}", kind, count=1) + ";"
        element, bracket, bounds = kind.partition("[")
        return f"{element.rstrip()}{' ' * ('*' not in element[-1:])}{name}{bracket}{bounds};"


@dataclass(frozen=True)
class AddedFields:
    path: str
    items: tuple[Item, Item]  # the target's definition, and the fix's
    record: Record  # as the target has it
    fields: tuple[Field, ...]

    @property
    def type(self) -> str:
        return self.record.name

    @property
    def forward(self) -> str:
        return f"{self.type};\n" if " " in self.type else ""

    def identifier(self, kind: str) -> str:
        """For generated code, as in livesmith_shadow_sock_peer."""
        return f"{COPY_PREFIX}{kind}_{self.type.split()[-1]}_{self.fields[0].name}"

    @property
    def mentions(self) -> list[Mention]:
        return [mention for field in self.fields for mention in field.mentions]

    @property
    def names(self) -> str:
        return ", ".join(field.name for field in self.fields)

    def only(self, fields: list[Field]) -> "AddedFields":
        return replace(self, fields=tuple(fields))


def added_fields(candidate: Candidate, program: Program) -> Iterator[AddedFields]:
    """The types have their old members back by now."""
    before = Program(candidate.pristine)
    for path, change in candidate.changes():
        old, new = change.old, change.new
        if not (old and new and new.kind is Kind.TYPE and not new.name.startswith("enum")):
            continue
        lines, known = range(new.first_line, new.last_line + 1), before.records(path)
        for now in {record.name: record for record in program.records(path).values()}.values():
            was, is_here = known.get(now.name), any(m.line in lines for m in now.members)
            if was and is_here and (added := [m for m in now.members if not was.member(m.name)]):
                found = program.accesses(path, now.name, [member.name for member in added])
                fields = (_field(candidate, now, member, found) for member in added)
                yield AddedFields(path, (old, new), was, tuple(fields))


def _field(candidate: Candidate, record: Record, member: Member, accesses: list[Access]) -> Field:
    own = (access for access in accesses if access.member == member.name)
    mentions = tuple(Mention(access, written(candidate.read(access.path))) for access in own)
    label = f"the new {member.name} of {record.name}"
    if mentions and ("." in record.name or re.search(r"\((unnamed|anonym)", member.type.spelled)):
        raise Refused(f"A type without a name holds or declares {label}.")
    if mentions and member.in_union:
        raise Refused(f"A union holds {label}, and elsewhere it would share no bytes.")
    return Field(member, mentions)
