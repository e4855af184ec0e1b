"""What is audited: each unit before and after the patch, and what kpatch-build took from it."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from livesmith_builder.audit.mentions import Sources
from livesmith_contracts.audit import AuditCheck, AuditFinding
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.apply import Application
from livesmith_kernel.binary import dwarf, gimple
from livesmith_kernel.binary.compiled import Compiled
from livesmith_kernel.binary.symbols import Symbol, Symbols
from livesmith_kernel.target import Target, Unit
from livesmith_runtime.text import first_few, one_line

_MAX_EVIDENCE = 12
_NUMBER = re.compile(r"(\d+)")
_MACRO_LINES = 25  # how far __LINE__ may be from the line that its statement is ascribed to


@dataclass(eq=False)
class Pair:
    unit: Unit
    old: Compiled
    new: Compiled
    # create-diff-object's output, which does not exist if it took nothing.
    extract: Path

    @cached_property
    def types(self) -> tuple[dwarf.Types, dwarf.Types]:
        if self.new.symbols.functions and ".debug_info" not in self.new.symbols.section_names:
            raise ValueError(f"{self.unit.object} has no debug information")
        return dwarf.types_in(self.old.file.read_bytes()), dwarf.types_in(
            self.new.file.read_bytes()
        )

    @cached_property
    def carried(self) -> dict[str, Symbol]:
        """The functions and variables of the patched object that are in the module."""
        taken = Symbols(self.extract.read_bytes()).by_name if self.extract.exists() else {}
        # A static local takes the number that it has in the original.
        homes = {symbol.section for symbol in taken.values()}
        return {
            symbol.name: symbol
            for symbol in self.new.symbols.all
            if symbol.name in taken or (symbol.section in homes and symbol.name in symbol.section)
        }

    @cached_property
    def carried_sources(self) -> set[str]:
        """The source functions that have code in the module."""
        symbols = (symbol for symbol in self.carried.values() if symbol.is_function)
        names = {name for symbol in symbols for name in self.new.sources_of(symbol)}
        return names & self.new.functions.keys()

    @cached_property
    def differing(self) -> set[str]:
        """The source functions that are added, removed, or reach the optimiser changed."""
        old, new = self.old.functions, self.new.functions
        return (old.keys() ^ new.keys()) | {
            name
            for name in old.keys() & new.keys()
            if old[name].dump != new[name].dump and old[name].shape != new[name].shape
        }

    @cached_property
    def edited(self) -> set[str]:
        """Those of them that differ in more than the value of __LINE__."""
        old, new = self.old.functions, self.new.functions
        return self._with_other_constants() | {
            name
            for name in self.differing
            if not (name in old and name in new and _only_lines_move(old[name], new[name]))
        }

    def _with_other_constants(self) -> set[str]:
        """The dump says `*.LC0` for a large initial value, and only the object says what it is."""
        old, new = self.old.symbols, self.new.symbols
        users = {name for name, function in self.new.functions.items() if "*.LC" in function.dump}
        return {
            name
            for name in users & self.old.functions.keys()
            for symbol in self.new.holders.get(name, ())
            if symbol.name in old.by_name
            and old.constants(old.by_name[symbol.name]) != new.constants(symbol)
        }


def _only_lines_move(old: gimple.Function, new: gimple.Function) -> bool:
    before, after = _NUMBER.split(old.shape), _NUMBER.split(new.shape)
    if before[::2] != after[::2]:
        return False
    # By gcc's numbers, so that no constant passes for __LINE__ where every line keeps its number.
    shifts = {
        (new.lines.number(b.file, b.line) or 0) - a.line
        for a, b in zip(old.statements, new.statements, strict=True)
    }
    _, first, last = old.span
    return all(
        int(b) - int(a) in shifts and first - _MACRO_LINES <= int(a) <= last + _MACRO_LINES
        for a, b in zip(before[1::2], after[1::2], strict=True)
        if a != b
    )


@dataclass(eq=False)
class Subject:
    target: Target
    application: Application
    pairs: Sequence[Pair]
    module: bytes | None
    # kpatch-build compared every object, and found nothing to take from any.
    nothing_extracted: bool = False
    # Whether a person will judge what the audit cannot, and what one has accepted already.
    for_review: bool = False
    accepted: Collection[str] = ()
    # What the tools said while they compiled the patched units.
    log: str = ""
    # Of a bundle: the names that each of its fixes changes.
    fixes: Sequence[Collection[str]] = ()

    @cached_property
    def sources(self) -> Sources:
        return Sources(self.target, self.application)

    def edits(self) -> Iterator[tuple[Pair, str]]:
        """Each changed source function once, though a header's may be in many units."""
        seen = set()
        for pair in self.pairs:
            for name in sorted(pair.edited):
                function = pair.new.functions.get(name) or pair.old.functions[name]
                if (name, function.span[0]) not in seen:
                    seen.add((name, function.span[0]))
                    yield pair, name

    def is_the_patchs(self, pair: Pair, name: str) -> bool:
        """Of an edited function: it is not a header's helper that only one build happens to use."""
        old, new = pair.old.functions.get(name), pair.new.functions.get(name)
        if old and new:
            return True
        file = (old or pair.new.functions[name]).span[0]
        sides = (self.application.before, self.application.after)
        return len({bool(re.search(rf"\b{name}\b", side.get(file) or "")) for side in sides}) == 2


@dataclass(frozen=True)
class Findings:
    """Words a check's findings. Names and strings in them come from the patch, so they are cut."""

    check: AuditCheck

    def block(
        self, code: ReasonCode, summary: str, evidence: Sequence[str], file: str, symbol: str
    ) -> AuditFinding:
        finding = self.caveat(summary, evidence, file, symbol)
        return finding.model_copy(update={"severity": "block", "code": code})

    def review(
        self, code: ReasonCode, summary: str, evidence: Sequence[str], file: str, symbol: str
    ) -> AuditFinding:
        """It blocks where nobody will review the module."""
        finding = self.caveat(summary, evidence, file, symbol)
        return finding.model_copy(update={"severity": "review", "code": code})

    def caveat(self, summary: str, evidence: Sequence[str], file: str, symbol: str) -> AuditFinding:
        lines = list(dict.fromkeys(evidence))
        if len(lines) > _MAX_EVIDENCE:
            lines[_MAX_EVIDENCE:] = [f"and {len(lines) - _MAX_EVIDENCE} more"]
        return AuditFinding(
            check=self.check,
            severity="caveat",
            summary=one_line(summary, 600),
            evidence=tuple(one_line(line, 300) for line in lines),
            file=file or None,
            symbol=one_line(symbol, 120) or None,
        )


def listed(names: Collection[str], most: int = 4) -> str:
    return first_few(sorted(set(names)), most)
