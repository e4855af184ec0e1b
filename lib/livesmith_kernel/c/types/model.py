"""The answers to questions about types. Positions are offsets into a tree's text."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum, auto

Span = tuple[int, int]


@dataclass(frozen=True)
class Type:
    spelled: str  # as it was declared
    canonical: str  # without typedefs
    kind: str  # integer, bool, enum, pointer, array, record, function or other
    size: int | None  # in bytes
    align: int | None
    signed: bool
    # "struct foo", for that struct, for a pointer to it and for an array of it.
    record: str | None


@dataclass(frozen=True)
class Member:
    name: str
    type: Type
    offset: int  # in bits
    bits: int
    is_bitfield: bool
    in_union: bool
    path: str
    line: int


@dataclass(frozen=True)
class Record:
    """A struct or a union. The members of its anonymous structs and unions count as its own."""

    name: str
    path: str
    size: int  # in bytes
    align: int
    members: tuple[Member, ...]

    def member(self, name: str) -> Member | None:
        return next((member for member in self.members if member.name == name), None)

    @property
    def holes(self) -> list[tuple[int, int]]:
        """The offset and length of each run of bits that no member has, the tail included."""
        found, end = [], 0
        for member in sorted(self.members, key=lambda member: member.offset):
            if member.offset > end:
                found.append((end, member.offset - end))
            is_flexible = member.type.kind == "array" and not member.type.size
            is_last = member is self.members[-1]
            end = max(
                end, self.size * 8 if is_flexible and is_last else member.offset + member.bits
            )
        return found + [(end, self.size * 8 - end)] * (end < self.size * 8)


@dataclass(frozen=True, eq=False)
class Node:
    """What a macro's body makes has the span of the macro's call."""

    kind: str  # as libclang's CursorKind names it. An implicit conversion is an UNEXPOSED_EXPR.
    name: str  # an identifier or an operator
    type: Type | None
    path: str
    span: Span
    # Of a member: the record that has it.
    owner: str | None
    # Of a name that is used: the file and the offset where it is written, perhaps in a macro.
    spelled_at: tuple[str, int] | None
    children: tuple["Node", ...]

    def walk(self) -> Iterator["Node"]:
        return (node for node, _ in self.descend())

    def descend(self) -> Iterator[tuple["Node", tuple["Node", ...]]]:
        """Each node before its children, with those above it, innermost first."""
        pending: list[tuple[Node, tuple[Node, ...]]] = [(self, ())]
        while pending:
            yield (entry := pending.pop())
            above = (entry[0], *entry[1])
            pending += [(child, above) for child in reversed(entry[0].children)]


class Form(StrEnum):
    ARROW = auto()
    DOT = auto()
    DESIGNATOR = auto()  # in an initialiser
    NAMED = auto()  # given by name, as to offsetof() or container_of()


class Use(StrEnum):
    UNEVALUATED = auto()  # under sizeof or typeof
    READ = auto()
    WRITE = auto()
    UPDATE = auto()
    ADDRESS = auto()


@dataclass(frozen=True)
class Access:
    path: str
    member: str
    form: Form
    use: Use
    span: Span
    base: Span | None
    # The function, variable or macro whose text has it.
    function: str
    in_macro: bool
    # The functions and variables whose code has it, once macros are expanded.
    expanded_in: tuple[str, ...]
    # The innermost call, of a function or a macro, that has it in an argument.
    call: str | None

    @property
    def in_header(self) -> bool:
        return self.path.endswith(".h")

    def pointer(self, text: str) -> str:
        """C for a pointer to the object."""
        assert self.base is not None
        return "&" * (self.form is Form.DOT) + text[slice(*self.base)]


@dataclass(frozen=True)
class Argument:
    span: Span
    type: Type | None


@dataclass(frozen=True)
class Call:
    path: str
    name: str
    function: str
    span: Span
    arguments: tuple[Argument, ...]
    # The type that its value is converted to.
    result: Type | None
