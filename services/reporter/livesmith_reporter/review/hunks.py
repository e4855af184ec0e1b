"""A patch as hunks, each line with its number in the source file."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from livesmith_contracts.exercise import LineEvidence
from livesmith_reporter.marked_diff import HUNK_HEADER, Mark, marked
from livesmith_runtime.text import one_line, printable

_OLD_START = re.compile(r"@@ -(\d+)")


@dataclass(frozen=True)
class Line:
    index: int  # in the patch
    file: str
    # In the unpatched and in the patched file. An added line has no old one, and the reverse.
    old: int | None
    new: int | None
    text: str  # with its sign
    mark: Mark | None = None

    @property
    def number(self) -> int:
        return self.new or self.old or 0

    @property
    def is_changed(self) -> bool:
        return self.old is None or self.new is None

    @property
    def anchor(self) -> str:
        return f"line-{self.index}"

    @property
    def squeezed(self) -> str:
        return self.text[:1] + " ".join(self.text[1:].split())


@dataclass
class Hunk:
    number: int
    file: str
    label: str  # the last definition that begins above it, as diff prints it
    lines: list[Line] = field(default_factory=list)

    @property
    def title(self) -> str:
        return f"Hunk {self.number}"


def hunks_of(patch: bytes, evidence: LineEvidence | None = None) -> list[Hunk]:
    found: list[Hunk] = []
    file, old, new, old_left, new_left = "", 0, 0, 0, 0
    for index, (raw, mark) in enumerate(marked(patch, evidence), 1):
        sign = raw[:1] or " "
        if sign == "\\":
            continue
        if old_left > 0 or new_left > 0:
            in_old, in_new = sign != "+", sign != "-"
            shown = printable(sign + raw[1:].removesuffix("\r").expandtabs(4))
            line = Line(index, file, old if in_old else None, new if in_new else None, shown, mark)
            found[-1].lines.append(line)
            old, old_left = old + in_old, old_left - in_old
            new, new_left = new + in_new, new_left - in_new
        elif raw.startswith(("--- ", "+++ ")) and "/dev/null" not in raw:
            file = printable(re.sub("^[ab]/", "", raw[4:].partition("\t")[0].strip()))
        elif (header := HUNK_HEADER.match(raw)) and (start := _OLD_START.match(raw)):
            old_left, new, new_left = (int(count or 1) for count in header.groups())
            # diff cuts it at 80 characters, wherever that is.
            old, label = int(start[1]), one_line(raw[header.end() :], 78)
            found.append(Hunk(len(found) + 1, file, label))
    return found


def differences(
    fix: Sequence[Hunk], rewrite: Sequence[Hunk]
) -> Iterator[tuple[list[Line], list[Line]]]:
    """Runs of added or removed lines that the two do not share, file by file. Spacing aside."""
    before, after = _changed(fix), _changed(rewrite)
    for path in dict.fromkeys([*before, *after]):
        ours, theirs = before.get(path, []), after.get(path, [])
        old, new = ([line.squeezed for line in side] for side in (ours, theirs))
        matcher = difflib.SequenceMatcher(None, old, new, autojunk=False)
        for tag, a, b, c, d in matcher.get_opcodes():
            if tag != "equal":
                yield ours[a:b], theirs[c:d]


def _changed(hunks: Sequence[Hunk]) -> dict[str, list[Line]]:
    found: dict[str, list[Line]] = {}
    for hunk in hunks:
        changed = (line for line in hunk.lines if line.is_changed and line.text[1:].strip())
        found.setdefault(hunk.file, []).extend(changed)
    return found
