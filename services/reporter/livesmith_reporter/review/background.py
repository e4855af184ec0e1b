"""The start of a review: the bug, why the fix waits, what the rewrite does, and what ran."""

import re
from collections.abc import Iterator, Sequence

from livesmith_contracts import layout
from livesmith_contracts.advice import Rewrite
from livesmith_contracts.api import ArtifactKind as Kind
from livesmith_contracts.case import Case
from livesmith_contracts.caveats import never_ran
from livesmith_contracts.exercise import LineState
from livesmith_contracts.resolution import CVSS_FLOORS, CveMetadata
from livesmith_reporter import exercise_page
from livesmith_reporter.report import Documents, title_of
from livesmith_reporter.review.document import (
    Block,
    Bullets,
    FileLink,
    Link,
    Paragraph,
    Section,
    Table,
    Verbatim,
    anchor_of,
    present,
)
from livesmith_reporter.review.hunks import Hunk, differences
from livesmith_reporter.review.listings import COMPARISON
from livesmith_reporter.review.wording import OBSTACLES, STRATEGIES, plain
from livesmith_reporter.rounds import Rewriting, failure_of
from livesmith_runtime.text import first_few

_PREAMBLE = "In the Linux kernel, the following vulnerability has been resolved:"
_MAX_DESCRIPTION = 60  # lines. Some hold pages of stack traces.
_BASES = {
    "api_history": "The kernel's API history",
    "fix_context": "The lines around the hunk",
    "declaration": "Its declaration",
    "memory": "An earlier case",
    "guess": "A guess",
}


def the_bug(documents: Documents, upstream: bytes) -> Section:
    metadata = documents.resolution.metadata if documents.resolution else None
    title = title_of(documents.resolution) or ""
    told = (metadata and metadata.description) or _commit_message(upstream)
    told = told.strip().removeprefix(_PREAMBLE).strip().removeprefix(title).strip()
    lines = told.expandtabs(4).split("\n") if told else []
    more = len(lines) - _MAX_DESCRIPTION
    units = documents.units.units if documents.units else ()
    changed = list(dict.fromkeys(unit.name for unit in units if unit.name))
    files = list(dict.fromkeys(unit.file for unit in units))
    unknown = "livesmith had no CVE record and no commit message that describes this bug."
    return Section(
        "The bug",
        present(
            Paragraph(lead=title),
            Paragraph(_severity(metadata), "Severity:"),
            Verbatim(lines[:_MAX_DESCRIPTION]),
            Paragraph(f"The description has {more} more lines.") if more > 0 else None,
            None if title or lines else Paragraph(unknown),
            Paragraph(f"The fix changes {first_few(changed, 8)}, in {first_few(files, 4)}.")
            if changed
            else None,
        ),
    )


def _commit_message(patch: bytes) -> str:
    """What stands between a mail's header and its trailers or its diff."""
    head = re.split(r"(?m)^(?:---|diff |[\w-]+-by: )", patch.decode(errors="replace"))[0]
    return head.partition("\n\n")[2] if head.startswith(("From", "commit ")) else head


def _severity(metadata: CveMetadata | None) -> str:
    if metadata is None or metadata.score is None:
        return "unknown. No record that livesmith read gives a CVSS score."
    rating = next((name for name, least in CVSS_FLOORS.items() if metadata.score >= least), "none")
    score = f" (CVSS {metadata.score})" if metadata.score == metadata.cvss_score else ""
    return f"{rating.lower()}{score}."


def _in_force(case: Case, documents: Documents) -> list[Rewriting]:
    first = len(case.attempts) - len(case.rewrites_in_force) + 1
    return [each for each in documents.rounds if each.rewrite and each.attempt >= first]


def why_it_waits(case: Case, documents: Documents) -> Section:
    if not (case.is_rewritten or case.replaced_fix):
        why = (
            "But the patch may not be the whole fix."
            if case.source_doubts
            else "But the kernel behaves differently under it, in a way that may be a fault."
            if case.vm_doubts
            else "But a livepatch is switched in while the kernel runs, and livesmith's audit of "
            "the compiled code found a risk in that, which a rebooted kernel would not have."
        )
        said = f"The fix was built as it is, with no change. {why}"
        return Section("Why it needs a review", [Paragraph(said)])
    failures = [each.failure for each in documents.rounds if each.rewrite and each.failure]
    if case.replaced_fix:
        tried = next(each for each in case.earlier if each.original_patch == case.replaced_fix)
        first = failure_of(tried.attempts[0]) if tried.attempts else None
        last = tried.outcome.failure if tried.outcome else None
        failures[:0] = filter(None, [first or last])
    said_of = (f"{OBSTACLES.get(f.reason_code, '')} {plain(f.summary)}".strip() for f in failures)
    obstacles = Bullets(list(dict.fromkeys(said_of)))
    return Section("Why the fix could not be built as it is", present(obstacles))


