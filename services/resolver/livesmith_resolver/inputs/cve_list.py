"""Reads a list of CVE ids as people type it, and as scanners and spreadsheets export it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from livesmith_contracts.inputs import Duplicate, ListEntry, Manifest
from livesmith_resolver.inputs.scanner_reports import Report, read_report
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import decode_text, first_few, one_line, read_limited

MAX_LIST_BYTES = 64 * 2**20
MAX_ENTRIES = 50_000
MAX_INVALID = 1_000

_DASHES = dict.fromkeys([*range(0x2010, 0x2016), 0x2212, 0xFE58, 0xFE63, 0x30FC], "-")
_INVISIBLE = dict.fromkeys([0xAD, *range(0x200B, 0x2010), 0x2060, 0xFEFF])
_FLAGS = re.IGNORECASE | re.ASCII
# What runs on into more letters or numbers, as CVE-2026-5324O or a range does, is not an id.
_ID = re.compile(r"(?<![A-Z0-9])CVE-(\d{4}-\d{4,19})(?![A-Z0-9]|[-./]\d)", _FLAGS)
_NEAR_MISS = re.compile(r"(?:CVE[-_ ]?\d|CVE-|\b\d{4}-\d{4}|\bGHSA-)[^\s,;|]*", _FLAGS)
_COMMENT = re.compile(r"^\s*(#|//).*|(?<=[\s\d,;])(#|//).*")
_ID_HEADER = re.compile(
    r"(cves?|vuln(erability)?|漏洞)[ _-]?(ids?|identifiers?|numbers?|no\.?|list|编号)?",
    re.IGNORECASE,
)
# The second kind is a report below the scanner's own log, which was saved with it.
_JSON = re.compile(
    r'\A\s*(\{\s*"|\[\s*\{)|^\{\s*"(SchemaVersion|Trivy|matches|ClusterName)"', re.MULTILINE
)
_DELIMITERS = ",;\t|"
_HEADER_ROWS = 30
_SAMPLE_CHARACTERS = 2**20
_NOT_TEXT = {b"PK\3\4": "a workbook or a ZIP archive", b"\xd0\xcf\x11\xe0": "an Excel workbook"}


@dataclass
class _Collector:
    entries: list[ListEntry] = field(default_factory=list)
    # Only an id's first repeat, since a fleet's table has each id once for every host.
    duplicates: dict[str, Duplicate] = field(default_factory=dict)
    first_lines: dict[str, int] = field(default_factory=dict)
    invalid: int = 0

    def add(self, line: int, cell: str) -> None:
        """Words beside an id are a remark, unless they look like a mistyped id themselves."""
        ids = [f"CVE-{number}" for number in _ID.findall(cell)]
        for cve_id in dict.fromkeys(ids) if "://" in cell else ids:  # a link repeats its id
            if cve_id not in self.first_lines:
                self.first_lines[cve_id] = line
                self.entries.append(ListEntry(name=cve_id, line=line))
            elif cve_id not in self.duplicates:
                first = self.first_lines[cve_id]
                self.duplicates[cve_id] = Duplicate(cve_id=cve_id, line=line, first_line=first)
        rest = _ID.sub(" ", re.sub(r"\w+://[^\s,;]+", " ", cell) if ids else cell)
        wrong = _NEAR_MISS.findall(rest) if ids else [cell] if re.search(r"\w", cell) else []
        for number, text in enumerate(wrong, 1):
            name = f"invalid-line-{line}" + (f"-{number}" if number > 1 else "")
            self.entries.append(ListEntry(name=name, line=line, invalid_text=one_line(text, 120)))
        self.invalid += len(wrong)
        if len(self.entries) > MAX_ENTRIES or self.invalid > MAX_INVALID:
            raise InputError(
                f"By line {line} the list has more than {MAX_ENTRIES} CVEs, or more than "
                f"{MAX_INVALID} entries that are not CVE ids.",
                hint="Check that this is the right file, or split it.",
            )


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).translate(_DASHES | _INVISIBLE)


def parse_list(data: bytes) -> Manifest:
    text = _plain(decode_text(data))
    kind = next((name for magic, name in _NOT_TEXT.items() if data.startswith(magic)), None)
    if kind or "\0" in text:
        raise InputError(
            f"The CVE list is {kind or 'a binary file'}, not text.",
            hint="Save it as CSV, or as one id a line.",
        )
    if _JSON.search(text):
        return _of_report(data)
    if re.match(r"\s*<[?!a-z]", text):
        raise InputError(
            "The CVE list is an XML or HTML document, in which any text may mention a CVE.",
            hint="Export it as CSV, or as one id a line.",
        )
    collector = _Collector()
    for line, cell in _table_cells(text) or _plain_lines(text):
        collector.add(line, cell)
    if not collector.first_lines:
        first = collector.entries[0] if collector.entries else None
        raise InputError(
            f"The CVE list has no valid id. Line {first.line} reads: {first.invalid_text}"
            if first
            else "The CVE list is empty.",
            hint="Put one id on each line, in the form CVE-2026-12345, and save it as UTF-8.",
        )
    duplicates = tuple(collector.duplicates.values())
    return Manifest(entries=tuple(collector.entries), duplicates=duplicates)


def _of_report(data: bytes) -> Manifest:
    """A report repeats a CVE for each package. `line` is an entry's place among its ids."""
    collector = _Collector()
    findings = read_report(decode_text(data)).findings
    for number, name in enumerate(dict.fromkeys(finding.id for finding in findings), 1):
        # Reports also hold advisories such as GHSA-… and TEMP-…, which are not typing errors.
        if name.upper().startswith("CVE"):
            collector.add(number, name)
    if not collector.first_lines:
        raise InputError("The scanner's report names no CVE.", hint="There is nothing to assess.")
    return Manifest(entries=tuple(collector.entries))


