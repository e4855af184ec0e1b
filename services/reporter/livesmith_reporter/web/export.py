"""A run's pages as plain files, which open with no server and run no script."""

from collections.abc import AsyncIterator
from pathlib import Path

from livesmith_cases.runs import Run
from livesmith_contracts.layout import PAGE_INDEX
from livesmith_contracts.report import CaseSummary
from livesmith_reporter.api.artifacts import content_of
from livesmith_reporter.case_files import Files
from livesmith_reporter.run_status import RunStatus
from livesmith_reporter.web.case_view import CaseView, case_view
from livesmith_reporter.web.render import asset, render
from livesmith_reporter.web.situation import Situation
from livesmith_runtime.bus import Bus
from livesmith_runtime.files import write_atomically

_POLICY = (
    "default-src 'none'; style-src 'self' file:; img-src 'self' file:; "
    "form-action 'none'; base-uri 'none'"
)


def _stem(row: CaseSummary) -> str:
    return row.folder.replace("/", "_")


class _Links:
    """Notes the files that a page links to. No module is among them: it may be revoked later."""

    served = False
    server: str | None = None

    def __init__(self) -> None:
        self.linked: Files = {}

    def asset(self, name: str) -> str:
        self.linked[name] = asset(name)
        return name

    def run(self, run_id: str) -> str:
        return PAGE_INDEX

    def case(self, run_id: str, row: CaseSummary) -> str:
        return f"{_stem(row)}.html"

    def file(self, view: CaseView, kind: str, attempt: int = 0) -> str | None:
        name = view.file(kind, attempt)
        if name is None or name.endswith((".deb", ".ko", ".rpm")):
            return None
        # As .txt, so that no browser or web server takes a log for a page.
        path = f"{_stem(view.row)}/{name}.txt"
        self.linked[path] = view.files[name]
        return path


async def export_pages(bus: Bus, run: Run, folder: Path) -> Path:
    async for name, data in page_files(bus, run):
        write_atomically(folder / name, data)
    return folder / PAGE_INDEX


async def page_files(bus: Bus, run: Run) -> AsyncIterator[tuple[str, bytes]]:
    """Each once, with its path. The index comes last."""
    given: set[str] = set()
    situation, tally = await Situation.load(bus), await RunStatus.of(bus, run)
    common = {"policy": _POLICY, "situation": situation, "copied_at": tally.updated_at}

    def new_files(name: str, template: str, **values: object) -> Files:
        links = _Links()
        page = render(template, links, **common, **values).encode()
        files = {path: file for path, file in links.linked.items() if path not in given}
        given.update(files)
        return files | {name: page}

    for member in run.members:
        view = await case_view(run, member, bus, situation)
        for path, file in new_files(_Links().case(run.id, view.row), "case", view=view).items():
            yield path, await content_of(file, bus.blobs)
    whole = await situation.of_run(tally)
    rows, _ = whole.rows(None, 0, len(run.members))
    for path, file in new_files(PAGE_INDEX, "run", run=whole, rows=rows, only=None).items():
        yield path, await content_of(file, bus.blobs)
