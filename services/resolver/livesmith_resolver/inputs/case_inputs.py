"""Finds the operator's files for each CVE, and stores them as blobs.

The services share nothing but the bus, so they never see these folders.
"""

import contextlib
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from livesmith_cases.input_files import CHECK_LANGUAGES, File, InputFiles
from livesmith_contracts.inputs import (
    MAX_CHECK_BYTES,
    MAX_SERIES,
)
from livesmith_kernel.patch import MAX_PATCH_BYTES
from livesmith_resolver.fixes import UnusableFix, read_fix
from livesmith_resolver.inputs.record_folder import RecordFolder
from livesmith_resolver.statement import ids_of
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import decode_text, one_line, read_limited, read_plain_file

_PATCH_SUFFIXES = (".patch", ".diff", ".mbox", ".eml", ".patch.txt")
# Passed over, such a file would leave a series short, or have another fix built in its place.
_WRAPPED_SUFFIXES = (".gz", ".tgz", ".tar", ".xz", ".bz2", ".zst", ".zip", ".html", ".htm")


@dataclass(frozen=True)
class Sources:
    fixes: Path | None = None
    records: Path | None = None
    checks: Path | None = None
    stable_git: Path | None = None

    def __post_init__(self) -> None:
        for option in ("fixes", "records", "checks", "stable_git"):
            folder = getattr(self, option)
            if folder is not None and not folder.is_dir():
                named = "whose files are named after CVE ids"
                raise InputError(
                    f"--{option.replace('_', '-')} {folder} is not a folder.",
                    hint=f"Give a folder {'that is a clone' if option == 'stable_git' else named}.",
                )

    def read(self, cve_id: str, *, briefly: bool = False) -> InputFiles:
        fixes: tuple[File, ...] = ()
        check = problem = None
        try:
            fixes = self._fixes(cve_id)
            check = self._check(cve_id)
        except InputError as error:
            problem = one_line(f"{error} {error.hint}")
        if self._record_folder is None or not cve_id.startswith("CVE-"):
            return InputFiles((), fixes, check, problem)
        records, unread = self._record_folder.read(cve_id, briefly=briefly)
        records += self._record_folder.brought_by(
            cve_id, records, _commits_in(fixes) if fixes else ()
        )
        return InputFiles(tuple(records), fixes, check, problem, tuple(unread))

    def published(self) -> list[str]:
        if not (found := self._record_folder.published() if self._record_folder else []):
            raise InputError(
                f"--records {self.records} holds no published CVE record.",
                hint="Give a checkout of vulns.git, or leave --records out to have one fetched.",
            )
        return found

    @cached_property
    def _fix_entries(self) -> dict[str, list[Path]]:
        return _by_cve(self.fixes)

    @cached_property
    def _check_entries(self) -> dict[str, list[Path]]:
        return _by_cve(self.checks)

    def _fixes(self, cve_id: str) -> tuple[File, ...]:
        entries = self._fix_entries.get(cve_id, [])
        found = [e for e in entries if e.is_dir() or e.name.lower().endswith(_PATCH_SUFFIXES)]
        wrapped = [e for e in entries if e.name.lower().endswith(_WRAPPED_SUFFIXES)]
        fix = _only(found or wrapped, "fixes")
        return _read_fix(fix) if fix else ()

    def _check(self, cve_id: str) -> File | None:
        entries = self._check_entries.get(cve_id, [])
        path = _only([entry for entry in entries if entry.suffix in CHECK_LANGUAGES], "checks")
        return _read(path, path.parent, MAX_CHECK_BYTES, "check") if path else None

    @cached_property
    def _record_folder(self) -> RecordFolder | None:
        return RecordFolder(self.records) if self.records else None


def read_fix_files(fix: Path) -> tuple[File, ...]:
    """What was named on the command line, where it may be a pipe too."""
    if fix.is_dir():
        return _read_fix(fix)
    return ((one_line(fix.name), read_limited(fix, MAX_PATCH_BYTES, "fix")),)


def _read_fix(fix: Path) -> tuple[File, ...]:
    """One file, or a folder's series."""
    paths = _series(fix) if fix.is_dir() else [fix]
    return tuple(_read(path, fix.parent, MAX_PATCH_BYTES, "fix") for path in paths)


def _commits_in(fixes: tuple[File, ...]) -> list[str]:
    with contextlib.suppress(UnusableFix):  # the resolver holds the case for it
        return [name for commit in read_fix(fixes).commits for name in ids_of(commit)]
    return []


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
        lines = decode_text(read_plain_file(listing, MAX_CHECK_BYTES, "series")).split("\n")
        names = [re.sub(r"(^|\s)#.*|\s+-p1\b", "", line).strip() for line in lines]
        paths = [folder / name for name in names if name]
    else:
        paths = sorted(p for p in folder.iterdir() if p.name.lower().endswith(_PATCH_SUFFIXES))
        paths = sorted([*paths, *_wrapped_parts(folder, paths)])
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


def _wrapped_parts(folder: Path, plain: list[Path]) -> list[Path]:
    """Those that are not just a packed copy of a patch beside them, nor notes on the series."""
    wrapped = [p for p in folder.iterdir() if p.name.lower().endswith(_WRAPPED_SUFFIXES)]
    return [
        path
        for path in wrapped
        if path.with_suffix("") not in plain
        and (not plain or re.match(r"\d{4}-", path.name) or path.stem.endswith(_PATCH_SUFFIXES))
    ]


def _read(path: Path, base: Path, limit: int, what: str) -> File:
    return one_line(path.relative_to(base).as_posix()), read_plain_file(path, limit, what)
