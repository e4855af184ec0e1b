"""Deadlines for a client's side of a connection. uvicorn has none until it has sent an answer."""

import asyncio

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

# Headers must be complete in this time, and a body must grow by BODY_BYTES in each such period.
STALL_SECONDS = 10.0
BODY_BYTES = 8 * 1024
# Function Compute keeps its connection to an instance for a quarter of an hour.
KEEP_ALIVE_SECONDS = 1000


class TimedProtocol(H11Protocol):
    """Only a connection that has shown a token may idle for long, or take long over an answer."""

    _phase: tuple[object, str] | None = None
    _timer: asyncio.TimerHandle | None = None
    _received = 0
    _has_shown_a_token = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._note_phase()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()
        if self._timer:
            self._timer.cancel()

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        super().data_received(data)
        self._note_phase()

    def on_response_complete(self) -> None:
        self._has_shown_a_token = self._is_known()
        super().on_response_complete()
        self._note_phase()

    def _is_known(self) -> bool:
        return self._has_shown_a_token or bool(self.scope and self.scope.get("auth"))

    def _note_phase(self) -> None:
        if self.conn.their_state is h11.IDLE:
            name = "headers" if self.conn.trailing_data[0] else "idle"
        else:
            name = "body" if self.conn.their_state is h11.SEND_BODY else "answer"
        if self._phase != (self.cycle, name):
            self._phase = (self.cycle, name)
            self._start_timer(name)

    def _start_timer(self, phase: str) -> None:
        if self._timer:
            self._timer.cancel()
        self._received = 0
        seconds = KEEP_ALIVE_SECONDS if phase == "idle" and self._is_known() else STALL_SECONDS
        self._timer = self.loop.call_later(seconds, self._expired, phase)

    def _expired(self, phase: str) -> None:
        if phase == "body" and self._received >= BODY_BYTES and self._is_known():
            self._start_timer(phase)
        elif not (phase == "answer" and self._is_known()):
            self.transport.abort()
