"""A host's next event, from its last one and its new report. Pure.

Each event carries forward all that is needed of the host's past, so a reader needs only the newest.
"""

import re
from datetime import datetime, timedelta

from livesmith_contracts.hosts import (
    FAILED_STATES,
    MAX_FAILURES,
    MAX_LOADS,
    HostChanged,
    HostFailure,
    HostReport,
    Load,
)

_BUNDLE = re.compile(r"bundle-([a-z][a-z0-9]*)-([0-9]{1,9})")
_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)


def line_and_number(bundle: str | None) -> tuple[str, int] | None:
    found = _BUNDLE.fullmatch(bundle or "")
    return (found[1], int(found[2])) if found else None


def next_change(
    last: HostChanged | None, report: HostReport, now: datetime, position: int
) -> HostChanged:
    """`position` is that of the log's newest message."""
    renamed_at, cloned_until = (last.renamed_at, last.cloned_until) if last else (None, None)
    if last and last.report.hostname != report.hostname:
        # One new name is a renaming. Two in a day are machines that take turns with one id.
        if renamed_at and now - renamed_at < _DAY:
            cloned_until = now + _DAY
        renamed_at = now
    same_hour = last if last and last.counted_from and now - last.counted_from < _HOUR else None
    return HostChanged(
        report=report,
        loads=_loads(last, report, int(now.timestamp())),
        failures=_failures(last, report, position),
        counted_from=same_hour.counted_from if same_hour else now,
        count=same_hour.count + 1 if same_hour else 1,
        renamed_at=renamed_at,
        cloned_until=cloned_until,
    )


def _loads(last: HostChanged | None, report: HostReport, now: int) -> tuple[Load, ...]:
    loaded = line_and_number(report.loaded_bundle)
    kept = list(last.loads) if last and _is_unbroken(last.report, report) else []
    if loaded and report.state == "loaded" and not (kept and kept[-1][0] >= loaded[1]):
        kept.append((loaded[1], now))
    if len(kept) > MAX_LOADS:
        # Keep some of every age, or a long soak would never find a load that is old enough.
        def gap_for_its_age(index: int) -> float:
            return (kept[index + 1][1] - kept[index - 1][1]) / max(now - kept[index][1], 1)

        del kept[min(range(1, len(kept) - 1), key=gap_for_its_age)]
    return tuple(kept)


def _is_unbroken(old: HostReport, new: HostReport) -> bool:
    """The same machine and kernel, with the same bundle or a later one of its line."""
    if (old.hostname, old.kernel, old.build_id) != (new.hostname, new.kernel, new.build_id):
        return False
    before, after = _running(old), _running(new)
    if new.state == "crashed" or not (before and after):
        return False
    return before[0] == after[0] and before[1] <= after[1]


def _running(report: HostReport) -> tuple[str, int] | None:
    arriving = report.installed_bundle if report.state == "transition" else None
    return line_and_number(report.loaded_bundle or arriving)


def _failures(
    last: HostChanged | None, report: HostReport, position: int
) -> tuple[HostFailure, ...]:
    """A failure that is reported again keeps its position, unless the bundle ran in between."""
    known = last.failures if last else ()
    if report.state not in FAILED_STATES or report.installed_bundle is None:
        return known
    new = HostFailure(
        ring=report.ring,
        kernel=report.kernel,
        bundle=report.installed_bundle,
        state=report.state,
        position=position,
    )
    others = [each for each in known if each.model_copy(update={"position": position}) != new]
    had_recovered = (
        last is not None
        and (last.report.hostname, last.report.state) == (report.hostname, "loaded")
        and last.report.loaded_bundle == new.bundle
    )
    if len(others) < len(known) and not had_recovered:
        return known
    return (*others, new)[-MAX_FAILURES:]
