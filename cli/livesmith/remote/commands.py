"""What the commands that name a run do with --server."""

import base64
import contextlib
import re
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer

from livesmith import console, run_views
from livesmith.remote.client import Client
from livesmith.remote.copy import copy_archive, copy_files, copy_run
from livesmith.remote.settings import Remote, refuse_options
from livesmith.session import DEFAULT_WORKDIR, INTERRUPTED
from livesmith.submit import Submission, require_writable
from livesmith_cases.input_files import File
from livesmith_contracts import api, layout
from livesmith_contracts.report import CaseSummary, Summary
from livesmith_reporter import bundle_requests, latest_link
from livesmith_reporter.api.refusals import validated
from livesmith_reporter.ledger import revoking
from livesmith_reporter.ledger.contents import ArchiveManifest
from livesmith_reporter.summary import OPEN
from livesmith_resolver.inputs.case_inputs import Sources
from livesmith_runtime.errors import InputError

_POLL_SECONDS = 1
_UNSERVED_SECONDS = 8


@contextlib.contextmanager
def connected(remote: Remote) -> Iterator[Client]:
    with contextlib.closing(Client(remote)) as client:
        yield client


def uploads(
    sources: Sources, cves: Iterable[str], *, briefly: bool = False
) -> dict[str, dict[str, Any]]:
    def upload(file: File) -> dict[str, str]:
        name = re.sub(r"[^\w./-]|(?:^|(?<=/))[.-]", "_", file[0], flags=re.ASCII)
        return {"name": name, "content": base64.b64encode(file[1]).decode(), "encoding": "base64"}

    refuse_options(stable_git=sources.stable_git)
    files = {}
    for cve in cves:
        found = sources.read(cve, briefly=briefly)
        if found.problem:  # without it, the server would look for another fix than yours
            raise InputError(f"{cve}: {found.problem}", hint="Nothing was submitted.")
        for _, reason in found.unread_records:
            console.say(f"{cve}: {reason}. It is left out.", "yellow")
        if found.fixes or found.records or found.check:
            files[cve] = {
                "fixes": list(map(upload, found.fixes)),
                "records": list(map(upload, found.records)),
                "check": found.check and upload(found.check),
            }
    return files


def start(remote: Remote, submission: Submission) -> tuple[Summary, Path]:
    cves = []
    for entry in submission.manifest.entries:
        if entry.invalid_text is None:
            cves.append(entry.name)
        else:
            said = f"line {entry.line}: not a CVE id, and left out: {entry.invalid_text}"
            console.say(said, "yellow")
    with console.still(f"reading the records and fixes of {len(cves)} CVEs"):
        files = uploads(submission.sources, cves)
    asked = validated(
        api.TaskRequest,
        cves=cves,
        kernel_version=submission.releases,
        priority=submission.priority,
        offline=submission.offline or remote.offline,
        confidential=submission.confidential,
        files=files,
        idempotency_key=secrets.token_hex(16),
    )
    require_writable(submission.workdir)
    with connected(remote) as client:
        client.get(api.TaskList, "/tasks", limit=1)  # a wrong token is found before the upload
        with console.still("submitting the run"):
            run_id = client.post(api.Accepted, "/tasks", asked).task_id
        latest_link.point_link(submission.workdir, run_id)
        return _follow(client, run_id, submission.workdir)


def resume(remote: Remote, run: str, workdir: Path | None) -> tuple[Summary, Path]:
    with connected(remote) as client:
        return _follow(client, client.run_id(run), _workdir(run, workdir))


def _workdir(run: str, given: Path | None) -> Path:
    return given or (Path(run).resolve().parent if Path(run).is_dir() else DEFAULT_WORKDIR)


def _follow(client: Client, run_id: str, workdir: Path) -> tuple[Summary, Path]:
    console.say(f"Run {run_id}, into {workdir / run_id}. Its page is {client.url}/runs/{run_id}")
    shown: dict[str, str] = {}
    since, warned, ask_at = 0, set[str](), time.monotonic() + _UNSERVED_SECONDS
    try:
        while True:
            pages = list(_pages(client, run_id, since))
            for row in (row for page in pages for row in page.cases):
                if shown.get(row.folder) != (state := run_views.state(row)).plain:
                    shown[row.folder] = state.plain
                    console.say(run_views.line(row, state))
            if pages[0].state == "finished":
                with console.still("copying the run's folder"):
                    return copy_run(client, run_id, workdir), workdir / run_id
            if time.monotonic() > ask_at:
                workers = client.get(api.Unserved, f"/tasks/{run_id}/unserved")
                for folder, doing in workers.progress.items():
                    console.say(f"{folder}: {doing}", "dim")
                total = pages[0].total
                console.say(f"{total - pages[0].counts[OPEN]} of {total} cases have ended", "dim")
                reasons = set(workers.cases.values())
                for reason in sorted(reasons - warned):
                    console.say(f"Waiting: {reason}.", "yellow")
                warned, ask_at = reasons, time.monotonic() + _UNSERVED_SECONDS
            since = pages[0].position
            time.sleep(_POLL_SECONDS)
    except KeyboardInterrupt:
        again = f"livesmith run --resume {run_id} --server {client.url}"
        console.say(f"The run goes on. To follow it again: {again}", "yellow")
        raise typer.Exit(INTERRUPTED) from None


