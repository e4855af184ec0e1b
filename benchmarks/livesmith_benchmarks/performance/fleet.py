"""What a fleet costs the server. Simulated hosts check in to a real `livesmith serve reporter`.

Each check-in has a TLS connection of its own over loopback, as a host's curl does.
"""

import asyncio
import contextlib
import http.client
import os
import random
import re
import secrets
import ssl
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from livesmith import console
from livesmith.session import Session, open_session
from livesmith_benchmarks.performance.long_log import unsynced_session
from livesmith_cases.heartbeats import Heartbeat, Heartbeats
from livesmith_cases.rings import Rings
from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.api import Role
from livesmith_contracts.base import Model, digest
from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.hosts import HostReport
from livesmith_contracts.inputs import TargetPin
from livesmith_contracts.rings import BundleReleased
from livesmith_reporter.api.tokens import mint
from livesmith_reporter.fleet.host_changes import next_change
from livesmith_runtime import process
from livesmith_runtime.errors import Fault
from livesmith_runtime.settings import VERSION, Settings
from livesmith_runtime.streams import ensure_heartbeats

CVES_IN_A_BUNDLE = 40
_KERNELS, _CANARY_EVERY = 4, 101
_CONNECTIONS, _IN_FLIGHT = 4, 200
_TOKEN_NAME, _READER = "hosts", "reader"


class Phase(Model):
    """CPU time is user and system time."""

    requests: int
    seconds: float
    reporter_cpu_seconds: float
    nats_cpu_seconds: float
    log_events: int
    log_bytes: int


class FleetCosts(Model):
    hosts: int
    # From starting the server until it has answered the first `livesmith hosts`.
    start: Phase
    # Heartbeats at the rate at which these hosts would really send them.
    real_time: Phase
    # These two are as fast as the server answers.
    heartbeats: Phase
    changes: Phase
    hosts_for_a_cve: Phase
    status: Phase
    reporter_peak_megabytes: int
    nats_peak_megabytes: int

    def rows(self) -> list[tuple[str, ...]]:
        phases = ((name, each) for name, each in self if isinstance(each, Phase))
        return [(name.replace("_", " "), *(str(v) for _, v in each)) for name, each in phases]


def _target(index: int) -> TargetPin:
    release = f"6.1.0-{index % _KERNELS}-amd64"
    mark = digest(release.encode())
    return TargetPin(
        release=release, fingerprint=mark, kind="debian", build_id=mark[:40], compiler="gcc"
    )


_TARGETS = [_target(index) for index in range(_KERNELS)]
_CVES = tuple(f"CVE-2000-{10_000 + n}" for n in range(CVES_IN_A_BUNDLE))


def _report(index: int, number: int) -> HostReport:
    target, bundle = _TARGETS[index % _KERNELS], f"bundle-main-{number}"
    return HostReport(
        host_id=digest(str(index).encode())[:32],
        hostname=f"node-{index:06}.example.net",
        ring="production" if index % _CANARY_EVERY else "canary",
        kernel=target.release,
        build_id=target.build_id,
        state="loaded",
        installed_bundle=bundle,
        loaded_bundle=bundle,
        cves_in_effect=_CVES,
    )


async def _enroll(session: Session, hosts: int) -> None:
    """Straight into the log. Bundle 2 is soaking, so the rollout has something to judge."""
    bus, rings = session.bus, Rings()
    js, heartbeats, now = bus.client.jetstream(timeout=60), Heartbeats(bus), datetime.now(UTC)
    for target in _TARGETS:
        for ring, number in (("canary", 1), ("production", 1), ("canary", 2)):
            fact = BundleReleased(
                ring=ring,
                target=target,
                line="main",
                number=number,
                bundle_run=ev.NO_RUN,
                cves=_CVES,
                reason="For the benchmark.",
            )
            await rings.record(bus, session.author, lambda _, it=fact: it)  # type: ignore[misc]
    await ensure_heartbeats(js)

    async def one(index: int) -> None:
        report = _report(index, 1)
        event = ev.Event(
            id=secrets.token_hex(16),
            time=now,
            run_id=ev.NO_RUN,
            case=None,
            cause=None,
            actor=f"token:{_TOKEN_NAME}",
            service=ev.BY_HAND,
            service_version=VERSION,
            traceparent=f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-01",
            prev_digest=None,
            data=next_change(None, report, now - timedelta(hours=2), 0),
        )
        await js.publish(subjects.host_subject(report.host_id), ev.encode(event))
        await heartbeats.record(report.host_id, Heartbeat(time=time.time()))

    for start in range(0, hosts, _IN_FLIGHT):
        await asyncio.gather(*map(one, range(start, min(start + _IN_FLIGHT, hosts))))


