"""Answers a question from evidence: by quoting it, or in a model's words once they are checked."""

import re
from collections.abc import Callable, Iterator
from typing import Literal

from livesmith_advisor.knowledge.chunks import Chunk, SourceType
from livesmith_advisor.knowledge.embedded_text import summary
from livesmith_advisor.knowledge.evidence import pack_of
from livesmith_advisor.knowledge.graph import neighbours
from livesmith_advisor.knowledge.index import Index
from livesmith_advisor.knowledge.query import Query, read_query
from livesmith_advisor.knowledge.search import Result, Searcher
from livesmith_advisor.knowledge.terms import terms
from livesmith_contracts.advice import EvidencePack
from livesmith_contracts.base import Model
from livesmith_contracts.codes import FailureCategory, NextAction, ReasonCode, SkipReason, Status
from livesmith_runtime.text import one_line

ABSENT = "[not in this kernel]"
_HITS, _QUOTED_LINES, _WHOLE, _RELATED = 5, 6, 9, 5
_LEAST_CONFIDENCE = 0.3
_MAX_REPLY, _MOST_NAMES = 6000, 400
_CITATION = re.compile(r"\[([^\s\[\]]+):(\d{1,7})(?:-\d+)?\]")
_PATH = r"(?:[\w.+-]+/)*[\w+-][\w.+-]*\.(?:[chS]|rst|ya?ml|json|patch|log|ko|o)\b"
# Paths are passed over. A plain word counts where it is written as code.
_SYMBOL = re.compile(
    rf"{_PATH}|\b(?P<tagged>(?:struct|union|enum) +(?:\w*_\w+|\w+(?=`| \*)))"
    r"|(?P<name>\b(?=[A-Za-z_])(?:\w*_\w*[^\W_]\w*|\w+_\b|\w+(?=\((?!e?s\)))|[A-Z]?[a-z]+[A-Z][a-z]\w*)"
    r"|(?<=->)[A-Za-z_]\w*|(?<=`)[A-Za-z_]\w*(?=`))",
    re.ASCII,
)
_NOT_SYMBOLS = {
    *(
        str(code)
        for codes in (ReasonCode, FailureCategory, NextAction, SkipReason, Status)
        for code in codes
    ),
    *("if", "for", "while", "switch", "return", "sizeof", "defined", "int", "void", "char"),
    *("livesmith", "kpatch"),
}

# Its answer should cite as [file:line]. It raises NoAnswer where it has none.
Writer = Callable[[str, EvidencePack], str]


class NoAnswer(Exception):
    """A sentence on why no model answered."""


class Answer(Model):
    question: str
    kernel_version: str
    written_by: Literal["rules", "model"]
    text: str
    citations: tuple[str, ...]
    notes: tuple[str, ...]


def ask(
    searcher: Searcher,
    question: str,
    write: Writer | None = None,
    *,
    types: tuple[str, ...] = tuple(SourceType),
    confidential: bool = False,
) -> Answer:
    result = searcher.search(question, _HITS, types=types, confidential=confidential)
    return from_result(searcher.index, result, None if confidential else write)


def from_result(index: Index, result: Result, write: Writer | None = None) -> Answer:
    question = result.question
    chunks = [hit.chunk for hit in result.hits[:_HITS] if hit.confidence > _LEAST_CONFIDENCE]
    notes, text = list(result.notes), None
    if write and chunks:
        try:
            pack = pack_of(index, result)
            text = _checked(index, write(question, pack), pack)
        except NoAnswer as reason:
            notes.append(f"{reason} The answer is quoted from the index.")
    written_by: Literal["rules", "model"] = "rules" if text is None else "model"
    if text is None:
        query = read_query(question, index.vocabulary)
        blocks = [[*_quote(chunk, query)] for chunk in chunks]
        if chunks and chunks[0].is_function:
            blocks[0] += _call_graph(index, chunks[0])
        quoted = "\n\n".join(map("\n".join, blocks))
        text = without_absent(index, quoted) or "Nothing in the index answers that."
    if index.has_all_source and absent_symbols(index, question):
        notes.append("The question names a symbol that this kernel's compiled source lacks.")
    return Answer(
        question=one_line(question),
        kernel_version=index.release,
        written_by=written_by,
        text=text,
        citations=tuple(dict.fromkeys(f"{path}:{line}" for path, line in _CITATION.findall(text))),
        notes=tuple(notes),
    )


