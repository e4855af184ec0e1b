"""Finds the lines of the patch that a question is about."""

import re
from collections.abc import Iterable, Iterator, Sequence

from livesmith_reporter.review.document import Link, anchor_of
from livesmith_reporter.review.hunks import Hunk, Line
from livesmith_reporter.review.questions import Question

_MAX_LINKS = 10
_CITED = re.compile(r"([\w/.+-]+\.[chS]):(\d+)")
_OF_OLD_CODE = re.compile(r"^before:|only old code| is removed$")
_QUOTED = re.compile(r'`([^`]+)`|("[^"]+")')
_NAME = re.compile(r"\b[A-Za-z_]\w*_\w+")
# At the left margin, as the kernel's style has it.
_DEFINES = re.compile(r"[ +-](?=[A-Za-z_])(?!\w+:)")


def links_to(question: Question, evidence: Iterable[str], hunks: Sequence[Hunk]) -> list[Link]:
    """One for each hunk. Cited and quoted lines go before those that only share a name."""
    said = " ".join(doubt.recorded for doubt in question.doubts)
    lines = [line for hunk in hunks for line in hunk.lines]
    inside = [line for hunk in hunks for line in _inside(hunk, question.code)]
    quotes = {_bare(a or b).removesuffix("...").rstrip("…") for a, b in _QUOTED.findall(said)}
    names = {*_NAME.findall(said), *question.state}

    def quoted(among: Iterable[Line]) -> list[Line]:
        return [x for x in among if any(quote in _bare(x.text) for quote in quotes if quote)]

    exact = [
        *_cited(evidence, lines),
        *(quoted(inside) or quoted(x for x in lines if x.is_changed)),
    ]
    named = [x for x in lines if x.is_changed and names & set(re.findall(r"\w+", x.text))]
    if question.topic.id in ("generated", "table"):
        exact += named
    elif question.topic.id == "pinned":
        exact += (line for line in lines if line.is_changed and "__module_get(" in line.text)
    chosen = set(exact or [line for line in inside if line.is_changed] or named)
    links = [_link(hunk, own) for hunk in hunks if (own := [x for x in hunk.lines if x in chosen])]
    return links if len(links) <= _MAX_LINKS else []


def cited_outside(evidence: Iterable[str], hunks: Sequence[Hunk]) -> list[str]:
    """As FILE:LINE, since there is nothing to link to."""
    lines = [line for hunk in hunks for line in hunk.lines]
    unseen = (said for said in evidence if not any(_cited([said], lines)))
    return list(dict.fromkeys(found[0] for said in unseen for found in _CITED.finditer(said)))


def _bare(code: str) -> str:
    return "".join(code.split())


def _cited(evidence: Iterable[str], lines: Sequence[Line]) -> Iterator[Line]:
    for said in evidence:
        is_old = _OF_OLD_CODE.search(said)
        for file, number in _CITED.findall(said):
            place = (file, int(number))
            yield from (x for x in lines if (x.file, x.old if is_old else x.new) == place)


def _inside(hunk: Hunk, definitions: Sequence[str]) -> Iterator[Line]:
    head = hunk.label
    for line in hunk.lines:
        head = line.text if _DEFINES.match(line.text) else head
        if any(re.search(rf"\b{re.escape(name)}\b", head) for name in definitions):
            yield line


def _link(hunk: Hunk, lines: Sequence[Line]) -> Link:
    numbers = [line.new for line in lines if line.new] or [line.number for line in lines]
    span = "-".join(map(str, dict.fromkeys((numbers[0], numbers[-1]))))
    return Link(f"{hunk.file.rpartition('/')[2]}:{span}", anchor_of(hunk.title), lines[0].anchor)
