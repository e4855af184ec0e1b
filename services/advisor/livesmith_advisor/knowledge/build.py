"""Brings an index up to date, a part at a time. A part whose inputs are the same is left alone."""

import contextlib
import json
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources

from livesmith_advisor.knowledge import documents, source, store
from livesmith_advisor.knowledge.cases import News
from livesmith_advisor.knowledge.chunks import Chunk
from livesmith_advisor.knowledge.embedded_text import text_to_embed
from livesmith_advisor.knowledge.embedding import Embedder
from livesmith_advisor.knowledge.index import (
    CASES,
    SOURCE,
    VOCABULARY_POINT,
    Stores,
    chunks_in,
    folder_of,
)
from livesmith_advisor.knowledge.store import Part, Point
from livesmith_advisor.knowledge.terms import IDENTIFIER, symbol_vector, word_vector
from livesmith_advisor.knowledge.vectors import embed_all
from livesmith_advisor.rules import library
from livesmith_contracts.base import digest
from livesmith_kernel.prepare.progress import Advance, Progress, Silent
from livesmith_kernel.target import Target
from livesmith_runtime import files
from livesmith_runtime.settings import Settings

# More parts lose less to an interruption, and each adds to the time that opening takes.
_FILES_IN_A_PART = 3500
_SILENT = Silent()

Named = tuple[Chunk, Iterable[str]]


class Indexer:
    def __init__(
        self,
        settings: Settings,
        stores: Stores,
        target: Target,
        progress: Progress = _SILENT,
        rebuild: bool = False,
    ) -> None:
        self._cache, self._stores, self._target = settings.cache, stores, target
        self._progress, self._rebuild = progress, rebuild
        self.built: list[str] = []

    def current(self, name: str) -> Part | None:
        part = None if self._rebuild else self._stores.parts().get(name)
        return part if part and part.fingerprint == self._target.pin.fingerprint else None

    def stored(self, part: Part) -> list[Chunk] | None:
        """None if it has been replaced meanwhile."""
        if (shard := self._stores.holding(part.name).open(part)) is None:
            return None
        with contextlib.closing(shard):
            return list(chunks_in(shard, part.kernel_version))

    def add_source(self, paths: Sequence[str] | None = None) -> None:
        target, options = self._target, source.options_of(self._target)
        paths = source.source_files(target) if paths is None else paths
        groups = [paths[n : n + _FILES_IN_A_PART] for n in range(0, len(paths), _FILES_IN_A_PART)]

        def read(group: Sequence[str], advance: Advance) -> Iterator[Named]:
            for done, path in enumerate(group):
                advance(done)
                yield from source.source_chunks(
                    target.release, path, target.read(path) or "", options
                )

        for number, group in enumerate(groups, 1):
            part = self._part(f"{SOURCE}-{number}", group, siblings=len(groups))
            label = f"index the source, part {number} of {len(groups)}"
            with self._turn(part) as needed:
                if needed:
                    with self._progress.task(label, len(group)) as advance:
                        self._publish(part, _sparse_points(read(group, advance)))

    def add_manuals(self) -> None:
        text = resources.files("livesmith_advisor").joinpath("rules.yaml").read_text()
        rules = documents.rule_chunks(self._target.release, library(), text)
        self.add("manuals", [*documents.documentation_chunks(self._target), *rules])

    def add_cases(self, news: News) -> None:
        """Newer chunks take the place of older ones with their id."""
        part = self.current(CASES) if news.continues else None
        kept = self.stored(part) if part else []
        if kept is not None and (news.position or not news.continues):
            chunks = {chunk.chunk_id: chunk for chunk in (*kept, *news.chunks)}
            ordered = [chunks[key] for key in sorted(chunks)]
            self.add(CASES, ordered, position=news.position, head=news.head)

    def add(self, name: str, chunks: Sequence[Chunk], **more: object) -> None:
        """These chunks take the place of those that had the name."""
        part = self._part(name, [json.dumps(c.payload(), sort_keys=True) for c in chunks], **more)
        with self._turn(part) as needed:
            if needed:
                with self._progress.task(f"index {len(chunks)} chunks of {name}"):
                    named = ((chunk, IDENTIFIER.findall(chunk.text)) for chunk in chunks)
                    self._publish(part, _sparse_points(named))

    def add_dense(self, embedder: Embedder) -> None:
        """The small parts first. Raises NoEmbeddings."""
        parts = self._stores.parts().values()
        ours = [
            p for p in parts if not p.embedder and p.fingerprint == self._target.pin.fingerprint
        ]
        for plain in sorted(ours, key=lambda part: part.name.startswith(SOURCE)):
            about = {"embedder": embedder.name, "size": embedder.size, "made_from": plain.stamp}
            part = self._part(f"{plain.name}-dense", [plain.stamp, embedder.name], **about)
            with self._turn(part) as needed:
                if needed and (chunks := self.stored(plain)) is not None:
                    rows = [
                        (text, c.point, c.source_type) for c in chunks if (text := text_to_embed(c))
                    ]
                    del chunks
                    with self._progress.task(f"embed {plain.name}", len(rows)) as advance:
                        self._publish(part, self._dense_points(rows, embedder, advance))

    def _dense_points(
        self, rows: list[tuple[str, int, str]], embedder: Embedder, advance: Advance
    ) -> Iterator[Point]:
        rows.sort(key=lambda row: len(row[0]))
        vectors = embed_all([row[0] for row in rows], embedder, self._cache)
        for done, ((_, point, kind), vector) in enumerate(zip(rows, vectors, strict=True)):
            advance(done)
            yield Point(
                point, vector, {"kernel_version": self._target.release, "source_type": kind}
            )

    def _part(self, name: str, inputs: Sequence[str], **more: object) -> Part:
        pin = self._target.pin
        stamp = digest("\n".join((name, str(store.FORMAT), pin.fingerprint, *inputs)).encode())
        known = {"kernel_version": pin.release, "fingerprint": pin.fingerprint}
        return Part.model_validate({"name": name, "stamp": stamp, **known, **more})

    @contextlib.contextmanager
    def _turn(self, part: Part) -> Iterator[bool]:
        """Whether the part is still to be built, once no other process is building it."""
        lock = folder_of(self._cache, part.kernel_version) / f"{part.name}.lock"
        if not files.is_free(lock):
            self._progress.say(f"waiting for another `livesmith index`, which builds {part.name}")
        while (held := files.try_lock(lock)) is None:
            time.sleep(0.2)
        try:
            yield self.current(part.name) != part
        finally:
            os.close(held)

    def _publish(self, part: Part, points: Iterable[Point]) -> None:
        self._stores.holding(part.name).publish(part, points)
        self.built.append(part.name)


def _sparse_points(chunks: Iterable[Named]) -> Iterator[Point]:
    """The last holds the part's vocabulary. It has no kernel version, so no search finds it."""
    counts: Counter[int] = Counter()
    total = 0
    for chunk, names in chunks:
        vector = word_vector(chunk)
        counts.update(vector.keys())
        total += 1
        yield Point(chunk.point, symbol_vector(names) | vector, chunk.payload())
    common = {key: count for key, count in counts.items() if count > 1}
    vocabulary = {"terms": [*common], "counts": [*common.values()], "chunks": total}
    yield Point(VOCABULARY_POINT, {}, vocabulary)
