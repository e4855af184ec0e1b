"""Keeps a run's folder equal to what the log says. It reads no clock and names no machine."""

import asyncio
import contextlib
import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from livesmith_cases.runs import Member, Run
from livesmith_contracts import layout
from livesmith_contracts.base import Blob
from livesmith_contracts.events import CaseRef
from livesmith_contracts.history import Stored
from livesmith_contracts.report import CaseSummary, Summary
from livesmith_reporter import report, summary
from livesmith_reporter.case_files import Files, generation_files
from livesmith_runtime.blobs import Blobs
from livesmith_runtime.bus import BUS_ERRORS, Bus
from livesmith_runtime.errors import InputError
from livesmith_runtime.files import write_atomically
from livesmith_runtime.text import first_few

logger = logging.getLogger(__name__)

_DELIVERED = (layout.MODULE, f"{layout.MODULE}.sha256", layout.BUNDLE_MANIFEST)
_CANDIDATE = (
    layout.CANDIDATE_MODULE,
    layout.REVIEW_PAGE,
    layout.CANDIDATE_PATCH,
    layout.CANDIDATE_AUDIT,
    layout.CANDIDATE_VERIFICATION,
)
_EVENT_ID = re.compile(rb'^\{"schema_version":\d+,"id":"(\w+)"', re.MULTILINE)


def event_lines(events: Iterable[Stored]) -> bytes:
    """The stored bytes themselves, so that the digest chain can be checked from the file."""
    return b"".join(stored.data.replace(b"\n", b" ") + b"\n" for stored in events)


def _knows_more(folder: Path, events: bytes) -> bool:
    """Whether a case's folder was written from events that are not among these."""
    record = folder / layout.EVENTS
    present = record.read_bytes() if record.is_file() else b""
    if events.startswith(present):
        return False
    return not set(_EVENT_ID.findall(present)) <= set(_EVENT_ID.findall(events))


def _refuse_to_go_back(folder: Path, events: bytes) -> None:
    if _knows_more(folder, events):
        raise InputError(
            f"{folder} has events that the log lacks, so writing it could bring back a module "
            "that was revoked.",
            hint="If the log was cut or restored from a backup, run `livesmith recover --workdir "
            "DIR`. If the folder is from a copy of this log, give --workdir another.",
        )


def _remove(folder: Path, names: Iterable[str]) -> None:
    """Only what we once wrote is removed. A person's own notes in the folder stay."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
        for parent in (folder / above for above in Path(name).parents[:-1]):
            with contextlib.suppress(OSError):  # it is gone, or holds more
                parent.rmdir()


def _take_back(folder: Path, names: Iterable[str]) -> None:
    for pattern in ("livesmith-*.rpm", "livesmith-*.deb"):
        for package in folder.glob(layout.package(pattern)):
            package.unlink(missing_ok=True)
    _remove(folder, names)


def write_copy(folder: Path, files: Mapping[str, bytes]) -> None:
    """Make a case's folder equal to these files, which another machine has projected."""
    _refuse_to_go_back(folder, files.get(layout.EVENTS, b""))
    moved = (name.split("/", 2)[2] for name in files if re.match(r"generations/\d+/.", name))
    _take_back(folder, {*_DELIVERED, *_CANDIDATE, layout.AUDIT, *moved} - files.keys())
    for name in sorted(files, key=lambda name: name == layout.REPORT):
        write_atomically(folder / name, files[name])


async def rewrite_existing(
    bus: Bus, run_ids: Iterable[str], workdirs: Sequence[Path]
) -> list[Path]:
    """Bring every folder that these runs have in these workdirs up to date. None is made."""
    written, problems = [], []
    for run_id in dict.fromkeys(run_ids):
        if places := [workdir for workdir in workdirs if os.access(workdir / run_id, os.F_OK)]:
            run = await Run.load(bus, run_id)
            for workdir in places:
                try:
                    await RunFolder(run, bus.blobs, workdir).write_all()
                    written.append(workdir / run_id)
                except BUS_ERRORS:
                    raise
                except (InputError, OSError) as error:  # the others must still lose the module
                    problems.append(f"{workdir / run_id} ({error})")
    if problems:
        raise InputError(
            "The decision is in the log, but these folders could not be written, and may still "
            f"hold a module that was withdrawn: {first_few(problems, 5)}.",
            hint="Delete each, or mend the cause and repeat this command.",
        )
    return written


