"""`livesmith provision`"""

from typing import Annotated

import typer

from livesmith.commands import options
from livesmith.session import execute
from livesmith_contracts import subjects
from livesmith_runtime import streams
from livesmith_runtime.bus import connect, tls_context
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import load_settings


def provision(
    replicas: Annotated[int, typer.Option(min=1, max=5, help="How many nodes keep a copy.")] = 1,
    nats_url: options.NatsUrl = None,
) -> None:
    """Create a cluster's streams, as its administrator. Safe to repeat."""
    settings = load_settings(nats_url)
    url = settings.nats_url
    if url is None:
        raise InputError(
            "No NATS server is named, and the embedded one needs no provisioning.",
            hint="Give --nats-url, or set LIVESMITH_NATS_URL.",
        )

    async def work() -> None:
        async with connect(url.get_secret_value(), replicas, tls=tls_context(settings)) as bus:
            js = bus.client.jetstream(timeout=15)
            await streams.fit_for_a_cluster(js)
            await streams.ensure_heartbeats(js)
            for name in (subjects.LOG_STREAM, subjects.WORK_STREAM, streams.BLOB_STREAM):
                kept = (await js.stream_info(name)).config.num_replicas or 1
                if kept < replicas:
                    raise InputError(
                        f"The stream {name} exists already, with {kept} of {replicas} replicas.",
                        hint=f"Raise them with `nats stream edit {name} --replicas {replicas}`.",
                    )
                print(f"{name} is ready; replicas: {kept}")

    execute(work())