def _is_absent(index: Index, found: re.Match[str]) -> bool:
    if found["tagged"]:
        tag, name = found["tagged"].split()
        return not index.exact([f"{tag} {name}"]) and not index.has_symbol(name)
    name = found["name"]
    return bool(name) and not is_our_own(name) and not index.has_symbol(name)


def is_our_own(name: str) -> bool:
    """A word of C, or one of livesmith's codes and settings."""
    return name in _NOT_SYMBOLS or name.startswith("LIVESMITH_")


def absent_symbols(index: Index, text: str) -> list[str]:
    """What reads as a symbol, and is in none of the target's compiled code."""
    distinct = {found[0]: found for found in _SYMBOL.finditer(_CITATION.sub(" ", text))}
    return [
        name
        for number, (name, found) in enumerate(distinct.items())
        if number >= _MOST_NAMES or _is_absent(index, found)
    ]


def without_absent(index: Index, text: str) -> str:
    """Comments go stale, and records and patches speak of other kernels."""
    absent = set(absent_symbols(index, text))
    pieces = re.compile(rf"{_CITATION.pattern}|{_SYMBOL.pattern}", re.ASCII)
    return pieces.sub(lambda found: ABSENT if found[0] in absent else found[0], text)


def _checked(index: Index, reply: str, pack: EvidencePack) -> str:
    """One invented name puts all of a reply in doubt, so none of it is shown."""
    if len(reply) > _MAX_REPLY:
        raise NoAnswer("The model's answer is too long.")
    text = "\n".join(one_line(line, _MAX_REPLY) for line in reply.strip().split("\n"))
    cited = [(path, int(line)) for path, line in _CITATION.findall(text)]
    spans = [(item.evidence_path, item.first_line or 1, item.last_line or 1) for item in pack.items]
    if not cited:
        raise NoAnswer("The model's answer cites nothing.")
    if not all(any(p == path and a <= line <= b for p, a, b in spans) for path, line in cited):
        raise NoAnswer("The model's answer cites what the evidence does not hold.")
    if absent_symbols(index, text):
        raise NoAnswer("The model's answer names a symbol that this kernel lacks.")
    given = "\n".join(f"{item.evidence_path}\n{item.text}" for item in pack.items)
    if any(path not in given for path in re.findall(_PATH, text, re.ASCII)):
        raise NoAnswer("The model's answer names a file that the evidence does not hold.")
    return text


def _call_graph(index: Index, function: Chunk) -> Iterator[str]:
    around = neighbours(index, function)
    for label, chunks in (("Calls", around.callees), ("Called by", around.callers)):
        if names := [f"{chunk.title}() [{chunk.citation}]" for chunk in chunks[:_RELATED]]:
            yield f"  {label} {', '.join(names)}{', …' * (len(chunks) > _RELATED)}"


def _quote(chunk: Chunk, query: Query) -> Iterator[str]:
    """Its name, and the lines that have most of the question in them."""
    about = summary(chunk) if chunk.kind else ""
    title = f"{chunk.title}()" if chunk.is_function else chunk.title
    yield one_line(f"{title}{f': {about}' if about else ''}") + f" [{chunk.citation}]"
    lines = [(n, line) for n, line in enumerate(chunk.text.split("\n")) if re.search(r"\w", line)]

    def bearing(line: str) -> float:
        keys = set(terms(line))
        words = (
            c.rarity * sure for c in query.concepts for k, sure in c.forms.items() if k in keys
        )
        return sum(words) + 10 * sum(name in line for name in query.symbols if name != chunk.title)

    scores = {number: bearing(line) for number, line in lines}
    if len(lines) <= _WHOLE:
        chosen = set(scores)
    elif chunk.source_type in (SourceType.SOURCE, SourceType.PATCH):
        chosen = set(sorted(scores, key=lambda number: -scores[number])[:_QUOTED_LINES])
    else:  # prose is read in a run, from the start of a paragraph
        starts = [n for n in scores if n - 1 not in scores]
        start = max(starts, key=lambda n: sum(scores.get(n + k, 0) for k in range(_WHOLE)))
        chosen = set(range(start, start + _WHOLE))
    numbered = chunk.last_line - chunk.first_line == chunk.text.count("\n") > 0
    for number, line in lines:
        if number in chosen:
            yield f"  {chunk.first_line + number if numbered else '':>5}  {one_line(line, 400)}"
