"""Who is serving right now. Asked over core NATS, and never written to the log."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Callable, Sequence

from nats.aio.client import Client
from nats.aio.msg import Msg
from pydantic import ValidationError

from livesmith_contracts import subjects
from livesmith_contracts.base import Model
from livesmith_contracts.codes import Service, StepName
from livesmith_contracts.events import CaseRef
from livesmith_contracts.inputs import TargetPin

_NO_RESPONDERS = "503"
_DOING = {
    StepName.RESOLVE: "resolving",
    StepName.ANALYZE: "analysing",
    StepName.APPLY: "applying",
    StepName.BUILD: "building",
    StepName.VERIFY: "verifying in a VM",
    StepName.ADVISE: "classifying the failure",
}


class StepProgress(Model):
    """A step that a worker has under way, and what it last reported."""

    case: CaseRef
    step: StepName
    seconds: int
    what: str = ""
    done: int | None = None
    total: int | None = None
    # It has made way for quick steps.
    is_long: bool = False

    @property
    def detail(self) -> str:
        count = "" if self.done is None else f", {self.done}"
        return self.what + count + (f" of {self.total}" if count and self.total else "")

    def __str__(self) -> str:
        return f"{_DOING[self.step]} for {self.seconds} s{': ' * bool(self.what)}{self.detail}"


class Presence(Model):
    service: Service
    pool: str
    targets: tuple[TargetPin, ...] = ()
    steps: tuple[StepProgress, ...] = ()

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
async def announcing(
    client: Client, presence: Presence, steps: Callable[[], Sequence[StepProgress]] = tuple
) -> AsyncIterator[None]:
    async def answer(message: Msg) -> None:
        now = presence.model_copy(update={"steps": tuple(steps())})
        await message.respond(now.model_dump_json().encode())

    subscription = await client.subscribe(subjects.PRESENCE, cb=answer)
    try:
        yield
    finally:
        if not client.is_closed:
            await subscription.unsubscribe()


async def roll_call(
    client: Client,
    seconds: float = 0.3,
    enough: Callable[[Sequence[Presence]], bool] = lambda present: False,
) -> list[Presence]:
    """It waits no longer once `enough` have answered, or the server says that nobody listens."""
    present: list[Presence] = []
    over = asyncio.Event()

    async def note(message: Msg) -> None:
        with contextlib.suppress(ValidationError):
            present.append(Presence.model_validate_json(message.data))
        if (message.headers or {}).get("Status") == _NO_RESPONDERS or enough(present):
            over.set()

    inbox = await client.subscribe(f"{subjects.PRESENCE_ANSWERS}.{secrets.token_hex(8)}", cb=note)
    await client.publish(subjects.PRESENCE, reply=inbox.subject)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await over.wait()
    await inbox.unsubscribe()
    return present
