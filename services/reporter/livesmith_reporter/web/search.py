"""Finds cases, bundles and runs by any part of their names."""

from dataclasses import dataclass
from itertools import islice

from livesmith_contracts.events import BundleRequested
from livesmith_reporter.api.queries import Queries
from livesmith_reporter.bundle_records import BundleRow, bundle_rows
from livesmith_reporter.web.situation import Row, RunView, Situation

# Text that is pasted from an advisory often has typographic dashes.
_DASHES = str.maketrans(dict.fromkeys(map(chr, (*range(0x2010, 0x2016), 0x2212)), "-"))


@dataclass(frozen=True)
class Found:
    """Each list has the newest first."""

    part: str
    situation: Situation
    cases: list[Row]
    bundles: list[BundleRow]
    runs: list[RunView]
    # Set if any of the lists goes on.
    next_offset: int | None


def normalised(text: str) -> str:
    return "-".join(text.translate(_DASHES).upper().split())


async def search(queries: Queries, text: str, offset: int, limit: int) -> Found:
    await queries.projection.catch_up()
    part, end = normalised(text), offset + limit
    newest_first = list(reversed(queries.projection.runs.values()))

    def is_wanted(asked: BundleRequested) -> bool:
        names = (asked.bundle.name, *(fix.cve_id for fix in asked.bundle.fixes))
        return any(part in name.upper() for name in names)

    # One more than a page of each, to learn whether there is another page.
    matches = ((run, row) for run in newest_first if not run.is_bundle for row in run.holding(part))
    cases = list(islice(matches, offset, end + 1))
    bundles = (await bundle_rows(queries.bus, is_wanted))[::-1][offset : end + 1]
    runs = [run for run in newest_first if part in run.id.upper()][offset : end + 1]
    shown = {*runs, *(run for run, _ in cases)}
    situation = await Situation.load(queries.bus, ask_workers=not all(r.finished for r in shown))
    views = {run: await situation.of_run(run) for run in shown}
    return Found(
        part,
        situation,
        [views[run].row(row) for run, row in cases[:limit]],
        bundles[:limit],
        [views[run] for run in runs[:limit]],
        end if max(len(cases), len(bundles), len(runs)) > limit else None,
    )
