"""The six services on a cluster, and the means to catch them at work."""

import asyncio
import contextlib
import inspect
import signal
import ssl
import time
from datetime import UTC, datetime

import httpx
import psutil

from livesmith_cases.runs import Run
from livesmith_contracts import subjects
from livesmith_contracts.api import Role
from livesmith_contracts.codes import Priority, Service
from livesmith_reporter.api.tokens import mint
from livesmith_reporter.folder import RunFolder
from livesmith_runtime.bus import BUS_ERRORS, connect
from tests.support.pods import free_port
from tests.support.toy import pin

ACK_SECONDS = 4


async def until(condition, seconds=180, every=0.05):
    """Like `wait_until`, but the cluster may be away meanwhile."""
    deadline = time.monotonic() + seconds
    while True:
        with contextlib.suppress(*BUS_ERRORS, httpx.TransportError):
            value = condition()
            if inspect.isawaitable(value):
                value = await asyncio.wait_for(value, 5)
            if value:
                return value
        assert time.monotonic() < deadline, f"{condition} did not come about in {seconds} s"
        await asyncio.sleep(every)


class Storm:
    def __init__(self, cluster, cli, caches, chance):
        self.cluster, self.cli, self.chance = cluster, cli, chance
        self._caches, self.served = caches, {}
        self.runs, self.struck = {}, {}  # each by its fault
        self._address = f"127.0.0.1:{free_port()}"

    @contextlib.asynccontextmanager
    async def serving(self):
        token, entry = mint("storm", Role.SUBMIT)
        self.cli.env |= {
            "LIVESMITH_ACK_SECONDS": str(ACK_SECONDS),
            "LIVESMITH_SWEEP_SECONDS": "2",
            "LIVESMITH_API_TOKENS": str(entry),
            "LIVESMITH_API_LISTEN": self._address,
        }
        self.cluster.provision(self.cli)
        for service in Service:
            self.start(service)
        bearer = {"Authorization": f"Bearer {token}"}
        url = f"http://{self._address}/v1"
        with httpx.Client(base_url=url, headers=bearer, trust_env=False, timeout=60) as self._api:
            tls = ssl.create_default_context(cadata=self.cluster.authority)
            async with connect(self.cluster.url("admin"), tls=tls) as self.bus:
                self.js = self.bus.client.jetstream()
                yield self

    def start(self, service):
        self.cli.env["LIVESMITH_NATS_URL"] = self.cluster.url(service)
        self.cli.env["LIVESMITH_CACHE"] = str(self._caches[service])
        self.served[service] = self.cli.start("serve", service, "--workdir", "reported")
        return self.served[service]

    def restart(self, service):
        self.served[service].kill()
        assert self.served[service].wait() == -signal.SIGKILL
        self.start(service)

    def assert_all_serve(self):
        assert [it.said() for it in self.served.values() if it.poll() is not None] == []

    async def submit(self, fault, release, fixes):
        def ready():
            self.assert_all_serve()
            return all(" is ready" in process.said() for process in self.served.values())

        await until(ready)
        files = {
            name: {"fixes": [{"name": f"{name}.patch", "content": fix}]}
            for name, fix in fixes.items()
            if fix
        }
        task = {"cves": list(fixes), "kernel_version": release, "files": files}
        answer = self._api.post("/tasks", json=task)
        assert answer.status_code == 202, answer.text
        self._fault, self.runs[fault] = fault, answer.json()["task_id"]

    def strike(self):
        self.struck[self._fault] = datetime.now(UTC)
        print(f"{self.struck[self._fault]:%T} {self._fault}")

    async def run(self, run_id=None):
        return await until(lambda: Run.load(self.bus, run_id or self.runs[self._fault]))

    async def settled(self, run_id=None, seconds=180):
        run = await self.run(run_id)

        async def finished():
            self.assert_all_serve()
            await run.catch_up()
            return run.finished

        await until(finished, seconds, 0.2)

    async def replay(self, run_id):
        folder = RunFolder(await self.run(run_id), self.bus.blobs, self.cli.folder / "replayed")
        await folder.write_all()
        return folder.path

    async def info(self, stream):
        return await until(lambda: self.js.stream_info(stream))

    async def queue(self, service):
        target = pin().fingerprint if service in subjects.NEEDS_TARGET else None
        queue = subjects.Queue(
            pool=subjects.SHARED_POOL, service=service, target=target, priority=Priority.NORMAL
        )
        return await until(lambda: self.js.consumer_info(subjects.WORK_STREAM, queue.consumer))

    async def freeze_with_a_step(self, service):
        """Stop the service's only worker at a moment when it has a step in hand."""
        worker = self.served[service]

        async def caught():
            if not (await self.queue(service)).num_ack_pending:
                return None
            worker.send_signal(signal.SIGSTOP)
            await asyncio.sleep(0.3)  # for an ack that was on its way
            if (queue := await self.queue(service)).num_ack_pending:
                return queue
            worker.send_signal(signal.SIGCONT)
            return None

        return worker, await until(caught, 60, 0.002)

    async def freeze_in_a_long_step(self, service):
        child = {Service.BUILDER: "kpatch-build.", Service.VERIFIER: "-smp"}[service]
        worker = psutil.Process(self.served[service].pid)

        def caught():
            with contextlib.suppress(psutil.Error):
                return any(child in " ".join(it.cmdline()) for it in worker.children())

        await until(caught, 900, 0.2)
        self.served[service].send_signal(signal.SIGSTOP)

    @contextlib.asynccontextmanager
    async def backlog(self):
        """Hold the patcher for a moment, until steps wait for it."""
        patcher = self.served[Service.PATCHER]
        patcher.send_signal(signal.SIGSTOP)

        async def piled_up():
            self.waiting = await self.queue(Service.PATCHER)
            return self.waiting.num_pending >= 8

        await until(piled_up)
        yield
        patcher.send_signal(signal.SIGCONT)
