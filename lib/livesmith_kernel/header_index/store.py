"""The index on disk: an SQLite database, with a checksum after its last page."""

import json
import sqlite3
import zlib
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from livesmith_kernel.header_index.directives import Macro
from livesmith_kernel.header_index.items import Kind
from livesmith_kernel.header_index.sources import Definitions
from livesmith_kernel.header_index.token_pasting import Shapes
from livesmith_runtime import files

_TABLES = """
CREATE TABLE rows (id INTEGER PRIMARY KEY, path, kind, text, units, nested);
CREATE TABLE sets (id INTEGER PRIMARY KEY, units);
CREATE TABLE words (name PRIMARY KEY, rows) WITHOUT ROWID;
CREATE TABLE shapes (shape, row, units, PRIMARY KEY (shape, row)) WITHOUT ROWID;
CREATE TABLE macros (name PRIMARY KEY, definitions) WITHOUT ROWID;
CREATE TABLE files (path PRIMARY KEY, units, nested) WITHOUT ROWID;
CREATE TABLE facts (facts);
"""
_CHECKSUM_BYTES = 4


class Row(NamedTuple):
    """An item. The text is a macro's name, or a piece of code."""

    path: str
    kind: Kind
    text: str
    units: int
    # The units that may read it anywhere but at the file scope of C.
    nested: int


@dataclass
class Contents:
    rows: Sequence[Row]
    words: Mapping[str, Sequence[int]]
    shapes: Mapping[str, Mapping[int, int]]
    macros: Mapping[str, Sequence[Macro]]
    files: Mapping[str, tuple[int, int]]
    defined: Definitions
    assembly: int
    # The units of which the index can prove nothing.
    unread: int
    unbalanced: Mapping[str, int]
    # The names that some #undef has.
    undefined: set[str]


def write(file: Path, contents: Contents) -> None:
    sets: dict[int, int] = {}

    def number(units: int) -> int:
        return sets.setdefault(units, len(sets))

    def numbered(found: Mapping[str, int]) -> dict[str, int]:
        return {name: number(units) for name, units in found.items()}

    defined = contents.defined
    facts = {
        "flags": sorted(defined.flags),
        "flag_prefixes": defined.flag_prefixes,
        "may": numbered(defined.may),
        "must": numbered(defined.must),
        "unbalanced": numbered(contents.unbalanced),
        "undefined": sorted(contents.undefined),
        "assembly": number(contents.assembly),
        "unread": number(contents.unread),
    }
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(_TABLES)
        insert = database.executemany
        insert(
            "INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?)",
            (
                (at, path, int(kind), text, number(units), number(nested))
                for at, (path, kind, text, units, nested) in enumerate(contents.rows)
            ),
        )
        insert(
            "INSERT INTO words VALUES (?, ?)",
            (
                (name, array("I", contents.words[name]))
                for name in sorted(filter(str.isidentifier, contents.words))
            ),
        )
        insert(
            "INSERT INTO shapes VALUES (?, ?, ?)",
            (
                (shape, row, number(units))
                for shape, rows in contents.shapes.items()
                for row, units in rows.items()
            ),
        )
        insert(
            "INSERT INTO macros VALUES (?, ?)",
            (
                (name, "\n".join(f"{number(m.units)} {m.definition}" for m in found))
                for name, found in sorted(contents.macros.items())
            ),
        )
        insert(
            "INSERT INTO files VALUES (?, ?, ?)",
            ((path, *map(number, units)) for path, units in contents.files.items()),
        )
        insert("INSERT INTO sets VALUES (?, ?)", ((at, hex(units)) for units, at in sets.items()))
        insert("INSERT INTO facts VALUES (?)", [(json.dumps(facts),)])
        database.commit()
        data = database.serialize()
    with files.replacing(file) as stream:
        stream.write(data)
        stream.write(zlib.crc32(data).to_bytes(_CHECKSUM_BYTES))


def is_intact(file: Path) -> bool:
    """SQLite would not notice a damaged list of rows, and a unit would be missed."""
    try:
        with file.open("rb") as stream:
            left, checksum = file.stat().st_size - _CHECKSUM_BYTES, 0
            while left > 0 and (block := stream.read(min(left, 1 << 20))):
                left, checksum = left - len(block), zlib.crc32(block, checksum)
            return stream.read() == checksum.to_bytes(_CHECKSUM_BYTES)
    except FileNotFoundError:
        return False


class Index:
    def __init__(self, file: Path) -> None:
        address = f"{file.resolve().as_uri()}?immutable=1"
        self._database = sqlite3.connect(address, uri=True, check_same_thread=False)
        self._sets: dict[int, int] = {}
        facts = json.loads(self._database.execute("SELECT facts FROM facts").fetchone()[0])
        may, must, self.unbalanced = (
            {name: self._units(number) for name, number in facts[part].items()}
            for part in ("may", "must", "unbalanced")
        )
        self.defined = Definitions(set(facts["flags"]), tuple(facts["flag_prefixes"]), may, must)
        self.undefined = set(facts["undefined"])
        self.assembly = self._units(facts["assembly"])
        self.unread = self._units(facts["unread"])
        shapes = self._database.execute("SELECT DISTINCT shape FROM shapes")
        self._shapes = Shapes((shape for (shape,) in shapes), self)

    def close(self) -> None:
        self._database.close()

    def __contains__(self, name: object) -> bool:
        query = "SELECT 1 FROM words WHERE name = ?"
        return self._database.execute(query, (name,)).fetchone() is not None

    def _units(self, number: int) -> int:
        if number not in self._sets:
            query = "SELECT units FROM sets WHERE id = ?"
            self._sets[number] = int(self._database.execute(query, (number,)).fetchone()[0], 16)
        return self._sets[number]

    def row(self, number: int) -> Row:
        query = "SELECT path, kind, text, units, nested FROM rows WHERE id = ?"
        path, kind, text, units, nested = self._database.execute(query, (number,)).fetchone()
        return Row(path, Kind(kind), text, self._units(units), self._units(nested))

    def spelling(self, name: str) -> Sequence[int]:
        """The rows that spell this name or paste it."""
        found = self._database.execute("SELECT rows FROM words WHERE name = ?", (name,)).fetchone()
        return array("I", found[0] if found else b"")

    def shapes(self, name: str) -> Iterator[str]:
        return self._shapes.fitting(name)

    def pasting(self, shape: str) -> list[tuple[int, int]]:
        """The rows that may paste any name of this shape, and the units in which they may."""
        found = self._database.execute("SELECT row, units FROM shapes WHERE shape = ?", (shape,))
        return [(row, self._units(units)) for row, units in found.fetchall()]

    def macros(self, name: str) -> list[Macro]:
        query = "SELECT definitions FROM macros WHERE name = ?"
        found = self._database.execute(query, (name,)).fetchone()
        lines = (line.partition(" ") for line in (found[0].split("\n") if found else ()))
        return [Macro.parse(definition, self._units(int(units))) for units, _, definition in lines]

    def file(self, path: str) -> tuple[int, int]:
        """The units that may read it, and those that may do so anywhere but at file scope."""
        query = "SELECT units, nested FROM files WHERE path = ?"
        found = self._database.execute(query, (path,)).fetchone()
        return (self._units(found[0]), self._units(found[1])) if found else (0, 0)
