"""The layouts of an object's types, from readelf's listing of its DWARF."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from livesmith_runtime import confinement, process

# Names the end of a list of constants, and so is expected to grow with it.
COUNTING_ENUMERATOR = re.compile(r"(^|_)(MAX|NR|NUM|LAST|COUNT|CNT|END)(_|$)")
_ENTRY = re.compile(r"^ <(\d+)><(\w+)>: Abbrev Number: \d+ \(DW_TAG_(\w+)\)$", re.MULTILINE)
_ATTRIBUTE = re.compile(
    r"DW_AT_(name|type|byte_size|bit_size|data_bit_offset|bit_offset|data_member_location"
    r"|const_value|upper_bound|count|encoding) *: (?:\([^)\n]*\): )?(.*)"
)
_KEYWORD = {"structure_type": "struct", "union_type": "union", "enumeration_type": "enum"}
_TRANSPARENT = ("typedef", "const_type", "volatile_type", "restrict_type", "atomic_type")


@dataclass(frozen=True)
class Member:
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


@dataclass
class _Entry:
    tag: str
    attributes: dict[str, str]
    children: list["_Entry"] = field(default_factory=list)

    def number(self, attribute: str) -> int:
        return int(self.attributes.get(attribute, "0").split()[0], 0)


async def listing(built: Path) -> str:
    """Down to the members of file-scope types, which leaves out most of what functions hold."""
    command = ["readelf", "--debug-dump=info,no-follow-links", "--dwarf-depth=3", str(built)]
    done = await confinement.run(command, confinement.View(read=(built,)), timeout=600)
    return process.checked(command, done).text


def types_in(text: str) -> Types:
    entries = _entries(text)
    types = Types()
    for entry in entries.values():
        name = entry.attributes.get("name")
        if entry.tag == "enumeration_type":
            types.enumerators |= {
                child.attributes["name"]: child.number("const_value") for child in entry.children
            }
        defined = _resolved(entry, entries) if entry.tag == "typedef" else entry
        if not (name and defined and defined.tag in _KEYWORD and "byte_size" in defined.attributes):
            continue
        if defined is entry or "name" not in defined.attributes:
            label = f"{_KEYWORD[entry.tag]} {name}" if defined is entry else name
            members = tuple(_members(defined, entries))
            types.layouts[label] = Layout(defined.number("byte_size"), members)
    return types


def _entries(text: str) -> dict[int, _Entry]:
    pieces = _ENTRY.split(text)
    entries: dict[int, _Entry] = {}
    parent = None
    for depth, offset, tag, body in zip(*(pieces[start::4] for start in range(1, 5)), strict=True):
        if depth == "1":
            parent = None
            if tag not in ("subprogram", "variable"):
                parent = entries[int(offset, 16)] = _Entry(tag, dict(_ATTRIBUTE.findall(body)))
        elif parent is not None:
            parent.children.append(_Entry(tag, dict(_ATTRIBUTE.findall(body))))
    return entries


def _resolved(entry: _Entry, entries: dict[int, _Entry]) -> _Entry | None:
    """The entry's type, past typedefs and qualifiers. None is void."""
    reference = entry.attributes.get("type")
    found = entries.get(int(reference.strip("<>"), 16)) if reference else None
    return _resolved(found, entries) if found and found.tag in _TRANSPARENT else found


def _members(
    owner: _Entry, entries: dict[int, _Entry], base: int = 0, prefix: str = ""
) -> Iterator[Member]:
    for child in owner.children:
        if child.tag != "member":
            continue
        kind, bits = _resolved(child, entries), child.number("bit_size")
        offset = base + 8 * child.number("data_member_location") + child.number("data_bit_offset")
        if "bit_offset" in child.attributes:  # DWARF 4 counts from the other end of the word
            offset += 8 * child.number("byte_size") - child.number("bit_offset") - bits
        name = re.sub(r"(__UNIQUE_ID_\w*?)\d+$", r"\1", child.attributes.get("name", ""))
        if kind and kind.tag in ("structure_type", "union_type") and "name" not in kind.attributes:
            yield from _members(kind, entries, offset, f"{prefix}{name}." if name else prefix)
        else:
            yield Member(prefix + name, offset, bits, _describe(kind, entries))


def _describe(kind: _Entry | None, entries: dict[int, _Entry], pointed_to: bool = False) -> str:
    if kind is None:
        return "void"
    name = kind.attributes.get("name")
    if kind.tag == "pointer_type":
        return f"{_describe(_resolved(kind, entries), entries, True)} *"
    if kind.tag == "array_type":
        bounds = (
            c.number("upper_bound") + 1 if "upper_bound" in c.attributes else c.number("count")
            for c in kind.children
        )
        element = _describe(_resolved(kind, entries), entries, pointed_to)
        return element + "".join(f"[{bound}]" for bound in bounds)
    if kind.tag == "subroutine_type":
        return "function"
    if kind.tag in ("base_type", "enumeration_type"):
        signed = "(signed" in kind.attributes.get("encoding", "")
        return f"{'s' if signed else 'u'}{8 * kind.number('byte_size')}"
    if name or pointed_to:
        return f"{_KEYWORD.get(kind.tag, kind.tag)} {name or '{}'}"
    inside = ", ".join(map(str, _members(kind, entries)))
    return f"{_KEYWORD.get(kind.tag, kind.tag)} {{{inside}}}"
