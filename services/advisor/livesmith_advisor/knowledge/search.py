"""Searching one kernel version's knowledge."""

from collections.abc import Sequence
from dataclasses import dataclass

from livesmith_advisor.knowledge.chunks import SourceType
from livesmith_advisor.knowledge.embedded_text import plain
from livesmith_advisor.knowledge.embedding import NoEmbeddings, open_embedder
from livesmith_advisor.knowledge.index import Index, Stores
from livesmith_advisor.knowledge.query import read_query
from livesmith_advisor.knowledge.recall import DENSE, Meaning, recall
from livesmith_advisor.knowledge.rerank import Hit, rerank
from livesmith_advisor.knowledge.settings import KnowledgeSettings
from livesmith_kernel import target as targets
from livesmith_runtime.settings import Settings

ALL_TYPES = tuple(SourceType)


@dataclass(frozen=True)
class Result:
    question: str
    hits: tuple[Hit, ...]
    # What was not searched, and why.
    notes: tuple[str, ...]


class Searcher:
    """Opens what has been indexed so far. It never indexes, and never downloads."""

    def __init__(
        self,
        settings: Settings,
        knowledge: KnowledgeSettings,
        release: str,
        stores: Stores | None = None,
    ) -> None:
        self._cache, self._knowledge = settings.cache, knowledge
        stores = stores or Stores.of(settings, knowledge, release)
        self.index = Index(stores, targets.find(settings.cache, release))

    def close(self) -> None:
        self.index.close()

    def search(
        self,
        question: str,
        limit: int = 5,
        *,
        types: Sequence[str] = ALL_TYPES,
        symbols: Sequence[str] = (),
        files: Sequence[str] = (),
        confidential: bool = False,
    ) -> Result:
        index = self.index
        index.refresh()
        if not index.parts:
            return Result(question, (), (no_index(index.release),))
        query = read_query(question, index.vocabulary, symbols, files)
        notes = [] if index.has_all_source else ["The source is not all indexed yet."]
        meaning = None
        try:
            meaning = self._meaning(query.text or " ".join(query.symbols), confidential)
            if (done := index.embedded(meaning.embedder)) < len(index.parts):
                notes.append(f"Dense retrieval covers {done} of {len(index.parts)} parts so far.")
        except NoEmbeddings as reason:
            notes.append(f"Exact and sparse retrieval only: {reason}.")
        hits = rerank(query, index.vocabulary, recall(index, query, meaning, types))
        return Result(question, tuple(hits[:limit]), tuple(notes))

    def dense_only(self, question: str, limit: int, types: Sequence[str]) -> list[Hit]:
        """A baseline for the benchmark. Raises NoEmbeddings."""
        self.index.refresh()
        meaning = self._meaning(question, confidential=False)
        found = self.index.nearest(meaning.vector, types, limit, meaning.embedder)
        return [Hit(chunk, (DENSE,), found[chunk.point]) for chunk in self.index.get(found)]

    def _meaning(self, text: str, confidential: bool) -> Meaning:
        embedder = open_embedder(self._knowledge, self._cache, confidential=confidential)
        if not self.index.embedded(embedder.name):
            raise NoEmbeddings("`livesmith index` has not yet embedded anything with this model")
        return Meaning(embedder.name, embedder.embed([plain(text) or "."])[0])


def no_index(release: str) -> str:
    return f"There is no index of {release}. `livesmith index --kernel-version {release}` makes it."
