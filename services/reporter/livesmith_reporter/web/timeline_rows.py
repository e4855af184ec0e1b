"""A case's timeline as its page has it: events under the generation and attempt they belong to."""

from collections.abc import Iterator
from dataclasses import dataclass

from livesmith_contracts import events as ev
from livesmith_contracts.history import History
from livesmith_reporter.timeline import CaseStory, Moment, turns
from livesmith_reporter.web import terms


@dataclass(frozen=True)
class Span:
    """A moment, with its place on the timeline in percent."""

    moment: Moment
    name: str
    # Of the generation or the attempt that it begins.
    heading: str | None
    start: float
    waited: float
    took: float


def spans(history: History, story: CaseStory) -> list[Span]:
    """End to end, so that the days before a review do not squeeze the steps out of sight."""
    merged: list[tuple[Moment, str, str | None]] = []
    for moment, (name, heading) in zip(story.moments, _labels(history), strict=True):
        if merged and merged[-1][0].type == "StepStarted" and moment.took_seconds is not None:
            moment = moment.model_copy(update={"waited_seconds": merged.pop()[0].waited_seconds})
        merged.append((moment, name, heading))
    lengths = [(moment.waited_seconds or 0, moment.took_seconds or 0) for moment, *_ in merged]
    scale = 100 / (sum(map(sum, lengths)) or 1)
    found, start = [], 0.0
    for row, (waited, took) in zip(merged, lengths, strict=True):
        found.append(Span(*row, start * scale, waited * scale, took * scale))
        start += waited + took
    return found


def _labels(history: History) -> Iterator[tuple[str, str | None]]:
    """An attempt begins once it has a patch, so a rewrite that was refused begins none."""
    has_several = history.case is not None and history.case.generation > 1
    for _, event, before, after in turns(history):
        fact, heading = event.data, None
        if before and after.generation > before.generation:
            cause = "a retry" if isinstance(fact, ev.CaseRetried) else "a verdict"
            heading = f"Generation {after.generation}, opened by {cause}"
        elif before and len(after.attempts) > len(before.attempts):
            heading = f"Attempt {len(after.attempts)}"
            heading += f" of generation {after.generation}" * has_several
        if isinstance(fact, ev.ApplyFailed):
            yield terms.not_built(fact.finding), heading
        else:
            yield terms.EVENTS.get(fact.type, terms.words(fact.type)), heading
