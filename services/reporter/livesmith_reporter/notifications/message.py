"""One message for any number of notices."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from livesmith_reporter.notifications.notices import Notice
from livesmith_reporter.notifications.settings import Topic
from livesmith_runtime.text import one_line

# Discord takes 2,000 characters with the title, which is the least among the usual chats.
MAX_BODY = 1700
_MAX_DETAIL = 300
URGENT = (Topic.RING, Topic.FIX_CHANGED, Topic.WITHDRAWAL, Topic.BUNDLE, Topic.WATCH)
_COUNTED = {
    Topic.RING: ("ring stopped or resumed", "rings stopped or resumed"),
    Topic.FIX_CHANGED: ("shipped fix changed upstream", "shipped fixes changed upstream"),
    Topic.WITHDRAWAL: ("withdrawal", "withdrawals"),
    Topic.BUNDLE: ("bundle held up", "bundles held up"),
    Topic.WATCH: ("problem of the watch", "problems of the watch"),
    Topic.UNPATCHED: ("CVE without a livepatch", "CVEs without a livepatch"),
    Topic.LEFT_OUT: ("fix left out", "fixes left out"),
    Topic.REVIEW: ("fix to review", "fixes to review"),
    Topic.RELEASE: ("release", "releases"),
}
# Chats find mentions, links and markup even in what is sent as plain text, each by its own rules.
# So these become their full-width forms. An underscore does only where it could end an emphasis.
_ACTIVE = re.compile(r"[@<>\[\]{}`*~|\\#&$]|_(?![^\W_])(?!_*[^\W_])|:(?=//)|(?<=\bwww)\.", re.I)
_FULL_WIDTH = 0xFEE0


@dataclass(frozen=True)
class Message:
    title: str
    body: str
    level: Literal["info", "warning", "failure"] = "info"


def inert(text: str) -> str:
    return _ACTIVE.sub(lambda m: chr(ord(m[0]) + _FULL_WIDTH), one_line(text, _MAX_DETAIL))


def compose(notices: Sequence[Notice], link: str | None) -> Message:
    """The title is of our own words alone, since it becomes a mail's header."""
    order = list(Topic)
    notices = sorted(notices, key=lambda notice: (order.index(notice.topic), -(notice.score or 0)))
    title = f"livesmith: {notices[0].headline if len(notices) == 1 else _counts(notices)}"
    topics = {notice.topic for notice in notices}
    paragraphs: list[str] = []
    for shown, notice in enumerate(notices):
        lines = (notice.headline, inert(notice.detail), notice.next_step)
        page = f"{link}{notice.page}" if link and notice.page else ""
        paragraph = "\n".join(filter(None, (*lines, page)))
        room = MAX_BODY - len(_counts(notices)) - 80
        if paragraphs and len("\n\n".join((*paragraphs, paragraph))) > room:
            paragraphs.append(f"And {_counts(notices[shown:])}. See: livesmith status")
            break
        paragraphs.append(paragraph)
    return Message(
        one_line(title, 200),
        "\n\n".join(paragraphs),
        "failure" if topics & {*URGENT} else "info" if topics == {Topic.RELEASE} else "warning",
    )


def _counts(notices: Sequence[Notice]) -> str:
    counts = Counter(notice.topic for notice in notices)
    return ", ".join(f"{n} {_COUNTED[topic][n > 1]}" for topic, n in counts.items())
