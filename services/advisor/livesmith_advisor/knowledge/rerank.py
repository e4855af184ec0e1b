"""Orders the candidates by a weighted sum of what each has in common with the question."""

from collections.abc import Sequence
from dataclasses import dataclass

from livesmith_advisor.knowledge.chunks import Chunk, SourceType
from livesmith_advisor.knowledge.features import Features, Reader
from livesmith_advisor.knowledge.query import Query
from livesmith_advisor.knowledge.recall import DENSE, EXACT, Candidate
from livesmith_advisor.knowledge.relative_features import compare
from livesmith_advisor.knowledge.terms import Vocabulary

# Fitted as docs/knowledge.md says.
_WEIGHTS = {
    "cover": 4.1,
    "said_often": 1.2,
    "said_close": 2.7,
    "pairs_in_text": 1.0,
    "name_explained": 1.5,
    "signs": 0.6,
    "signs_in_name": 0.4,
    "place_in_name_or_path": 1.1,
    "place_anywhere": 2.4,
    "place_within_path": 0.9,
    "is_the_file": 0.9,
    "is_the_folder": 0.7,
    "file_explained": 0.5,
    "named": 1.7,
    "named_as_place": 0.4,
    "name_is_a_word": 1.5,
    "uses_named": 1.0,
    "size": 0.46,
    "tiny": -0.5,
    "in_header": -0.6,
    "in_driver": -0.2,
    "fused": 0.9,
    "likeness": 0.9,
}
# Set by judgement, since the fixes that were fitted to have only functions for answers.
_BY_JUDGEMENT = {"file_given": 2.0, "not_a_function": -2.0}
# For a second look at the leaders, of which "alone" is the sum by the weights above.
_AMONG_RIVALS = {
    "alone": 0.59,
    "fused": 0.91,
    "by_dense": -0.66,
    "size": -0.2,
    "calls": 0.47,
    "named": 1.02,
    "said_in_name": -1.41,
    "rare_in_name": 0.2,
    "name_length": -0.2,
    "said_in_code": 0.5,
    "said_with_neighbours": 0.48,
    "others_in_file": 0.16,
    "all_in_folder": 0.45,
    "file_given": 0.8,  # by judgement: what it loses as a part of "alone"
}
_RIVALS = 40
_LEAST_COVER, _LEAST_LIKENESS, _LEAST_PLACE = 0.15, 0.45, 0.5

_Row = tuple[Candidate, Features]


@dataclass(frozen=True)
class Hit:
    chunk: Chunk
    matched_by: tuple[str, ...]
    # From 0 to 1. Likeness of meaning alone never gives more than 0.3.
    confidence: float


def describe(query: Query, vocabulary: Vocabulary, found: Sequence[Candidate]) -> list[Features]:
    reader = Reader(query, vocabulary)
    known = [c.likeness for c in found if c.likeness is not None]
    usual = sum(known) / len(known) if known else 0
    return [
        reader.features(c.chunk)
        | {"fused": c.fused, "likeness": usual if c.likeness is None else c.likeness}
        for c in found
    ]


def _score(seen: Features) -> float:
    return sum(weight * seen[name] for name, weight in (_WEIGHTS | _BY_JUDGEMENT).items())


def _among_rivals(query: Query, rows: Sequence[_Row]) -> list[Features]:
    scores = [_score(seen) for _, seen in rows]
    compared = compare(query, [candidate.chunk for candidate, _ in rows], scores)
    return [
        seen | more | {"alone": score, "by_dense": DENSE in candidate.matched_by}
        for (candidate, seen), score, more in zip(rows, scores, compared, strict=True)
    ]


def _look_again(query: Query, rows: Sequence[_Row]) -> list[_Row]:
    """Only functions change places, since the weights were fitted to nothing else."""
    scores = [
        sum(weight * seen[name] for name, weight in _AMONG_RIVALS.items())
        for seen in _among_rivals(query, rows)
    ]
    places = [n for n, (candidate, _) in enumerate(rows) if candidate.chunk.is_function]
    moved = dict(zip(places, sorted(places, key=lambda n: -scores[n]), strict=True))
    return [rows[moved.get(n, n)] for n in range(len(rows))]


def rerank(query: Query, vocabulary: Vocabulary, found: Sequence[Candidate]) -> list[Hit]:
    """What was asked for outright, then source and prose, each in its own order, merged by fit."""
    rows = [
        (candidate, seen)
        for candidate, seen in zip(found, describe(query, vocabulary, found), strict=True)
        if EXACT in candidate.matched_by
        or seen["cover"] >= _LEAST_COVER
        # One CVE id means much the same as any other.
        or (query.concepts and (candidate.likeness or 0) >= _LEAST_LIKENESS)
    ]
    code = [row for row in rows if row[0].chunk.source_type == SourceType.SOURCE]
    code.sort(key=lambda row: -_score(row[1]))
    code[:_RIVALS] = _look_again(query, code[:_RIVALS])
    prose = [row for row in rows if row[0].chunk.source_type != SourceType.SOURCE]
    prose = [row for row in prose if not _is_about_elsewhere(query, *row)]
    prose.sort(key=lambda row: -_fit(*row))
    merged = []
    while code and prose:
        merged.append((prose if _fit(*prose[0]) > _fit(*code[0]) else code).pop(0))
    ordered = sorted(merged + code + prose, key=lambda row: _precedence(query, row[0].chunk))
    return [Hit(c.chunk, tuple(c.matched_by), _confidence(c, seen)) for c, seen in ordered]


def _is_about_elsewhere(query: Query, candidate: Candidate, seen: Features) -> bool:
    """Any long record has words like "oops". Asked about bonding, it must speak of that too."""
    is_of_a_fix = bool(candidate.chunk.cve_id) and EXACT not in candidate.matched_by
    return is_of_a_fix and bool(query.subject) and seen["place_anywhere"] < _LEAST_PLACE


def _fit(candidate: Candidate, seen: Features) -> float:
    """A measure that code and prose can be compared by."""
    named = seen["named"] + 0.2 * (EXACT in candidate.matched_by)
    return (
        seen["cover"]
        + seen["likeness"]
        + 0.3 * seen["said_in_name"]
        + 0.3 * seen["said_close"]
        + named
    )


def _precedence(query: Query, chunk: Chunk) -> tuple[int, bool]:
    if not set(query.ids).isdisjoint(chunk.keys):
        return 0, chunk.source_type != SourceType.CVE
    defines = chunk.source_type in (SourceType.SOURCE, SourceType.RULE)
    names = {name for key in chunk.keys for name in (key, key.rpartition(" ")[2])}
    elsewhere = bool(query.files) and chunk.file_path not in query.files
    is_namesake = elsewhere and chunk.signature.startswith("static") and chunk.file_path[-1] == "c"
    if defines and not is_namesake and not query.wanted.isdisjoint(names):
        return 1, elsewhere
    return 2, False


def _confidence(candidate: Candidate, seen: Features) -> float:
    if EXACT in candidate.matched_by:
        return round(0.8 + 0.2 * seen["cover"], 2)
    return round(max(0.8 * seen["cover"], 0.3 * seen["likeness"]), 2)
