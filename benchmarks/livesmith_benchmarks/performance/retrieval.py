"""Scores search and answers on a file of questions, beside ripgrep and dense retrieval alone."""

import contextlib
import math
import re
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pydantic import Field, ValidationError

from livesmith_advisor.knowledge import answer
from livesmith_advisor.knowledge.chunks import Chunk, SourceType
from livesmith_advisor.knowledge.embedding import NoEmbeddings
from livesmith_advisor.knowledge.graph import neighbours
from livesmith_advisor.knowledge.query import MAX_QUESTION
from livesmith_advisor.knowledge.search import Searcher
from livesmith_benchmarks.performance.ripgrep import Ripgrep
from livesmith_contracts.base import Model
from livesmith_kernel.prepare.progress import Advance
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import decode_text, read_limited

# Records, fixes and past cases may hold the answers, so they are never searched.
TYPES = (SourceType.SOURCE, SourceType.DOC, SourceType.RULE)
DEPTH = 20
_MAX_BYTES = 16 * 2**20


class Question(Model):
    query_id: str
    question: str = Field(min_length=1, max_length=MAX_QUESTION)
    target_symbols: tuple[str, ...] = Field(min_length=1)
    target_files: tuple[str, ...] = ()
    expected_key_points: tuple[str, ...] = ()
    # By target symbol, each as FILE:NAME.
    header_definitions: dict[str, tuple[str, ...]] = {}

    @property
    def names_symbol(self) -> bool:
        words = set(re.findall(r"\w+", self.question))
        return any(symbol.rpartition(" ")[2] in words for symbol in self.target_symbols)

    def rank(self, places: Iterable[tuple[str, str]]) -> int | None:
        """Of the first right symbol in a right file."""
        for rank, (file, name) in enumerate(places, 1):
            is_target = not {name, name.rpartition(" ")[2]}.isdisjoint(self.target_symbols)
            if is_target and file in (self.target_files or (file,)):
                return rank
        return None


class Score(Model):
    method: str
    questions: str
    count: int
    hit_at_3: float
    hit_at_5: float
    mrr: float


class RetrievalFigures(Model):
    answers_by: str = "rules only"
    scores: tuple[Score, ...]
    # Of the definitions that the target uses: where it was in the first five, and over all.
    header_recall: float | None
    header_recall_with_misses: float | None
    key_point_coverage: float | None
    symbols_in_answers: int
    invented_symbols: tuple[str, ...]
    median_seconds: float
    slowest_seconds: float
    missed: tuple[str, ...]
    notes: tuple[str, ...]


def read_questions(path: Path) -> list[Question]:
    hint = 'Write a JSON object on each line, with "query_id", "question" and "target_symbols".'
    lines = decode_text(read_limited(path, _MAX_BYTES, "question file")).split("\n")
    questions = []
    for number, line in enumerate(lines, 1):
        try:
            questions += [Question.model_validate_json(line)] if line.strip() else []
        except ValidationError as error:
            first = error.errors()[0]
            where = "".join(f", {name}" for name in first["loc"][:1])
            raise InputError(f"Line {number}{where}: {first['msg']}.", hint=hint) from None
    if not questions:
        raise InputError(f"{path.name} holds no question.", hint=hint)
    return questions


def _places(chunks: Iterable[Chunk]) -> list[tuple[str, str]]:
    return [(chunk.file_path, chunk.symbol_name) for chunk in chunks]


def _mean(values: Sequence[float]) -> float | None:
    return round(statistics.fmean(values), 3) if values else None


def measure(
    searcher: Searcher, questions: Sequence[Question], advance: Advance
) -> RetrievalFigures:
    ranks: dict[str, list[int | None]] = defaultdict(list)
    notes: dict[str, None] = {}
    seconds, headers, points, shown = [], [], [], set[str]()
    grep = Ripgrep.of(searcher.index.target)
    if grep is None:
        notes["ripgrep is left out: it needs `rg`, and the target on this machine."] = None
    searcher.search("a first search, which loads the model", types=TYPES)
    for done, question in enumerate(questions):
        advance(done)
        started = time.perf_counter()
        result = searcher.search(question.question, DEPTH, types=TYPES)
        seconds.append(time.perf_counter() - started)
        notes |= dict.fromkeys(result.notes)
        chunks = [hit.chunk for hit in result.hits]
        ranks["livesmith"].append(rank := question.rank(_places(chunks)))
        if (
            rank
            and rank <= 5
            and (wanted := question.header_definitions.get(chunks[rank - 1].title))
        ):
            around = neighbours(searcher.index, chunks[rank - 1])
            given = {f"{c.file_path}:{key}" for c in around.definitions for key in c.keys}
            headers.append(len(given.intersection(wanted)) / len(wanted))
        text = answer.from_result(searcher.index, result).text
        shown.update(re.findall(r"(?<![\w/.-])[A-Za-z_]\w*_\w+\b(?![/-]|\.\w+[:\]\s])", text))
        if expected := question.expected_key_points:
            points.append(sum(point in text for point in expected) / len(expected))
        with contextlib.suppress(NoEmbeddings):  # the search's own note says why
            dense = searcher.dense_only(question.question, DEPTH, TYPES)
            ranks["dense only"].append(question.rank(_places(hit.chunk for hit in dense)))
        if grep:
            ranks["ripgrep"].append(question.rank(grep.search(question.question, DEPTH)))
    missed = [q for q, rank in zip(questions, ranks["livesmith"], strict=True) if (rank or 6) > 5]
    lost = [0.0 for question in missed if any(question.header_definitions.values())]
    absent = grep.absent(shown) if grep else [s for s in shown if not searcher.index.has_symbol(s)]
    return RetrievalFigures(
        scores=tuple(s for method in ranks for s in _scores(method, questions, ranks[method])),
        header_recall=_mean(headers),
        header_recall_with_misses=_mean(headers + lost),
        key_point_coverage=_mean(points),
        symbols_in_answers=len(shown),
        invented_symbols=tuple(sorted(name for name in absent if not answer.is_our_own(name))),
        median_seconds=round(statistics.median(seconds), 3),
        slowest_seconds=round(max(seconds), 3),
        missed=tuple(question.query_id for question in missed),
        notes=tuple(notes),
    )


def _scores(
    method: str, questions: Sequence[Question], ranks: Sequence[int | None]
) -> Iterator[Score]:
    if len(ranks) < len(questions):
        return
    for label, naming in (("all", None), ("naming the symbol", True), ("not naming it", False)):
        pairs = zip(questions, ranks, strict=True)
        some = [
            rank or math.inf for question, rank in pairs if naming in (None, question.names_symbol)
        ]
        if some:
            yield Score(
                method=method,
                questions=label,
                count=len(some),
                hit_at_3=round(statistics.fmean(rank <= 3 for rank in some), 3),
                hit_at_5=round(statistics.fmean(rank <= 5 for rank in some), 3),
                mrr=round(statistics.fmean(1 / rank for rank in some), 3),
            )
