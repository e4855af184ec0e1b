"""One kernel version's index, open for reading. Every look-up is filtered by that version."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from livesmith_advisor.knowledge import store
from livesmith_advisor.knowledge.chunks import Chunk, SourceType
from livesmith_advisor.knowledge.embedding import Vector
from livesmith_advisor.knowledge.settings import KnowledgeSettings
from livesmith_advisor.knowledge.source import code_tokens, names_in, options_of
from livesmith_advisor.knowledge.store import Part, Shard, Store, Where
from livesmith_advisor.knowledge.terms import Sparse, Vocabulary, symbol_vector
from livesmith_kernel import target as targets
from livesmith_runtime.settings import Settings

SOURCE, CASES = "source", "cases"
VOCABULARY_POINT = 0
_MOST_EXACT = 400
_TRIES = 5


@dataclass(frozen=True)
class Stores:
    """Where a kernel version's parts are. Past cases belong to a log, so they stay in its home."""

    release: str
    shared: Store
    own: Store

    @classmethod
    def of(cls, settings: Settings, knowledge: KnowledgeSettings, release: str) -> "Stores":
        targets.check_release(release)
        if knowledge.qdrant_url:
            from livesmith_advisor.knowledge.server import ServerStore, connect

            key = knowledge.qdrant_api_key.get_secret_value() if knowledge.qdrant_api_key else None
            server = ServerStore(connect(knowledge.qdrant_url.get_secret_value(), key), release)
            return cls(release, server, server)
        from livesmith_advisor.knowledge.embedded_store import EdgeStore

        shared, own = (folder_of(root, release) for root in (settings.cache, settings.home))
        return cls(release, EdgeStore(shared), EdgeStore(own))

    def holding(self, name: str) -> Store:
        return self.own if name.startswith(CASES) else self.shared

    def parts(self) -> dict[str, Part]:
        found = self.shared.parts() | ({} if self.own is self.shared else self.own.parts())
        return {name: part for name, part in found.items() if part.format == store.FORMAT}


def folder_of(root: Path, release: str) -> Path:
    return root / "knowledge" / release


def chunks_in(shard: Shard, release: str) -> Iterator[Chunk]:
    return map(Chunk.of_payload, shard.scroll({"kernel_version": [release]}))


class Index:
    def __init__(self, stores: Stores, target: targets.Target | None = None) -> None:
        self.release, self.target, self._stores = stores.release, target, stores
        self._open: dict[Part, Shard] = {}
        self._vocabulary: Vocabulary | None = None

    def refresh(self) -> None:
        """Take up what has been indexed since the last call."""
        for _ in range(_TRIES):
            wanted = [part for part in self._stores.parts().values() if self._is_ours(part)]
            if set(wanted) == set(self._open):
                return
            self._vocabulary = None
            for part in set(self._open) - set(wanted):
                self._open.pop(part).close()
            for part in wanted:
                if part not in self._open and (shard := self._stores.holding(part.name).open(part)):
                    self._open[part] = shard

    def _is_ours(self, part: Part) -> bool:
        """A target may have been prepared anew, from another build of the same release."""
        return self.target is None or part.fingerprint == self.target.pin.fingerprint

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    @property
    def parts(self) -> list[Part]:
        return [part for part in self._open if not part.embedder]

    @property
    def has_all_source(self) -> bool:
        source = [part for part in self.parts if part.name.startswith(SOURCE)]
        return bool(source) and len(source) >= source[0].siblings

    def embedded(self, embedder: str | None = None) -> int:
        """How many parts have dense vectors, by this model or by any."""
        done = {p.made_from for p in self._open if p.embedder and embedder in (None, p.embedder)}
        return sum(part.stamp in done for part in self.parts)

    def _shards(self, embedder: str | None = None) -> list[Shard]:
        ordered = sorted(self._open, key=lambda part: part.name)
        return [self._open[part] for part in ordered if part.embedder == embedder]

    def _where(self, types: Sequence[str]) -> Where:
        return {"kernel_version": [self.release], "source_type": [str(name) for name in types]}

    @property
    def vocabulary(self) -> Vocabulary:
        if self._vocabulary is None:
            counts: Counter[int] = Counter()
            total = 0
            for shard in self._shards():
                for row in shard.get([VOCABULARY_POINT]):
                    counts.update(dict(zip(row["terms"], row["counts"], strict=True)))
                    total += row["chunks"]
            self._vocabulary = Vocabulary(counts, total)
        return self._vocabulary

    def nearest(
        self,
        vector: Sparse | Vector,
        types: Sequence[str],
        limit: int,
        embedder: str | None = None,
        among: Sequence[int] | None = None,
    ) -> dict[int, float]:
        """Scores by point, the best first."""
        shards = self._shards(embedder) if vector and types and limit else []
        found = (hit for s in shards for hit in s.nearest(vector, self._where(types), limit, among))
        return dict(heapq.nlargest(limit, found, key=lambda hit: (hit[1], hit[0])))

    def get(self, points: Iterable[int]) -> list[Chunk]:
        """In the order given."""
        wanted = list(points)
        rows = (row for shard in self._shards() if wanted for row in shard.get(wanted))
        found = {chunk.point: chunk for chunk in map(Chunk.of_payload, rows)}
        return [found[point] for point in wanted if point in found]

    def exact(
        self, keys: Sequence[str], types: Sequence[str] = (SourceType.SOURCE,)
    ) -> list[Chunk]:
        where = {**self._where(types), "keys": keys}
        shards = self._shards() if keys and types else []
        rows = (row for shard in shards for row in shard.scroll(where, _MOST_EXACT))
        return sorted(map(Chunk.of_payload, rows), key=lambda c: (c.evidence_path, c.first_line))

    def perhaps_using(self, name: str, limit: int) -> list[Chunk]:
        """Source whose code has this identifier, or another that shares its term."""
        return self.get(self.nearest(symbol_vector([name]), [SourceType.SOURCE], limit))

    def has_symbol(self, name: str) -> bool:
        """Whether compiled code or the configuration has this name. A comment does not count."""
        return name in self._options or any(
            name in chunk.mentions or name in names_in(code_tokens(chunk.text))
            for limit in (1, 200)
            for chunk in self.perhaps_using(name, limit)
        )

    @cached_property
    def _options(self) -> set[str]:
        return set(options_of(self.target).config) if self.target else set()
