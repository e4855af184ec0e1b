"""Brings every part of a target's index up to date, as `livesmith index` does."""

from collections.abc import Callable, Mapping, Sequence

from livesmith_advisor.knowledge.build import Indexer
from livesmith_advisor.knowledge.cases import News
from livesmith_advisor.knowledge.chunks import Chunk
from livesmith_advisor.knowledge.embedding import NoEmbeddings, open_embedder
from livesmith_advisor.knowledge.index import Stores
from livesmith_advisor.knowledge.settings import KnowledgeSettings
from livesmith_contracts.base import Model
from livesmith_kernel.prepare.progress import Progress
from livesmith_kernel.target import Target
from livesmith_runtime.settings import Settings


class Indexed(Model):
    kernel_version: str
    built: tuple[str, ...]
    unchanged: tuple[str, ...]
    notes: tuple[str, ...]


def update_index(
    settings: Settings,
    knowledge: KnowledgeSettings,
    target: Target,
    given: Mapping[str, list[Chunk]],
    notes: Sequence[str],
    past_cases: Callable[[Indexer], News] | None,
    progress: Progress,
    *,
    dense: bool,
    rebuild: bool,
) -> Indexed:
    """`given` has the chunks of the operator's folders, by the name of their part."""
    release, notes = target.release, list(notes)
    stores = Stores.of(settings, knowledge, release)
    indexer = Indexer(settings, stores, target, progress, rebuild)
    indexer.add_manuals()
    for name, chunks in given.items():
        indexer.add(name, chunks)
    indexer.add_source()
    if past_cases:
        indexer.add_cases(past_cases(indexer))
    if dense:
        progress.say("Exact and sparse search work from now on.")
        try:
            indexer.add_dense(open_embedder(knowledge, settings.cache, download=True))
        except NoEmbeddings as reason:
            notes.append(f"Dense vectors are missing: {reason}.")
    return Indexed(
        kernel_version=release,
        built=tuple(indexer.built),
        unchanged=tuple(name for name in stores.parts() if name not in indexer.built),
        notes=tuple(notes),
    )