class RunFolder:
    def __init__(self, run: Run, blobs: Blobs, workdir: Path) -> None:
        self.path = workdir / run.id
        self._run = run
        self._blobs = blobs
        self._errors: dict[CaseRef, str] = {}

    async def write_all(self) -> Summary:
        for member in self._run.members:
            await self.write_case(member)
            await asyncio.sleep(0)  # for Ctrl-C
        return await self.write_summary()

    async def write_case(self, member: Member) -> None:
        history, folder = member.history, self.path / summary.case_folder(self._run, member)
        if _knows_more(folder, event_lines(history.stored)):
            await self._run.refresh(member)  # another process may only have been quicker
            _refuse_to_go_back(folder, event_lines(history.stored))
        if not history.stored:
            return
        await self._write(folder, {layout.EVENTS: event_lines(history.stored)})
        error = history.damage
        if error is None:
            try:
                await self._write_generations(folder, member)
            except (*BUS_ERRORS, OSError):
                raise
            except Exception as failure:
                logger.warning("cannot project %s: %s", member.entry.name, failure)
                error = f"{type(failure).__name__}: {failure}"
        self._errors.pop(history.ref, None)
        if error is not None and history.ended:
            self._errors[history.ref] = error
            _take_back(folder, (*_DELIVERED, *_CANDIDATE))
            minimal = report.minimal_report(self._run, member, error)
            await self._write(folder, {layout.REPORT: minimal.to_json()})

    async def _write_generations(self, folder: Path, member: Member) -> None:
        case = member.history.case
        assert case is not None
        # Whichever generation was revoked: this folder may not have been written since.
        if any(each.barred_by for each in (*case.earlier, case)):
            if not case.succeeded:
                _take_back(folder, _DELIVERED)
            if case.candidate is None:
                _remove(folder, _CANDIDATE)
        current = await generation_files(self._run, member, case, self._blobs)
        for index, earlier in enumerate(case.earlier):
            as_it_was = replace(earlier, earlier=case.earlier[:index])
            files = await generation_files(self._run, member, as_it_was, self._blobs)
            await self._write(folder / layout.generation(earlier.generation), files)
            _remove(folder, files.keys() - current.keys())
        # The one file that a generation can lose: it is the last attempt's, which may have none.
        _remove(folder, {layout.AUDIT} - current.keys())
        await self._write(folder, current)

    def row(self, member: Member) -> CaseSummary:
        """Of a case that has just been written."""
        return summary.case_summary(self._run, member, self._errors.get(member.history.ref))

    async def write_summary(self) -> Summary:
        result = summary.summarize(self._run, self._errors)
        await self._write(self.path, {layout.EVENTS: event_lines(self._run.messages)})
        await self.write_overview(result)
        return result

    async def write_overview(self, result: Summary) -> None:
        files: Files = {
            "run_config.json": summary.run_config(self._run).to_json(),
            "summary.md": summary.markdown(result),
            "summary.json": result.to_json(),
        }
        await self._write(self.path, files)

    async def _write(self, folder: Path, files: Files) -> None:
        # A few names come from events, and events may come from an archive.
        if any(name.startswith("/") or ".." in name.split("/") for name in files):
            raise ValueError("an event names a file outside its case's folder")
        for name, content in files.items():
            path = folder / name
            present = path.read_bytes() if path.is_file() else None
            if isinstance(content, Blob):
                if present is None or Blob.of(present) != content:
                    write_atomically(path, await self._blobs.get(content))
            elif present != content:
                write_atomically(path, content)
