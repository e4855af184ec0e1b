"""The JetStream streams, and how to make sure that they exist."""

from nats.js import JetStreamContext, api
from nats.js.errors import NotFoundError
from nats.js.object_store import ObjectStore

from livesmith_contracts import subjects

WRONG_LAST_SEQUENCE = 10071

_LOG = api.StreamConfig(
    name=subjects.LOG_STREAM,
    subjects=[subjects.ALL_EVENTS],
    storage=api.StorageType.FILE,
    discard=api.DiscardPolicy.NEW,
    deny_delete=True,
    deny_purge=True,
)
# Each step has a subject of its own that holds one item, so relaying a step twice queues it once.
# Nats-Msg-Id would also refuse an item that was lost and has to be queued again.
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


async def ensure_streams(js: JetStreamContext) -> ObjectStore:
    """Create what is missing. A stream that exists is the operator's, replicas and all."""
    for name, config in ((subjects.LOG_STREAM, _LOG), (subjects.WORK_STREAM, _WORK)):
        try:
            await js.stream_info(name)
        except NotFoundError:
            await js.add_stream(config)
    try:
        return await js.object_store(subjects.BLOB_BUCKET)
    except NotFoundError:
        return await js.create_object_store(subjects.BLOB_BUCKET)
