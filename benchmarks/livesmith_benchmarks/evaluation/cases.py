"""A folder of cases. Files are read by name, so a reference answer beside them stays unread."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import StringConstraints, ValidationError

from livesmith_cases.input_files import CHECK_LANGUAGES
from livesmith_contracts.analysis import SemanticRole
from livesmith_contracts.base import Model, Sha256, digest
from livesmith_contracts.codes import FailureCategory, ReasonCode, Status
from livesmith_kernel.cover.patches import CASE_PATCH
from livesmith_resolver.inputs.case_inputs import Sources
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import decode_text, one_line, read_limited

EXPECTED = "expected.json"
MAX_CASES = 10_000
_MAX_LABEL_BYTES = 2**20
_NO_SUCH_YEAR = "CVE-0000-"
M = TypeVar("M", bound=Model)


class Expected(Model):
    """expected.json"""

    expected_report_status: Status | None = None
    expected_failure_category: FailureCategory | None = None
    expected_reason_code: ReasonCode | None = None
    expected_commit: Annotated[str, StringConstraints(pattern="^[0-9a-f]{12,40}$")] | None = None
    # Whether a patch that livesmith built, known by its digest, means what the fix means.
    judged_patches: dict[Sha256, Literal["faithful", "deviates"]] = {}


class ExpectedUnit(Model):
    file: str
    function: str | None = None
    change_id: str | None = None
    semantic_role: SemanticRole | None = None


class ExpectedUnits(Model):
    """expected_change_units.json"""

    units: tuple[ExpectedUnit, ...]


class ExpectedFailure(Model):
    """expected_failure.json: the first failure, whether or not a rewrite then mends it."""

    category: FailureCategory
    reason_code: ReasonCode | None = None


class ExpectedPlan(Model):
    """expected_rewrite_plan.json"""

    decision: Literal["build", "rewrite", "manual_required", "stop"]


@dataclass(frozen=True)
class Labels:
    outcome: Expected = field(default_factory=Expected)
    units: ExpectedUnits | None = None
    failure: ExpectedFailure | None = None
    plan: ExpectedPlan | None = None


@dataclass(frozen=True)
class EvalCase:
    name: str
    patch: Path | None = None
    checks: tuple[Path, ...] = ()
    labels: Labels = Labels()

    @property
    def cve_id(self) -> str:
        """A run takes only CVE ids, so any other name stands under one that cannot exist."""
        if re.fullmatch(r"CVE-\d{4}-\d{4,19}", self.name):
            return self.name
        return f"{_NO_SUCH_YEAR}{int(digest(self.name.encode(errors='replace'))[:10], 16):013}"


def read(folder: Path, only: Sequence[str] = ()) -> list[EvalCase]:
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    found = {
        entry.name: entry
        for entry in entries
        if (entry / CASE_PATCH).is_file() or (entry / EXPECTED).is_file()
    }
    if not 0 < len(found) <= MAX_CASES:
        raise InputError(
            f"{folder} holds {len(found)} cases, and from 1 to {MAX_CASES} are needed.",
            hint=f"Give the folder above the cases, each of which has {CASE_PATCH} or {EXPECTED}.",
        )
    if unknown := sorted(set(only) - set(found)):
        raise InputError(
            f"{folder} has no case named {one_line(', '.join(unknown))}.",
            hint="Name each case as its folder is named.",
        )
    return [_case(path) for name, path in found.items() if not only or name in only]


def _case(folder: Path) -> EvalCase:
    patch = folder / CASE_PATCH if (folder / CASE_PATCH).is_file() else None
    if (outcome := _label(folder / EXPECTED, Expected)) is None:
        return EvalCase(folder.name, patch)
    labels = Labels(
        outcome,
        _label(folder / "expected_change_units.json", ExpectedUnits),
        _label(folder / "expected_failure.json", ExpectedFailure),
        _label(folder / "expected_rewrite_plan.json", ExpectedPlan),
    )
    checks = (folder / f"check{suffix}" for suffix in CHECK_LANGUAGES)
    return EvalCase(folder.name, patch, tuple(filter(Path.is_file, checks)), labels)


def _label(file: Path, kind: type[M]) -> M | None:
    if not file.is_file():
        return None
    try:
        return kind.model_validate_json(decode_text(read_limited(file, _MAX_LABEL_BYTES, "label")))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "it"
        raise InputError(
            f"{file} is not a valid label: {one_line(where)}: {one_line(first['msg'])}.",
            hint="docs/eval.md lists the labels and their values.",
        ) from None


def version(folder: Path, cases: Sequence[EvalCase]) -> str:
    """Changes with any input or label of these cases."""
    total = hashlib.sha256()
    for case in cases:
        total.update(repr((case.name, case.labels)).encode())
        for path in filter(None, (case.patch, *case.checks)):
            with path.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
    return f"{folder.resolve().name}-{total.hexdigest()[:12]}"


def as_sources(
    cases: Sequence[EvalCase], scratch: Path, records: Path | None, stable_git: Path | None
) -> Sources:
    """All that a run gets to see of the cases: their patches and their checks."""
    fixes, checks = scratch / "fixes", scratch / "checks"
    fixes.mkdir()
    checks.mkdir()
    for case in cases:
        if case.patch:
            (fixes / f"{case.cve_id}.patch").symlink_to(case.patch.resolve())
        for check in case.checks:
            (checks / f"{case.cve_id}{check.suffix}").symlink_to(check.resolve())
    return Sources(fixes, records, checks, stable_git)
