"""Which instructions of a livepatch module ran: by QEMU's log, or else by kprobes."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, Protocol

from livesmith_contracts.exercise import ChangedCode, Span
from livesmith_kernel.binary.elf import ObjectFile
from livesmith_kernel.x86_64.names import MODULE_AREA
from livesmith_verifier import functions
from livesmith_verifier.guest import Guest

_INSTRUCTION = re.compile(rb"^0x([0-9a-f]{16}):[ \t]*\n?((?:OBJD-T: \w+\n)*)", re.MULTILINE)
_MOST_PROBES = 400

# When a span first ran: the number of the period in which it did. False if it never ran, and None
# if that is not known.
Sighting = int | Literal[False] | None


class Executed(Protocol):
    method: Literal["emulator", "kprobes"]
    periods: list[str | None]  # what was running in each, from period 1 on

    async def before_loading(self) -> None: ...

    def probes(self, first_event: int) -> list[Span]:
        """Where the guest must set kprobes. Their events are numbered from `first_event`."""

    async def end_period(self, running: str | None) -> None: ...

    def first_ran(self, span: Span) -> Sighting: ...


def qemu_options(log: Path) -> list[str]:
    """QEMU lists a block of code as it translates it, which is just before the block first runs.

    A block ends at its first branch, so all of it runs unless an instruction faults.
    """
    return ["-D", str(log), "-d", "in_asm", "-dfilter", MODULE_AREA]


def addresses_in(log: bytes) -> Iterator[int]:
    """Of each instruction. A QEMU without a disassembler prints a block's bytes instead."""
    for address, raw in _INSTRUCTION.findall(log):
        size = len(re.sub(rb"OBJD-T: |\n", b"", raw)) // 2
        yield from range(int(address, 16), int(address, 16) + max(size, 1))


class EmulatorLog:
    method: Literal["emulator", "kprobes"] = "emulator"

    def __init__(self, guest: Guest, log: Path, name: str, binary: bytes) -> None:
        self._guest = guest
        self._log = log
        self._name = name
        self._sizes = {section.name: section.size for section in ObjectFile(binary).sections}
        self._starts: dict[str, int] = {}
        self._read = 0
        self._period_of: dict[int, int] = {}
        self._addresses: list[int] = []
        self.periods: list[str | None] = []

    async def before_loading(self) -> None:
        self._read = self._log.stat().st_size

    def probes(self, first_event: int) -> list[Span]:
        return []

    async def end_period(self, running: str | None) -> None:
        with self._log.open("rb") as file:
            file.seek(self._read)
            text = file.read()
        text = text[: text.rfind(b"\n") + 1]
        self._read += len(text)
        addresses = [*addresses_in(text)]
        if not self._starts:
            self._starts = await self._sections()
            addresses = self._from_its_start(addresses)
        self.periods.append(running)
        for address in addresses:
            self._period_of.setdefault(address, len(self.periods))
        self._addresses = sorted(self._period_of)

    async def _sections(self) -> dict[str, int]:
        said = (await self._guest.step("sections", self._name, quiet=True)).text
        return {
            name: int(at, 16) for name, at in re.findall(r"^(\S+):0x(\w+)$", said, re.MULTILINE)
        }

    def _from_its_start(self, addresses: list[int]) -> list[int]:
        """Before the module's init code, the same addresses may have been other code's."""
        start = self._starts.get(".init.text", 0)
        init = range(start, start + self._sizes[".init.text"])
        first = next((at for at, address in enumerate(addresses) if address in init), None)
        if first is None:
            raise self._guest.fault(
                "QEMU's log does not show the livepatch's init code, which has run.",
                hint="Set LIVESMITH_LINE_EVIDENCE=kprobes for this QEMU.",
            )
        return addresses[first:]

    def first_ran(self, span: Span) -> Sighting:
        if (base := self._starts.get(span.section)) is None:
            return None
        first, last = (bisect_left(self._addresses, base + at) for at in (span.start, span.end))
        return min((self._period_of[at] for at in self._addresses[first:last]), default=False)


class Kprobes:
    """A probe sits on a span's first instruction. The kernel refuses some, such as a jump label."""

    method: Literal["emulator", "kprobes"] = "kprobes"

    def __init__(self, guest: Guest, changed: ChangedCode) -> None:
        self._guest = guest
        places = {(span.section, span.start): span for span in _spans(changed)}
        self._spans = [*places.values()][:_MOST_PROBES]
        self._events: Mapping[int, tuple[str, int]] = {}
        self._seen: dict[tuple[str, int], Sighting] = {}
        self.periods: list[str | None] = []

    async def before_loading(self) -> None:
        pass

    def probes(self, first_event: int) -> list[Span]:
        numbered = enumerate(self._spans, first_event)
        self._events = {event: (span.section, span.start) for event, span in numbered}
        return self._spans

    async def end_period(self, running: str | None) -> None:
        counts = functions.calls((await self._guest.step("calls", quiet=True)).text)
        self.periods.append(running)
        for event, place in self._events.items():
            if event in counts and not self._seen.get(place):
                self._seen[place] = len(self.periods) if counts[event] else False

    def first_ran(self, span: Span) -> Sighting:
        return self._seen.get((span.section, span.start))


def _spans(changed: ChangedCode) -> Iterable[Span]:
    """The lines' come first, since the number of probes is limited."""
    codes = [
        *(code for line in changed.lines for code in (line.code, line.branch)),
        *(function.code for function in changed.added_functions),
    ]
    for code in filter(None, codes):
        yield from (*code.statement_starts, *code.instructions)


def earliest(sightings: Sequence[Sighting]) -> Sighting:
    """Of spans of which any will do."""
    if periods := [each for each in sightings if each]:
        return min(periods)
    return None if None in sightings else False
