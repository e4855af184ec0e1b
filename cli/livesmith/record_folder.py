"""Finds a CVE's records in the operator's folder, and those of the CVEs that its fix brought."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from livesmith import console
from livesmith_resolver import records
from livesmith_resolver.statement import RecordError, Statement, overlap
from livesmith_runtime.errors import InputError
from livesmith_runtime.found import File
from livesmith_runtime.text import decode_text, read_plain_file

_SUFFIXES = (".dyad", ".sha1", ".json", ".mbox")
_VULNS = [
    f"{above}{state}/{{year}}/"
    for above in ("vulns/cve/", "cve/", "")
    for state in ("published", "rejected")
]
_OTHERS = ["cves/{year}/{thousands}xxx/", "cvelist/", "nvd/", "{year}/", ""]
_NAME = re.compile(r"CVE-\d{4}-\d+")
_COMMIT_START = re.compile(r"\b([0-9a-f]{12})[0-9a-f]{0,28}\b")


class RecordFolder:
    def __init__(self, path: Path) -> None:
        self._path = path
        # The parts that the folder has, with the kernel team's own first.
        self._patterns = [p for p in _VULNS + _OTHERS if (path / p.partition("{")[0]).is_dir()]
        self._citing: dict[int, dict[str, list[str]]] = {}

    def read(self, cve_id: str) -> tuple[list[File], list[tuple[str, str]]]:
        """Its records, and the name of each that cannot be read, with the reason."""
        _, year, number = cve_id.split("-")
        found, unread = [], []
        for pattern in self._patterns:
            folder = pattern.format(year=year, thousands=int(number) // 1000)
            for name in (f"{folder}{cve_id}{suffix}" for suffix in _SUFFIXES):
                if (self._path / name).exists():
                    try:
                        found.append((name, self._read(name)))
                    except InputError as error:
                        unread.append((name, str(error).removesuffix(".")))
        return found, unread

    def brought_by(self, cve_id: str, own: Iterable[File], commits: Iterable[str]) -> list[File]:
        """The records that blame this CVE's fixes or these commits, or the fixes of those."""
        pending = [[*commits, *(c for file in own for c in _fixes_in(_said(cve_id, file)))]]
        # An id has the year of its commit or that of its assignment, so a later one may be lower.
        year = int(cve_id.split("-")[1])
        years = range(year - 1, max(year, datetime.now(UTC).year) + 1)
        found: dict[str, File] = {}
        while pending:
            ids = pending.pop()
            names = {n for y in years for c in ids for n in self._index(y).get(c[:12], ())}
            for name in sorted(names):
                if (other := Path(name).stem) != cve_id and other not in found:
                    said = _said(other, file := (name, self._read(name)))
                    # One that has the id and is damaged is for the resolver to report.
                    if said is None or overlap(said.introducers, ids):
                        found[other] = file
                        pending.append(_fixes_in(said))
        return list(found.values())

    def _read(self, name: str) -> bytes:
        return read_plain_file(self._path / name, records.MAX_RECORD_BYTES, "record")

    def _index(self, year: int) -> dict[str, list[str]]:
        """By the start of a commit's id, the records of that year that have it."""
        if year not in self._citing:
            index = self._citing[year] = defaultdict(list)
            for name in self._one_for_each_cve(year):
                try:
                    for commit in set(_COMMIT_START.findall(decode_text(self._read(name)))):
                        index[commit].append(name)
                except InputError as error:
                    console.say(f"{error} It is not searched for later fixes.", "yellow")
        return self._citing[year]

    def _one_for_each_cve(self, year: int) -> Iterator[str]:
        """vulns.git has all that the kernel's team issued, and is far smaller than cvelistV5."""
        seen = set()
        for pattern in [p for p in self._patterns if p in _VULNS] or self._patterns:
            folder = pattern.format(year=year, thousands="*")
            paths = [] if "rejected" in folder else self._path.glob(f"{folder}CVE-{year}-*")
            for path in sorted(paths, key=str):  # a .dyad comes first
                is_record = path.suffix in (".dyad", ".json", ".mbox") and _NAME.fullmatch(
                    path.stem
                )
                if is_record and path.stem not in seen:
                    seen.add(path.stem)
                    yield path.relative_to(self._path).as_posix()


def _said(cve_id: str, file: File) -> Statement | None:
    """None for a damaged record."""
    with contextlib.suppress(RecordError):
        return records.read(cve_id, *file)[1]
    return None


def _fixes_in(said: Statement | None) -> list[str]:
    return [*said.fixes, *said.assigned] if said else []
