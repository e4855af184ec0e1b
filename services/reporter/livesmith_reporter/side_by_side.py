"""Two patches in two columns, file by file."""

import difflib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from livesmith_kernel.patch import PatchError, hunk_diff, normalise, parse, split_lines
from livesmith_runtime.text import printable

_MIN_WIDTH, _MAX_WIDTH = 30, 90  # of a column
MAX_LINES = 1500  # of one file, on either side


@dataclass(frozen=True)
class Pair:
    """A file of the fix, and the file of the rewrite that stands for it."""

    upstream_path: str | None
    rewrite_path: str | None
    upstream: Sequence[str]
    rewrite: Sequence[str]

    @property
    def is_cut(self) -> bool:
        return max(len(self.upstream), len(self.rewrite)) > MAX_LINES

    def columns(self) -> list[str]:
        shown = (*self.upstream[:MAX_LINES], *self.rewrite[:MAX_LINES])
        width = min(max([_MIN_WIDTH, *map(len, shown)]), _MAX_WIDTH)
        head = [("Upstream fix", " ", "Rewrite"), ("=" * width, " ", "=" * width)]
        return [line for row in (*head, *self.rows()) for line in _row(*row, width)]

    def rows(self) -> Iterator[tuple[str, str, str]]:
        """The middle has | where the sides differ, and < or > where only one has the line."""
        left, right = self.upstream[:MAX_LINES], self.rewrite[:MAX_LINES]
        # Where a hunk stands is shown, and is no difference.
        a_keys, b_keys = (
            ["@@" if x.startswith("@@") else x for x in side] for side in (left, right)
        )
        matcher = difflib.SequenceMatcher(None, a_keys, b_keys, autojunk=False)
        for tag, a, b, c, d in matcher.get_opcodes():
            for old, new in zip_longest(left[a:b], right[c:d]):
                mark = ">" if old is None else "<" if new is None else "|"
                yield old or "", " " if tag == "equal" else mark, new or ""


def pairs(upstream: bytes, rewrite: bytes) -> list[Pair]:
    before, after = _by_file(upstream), _by_file(rewrite)
    unpaired = [path for path in after if path not in before]
    found = []
    for path, lines in before.items():
        namesakes = [p for p in unpaired if p.rpartition("/")[2] == path.rpartition("/")[2]]
        other = path if path in after else namesakes[0] if len(namesakes) == 1 else None
        unpaired = [p for p in unpaired if p != other]
        found.append(Pair(path, other, lines, after[other] if other else ()))
    return found + [Pair(None, path, (), after[path]) for path in unpaired]


def _by_file(patch: bytes) -> dict[str, list[str]]:
    whole = normalise(patch)
    try:
        files = parse(whole)
    except PatchError:
        return {"the whole patch": _lines(whole)}
    found: dict[str, list[str]] = defaultdict(list)
    for file in files:
        for hunk in file.hunks:
            body = _lines(hunk_diff(file.path, hunk))
            start = next((n for n, line in enumerate(body) if line.startswith("@@")), len(body))
            found[file.path] += [f"@@ line {hunk.old_start + 1} {hunk.label}", *body[start + 1 :]]
    return found


def _lines(text: str) -> list[str]:
    lines = (line.removesuffix("\n") for line in split_lines(text))
    return [printable(line[:1] + line[1:].expandtabs(4)) for line in lines]


def _row(left: str, mark: str, right: str, width: int) -> Iterator[str]:
    """A long line goes on in the next row, so that none of it is hidden."""
    for old, new in zip_longest(_wrapped(left, width), _wrapped(right, width), fillvalue=""):
        yield f"{old:<{width}} {mark} {new}".rstrip()


def _wrapped(line: str, width: int) -> list[str]:
    rest = range(width, len(line), width - 2)
    return [line[:width], *(f"… {line[start : start + width - 2]}" for start in rest)]
