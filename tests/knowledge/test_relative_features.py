"""The reranker's second look, which sets the leading functions against each other."""

import math

import pytest

from livesmith_advisor.knowledge.query import read_query
from livesmith_advisor.knowledge.recall import SPARSE, Candidate
from livesmith_advisor.knowledge.relative_features import compare
from livesmith_advisor.knowledge.rerank import rerank
from livesmith_advisor.knowledge.source import source_chunks
from livesmith_advisor.knowledge.terms import Vocabulary
from livesmith_kernel.c.conditionals import Options
from tests.support.toy import TOY

VOCABULARY = Vocabulary({}, 1000)


def chunk(text, path="net/a.c"):
    return next(source_chunks(TOY, path, text, Options({})))[0]


def function(name, body="", path="net/a.c"):
    return chunk(f"void {name}(void)\n{{\n\t{body};\n}}\n", path)


def seen(feature, question, chunks, scores=None):
    rows = compare(read_query(question, VOCABULARY), chunks, scores or [0] * len(chunks))
    return [row[feature] for row in rows]


def ranked(question, chunks, **options):
    query = read_query(question, VOCABULARY, **options)
    return [
        hit.chunk for hit in rerank(query, VOCABULARY, [Candidate(c, [SPARSE]) for c in chunks])
    ]


def test_a_word_that_most_rivals_have_in_their_names_counts_for_less():
    chunks = [function(name) for name in ("ring_open", "ring_close", "ring_poll", "do_drain")]
    common, *_, rare = seen("rare_in_name", "drain the ring", chunks)
    assert rare > common > 0


def test_words_of_a_direct_caller_or_callee_count():
    chunks = [function("outer", "drain(); inner()"), function("inner", "ring"), function("ring")]
    assert seen("said_with_neighbours", "drain the ring", chunks) == [1, 1, 0.5]


def test_comments_and_strings_are_not_code():
    bodies = ("drain(ring)", "/* drain */ ring", 'say("drain ring") // ring\n', 'f("/*", ring)')
    chunks = [function("f", body) for body in bodies]
    assert seen("said_in_code", "drain the ring", chunks) == [1, 0.5, 0, 0.5]


def test_a_function_does_not_vouch_for_its_own_file():
    chunks = [function("a"), function("b"), function("c", path="net/c.c")]
    leader, beside, elsewhere = seen("others_in_file", "ring", chunks, [9, 0, 0])
    assert beside > leader == pytest.approx(elsewhere, abs=0.1)


@pytest.mark.parametrize("question", ["", "net: ", "ring"])
def test_any_scores_give_finite_features(question):
    query = read_query(question, VOCABULARY)
    rows = compare(query, [function("a"), function("_", path="b.c")], [5000, -5000])
    assert all(math.isfinite(value) for row in rows for value in row.values())
    assert compare(query, [], []) == []


def test_of_two_alike_the_one_where_the_rivals_are_comes_first():
    apart, among = (function("f", "drain(ring)", path) for path in ("fs/a.c", "mm/a.c"))
    others = [function(name, "ring", "mm/a.c") for name in "gh"]
    assert ranked("drain the ring", [apart, among])[0] == apart
    assert ranked("drain the ring", [apart, among, *others])[0] == among
    assert ranked("drain the ring", [apart, among, *others], files=["fs/a.c"])[0] == apart


def test_a_type_keeps_its_place_among_functions_that_call_much():
    wanted = chunk("struct drain_ring {\n\tint depth;\n};\n", "fs/a.c")
    calls = "; ".join(f"step{n}(ring)" for n in range(60))
    busy = [function(f"ring{n}", calls) for n in range(50)]
    found = ranked("depth of a ring to drain", [*busy, wanted])
    assert found[0] == wanted and len({c.chunk_id for c in found}) == 51
