"""The parts of a review. All of their text is plain, with `backticks` around code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from livesmith_contracts.api import ArtifactKind
from livesmith_reporter.review.hunks import Line


@dataclass(frozen=True)
class Link:
    """To a section, or to a line in it where the format allows."""

    words: str
    section: str
    line: str | None = None


@dataclass(frozen=True)
class FileLink:
    words: str
    path: str  # from the document's own folder
    kind: ArtifactKind
    attempt: int = 0


@dataclass(frozen=True)
class Paragraph:
    text: str = ""
    lead: str = ""  # in bold, before the text
    links: Sequence[Link | FileLink] = ()
    warns: bool = False
    # Its text is livesmith's own, and suggests commands.
    has_commands: bool = False


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Verbatim:
    lines: Sequence[str]
    is_diff: bool = False


@dataclass(frozen=True)
class Listing:
    lines: Sequence[Line]
    anchored: bool = False  # links may lead to its lines


@dataclass(frozen=True)
class Comparison:
    """Changed lines that only the fix has, beside those that only the rewrite has."""

    fix: Sequence[Line]
    rewrite: Sequence[Line]


@dataclass(frozen=True)
class VerdictForm:
    """A form on the web page, and commands anywhere else."""

    ELSEWHERE = (
        "If livesmith runs on another machine, add `--server URL`, and put a token with the role "
        "`approve` in LIVESMITH_TOKEN."
    )

    run_id: str
    cve_id: str
    digest: str
    verbs: Sequence[Literal["approve", "reject"]]

    @property
    def commands(self) -> list[str]:
        names = f"{self.run_id} {self.cve_id} --digest {self.digest}"
        return [f"livesmith {verb} {names} --reason WHY" for verb in self.verbs]


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence["Block"]
    tone: str = ""
    # For look-up: the web page shows only its title at first.
    folded: bool = False

    @property
    def anchor(self) -> str:
        return anchor_of(self.title)


Block = Paragraph | Bullets | Table | Verbatim | Listing | Comparison | VerdictForm | Section


def anchor_of(title: str) -> str:
    """As Markdown viewers make it of a heading."""
    return "".join(c for c in title.lower().replace(" ", "-") if c.isalnum() or c in "-_")


def present(*blocks: Block | None) -> list[Block]:
    """Without those that hold nothing."""
    return [block for block in blocks if block and not _is_empty(block)]


def _is_empty(block: Block) -> bool:
    match block:
        case Bullets(items=held) | Table(rows=held) | Verbatim(lines=held) | Section(blocks=held):
            return not held
        case Paragraph():
            return not (block.text or block.lead or block.links)
    return False
