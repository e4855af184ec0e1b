"""Everything that belongs in a case's folder, as a function of its events and blobs."""

import json

from livesmith_cases.runs import Member, Run
from livesmith_contracts import layout
from livesmith_contracts.advice import Briefing
from livesmith_contracts.analysis import ChangeUnits, PatchIR
from livesmith_contracts.audit import Audit
from livesmith_contracts.base import Blob
from livesmith_contracts.case import Attempt, Case
from livesmith_contracts.events import ApplyFailed, BuildSucceeded
from livesmith_contracts.exercise import LineEvidence
from livesmith_contracts.resolution import Resolution
from livesmith_reporter import advice, report, rounds
from livesmith_reporter.bundle_manifest import bundle_manifest
from livesmith_reporter.exercise_page import exercise_page
from livesmith_reporter.reason_page import reason_page
from livesmith_reporter.review.candidate import candidate_review
from livesmith_reporter.review.claim import claim_review
from livesmith_reporter.review.document import Section
from livesmith_reporter.review.markdown import as_markdown
from livesmith_runtime.blobs import Blobs

Files = dict[str, bytes | Blob]
_RAW_RECORDS = {
    "nvd": "metadata/raw_nvd.json",
    "cve_json": "metadata/raw_cve.json",
    "announcement": "metadata/announcement.mbox",
}


async def generation_files(run: Run, member: Member, case: Case, blobs: Blobs) -> Files:
    """The report comes last, so that whoever finds it also finds all that it cites."""
    resolution = await blobs.get_model(case.resolution, Resolution) if case.resolution else None
    files = _metadata(resolution) if resolution else {}
    if case.original_patch:
        files[layout.ORIGINAL_PATCH] = case.original_patch
    if analysis := case.analysis:
        files[layout.PATCH_IR] = analysis.patch_ir
        files[layout.CHANGE_UNITS] = analysis.change_units
        files[layout.CONTEXT_MATCH] = analysis.context_match
    rewritings = await rounds.read(case, blobs)
    files |= _attempts(case) | _rounds(rewritings) | advice.files(case)
    if case.abandoned and case.abandoned.log:
        files[case.abandoned.failure.evidence[0]] = case.abandoned.log
    lines = await line_evidence(case.attempts[-1], blobs) if case.attempts else None
    if case.exercise and case.patch:
        files[layout.LINE_EVIDENCE_PAGE] = exercise_page(case, await blobs.get(case.patch), lines)
    if module := report.delivered_module(case):
        files[layout.MODULE] = module.blob
        files[f"{layout.MODULE}.sha256"] = f"{module.blob.sha256}  livepatch.ko\n".encode()
        files |= await _bundle(case, blobs)
    files[layout.STATE] = report.state(case).to_json()
    if case.outcome:
        if case.outcome.failure:
            files[layout.FAILURE] = case.outcome.failure.to_json()
        documents = await _documents(case, resolution, rewritings, lines, blobs)
        files |= _candidate(case)
        if review := await _review(case, documents, blobs):
            files[layout.CLAIM_PAGE if case.claim else layout.REVIEW_PAGE] = as_markdown(review)
        files[layout.REPORT] = report.full_report(run, member, case, documents).to_json()
    return files


async def review_of(case: Case, resolution: Resolution | None, blobs: Blobs) -> Section | None:
    """What the folder has as Markdown, for the web page."""
    if not (case.candidate or case.claim):
        return None
    rewritings, lines = (
        await rounds.read(case, blobs),
        await line_evidence(case.attempts[-1], blobs),
    )
    return await _review(case, await _documents(case, resolution, rewritings, lines, blobs), blobs)


async def _review(case: Case, documents: report.Documents, blobs: Blobs) -> Section | None:
    if not (case.candidate and case.patch):
        return claim_review(case) if case.claim else None
    fix = case.replaced_fix or case.original_patch
    upstream = await blobs.get(fix) if fix else b""
    return candidate_review(case, documents, upstream, await blobs.get(case.patch))


