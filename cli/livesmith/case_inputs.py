"""Finds the operator's files for each CVE, and stores them as blobs.

The services share nothing but the bus, so they never see these folders.
"""

import contextlib
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from livesmith_contracts.inputs import CaseInputs, FunctionalCheck, InputFile
from livesmith_kernel.patch import MAX_PATCH_BYTES
from livesmith_runtime.blobs import Blobs
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import decode_text, one_line, read_limited

MAX_SERIES = 200
_MAX_RECORD_BYTES = 8 * 2**20
_MAX_CHECK_BYTES = 2**20
_PATCH_SUFFIXES = (".patch", ".diff", ".mbox", ".eml", ".patch.txt")
_CHECK_LANGUAGES: dict[str, Literal["c", "sh"]] = {".c": "c", ".sh": "sh"}


@dataclass(frozen=True)
class Sources:
    fixes: Path | None = None
    records: Path | None = None
    checks: Path | None = None

    def __post_init__(self) -> None:
        for option in ("fixes", "records", "checks"):
            folder = getattr(self, option)
            if folder is not None and not folder.is_dir():
                raise InputError(
                    f"--{option} {folder} is not a folder.",
                    hint="Give a folder whose files are named after CVE ids.",
                )

    async def for_case(
        self, cve_id: str, blobs: Blobs, kept: CaseInputs | None = None
    ) -> CaseInputs:
        """What these folders have for a CVE, over what an earlier generation was given."""
        kept = kept or CaseInputs()
        records = await self._records(cve_id, blobs) or kept.records
        fixes, check, problem = kept.fixes, kept.check, None
        try:
            fixes = await self._fixes(cve_id, blobs) or fixes
            check = await self._check(cve_id, blobs) or check
        except InputError as error:
            problem = one_line(f"{error} {error.hint}")
        if (fixes, check) == (kept.fixes, kept.check):
            problem = problem or kept.problem  # nothing has come to take the faulty file's place
        return CaseInputs(fixes=fixes, records=records, check=check, problem=problem)

    @cached_property
    def _fix_entries(self) -> dict[str, list[Path]]:
        return _by_cve(self.fixes)

    @cached_property
    def _check_entries(self) -> dict[str, list[Path]]:
        return _by_cve(self.checks)

    async def _fixes(self, cve_id: str, blobs: Blobs) -> tuple[InputFile, ...]:
        entries = self._fix_entries.get(cve_id, [])
        found = [e for e in entries if e.is_dir() or e.name.lower().endswith(_PATCH_SUFFIXES)]
        fix = _only(found, "fixes")
        if fix is None:
            return ()
        paths = _series(fix) if fix.is_dir() else [fix]
        return tuple([await _store(p, fix.parent, MAX_PATCH_BYTES, "fix", blobs) for p in paths])

    async def _check(self, cve_id: str, blobs: Blobs) -> FunctionalCheck | None:
        entries = self._check_entries.get(cve_id, [])
        path = _only([entry for entry in entries if entry.suffix in _CHECK_LANGUAGES], "checks")
        if path is None:
            return None
        source = await _store(path, path.parent, _MAX_CHECK_BYTES, "check", blobs)
        return FunctionalCheck(language=_CHECK_LANGUAGES[path.suffix], source=source)

    async def _records(self, cve_id: str, blobs: Blobs) -> tuple[InputFile, ...]:
        if self.records is None:
            return ()
        year = cve_id.split("-")[1]
        names = [
            f"{above}{state}/{year}/{cve_id}{suffix}"
            for above in ("vulns/cve/", "cve/", "")
            for state in ("published", "rejected")
            for suffix in (".json", ".dyad", ".mbox")
        ]
        names += [f"{above}{cve_id}.json" for above in ("cvelist/", "nvd/", "")]
        found = []
        for path in (self.records / name for name in names):
            # Records only describe. One that cannot be read must not keep a fix from being built.
            if path.is_file() and path.stat().st_size <= _MAX_RECORD_BYTES:
                with contextlib.suppress(InputError):
                    found.append(
                        await _store(path, self.records, _MAX_RECORD_BYTES, "record", blobs)
                    )
        return tuple(found)


def _by_cve(folder: Path | None) -> dict[str, list[Path]]:
    entries = defaultdict(list)
    for entry in sorted(folder.iterdir()) if folder else ():
        entries[entry.name.partition(".")[0].upper()].append(entry)
    return entries


def _only(paths: list[Path], what: str) -> Path | None:
    if len(paths) > 1:
        raise InputError(
            f"There are several {what}: {', '.join(path.name for path in paths)}.",
            hint="Keep one of them.",
        )
    return paths[0] if paths else None


def _series(folder: Path) -> list[Path]:
    """The patches of a quilt `series` file, or else those that `git format-patch` numbered."""
    listing = folder / "series"
    if listing.exists():
        lines = decode_text(read_limited(listing, _MAX_CHECK_BYTES, "series")).split("\n")
        names = [re.sub(r"(^|\s)#.*|\s+-p1\b", "", line).strip() for line in lines]
        paths = [folder / name for name in names if name]
    else:
        paths = sorted(p for p in folder.iterdir() if p.name.lower().endswith(_PATCH_SUFFIXES))
        paths = [path for path in paths if not path.name.startswith(("0000-cover-letter", "."))]
        if len(paths) > 1 and not all(re.match(r"\d{4}-", path.name) for path in paths):
            raise InputError(
                f"The order of the patches in {folder.name} is not known.",
                hint="List them in a file named series.",
            )
    inside = all("\0" not in str(p) and p.resolve().is_relative_to(folder.resolve()) for p in paths)
    if not inside or not 0 < len(paths) <= MAX_SERIES:
        raise InputError(
            f"The series of {folder.name} is empty, too long, or names a file outside its folder.",
            hint=f"List from 1 to {MAX_SERIES} patches that lie in that folder.",
        )
    return paths


async def _store(path: Path, base: Path, limit: int, what: str, blobs: Blobs) -> InputFile:
    blob = await blobs.put(read_limited(path, limit, what))
    return InputFile(name=one_line(path.relative_to(base).as_posix()), blob=blob)
