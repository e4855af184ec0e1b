"""Cuts a source file into its functions, types, macros and variables, as the target compiles it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from livesmith_advisor.knowledge.chunks import MAX_TEXT, Chunk, SourceType, storable
from livesmith_contracts.analysis import RiskTag
from livesmith_kernel.c.changes import C_SUFFIXES
from livesmith_kernel.c.conditionals import Options, compiled_text
from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.c.tokens import KEYWORD, LITERAL, tokenize
from livesmith_kernel.target import Target

FILE = "file"
_MAX_COMMENT = 2000
_NAMES = re.compile(rf"{LITERAL}|\b([A-Za-z_]\w*)", re.ASCII)
_DEFINES_DATA = re.compile(r"(?:DEFINE_\w+|DECLARE_(?!EVENT)\w+|LIST_HEAD)\((\w+)(?:, (\w+))?\)")
_RISKS = {
    "__init": RiskTag.INIT_FUNCTION,
    "notrace": RiskTag.NO_FENTRY,
    "noinstr": RiskTag.NO_FENTRY,
    "inline": RiskTag.INLINED,
    "__always_inline": RiskTag.INLINED,
}


def source_files(target: Target) -> list[str]:
    return sorted(path for path in target.compiled_files if path.endswith(C_SUFFIXES))


def options_of(target: Target) -> Options:
    return Options(target.config if (target.tree / ".config").exists() else {})


def names_in(tokens: Iterable[str]) -> list[str]:
    """The identifiers of code, each once. A directive is one token, so they are looked into."""
    found = dict.fromkeys(_NAMES.findall(" ".join(dict.fromkeys(tokens))))
    return [name for name in found if name and not KEYWORD.fullmatch(name)]


def code_tokens(text: str) -> list[str]:
    return [token for token, _ in tokenize(text)]


def source_chunks(
    release: str, path: str, text: str, options: Options
) -> Iterator[tuple[Chunk, list[str]]]:
    """Each chunk with the identifiers in its code. The last stands for the file."""
    lines = text.split("\n")
    items = outline(compiled_text(text, options))
    exported = {item.tokens[2] for item in items if _is_export(item)}
    mentions: list[str] = []
    above = 0
    for item in items:
        kind, name = _symbol(item)
        comment = _comment_above(lines, above, item.first_line - 1) if name else ""
        names, last = names_in(item.tokens), item.last_line
        while last < len(lines) and lines[last - 1].endswith("\\"):
            last += 1
        body, above = "\n".join(lines[item.first_line - 1 : last]), last
        if item.kind is not Kind.DIRECTIVE and (not name or len(body) > MAX_TEXT):
            mentions += names
        if not name:
            continue
        is_function = item.kind is Kind.FUNCTION
        risks = {_RISKS[token] for token in item.head if is_function and token in _RISKS}
        risks |= {RiskTag.SYMBOL_EXPORT} if name in exported else set()
        chunk = Chunk(
            chunk_id=f"source:{path}:{name}:{item.first_line}",
            source_type=SourceType.SOURCE.value,
            kernel_version=release,
            evidence_path=path,
            title=name,
            text=storable(body),
            first_line=item.first_line,
            last_line=last,
            kind=kind.value,
            comment=comment,
            signature=storable(" ".join(body.partition("{")[0].split())) if is_function else "",
            file_path=path,
            function_name=name if is_function else "",
            symbol_name=name,
            risk_tags=tuple(sorted(risk.value for risk in risks)),
            calls=_calls(item.tokens[len(item.head) :]) if is_function else (),
            keys=(name, *_enumerators(item)),
        )
        yield chunk, names
    head = re.match(r"(?:\s*(?:/\*.*?\*/|//[^\n]*))*", text, re.S)
    opening = storable(head[0][:_MAX_COMMENT]) if head else ""
    names = list(dict.fromkeys(mentions))
    chunk = Chunk(
        chunk_id=f"source:{path}",
        source_type=SourceType.SOURCE.value,
        kernel_version=release,
        evidence_path=path,
        title=path,
        text=opening,
        last_line=opening.count("\n") + 1,
        kind=FILE,
        file_path=path,
        keys=(path,),
        mentions=tuple(names),
    )
    yield chunk, names


def _is_export(item: Item) -> bool:
    return item.kind is Kind.MACRO_CALL and item.tokens[0].startswith("EXPORT_SYMBOL")


def _symbol(item: Item) -> tuple[Kind, str]:
    """The name is empty for what defines nothing."""
    if item.kind is Kind.MACRO_CALL and (found := _DEFINES_DATA.fullmatch(item.name)):
        return Kind.VARIABLE, (found[2] if "PER_CPU" in item.name else None) or found[1]
    if item.kind is Kind.MACRO:
        is_guard = item.tokens[0].endswith(f" {item.name}") and item.name.rstrip("_")[-2:] == "_H"
        return item.kind, "" if is_guard or item.tokens[0].startswith("#undef") else item.name
    defines = item.kind in (Kind.FUNCTION, Kind.TYPE, Kind.VARIABLE)
    return item.kind, item.name if defines else ""


def _comment_above(lines: Sequence[str], start: int, end: int) -> str:
    """The words of the comment that ends just above a definition."""
    gap = "\n".join(lines[start:end]).rstrip()
    if not gap.endswith("*/") or "/*" not in gap or "Copyright" in gap[gap.rfind("/*") :]:
        return ""
    rows = (row.strip().lstrip("*").strip() for row in gap[gap.rfind("/*") + 2 : -2].split("\n"))
    return storable("\n".join(rows).strip()[:_MAX_COMMENT])


def _calls(body: Sequence[str]) -> tuple[str, ...]:
    return tuple(names_in(name for name, after in pairwise(body) if after == "("))


def _enumerators(item: Item) -> list[str]:
    if item.kind is not Kind.TYPE or "enum" not in item.head:
        return []
    plain = [token for token in item.tokens if token[0] != "#"]
    return names_in(name for before, name in pairwise(plain) if before in ("{", ","))
