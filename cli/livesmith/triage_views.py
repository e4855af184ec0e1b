"""The results of `triage` as a table, as CSV and as OpenVEX."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from livesmith import console
from livesmith_cases.vex.document import document, products
from livesmith_contracts.analysis import TargetStatus
from livesmith_contracts.codes import SkipReason
from livesmith_contracts.inputs import TargetPin
from livesmith_contracts.triage import ClearByVersion, Need, Triaged, TriageFilter
from livesmith_contracts.vex import Product, Statement, VexDocument, Vulnerability
from livesmith_runtime.text import one_line

_COLUMNS = (
    *("cve_id", "kernel_version", "verdict", "reason_code", "severity", "cvss_score"),
    *("by_version", "commits", "title", "summary", "evidence", "caveats"),
    *("known_exploited", "fixed_in"),
)
_JUSTIFICATIONS = {
    SkipReason.NOT_COMPILED: "vulnerable_code_not_present",
    SkipReason.NOT_AFFECTED: "vulnerable_code_not_present",
    SkipReason.NOT_KERNEL: "component_not_present",
}
_ACTIONS = {
    Need.PATCHABLE: "Build a livepatch with `livesmith run`, or boot a kernel that has the fix.",
    Need.NEEDS_REWRITE: "Adapt the fix for a livepatch, or boot a kernel that has it.",
    Need.MANUAL_REQUIRED: "Have a person review it, or boot a kernel that has the fix.",
    Need.UNKNOWN: "Have a person review it, or boot a kernel that has the fix.",
}


def worst_first(by_cve: Sequence[Sequence[Triaged]]) -> list[Triaged]:
    """What some kernel needs comes first. Then what is exploited, and then by score."""

    def urgency(rows: Sequence[Triaged]) -> tuple[bool, bool, float]:
        is_needed = any(isinstance(row.verdict, Need) for row in rows)
        return not is_needed, not rows[0].known_exploited, -max(row.score or 0 for row in rows)

    return [row for rows in sorted(by_cve, key=urgency) for row in rows]


def _rating(row: Triaged) -> str:
    words = (row.cvss_score, (row.severity or "").lower(), row.known_exploited and "EXPLOITED")
    return one_line(" ".join(str(word) for word in words if word))


def print_table(rows: Sequence[Triaged], releases: Sequence[str], *, by_title: bool) -> None:
    count = len(releases)
    if count > 1:
        headers = ["CVE", "Severity", *releases, "Title"]
        groups = (rows[start : start + count] for start in range(0, len(rows), count))
        cells = [
            [g[0].cve_id, _rating(g[0]), *(row.verdict for row in g), one_line(g[0].title or "")]
            for g in groups
        ]
    elif by_title:
        headers = ["CVE", "Severity", "Verdict", "Fixed in", "Title"]
        cells = [
            [r.cve_id, _rating(r), r.verdict, r.fixed_in or "", one_line(r.title or r.summary)]
            for r in rows
        ]
    else:
        headers = ["CVE", "Severity", "Verdict", "Evidence"]
        cells = [[r.cve_id, _rating(r), r.verdict, one_line(r.summary, 400)] for r in rows]
    if cells:
        console.print_table(headers, cells)
        print()


def print_counts(by_cve: Sequence[Sequence[Triaged]], releases: Sequence[str], shown: int) -> None:
    """Of all that was assessed, whatever the table shows."""
    for index, release in enumerate(releases):
        counts = Counter(rows[index].verdict for rows in by_cve).most_common()
        counts.sort(key=lambda counted: not isinstance(counted[0], Need))
        print(f"{release}: {', '.join(f'{n} {verdict}' for verdict, n in counts) or 'no CVE'}.")
    if any(isinstance(row.verdict, ClearByVersion) for rows in by_cve for row in rows):
        print("A verdict by version rests on upstream's version numbers, and not on the source.")
    if shown < len(by_cve):
        print(f"Shown: {shown} of {len(by_cve)} CVEs. --verdict and --severity choose them.")


def unscored_note(by_cve: Sequence[Sequence[Triaged]], wanted: TriageFilter) -> list[str]:
    """Most of the kernel's CVEs have no rating, which does not make them harmless."""
    wider = wanted.model_copy(update={"severities": (*wanted.severities, "unscored")})
    hidden = sum(wider.takes(rows) and not wanted.takes(rows) for rows in by_cve)
    note = f"Left out for having no rating: {hidden} CVEs. Add `unscored` to --severity for them."
    return [note] if hidden else []


def as_csv(rows: Sequence[Triaged]) -> str:
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(_COLUMNS)
    writer.writerows([_cell(getattr(row, column)) for column in _COLUMNS] for row in rows)
    return output.getvalue()


def _cell(value: object) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    text = "; ".join(value) if isinstance(value, tuple) else "" if value is None else str(value)
    return re.sub(r"^(?=[-=+@])", "'", one_line(text, 4000))


def as_openvex(rows: Sequence[Triaged], targets: Sequence[TargetPin], now: datetime) -> VexDocument:
    named = {target.release: products(target) for target in targets}
    rows = [row for row in rows if row.verdict is not SkipReason.INVALID_ID]
    return document([_statement(row, named[row.kernel_version]) for row in rows], now)


def _statement(row: Triaged, kernel: tuple[Product, ...]) -> Statement:
    """Only the source makes a claim. What rests on a version stays under investigation."""
    said: dict[str, str | None] = {}
    if row.verdict is SkipReason.ALREADY_FIXED:
        said = {"status": "fixed"}
    elif isinstance(row.verdict, SkipReason):
        said = {"status": "not_affected", "impact_statement": row.summary}
        said["justification"] = _JUSTIFICATIONS.get(row.verdict)
    elif isinstance(row.verdict, Need) and row.target_status is TargetStatus.APPLIES:
        said = {"status": "affected", "action_statement": _ACTIONS[row.verdict]}
    return Statement(
        vulnerability=Vulnerability(name=row.cve_id),
        products=kernel,
        status="under_investigation",
        status_notes=f"{row.verdict}: {row.summary}",
    ).model_copy(update=said)
