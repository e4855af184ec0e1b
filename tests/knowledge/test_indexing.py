"""Indexing: what is done again, what readers see meanwhile, servers and embeddings."""

import contextlib
import json
import shutil
import subprocess
import sys

import pytest

from livesmith_advisor.knowledge import build, documents, vectors
from livesmith_advisor.knowledge.cases import read_cases
from livesmith_advisor.knowledge.embedding import NoEmbeddings, open_embedder
from livesmith_advisor.knowledge.evidence import evidence_for
from livesmith_advisor.knowledge.graph import neighbours
from livesmith_advisor.knowledge.index import CASES, Stores, folder_of
from livesmith_advisor.knowledge.settings import KnowledgeSettings
from livesmith_advisor.knowledge.source import source_files
from livesmith_contracts import events as ev
from livesmith_contracts.analysis import ChangeUnits, FixIntent
from livesmith_contracts.case import next_step
from livesmith_contracts.decisions import Outcome
from livesmith_contracts.resolution import CveMetadata, Resolution
from livesmith_kernel.target import TargetInfo
from livesmith_runtime.log import Draft
from tests.support import facts
from tests.support.cves import CVE, DIFF, announcement
from tests.support.knowledge import KEY, DashScopeStandIn, Library, small_kernel
from tests.support.model import error, stubborn_fix
from tests.support.runs import TESTER, submitted
from tests.support.toy import TOY, edit, pin
from tests.support.web import BOT_WALL, Reply, serving

pytestmark = pytest.mark.slow


@pytest.fixture
def library(tmp_path):
    with contextlib.closing(Library(tmp_path)) as library:
        yield library


@pytest.fixture
def dashscope():
    with serving(DashScopeStandIn()) as server:
        yield server


def record(text, release=TOY):
    metadata = CveMetadata(cve_id=CVE, title=text, description=text)
    return documents.record_chunk(release, documents.Record("a.json", metadata))


def test_an_interrupted_index_can_be_searched_and_goes_on_where_it_stopped(library, monkeypatch):
    monkeypatch.setattr(build, "_FILES_IN_A_PART", 7)
    read, last = library.target.read, source_files(library.target)[-1]

    def interrupted(path):
        if path == last:
            raise KeyboardInterrupt
        return read(path)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patched.setattr(library.target, "read", interrupted)
        library.indexer().add_source()
    result = library.searcher.search("FRAME_MAX")
    assert result.hits and "not all indexed" in result.notes[0]
    for expected in (["source-2"], []):
        (indexer := library.indexer()).add_source()
        assert indexer.built == expected
    assert library.titles("frame_rcv")[0] == "frame_rcv" and library.index.has_all_source


def test_a_part_is_replaced_under_a_reader_and_swept_once_it_is_let_go(library):
    def folders():
        return len(list(folder_of(library.settings.cache, TOY).glob("records@*")))

    library.indexer().add("records", [record("walrus")])
    assert library.titles("walrus")
    library.indexer().add("records", [record("narwhal")])
    assert folders() == 2 and library.index.exact([CVE], ["cve"])[0].text == "walrus"
    assert library.titles("narwhal") and not library.titles("walrus")
    library.close()
    library.indexer().add("records", [record("dugong")])
    assert folders() == 1


def test_the_index_of_another_build_of_the_release_is_not_used(library, tmp_path):
    library.indexer().add_source()
    other = pin().model_copy(update={"fingerprint": "f" * 64})
    library.target.info_file.write_bytes(TargetInfo(pin=other, banner="").to_json())
    pack = evidence_for(library.settings, TOY, "frame_rcv", [], [])
    assert not pack.items and "no index" in pack.note


def test_a_damaged_index_gives_a_note_and_is_rebuilt(library):
    library.indexer().add_source()
    for file in folder_of(library.settings.cache, TOY).glob("source-1@*/edge_config.json"):
        file.write_text("{")
    assert "cannot be used" in evidence_for(library.settings, TOY, "frame_rcv", [], []).note
    library.indexer(rebuild=True).add_source()
    assert evidence_for(library.settings, TOY, "frame_rcv", [], []).items