@dataclass(frozen=True)
class _Server:
    session: Session
    reporter: int  # both are process ids
    nats: int
    started: float
    port: int
    trust: ssl.SSLContext
    tokens: dict[str, str]  # by ring, and the reader's

    def ask(self, holder: str, path: str, body: bytes | None = None) -> bytes:
        connection = http.client.HTTPSConnection(
            "127.0.0.1", self.port, context=self.trust, timeout=600
        )
        headers = {
            "Authorization": f"Bearer {self.tokens[holder]}",
            "Content-Type": "application/json",
        }
        with contextlib.closing(connection):
            connection.request("POST" if body else "GET", path, body, headers)
            answer = connection.getresponse()
            said = answer.read()
        if answer.status != 200:
            raise _failed(f"it answered {answer.status}: {said.decode()}")
        return said

    async def check_in(self, indexes: Sequence[int], number: int, interval: float = 0) -> int:
        began = time.monotonic()

        def share(first: int) -> None:
            for turn in range(first, len(indexes), _CONNECTIONS):
                time.sleep(max(began + (turn + 1) * interval - time.monotonic(), 0))
                report = _report(indexes[turn], number)
                self.ask(report.ring, "/v1/hosts/check-in", report.model_dump_json().encode())

        await asyncio.gather(*(process.in_thread(share, n) for n in range(_CONNECTIONS)))
        return len(indexes)

    async def read(self, path: str, times: int = 1) -> int:
        for _ in range(times):
            await process.in_thread(self.ask, _READER, path)
        return times

    async def measured(self, work: Awaitable[int], *, from_start: bool = False) -> Phase:
        def used() -> list[float]:
            return [_cpu_seconds(each) for each in (self.reporter, self.nats)]

        log = self.session.bus.log
        before, cpu = await log.state(), [0.0, 0.0] if from_start else used()
        began = self.started if from_start else time.time()
        requests = await work
        seconds, now, after = time.time() - began, used(), await log.state()
        return Phase(
            requests=requests,
            seconds=round(seconds, 1),
            reporter_cpu_seconds=round(now[0] - cpu[0], 2),
            nats_cpu_seconds=round(now[1] - cpu[1], 2),
            log_events=after.messages - before.messages,
            log_bytes=after.bytes - before.bytes,
        )


def _failed(how: str) -> Fault:
    said = f"The benchmark's server failed: {how}"
    return Fault(ReasonCode.INTERNAL_ERROR, said, hint="Report this with the message.")


@contextlib.asynccontextmanager
async def _serving(settings: Settings, hosts: int, folder: Path) -> AsyncIterator[_Server]:
    certificate, key = folder / "server.crt", folder / "server.key"
    openssl = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-subj", "/CN=bench"]
    openssl += ["-pkeyopt", "ec_paramgen_curve:P-256", "-addext", "subjectAltName=IP:127.0.0.1"]
    await process.run([*openssl, "-keyout", key, "-out", certificate], timeout=60)
    minted = {ring: mint(_TOKEN_NAME, Role.HOST, ring) for ring in ("canary", "production")}
    minted[_READER] = mint(_READER, Role.READ)
    env = {name: value for name, value in os.environ.items() if not name.startswith("LIVESMITH_")}
    env |= {
        "LIVESMITH_HOME": str(settings.home),
        "LIVESMITH_CACHE": str(settings.cache),
        "LIVESMITH_API_TOKENS": ",".join(str(entry) for _, entry in minted.values()),
        "LIVESMITH_FLEET_MAX_HOSTS": str(hosts),
    }
    command: list[str | Path] = [sys.executable, "-m", "livesmith", "serve", "reporter"]
    command += ["--workdir", folder / "runs", "--listen", "127.0.0.1:0"]
    command += ["--tls-certificate", certificate, "--tls-key", key]
    said, started = folder / "serve.log", time.time()
    with said.open("wb") as output:
        async with (
            open_session(settings) as session,
            process.spawn(command, env=env, output=output) as server,
        ):
            while not (found := re.search(r"https://127\.0\.0\.1:([0-9]+)", said.read_text())):
                if server.returncode is not None:
                    raise _failed(said.read_text())
                await asyncio.sleep(0.1)
            (ports,) = settings.home.glob("*.ports")  # named after the process
            yield _Server(
                session,
                server.pid,
                int(ports.stem.rpartition("_")[2]),
                started,
                int(found[1]),
                ssl.create_default_context(cafile=certificate),
                {role: token for role, (token, _) in minted.items()},
            )


def _cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _peak_megabytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return round(int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6)


async def fleet_costs(
    hosts: int, check_ins: int, real_seconds: float, settings: Settings, folder: Path
) -> FleetCosts:
    """`check_ins` of the hosts, in random order, send a heartbeat, and then a change."""
    settings = settings.model_copy(update={"home": folder / "home", "nats_url": None})
    settings.home.mkdir(mode=0o700)
    console.say(f"Enrolling {hosts:,} hosts.")
    async with unsynced_session(settings) as session:
        await _enroll(session, hosts)
    order = random.Random(0).sample(range(hosts), hosts)
    paced, some = order[: max(round(hosts * real_seconds / 3600), 1)], order[:check_ins]
    async with _serving(settings, hosts, folder) as server:
        phases = {"start": await server.measured(server.read("/v1/hosts"), from_start=True)}
        plan: dict[str, Callable[[], Awaitable[int]]] = {
            "real_time": lambda: server.check_in(paced, 1, real_seconds / len(paced)),
            "heartbeats": lambda: server.check_in(some, 1),
            "changes": lambda: server.check_in(some, 2),
            "hosts_for_a_cve": lambda: server.read(f"/v1/hosts?cve={_CVES[0]}", 3),
            "status": lambda: server.read("/v1/tasks", 20),
        }
        for name, work in plan.items():
            phases[name] = await server.measured(work())
            console.say(f"{name}: {phases[name]}")
        return FleetCosts(
            hosts=hosts,
            **phases,
            reporter_peak_megabytes=_peak_megabytes(server.reporter),
            nats_peak_megabytes=_peak_megabytes(server.nats),
        )
