"""A review as Markdown. The web page's template `review.html` shows the same blocks."""

from collections.abc import Sequence

from livesmith_reporter import markup
from livesmith_reporter.markup import paragraphs, prose, text
from livesmith_reporter.review import document as doc
from livesmith_reporter.review.hunks import Line


def as_markdown(review: doc.Section) -> bytes:
    return "\n".join(_lines(review, 1)).encode() + b"\n"


def _lines(block: doc.Block, depth: int) -> list[str]:
    match block:
        case doc.Section():
            inner = (_lines(each, depth + 1) for each in block.blocks)
            return paragraphs([f"{'#' * depth} {prose(block.title)}"], *inner)
        case doc.Paragraph():
            lead = f"**{prose(block.lead)}**" if block.lead else ""
            links = ", ".join(map(_link, block.links))
            return [" ".join(filter(None, (lead, prose(block.text), links)))]
        case doc.Bullets():
            return markup.bullets(block.items)
        case doc.Table():
            return markup.table(block.headers, block.rows)
        case doc.Verbatim():
            return markup.block(block.lines)
        case doc.Listing():
            return markup.block(_numbered(block.lines))
        case doc.Comparison():
            sides = (("fix", block.fix), ("rewrite", block.rewrite))
            return markup.block(
                f"{side:<7} {line.number:>5} | {line.text}" for side, own in sides for line in own
            )
        case doc.VerdictForm():
            return paragraphs(markup.block(block.commands), [block.ELSEWHERE])


def _link(link: doc.Link | doc.FileLink) -> str:
    to = f"#{link.section}" if isinstance(link, doc.Link) else link.path
    return f"[{text(link.words)}]({to})"


def _numbered(lines: Sequence[Line]) -> list[str]:
    """All that livesmith says stands left of the bar, where no text of the patch can."""
    width = max((len(line.mark.words) for line in lines if line.mark), default=0)
    rows = []
    for line in lines:
        seen = f"{line.mark.words if line.mark else '':<{width}}"
        rows.append(f"{seen} {line.number:>5} | {line.text}".rstrip())
        if line.mark and line.mark.check:
            rows.append(f"  ^ {line.mark.check}")
    return rows
