"""`livesmith index`, `search` and `ask`. Each imports the knowledge base only when it is run."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from livesmith import console
from livesmith.commands import options
from livesmith_advisor.knowledge.chunks import Chunk, SourceType
from livesmith_advisor.model.settings import ModelSettings
from livesmith_kernel import prepared_targets
from livesmith_kernel.target import DEFAULT_RELEASE, installed
from livesmith_resolver.inputs.case_inputs import Sources
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import Settings, load_settings
from livesmith_runtime.text import one_line

if TYPE_CHECKING:
    from livesmith_advisor.knowledge.search import Searcher

_NICENESS = 10

Words = Annotated[list[str], typer.Argument(metavar="QUESTION...")]
Kernel = Annotated[
    str | None,
    typer.Option(metavar="REL", help=f"Default: the one prepared target, or {DEFAULT_RELEASE}."),
]
Types = Annotated[
    list[SourceType] | None, typer.Option("--type", help="Only this kind; may be repeated.")
]
Offline = Annotated[bool, typer.Option("--offline", help="Download no model, and ask none.")]


def index(
    kernel_version: Kernel = None,
    records: options.Records = None,
    fixes: options.Fixes = None,
    dense: Annotated[bool, typer.Option(help="Go on to embed, which takes longest.")] = True,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Take nothing as done.")] = False,
    offline: Offline = False,
    nats_url: options.NatsUrl = None,
    as_json: options.Json = False,
) -> None:
    """Index a target's source, CVE records, fixes and past cases, as far as they have changed."""
    from livesmith import index_inputs
    from livesmith_advisor.knowledge.settings import load_knowledge_settings

    settings, knowledge = load_settings(nats_url), load_knowledge_settings(offline)
    sources = Sources(fixes, records)
    target = prepared_targets.prepared(release_of(kernel_version, settings), settings)
    os.nice(_NICENESS)  # so that a run beside it gets the cores
    done = index_inputs.update(settings, knowledge, target, sources, dense=dense, rebuild=rebuild)
    _tell(done.notes)
    if as_json:
        console.print_json(done.model_dump(mode="json"))
    else:
        print(f"{target.release}: {len(done.built)} parts built, {len(done.unchanged)} unchanged")


def search(
    question: Words,
    kernel_version: Kernel = None,
    limit: Annotated[int, typer.Option(min=1, max=50, help="How many results.")] = 5,
    types: Types = None,
    offline: Offline = False,
    confidential: options.Confidential = False,
    as_json: options.Json = False,
) -> None:
    """Find source, documentation, records and past cases, by name or by description."""
    from livesmith_advisor.knowledge.graph import neighbours

    text = _question(question)
    with open_searcher(kernel_version, offline) as searcher:
        result = searcher.search(
            text, limit, types=types or [*SourceType], confidential=confidential
        )
        _tell(result.notes)
        if as_json:
            items = [
                hit.chunk.payload()
                | {"matched_by": hit.matched_by, "confidence": hit.confidence}
                | {
                    relation: [_place(chunk) for chunk in chunks]
                    for relation, chunks in vars(neighbours(searcher.index, hit.chunk)).items()
                }
                for hit in result.hits
            ]
            about = {"query": text, "kernel_version": searcher.index.release}
            console.print_json(about | {"items": items, "notes": result.notes})
        elif result.hits:
            rows = (
                (one_line(hit.chunk.citation), hit.chunk.kind or hit.chunk.source_type)
                + (", ".join(hit.matched_by), one_line(hit.chunk.title, 120))
                for hit in result.hits
            )
            console.print_table(("Where", "Kind", "Matched by", "What"), rows)
        else:
            console.say("Nothing in the index matches.")
    raise typer.Exit(not result.hits)


def ask(
    question: Words,
    kernel_version: Kernel = None,
    types: Types = None,
    offline: Offline = False,
    confidential: options.Confidential = False,
    as_json: options.Json = False,
) -> None:
    """Answer a question about a target from the index, citing file and line."""
    from livesmith_advisor.knowledge import answer, writer

    write = writer.model_writer(ModelSettings.load(), offline)
    text, kinds = _question(question), tuple(types or SourceType)
    with open_searcher(kernel_version, offline) as searcher:
        found = answer.ask(searcher, text, write, types=kinds, confidential=confidential)
    _tell(found.notes)
    if as_json:
        console.print_json(found.model_dump(mode="json"))
    else:
        print(found.text)
    raise typer.Exit(not found.citations)


def release_of(given: str | None, settings: Settings) -> str:
    prepared = [] if given else installed(settings.cache)
    return given or (prepared[0].release if len(prepared) == 1 else DEFAULT_RELEASE)


@contextlib.contextmanager
def open_searcher(kernel_version: str | None, offline: bool) -> Iterator["Searcher"]:
    from livesmith_advisor.knowledge.search import Searcher
    from livesmith_advisor.knowledge.settings import load_knowledge_settings

    settings = load_settings()
    release = release_of(kernel_version, settings)
    with contextlib.closing(Searcher(settings, load_knowledge_settings(offline), release)) as found:
        found.index.refresh()
        if not found.index.parts:
            if found.index.target is None:
                raise prepared_targets.not_prepared(release, settings)
            raise InputError(
                f"There is no index of {release}.",
                hint=f"Run `livesmith index --kernel-version {release}`.",
            )
        yield found


def _question(words: Sequence[str]) -> str:
    from livesmith_advisor.knowledge.query import MAX_QUESTION

    text = one_line(" ".join(words), MAX_QUESTION + 1)
    if not 0 < len(text) <= MAX_QUESTION:
        raise InputError(
            f"A question takes from 1 to {MAX_QUESTION} characters.",
            hint="Give a symbol, a CVE id, one error message or a sentence.",
        )
    return text


def _place(chunk: Chunk) -> dict[str, Any]:
    return {"name": chunk.title, "file": chunk.file_path, "line": chunk.first_line}


def _tell(notes: Sequence[str]) -> None:
    for note in notes:
        console.say(note, "dim")
