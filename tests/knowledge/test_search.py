"""Search, evidence and answers, on an embedded index of a small kernel."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livesmith_advisor.knowledge import answer, documents
from livesmith_advisor.knowledge.evidence import evidence_for
from livesmith_advisor.knowledge.graph import neighbours
from livesmith_advisor.knowledge.query import read_query
from livesmith_advisor.knowledge.source import source_chunks
from livesmith_advisor.knowledge.terms import Vocabulary
from livesmith_contracts.resolution import Commit, CveMetadata
from livesmith_kernel.c.conditionals import Options
from tests.support.cves import CVE, STABLE
from tests.support.knowledge import FRAMES, Library
from tests.support.toy import TOY, edit

STORY = "Old frames overrun frame_newer_helper(), which frame_rcv() calls."


def fix_of(target):
    diff = edit(target, "net/driver.c", "len > FRAME_MAX", "len >= FRAME_LIMIT")
    commit = Commit(source="operator", commit_id=STABLE, title="frame: be strict", reason="")
    return documents.Fix(
        "a.patch", CVE, f"Subject: frame: be strict\n\nWhy.\n---\n{diff}", (commit,)
    )


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    with contextlib.closing(Library(tmp_path_factory.mktemp("knowledge"))) as library:
        indexer = library.indexer()
        indexer.add_source()
        indexer.add_manuals()
        record = documents.Record("a.json", CveMetadata(cve_id=CVE, description=STORY))
        fix = documents.fix_chunks(TOY, fix_of(library.target))
        indexer.add("records", [documents.record_chunk(TOY, record), *fix])
        library.index.refresh()
        yield library


def test_a_file_is_cut_into_what_its_configuration_compiles():
    chunks = {c.title: c for c, _ in source_chunks(TOY, "net/a.c", FRAMES, Options({}))}
    assert list(chunks) == ["frame_lock", "frame_rcv", "frame_timer_setup", "net/a.c"]
    function = chunks["frame_rcv"]
    assert (function.first_line, function.last_line) == (10, 15)
    assert function.signature == "int frame_rcv(struct gadget *g, int len)"
    assert function.calls == ("frame_csum", "gadget_read")
    assert function.risk_tags == ("symbol_export",)
    assert chunks["frame_timer_setup"].risk_tags == ("init_function",)


PIECES = [*FRAMES.splitlines(keepends=True), "{", "}", "/*", "\\\n", "\udcff", "EXPORT_SYMBOL()"]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_chunk_is_the_lines_that_it_cites(text):
    lines = text.encode(errors="replace").decode().split("\n")
    for chunk, _ in source_chunks(TOY, "a.c", text, Options({})):
        assert chunk.text in "\n".join(lines[chunk.first_line - 1 : chunk.last_line])


@settings(max_examples=60)
@given(st.text(st.characters() | st.sampled_from("_:( /.c\udcff"), max_size=60))
def test_any_question_gives_a_vector_that_qdrant_takes(question):
    vector = read_query(question, Vocabulary({}, 10)).vector(1, 1, 1, 1)
    assert all(0 <= key < 2**32 and weight > 0 for key, weight in vector.items())


def test_a_hunk_is_the_lines_of_the_patch_that_it_cites(library):
    fix = fix_of(library.target)
    commit, hunk = documents.fix_chunks(TOY, fix)
    assert commit.text.endswith("Why.") and commit.commit_id == hunk.commit_id == STABLE
    assert hunk.text.split("\n") == fix.text.split("\n")[hunk.first_line - 1 : hunk.last_line]


@pytest.mark.parametrize(
    ("question", "first"),
    [
        ("frame_csum", "frame_csum"),
        ("what is struct gadget?", "struct gadget"),
        ("MODE_B", "enum mode"),
        ("net/driver.c", "net/driver.c"),
        ("net: driver: validate the length when receiving", "frame_rcv"),  # by expansion alone
        ("how can a patch attach state to an object?", "Hidden state"),
        ("No space left on device", "Rule for out of resources"),
        (CVE.lower(), f"{CVE}:"),
        (STABLE, "frame: be strict"),
    ],
)
def test_the_best_match_comes_first(library, question, first):
    assert library.titles(question)[0] == first


def test_a_record_about_another_subsystem_is_left_out(library):
    assert library.titles("frame: old overrun", types=["cve"])
    assert not library.titles("bonding: old overrun", types=["cve"])


def test_without_a_model_the_result_says_so(library):
    result = library.searcher.search("frame_rcv")
    assert result.hits[0].matched_by == ("exact", "sparse")
    assert "Exact and sparse retrieval only" in result.notes[0]
    assert library.titles("zebra marmalade") == []


def test_the_graph_has_only_definitions_that_the_file_can_see(library):
    [function] = library.index.exact(["frame_rcv"])
    around = neighbours(library.index, function)
    assert [(c.title, c.citation) for c in around.definitions] == [
        ("struct gadget", "include/linux/gadget.h:1"),
        ("FRAME_MAX", "include/linux/frame.h:3"),
        ("enum mode", "include/linux/gadget.h:6"),
    ]
    assert around.definitions[1].last_line == 4
    assert [c.title for c in around.callees] == ["frame_csum", "gadget_read"]
    assert neighbours(library.index, around.callees[1]).callers == (function,)


def test_evidence_has_the_symbols_their_definitions_and_the_rule(library):
    error = "net/driver.c:14:9: error: too few arguments to function 'gadget_read'"
    pack = evidence_for(
        library.settings, TOY, error, ["frame_rcv", "gadget_read"], ["net/driver.c"]
    )
    assert [item.symbol for item in pack.items[:2]] == ["frame_rcv", "gadget_read"]
    assert "rule" in {item.source_type for item in pack.items}
    assert "struct gadget" in {item.symbol for item in pack.items}
    for item in (item for item in pack.items if item.source_type == "source"):
        lines = library.target.read(item.evidence_path).split("\n")
        assert item.text == "\n".join(lines[item.first_line - 1 : item.last_line])


def test_without_an_index_evidence_is_empty_and_nothing_is_made(settings, tmp_path):
    pack = evidence_for(settings, TOY, "anything", ["a_b"], [])
    assert not pack.items and "no index" in pack.note
    assert list(tmp_path.iterdir()) == []


def test_a_symbol_counts_only_in_compiled_code(library):
    present = ["frame_rcv", "size", "frame_in_assembly", "CONFIG_FRAME", "EINVAL"]
    absent = ["old_frame_hook", "frame_dump", "FRAME_LIMIT", "frame_newer_helper", "Frame_rcv"]
    assert [name for name in present + absent if library.index.has_symbol(name)] == present


@pytest.mark.parametrize("question", ["frame_rcv", CVE, "what does frame_newer_helper() do?"])
def test_a_quoted_answer_cites_and_names_nothing_that_the_kernel_lacks(library, question):
    found = answer.ask(library.searcher, question)
    assert found.written_by == "rules" and found.citations
    assert answer.ABSENT in found.text
    for name in ("old_frame_hook", "frame_newer_helper", "FRAME_LIMIT"):
        assert name not in found.text + " ".join(found.notes)


def test_a_quoted_answer_has_the_call_graph(library):
    text = answer.ask(library.searcher, "who calls frame_csum?").text
    assert "Called by frame_rcv() [net/driver.c:10]" in text


def test_a_models_answer_is_shown_if_it_holds(library):
    reply = "frame_rcv() refuses more than FRAME_MAX, and reads g->id [net/driver.c:12]."
    found = answer.ask(library.searcher, "frame_rcv", lambda question, pack: reply)
    assert (found.written_by, found.text, found.citations) == ("model", reply, ("net/driver.c:12",))
    assert answer.ask(library.searcher, "frame_rcv", pytest.fail, confidential=True).citations


@pytest.mark.parametrize(
    "reply",
    [
        "It takes bogus_lock [net/driver.c:12].",
        "It takes __bogus [net/driver.c:12].",
        "It calls bogus() [net/driver.c:12].",
        "It calls `bogus` [net/driver.c:12].",
        "It calls PageBogus [net/driver.c:12].",
        "It reads g->bogus [net/driver.c:12].",
        "It fills a `struct bogus` [net/driver.c:12].",
        "它会调用bogus_lock进行处理 [net/driver.c:12]",
        "See net/bogus.c [net/driver.c:12].",
        "A bogus place [net/driver.c:900].",
        "A bogus claim that cites nothing.",
    ],
)
def test_a_models_answer_is_withheld_if_it_invents(library, reply):
    found = answer.ask(library.searcher, "frame_rcv", lambda question, pack: reply)
    assert found.written_by == "rules" and "The model's answer" in found.notes[-1]
    assert "bogus" not in found.model_dump_json().lower()
