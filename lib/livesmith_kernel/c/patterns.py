"""Rewrites tokens: by a substitution's pattern, by a swapped operand, or by a three-way merge."""

import difflib
from collections.abc import Iterable, Iterator, Sequence

from livesmith_contracts.advice import Substitution
from livesmith_kernel.c.effects import MEMBER_OF
from livesmith_kernel.c.statements import spelled
from livesmith_kernel.c.tokens import KEYWORD, Tokens, is_name, spans, tokens_of


def occurrences(rule: Substitution, tokens: Sequence[str]) -> Iterator[tuple[int, int, Tokens]]:
    """Where the upstream form starts and ends, and the target's form for it. None overlap."""
    pattern, start = tokens_of(rule.upstream), 0
    while pattern and start < len(tokens):
        is_member = start > 0 and tokens[start - 1] in MEMBER_OF
        bound: dict[str, Tokens] = {}
        end = _match(pattern, tokens, start, bound) if is_member == (rule.kind == "field") else None
        if end is None:
            start += 1
            continue
        inner = {name: substituted([rule], value) for name, value in bound.items()}
        yield start, end, tuple(t for w in tokens_of(rule.target) for t in inner.get(w, (w,)))
        start = end


def substituted(rules: Iterable[Substitution], tokens: Sequence[str]) -> Tokens:
    result = list(tokens)
    for rule in rules:
        for start, end, new in reversed(list(occurrences(rule, result))):
            result[start:end] = new
    return tuple(result)


def _match(pattern: Tokens, tokens: Sequence[str], at: int, bound: dict[str, Tokens]) -> int | None:
    for word in pattern:
        if not word.startswith("$"):
            if at >= len(tokens) or tokens[at] != word:
                return None
            at += 1
            continue
        value = tuple(tokens[at : _argument_end(tokens, at)])
        if not value or bound.setdefault(word, value) != value:
            return None
        at += len(value)
    return at


def _argument_end(tokens: Sequence[str], start: int) -> int:
    depth = 0
    for index in range(start, len(tokens)):
        depth += (tokens[index] in ("(", "[", "{")) - (tokens[index] in (")", "]", "}"))
        if depth < 0 or (depth == 0 and tokens[index] in (",", ";")):
            return index
    return len(tokens)


def merged(base: Tokens, fixed: Tokens, target: Tokens) -> Tokens | None:
    """The target's tokens with the change from `base` to `fixed`. None where the two collide."""
    edits = sorted({*token_edits(base, fixed), *token_edits(base, target)})
    result: list[str] = []
    copied, last_start = 0, -1
    for start, end, new in edits:
        if start < copied or start == last_start:
            return None
        result += [*base[copied:start], *new]
        copied, last_start = end, start
    return (*result, *base[copied:])


def token_edits(old: Tokens, new: Tokens) -> Iterator[tuple[int, int, Tokens]]:
    matcher = difflib.SequenceMatcher(None, old, new, autojunk=False)
    return ((a, b, new[c:d]) for tag, a, b, c, d in matcher.get_opcodes() if tag != "equal")


def swap_in(base: Tokens, fixed: Tokens) -> tuple[Tokens, Tokens] | None:
    """The shortest operand, such as a->b or f(a), whose replacement is the whole change."""
    same = next((i for i, (a, b) in enumerate(zip(base, fixed, strict=False)) if a != b), 0)
    for start in range(same, -1, -1):
        for old in _operands(base, start):
            for new in _operands(fixed, start):
                if len(old) > 1 and swapped(base, old, new) == fixed:
                    return old, new
    return None


def _operands(tokens: Tokens, start: int) -> list[Tokens]:
    if start >= len(tokens) or not is_name(tokens[start]) or KEYWORD.fullmatch(tokens[start]):
        return []
    found, depth = [], 0
    for index in range(start, len(tokens)):
        token = tokens[index]
        depth += (token in ("(", "[")) - (token in (")", "]"))
        is_member = is_name(token) and (index == start or tokens[index - 1] in (".", "->"))
        if depth < 0 or not (depth or is_member or token in (")", "]", ".", "->")):
            break
        if not depth and token not in (".", "->"):
            found.append(tokens[start : index + 1])
    return found


def swapped(tokens: Tokens, old: Tokens, new: Tokens) -> Tokens:
    result: list[str] = []
    index = 0
    while index < len(tokens):
        is_member = index and tokens[index - 1] in (".", "->")
        found = not is_member and tokens[index : index + len(old)] == old
        result += new if found else tokens[index : index + 1]
        index += len(old) if found else 1
    return tuple(result)


def laid_out(tokens: Tokens, *like: str) -> str:
    """The first of these texts with other tokens in it. What stays keeps its spacing and comments.

    Two tokens that a later text has side by side are spaced as they are there.
    """
    gaps: dict[int, str] = {}
    for text in reversed(like):
        places = spans(text)
        matcher = difflib.SequenceMatcher(None, tokens_of(text), tokens, autojunk=False)
        for tag, a, b, c, d in matcher.get_opcodes():
            above = text[places[a - 1][1] : places[a][0]] if 0 < a < b else ""
            gaps |= {c: above} if "\n" in above and c < d else {}
            is_renamed = tag == "replace" and b - a == d - c and all(map(is_name, tokens[c:d]))
            for n in range(b - a + 1) if is_renamed else range(1, b - a if tag == "equal" else 0):
                if 0 < a + n < len(places):
                    gaps[c + n] = text[places[a + n - 1][1] : places[a + n][0]]
    masked = ["(", *('""' if token[0] in "\"'" else token for token in tokens)]
    usual, at, body = spelled(masked), 1, ""
    for n, token in enumerate(tokens):
        gap = " " * usual.startswith(" ", at)
        at += len(gap) + len(masked[n + 1])
        body += (gaps.get(n, gap) if n else "") + token
    body = body if tokens_of(body) == tokens else " ".join(tokens)
    places = spans(like[0]) or [(0, 0)]
    return like[0][: places[0][0]] + body + like[0][places[-1][1] :]
