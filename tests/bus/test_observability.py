"""Traces as a collector decodes them, and a served process's probes, logs and drain."""

import asyncio
import contextlib
import json
import signal
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from livesmith_cases.probes import Probes
from livesmith_cases.worker import Worker
from livesmith_contracts.subjects import SHARED_POOL
from livesmith_kernel.patch import unified_diff
from tests.support.facts import SKIPPED
from tests.support.processes import wait_until
from tests.support.runs import Scripted, finished, running, submitted
from tests.support.toy import CORE, TOY

CVE = "CVE-2026-0001"
RUN = ("run", "--cves", "cves.txt", "--kernel-version", TOY, "--fixes", "fixes")


@pytest.fixture
def collector():
    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            for group in ExportTraceServiceRequest.FromString(body).resource_spans:
                about = {a.key: a.value.string_value for a in group.resource.attributes}
                spans.extend((about["service.name"], s) for s in group.scope_spans[0].spans)
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", spans
        server.shutdown()


@pytest.fixture
def misfit(cli):
    """A fix for a function that the target lacks, which the advisor sees and no builder does."""
    other = CORE.replace("gadget_read", "elsewhere").replace("(g", "(h").replace("err", "e")
    fix = unified_diff("net/core.c", other, other.replace("\tcopy(h", "\tif (len)\n\t\tcopy(h", 1))
    cli.write(f"fixes/{CVE}.patch", fix)
    cli.write("cves.txt", CVE)
    return cli


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.mark.slow
@pytest.mark.parametrize("confidential", [False, True])
def test_a_case_is_one_trace_with_the_ids_of_its_events(misfit, collector, confidential):
    misfit.env["OTEL_EXPORTER_OTLP_ENDPOINT"], spans = collector
    misfit(*RUN, *["--confidential"] * confidential, status=1)
    folder = misfit.folder / "runs/latest" / CVE
    events = [json.loads(row) for row in (folder / "events.jsonl").read_text().splitlines()]
    trace = json.loads((folder / "report.json").read_text())["trace_id"]
    assert {span.trace_id.hex() for _, span in spans} == {trace}
    ids = {span.span_id.hex() for _, span in spans}
    assert {event["traceparent"].split("-")[2] for event in events} <= ids
    assert [span.name for _, span in spans if span.parent_span_id.hex() not in ids] == [
        "send CaseSubmitted"
    ]
    services = {service.removeprefix("livesmith-") for service, _ in spans}
    assert services == {"cli", "resolver", "patcher", "advisor", "reporter"}
    assert any(CVE in str(span) for _, span in spans) is not confidential


@pytest.mark.slow
def test_a_collector_that_is_down_changes_no_outcome(misfit):
    misfit.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{free_port()}"
    assert misfit.json(*RUN, status=1)["cases"][0]["reason_code"] == "context_mismatch"


@pytest.mark.slow
async def test_a_served_process_has_probes_metrics_and_json_logs(cli, nats_url, bus):
    address = f"127.0.0.1:{free_port()}"
    cli.env |= {"LIVESMITH_NATS_URL": nats_url, "LIVESMITH_PROBE_ADDRESS": address}
    cli.env |= {"LIVESMITH_LOG_FORMAT": "json", "LIVESMITH_DRAIN_SECONDS": "30"}
    run, resolver = await submitted(bus, offline=True), cli.start("serve", "resolver")
    await finished(run)

    def page(path):
        return httpx.get(f"http://{address}{path}", trust_env=False)

    assert [page(path).status_code for path in ("/healthz", "/readyz", "/x")] == [200, 200, 404]
    ended = 'livesmith_outcomes_total{reason="patch_fetch_failed",status="manual_required"} 1.0'
    depth = 'livesmith_queue_depth{priority="normal",service="resolver",target="any"} 0.0'
    wait_until(lambda: {ended, depth} <= set(page("/metrics").text.splitlines()), 20)
    assert (
        'livesmith_step_seconds_count{event="CaseHeld",step="resolve"} 1.0' in page("/metrics").text
    )
    resolver.send_signal(signal.SIGTERM)
    assert resolver.wait(20) == 0
    [line] = [line for line in map(json.loads, resolver.said().splitlines()) if "case" in line]
    trace = run.members[0].history.case.traceparent.split("-")[1]
    assert (line["trace_id"], line["case"], line["step"]) == (trace, CVE, "resolve")


async def test_the_probes_hang_up_on_headers_that_never_end(bus, monkeypatch):
    async def until_closed():
        with contextlib.suppress(ConnectionError):
            await reader.read()

    monkeypatch.setattr("livesmith_cases.probes._REQUEST_SECONDS", 0.3)
    port = free_port()
    async with running(Probes(bus, []).serve(f"127.0.0.1:{port}")), asyncio.timeout(30):
        await asyncio.sleep(0)  # it listens from its first turn on
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.closing(writer):
            writer.write(b"GET /healthz HTTP/1.1\r\nHost: ")
            closed = asyncio.create_task(until_closed())
            while not (await asyncio.wait([closed], timeout=0.05))[0]:
                writer.write(b"a")


async def test_a_draining_worker_ends_its_step_and_takes_no_other(bus, settings):
    began, may_end = asyncio.Event(), asyncio.Event()

    async def handle(job):
        began.set()
        await may_end.wait()
        return SKIPPED

    run = await submitted(bus, cases=2)
    worker = Worker(bus, Scripted(handle), settings, SHARED_POOL)
    probes = Probes(bus, [worker])
    assert probes.answer("/readyz") == (503, b"starting\n")
    async with running(worker.serve()):
        await began.wait()
        drained = asyncio.create_task(worker.drain())
        assert not (await asyncio.wait([drained], timeout=0.1))[0]
        may_end.set()
        await drained
        await asyncio.sleep(0.2)
    await run.catch_up()
    assert [member.history.ended for member in run.members] == [True, False]