def report_in(data: bytes) -> Report | None:
    text = decode_text(data)
    return read_report(text) if _JSON.search(text) else None


def of_the_kernel(manifest: Manifest, report: Report | None) -> tuple[Manifest, list[str]]:
    """Less a report's findings in other packages, and with what its reader must know."""
    if report is None:
        return manifest, []
    others = {f.id for f in report.findings} - {f.id for f in report.findings if f.may_be_kernel}
    kept, notes = tuple(entry for entry in manifest.entries if entry.name not in others), []
    if passed_over := len(manifest.entries) - len(kept):
        notes.append(f"Passed over, as findings in other packages: {passed_over} CVEs.")
    if report.unscanned:
        notes.append(f"The report says that {first_few(report.unscanned, 5)} was not scanned.")
    return manifest.model_copy(update={"entries": kept}), notes


def severities(data: bytes) -> dict[str, str]:
    """A scanner's own ratings, for the CVEs whose records have none."""
    return {f.id: f.severity for f in (report_in(data) or Report()).findings if f.severity}


def read_list(path: Path) -> tuple[Manifest, bytes]:
    data = read_limited(path, MAX_LIST_BYTES, "CVE list")
    return parse_list(data), data


def _plain_lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.split("\n"), 1):
        yield number, _COMMENT.sub("", line.rstrip("\x1a"))


def _table_cells(text: str) -> list[tuple[int, str]] | None:
    """The CVE column of a table. Other columns are left alone: descriptions cite other CVEs."""
    head = text.split("\n", _HEADER_ROWS)[:_HEADER_ROWS]
    table: tuple[str, str, list[str], int, int] | None = None
    for index, line in enumerate(head):
        if _is_data(line) or (table and _ID_HEADER.fullmatch(table[2][table[3]])):
            break
        if _COMMENT.match(line):
            continue
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            header = [cell.strip() for _, row in _rows(line, delimiter) for cell in row]
            if len(header) == 1 and any(other in line for other in _DELIMITERS):
                continue
            body = "".join(text.split("\n", index + 1)[index + 1 :])
            sample = _rows(body[:_SAMPLE_CHARACTERS], delimiter) if any(header) else []
            column = _id_column(header, [row for _, row in sample])
            if column is not None:
                # A title may pass for a header, so the last candidate above the data wins.
                table = body, delimiter, header, column, index + 2
                break
    if table is None:
        return None
    body, delimiter, header, column, first_line = table
    return _column(_rows(body, delimiter), header, column, first_line)


def _is_data(line: str) -> bool:
    """Whether some cell starts with an id. A title that merely mentions one is not data."""
    cells = re.split(f"[{_DELIMITERS}]", _COMMENT.sub("", line))
    return any(
        _ID.match(cell.strip(" \"'-*")) or ("://" in cell and _ID.search(cell)) for cell in cells
    )


def _rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """Each row with the 0-based line on which it starts."""
    csv.field_size_limit(MAX_LIST_BYTES)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 0
    for row in reader:
        rows.append((line, row))
        line = reader.line_num
    return rows


def _id_column(header: list[str], rows: list[list[str]]) -> int | None:
    """The column with the most cells that start with an id; a telling header counts first."""

    def merit(column: int) -> tuple[bool, int]:
        cells = [row[column].strip() for row in rows if column < len(row)]
        if _ID_HEADER.fullmatch(header[column]):
            return True, sum(bool(_ID.search(cell)) for cell in cells)
        return False, sum(bool(_ID.match(cell)) for cell in cells)

    titled = [column for column, name in enumerate(header) if name]
    filled = [row for row in rows if any(row)]
    # Over a real table, an unknown header has as many cells as the rows have.
    is_table = len(titled) > 1 and all(len(row) == len(header) for row in filled[:3])
    usable = [c for c in titled if merit(c)[1] and (merit(c)[0] or is_table)]
    return max(usable, key=merit, default=None)


def _column(
    rows: list[tuple[int, list[str]]], header: list[str], column: int, first_line: int
) -> list[tuple[int, str]]:
    cells = []
    for offset, row in rows:
        line = first_line + offset
        if not row or _COMMENT.match(row[0]) or [cell.strip() for cell in row] == header:
            continue
        if len(header) == 1:
            cells.append((line, _COMMENT.sub("", " ".join(row))))
        elif len(row) != len(header) and any(
            _ID.match(cell.strip()) for cell in row[:column] + row[column + 1 :]
        ):
            # An unquoted delimiter shifted this row, or it was typed in by hand.
            cells.append((line, " ".join(cell for cell in row if _ID.match(cell.strip()))))
        elif column < len(row):
            cells.append((line, row[column]))
        if any(_swallows_rows(cell, len(header)) for cell in row):
            raise InputError(
                f"A quote that opens on line {line} of the CVE list takes in the rows below it.",
                hint="Close or remove that quote, or export the table again.",
            )
    return cells


def _swallows_rows(cell: str, width: int) -> bool:
    """Whether a cell holds what look like whole rows, as it does after an unclosed quote."""
    return width > 1 and any(
        _is_data(line) and any(line.count(d) == width - 1 for d in _DELIMITERS)
        for line in cell.split("\n")[1:]
    )
