"""Edits by position. All are planned on one version of the texts, and then made together."""

import re
from collections import defaultdict
from collections.abc import Iterator

from livesmith_kernel.c.items import Item, outline
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.model import Span
from livesmith_kernel.c.users import Site, Source, words
from livesmith_kernel.patch import split_lines
from livesmith_patcher.propose.state.work import Work


class Splices:
    def __init__(self, work: Work) -> None:
        self._work = work
        self._planned: dict[str, list[tuple[int, int, int, str]]] = defaultdict(list)

    def replace(self, path: str, span: Span, text: str) -> None:
        if not any(
            (start, end, new) == (*span, text) for start, end, _, new in self._planned[path]
        ):
            self._planned[path].append((*span, 0, text))

    def wrap(self, path: str, span: Span, before: str, after: str) -> None:
        """Other edits may lie inside."""
        length = span[1] - span[0]
        self._planned[path] += [
            (span[0], span[0], -length, before),
            (span[1], span[1], length, after),
        ]

    def make(self) -> None:
        for path, planned in self._planned.items():
            text, pieces, copied = self._work.read(path), [], 0
            # At one place, what closes comes before what opens, and the outer encloses the inner.
            for start, end, _, new in sorted(planned, key=lambda s: (s[0], s[1], s[2] <= 0, s[2])):
                if start < copied:
                    raise Refused(f"Two changes that keep a layout overlap in {path}.")
                pieces += [text[copied:start], new]
                copied = end
            self._work.write(path, "".join(pieces) + text[copied:])
        self._planned.clear()


def span_of(text: str, item: Item) -> Span:
    """Its whole lines, those that a directive is continued on included."""
    lines, last = split_lines(text), item.last_line
    while last < len(lines) and lines[last - 1].rstrip().endswith("\\"):
        last += 1
    start = sum(map(len, lines[: item.first_line - 1]))
    return start, start + sum(map(len, lines[item.first_line - 1 : last]))


def text_of(text: str | None, item: Item) -> str:
    return (text or "")[slice(*span_of(text or "", item))]


def put_above(work: Work, path: str, name: str, line: str) -> None:
    """Puts a line above the first item that spells a name: on a blank one, so that none moves."""
    text = work.read(path)
    if line in text:
        return
    user = next(item for item in Source(work.tree).items(path) if name in words(item))
    above = [item for item in outline(text) if item.last_line < user.first_line]
    at = span_of(text, above[-1])[1] if above else 0
    rest = re.sub(r"\A\n", "", text[at:])
    work.write(path, f"{text[:at]}{line}\n{rest}")


def changed_sites(work: Work) -> Iterator[tuple[Site | None, Site | None]]:
    """Each item that differs, before and after."""
    for path, change in work.changes():
        old, new = (Site(path, item) if item else None for item in (change.old, change.new))
        yield old, new
