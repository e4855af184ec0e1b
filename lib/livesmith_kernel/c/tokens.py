"""Splits C into tokens, without preprocessing it. A directive is one token."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

Tokens = tuple[str, ...]
COMMENT = r"/\*.*?(?:\*/|\Z)|//(?:\\\n|[^\n])*"
LITERAL = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_WORDS = rf"{LITERAL}|[A-Za-z_$][\w$]*|\.?\d(?:[eEpP][-+]|[\w.])*"
_OPERATORS = r"\.\.\.|<<=|>>=|->|\+\+|--|<<|>>|&&|\|\||##|[-+*/%&|^<>=!]=|[^\s\\]"
_DIRECTIVE = rf"^[ \t]*\#(?:{COMMENT}|{LITERAL}|\\\n|[^\n])*"
_TOKEN = re.compile(rf"({COMMENT})|({_DIRECTIVE})|{_WORDS}|{_OPERATORS}", re.S | re.M)
# As _TOKEN, for text with a line end before it. A line end is a piece too, with its directive.
_PIECE = re.compile(
    rf"[ \t]*+([A-Za-z_$][\w$]*+|[(),;]|\n(?:{_DIRECTIVE[1:]})?|{COMMENT}|{_WORDS}|{_OPERATORS})",
    re.S,
)
_DIRECTIVE_TOKEN = re.compile(rf"({COMMENT})|{_WORDS}|{_OPERATORS}", re.S)
_DIRECTIVES = re.compile(rf"{COMMENT}|({_DIRECTIVE})|{LITERAL}", re.S | re.M)
_PROSE = re.compile(rf"{COMMENT}|{LITERAL}", re.S)
_NAME = re.compile(r"[A-Za-z_$][\w$]*")
KEYWORD = re.compile(
    "_Bool|break|case|char|const|continue|default|do|double|else|enum|extern|float|for|goto|if|int"
    "|long|return|short|signed|sizeof|static|struct|switch|typedef|union|unsigned|void|volatile|while"
)


@lru_cache(maxsize=2**14)
def is_name(token: str) -> bool:
    return _NAME.fullmatch(token) is not None


def word_pattern(word: str) -> re.Pattern[str]:
    """The word between word boundaries. A pattern that begins with its text is far faster."""
    text = re.escape(word)
    return re.compile(rf"{text}(?<=\b{text})\b")


def tokenize(text: str) -> Iterator[tuple[str, int]]:
    """Each token with its line."""
    line = 0
    for piece in _PIECE.findall(f"\n{text}"):
        if piece[0] not in "\n/\"'":
            yield piece, line
        elif piece == "\n":
            line += 1
        else:
            if piece[0] == "\n":
                yield _directive(piece[1:]), line + 1
            elif not piece.startswith(("/*", "//")):
                yield piece, line
            line += piece.count("\n")


def spans(text: str) -> list[tuple[int, int]]:
    """Where in the text each token starts and ends."""
    return [match.span() for match in _TOKEN.finditer(text) if not match[1]]


def without_comments(text: str) -> str:
    """Strings are emptied too, so that every word which is left is code."""
    return _PROSE.sub(lambda found: '""' if found[0][0] == '"' else " ", text)


def blank(text: str) -> str:
    """As white space of the same lines and columns."""
    return re.sub(r"[^\n\t]", " ", text)


def blank_comments(text: str) -> str:
    return _PROSE.sub(lambda found: blank(found[0]) if found[0][0] == "/" else found[0], text)


def directives(text: str) -> Iterator[tuple[str, int, int]]:
    """Each directive as a token, with where in the text it starts and ends."""
    for match in _DIRECTIVES.finditer(text):
        if match[1]:
            yield _directive(match[1]), match.start(), match.end()


@lru_cache(maxsize=4096)
def _directive(text: str) -> str:
    text = text.replace("\\\n", "")
    words = [m[0] for m in _DIRECTIVE_TOKEN.finditer(text) if not m[1]]
    # `#define F(x)` and `#define F (x)` differ by a space alone.
    if re.match(r"\s*#\s*define\s+\w+\(", text):
        words[2:4] = ["".join(words[2:4])]
    return "#" + " ".join(words[1:])


def tokens_of(code: str) -> Tokens:
    return tuple(token for token, _ in tokenize(code))


def arguments(tokens: Sequence[str], start: int) -> tuple[list[tuple[str, ...]], int] | None:
    """The arguments of the parenthesis that opens at `start`, and the index past its end."""
    if tokens[start : start + 1] not in (("(",), ["("]):
        return None
    found, depth, begin = [], 0, start + 1
    for index in range(start, len(tokens)):
        depth += (tokens[index] in ("(", "[", "{")) - (tokens[index] in (")", "]", "}"))
        if depth == 0 or (depth == 1 and tokens[index] == ","):
            found.append(tuple(tokens[begin:index]))
            begin = index + 1
        if depth == 0:
            return [] if found == [()] else found, index + 1
    return None


def calls(tokens: Sequence[str]) -> Iterator[tuple[str, list[tuple[str, ...]]]]:
    """Each name that is called directly, with its arguments. Keywords such as `if` count."""
    for index, token in enumerate(tokens):
        direct = is_name(token) and (index == 0 or tokens[index - 1] not in (".", "->"))
        if direct and (found := arguments(tokens, index + 1)):
            yield token, found[0]
