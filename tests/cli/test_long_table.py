import contextlib
import io

from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

from livesmith import console

WORDS = st.sampled_from(["a", "fix", "6.1.170,", "x" * 19, "y" * 45, "漏洞", "é", "…", ""])
NAMES = st.lists(WORDS, max_size=2).map(lambda words: " ".join(words)[:14])
SENTENCES = st.lists(WORDS, max_size=25).map(" ".join)


def printed(rows, width, long_table):
    text = io.StringIO()
    terminal = Console(markup=False, highlight=False, emoji=False, width=width, force_terminal=True)
    before = console.out, console._LONG_TABLE
    console.out, console._LONG_TABLE = terminal, long_table
    try:
        with contextlib.redirect_stdout(text):
            console.print_table(("CVE", "Verdict", "Evidence"), rows)
    finally:
        console.out, console._LONG_TABLE = before
    return text.getvalue()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(NAMES, NAMES, SENTENCES), min_size=1, max_size=3), st.integers(20, 120))
def test_a_long_table_is_printed_as_rich_would_print_it(rows, width):
    assert printed(rows, width, long_table=0) == printed(rows, width, long_table=100)
