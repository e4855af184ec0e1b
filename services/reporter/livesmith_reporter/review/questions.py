"""A case's doubts as questions. Each doubt is in exactly one, and none lowers another's risk."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from livesmith_contracts.case import Case
from livesmith_reporter.review.topics import (
    UNKNOWN,
    Doubt,
    Origin,
    Risk,
    Topic,
    as_code,
    classified,
    topics,
)

_MAX_NAMES = 4  # in a question. Its doubts have the rest.


@dataclass
class Question:
    topic: Topic
    doubts: list[Doubt]

    @property
    def code(self) -> list[str]:
        return list(dict.fromkeys(name for doubt in self.doubts for name in doubt.code))

    @property
    def state(self) -> list[str]:
        own = (doubt for doubt in self.doubts if doubt.topic is self.topic)
        return list(dict.fromkeys(name for doubt in own for name in doubt.state))

    def __str__(self) -> str:
        code, state = _joined(self.code) or "the changed code", _joined(self.state) or "its state"
        return self.topic.ask.format(code=code, what=state)


def _joined(names: Sequence[str]) -> str:
    names = [as_code(name) for name in names]
    if len(names) > _MAX_NAMES:
        names = [*names[: _MAX_NAMES - 1], f"{len(names) - _MAX_NAMES + 1} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def questions_of(case: Case) -> list[Question]:
    def origin(doubt: str) -> Origin:
        return "vm" if doubt in case.vm_doubts else "source" if doubt in of_source else "analysis"

    of_source = case.source_doubts
    return merged(classified(doubt, origin(doubt)) for doubt in case.doubts)


def merged(doubts: Iterable[Doubt]) -> list[Question]:
    """The worst first."""
    found: list[Question] = []
    for doubt in sorted(doubts, key=lambda doubt: _rank(doubt.topic)):
        if question := next((each for each in found if _belongs(doubt, each)), None):
            question.doubts.append(doubt)
        else:
            found.append(Question(doubt.topic, [doubt]))
    return found


def _rank(topic: Topic) -> tuple[int, int]:
    return list(Risk).index(topic.risk), -1 if topic is UNKNOWN else topics().index(topic)


def _belongs(doubt: Doubt, question: Question) -> bool:
    if question.topic.id in doubt.topic.part_of:
        return bool(doubt.code) and set(doubt.code) <= set(question.code)
    names = {*question.code, *question.state}
    is_related = not doubt.topic.apart or not names.isdisjoint((*doubt.code, *doubt.state))
    return question.topic is doubt.topic and is_related
