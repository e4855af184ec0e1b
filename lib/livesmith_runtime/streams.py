"""The JetStream streams, and how to make sure that they exist."""

from nats.js import JetStreamContext, api
from nats.js.errors import NotFoundError
from nats.js.object_store import ObjectStore

from livesmith_contracts import subjects

WRONG_LAST_SEQUENCE = 10071
_NO_MESSAGE = 10037
BLOB_STREAM = f"OBJ_{subjects.BLOB_BUCKET}"
HEARTBEAT_STREAM = f"KV_{subjects.HEARTBEAT_BUCKET}"

_LOG = api.StreamConfig(
    name=subjects.LOG_STREAM,
    subjects=[subjects.ALL_EVENTS],
    storage=api.StorageType.FILE,
    discard=api.DiscardPolicy.NEW,
    deny_delete=True,
    deny_purge=True,
)
# Each step has a subject of its own that holds one item, so relaying a step twice queues it once.
# Replicas cannot have that limit: see `fit_for_a_cluster`.
_WORK = api.StreamConfig(
    name=subjects.WORK_STREAM,
    subjects=[subjects.ALL_WORK],
    storage=api.StorageType.FILE,
    retention=api.RetentionPolicy.WORK_QUEUE,
    discard=api.DiscardPolicy.NEW,
    discard_new_per_subject=True,
    max_msgs_per_subject=1,
    max_age=7 * 24 * 3600,
)


def expecting(sequence: int) -> dict[str, str]:
    """Headers for a write that holds only if this is still the subject's last message."""
    return {api.Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value: str(sequence)}


async def next_message(
    js: JetStreamContext, stream: str, subject: str, after: int = 0
) -> api.RawStreamMsg | None:
    """From the stream's leader, since another node may lag. A missing stream is an error."""
    try:
        return await js.get_msg(stream, seq=after + 1, subject=subject, next=True)
    except NotFoundError as error:
        if error.err_code != _NO_MESSAGE:
            raise
        return None


async def ensure_streams(js: JetStreamContext, replicas: int = 1) -> ObjectStore:
    """Create what is missing. A stream that exists is the operator's, replicas and all."""
    for name, config in ((subjects.LOG_STREAM, _LOG), (subjects.WORK_STREAM, _WORK)):
        try:
            await js.stream_info(name)
        except NotFoundError:
            await js.add_stream(config.evolve(num_replicas=replicas))
    try:
        return await js.object_store(subjects.BLOB_BUCKET)
    except NotFoundError:
        return await js.create_object_store(subjects.BLOB_BUCKET, replicas=replicas)


async def ensure_heartbeats(js: JetStreamContext) -> None:
    """With as many replicas as the log. Only a server that hosts check in to needs it."""
    try:
        await js.stream_info(HEARTBEAT_STREAM)
    except NotFoundError:
        replicas = (await js.stream_info(subjects.LOG_STREAM)).config.num_replicas or 1
        await js.create_key_value(bucket=subjects.HEARTBEAT_BUCKET, replicas=replicas)


async def fit_for_a_cluster(js: JetStreamContext) -> None:
    # An object store lets a mere write replace what it holds. We write each blob once.
    blobs = (await js.stream_info(BLOB_STREAM)).config
    if blobs.allow_rollup_hdrs:
        await js.update_stream(blobs.evolve(allow_rollup_hdrs=False))
    # Each node would apply the limit for itself, and each learns of an ack in its own time. So one
    # would store an item that another refuses, and they would number all later items differently.
    work = (await js.stream_info(subjects.WORK_STREAM)).config
    if (work.num_replicas or 1) > 1 and work.discard_new_per_subject:
        await js.update_stream(
            work.evolve(discard_new_per_subject=False, max_msgs_per_subject=-1, duplicate_window=2)
        )