def test_an_index_may_be_deleted_under_a_reader(library):
    library.indexer().add_source()
    assert library.titles("frame_rcv")
    shutil.rmtree(library.settings.cache / "knowledge")
    assert "no index" in library.searcher.search("frame_rcv").notes[0]


READER = """
import sys
from pathlib import Path
from tests.support.knowledge import Library
from livesmith_kernel.target import find
folder = Path(sys.argv[1])
while True:
    library = Library(folder, find(folder / "cache", sys.argv[2]))
    print(library.titles("frame_rcv")[0], len(library.titles("walrus")), flush=True)
    library.close()
    if (folder / "stop").exists():
        break
"""


def test_processes_search_at_once_while_indexing_goes_on(library, tmp_path):
    library.indexer().add_source()
    library.indexer().add("records", [record("walrus")])
    command = [sys.executable, "-c", READER, tmp_path, TOY]
    readers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    try:
        said = [reader.stdout.readline() for reader in readers]
        for number in range(4):
            library.indexer().add("records", [record(f"walrus {number}")])
    finally:
        (tmp_path / "stop").touch()
        rest = [line for reader in readers for line in reader.communicate()[0].splitlines(True)]
    assert [reader.returncode for reader in readers] == [0, 0, 0]
    assert rest and set(said + rest) == {"frame_rcv 1\n"}


def test_a_server_keeps_kernel_versions_apart_and_needs_no_target(tmp_path, dashscope):
    """qdrant-client's local mode takes the server's place."""
    from qdrant_client import QdrantClient

    from livesmith_advisor.knowledge.server import ServerStore

    client, libraries = QdrantClient(":memory:"), {}
    for release, name in ((TOY, "text_length"), ("6.6.0-toy", "text_width")):
        text = {"lib/text.c": f"int {name}(void)\n{{\n\treturn 1;\n}}\n"}
        target, store = (
            small_kernel(tmp_path / "cache", release, **text),
            ServerStore(client, release),
        )
        library = Library(tmp_path, target, Stores(release, store, store), **dashscope.settings)
        (indexer := library.indexer()).add_source()
        indexer.add_dense(open_embedder(library.knowledge, library.settings.cache))
        libraries[name] = library
    for name, library in libraries.items():
        elsewhere = Library(tmp_path / "pod", library.target, library.stores, **dashscope.settings)
        hits = elsewhere.searcher.search("text").hits
        assert [hit.chunk.title for hit in hits if hit.chunk.is_function] == [name]
        assert "dense" in hits[0].matched_by and elsewhere.index.target is None
        around = neighbours(elsewhere.index, elsewhere.index.exact(["frame_rcv"])[0])
        assert "include/linux/frame.h:3" in [chunk.citation for chunk in around.definitions]
    before = len(client.get_collections().collections)
    for text in ("walrus", "narwhal", "dugong"):
        library.indexer().add("records", [record(text, release)])
    assert library.titles("dugong") and not library.titles("narwhal")
    assert len(client.get_collections().collections) == before + 2


@pytest.mark.filterwarnings("ignore:Api key is used with an insecure connection")
def test_a_server_that_refuses_gives_a_note_without_its_secrets(settings, monkeypatch, dashscope):
    dashscope.otherwise = Reply(b'{"status":{"error":"hunter2"}}', 403)
    monkeypatch.setenv("LIVESMITH_QDRANT_URL", dashscope.url)
    monkeypatch.setenv("LIVESMITH_QDRANT_API_KEY", "hunter2")
    note = evidence_for(settings, TOY, "frame_rcv", [], []).note
    assert "answered 403" in note and "hunter2" not in note


