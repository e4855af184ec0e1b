"""The layouts of an object's types, from its DWARF."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from livesmith_kernel.binary.dwarf_entries import (
    IMPLICIT,
    NAME,
    SIBLING,
    Shape,
    Unit,
    Units,
    constant_at,
    entry_at,
    fixed_at,
    number_at,
)
from livesmith_kernel.binary.elf import ELF_ERRORS, ObjectFile

# Names the end of a list of constants, and so is expected to grow with it.
COUNTING_ENUMERATOR = re.compile(r"(^|_)(MAX|NR|NUM|LAST|COUNT|CNT|END)(_|$)")
_SERIAL = re.compile(r"(__UNIQUE_ID_\w*?)\d+$")
# Tags.
_ARRAY, _ENUM, _MEMBER, _POINTER, _STRUCT, _SUBROUTINE = 0x01, 0x04, 0x0D, 0x0F, 0x13, 0x15
_TYPEDEF, _UNION, _BASE = 0x16, 0x17, 0x24
_KEYWORD = {_STRUCT: "struct", _UNION: "union", _ENUM: "enum"}
_TRANSPARENT = (_TYPEDEF, 0x26, 0x35, 0x37, 0x47)  # and const, volatile, restrict and _Atomic
_NOT_TYPES = (0x2E, 0x34)  # functions and variables
# Attributes.
_BYTE_SIZE, _BIT_OFFSET, _BIT_SIZE, _CONST_VALUE, _UPPER_BOUND = 0x0B, 0x0C, 0x0D, 0x1C, 0x2F
_COUNT, _LOCATION, _ENCODING, _TYPE, _DATA_BIT_OFFSET = 0x37, 0x38, 0x3E, 0x49, 0x6B
_WANTED = {SIBLING, NAME, _BYTE_SIZE, _BIT_OFFSET, _BIT_SIZE, _CONST_VALUE, _UPPER_BOUND}
_WANTED |= {_COUNT, _LOCATION, _ENCODING, _TYPE, _DATA_BIT_OFFSET}
_SIGNED_ENCODINGS = (5, 6)
_LOCAL_REFERENCES = range(0x11, 0x16)  # the forms that count from the start of the unit


class Member(NamedTuple):
    name: str
    bit_offset: int
    bit_size: int  # 0 unless it is a bit-field
    type: str

    def __str__(self) -> str:
        byte, bit = divmod(self.bit_offset, 8)
        width = f", bit {bit}, {self.bit_size} wide" if self.bit_size else ""
        return f"{self.name} ({self.type}) at byte {byte}{width}"


@dataclass(frozen=True)
class Layout:
    size: int
    members: tuple[Member, ...]  # those of unnamed structs and unions among them


@dataclass
class Types:
    layouts: dict[str, Layout] = field(default_factory=dict)
    enumerators: dict[str, int] = field(default_factory=dict)


class _Entry(NamedTuple):
    shape: Shape
    attributes: dict[int, tuple[int, int]]  # the form and the place of each
    children: list["_Entry"]


def types_in(built: bytes) -> Types:
    """Those of file scope. Raises ValueError if the DWARF cannot be read."""
    types = Types()
    try:
        units = Units(ObjectFile(built))
        for unit in units:
            _UnitTypes(units, unit).add_to(types)
    except (*ELF_ERRORS, RecursionError) as error:
        raise ValueError(f"its debug information cannot be read: {error!r}") from error
    return types


class _UnitTypes:
    def __init__(self, units: Units, unit: Unit) -> None:
        self._units, self._unit = units, unit
        data, shapes = units.read(unit, _WANTED)
        self._data = data
        self._entries: dict[int, _Entry] = {}  # by the references that lead to them
        self._member_types: dict[int, _Entry | str] = {}
        at, depth, owner = unit.first_entry, 0, None
        while at < len(data):
            start = at
            code, at = (data[at], at + 1) if data[at] < 0x80 else number_at(data, at)
            if not code:
                depth -= 1
                continue
            shape = shapes[code]
            attributes, at = entry_at(data, at, shape)
            if depth == 1 and shape.tag not in _NOT_TYPES:
                owner = self._entries[start] = _Entry(shape, attributes, [])
            elif depth == 1:
                owner = None
            elif depth == 2 and owner:
                owner.children.append(_Entry(shape, attributes, []))
            is_needless = owner is None or owner.shape.tag == _SUBROUTINE
            if depth == 1 and is_needless and SIBLING in attributes:
                at = max(fixed_at(data, *attributes[SIBLING]), at)
            else:
                depth += shape.has_children

    def add_to(self, types: Types) -> None:
        for entry in self._entries.values():
            tag = entry.shape.tag
            if tag == _ENUM:
                for constant in entry.children:
                    types.enumerators[self._name(constant)] = self._number(constant, _CONST_VALUE)
            defined = self._type_of(entry) if tag == _TYPEDEF else entry
            if not (defined and defined.shape.tag in _KEYWORD and _BYTE_SIZE in defined.attributes):
                continue
            if (name := self._name(entry)) and (defined is entry or not self._name(defined)):
                label = f"{_KEYWORD[tag]} {name}" if defined is entry else name
                size = self._number(defined, _BYTE_SIZE)
                types.layouts[label] = Layout(size, tuple(self._members(defined)))

    def _name(self, entry: _Entry) -> str:
        place = entry.attributes.get(NAME)
        return self._units.string(self._unit, self._data, *place) if place else ""

    def _number(self, entry: _Entry, attribute: int) -> int:
        """0 if the entry lacks the attribute."""
        if not (place := entry.attributes.get(attribute)):
            return 0
        form, at = place
        if attribute == _TYPE and form not in _LOCAL_REFERENCES:
            raise ValueError("a type is defined outside its unit")
        return (
            entry.shape.constants[attribute]
            if form == IMPLICIT
            else constant_at(self._data, form, at)
        )

    def _type_of(self, entry: _Entry) -> _Entry | None:
        """Past typedefs and qualifiers. None is void."""
        found = self._entries.get(self._number(entry, _TYPE))
        return self._type_of(found) if found and found.shape.tag in _TRANSPARENT else found

    def _members(self, owner: _Entry, base: int = 0, prefix: str = "") -> Iterator[Member]:
        number = self._number
        for child in owner.children:
            if child.shape.tag != _MEMBER:
                continue
            offset, bits = base + 8 * number(child, _LOCATION), 0
            if _BIT_SIZE in child.attributes or _DATA_BIT_OFFSET in child.attributes:
                offset, bits = offset + number(child, _DATA_BIT_OFFSET), number(child, _BIT_SIZE)
            if _BIT_OFFSET in child.attributes:  # DWARF 4 counts from the other end of the word
                offset += 8 * number(child, _BYTE_SIZE) - number(child, _BIT_OFFSET) - bits
            name = self._name(child)
            name = _SERIAL.sub(r"\1", name) if "__UNIQUE_ID_" in name else name
            kind = self._member_type(child)
            if isinstance(kind, str):
                yield Member(prefix + name, offset, bits, kind)
            else:
                yield from self._members(kind, offset, f"{prefix}{name}." if name else prefix)

    def _member_type(self, member: _Entry) -> _Entry | str:
        """An unnamed struct or union as itself, and any other type in words."""
        if (reference := self._number(member, _TYPE)) not in self._member_types:
            kind = self._type_of(member)
            if kind and kind.shape.tag in (_STRUCT, _UNION) and NAME not in kind.attributes:
                self._member_types[reference] = kind
            else:
                self._member_types[reference] = self._describe(kind)
        return self._member_types[reference]

    def _describe(self, kind: _Entry | None, pointed_to: bool = False) -> str:
        if kind is None:
            return "void"
        tag, number = kind.shape.tag, self._number
        if tag == _POINTER:
            return f"{self._describe(self._type_of(kind), True)} *"
        if tag == _ARRAY:
            bounds = (
                number(c, _UPPER_BOUND) + 1 if _UPPER_BOUND in c.attributes else number(c, _COUNT)
                for c in kind.children
            )
            element = self._describe(self._type_of(kind), pointed_to)
            return element + "".join(f"[{bound}]" for bound in bounds)
        if tag == _SUBROUTINE:
            return "function"
        if tag in (_BASE, _ENUM):
            sign = "s" if number(kind, _ENCODING) in _SIGNED_ENCODINGS else "u"
            return f"{sign}{8 * number(kind, _BYTE_SIZE)}"
        keyword = _KEYWORD.get(tag, f"tag {tag:#x}")
        if (name := self._name(kind)) or pointed_to:
            return f"{keyword} {name or '{}'}"
        return f"{keyword} {{{', '.join(map(str, self._members(kind)))}}}"
