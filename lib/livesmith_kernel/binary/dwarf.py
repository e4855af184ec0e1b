"""The layouts of an object's types, from readelf's listing of its DWARF."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from livesmith_runtime import confinement, process

# Names the end of a list of constants, and so is expected to grow with it.
COUNTING_ENUMERATOR = re.compile(r"(^|_)(MAX|NR|NUM|LAST|COUNT|CNT|END)(_|$)")
_ATTRIBUTES = "name type data_member_location byte_size bit_size data_bit_offset bit_offset"
_ATTRIBUTES += " const_value upper_bound count encoding"
_KNOWN = "|".join(rf"{name} *: (?:\([^)\n]*\): )?(.*)" for name in _ATTRIBUTES.split())
_POSITION = r"decl_file.*\n +<\w+> +DW_AT_decl_line.*\n +<\w+> +DW_AT_decl_column.*"
# One match for each entry, with a group for each attribute: a unit has 60,000 lines of these.
_ENTRY = re.compile(
    r"\n <(\d+)><(\w+)>: Abbrev Number: \d+ \(DW_TAG_(?!formal_parameter)(\w+)\)"
    rf"(?:\n +<\w+> +DW_AT_(?:{_POSITION}|{_KNOWN}|.*)|\n(?! <\d).*)*"
)
_REFERENCE = re.compile(r"<0x[1-9a-f][0-9a-f]*>")
_SERIAL = re.compile(r"(__UNIQUE_ID_\w*?)\d+$")
_KEYWORD = {"structure_type": "struct", "union_type": "union", "enumeration_type": "enum"}
_TRANSPARENT = ("typedef", "const_type", "volatile_type", "restrict_type", "atomic_type")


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
    """The groups of _ENTRY. An attribute that the entry lacks is empty."""

    depth: str
    offset: str
    tag: str
    name: str
    type: str
    data_member_location: str
    byte_size: str
    bit_size: str
    data_bit_offset: str
    bit_offset: str
    const_value: str
    upper_bound: str
    length: str  # DW_AT_count
    encoding: str


async def listing(built: Path) -> str:
    """Down to the members of file-scope types, which leaves out most of what functions hold."""
    command = ["readelf", "--debug-dump=info,no-follow-links", "--dwarf-depth=3", str(built)]
    done = await confinement.run(command, confinement.View(read=(built,)), timeout=600)
    return process.checked(command, done).text


def types_in(text: str) -> Types:
    unit, types = _Unit(text), Types()
    for entry in unit.entries.values():
        if entry.tag == "enumeration_type":
            types.enumerators |= {c.name: _number(c.const_value) for c in unit.children(entry)}
        defined = unit.resolved(entry.type) if entry.tag == "typedef" else entry
        if not (entry.name and defined and defined.tag in _KEYWORD and defined.byte_size):
            continue
        if defined is entry or not defined.name:
            label = f"{_KEYWORD[entry.tag]} {entry.name}" if defined is entry else entry.name
            types.layouts[label] = Layout(_number(defined.byte_size), tuple(unit.members(defined)))
    return types


def _number(value: str) -> int:
    return int(value.partition(" ")[0], 0) if value else 0


class _Unit:
    """The file-scope types, by the references that lead to them, such as <0x5d>."""

    def __init__(self, text: str) -> None:
        self.entries: dict[str, _Entry] = {}
        self._children: dict[str, list[_Entry]] = {}
        self._member_types: dict[str, _Entry | str] = {}
        children = None
        for found in _ENTRY.findall(text):
            if found[0] == "1":
                children = None
                if found[2] not in ("subprogram", "variable"):
                    self.entries[f"<0x{found[1]}>"] = _Entry._make(found)
                    children = self._children[found[1]] = []
            elif children is not None:
                children.append(_Entry._make(found))

    def children(self, entry: _Entry) -> list[_Entry]:
        return self._children[entry.offset]

    def resolved(self, reference: str) -> _Entry | None:
        """Past typedefs and qualifiers. None is void."""
        if reference and not _REFERENCE.fullmatch(reference):
            raise ValueError(f"readelf words the type {reference} in an unknown way")
        found = self.entries.get(reference)
        return self.resolved(found.type) if found and found.tag in _TRANSPARENT else found

    def members(self, owner: _Entry, base: int = 0, prefix: str = "") -> Iterator[Member]:
        for child in self.children(owner):
            if child.tag != "member":
                continue
            offset, bits = base + 8 * _number(child.data_member_location), 0
            if child.bit_size or child.data_bit_offset:
                offset, bits = offset + _number(child.data_bit_offset), _number(child.bit_size)
            if child.bit_offset:  # DWARF 4 counts from the other end of the word
                offset += 8 * _number(child.byte_size) - _number(child.bit_offset) - bits
            name = _SERIAL.sub(r"\1", child.name) if "__UNIQUE_ID_" in child.name else child.name
            kind = self._member_types.get(child.type) or self._member_type(child.type)
            if isinstance(kind, str):
                yield Member(prefix + name, offset, bits, kind)
            else:
                yield from self.members(kind, offset, f"{prefix}{name}." if name else prefix)

    def _member_type(self, reference: str) -> _Entry | str:
        """An unnamed struct or union as itself, and any other type in words."""
        kind = self.resolved(reference)
        if kind and kind.tag in ("structure_type", "union_type") and not kind.name:
            return self._member_types.setdefault(reference, kind)
        return self._member_types.setdefault(reference, self._describe(kind))

    def _describe(self, kind: _Entry | None, pointed_to: bool = False) -> str:
        if kind is None:
            return "void"
        if kind.tag == "pointer_type":
            return f"{self._describe(self.resolved(kind.type), True)} *"
        if kind.tag == "array_type":
            bounds = (
                _number(c.upper_bound) + 1 if c.upper_bound else _number(c.length)
                for c in self.children(kind)
            )
            element = self._describe(self.resolved(kind.type), pointed_to)
            return element + "".join(f"[{bound}]" for bound in bounds)
        if kind.tag == "subroutine_type":
            return "function"
        if kind.tag in ("base_type", "enumeration_type"):
            return f"{'s' if '(signed' in kind.encoding else 'u'}{8 * _number(kind.byte_size)}"
        if kind.name or pointed_to:
            return f"{_KEYWORD.get(kind.tag, kind.tag)} {kind.name or '{}'}"
        inside = ", ".join(map(str, self.members(kind)))
        return f"{_KEYWORD.get(kind.tag, kind.tag)} {{{inside}}}"
