"""Commands and `livesmith serve` on one home: who does a step, and what if the server dies."""

import asyncio
import contextlib
import socket
from urllib.parse import urlsplit

import psutil
import pytest

from livesmith import foreground_run, services
from livesmith.commands.run import start
from livesmith.session import open_session
from livesmith.submit import Submission
from livesmith_cases.bundles import bundling
from livesmith_cases.worker import Worker
from livesmith_contracts.codes import Priority
from livesmith_contracts.subjects import SHARED_POOL
from livesmith_reporter.service import ReporterService
from livesmith_resolver.inputs.case_inputs import Sources
from livesmith_resolver.inputs.cve_list import parse_list
from livesmith_runtime.embedded import Home
from livesmith_runtime.errors import Fault, InputError
from tests.support.facts import SKIPPED
from tests.support.runs import finished, running, submitted
from tests.support.stories import CVE, candidate
from tests.support.toy import TOY, pin

pytestmark = pytest.mark.slow


class Noting:
    """A service that notes each step that it starts, and skips the case once it may."""

    slots = 1

    def __init__(self, service, steps):
        self.service, self._steps = service, steps

    def targets(self):
        return (pin(),)

    async def handle(self, job):
        self._steps.append(job.case.ref.name)
        await self._steps.may_end.wait()
        return SKIPPED


class Steps(list):
    def __init__(self):
        self.may_end = asyncio.Event()


@pytest.fixture
def local(settings, toy, real_cache, tmp_path, monkeypatch):
    """The steps that commands start with their own services."""
    steps = Steps()
    (settings.cache / "tools").symlink_to(real_cache / "tools")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(services, "handler", lambda service, _: Noting(service, steps))
    monkeypatch.setattr("livesmith.commands.run.require_host", lambda _: None)
    monkeypatch.setattr(foreground_run, "_ROLL_CALL_SECONDS", 0.5)
    return steps


@contextlib.asynccontextmanager
async def serving(settings, workdir):
    """As `serve all`. Yields the steps that it starts."""
    steps = Steps()
    async with open_session(settings) as session:
        crew = [
            Worker(session.bus, Noting(s, steps), settings, SHARED_POOL) for s in services.WORKERS
        ]
        reporter = ReporterService(session.bus, settings, workdir)
        async with running(reporter.serve(), *(worker.serve() for worker in crew)):
            await until(lambda: all(worker.queues for worker in crew))
            yield steps


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


async def some_sweeps(settings):
    await asyncio.sleep(4 * settings.sweep_seconds)


def listed(workdir):
    return Submission(parse_list(CVE.encode()), CVE.encode(), [TOY], Sources(), workdir)


async def test_serve_leaves_a_run_to_its_command_until_that_is_gone(settings, local, tmp_path):
    async with serving(settings, tmp_path / "served") as served:
        async with running(start(settings, listed(tmp_path / "runs"))):
            await until(lambda: local)
            await some_sweeps(settings)
            assert (local, served) == ([CVE], [])
        served.may_end.set()
        await until((tmp_path / f"served/latest/{CVE}/report.json").exists)
        assert (local, served) == ([CVE], [CVE])


async def test_a_command_follows_what_serve_has_begun_until_that_is_gone(settings, local, tmp_path):
    async with open_session(settings) as session:
        async with serving(settings, tmp_path / "served") as served:
            run = await submitted(session.bus)
            await until(lambda: served)
            resumed = asyncio.create_task(foreground_run.run_to_end(session, run, None))
            await some_sweeps(settings)
            assert (local, served) == ([], [CVE])
        local.may_end.set()
        summary, _ = await asyncio.wait_for(resumed, 60)
        assert (local, summary.counts["skipped"]) == ([CVE], 1)


async def test_serve_never_takes_a_bundle_that_a_command_is_to_sign(settings, local, tmp_path):
    async with open_session(settings) as first:
        story = await (await candidate(first.bus)).reviewed("approved")
        async with serving(settings, tmp_path / "runs") as served:
            async with open_session(settings) as session:
                planned = await bundling.plan(session, bundling.BundleOrder([CVE], signer="0" * 64))
                run = await bundling.request(session, planned, Priority.NORMAL)
                async with running(foreground_run.run_to_end(session, run, None)):
                    await until(lambda: local)
                    await some_sweeps(settings)
            await some_sweeps(settings)
            local.may_end.set()
            await asyncio.wait_for(
                foreground_run.run_to_end(first, await first.find_run(run.id), None), 60
            )
            assert (local, served) == ([planned.bundle.name] * 2, [])
        assert (await first.find_run("latest")).id == story.run.id
        assert (await first.find_run("runs/latest")).id == story.run.id


async def test_latest_is_one_run_as_a_name_and_as_a_link_or_is_refused(settings, local, tmp_path):
    async def meanings():
        return {(await session.find_run(name)).id for name in ("latest", "runs/latest")}

    local.may_end.set()
    async with open_session(settings) as session:
        first, _ = await start(settings, listed(tmp_path / "runs"))
        second, _ = await start(settings, listed(tmp_path / "runs"))
        await foreground_run.run_to_end(session, await session.find_run(first.run_id), None)
        assert await meanings() == {second.run_id}
        elsewhere, _ = await start(settings, listed(tmp_path / "other"))
        with pytest.raises(InputError, match=f"{second.run_id}.*{elsewhere.run_id}"):
            await meanings()
        async with serving(settings, tmp_path / "runs"):
            task = await submitted(session.bus)
            await until(lambda: (tmp_path / "runs/latest").resolve().name == task.id)
        assert await meanings() == {task.id}


def embedded_server(settings):
    config = str(settings.home / "server.conf")
    [server] = (p for p in psutil.Process().children(recursive=True) if config in command_line(p))
    return server


def command_line(process):
    with contextlib.suppress(psutil.Error):
        return process.cmdline()
    return []


async def test_work_goes_on_when_the_server_or_its_supervisor_is_killed(settings, local, tmp_path):
    async with serving(settings, tmp_path / "runs") as served, open_session(settings) as session:
        served.may_end.set()
        for count, victim in enumerate((lambda server: server, psutil.Process.parent), 1):
            victim(embedded_server(settings)).kill()
            await until(lambda n=count: session.bus.client.stats["reconnects"] == n)
            await until(lambda: session.bus.client.is_connected)
            assert len(await finished(await submitted(session.bus))) == 1
    assert not Home(settings.home).restart_file.exists()


async def test_a_command_ends_with_the_cause_if_the_server_cannot_come_back(settings, local):
    async def command(stack):
        async with open_session(settings):
            port = urlsplit(Home(settings.home).url_file.read_text().strip()).port
            server = embedded_server(settings)
            server.kill()
            server.wait(60)
            stack.enter_context(socket.create_server(("127.0.0.1", port)))
            await asyncio.sleep(60)

    with contextlib.ExitStack() as stack, pytest.raises(Fault, match="has taken its port"):
        await command(stack)
    async with open_session(settings) as session:
        assert await session.bus.log.position() == 0
