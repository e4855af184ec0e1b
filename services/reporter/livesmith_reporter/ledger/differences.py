"""Sets an archive's events against a manifest's, and names each one that differs. Pure."""

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Literal

from livesmith_contracts.base import Model
from livesmith_reporter.ledger.contents import EventEntry

Kind = Literal["altered", "removed", "added", "reordered", "rechained", "damaged"]


class Finding(Model):
    kind: Kind
    what: Literal["event", "case", "blob", "line", "manifest"]
    detail: str
    # An event is named as the manifest has it, unless it was added.
    sequence: int | None = None
    event_id: str | None = None
    subject: str | None = None
    case: str | None = None
    blob: str | None = None


def case_of(subject: str) -> str | None:
    return subject.rpartition(".")[2] if ".case." in subject else None


def about(entry: EventEntry, kind: Kind, detail: str) -> Finding:
    case = case_of(entry.subject)
    return Finding(
        kind=kind,
        what="event",
        detail=f"Event {entry.sequence} ({entry.type or 'unreadable'} of {case or 'the run'}) "
        + detail,
        sequence=entry.sequence,
        event_id=entry.id,
        subject=entry.subject,
        case=case,
    )


# From the surest likeness to the least: a forger may change an id, or a position, or both.
_KEYS: tuple[Callable[[EventEntry], Hashable], ...] = (
    lambda entry: entry,
    lambda entry: (entry.subject, entry.content_sha256),
    lambda entry: entry.id,
    lambda entry: (entry.subject, entry.sequence),
)


def compare(kept: Sequence[EventEntry], found: Sequence[EventEntry]) -> list[Finding]:
    pairs = _pairs(kept, found)
    paired = set(pairs.values())
    findings = [
        *_unpaired([e for n, e in enumerate(kept) if n not in paired], kept, "removed"),
        *_unpaired([e for n, e in enumerate(found) if n not in pairs], found, "added"),
    ]
    places = sorted(pairs)
    in_order = _longest_rise([pairs[place] for place in places])
    followers: dict[str, list[EventEntry]] = defaultdict(list)
    for place in places:
        was, now = kept[pairs[place]], found[place]
        is_altered = (was.subject, was.content_sha256) != (now.subject, now.content_sha256)
        if is_altered:
            findings.append(about(was, "altered", "was altered."))
        if pairs[place] not in in_order:
            where = f"place {pairs[place] + 1} to place {place + 1}"
            findings.append(about(was, "reordered", f"was moved from {where} of the archive."))
        elif not is_altered and was != now:
            followers[was.subject].append(was)
    findings.sort(key=lambda finding: finding.sequence or 0)
    for first, *rest in followers.values():
        more = f", and so have {len(rest)} later events of that chain" if rest else ""
        detail = f"has its content, but another link or position{more}."
        findings.append(about(first, "rechained", detail))
    return findings


def _pairs(kept: Sequence[EventEntry], found: Sequence[EventEntry]) -> dict[int, int]:
    """For each event of the archive that has one, its counterpart in the manifest."""
    pairs: dict[int, int] = {}
    for key in _KEYS:
        free: dict[Hashable, deque[int]] = defaultdict(deque)
        taken = set(pairs.values())
        for index, entry in enumerate(kept):
            if index not in taken and key(entry) is not None:
                free[key(entry)].append(index)
        for place, entry in enumerate(found):
            if place not in pairs and (alike := free.get(key(entry))):
                pairs[place] = alike.popleft()
    return pairs


def _unpaired(odd: list[EventEntry], among: Sequence[EventEntry], kind: Kind) -> Iterator[Finding]:
    """A case with none of its events on the other side is named once."""
    totals, counts = (Counter(entry.subject for entry in side) for side in (among, odd))
    named = set()
    for entry in odd:
        subject, case = entry.subject, case_of(entry.subject)
        if not case or counts[subject] < totals[subject]:
            yield about(entry, kind, f"was {kind}.")
        elif subject not in named:
            named.add(subject)
            detail = f"The case {case} was {kind}, with its {counts[subject]} events."
            yield Finding(kind=kind, what="case", detail=detail, subject=subject, case=case)


def _longest_rise(values: Sequence[int]) -> set[int]:
    """The most of them that are in order. The others are the fewest that can have been moved."""
    ends: list[int] = []
    before: dict[int, int | None] = {}
    for value in values:
        length = bisect_left(ends, value)
        before[value] = ends[length - 1] if length else None
        ends[length : length + 1] = [value]
    rise, last = set(), ends[-1] if ends else None
    while last is not None:
        rise.add(last)
        last = before[last]
    return rise
