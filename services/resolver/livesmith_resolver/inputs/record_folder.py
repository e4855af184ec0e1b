"""Finds a CVE's records in the operator's folder, and those of the CVEs that its fix brought."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from livesmith_cases.input_files import File
from livesmith_resolver import records
from livesmith_resolver.statement import RecordError, Statement, overlap
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import decode_record, one_line, read_limited, read_plain_file

logger = logging.getLogger(__name__)

_SUFFIXES = (".dyad", ".sha1", ".json", ".mbox")
_VULNS = [
    f"{above}{state}/{{year}}/"
    for above in ("vulns/cve/", "cve/", "")
    for state in ("published", "rejected")
]
_OTHERS = ["cves/{year}/{thousands}xxx/", "cvelist/", "nvd/", "{year}/", ""]
_FIRST_YEAR = 1999
_RECORD = re.compile(r"CVE-\d{4}-\d+\.(dyad|json|mbox)")
_COMMIT_START = re.compile(r"\b([0-9a-f]{12})[0-9a-f]{0,28}\b")


class RecordFolder:
    def __init__(self, path: Path) -> None:
        self._path = path
        # The parts that the folder has, with the kernel team's own first.
        self._patterns = [p for p in _VULNS + _OTHERS if (path / p.partition("{")[0]).is_dir()]
        self._citing: dict[int, dict[str, list[str]]] = {}
        self._listings: dict[str, dict[str, bool]] = {}
        self._folders = cache(self._filled_folders)
        self._this_year = datetime.now(UTC).year

    def read(
        self, cve_id: str, *, briefly: bool = False
    ) -> tuple[list[File], list[tuple[str, str]]]:
        """Its records, and the name of each that cannot be read, with the reason.

        `briefly` leaves out an announcement that has the records beside it which it was made from.
        """
        _, year, number = cve_id.split("-")
        own = [f"{cve_id}{suffix}" for suffix in _SUFFIXES]
        found: list[File] = []
        unread = []
        for folder in self._folders(year, int(number) // 1000):
            for file in filter(self._listing(folder).__contains__, own):
                name = f"{folder}{file}"
                if briefly and file.endswith(".mbox") and _say_it_all(cve_id, folder, dict(found)):
                    continue
                try:
                    found.append((name, self._read(name)))
                except InputError as error:
                    if (self._path / name).exists():  # a dangling link is no record
                        unread.append((name, str(error).removesuffix(".")))
        return found, unread

    def published(self) -> list[str]:
        """Every CVE that it has a record of, but for those in vulns.git's folder `rejected`."""
        years = range(_FIRST_YEAR, self._this_year + 2)
        return [_cve_of(name) for year in years for name in self._one_for_each_cve(year)]

    def brought_by(self, cve_id: str, own: Iterable[File], commits: Iterable[str]) -> list[File]:
        """The records that blame this CVE's fixes or these commits, or the fixes of those."""
        pending = [{*commits}.union(*(_fixes_in(_said(cve_id, file)) for file in own))]
        # An id has the year of its commit or that of its assignment, so a later one may be lower.
        year = int(cve_id.split("-")[1])
        years = range(year - 1, max(year, self._this_year) + 1)
        found: dict[str, File] = {}
        while pending:
            ids = pending.pop()
            starts = {commit[:12] for commit in ids}
            indexes = map(self._index, years if ids else ())
            names = {n for index in indexes for c in index.keys() & starts for n in index[c]}
            for name in sorted(names):
                if (other := _cve_of(name)) != cve_id and other not in found:
                    said = _said(other, file := (name, self._read(name)))
                    # One that has the id and is damaged is for the resolver to report.
                    if said is None or overlap(said.introducers, ids):
                        found[other] = file
                        pending.append(_fixes_in(said))
        return list(found.values())

    def _read(self, name: str) -> bytes:
        folder, slash, file = name.rpartition("/")
        read = read_limited if self._listings[folder + slash][file] else read_plain_file
        return read(f"{self._path}/{name}", records.MAX_RECORD_BYTES, "record")

    def _filled_folders(self, year: str, thousands: int) -> list[str]:
        folders = (pattern.format(year=year, thousands=thousands) for pattern in self._patterns)
        return [folder for folder in folders if self._listing(folder)]

    def _listing(self, folder: str) -> dict[str, bool]:
        """The records' names, and whether each is an ordinary file."""
        if folder not in self._listings:
            try:
                with os.scandir(self._path / folder) as entries:
                    found = {
                        e.name: e.is_file(follow_symlinks=False)
                        for e in entries
                        if e.name.endswith(_SUFFIXES)
                    }
            except (FileNotFoundError, NotADirectoryError):
                found = {}
            self._listings[folder] = found
        return self._listings[folder]

    def _index(self, year: int) -> dict[str, list[str]]:
        """By the start of a commit's id, the records of that year that have it."""
        if year not in self._citing:
            index = self._citing[year] = defaultdict(list)
            for name in self._one_for_each_cve(year):
                try:
                    for commit in set(_COMMIT_START.findall(decode_record(self._read(name)))):
                        index[commit].append(name)
                except InputError as error:
                    logger.warning(
                        "%s It is not searched for later fixes.", one_line(str(error), 4000)
                    )
        return self._citing[year]

    def _one_for_each_cve(self, year: int) -> Iterator[str]:
        """vulns.git has all that the kernel's team issued, and is far smaller than cvelistV5."""
        seen = set()
        for pattern in [p for p in self._patterns if p in _VULNS] or self._patterns:
            wanted = pattern.format(year=year, thousands="*")
            folders = [] if "rejected" in wanted else [wanted]
            if "*" in wanted:
                folders = [f"{p.relative_to(self._path)}/" for p in self._path.glob(wanted)]
            names = (
                f"{folder}{file}"
                for folder in folders
                for file in self._listing(folder)
                if file.startswith(f"CVE-{year}-") and _RECORD.fullmatch(file)
            )
            for name in sorted(names):  # a .dyad comes first
                if (cve_id := _cve_of(name)) not in seen:
                    seen.add(cve_id)
                    yield name


def _cve_of(name: str) -> str:
    return name.rpartition("/")[2].rpartition(".")[0]


def _said(cve_id: str, file: File) -> Statement | None:
    """None for a damaged record."""
    try:
        return records.read(cve_id, *file)[1]
    except RecordError:
        return None


def _say_it_all(cve_id: str, folder: str, read: Mapping[str, bytes]) -> bool:
    names = (f"{folder}{cve_id}{suffix}" for suffix in (".dyad", ".json"))
    dyad, record = (_said(cve_id, (name, read[name])) if name in read else None for name in names)
    return bool(dyad and record and record.metadata.title and record.metadata.program_files)


def _fixes_in(said: Statement | None) -> set[str]:
    return {*said.fixes, *said.assigned} if said else set()