def _pages(client: Client, run_id: str, since: int) -> Iterator[api.TaskStatus]:
    offset: int | None = 0
    while offset is not None:
        page = client.get(
            api.TaskStatus, f"/tasks/{run_id}", since=since, offset=offset, limit=api.MAX_PAGE
        )
        yield page
        offset = page.next_offset


def status(remote: Remote, run: str) -> tuple[Summary, dict[str, str], dict[str, str]]:
    """With the cases that no worker can take, and the progress of those that one has."""
    with connected(remote) as client:
        path = f"/tasks/{client.run_id(run)}"
        summary = client.get(Summary, f"{path}/report")
        if summary.finished_at is not None:
            return summary, {}, {}
        workers = client.get(api.Unserved, f"{path}/unserved")
        return summary, workers.cases, workers.progress


def latest_runs(remote: Remote, most: int) -> list[Summary]:
    """Oldest first."""
    with connected(remote) as client:
        tasks = client.get(api.TaskList, "/tasks", limit=most).tasks
        return [client.get(Summary, f"/tasks/{task.task_id}/report") for task in reversed(tasks)]


def cancel(remote: Remote, run: str, cves: Sequence[str]) -> Summary:
    with connected(remote) as client:
        path = f"/tasks/{client.run_id(run)}"
        done = client.post(api.Changed, f"{path}/cancel", validated(api.CancelRequest, cves=cves))
        console.say(f"Cases cancelled: {len(done.changed)}.")
        return client.get(Summary, f"{path}/report")


def retry(
    remote: Remote, run: str, cves: Sequence[str], sources: Sources, workdir: Path | None
) -> tuple[Summary, Path]:
    with connected(remote) as client:
        run_id = client.run_id(run)
        rows = client.get(Summary, f"/tasks/{run_id}/report").cases
        names = [cve.upper() for cve in cves] or [r.cve_id for r in rows if r.status != "success"]
        asked = validated(api.RetryRequest, cves=cves, files=uploads(sources, dict.fromkeys(names)))
        client.post(api.Changed, f"/tasks/{run_id}/retry", asked, repeatable=False)
        return _follow(client, run_id, _workdir(run, workdir))


def review(
    remote: Remote, run: str, cve: str, asked: api.ReviewRequest, workdir: Path | None
) -> tuple[CaseSummary, Path]:
    (name,) = validated(api.CancelRequest, cves=[cve]).cves
    with connected(remote) as client:
        run_id, into = client.run_id(run), _workdir(run, workdir)
        done = client.post(api.Reviewed, f"/tasks/{run_id}/cases/{name}/review", asked)
        if done.note:
            console.say(done.note, "yellow")
        copy_run(client, run_id, into)
        return done.case, into / run_id


def replay(remote: Remote, run: str, workdir: Path | None) -> tuple[Summary, Path]:
    with connected(remote) as client:
        run_id, into = client.run_id(run), _workdir(run, workdir)
        return copy_run(client, run_id, into, afresh=True), into / run_id


def revoke(remote: Remote, run: str, workdir: Path | None, **fields: object) -> revoking.Revoked:
    """Copies that are here lose their modules too."""
    with connected(remote) as client:
        asked = validated(revoking.RevokeRequest, task_id=client.run_id(run), **fields)
        done, into = client.call(revoking.revoke, asked), _workdir(run, workdir)
        fallen = (*done.flagged_bundles, *done.same_patch, *done.taught)
        run_ids = dict.fromkeys((asked.task_id, *(ref.run_id for ref in fallen)))
        here = [run_id for run_id in run_ids if (into / run_id).is_dir()]
        for run_id in here:
            copy_run(client, run_id, into, afresh=True)
        folders = tuple(str(into.resolve() / run_id) for run_id in here)
        return done.model_copy(update={"folders": folders})


def reinstate(remote: Remote, run: str, **fields: object) -> revoking.Reinstated:
    with connected(remote) as client:
        asked = validated(revoking.ReinstateRequest, task_id=client.run_id(run), **fields)
        return client.call(revoking.reinstate, asked)


def bundle(
    remote: Remote, runs: Sequence[str], workdir: Path, **fields: object
) -> tuple[Summary, Path, bundle_requests.Suspects]:
    with connected(remote) as client:
        task_ids = [client.run_id(name) for name in runs]
        asked = validated(bundle_requests.BundleRequest, task_ids=task_ids, **fields)
        require_writable(workdir)
        run_id = client.call(bundle_requests.request_bundle, asked).task_id
        summary, folder = _follow(client, run_id, workdir)
        of_this = bundle_requests.SuspectsRequest(task_id=run_id)
        return summary, folder, client.call(bundle_requests.get_bundle_suspects, of_this)


def export(remote: Remote, run: str, folder: Path) -> tuple[ArchiveManifest, bool]:
    """With whether the run had ended."""
    with connected(remote) as client, console.still("copying the archive"):
        run_id = client.run_id(run)
        state = client.get(api.TaskStatus, f"/tasks/{run_id}", limit=1).state
        return copy_archive(client, run_id, folder), state == "finished"


def page(remote: Remote, run: str, to: Path) -> Path:
    with connected(remote) as client, console.still("copying the pages"):
        run_id = client.run_id(run)
        copy_files(client, f"/tasks/{run_id}/pages", to / run_id, layout.PAGE_INDEX)
        return to / run_id / layout.PAGE_INDEX
