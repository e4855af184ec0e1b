import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from livesmith_kernel import word_index
from livesmith_kernel.target import Target
from livesmith_kernel.word_index import may_contain, raw_bytes


@pytest.fixture(autouse=True)
def _index_even_a_toy(monkeypatch):
    monkeypatch.setattr(word_index, "_MIN_FILES", 0)


def kept(target):
    return target.folder.parent.parent / "words" / target.release


@settings(
    max_examples=100,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.data(), st.booleans())
def test_no_file_that_has_the_text_is_left_out(toy, data, whole):
    texts = {path: raw_bytes(toy, path).decode() for path in sorted(toy.compiled_files)}
    source = data.draw(st.sampled_from([text for text in texts.values() if text]))
    start = data.draw(st.integers(0, len(source) - 1))
    text = source[start : start + data.draw(st.integers(1, 12))]
    pattern = rf"(?<!\w){re.escape(text)}(?!\w)" if whole else re.escape(text)
    having = {path for path in texts if re.search(pattern, texts[path])}
    found = may_contain(toy, text, whole=whole)
    assert found == having if re.fullmatch(r"\w+", text) else found >= having


def test_another_process_reads_no_source(toy, monkeypatch):
    found = may_contain(toy, "return")
    monkeypatch.delattr(word_index, "raw_bytes")
    assert may_contain(Target(toy.folder), "return") == found != set()


def test_an_index_of_other_files_is_made_again(toy):
    assert may_contain(toy, "newly_written") == set()
    (toy.tree / "net/core.c").write_text("int newly_written;\n")
    assert may_contain(Target(toy.folder), "newly_written") == {"net/core.c"}


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"ret", b"RET")]
)
def test_a_damaged_index_is_made_again(toy, damage):
    found = may_contain(toy, "return")
    size = kept(toy).stat().st_size
    damaged = damage(kept(toy).read_bytes())
    kept(toy).unlink()
    kept(toy).write_bytes(damaged)
    assert may_contain(Target(toy.folder), "return") == found
    assert kept(toy).stat().st_size == size


def test_it_is_searched_where_it_cannot_be_kept(toy):
    kept(toy).parent.write_text("not a folder")
    assert "net/core.c" in may_contain(toy, "return", whole=True)
