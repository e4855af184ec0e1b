"""Which new fixes go into a line's next bundle, given the bundles that have failed. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from livesmith_contracts.base import Blob
from livesmith_contracts.decisions import Failure
from livesmith_contracts.inputs import Bundle, BundledFix
from livesmith_kernel.merge import Conflict, Conflicts, merge
from livesmith_kernel.patch import parse

MAX_FIXES = 500


@dataclass(frozen=True)
class FailedBundle:
    """One that failed because of what it holds, and not because of its environment."""

    bundle: Bundle
    summary: str
    failure: Failure | None = None


@dataclass
class Selection:
    kept: Mapping[str, BundledFix]
    # The new fixes that go in, the most wanted first. One may replace a kept fix of its CVE.
    added: list[BundledFix]
    # By CVE, why a new fix does not. One that is in neither has its turn in a later bundle.
    left_out: dict[str, str] = field(default_factory=dict)

    @property
    def fixes(self) -> dict[str, BundledFix]:
        return dict(sorted({**self.kept, **{fix.cve_id: fix for fix in self.added}}.items()))

    def leave_out(self, reasons: Mapping[str, str]) -> None:
        self.left_out |= reasons
        self.added = [fix for fix in self.added if fix.cve_id not in reasons]

    def new_in(self, failed: FailedBundle) -> list[BundledFix]:
        """Its fixes that are new. None, unless this bundle would hold all that it held."""
        fixes, held = self.fixes, contents(failed.bundle.fixes)
        if any(cve not in fixes or fixes[cve].patch != patch for cve, patch in held.items()):
            return []
        return [fix for fix in self.added if fix.cve_id in held]


def contents(fixes: Sequence[BundledFix]) -> dict[str, Blob]:
    return {fix.cve_id: fix.patch for fix in fixes}


def select(
    kept: Mapping[str, BundledFix],
    new: Sequence[BundledFix],
    failures: Sequence[FailedBundle],
    patches: Mapping[Blob, str],
) -> Selection:
    """No kept fix gives way to another CVE's. Clashes among the kept ones are for the caller.

    Where a bundle with several new fixes has failed, some are put off. So each bundle halves the
    suspects, whether it passes or fails, until one is left.
    """
    selection = Selection(kept, list(new))
    while reasons := (
        _at_fault(selection, failures) or _clashing(selection, patches) or _too_many(selection)
    ):
        selection.leave_out(reasons)
    for failed in reversed(failures):
        if len(suspects := selection.new_in(failed)) > 1:
            named = changing(failed.failure, suspects, patches)
            later = named if 0 < len(named) < len(suspects) else suspects[len(suspects) // 2 :]
            selection.added = [fix for fix in selection.added if fix not in later]
    # What was put off may have been a fix's new patch, and its old one is back.
    while reasons := _clashing(selection, patches):
        selection.added = [fix for fix in selection.added if fix.cve_id not in reasons]
    return selection


def changing(
    failure: Failure | None, fixes: Sequence[BundledFix], patches: Mapping[Blob, str]
) -> list[BundledFix]:
    """The fixes that change the source or object file which a failure names."""
    if not (failure and failure.location.file):
        return []
    stem = PurePath(failure.location.file).stem
    return [
        fix
        for fix in fixes
        if any(PurePath(file.path).stem == stem for file in parse(patches[fix.patch]))
    ]


def _at_fault(selection: Selection, failures: Sequence[FailedBundle]) -> dict[str, str]:
    for failed in reversed(failures):
        if len(suspects := selection.new_in(failed)) == 1:
            return {suspects[0].cve_id: f"{failed.bundle.name} failed with it. {failed.summary}"}
    return {}


def _clashing(selection: Selection, patches: Mapping[Blob, str]) -> dict[str, str]:
    clashes: Sequence[Conflict] = ()
    try:
        if selection.added:
            merge({cve: patches[fix.patch] for cve, fix in selection.fixes.items()})
    except Conflicts as conflicts:
        clashes = conflicts.found
    staying = selection.fixes.keys() - {fix.cve_id for fix in selection.added}
    reasons = {}
    for cve in (fix.cve_id for fix in selection.added):
        if clash := next((c for c in clashes if {*c.patches} - staying == {cve}), None):
            reasons[cve] = f"{clash}."
        else:
            staying.add(cve)
    return reasons


def _too_many(selection: Selection) -> dict[str, str]:
    further = [fix.cve_id for fix in selection.added if fix.cve_id not in selection.kept]
    room = max(MAX_FIXES - len(selection.kept), 0)
    return dict.fromkeys(further[room:], f"A bundle holds at most {MAX_FIXES} fixes.")