def test_dashscope_embeds_each_text_once_and_nothing_confidential(tmp_path, dashscope, monkeypatch):
    monkeypatch.setattr(vectors, "_BATCH", 10)
    with contextlib.closing(Library(tmp_path, **dashscope.settings)) as library:
        library.indexer().add_source()
        embedder = open_embedder(library.knowledge, library.settings.cache)
        dashscope.most = 10
        with pytest.raises(NoEmbeddings, match="BadRequestError"):
            library.indexer().add_dense(embedder)
        assert "not yet embedded" in library.searcher.search("timer").notes[0]
        dashscope.most = None
        library.indexer().add_dense(embedder)
        assert len(dashscope.texts) == len(set(dashscope.texts)) > 10
        assert library.searcher.dense_only("frame timer", 1, ["source"])[0].chunk.first_line == 24
        assert library.searcher.search("frame timer").notes == ()
        for name, value in dashscope.settings.items():
            monkeypatch.setenv(f"LIVESMITH_{name.upper()}", str(value))
        assert library.titles("frame_rcv secret", confidential=True)
        assert evidence_for(library.settings, TOY, "frame_rcv secret", [], []).items
        assert "secret" not in " ".join(dashscope.texts)
        short = json.dumps({"output": {"embeddings": [{"text_index": 0, "embedding": [1]}]}})
        for reply in (
            dashscope.refusal(401, "InvalidApiKey"),
            Reply(BOT_WALL),
            Reply(short.encode()),
            Reply(b"[]"),
        ):
            dashscope.first = [reply]
            result = library.searcher.search("frame_rcv")
            assert result.hits and "DashScope" in result.notes[0] and KEY not in result.notes[0]
    with pytest.raises(NoEmbeddings, match="offline"):
        open_embedder(KnowledgeSettings(**dashscope.settings | {"offline": True}), tmp_path)


def test_the_local_model_finds_by_meaning_also_from_a_folder(tmp_path, real_cache):
    with pytest.raises(NoEmbeddings, match="not here"):
        open_embedder(KnowledgeSettings(offline=True), tmp_path, download=True)
    try:
        embedder = open_embedder(KnowledgeSettings(offline=False), real_cache, download=True)
    except NoEmbeddings as reason:
        pytest.skip(f"the embedding model is absent: {reason}")
    shutil.copytree(next((real_cache / "models").glob("*/snapshots/*")), tmp_path / "model")
    with contextlib.closing(Library(tmp_path, embedding_folder=tmp_path / "model")) as library:
        (indexer := library.indexer()).add_source()
        indexer.add_dense(embedder)
        [hit] = library.searcher.dense_only("starting a countdown clock", 1, ["source"])
        assert hit.chunk.title == "frame_timer_setup"


async def failed_run(bus, **settings):
    run, put = await submitted(bus, **settings), bus.blobs.put
    metadata = CveMetadata(cve_id=CVE, title="walrus", description="A walrus overflows.")
    intent = FixIntent(summary="", source="none")
    units = ChangeUnits(cve_id=CVE, kernel_version=TOY, fix_intent=intent, units=())
    blob = await bus.blobs.put_model(units)
    log = b"  CC net/a.o\nnet/a.c:1:2: error: too few arguments to function 'gadget_read'\n"
    failure = Outcome(status="failed", failure=facts.FAILURE)
    for fact in (
        ev.FixResolved(
            resolution=await bus.blobs.put_model(Resolution(metadata=metadata)),
            patch=await put(DIFF.encode()),
        ),
        ev.PatchAnalyzed(patch_ir=blob, change_units=blob, context_match=blob),
        ev.AttemptPrepared(patch=blob, decision=facts.DECISION),
        ev.BuildFailed(log=await put(log), environment=facts.WHERE),
        ev.FailureClassified(outcome=failure, decision=facts.DECISION),
    ):
        history = run.members[0].history
        await bus.log.append(history, TESTER, lambda case, f=fact: Draft(f, next_step(case)))
    return run


