"""Fills a log with copies of a few cases that really ran."""

import asyncio
import contextlib
import json
import secrets
import socket
from collections.abc import AsyncIterator, Sequence
from itertools import cycle

from pydantic import SecretStr

from livesmith.session import Session, open_session
from livesmith_cases.runs import Member, create_run
from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.base import Blob, digest
from livesmith_contracts.history import History
from livesmith_contracts.inputs import ListEntry, Manifest
from livesmith_kernel.tools import Tools
from livesmith_runtime import process
from livesmith_runtime.files import write_atomically
from livesmith_runtime.settings import Settings

_IN_FLIGHT = 100


async def lengthen(settings: Settings, cases: int) -> str:
    """Copies the latest run of a home that nothing is attached to, and gives the new run's id."""
    async with unsynced_session(settings) as session:
        originals = (await session.find_run("latest")).members
        return await fill(session, [member.history for member in originals], cases)


@contextlib.asynccontextmanager
async def unsynced_session(settings: Settings) -> AsyncIterator[Session]:
    """The home's own server would sync each write, which would be most of a benchmark's time."""
    home, token = settings.home, secrets.token_hex(24)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    config = {
        "listen": f"127.0.0.1:{port}",
        "authorization": {"token": token},
        "jetstream": {"store_dir": str(home)},
    }
    write_atomically(home / "filling.conf", json.dumps(config, ensure_ascii=False).encode(), 0o600)
    command = (Tools(settings.cache).nats_server, "--config", home / "filling.conf")
    async with process.spawn(command) as server:
        assert server.stdout is not None
        async for line in server.stdout:
            if b"Server is ready" in line:
                break
        url = SecretStr(f"nats://{token}@127.0.0.1:{port}")
        async with open_session(settings.model_copy(update={"nats_url": url})) as session:
            yield session


async def fill(session: Session, originals: Sequence[History], cases: int) -> str:
    """One run, whose id is returned. Its cases advance in step, so all are open at once."""
    bus, first = session.bus, originals[0].case
    assert first is not None
    # Real modules would fill the disk, at a megabyte for each case's folder.
    module = await bus.blobs.put(b"This stands in for a module.\n")
    stories = [[_with_module(ev.decode(s.data), module) for s in h.stored] for h in originals]
    entries = tuple(ListEntry(name=f"CVE-2000-{n:05}", line=n) for n in range(1, cases + 1))
    manifest = Manifest(entries=entries)
    run = await create_run(bus, first.submitted.settings, manifest, b"", session.author)
    heads: dict[str, str] = {}
    js = bus.client.jetstream(timeout=60)

    async def copy(event: ev.Event, member: Member) -> None:
        fact, ref = event.data, member.history.ref
        if isinstance(fact, ev.CaseSubmitted):
            entry = member.entry.model_copy(update={"inputs": fact.entry.inputs})
            fact = fact.model_copy(update={"entry": entry})
        own = {"id": secrets.token_hex(16), "run_id": run.id, "case": ref, "data": fact}
        data = ev.encode(event.model_copy(update=own | {"prev_digest": heads.get(ref.name)}))
        heads[ref.name] = digest(data)
        await js.publish(subjects.case_subject(ref), data)

    for turn in range(max(map(len, stories))):
        pairs = zip(cycle(stories), run.members)
        due = [(story[turn], member) for story, member in pairs if turn < len(story)]
        for start in range(0, len(due), _IN_FLIGHT):
            await asyncio.gather(*(copy(*pair) for pair in due[start : start + _IN_FLIGHT]))
    return run.id


def _with_module(event: ev.Event, blob: Blob) -> ev.Event:
    fact = event.data
    if isinstance(fact, ev.BuildSucceeded):
        fact = fact.model_copy(update={"module": fact.module.model_copy(update={"blob": blob})})
    elif isinstance(fact, ev.Verified):
        seen = fact.verification.model_copy(update={"module_sha256": blob.sha256})
        fact = fact.model_copy(update={"verification": seen})
    return event.model_copy(update={"data": fact})
