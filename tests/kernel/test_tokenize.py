from hypothesis import given, settings
from hypothesis import strategies as st

from livesmith_kernel.c import tokens

PIECES = [*"\n\n \t\\\"'#/*();.-\r\fé", "/*", "*/", "//", "\\\n", "x1", "1e+3", "->", "define F"]


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_the_tokens_and_their_lines_are_those_of_their_spans(text):
    directives = {start: token for token, start, _ in tokens.directives(text)}
    assert list(tokens.tokenize(text)) == [
        (directives.get(start, text[start:end]), text.count("\n", 0, start) + 1)
        for start, end in tokens.spans(text)
    ]
