"""Qdrant's engine as a library, with a shard's folder for each part."""

import contextlib
import fcntl
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import qdrant_edge as q
from pydantic import ValidationError

from livesmith_advisor.knowledge import store
from livesmith_advisor.knowledge.embedding import Vector
from livesmith_advisor.knowledge.store import DENSE, SPARSE, Part, Payload, Point, Where
from livesmith_advisor.knowledge.terms import Sparse
from livesmith_runtime import files
from livesmith_runtime.errors import Fault

_HELD = "held.lock"


@contextlib.contextmanager
def _alone(folder: Path) -> Iterator[None]:
    """Loading and closing write a shard's small files anew, even if nothing has changed."""
    with (folder / "turn.lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def _using(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the binding raises nothing narrower
        raise store.unusable(
            f"The index's part {folder.name.partition('@')[0]} cannot be used.",
            hint="Check that its folder may be written and has room, then run "
            "`livesmith index --rebuild`.",
        ) from error


class EdgeShard:
    def __init__(self, folder: Path, held: int) -> None:
        self._folder, self._held = folder, held
        with _using(folder), _alone(folder):
            self._shard = q.EdgeShard.load(str(folder))

    def nearest(
        self, vector: Sparse | Vector, where: Where, limit: int, among: Sequence[int] | None = None
    ) -> list[tuple[int, float]]:
        using = SPARSE if isinstance(vector, dict) else DENSE
        query = q.Query.Nearest(_vector(vector), using=using)
        request = q.QueryRequest(limit, query=query, filter=_filter(where, among))
        with _using(self._folder):
            return [(int(found.id), found.score) for found in self._shard.query(request)]

    def get(self, ids: Sequence[int]) -> list[Payload]:
        with _using(self._folder):
            return [record.payload or {} for record in self._shard.retrieve([*ids], True, False)]

    def scroll(self, where: Where, limit: int | None = None) -> Iterator[Payload]:
        offset = None
        while True:
            request = q.ScrollRequest(
                offset, limit or 10 * store.BATCH, _filter(where), True, False
            )
            with _using(self._folder):
                records, offset = self._shard.scroll(request)
            yield from (record.payload or {} for record in records)
            if limit or offset is None:
                return

    def close(self) -> None:
        try:
            with _alone(self._folder):
                self._shard.close()
        except FileNotFoundError:  # someone has deleted the index
            self._shard.close()
        finally:
            os.close(self._held)


class EdgeStore:
    """NAME.part describes a part, and its first line names the shard's folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _current(self) -> dict[str, tuple[Part, Path]]:
        found = {}
        for file in sorted(self._folder.glob("*.part")):
            shard, _, description = file.read_text(errors="replace").partition("\n")
            with contextlib.suppress(ValidationError):  # a damaged one is built again
                if (self._folder / shard / "edge_config.json").exists():
                    found[file.stem] = Part.model_validate_json(description), self._folder / shard
        return found

    def parts(self) -> dict[str, Part]:
        return {name: part for name, (part, _) in self._current().items()}

    def open(self, part: Part) -> EdgeShard | None:
        current, folder = self._current().get(part.name, (None, self._folder))
        held = files.try_lock(folder / _HELD, shared=True) if current == part else None
        if held is None:
            return None
        if not (folder / "edge_config.json").exists():
            os.close(held)
            return None
        try:
            return EdgeShard(folder, held)
        except Fault:
            os.close(held)
            raise

    def publish(self, part: Part, points: Iterable[Point]) -> None:
        folder = self._folder / f"{part.name}@{secrets.token_hex(4)}"
        folder.mkdir(parents=True)
        try:
            _write(folder, part, points)
            description = f"{folder.name}\n".encode() + part.to_json()
            files.write_atomically(self._folder / f"{part.name}.part", description)
        finally:
            self._sweep(part.name)

    def _sweep(self, name: str) -> None:
        """What was replaced or left half built goes, unless a search still has it open."""
        current = {folder for _, folder in self._current().values()}
        for folder in set(self._folder.glob(f"{name}@*")) - current:
            if (held := files.try_lock(folder / _HELD)) is not None:
                shutil.rmtree(folder, ignore_errors=True)
                os.close(held)


def _write(folder: Path, part: Part, points: Iterable[Point]) -> None:
    dense = q.EdgeVectorParams(
        part.size or 1, q.Distance.Cosine, datatype=q.VectorStorageDatatype.Float16, on_disk=True
    )
    config = q.EdgeConfig(
        vectors={DENSE: dense} if part.size else None,
        sparse_vectors=None if part.size else {SPARSE: q.EdgeSparseVectorParams(on_disk=True)},
        on_disk_payload=True,
        # Dense vectors are scanned: a graph of them takes minutes to build, and saves milliseconds.
        optimizers=q.EdgeOptimizersConfig(
            default_segment_number=1, indexing_threshold=0 if part.size else 1000
        ),
        max_search_threads=1,
        wal_enabled=False,  # its lock would keep a second process out
    )
    shard = q.EdgeShard.create(str(folder), config)
    try:
        for name in store.INDEXED_FIELDS:
            shard.update(
                q.UpdateOperation.create_field_index(name, q.KeywordIndexParams(on_disk=True))
            )
        using = DENSE if part.size else SPARSE
        for batch in store.batches(points):
            rows = [q.Point(p.id, {using: _vector(p.vector)}, p.payload) for p in batch]
            shard.update(q.UpdateOperation.upsert_points(rows))
        shard.optimize()
        shard.flush()
    finally:
        shard.close()


def _vector(vector: Sparse | Vector) -> q.SparseVector | Vector:
    return q.SparseVector([*vector], [*vector.values()]) if isinstance(vector, dict) else vector


def _filter(where: Where, among: Sequence[int] | None = None) -> q.Filter:
    fields = [q.FieldCondition(key, match=q.MatchAny([*values])) for key, values in where.items()]
    return q.Filter(must=[*fields] if among is None else [*fields, q.HasIdCondition({*among})])
