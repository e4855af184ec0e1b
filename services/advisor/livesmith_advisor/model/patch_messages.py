"""What the model is told in the patch job. Source goes as plain text, so that it can be copied."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from livesmith_advisor.model.dossier import Dossier, shown_evidence
from livesmith_contracts.advice import Briefing, Excerpt, HunkFit, LookupAnswers
from livesmith_contracts.analysis import ChangeUnit, HunkState
from livesmith_contracts.prerequisites import Prerequisites
from livesmith_kernel.patch import hunk_diff, parse
from livesmith_runtime.text import first_few

MAX_SOURCE_CHARACTERS = 40_000
_MAX_MESSAGE, _MAX_PATCH, _MAX_UNCOMPILED = 8000, 30_000, 4000
_MAX_EVIDENCE, _MAX_EVIDENCE_CHARACTERS = 3, 1500
_COMMIT = re.compile(r"^From [0-9a-f]{40} .*\n", re.MULTILINE)
_DIFF = re.compile(r"^(---$|--- |diff )", re.MULTILINE)
_NAMES_A_PERSON = re.compile(r"^(From|Date|Cc|[\w-]+-by): .*\n", re.MULTILINE | re.IGNORECASE)
_STATES = {
    HunkState.APPLIES: "applies",
    HunkState.ALREADY_APPLIED: "is already applied",
    HunkState.MISMATCH: "DOES NOT APPLY",
    HunkState.AMBIGUOUS: "DOES NOT APPLY: it matches in several places",
    HunkState.FILE_MISSING: "DOES NOT APPLY: the target has no such file",
}


@dataclass(frozen=True)
class FixHunk:
    number: int
    path: str
    diff: str
    fit: HunkFit


@dataclass(frozen=True)
class FailedPatch:
    """What is known of the last attempt beyond its failure and its log."""

    # Empty for the fix as it stands, and for the model's own patch.
    diff: str = ""
    is_the_models: bool = False
    doubts: Sequence[str] | None = None  # the checker's, if it is a rewrite
    findings: Sequence[str] = ()  # the audit's, or the VM's
    refusals: Sequence[str] = ()  # of the rules' plans


def hunks_of(fix: str, first: Briefing) -> list[FixHunk]:
    """Empty with a briefing of release 0.1.0, which does not say how they fit."""
    hunks = ((patch.path, hunk) for patch in parse(fix) for hunk in patch.hunks)
    return [
        FixHunk(number, path, hunk_diff(path, hunk).split("\n", 2)[2], fit)
        for number, ((path, hunk), fit) in enumerate(zip(hunks, first.hunks, strict=False), 1)
    ]


def the_task(
    dossier: Dossier,
    fix: str,
    hunks: Sequence[FixHunk],
    excerpts: Sequence[Excerpt],
    at_fault: Sequence[ChangeUnit],
) -> Iterator[str]:
    yield f"# The fix for {dossier.cve_id}\n\nThe target is Linux {dossier.kernel}."
    messages = (_DIFF.split(commit, maxsplit=1)[0] for commit in _COMMIT.split(fix))
    message = _NAMES_A_PERSON.sub("", "\n".join(messages)).strip()
    if message or dossier.intent:
        yield fenced(message or dossier.intent, _MAX_MESSAGE)
    for hunk in (hunk for hunk in hunks if hunk.fit.is_needed):
        yield f"## Hunk {hunk.number}, {hunk.path}: {_STATES[hunk.fit.state]}"
        yield fenced(hunk.diff)
    if unneeded := [f"{hunk.path}\n{hunk.diff}" for hunk in hunks if not hunk.fit.is_needed]:
        yield "## In files that the target does not compile. Leave these out."
        yield fenced("".join(unneeded), _MAX_UNCOMPILED)
    yield "# The unpatched target"
    yield from _source(excerpts, at_fault)
    # The model reads the source for itself.
    notes = [item for item in shown_evidence(dossier.evidence) if item["source_type"] != "source"]
    for item in notes[:_MAX_EVIDENCE]:
        yield "# A document or an earlier case that may bear on it"
        yield fenced(f"{item['evidence_path']}\n{item['text']}", _MAX_EVIDENCE_CHARACTERS)


def _source(excerpts: Sequence[Excerpt], at_fault: Sequence[ChangeUnit]) -> Iterator[str]:
    wanted = {(unit.file, unit.name) for unit in at_fault}
    room, left_out = MAX_SOURCE_CHARACTERS, []
    for excerpt in sorted(dict.fromkeys(excerpts), key=lambda e: (e.file, e.name) not in wanted):
        if len(excerpt.text) > room:
            left_out.append(excerpt.name)
            continue
        room -= len(excerpt.text)
        yield f"## {excerpt.file}, from line {excerpt.first_line}"
        yield fenced(excerpt.text)
    missing = sorted({u.name for u in at_fault if u.function} - {e.name for e in excerpts})
    if missing or left_out:
        yield "These are not shown, since they are long or not where the fix has them:"
        yield fenced(first_few([*missing, *left_out], 40))


def the_prerequisites(known: Prerequisites) -> Iterator[str]:
    if known.found:
        yield "# Definitions that the fix uses, from its own kernel. The target may have them too."
        texts = (f"// {entry.file}\n{entry.text.rstrip()}\n" for entry in known.found)
        yield fenced("\n".join(texts), _MAX_MESSAGE)


def the_failure(dossier: Dossier, patch: FailedPatch) -> Iterator[str]:
    failure = dossier.failure
    rewrite = "your patch" if patch.is_the_models else "a rewrite by the rules"
    what = "the fix as it stands" if patch.doubts is None else rewrite
    yield (
        f"# Attempt {dossier.attempt}, {what}, failed at the step {failure.stage} "
        f"({failure.reason_code})"
    )
    yield fenced(dossier.plain(failure.summary))
    parts = {
        "Its patch": [patch.diff] if patch.diff else [],
        "The checker's answer to it": (
            []
            if patch.doubts is None
            else ["unproven" if patch.doubts else "proven", *patch.doubts]
        ),
        # That of the step `apply` only says again which hunks fit.
        "From its log": dossier.log_excerpt() if failure.stage != "apply" else [],
        "What the audit or the VM found": [dossier.plain(line) for line in patch.findings],
        "Why the rules have no rewrite": [*map(dossier.plain, dict.fromkeys(patch.refusals))],
    }
    for title, lines in parts.items():
        if lines:
            yield f"## {title}"
            yield fenced("\n".join(lines), _MAX_PATCH)


def the_answers(found: LookupAnswers) -> Iterator[str]:
    for number, answer in enumerate(found.answers, 1):
        yield f"{number}. {answer.summary}"
        if answer.text:
            yield fenced(answer.text)


def the_refusal(reason: str) -> Iterator[str]:
    yield "That was refused, and spent no attempt."
    yield fenced(reason)


def the_rejected_claim(reason: str) -> Iterator[str]:
    yield "# A person has rejected a claim that the target is not affected"
    yield fenced(reason)


def fenced(text: str, limit: int | None = None) -> str:
    """No text can close its own fence."""
    note = f"\nOnly its first {limit} characters are shown." if limit and len(text) > limit else ""
    text = text[:limit].removesuffix("\n")
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall(r"`*", text)))
    return f"{fence}\n{text}\n{fence}{note}"
