"""Measures the services on a long log, and on one that is ten times as long."""

import asyncio
import contextlib
import os
import re
import shutil
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from statistics import quantiles

import httpx

from livesmith import console, services
from livesmith.session import Session, open_session
from livesmith_benchmarks.performance import long_log
from livesmith_benchmarks.performance.system import LIVESMITH, environment_of, write_fixes
from livesmith_cases.runs import Run
from livesmith_contracts import api
from livesmith_contracts.base import Model
from livesmith_contracts.codes import Priority, ReasonCode, Service, Status
from livesmith_contracts.report import Summary
from livesmith_reporter.api.owner_token import OwnerToken
from livesmith_runtime import process
from livesmith_runtime.errors import Fault
from livesmith_runtime.settings import Settings

CASES = 10_000
_SECONDS = 3600
_BETWEEN_REQUESTS = 0.25
_FEWEST_REQUESTS = 20


class Took(Model):
    seconds: float
    cpu_seconds: float  # of the one process, without nats-server's


class Size(Model):
    cases: int
    events: int
    load_average: tuple[float, float]  # before and after
    replay_fold: Took
    # Of a reporter that has just started.
    first_answer: Took
    all_folders: Took
    status_requests: int
    status_p95_ms: float
    status_slowest_ms: float
    # With every worker, this follows one more case, which is real and is rewritten.
    peak_megabytes: dict[Service, int]
    urgent_case_seconds: float | None = None


class Scale(Model):
    small: Size
    large: Size
    events_per_second: int
    growth: dict[str, Took]  # how many times as long each takes on the large log


