"""Patches, logs and modules, by SHA-256, in JetStream's Object Store."""

import base64
import json
from datetime import UTC, datetime
from typing import TypeVar

from nats.js import JetStreamContext, api
from nats.js.errors import APIError
from nats.js.object_store import ObjectStore

from livesmith_contracts.base import Blob, Model
from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.subjects import BLOB_BUCKET
from livesmith_runtime.errors import Fault
from livesmith_runtime.streams import BLOB_STREAM, WRONG_LAST_SEQUENCE, expecting, next_message

M = TypeVar("M", bound=Model)
_CHUNK = 512 * 1024
_REMEMBERED_BYTES = 64 * 2**20


def lost(blob: Blob) -> Fault:
    return Fault(
        ReasonCode.INTERNAL_ERROR,
        f"The blob {blob.sha256} is missing from the object store, or damaged.",
        hint="Restore the JetStream store from a backup, or submit this CVE again.",
    )


def _name(blob: Blob) -> str:
    return f"$O.{BLOB_BUCKET}.M.{base64.urlsafe_b64encode(blob.sha256.encode()).decode()}"


def _chunks(nuid: str) -> str:
    return f"$O.{BLOB_BUCKET}.C.{nuid}"


class Blobs:
    """It keeps the store's own format, but not the client's ways of writing and reading it.

    ObjectStore.put replaces an object of the same name and purges its chunks, which hangs a reader.
    ObjectStore.get makes a consumer, which a cluster must agree on and may place on a dead node.
    """

    def __init__(self, js: JetStreamContext, store: ObjectStore | None = None) -> None:
        """`store` is not used."""
        self._js = js
        self._recent: dict[Blob, bytes] | None = None  # the longest unused first
        self._recent_bytes = 0

    def remember(self) -> None:
        """Keep what was last stored or read, for a command that runs every step of its cases.

        A server must not: it would go on to name a blob that a restored store has lost.
        """
        self._recent = self._recent or {}

    def _note(self, blob: Blob, data: bytes) -> None:
        if self._recent is None:
            return
        self._recent_bytes += 0 if blob in self._recent else blob.size
        self._recent[blob] = self._recent.pop(blob, data)
        while self._recent_bytes > _REMEMBERED_BYTES:
            self._recent_bytes -= len(self._recent.pop(next(iter(self._recent))))

    async def put(self, data: bytes) -> Blob:
        blob = Blob.of(data)
        if blob not in (self._recent or ()) and not await self._nuid(blob):
            await self._store(blob, data)
        self._note(blob, data)
        return blob

    async def _store(self, blob: Blob, data: bytes) -> None:
        """Writers of one blob share its chunks, and carry on where another was cut short."""
        subject, sequence, starts = _chunks(blob.sha256), 0, range(0, len(data), _CHUNK)
        for start in starts:
            chunk = data[start : start + _CHUNK]
            written = await self._write(subject, chunk, sequence)
            if written is None:
                theirs = await next_message(self._js, BLOB_STREAM, subject, sequence)
                if theirs is None or theirs.seq is None or theirs.data != chunk:
                    raise lost(blob)
                written = theirs.seq
            sequence = written
        info = api.ObjectInfo(
            name=blob.sha256,
            bucket=BLOB_BUCKET,
            nuid=blob.sha256,
            size=blob.size,
            chunks=len(starts),
            mtime=datetime.now(UTC).isoformat(),
            options=api.ObjectMetaOptions(max_chunk_size=_CHUNK),
            digest=f"SHA-256={base64.urlsafe_b64encode(bytes.fromhex(blob.sha256)).decode()}",
        )
        await self._write(_name(blob), json.dumps(info.as_dict()).encode(), 0)

    async def _write(self, subject: str, data: bytes, last_sequence: int) -> int | None:
        """None if another writer got there first."""
        try:
            return (await self._js.publish(subject, data, headers=expecting(last_sequence))).seq
        except APIError as error:
            if error.err_code != WRONG_LAST_SEQUENCE:
                raise
            return None

    async def _nuid(self, blob: Blob) -> str | None:
        """What names its chunks, if the store has it."""
        message = await next_message(self._js, BLOB_STREAM, _name(blob))
        try:
            info = json.loads(message.data or b"") if message else {}
            return None if info.get("deleted") else str(info["nuid"])
        except (ValueError, KeyError, AttributeError):
            return None

    async def get(self, blob: Blob) -> bytes:
        data = self._recent.get(blob) if self._recent else None
        self._note(blob, data := await self._read(blob) if data is None else data)
        return data

    async def _read(self, blob: Blob) -> bytes:
        nuid, data, sequence = await self._nuid(blob), bytearray(), 0
        while nuid and len(data) < blob.size:
            chunk = await next_message(self._js, BLOB_STREAM, _chunks(nuid), sequence)
            if chunk is None or chunk.seq is None:
                break
            data += chunk.data or b""
            sequence = chunk.seq
        if nuid is None or Blob.of(whole := bytes(data)) != blob:
            raise lost(blob)
        return whole

    async def put_model(self, model: Model) -> Blob:
        return await self.put(model.to_json())

    async def get_model(self, blob: Blob, kind: type[M]) -> M:
        return kind.model_validate_json(await self.get(blob))
