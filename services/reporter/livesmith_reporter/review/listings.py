"""The code in a review: the patch that was built, the fix, and where they differ."""

import re
from collections.abc import Iterator, Sequence

from livesmith_contracts import layout
from livesmith_contracts.advice import COPY_PREFIX
from livesmith_contracts.api import ArtifactKind as Kind
from livesmith_contracts.case import Case
from livesmith_reporter import exercise_page
from livesmith_reporter.report import Documents
from livesmith_reporter.review.document import (
    Block,
    Comparison,
    FileLink,
    Link,
    Listing,
    Paragraph,
    Section,
    Table,
    anchor_of,
    present,
)
from livesmith_reporter.review.hunks import Hunk, Line, differences
from livesmith_reporter.review.questions import Question
from livesmith_reporter.review.wording import purpose_of
from livesmith_runtime.text import printable

PATCH = "The patch that was built"
COMPARISON = "Where the rewrite differs from the fix"
SOURCE = "The code in this kernel, unpatched"
MAX_LINES = 3000  # of each patch
# A longer run of new lines is read in the patch, and not shown twice.
_MAX_REPEATED = 12
_CUT = f"Only the first {MAX_LINES:,} lines of a patch are shown. Read the whole file."
_ABOUT_THE_SURROUNDINGS = ("place", "names", "misplaced_exit", "sleeping")


def _shown(hunks: Sequence[Hunk]) -> list[Hunk]:
    kept = ((hunk, [line for line in hunk.lines if line.index <= MAX_LINES]) for hunk in hunks)
    return [Hunk(hunk.number, hunk.file, hunk.label, lines) for hunk, lines in kept if lines]


def _cut(*patches: Sequence[Hunk]) -> Paragraph | None:
    is_cut = any(line.index > MAX_LINES for each in patches for h in each for line in h.lines)
    return Paragraph(lead=_CUT, warns=True) if is_cut else None


def _hunk(hunk: Hunk, *, anchored: bool = False) -> list[Block]:
    below = f", in or below `{hunk.label}`" if hunk.label else ""
    return [Paragraph(f"{hunk.file}{below}"), Listing(hunk.lines, anchored)]


def the_patch(case: Case, hunks: Sequence[Hunk]) -> Section:
    added = " ".join(line.text for hunk in hunks for line in hunk.lines if line.old is None)
    purposes: dict[str, list[str]] = {}
    for name in dict.fromkeys(re.findall(rf"\b{COPY_PREFIX}\w+", added)):
        if purpose := purpose_of(name):
            purposes.setdefault(purpose, []).append(f"`{name}`")
    said = "The numbers are those of the patched file, and of the unpatched one for a removed line."
    ran = f" {exercise_page.counted(case.exercise)}" if case.exercise else ""
    file = FileLink(
        "candidate.patch", f"../{layout.CANDIDATE_PATCH}", Kind.PATCH, len(case.attempts)
    )
    return Section(
        PATCH,
        present(
            Paragraph(said + ran, links=[file]),
            _cut(hunks),
            Table(
                ("Helper code", "What it is meant to do"),
                [(", ".join(names), purpose) for purpose, names in purposes.items()],
            ),
            *(Section(hunk.title, _hunk(hunk, anchored=True)) for hunk in _shown(hunks)),
        ),
    )


def the_fix(case: Case, hunks: Sequence[Hunk]) -> Section:
    file = FileLink("original.patch", f"../{layout.ORIGINAL_PATCH}", Kind.ORIGINAL_PATCH)
    links = [] if case.replaced_fix else [file]  # which then is the operator's patch
    said = Paragraph("The numbers are those of the kernel that it was written for.", links=links)
    listed = (block for hunk in _shown(hunks) for block in _hunk(hunk))
    return Section("The upstream fix", present(said, _cut(hunks), *listed), folded=True)


def comparison(fix: Sequence[Hunk], built: Sequence[Hunk], documents: Documents) -> Section:
    files = documents.patch_ir.files if documents.patch_ir else ()
    used = {hunk.file for hunk in built}
    left_out = [file.path for file in files if not file.compiled and file.path not in used]
    compiled = [hunk for hunk in _shown(fix) if hunk.file not in left_out]
    blocks = [
        block
        for ours, theirs in differences(compiled, _shown(built))
        for block in _difference(ours, theirs, built)
    ]
    said = (
        "These are the added (+) and removed (-) lines that only one of the two patches has. "
        "All others are the same, though they may stand in other surroundings."
        if blocks
        else "The rewrite adds and removes the same lines as the fix. Only their place or their "
        "surroundings differ."
    )
    omitted = f"This kernel does not compile {', '.join(left_out)}, so that part is left out."
    return Section(
        COMPARISON,
        present(Paragraph(said), _cut(fix, built), Paragraph(omitted * bool(left_out)), *blocks),
    )


def _difference(fix: list[Line], rewrite: list[Line], built: Sequence[Hunk]) -> Iterator[Block]:
    file, links, shown, elided = (rewrite or fix)[0].file, [], [], 0
    for hunk in built:
        if own := [line for line in rewrite if line in hunk.lines]:
            links.append(Link(hunk.title.lower(), anchor_of(hunk.title), own[0].anchor))
            if not fix and len(own) > _MAX_REPEATED and all(line.new for line in own):
                elided += len(own)
            else:
                shown += own
    how = "They differ" if fix and rewrite else f"Only the {'fix' if fix else 'rewrite'} has this"
    yield Paragraph(f"{how} in {file}{':' if links else '.'}", links=links)
    if fix or shown:
        yield Comparison(fix, shown)
    if elided:
        yield Paragraph(f"Read {elided} {'more ' * bool(shown)}added lines in the patch below.")


def unpatched_source(documents: Documents, questions: Sequence[Question]) -> Section:
    """Three lines of context cannot show whether a hunk is in the right place."""
    asked = (each for each in questions if each.topic.id in _ABOUT_THE_SURROUNDINGS)
    names = {name for question in asked for name in question.code}
    blocks: list[Block] = []
    for excerpt in (each for each in documents.excerpts if each.name in names):
        lines = enumerate(excerpt.text.removesuffix("\n").split("\n"), excerpt.first_line)
        listed = [Line(0, excerpt.file, n, n, printable(line.expandtabs(4))) for n, line in lines]
        blocks += [Paragraph(f"{excerpt.name} in {excerpt.file}"), Listing(listed)]
    return Section(SOURCE, blocks, folded=True)
