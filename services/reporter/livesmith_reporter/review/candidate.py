"""All that a person needs in order to approve a candidate's module, or to reject it."""

from collections import Counter
from collections.abc import Sequence

from livesmith_contracts import layout
from livesmith_contracts.api import ArtifactKind as Kind
from livesmith_contracts.audit import Audit
from livesmith_contracts.case import Case
from livesmith_contracts.caveats import caveats
from livesmith_reporter.report import Documents
from livesmith_reporter.review import background, listings
from livesmith_reporter.review.document import (
    Block,
    Bullets,
    FileLink,
    Link,
    Paragraph,
    Section,
    VerdictForm,
    anchor_of,
    present,
)
from livesmith_reporter.review.hunks import Hunk, hunks_of
from livesmith_reporter.review.places import cited_outside, links_to
from livesmith_reporter.review.questions import Question, questions_of
from livesmith_reporter.review.topics import Risk
from livesmith_reporter.review.wording import plain, plain_evidence
from livesmith_runtime.text import first_few

_RISKS = {
    Risk.PINNED: "rules out approval",
    Risk.DANGEROUS: "dangerous",
    Risk.USELESS: "only useless",
    Risk.SIDE_EFFECT: "a side effect",
}
_IF_NOT = {
    Risk.PINNED: "That rules out approval.",
    Risk.DANGEROUS: "If not, it can harm a host.",
    Risk.USELESS: "If not, the fix is useless there, but does no harm.",
    Risk.SIDE_EFFECT: "If not, the fix works, at a cost.",
}
_QUESTIONS, _VERDICT, _EVIDENCE = "Questions for you", "Your verdict", "Evidence for the questions"


def candidate_review(case: Case, documents: Documents, upstream: bytes, patch: bytes) -> Section:
    questions, fix = questions_of(case), hunks_of(upstream)
    built = hunks_of(patch, documents.line_evidence)
    differs = case.is_rewritten or case.replaced_fix
    known = caveats(case, documents.audit, documents.resolution, of_the_rewrite=False)
    asked = (_question(n, each, documents, built) for n, each in enumerate(questions, 1))
    return Section(
        f"Review {case.ref.name} for {case.submitted.target.release}",
        present(
            _standing(case, questions),
            background.the_bug(documents, upstream),
            background.why_it_waits(case, documents),
            background.the_rewrite(case, documents),
            background.in_the_vm(case, fix, built),
            Section(_QUESTIONS, list(asked)),
            Section("Earlier verdicts on this case", present(_earlier(case, questions))),
            listings.comparison(fix, built, documents) if differs else None,
            listings.the_patch(case, built),
            _verdict(case),
            Section("Before you load it", present(Bullets([plain(each) for each in known]))),
            listings.the_fix(case, fix) if differs else None,
            listings.unpatched_source(documents, questions),
            _evidence(case, questions, documents.audit),
        ),
    )


def _standing(case: Case, questions: Sequence[Question]) -> Paragraph:
    links = [Link("The questions", anchor_of(_QUESTIONS)), Link("the verdict", anchor_of(_VERDICT))]
    if case.module and case.module.pinned:
        said = "It was built and it loads, but it can never be removed from a running kernel."
        return Paragraph(said, "This livepatch module cannot be approved.", links, warns=True)
    counts = Counter(question.topic.risk for question in questions)
    risks = ", and ".join(f"{_RISKS[risk]} for {count}" for risk, count in counts.items())
    risks = _RISKS[questions[0].topic.risk] if len(counts) == 1 else risks
    many = "one question" if len(questions) == 1 else f"{len(questions)} questions"
    return Paragraph(
        f"It was built, and it loads in a VM, but livesmith could not answer {many} about it. "
        f'The answer "no" is {risks}. Approve it only if every answer is yes.',
        "This livepatch module waits for your verdict.",
        links,
    )


def _evidence_of(question: Question, audit: Audit | None) -> list[str]:
    recorded = {doubt.recorded for doubt in question.doubts}
    findings = (f for f in (audit.to_review if audit else ()) if f.summary in recorded)
    return list(dict.fromkeys(line for finding in findings for line in finding.evidence))


