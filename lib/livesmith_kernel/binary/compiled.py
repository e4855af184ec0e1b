"""One compiled unit: its object, and gcc's own account of how it got there."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path

from livesmith_kernel.binary import gimple
from livesmith_kernel.binary.side_tables import SideTables
from livesmith_kernel.binary.symbols import Symbol, Symbols, source_name
from livesmith_kernel.c.line_numbers import LineMap

DUMP_FLAGS = "-fdump-tree-ssa-lineno -fdump-ipa-clones"


def dumps_of(built: Path) -> list[Path]:
    """gcc names them after the object, with a pass number that depends on its version."""
    return [
        file
        for ending in ("ssa", "ipa-clones")
        for file in sorted(built.parent.glob(f"{built.stem}.c.*.{ending}"))
    ]


class Compiled:
    def __init__(self, built: Path, lines: LineMap | None = None) -> None:
        self.file = built
        self.lines = lines or LineMap()

    @cached_property
    def symbols(self) -> Symbols:
        return Symbols(self.file.read_bytes())

    @cached_property
    def side_tables(self) -> SideTables:
        return SideTables(self.symbols)

    @cached_property
    def functions(self) -> dict[str, gimple.Function]:
        """By their names in the source. Static functions that nothing uses are not among them."""
        found = gimple.functions(self._dump(".ssa"), self.lines)
        if not found and self.symbols.functions:
            raise ValueError(f"gcc left no SSA dump for {self.file.name}")
        return found

    def symbol_of(self, function: str) -> Symbol | None:
        """None for one that is inlined everywhere."""
        return self.symbols.by_name.get(function)

    def sources_of(self, symbol: Symbol) -> set[str]:
        """The source functions whose code a symbol may hold: its own, and all inlined into it."""
        found, pending = set(), [source_name(symbol.name)]
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += self._inlined.get(name, ())
        return found

    @cached_property
    def holders(self) -> dict[str, list[Symbol]]:
        """For each source function, the symbols that may hold its code."""
        found: dict[str, list[Symbol]] = defaultdict(list)
        for symbol in self.symbols.functions:
            for name in self.sources_of(symbol):
                found[name].append(symbol)
        return found

    @cached_property
    def _inlined(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = defaultdict(set)
        for line in self._dump(".ipa-clones").splitlines():
            fields = line.split(";")
            if fields[0] == "Callgraph clone" and len(fields) > 6:
                found[source_name(fields[6])].add(source_name(fields[1]))
        return found

    def _dump(self, suffix: str) -> str:
        files = [file for file in dumps_of(self.file) if file.suffix == suffix]
        return "".join(file.read_text(errors="replace") for file in files)