async def test_past_cases_are_read_from_where_the_log_was_left(bus, library):
    async def catch_up():
        part = library.indexer().current(CASES)
        news = await read_cases(bus, TOY, *((part.position, part.head) if part else ()))
        library.indexer().add_cases(news)
        return [chunk.source_type for chunk in news.chunks]

    first = await failed_run(bus)
    assert await catch_up() == ["cve", "commit", "patch", "log", "case"]
    await failed_run(bus, confidential=True)
    assert await catch_up() == await catch_up() == []
    second = await failed_run(bus)
    assert len(await catch_up()) == 5
    hits = library.searcher.search("too few arguments to gadget_read", types=["log"]).hits
    assert {hit.chunk.citation for hit in hits} == {
        f"{run.id}/{CVE}/logs/build_1.log:1" for run in (first, second)
    }
    assert (await read_cases(bus, "6.6.0-toy")).chunks == []
    other_log = await read_cases(bus, TOY, 3, "0" * 64)
    assert not other_log.continues and len(other_log.chunks) == 10


def test_the_commands_from_no_index_to_a_benchmark(cli, tmp_path, model):
    target = small_kernel(tmp_path / "cache")
    assert "livesmith index" in cli("search", "frame_rcv", status=2).stderr
    given = {
        f"records/{CVE}.mbox": announcement(),
        "records/CVE-2026-0002.json": b"<html>",
        f"fixes/{CVE}.patch": edit(target, "net/driver.c", "len >", "len >=").encode(),
    }
    for name, data in given.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    done = cli.json("index", "--records", "records", "--fixes", "fixes")
    assert done["built"] == ["manuals", "records", "fixes", "source-1"]
    assert "CVE-2026-0002.json" in done["notes"][0] and "model is not here" in done["notes"][1]
    best = cli.json("search", "frame_rcv", "--kernel-version", TOY)["items"][0]
    assert {"name": "FRAME_MAX", "file": "include/linux/frame.h", "line": 3} in best["definitions"]

    cli.env |= model.environment
    model.script = lambda job, document: {"answer": "It checks FRAME_MAX.", "citations": [1]}
    found = cli.json("ask", "frame_rcv")
    assert (found["written_by"], found["citations"]) == ("model", ["net/driver.c:10"])

    model.script = lambda job, document: error(400, "refused")
    cli.write("cves.txt", CVE)
    cli.write(f"drifted/{CVE}.patch", stubborn_fix())
    cli("run", "--cves", "cves.txt", "--fixes", "drifted", "--kernel-version", TOY, status=1)
    job, told = model.asked[1]
    assert job == "patch" and CVE in told[0]
    assert cli.json("index", "--no-dense")["built"] == ["cases"]

    headers = {"frame_rcv": ["include/linux/frame.h:FRAME_MAX", "include/linux/frame.h:NONE"]}
    points = {"expected_key_points": ["FRAME_MAX", "walrus"], "header_definitions": headers}
    questions = [
        {"query_id": "a", "question": "frame_rcv", "target_symbols": ["frame_rcv"], **points},
        {"query_id": "b", "question": "check the length", "target_symbols": ["text_length"]}
        | {"target_files": ["net/core.c"]},
    ]
    (tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, questions)))
    figures = cli.json("bench", "--questions", "q.jsonl")
    scores = {s["questions"]: s["mrr"] for s in figures["scores"] if s["method"] == "livesmith"}
    assert scores == {"all": 0.5, "naming the symbol": 1, "not naming it": 0}
    assert (figures["header_recall"], figures["key_point_coverage"]) == (0.5, 0.5)
    assert figures["missed"] == ["b"] and figures["symbols_in_answers"]


def test_no_other_command_loads_qdrant_or_a_model():
    heavy = "{'qdrant_edge', 'qdrant_client', 'fastembed', 'numpy', 'dashscope'}"
    code = f"import sys, livesmith.main; sys.exit(sorted({heavy} & set(sys.modules)) or None)"
    subprocess.run([sys.executable, "-c", code], check=True)
