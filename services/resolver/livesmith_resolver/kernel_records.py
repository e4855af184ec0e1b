"""Reads the text files of the kernel's CVE team: .dyad, .sha1 and the announcement."""

import email
import email.policy
import re

from livesmith_contracts.resolution import CveMetadata
from livesmith_resolver.statement import COMMIT, MAX_LISTED, RecordError, Span, Statement
from livesmith_resolver.versions import Version
from livesmith_runtime.text import decode_record, one_line

_MAX_DESCRIPTION = 20_000
_PAIR = re.compile(rf"([\w.-]+):(0|{COMMIT}):([\w.-]+):(0|{COMMIT})")
_ASSIGNED = re.compile(rf"#\s*getting .* for git id ({COMMIT})")
_INTRODUCED = re.compile(rf"Issue introduced in (\S+) with commit ({COMMIT})")
_FIXED = re.compile(rf"[Ff]ixed in (\S+) with commit ({COMMIT})")
_BLANK_LINE = re.compile(r"\n\r?\n")
_HEADING = re.compile(r"^(\w[\w ]*)\n=+\n", re.MULTILINE)


def read_dyad(cve_id: str, data: bytes) -> Statement:
    """Lines of `bad version:bad commit:fixed version:fixed commit`, with 0 for none."""
    statement = _statement("vulns.git", CveMetadata(cve_id=cve_id))
    for number, line in _lines(data):
        if pair := _PAIR.fullmatch(line):
            _add(statement, *pair.groups())
        elif assigned := _ASSIGNED.fullmatch(line):
            statement.assigned.append(assigned[1])
        elif not line.startswith("#"):
            raise RecordError(f"line {number} is not a line of a .dyad")
    if not statement.spans:
        raise RecordError("it names no version")
    return statement


def read_sha1(cve_id: str, data: bytes) -> Statement:
    statement = _statement("vulns.git", CveMetadata(cve_id=cve_id))
    for number, line in _lines(data):
        if re.fullmatch(COMMIT, line):
            statement.assigned.append(line)
        elif not line.startswith("#"):
            raise RecordError(f"line {number} is not a commit id")
    return statement


def read_announcement(cve_id: str, data: bytes) -> Statement:
    """A mail of linux-cve-announce, as vulns.git keeps it or as the list delivered it."""
    subject, body = _subject_and_body(data)
    about = re.fullmatch(r"(REJECTED: *)?(CVE-\d+-\d+): *(.*)", subject)
    if not about or about[2] != cve_id:
        raise RecordError(f"it is not the announcement of {cve_id}")
    parts = _HEADING.split(body)
    sections = dict(zip(parts[1::2], parts[2::2], strict=True))
    if not about[1] and "Mitigation" not in sections:
        raise RecordError("the announcement is cut short")
    score = re.search(r"CVSS v[\d.]+: (\d+\.\d) (\w+)", sections.get("Severity", ""))
    files = re.findall(r"^[ \t]+(\S+)$", sections.get("Affected files", ""), re.MULTILINE)
    links = re.findall(rf"(https://\S+/c/({COMMIT}))", sections.get("Mitigation", ""))[:MAX_LISTED]
    metadata = CveMetadata(
        cve_id=cve_id,
        title=one_line(about[3]) or None,
        description=sections.get("Description", "").strip()[:_MAX_DESCRIPTION] or None,
        cvss_score=float(score[1]) if score else None,
        severity=one_line(score[2], 20) if score else None,
        program_files=tuple(map(one_line, files)),
        references=tuple(one_line(link) for link, _ in links),
        rejected=bool(about[1]),
    )
    statement = _statement("linux-cve-announce", metadata)
    versions = " ".join(sections.get("Affected and fixed versions", "").split())
    for entry in re.split("(?=Issue introduced in|Fixed in)", versions)[:MAX_LISTED]:
        start, end = _INTRODUCED.match(entry), _FIXED.search(entry)
        if start or end:
            _add(statement, *(start.groups() if start else "00"), *(end.groups() if end else "00"))
    for _, commit in links:
        statement.fixes.setdefault(commit, None)
    return statement


def _subject_and_body(data: bytes) -> tuple[str, str]:
    # The parser would go through the body line by line, at more cost than all else in a triage.
    head, *rest = _BLANK_LINE.split(decode_record(data), maxsplit=1)
    message = email.message_from_string(head, policy=email.policy.compat32)
    if message.get_content_maintype() == "text":
        message.set_payload("".join(rest))
    subject = message.get("Subject", "")
    if "=?" in subject:
        subject = str(email.policy.default.header_factory("Subject", "".join(subject.split("\n"))))
    body = message.get_payload()
    if message.get("Content-Transfer-Encoding", "").lower() in ("quoted-printable", "base64"):
        decoded = message.get_payload(decode=True)
        body = decode_record(decoded) if isinstance(decoded, bytes) else ""
    return " ".join(subject.split()), body if isinstance(body, str) else ""


def _lines(data: bytes) -> list[tuple[int, str]]:
    lines = map(str.strip, decode_record(data).split("\n"))
    filled = [(number, line) for number, line in enumerate(lines, 1) if line]
    if len(filled) > 5 * MAX_LISTED:
        raise RecordError(f"it has more than {5 * MAX_LISTED} lines")
    return filled


def _statement(source: str, metadata: CveMetadata) -> Statement:
    return Statement(source, metadata, by_kernel_team=True, about_kernel=True)


def _add(statement: Statement, introduced: str, introducer: str, fixed: str, fix: str) -> None:
    release = Version.parse(fixed)
    known = None if introducer == "0" else introducer
    statement.spans.append(Span(Version.parse(introduced), release, known))
    if known:
        statement.introducers.add(known)
    if fix != "0":
        statement.fixes[fix] = release
