"""What the reranker sees of a function, set against the others that lead for the same question."""

import math
import posixpath
import re
from collections.abc import Sequence

from livesmith_advisor.knowledge.chunks import Chunk
from livesmith_advisor.knowledge.features import MOST_READ, Features, cover, presence
from livesmith_advisor.knowledge.query import Concept, Query
from livesmith_advisor.knowledge.terms import path_terms, terms
from livesmith_kernel.c.tokens import COMMENT, LITERAL

_NOT_CODE = re.compile(f"{COMMENT}|{LITERAL}", re.S)


def compare(query: Query, chunks: Sequence[Chunk], scores: Sequence[float]) -> list[Features]:
    """`scores` are what each has earned alone, as log odds."""
    said = [concept for concept in query.concepts if not concept.in_subject]
    files = [chunk.file_path for chunk in chunks]
    folders = list(map(posixpath.dirname, files))
    shares = _shares(scores)
    # Flatter, or the leader's folder would have it all.
    flat_shares = _shares([score / 2 for score in scores])
    in_file, in_folder = _totals(files, shares), _totals(folders, flat_shares)
    names = [terms(chunk.title) for chunk in chunks]
    rare = _rare_in_names(said, names)
    covered = _cover_with_neighbours(said, chunks)
    return [
        {
            "others_in_file": math.log(in_file[files[n]] - shares[n] + 0.01),
            "all_in_folder": math.log(in_folder[folders[n]] + 1e-9),
            "rare_in_name": rare[n],
            "name_length": len(names[n]),
            "said_with_neighbours": covered[n],
            "said_in_code": cover(said, set(terms(_NOT_CODE.sub(" ", chunk.text[:MOST_READ])))),
            "calls": math.log1p(len(chunk.calls)),
        }
        for n, chunk in enumerate(chunks)
    ]


def _shares(scores: Sequence[float]) -> list[float]:
    best = max(scores, default=0)
    odds = [math.exp(score - best) for score in scores]
    return [value / sum(odds) for value in odds]


def _totals(places: Sequence[str], shares: Sequence[float]) -> dict[str, float]:
    totals = dict.fromkeys(places, 0.0)
    for place, share in zip(places, shares, strict=True):
        totals[place] += share
    return totals


def _rare_in_names(said: Sequence[Concept], names: Sequence[Sequence[int]]) -> list[float]:
    """A word that is rare in the kernel still tells nothing if every rival's name has it."""
    sums = [0.0] * len(names)
    for concept in said:
        there = [presence(concept, name) for name in names]
        rarity = math.log((len(names) + 1) / (sum(there) + 0.5))
        sums = [total + rarity * sure for total, sure in zip(sums, there, strict=True)]
    return sums


def _cover_with_neighbours(said: Sequence[Concept], chunks: Sequence[Chunk]) -> list[float]:
    """A question often has some words of a function, and the rest of its caller or callee."""
    asked = {key for concept in said for key in concept.forms}
    own = [
        asked.intersection(terms(f"{c.title} {c.comment} {c.text[:MOST_READ]}") + path_terms(c))
        for c in chunks
    ]
    covered = []
    for chunk in chunks:
        near = (
            keys
            for other, keys in zip(chunks, own, strict=True)
            if other is chunk or other.title in chunk.calls or chunk.title in other.calls
        )
        covered.append(cover(said, set[int]().union(*near)))
    return covered
