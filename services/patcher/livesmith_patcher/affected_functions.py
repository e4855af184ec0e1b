"""How far a fix spreads in the running kernel: by inlining, and through what uses its macros."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from livesmith_contracts.analysis import AffectedFunction, ChangeUnit, RiskTag, TargetStatus
from livesmith_kernel.apply import Application
from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.c.tokens import KEYWORD
from livesmith_kernel.patch import to_bytes, to_text
from livesmith_kernel.target import Target
from livesmith_kernel.target_facts import Copy, survey_of
from livesmith_kernel.word_index import may_contain, raw_bytes
from livesmith_patcher.side_effects import likely_side_effects

# A change that reaches more files than this is followed only so far.
_MAX_FILES = 40
_MAX_FUNCTIONS = 300
_MAX_DEPTH = 3
# Past this many, it is quicker to search each of the tree's words once than all of its text.
_FEW_WORDS = 40
_ONLY_WORDS = re.sub(rb"\W", b" ", bytes(range(256)))


@dataclass(frozen=True)
class Edit:
    """A change to what is compiled. `names` are those by which other code would use it."""

    unit: ChangeUnit
    names: frozenset[str]


def copies_of(unit: ChangeUnit, target: Target) -> list[Copy]:
    exists = unit.function and unit.target_context.target_function_exists
    compiled = unit.target_context.status is not TargetStatus.NOT_COMPILED
    return (survey_of(target).copies(unit.file, unit.name) or []) if exists and compiled else []


def binary_tags(function: str, copies: Sequence[Copy]) -> tuple[RiskTag, ...]:
    tags = {
        RiskTag.NO_FENTRY: any(c.hookable is False and not c.runs_once for c in copies),
        RiskTag.INLINED: any(copy.name != function for copy in copies),
        RiskTag.INLINED_INTO_INIT: any(c.runs_once and c.name != function for c in copies),
    }
    return tuple(tag for tag, holds in tags.items() if holds)


def affected_functions(
    edits: Sequence[Edit], applied: Application, target: Target
) -> tuple[AffectedFunction, ...]:
    found: dict[tuple[str, str], AffectedFunction] = {}
    seen: set[tuple[str, str]] = set()

    def add(path: str, function: str, because: str) -> None:
        if (path, function) in seen or len(seen) >= _MAX_FUNCTIONS:
            return
        seen.add((path, function))
        for copy in survey_of(target).copies(path, function) or ():
            why = because if copy.name == function else f"{function} is inlined into it"
            entry = AffectedFunction(
                name=copy.name, object=copy.object, hookable=copy.hookable, because=why
            )
            found.setdefault((copy.object, copy.name), entry)

    for edit in edits:
        if edit.unit.function:
            add(edit.unit.file, edit.unit.function, "the fix changes it")
    for edit in edits:
        for path, user in _users(edit.unit.file, edit.names, target):
            add(path, user.name, f"it uses {edit.unit.name}")
    for path in dict.fromkeys(edit.unit.file for edit in edits if edit.unit.file.endswith(".c")):
        texts = survey_of(target).compiled_texts(path, applied.before[path], applied.after[path])
        for name, because in likely_side_effects(path, texts[0] or "", texts[1] or "", target):
            add(path, name, because)
    return tuple(found[key] for key in sorted(found))


def _users(
    path: str, names: frozenset[str], target: Target, depth: int = 0
) -> Iterator[tuple[str, Item]]:
    """The functions that mention these names, directly or through other macros."""
    if not names or depth > _MAX_DEPTH:
        return
    pattern, files = re.compile(rf"\b({'|'.join(map(re.escape, names))})\b"), 0
    for file in sorted(target.including([path]), key=lambda file: (file != path, file)):
        text = target.read(file) or ""
        if not (any(name in text for name in names) and pattern.search(text)):
            continue
        items = [item for item in outline(text) if pattern.search(" ".join(item.tokens))]
        yield from ((file, item) for item in items if item.kind is Kind.FUNCTION)
        macros = {item.name for item in items if item.kind is Kind.MACRO} - names
        yield from _users(file, frozenset(macros), target, depth + 1)
        if (files := files + 1) == _MAX_FILES:
            return


def unknown_calls(
    units: Sequence[ChangeUnit], declared: set[str], target: Target
) -> dict[str, tuple[str, ...]]:
    """By change id: what the added lines call, and nothing that the target compiles mentions."""
    called = {unit.change_id: _called(unit, declared) for unit in units if unit.function}
    texts = {u.file: target.read(u.file) or "" for u in units if called.get(u.change_id)}
    for path, text in texts.items():
        # The functions of a macro such as DEFINE_RB_FUNCS(name, ...) are pasted from that name.
        stems = re.findall(r"^[A-Z_]+\((\w{4,}),", text, re.MULTILINE)
        for own in (unit.change_id for unit in units if unit.function and unit.file == path):
            called[own] = {
                word: name
                for word, name in called[own].items()
                if word not in text and not any(stem in name for stem in stems)
            }
    words = {word for names in called.values() for word in names}
    # Most calls are of what the file's own headers declare, which needs no index.
    near = target.included_by(texts) if words else set()
    unknown = _unmentioned(words, sorted(near), target)
    elsewhere = set[str]().union(*(may_contain(target, word) for word in unknown)) - near
    unknown = _unmentioned(unknown, elsewhere, target)
    return {
        own: tuple(sorted(name for word, name in names.items() if word in unknown))
        for own, names in called.items()
    }


def _called(unit: ChangeUnit, declared: set[str]) -> dict[str, str]:
    """The names that the added lines call, each by the word that its definition must spell."""
    code = re.sub(r'/\*.*?\*/|"[^"\n]*"', "", "\n".join(unit.added_logic), flags=re.DOTALL)
    called = set(re.findall(r"(?<![\w.>])([A-Za-z_]\w*)\(", code)) - declared
    # A tracepoint's function is pasted together from the event's name.
    return {name.removeprefix("trace_"): name for name in called if not KEYWORD.fullmatch(name)}


def _unmentioned(words: set[str], paths: Iterable[str], target: Target) -> set[str]:
    """One pass over the files for all the words, which ends once each has been seen."""
    left, searched = set(map(to_bytes, words)), set[bytes]()
    for path in paths:
        if not left:
            break
        data = raw_bytes(target, path) if path in target.compiled_files else b""
        if len(left) > _FEW_WORDS:
            fresh = set(data.translate(_ONLY_WORDS).split()) - searched
            searched |= fresh
            data = b" ".join(fresh)
        left = {word for word in left if word not in data}
    return set(map(to_text, left))