def _question(n: int, question: Question, documents: Documents, built: Sequence[Hunk]) -> Section:
    risk = question.topic.risk
    found = _evidence_of(question, documents.audit)
    lines, outside = links_to(question, found, built), cited_outside(found, built)
    whole = Link("the whole patch", anchor_of(listings.PATCH))
    has_source = listings.unpatched_source(documents, [question]).blocks
    source = [Link("the unpatched code", anchor_of(listings.SOURCE))] if has_source else []
    evidence = Link("the evidence", anchor_of(f"For question {n}"))
    return Section(
        f"Question {n}: {_RISKS[risk]}",
        present(
            Paragraph(lead=plain(str(question))),
            Paragraph(question.topic.context),
            Bullets(list(dict.fromkeys(plain(each.said) for each in question.doubts if each.said))),
            Paragraph(f"{_IF_NOT[risk]} {question.topic.if_not}"),
            Paragraph(f"Lines outside the patch's hunks: {first_few(outside, 6)}.")
            if outside
            else None,
            Paragraph("Read", links=[*(lines or [whole]), *source, evidence]),
        ),
        tone=f"question {risk}",
    )


def _earlier(case: Case, questions: Sequence[Question]) -> Bullets:
    assert case.candidate is not None
    here = [
        f"{review.reviewer} {review.verdict} "
        f"{'this very' if review.module_sha256 == case.candidate.blob.sha256 else 'another'} "
        f"module on {review.time:%Y-%m-%d}: {review.reason}"
        for review in filter(None, (each.review for each in case.earlier if not each.claim))
    ]
    elsewhere = [
        f"{ruling} That was this very module, but they were not shown all of question "
        + ", ".join(
            str(n)
            for n, question in enumerate(questions, 1)
            if any(doubt.recorded not in ruling.doubts for doubt in question.doubts)
        )
        + "."
        for ruling in case.noted
        if ruling.kind == "approved"
    ]
    revoked = [str(each.revocation) for each in case.earlier if each.revocation]
    return Bullets([*here, *revoked, *elsewhere])


def _verdict(case: Case) -> Section:
    assert case.candidate is not None
    digest, is_pinned = case.candidate.blob.sha256, case.candidate.pinned
    approval = Paragraph(
        "makes this module the fix for this CVE on this kernel, in this run and in any other that "
        "builds the same module. It can then be downloaded and bundled. If livesmith watches this "
        "kernel, it joins the next bundle and goes out to hosts with no further review. Only "
        "revoking it takes that back.",
        "Approving",
    )
    instead = Paragraph(
        "Boot a kernel that has the fix, or rewrite the fix so that it leaves no pointer into the "
        "module.",
        "This module cannot be approved.",
    )
    rejection = Paragraph(
        "bars this patch on this kernel, in every run, and leaves the CVE unfixed. You can then "
        f"give a patch of your own, as DIR/{case.ref.name}.patch, with "
        f"`livesmith retry {case.ref.run_id} {case.ref.name} --fixes DIR`.",
        "Rejecting",
        has_commands=True,
    )
    module = FileLink("candidate.ko", f"../{layout.CANDIDATE_MODULE}", Kind.CANDIDATE_MODULE)
    holds = Paragraph(
        "The first verdict stands, and is recorded with your name and reason. It holds only for "
        f"the module with the SHA-256 `{digest}`.",
        links=[module],
    )
    form = VerdictForm(
        case.ref.run_id, case.ref.name, digest, ["reject"] if is_pinned else ["approve", "reject"]
    )
    return Section(_VERDICT, [instead if is_pinned else approval, rejection, holds, form])


def _evidence(case: Case, questions: Sequence[Question], audit: Audit | None) -> Section:
    said = "These are the findings word for word, as an approval records them."
    audited = FileLink("audit.json", f"../{layout.CANDIDATE_AUDIT}", Kind.AUDIT, len(case.attempts))
    blocks: list[Block] = [Paragraph(said, links=[audited] if audit else [])]
    for n, question in enumerate(questions, 1):
        lines = [plain_evidence(line) for line in _evidence_of(question, audit)]
        own = present(
            Bullets([doubt.recorded for doubt in question.doubts]),
            Paragraph("In the compiled code, before and after the patch:") if lines else None,
            Bullets(lines),
        )
        blocks.append(Section(f"For question {n}", own))
    return Section(_EVIDENCE, blocks, folded=True)
