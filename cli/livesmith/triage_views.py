"""The results of `triage` as a table, as CSV and as OpenVEX."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any
from urllib.parse import quote

from livesmith import console
from livesmith_contracts.analysis import TargetStatus
from livesmith_contracts.base import digest
from livesmith_contracts.codes import SkipReason
from livesmith_contracts.resolution import CVSS_FLOORS
from livesmith_contracts.triage import Need, Triaged
from livesmith_runtime.settings import VERSION
from livesmith_runtime.text import one_line

_COLUMNS = (
    *("cve_id", "kernel_version", "verdict", "reason_code", "severity", "cvss_score"),
    *("by_version", "commits", "title", "summary", "evidence", "caveats"),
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
}


def most_severe_first(by_cve: Sequence[Sequence[Triaged]]) -> list[Triaged]:
    """What some kernel needs comes before what none does. Then by score, with the unscored last."""

    def urgency(rows: Sequence[Triaged]) -> tuple[bool, float]:
        scores = (
            row.cvss_score or CVSS_FLOORS.get((row.severity or "").upper(), 0) for row in rows
        )
        return not any(isinstance(row.verdict, Need) for row in rows), -max(scores)

    return [row for rows in sorted(by_cve, key=urgency) for row in rows]


def _rating(row: Triaged) -> str:
    return f"{row.cvss_score or ''} {(row.severity or '').lower()}".strip()


def print_table(rows: Sequence[Triaged], releases: Sequence[str]) -> None:
    count = len(releases)
    if count == 1:
        headers = ["CVE", "Severity", "Verdict", "Evidence"]
        cells = [[r.cve_id, _rating(r), r.verdict, one_line(r.summary, 400)] for r in rows]
    else:
        headers = ["CVE", "Severity", *releases, "Title"]
        groups = (rows[start : start + count] for start in range(0, len(rows), count))
        cells = [
            [g[0].cve_id, _rating(g[0]), *(row.verdict for row in g), g[0].title or ""]
            for g in groups
        ]
    console.print_table(headers, cells)
    print()
    for release in releases:
        counts = Counter(row.verdict for row in rows if row.kernel_version == release)
        print(f"{release}: {', '.join(f'{n} {verdict}' for verdict, n in counts.most_common())}.")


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


def as_openvex(rows: Sequence[Triaged], now: datetime) -> dict[str, Any]:
    statements = [_statement(row) for row in rows if row.verdict is not SkipReason.INVALID_ID]
    return {
        "@context": "https://openvex.dev/ns/v0.2.0",
        "@id": f"urn:livesmith:vex:{digest(json.dumps(statements).encode())}",
        "author": "livesmith",
        "timestamp": now.isoformat(timespec="seconds"),
        "version": 1,
        "tooling": f"livesmith {VERSION}",
        "statements": statements,
    }


def _statement(row: Triaged) -> dict[str, Any]:
    """`affected` is said only where the source shows it: where the fix's old lines are there."""
    statement: dict[str, Any] = {
        "vulnerability": {"name": row.cve_id},
        "products": [{"@id": f"pkg:generic/linux@{quote(row.kernel_version, safe='')}"}],
        "status": "under_investigation",
        "status_notes": f"{row.verdict}: {row.summary}",
    }
    if row.verdict is SkipReason.ALREADY_FIXED:
        statement["status"] = "fixed"
    elif isinstance(row.verdict, SkipReason):
        statement |= {"status": "not_affected", "impact_statement": row.summary}
        if row.verdict in _JUSTIFICATIONS:
            statement["justification"] = _JUSTIFICATIONS[row.verdict]
    elif row.target_status is TargetStatus.APPLIES:
        statement |= {"status": "affected", "action_statement": _ACTIONS[row.verdict]}
    return statement
