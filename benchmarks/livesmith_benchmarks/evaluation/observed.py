"""What became of a case, as its run's folder has it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from livesmith_benchmarks.evaluation.cases import EvalCase
from livesmith_contracts import layout
from livesmith_contracts.base import Model, digest
from livesmith_contracts.codes import FailureCategory, ReasonCode, Status
from livesmith_contracts.report import Report, Summary
from livesmith_contracts.resolution import Commit
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import read_limited

_MAX_BYTES = 256 * 2**20
M = TypeVar("M", bound=Model)


class Result(StrEnum):
    SUCCESS = auto()
    CANDIDATE = auto()
    PINNED = auto()
    MISS = auto()


class _Commits(Model):
    selected: tuple[Commit, ...] = ()
    candidates: tuple[Commit, ...] = ()


@dataclass(frozen=True)
class Observed:
    case: EvalCase
    folder: Path
    report: Report

    @property
    def result(self) -> Result:
        report = self.report
        if self.pinned:
            loaded = report.verification and report.verification.result == "passed"
            return Result.PINNED if loaded else Result.MISS
        if self.left_out:
            return Result.MISS
        if report.status is Status.SUCCESS:
            return Result.SUCCESS
        return Result.CANDIDATE if report.candidate else Result.MISS

    @property
    def pinned(self) -> bool:
        report = self.report
        module = report.attempts[-1].module if report.attempts else None
        return bool((module and module.pinned) or (report.audit and report.audit.pinned))

    @property
    def left_out(self) -> list[str]:
        """The hunks that a module which passed in the VM does not hold."""
        report = self.report
        if not report.audit or not (report.candidate or report.artifact):
            return []
        return [f"{h.file}#{h.hunk}" for h in report.audit.hunks if h.state == "missing"]

    @property
    def built(self) -> bool:
        return bool(self.report.attempts and self.report.attempts[-1].module)

    @property
    def came_and_went(self) -> bool:
        """It was loaded with its objects patched, and unloaded."""
        seen = self.report.verification
        return bool(seen and seen.level >= 3 and not seen.dmesg_problems)

    @property
    def first_failure(self) -> tuple[FailureCategory | None, ReasonCode | None]:
        report = self.report
        if report.attempts and (failure := report.attempts[0].failure):
            return failure.category, failure.reason_code
        return report.failure_category, report.reason_code

    @property
    def decision(self) -> str:
        """What was done about the fix as it came."""
        if len(self.report.attempts) > 1:
            return "rewrite"
        stops = {Status.SUCCESS: "build", Status.MANUAL_REQUIRED: "manual_required"}
        return stops.get(self.report.status, "stop")

    @property
    def ranked_commits(self) -> list[Commit]:
        file = self.folder / layout.CANDIDATES
        found = _read(file, _Commits) if file.exists() else _Commits()
        ranked = found.candidates or found.selected
        return [commit for commit in ranked if commit.commit_id]

    def missing_evidence(self) -> Iterator[str]:
        """What its report should hold or point to, for the way it ended, and does not."""
        report = self.report
        needed: dict[str, object] = {"the full report": not report.projection_error}
        paths = [layout.EVENTS, report.final_patch, report.line_evidence]
        paths += [path for a in report.attempts for path in (a.output_patch, a.build_log, a.audit)]
        if report.status is not Status.SUCCESS:
            needed["a reason"] = report.skip_reason or report.reason_code
            needed["next_step"] = report.next_step
            paths += [layout.FAILURE] if report.reason_code else []
        if module := report.artifact or (report.candidate and report.candidate.module):
            file, seen = self.folder / module.path, report.verification
            needed["the module, with its digest"] = (
                file.is_file() and digest(file.read_bytes()) == module.sha256
            )
            needed |= {"audit": report.audit, "verification": seen}
            needed["change_units"] = report.change_units
            paths += [
                layout.ORIGINAL_PATCH,
                report.candidate.review_page if report.candidate else None,
            ]
            if seen:
                needed["uname_r"], needed["objects_patched"] = seen.uname_r, seen.objects_patched
                needed["load_return_code"] = seen.load_return_code is not None
                if self.result is not Result.PINNED:
                    needed["unload_return_code"] = seen.unload_return_code is not None
                paths += [seen.log_path, seen.dmesg_path]
        yield from (name for name, value in needed.items() if not value)
        yield from (p for p in dict.fromkeys(paths) if p and not (self.folder / p).is_file())


def _read(file: Path, kind: type[M]) -> M:
    try:
        return kind.model_validate_json(read_limited(file, _MAX_BYTES, "run's file"))
    except ValidationError:
        raise InputError(
            f"{file} is damaged.", hint="Write the folder again with `livesmith replay`."
        ) from None


def observe(cases: Sequence[EvalCase], runs: Sequence[Path], release: str | None) -> list[Observed]:
    """Those of the cases that the runs hold. Of several runs, the last that has a case counts."""
    folders: dict[str, Path] = {}
    releases = set()
    for run in runs:
        if not (run / "summary.json").is_file():
            raise InputError(
                f"{run} is not a run's folder.",
                hint="Check --workdir, or write the folder again with `livesmith replay`.",
            )
        for row in _read(run / "summary.json", Summary).cases:
            if release in (None, row.kernel_version):
                folders[row.cve_id] = run.resolve() / row.folder
                releases.add(row.kernel_version)
    if len(releases) > 1:
        raise InputError(
            f"These runs are for several kernels: {', '.join(sorted(releases))}.",
            hint="Choose one with --kernel-version.",
        )
    held = [(case, folders[case.cve_id]) for case in cases if case.cve_id in folders]
    if not held:
        raise InputError(
            "The run holds none of these cases.", hint="Check --run and --kernel-version."
        )
    if unended := [case.name for case, folder in held if not (folder / layout.REPORT).exists()]:
        raise InputError(
            f"{len(unended)} of the cases have not ended, such as {unended[0]}.",
            hint="Finish the run with `livesmith run --resume`, or leave them out with --case.",
        )
    return [Observed(case, folder, _read(folder / layout.REPORT, Report)) for case, folder in held]