def the_rewrite(case: Case, documents: Documents) -> Section:
    blocks = [block for each in _in_force(case, documents) for block in _round(each)]
    own = Paragraph(
        "livesmith does not know what it is meant to do, and has only compared it with the fix.",
        "A person gave this patch in place of the fix.",
        [Link("Where they differ", anchor_of(COMPARISON))],
    )
    return Section(
        "What the rewrite does instead", present(own if case.replaced_fix else None, *blocks)
    )


def _round(rewriting: Rewriting) -> Iterator[Block]:
    made = rewriting.rewrite
    assert made is not None
    yield Paragraph(STRATEGIES[made.strategy])
    if by_a_model := rewriting.plan.source == "llm":
        said = "Its reasons, and what it says of each hunk, are the model's words, and not proven."
        yield Paragraph(said, "A model wrote this plan.", warns=True)
    edits = (
        f"{edit.function or edit.file.rpartition('/')[2]}: {plain(edit.description)}"
        for edit in made.edits
    )
    yield Bullets(list(dict.fromkeys(edits)))
    yield Table(
        ("The fix has", "The rewrite has", "Going by"),
        [
            (
                f"`{rule.upstream}`",
                f"`{rule.target}`",
                plain(f"{_BASES[rule.basis]}. {rule.evidence}"),
            )
            for rule in made.substitutions
        ],
    )
    if made.reasons:
        whose = "In the model's words" if by_a_model else "Why livesmith's rule takes that as sound"
        yield Paragraph(f"{whose}, unchecked:")
        yield Bullets([reason if by_a_model else plain(reason) for reason in made.reasons])
    yield _hunk_marks(made)
    if made.proven:
        against = (
            "the fix" if made.replaces_earlier or rewriting.attempt == 2 else "the step before"
        )
        yield Paragraph(f"Comparing the source of this step with {against} showed:")
        yield Bullets([plain(fact) for fact in made.proven])


def _hunk_marks(made: Rewrite) -> Table:
    return Table(
        ("Hunk of the fix", "File", "The model marks it", "In the model's words, unchecked"),
        [
            (
                str(h.hunk),
                h.file + (f", here {h.moved_to}" if h.moved_to else ""),
                h.status,
                h.reason,
            )
            for h in made.hunks
        ],
    )


def _of_the_fix_itself(fix: Sequence[Hunk], built: Sequence[Hunk]) -> Paragraph | None:
    """Generated callbacks run at every loading, and would make the fix look tested."""
    own = {line for _, lines in differences(fix, built) for line in lines}
    marks = [(x in own, x.mark.state) for hunk in built for x in hunk.lines if x.mark]
    if (True, LineState.RAN) not in marks:
        return None
    shared = [state for is_own, state in marks if not is_own and state is not LineState.NO_CODE]
    return Paragraph(
        f"That counts lines which only the rewrite has. Of the {len(shared)} lines with code that "
        f"it shares with the fix, {shared.count(LineState.RAN)} ran."
    )


def in_the_vm(case: Case, fix: Sequence[Hunk], built: Sequence[Hunk]) -> Section:
    seen, exercise, module = case.verification, case.exercise, case.candidate
    assert seen is not None and module is not None
    ended = "disabled, but could not be removed" if module.pinned else "unloaded again"
    replaces = "".join(
        f" In {name}, it replaces {', '.join(functions)}."
        for name in module.objects
        if (functions := [each.name for each in module.functions if each.object == name])
    )
    checked = (
        "A test for this bug saw it go away with the module, and come back without."
        if seen.level == 4
        else "No test showed that the bug is gone."
    )
    differing = (
        block
        for run in exercise_page.differing(exercise)
        for block in (
            Paragraph(
                exercise_page.sentence(run),
                f"The workload {run.name} {exercise_page.RESULTS[run.result]}.",
                warns=True,
            ),
            Verbatim(exercise_page.output_diff(run), is_diff=True),
        )
    )
    workloads = [
        (
            run.name,
            exercise_page.RESULTS[run.result],
            "" if run.result == "different" else run.detail,
        )
        for run in (exercise.workloads if exercise else ())
    ]
    record = FileLink("verification.json", f"../{layout.CANDIDATE_VERIFICATION}", Kind.VERIFICATION)
    return Section(
        "What ran in the VM",
        present(
            Paragraph(lead=never_ran(exercise) or "", warns=True),
            *differing,
            Paragraph(plain(exercise.headline)) if exercise else None,
            _of_the_fix_itself(fix, built),
            Paragraph(
                plain(f"The module was loaded and {ended}.{replaces} {checked}"), links=[record]
            ),
            Table(("Workload (a test program)", "Result", "Detail"), workloads),
        ),
    )
