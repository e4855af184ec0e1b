"""Sets the operator's own fix against the commits that the records and the clone name."""

import re
from collections.abc import Sequence

from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.resolution import Commit, CommitRole, Doubt, Obstacle
from livesmith_resolver.choose import Choice, short
from livesmith_resolver.evidence import Evidence
from livesmith_resolver.statement import ids_of, overlap
from livesmith_resolver.versions import Kernel, Version

_OMITS = re.compile(r"^Omits: *([0-9a-f]{12,40})\b", re.MULTILINE)


def check(
    given: Sequence[Commit], text: str, choice: Choice, evidence: Evidence, kernel: Kernel
) -> tuple[Obstacle | None, list[str], list[Doubt]]:
    """A fix that is known to lack a part is held. One that only may lack it gets a doubt."""
    for commit in given:
        if any(map(evidence.brought_the_bug, ids_of(commit))) and len(given) == 1:
            summary = f"The fix that was given, {ids_of(commit)[0][:12]}, is what brought the bug."
            return Obstacle(code=ReasonCode.LOW_CONFIDENCE, summary=summary), [], []
    ids = [name for commit in given for name in ids_of(commit)]
    needed = [commit for commit in choice.commits if commit.role is not CommitRole.PREREQUISITE]
    absent = [c for c in needed if not overlap(ids_of(c), ids) and not _in_release(c, kernel)]
    missing = [commit for commit in absent if not overlap(ids_of(commit), omitted(text))]
    caveats = [f"The fix leaves out {short([c])} on purpose." for c in absent if c not in missing]
    if not needed and evidence.unavailable:
        source = evidence.unavailable[0]
        caveats.append(
            "No record could be read, so the fix was not checked for missing commits. "
            f"{source.name}: {source.detail}."
        )
    if choice.obstacle:
        caveats.append(choice.obstacle.summary)
    strangers = [c for c in given if not any(overlap(ids_of(c), ids_of(known)) for known in needed)]
    if len(needed) < 2 or len(strangers) >= len(missing):
        return None, caveats, []
    if not strangers:
        summary = (
            f"The fix that was given lacks {short(missing)}, of the {len(needed)} commits that fix "
            f"this CVE. To leave one out on purpose, put `Omits: COMMIT` above the diff."
        )
        return Obstacle(code=ReasonCode.INCOMPLETE_FIX, summary=summary), caveats, []
    summary = (
        f"The CVE is fixed by {short(needed)}. The fix that was given has fewer commits, and "
        "nothing shows that it covers them all."
    )
    return None, caveats, [Doubt(summary=summary, bars_skip=True)]


def omitted(text: str) -> list[str]:
    """The commits that the operator leaves out on purpose."""
    return _OMITS.findall(text)


def _in_release(commit: Commit, kernel: Kernel) -> bool:
    release = Version.parse(commit.release or "")
    return bool(release and kernel.has(release))
