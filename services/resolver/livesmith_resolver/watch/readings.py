"""What a folder of records says of every CVE. A record is parsed again only if its files change."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import pygit2

from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.resolution import CveMetadata, Standing
from livesmith_resolver.choose import choose
from livesmith_resolver.clone import GIT_ERRORS
from livesmith_resolver.evidence import Evidence
from livesmith_resolver.inputs.record_folder import RecordFolder
from livesmith_resolver.later_fixes import known_as
from livesmith_resolver.versions import Kernel
from livesmith_runtime.errors import Fault

logger = logging.getLogger(__name__)

_RECORD = re.compile(r"(CVE-\d{4}-\d{4,19})\.(dyad|sha1|json|mbox)")
_SHORT = 12
_Stamps = dict[str, list[tuple[str, int, int, int]]]


@dataclass(frozen=True, slots=True)
class OnAKernel:
    standing: Standing
    commits: tuple[str, ...]
    backported: bool
    # The commits by which a later CVE may blame this fix.
    known_as: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Reading:
    # False if one of its files is damaged, or was caught half written.
    whole: bool
    rejected: bool
    score: float | None
    is_a_revert: bool
    files: tuple[str, ...]
    introducers: tuple[str, ...]
    on: Mapping[Kernel, OnAKernel]


@dataclass(frozen=True)
class Snapshot:
    folder: Path
    readings: Mapping[str, Reading]
    # Of the newest commit, if the folder is a git checkout.
    time: datetime | None

    @cached_property
    def _blaming(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for cve_id, reading in self.readings.items():
            for commit in () if reading.rejected else reading.introducers:
                found[commit].append(cve_id)
        return found

    def brought_by(self, cve_id: str, kernel: Kernel) -> list[str]:
        """The CVEs that blame this one's fix, or the fix of such a CVE, and that the kernel has."""
        found = [cve_id]
        for earlier in found:
            commits = self.readings[earlier].on[kernel].known_as
            later = {name for commit in commits for name in self._blaming.get(commit, ())}
            found += [
                name
                for name in sorted(later - set(found))
                if self.readings[name].on[kernel].standing is not Standing.FIXED
            ]
        return found[1:]


class RecordReader:
    def __init__(self) -> None:
        self._kernels: Sequence[Kernel] = ()
        self._stamps: _Stamps = {}
        self._readings: dict[str, Reading] = {}
        self._last: tuple[str, Snapshot] | None = None

    def read(self, folder: Path, kernels: Sequence[Kernel], commit: str | None) -> Snapshot | None:
        """None if the folder changed meanwhile, as during a `git pull`.

        With `commit`, the caller vouches that the folder has that commit's files, and keeps them.
        """
        if self._last and (self._last[0], self._kernels) == (commit, kernels):
            return self._last[1]
        if kernels != self._kernels:
            self._kernels, self._stamps, self._readings = kernels, {}, {}
        time, stamps, records = _commit_time(folder), _stamps(folder), RecordFolder(folder)
        changed = [name for name, stamp in stamps.items() if self._stamps.get(name) != stamp]
        for name in (*changed, *(self._stamps.keys() - stamps.keys())):
            self._readings.pop(name, None)
            if name in stamps and (reading := _reading(name, records, kernels)):
                self._readings[name] = reading
        self._stamps = stamps
        has_moved = changed and not commit and _stamps(folder) != stamps
        if has_moved or (folder / ".git/index.lock").exists():
            return None
        if not self._readings:
            raise Fault(
                ReasonCode.PATCH_FETCH_FAILED,
                f"The folder {folder.name} has no record of a kernel CVE.",
                hint="Give a checkout of the kernel's vulns.git, or no folder at all.",
            )
        snapshot = Snapshot(folder, dict(self._readings), time)
        self._last = (commit, snapshot) if commit else None
        return snapshot


def _stamps(folder: Path) -> _Stamps:
    found: _Stamps = defaultdict(list)
    pending = [str(folder)]
    while pending:
        with os.scandir(pending.pop()) as entries:
            for entry in entries:
                if named := _RECORD.fullmatch(entry.name):
                    try:
                        stat = entry.stat()
                    except FileNotFoundError:  # a dangling link, or a file that has just moved
                        continue
                    stamp = (entry.path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
                    found[named[1]].append(stamp)
                elif entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                    pending.append(entry.path)
    return {name: sorted(stamps) for name, stamps in found.items()}


def _commit_time(folder: Path) -> datetime | None:
    if not (folder / ".git").exists():
        return None
    try:
        seconds = pygit2.Repository(str(folder)).head.peel(pygit2.Commit).commit_time
    except GIT_ERRORS:  # it has no commit, or is another user's
        return None
    return datetime.fromtimestamp(seconds, UTC)


def _reading(cve_id: str, records: RecordFolder, kernels: Sequence[Kernel]) -> Reading | None:
    """None for what is not about the kernel, or does not lie where records do."""
    files, unread = records.read(cve_id, briefly=True)
    evidence = Evidence(CveMetadata(cve_id=cve_id))
    try:
        for name, data in files:
            evidence.read_file(name, data)
        on = {kernel: _on_a_kernel(evidence, kernel) for kernel in kernels}
    except Exception:  # one record must not cost the others their answers
        logger.exception("cannot read the record of %s", cve_id)
        unknown = OnAKernel(Standing.UNKNOWN, (), False, ())
        return Reading(False, False, None, False, (), (), dict.fromkeys(kernels, unknown))
    metadata = evidence.metadata
    # A .dyad may name no version, beside a JSON record that says all that is known.
    whole = not unread and not any(
        not source.name.endswith(".dyad") or not evidence.spans for source in evidence.unavailable
    )
    if whole and not evidence.about_kernel and not metadata.rejected:
        return None
    return Reading(
        whole=whole,
        rejected=metadata.rejected,
        score=metadata.score,
        is_a_revert=(metadata.title or "").startswith('Revert "'),
        files=tuple(sorted(metadata.program_files)),
        introducers=_short(c for statement in evidence.statements for c in statement.introducers),
        on=on,
    )


def _on_a_kernel(evidence: Evidence, kernel: Kernel) -> OnAKernel:
    choice = choose(evidence, kernel, rank=False)
    return OnAKernel(
        standing=choice.standing,
        commits=_short(commit.commit_id or "" for commit in choice.commits),
        backported={commit.branch for commit in choice.commits} == {kernel.branch},
        known_as=_short(known_as(choice.commits, evidence)),
    )


def _short(commits: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(commit[:_SHORT] for commit in commits))
