"""The text of a struct's or union's definition, member by member."""

import re
from collections.abc import Mapping, Sequence

from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.tokens import is_name, without_comments
from livesmith_kernel.c.types.model import Member, Record
from livesmith_kernel.c.types.written import Written, written


def declaration(text: str, member: Member, name: str) -> str:
    """A member's declaration by itself and on one line, under a name that may be another."""
    tokens = written(text)
    at = _declarator(tokens, member)
    first, last = _statement(tokens, at)
    commas = [i for i in _unnested(tokens, first, last) if tokens.words[i] == ","]
    start = max((i + 1 for i in commas if i < at), default=first)
    end = min((i for i in commas if i > at), default=last)
    shared = ""
    if start > first:
        opening = (i for i in range(first, last) if tokens.words[i] in ("*", "(", "[", ":", ","))
        stop = next(opening)
        shared = text[
            tokens.spans[first][0] : tokens.spans[stop - (tokens.words[stop] not in "*(")][0]
        ]
    before, after = (tokens.spans[start][0], tokens.spans[at][0]), tokens.spans[at][1]
    whole = f"{shared} {text[slice(*before)]}{name}{text[after : tokens.spans[end][0]]}"
    return " ".join(without_comments(whole).split()) + ";"


def with_members(text: str, added: Mapping[Record, Sequence[str]]) -> str:
    """A file in which each record has further declarations: last, but before a flexible array."""
    tokens, places = written(text), {}
    for record, lines in added.items():
        last = record.members[-1]
        if last.type.kind == "array" and not last.type.size and not last.in_union:
            at = _statement(tokens, _declarator(tokens, last))[0]
        else:
            at = _closing_brace(tokens, record)
        start = tokens.spans[at][0]
        margin = text.rfind("\n", 0, start) + 1
        places[start if text[margin:start].strip() else margin] = lines
    for at in sorted(places, reverse=True):
        text = text[:at] + "".join(f"\t{line}\n" for line in places[at]) + text[at:]
    return text


def pointer_to(spelled: str) -> str:
    if re.search(r"[(\[]", spelled):
        return f"typeof({spelled}) *"
    return spelled + "*" if spelled.endswith("*") else f"{spelled} *"


def _closing_brace(tokens: Written, record: Record) -> int:
    """The first around its last member that does not end an anonymous struct or union."""
    at = _declarator(tokens, record.members[-1])
    while at < len(tokens.words):
        if tokens.words[at] == "}":
            is_tagged = tokens.word(tokens.partner.get(at, 0) - 1) not in ("struct", "union")
            is_named = is_name(tokens.word(at + 1)) and not tokens.word(at + 1).startswith("__")
            if is_tagged or is_named or tokens.word(at + 1) == "*":
                return at
        at = max(at, tokens.partner.get(at, at)) + 1
    raise Refused(f"The definition of {record.name} is written by a macro.")


def _declarator(tokens: Written, member: Member) -> int:
    found = [
        at
        for at, word in enumerate(tokens.words)
        if word == member.name and tokens.word(at - 1) not in ("struct", "union", "enum")
        if tokens.line(tokens.spans[at][0]) >= member.line
    ]
    if not found or tokens.line(tokens.spans[found[0]][0]) > member.line + 1:
        raise Refused(f"A macro in {member.path} declares the member {member.name}.")
    return found[0]


def _statement(tokens: Written, at: int) -> tuple[int, int]:
    """The first token of the declaration that has this one, and its semicolon."""
    first = at
    while tokens.word(first - 1) not in ";{" and not tokens.follows_directive(first):
        first = min(first - 1, tokens.partner.get(first - 1, first))
    last = next(i for i in _unnested(tokens, first, len(tokens.words)) if tokens.words[i] == ";")
    return first, last


def _unnested(tokens: Written, first: int, end: int) -> list[int]:
    found = []
    while first < end:
        found.append(first)
        first = max(first, tokens.partner.get(first, first)) + 1
    return found