async def scale(
    release: str, fixes: Mapping[str, bytes], settings: Settings, folder: Path
) -> Scale:
    """The log is made of copies of these fixes' cases. The last is then submitted again."""
    (folder / "cves.txt").write_text("\n".join(fixes))
    await process.run(
        [*LIVESMITH, "run", "--cves", "cves.txt", "--kernel-version", release, "--offline"]
        + ["--fixes", str(write_fixes(fixes, folder))],
        cwd=folder,
        env=environment_of(settings, home=folder / "home"),
        timeout=_SECONDS,
    )
    cve, patch = list(fixes.items())[-1]
    files = {cve: api.CaseFiles(fixes=(api.Upload(name="a.patch", content=patch.decode()),))}
    urgent = api.TaskRequest(
        cves=(cve,), kernel_version=release, priority=Priority.URGENT, offline=True, files=files
    )
    sizes = []
    for cases in (CASES // 10, CASES):
        home = shutil.copytree(folder / "home", folder / f"home-{cases}")
        own = settings.model_copy(update={"home": home, "nats_url": None})
        sizes.append(await measure(own, cases, urgent if cases == CASES else None))
        console.say(str(sizes[-1]))
    return compared(*sizes)


def compared(small: Size, large: Size) -> Scale:
    growth = {}
    for name, then in small:
        if isinstance(then, Took):
            now = getattr(large, name)
            growth[name] = Took(**{unit: round(getattr(now, unit) / n, 1) for unit, n in then})
    rate = round(large.events / large.replay_fold.seconds)
    return Scale(small=small, large=large, events_per_second=rate, growth=growth)


async def measure(settings: Settings, cases: int, urgent: api.TaskRequest | None = None) -> Size:
    """The latest run of this home is copied until there are this many cases."""
    task_id = await long_log.lengthen(settings, cases)
    async with contextlib.AsyncExitStack() as stack, asyncio.timeout(_SECONDS):
        session, load = await stack.enter_async_context(open_session(settings)), os.getloadavg()[0]
        events, replay_fold = await _fold(session, task_id)
        reporter = await stack.enter_async_context(_serving(session, Service.REPORTER))
        url = await reporter.says(r"at (http://\S+)\n")
        started, used = time.monotonic(), reporter.cpu_seconds()

        def so_far() -> Took:
            return _took(time.monotonic() - started, reporter.cpu_seconds() - used)

        bearer = {"Authorization": f"Bearer {OwnerToken(session.settings.home).read()}"}
        client = httpx.AsyncClient(
            base_url=f"{url}/v1", headers=bearer, timeout=None, trust_env=False
        )
        http = await stack.enter_async_context(client)
        _require_successes((await _status(http, task_id)).counts, cases)
        first_answer, all_folders, waits = so_far(), None, list[float]()
        summary = reporter.workdir / task_id / "summary.json"
        queries = cycle(("", f"offset={max(cases - 100, 0)}", "status=success", "since=1"))
        while all_folders is None or len(waits) < _FEWEST_REQUESTS:
            asked = time.monotonic()
            await _status(http, task_id, next(queries))
            waits.append(1000 * (time.monotonic() - asked))
            if all_folders is None and summary.exists():
                all_folders = so_far()
            await asyncio.sleep(0 if all_folders else _BETWEEN_REQUESTS)
        _require_successes(Summary.model_validate_json(summary.read_bytes()).counts, cases)
        served, urgent_seconds = {Service.REPORTER: reporter}, None
        if urgent:
            for worker in services.WORKERS:
                served[worker] = await stack.enter_async_context(_serving(session, worker))
                await served[worker].says("(is ready)")
            urgent_seconds = await _one_case(http, urgent)
        return Size(
            cases=cases,
            events=events,
            load_average=(round(load, 1), round(os.getloadavg()[0], 1)),
            replay_fold=replay_fold,
            first_answer=first_answer,
            all_folders=all_folders,
            status_requests=len(waits),
            status_p95_ms=round(quantiles(waits, n=20, method="inclusive")[-1], 1),
            status_slowest_ms=round(max(waits), 1),
            peak_megabytes={name: each.peak_megabytes() for name, each in served.items()},
            urgent_case_seconds=urgent_seconds,
        )


def _took(seconds: float, cpu_seconds: float) -> Took:
    return Took(seconds=round(seconds, 3), cpu_seconds=round(cpu_seconds, 3))


async def _fold(session: Session, run_id: str) -> tuple[int, Took]:
    """What `livesmith replay` does before it writes a file."""
    started, used = time.monotonic(), time.process_time()
    run = await Run.load(session.bus, run_id)
    took = _took(time.monotonic() - started, time.process_time() - used)
    histories = [member.history for member in run.members]
    succeeded = sum(bool(h.case and h.case.succeeded and not h.damage) for h in histories)
    _require_successes({Status.SUCCESS: succeeded}, len(histories))
    return sum(len(history.stored) for history in histories), took


def _require_successes(counts: Mapping[str, int], cases: int) -> None:
    if counts[Status.SUCCESS] != cases:
        raise Fault(
            ReasonCode.INTERNAL_ERROR,
            f"Only {counts[Status.SUCCESS]} of the benchmark's {cases} cases are successes.",
            hint="Check this machine with `livesmith demo`.",
        )


async def _status(http: httpx.AsyncClient, task_id: str, query: str = "") -> api.TaskStatus:
    answer = (await http.get(f"/tasks/{task_id}?{query}")).raise_for_status()
    return api.TaskStatus.model_validate_json(answer.content)


async def _one_case(http: httpx.AsyncClient, asked: api.TaskRequest) -> float:
    answer = (await http.post("/tasks", json=asked.model_dump(mode="json"))).raise_for_status()
    while (task := await _status(http, answer.json()["task_id"])).finished_at is None:
        await asyncio.sleep(1)
    _require_successes(task.counts, 1)
    return round((task.finished_at - task.created_at).total_seconds(), 1)


@dataclass(frozen=True)
class _Served:
    child: asyncio.subprocess.Process
    log: Path
    workdir: Path

    async def says(self, pattern: str) -> str:
        while not (found := re.search(pattern, said := self.log.read_text())):
            if self.child.returncode is not None:
                hint = "Run `livesmith doctor`."
                raise Fault(ReasonCode.INTERNAL_ERROR, f"A service ended: {said[-400:]}", hint=hint)
            await asyncio.sleep(0.02)
        return found[1]

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.child.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def peak_megabytes(self) -> int:
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        return round(int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6)


@contextlib.asynccontextmanager
async def _serving(session: Session, service: Service) -> AsyncIterator[_Served]:
    """It attaches to the embedded server of the session's home."""
    home = session.settings.home
    log, workdir = home / f"{service}.log", home / "runs"
    command = [*LIVESMITH, "serve", service, "--workdir", str(workdir)]
    env = environment_of(session.settings, api_listen="127.0.0.1:0")
    with log.open("wb") as output:
        async with process.spawn(command, env=env, output=output) as child:
            yield _Served(child, log, workdir)
