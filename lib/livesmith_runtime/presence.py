"""Who is serving right now. Asked over core NATS, and never written to the log."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Sequence

from nats.aio.client import Client
from nats.aio.msg import Msg
from pydantic import ValidationError

from livesmith_contracts import subjects
from livesmith_contracts.base import Model
from livesmith_contracts.codes import Service
from livesmith_contracts.inputs import TargetPin


class Presence(Model):
    service: Service
    pool: str
    targets: tuple[TargetPin, ...] = ()

    def takes(self, queue: subjects.Queue) -> bool:
        installed = queue.target is None or any(t.fingerprint == queue.target for t in self.targets)
        return (self.service, self.pool) == (queue.service, queue.pool) and installed


def lack(
    present: Sequence[Presence], queue: subjects.Queue, run_id: str, release: str
) -> str | None:
    """Why nobody takes from this queue, in the shared pool or in the run's own."""
    queues = [queue.model_copy(update={"pool": pool}) for pool in (subjects.SHARED_POOL, run_id)]
    if any(worker.takes(each) for worker in present for each in queues):
        return None
    target = f" with this build of {release}" if queue.target else ""
    return f"no {queue.service}{target} is running"


@contextlib.asynccontextmanager
async def announcing(client: Client, presence: Presence) -> AsyncIterator[None]:
    async def answer(message: Msg) -> None:
        await message.respond(presence.model_dump_json().encode())

    subscription = await client.subscribe(subjects.PRESENCE, cb=answer)
    try:
        yield
    finally:
        if not client.is_closed:
            await subscription.unsubscribe()


async def roll_call(client: Client, seconds: float = 0.3) -> list[Presence]:
    present: list[Presence] = []

    async def note(message: Msg) -> None:
        with contextlib.suppress(ValidationError):  # the server's "no responders" is empty
            present.append(Presence.model_validate_json(message.data))

    inbox = await client.subscribe(f"{subjects.PRESENCE_ANSWERS}.{secrets.token_hex(8)}", cb=note)
    await client.publish(subjects.PRESENCE, reply=inbox.subject)
    await asyncio.sleep(seconds)
    await inbox.unsubscribe()
    return present