async def _documents(
    case: Case,
    resolution: Resolution | None,
    rewritings: tuple[rounds.Rewriting, ...],
    lines: LineEvidence | None,
    blobs: Blobs,
) -> report.Documents:
    analysis, last = case.analysis, case.attempts[-1] if case.attempts else None
    audit = last.build.audit if last and last.build else None
    briefing = last.prepared.briefing if last and case.candidate else None
    return report.Documents(
        resolution,
        await blobs.get_model(analysis.patch_ir, PatchIR) if analysis else None,
        await blobs.get_model(analysis.change_units, ChangeUnits) if analysis else None,
        await blobs.get_model(audit, Audit) if audit else None,
        rewritings,
        lines,
        (await blobs.get_model(briefing, Briefing)).excerpts if briefing else (),
    )


async def line_evidence(attempt: Attempt, blobs: Blobs) -> LineEvidence | None:
    blob = attempt.verify.line_evidence if attempt.verify else None
    return await blobs.get_model(blob, LineEvidence) if blob else None


def _rounds(rewritings: tuple[rounds.Rewriting, ...]) -> Files:
    """The latest round's files also stand at the top of the folder."""
    files: Files = {}
    for rewriting in rewritings:
        own: Files = {
            layout.REWRITE_PLAN: rewriting.plan_blob,
            layout.REWRITE_REASON: reason_page(rewriting),
        }
        if rewriting.failure:
            own[layout.FAILURE] = rewriting.failure.to_json()
        files |= own | {layout.round_file(rewriting.attempt, name): own[name] for name in own}
        files |= {refusal.record.path: refusal.blob for refusal in rewriting.refusals}
    return files


def _candidate(case: Case) -> Files:
    if case.candidate is None:
        return {}
    last = case.attempts[-1]
    assert last.prepared.patch and last.build and last.verify
    audit: Files = {layout.CANDIDATE_AUDIT: last.build.audit} if last.build.audit else {}
    return audit | {
        layout.CANDIDATE_PATCH: last.prepared.patch,
        layout.CANDIDATE_MODULE: case.candidate.blob,
        layout.CANDIDATE_VERIFICATION: last.verify.verification.to_json(),
    }


async def _bundle(case: Case, blobs: Blobs) -> Files:
    build = case.attempts[-1].build
    if not (isinstance(build, BuildSucceeded) and (manifest := await bundle_manifest(case, blobs))):
        return {}
    files: Files = {layout.package(file.name): file.blob for file in build.packages}
    return files | {layout.BUNDLE_MANIFEST: manifest.to_json()}


def _metadata(resolution: Resolution) -> Files:
    def as_json(value: object) -> bytes:
        return json.dumps(value, indent=2, ensure_ascii=False).encode() + b"\n"

    commits = resolution.model_dump(mode="json", include={"selected", "candidates"})
    announcements = [
        source.name
        for source in resolution.sources
        if source.kind == "announcement" and source.blob
    ]
    files: Files = {
        layout.CVE_METADATA: resolution.metadata.to_json(),
        layout.CANDIDATES: as_json(commits),
        "metadata/announce_links.json": as_json(
            {"announcements": announcements, "references": resolution.metadata.references}
        ),
    }
    for source in resolution.sources:
        if source.kind in _RAW_RECORDS and source.blob:
            files.setdefault(_RAW_RECORDS[source.kind], source.blob)
    return files


def _attempts(case: Case) -> Files:
    files: Files = {}
    for attempt in case.attempts:
        n = attempt.index
        if attempt.prepared.patch:
            files[layout.attempt_patch(n)] = attempt.prepared.patch
        if isinstance(attempt.prepared, ApplyFailed):
            files[layout.apply_log(n)] = attempt.prepared.log
        if attempt.build:
            files[layout.build_log(n)] = attempt.build.log
        if attempt.build and attempt.build.audit:
            files[layout.attempt_audit(n)] = attempt.build.audit
            if attempt is case.attempts[-1]:
                files[layout.AUDIT] = attempt.build.audit
        if attempt.verify:
            files[layout.verify_log(n)] = attempt.verify.log
            files[layout.dmesg_log(n)] = attempt.verify.dmesg
            files[layout.VERIFICATION] = attempt.verify.verification.to_json()
        if attempt.verify and attempt.verify.line_evidence:
            files[layout.LINE_EVIDENCE] = attempt.verify.line_evidence
        files[layout.attempt_record(n)] = report.attempt_record(attempt, case).to_json()
    return files
