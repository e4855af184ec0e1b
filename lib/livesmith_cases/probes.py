"""/healthz, /readyz and /metrics of one `livesmith serve` process."""

import asyncio
import contextlib
import socket
import threading
import time
from collections.abc import Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
)

from livesmith_cases.worker import Worker
from livesmith_contracts.case import Case
from livesmith_contracts.codes import Priority, Service
from livesmith_runtime.bus import BUS_ERRORS, Bus
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import split_address

_TICK_SECONDS = 2
# An event loop that has not turned for this long is stuck. Steps do their work off it.
_STUCK_SECONDS = 120
_REQUEST_SECONDS = 10
_BUCKETS = (0.05, 0.25, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 900, 3600)


class Probes:
    """It answers from a thread of its own, so that a busy service is not taken for a dead one."""

    def __init__(self, bus: Bus, workers: Sequence[Worker]) -> None:
        self._bus, self._workers, self._ticked = bus, workers, time.monotonic()
        self.draining = False
        self._registry = registry = CollectorRegistry()
        self._depth = Gauge(
            "livesmith_queue_depth",
            "Steps that wait or are under way",
            ("service", "target", "priority"),
            registry=registry,
        )
        self._seconds = Histogram(
            "livesmith_step_seconds",
            "How long each step took, by the event that it ended in",
            ("step", "event"),
            buckets=_BUCKETS,
            registry=registry,
        )
        self._outcomes = Counter(
            "livesmith_outcomes",
            "Cases that this process ended",
            ("status", "reason"),
            registry=registry,
        )
        for worker in workers:
            worker.on_step = self._count

    def _count(self, step: str, event: str, seconds: float, case: Case) -> None:
        self._seconds.labels(step, event).observe(seconds)
        if outcome := case.outcome:
            failure, skip = outcome.failure, outcome.skip
            reason = failure.reason_code if failure else skip.reason if skip else ""
            self._outcomes.labels(outcome.status, reason).inc()

    def answer(self, path: str) -> tuple[HTTPStatus, bytes]:
        if path == "/metrics":
            return HTTPStatus.OK, generate_latest(self._registry)
        troubles = {
            "the event loop is stuck": time.monotonic() - self._ticked > _STUCK_SECONDS,
            "NATS has closed the connection for good": self._bus.client.is_closed,
        }
        if path == "/readyz":
            troubles |= {
                "draining": self.draining,
                "not connected to NATS": not self._bus.client.is_connected,
                "starting": not all(worker.queues for worker in self._workers),
            }
        elif path != "/healthz":
            return HTTPStatus.NOT_FOUND, b"There are /healthz, /readyz and /metrics.\n"
        trouble = next((words for words, holds in troubles.items() if holds), None)
        status = HTTPStatus.SERVICE_UNAVAILABLE if trouble else HTTPStatus.OK
        return status, f"{trouble or 'ok'}\n".encode()

    async def serve(self, address: str) -> None:
        try:
            server = ThreadingHTTPServer(split_address(address), self._handler())
        except OSError as error:
            hint = "Choose another LIVESMITH_PROBE_ADDRESS."
            raise InputError(f"Cannot listen on {address}: {error.strerror}.", hint=hint) from None
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            while True:
                self._ticked = time.monotonic()
                with contextlib.suppress(*BUS_ERRORS):
                    await self._measure_queues()
                await asyncio.sleep(_TICK_SECONDS)
        finally:
            server.shutdown()
            server.server_close()

    async def _measure_queues(self) -> None:
        depths: dict[tuple[Service, str, Priority], int] = {}
        for queue in [queue for worker in self._workers for queue in worker.queues]:
            labels = queue.service, (queue.target or "any")[:16], queue.priority
            depths[labels] = depths.get(labels, 0) + await self._bus.queues.depth(queue)
        for labels, depth in depths.items():
            self._depth.labels(*labels).set(depth)

    def _handler(self) -> type[BaseHTTPRequestHandler]:
        answer = self.answer

        class Handler(BaseHTTPRequestHandler):
            def handle(self) -> None:
                """One deadline for it all: a socket's timeout begins again with each byte."""
                deadline = threading.Timer(_REQUEST_SECONDS, self._hang_up)
                deadline.daemon = True
                deadline.start()
                try:
                    with contextlib.suppress(ConnectionError):
                        super().handle()
                finally:
                    deadline.cancel()

            def _hang_up(self) -> None:
                with contextlib.suppress(OSError):  # it has just ended
                    self.connection.shutdown(socket.SHUT_RDWR)

            def do_GET(self) -> None:
                status, body = answer(self.path.partition("?")[0])
                self.send_response(status)
                self.send_header("Content-Type", CONTENT_TYPE_LATEST)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, format: str, *args: object) -> None:
                """A probe comes every few seconds."""

        return Handler
