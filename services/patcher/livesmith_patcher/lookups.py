"""Answers a model's questions about the unpatched target. Nothing here writes."""

import re
from collections.abc import Collection, Iterator, Sequence

from livesmith_contracts.advice import MAX_LOOKUPS, Lookup, LookupAnswer
from livesmith_kernel.c.items import Kind, outline
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.patch import label_at, split_lines, to_bytes
from livesmith_kernel.target import Target
from livesmith_kernel.word_index import may_contain
from livesmith_runtime.text import one_line

MAX_ANSWER_CHARACTERS, MAX_TOTAL_CHARACTERS = 16_000, 48_000
_MAX_HITS, _MAX_FILES, _MAX_DEFINITIONS = 60, 3000, 4
# A tree that was compiled here holds keys and other things that are not source.
_SOURCE = re.compile(
    r"(\w[\w.,+-]{0,99}/){0,20}(\w[\w.,+-]{0,99}\.[chS]|Makefile|Kbuild|Kconfig[\w.-]{0,40})"
    r"|\.config",
    re.ASCII,
)


def look_up(lookups: Sequence[Lookup], target: Target, near: Collection[str]) -> list[LookupAnswer]:
    """`near` are the fix's files, which a search takes first."""
    answers, room = [], MAX_TOTAL_CHARACTERS
    for lookup in lookups[:MAX_LOOKUPS]:
        try:
            summary, text = _answer(lookup, target, near)
        except Refused as refusal:
            summary, text = str(refusal), ""
        answers.append(bounded(summary, text, min(room, MAX_ANSWER_CHARACTERS)))
        room -= len(answers[-1].text)
    return answers


def bounded(summary: str, text: str, limit: int = MAX_ANSWER_CHARACTERS) -> LookupAnswer:
    if len(text) > limit:
        text = text[: text.rfind("\n", 0, limit) + 1]
        summary += f" It is too long, and only {len(split_lines(text))} lines are shown."
    return LookupAnswer(summary=one_line(summary, 2400), text=readable(text))


def readable(text: str) -> str:
    return to_bytes(text).decode(errors="replace")


def source(path: str, target: Target) -> str:
    """Raises Refused."""
    if not _SOURCE.fullmatch(path):
        raise Refused(f"{one_line(path, 200)} is not the path of a source file in the tree.")
    if (text := target.read(path)) is None:
        raise Refused(f"The target has no file {path}.")
    return text


def _answer(lookup: Lookup, target: Target, near: Collection[str]) -> tuple[str, str]:
    name, path = lookup.name, lookup.path
    if lookup.tool == "config" and name:
        option = f"CONFIG_{name.removeprefix('CONFIG_')}"
        value = target.config.get(option)
        return f"{option} is {value}." if value else f"{option} is not set, or does not exist.", ""
    if lookup.tool == "find" and name:
        return _find(name, _to_search(name, path, target, near), target)
    if lookup.tool == "read" and name and not lookup.lines:
        return _definitions(name, _to_search(name.split()[-1], path, target, near), target)
    if lookup.tool == "read" and path:
        lines = split_lines(source(path, target))
        first, last = lookup.lines or (1, len(lines))
        first, last = max(first, 1), min(last, len(lines))
        if first > last:
            raise Refused(f"{path} has {len(lines)} lines, and none in that range.")
        return f"{path}, lines {first} to {last} of {len(lines)}.", "".join(lines[first - 1 : last])
    raise Refused(f"This {lookup.tool} does not say what to look for.")


def _to_search(text: str, under: str | None, target: Target, near: Collection[str]) -> list[str]:
    if under and _SOURCE.fullmatch(under):
        source(under, target)
        return [under]
    folder = f"{under.rstrip('/')}/" if under else ""
    if not any(path.startswith(folder) for path in target.compiled_files):
        raise Refused(f"The target compiles nothing under {one_line(folder, 200)}.")
    found = [path for path in may_contain(target, text) if path.startswith(folder)]
    if len(found) > _MAX_FILES:
        raise Refused(f"{len(found)} files may have `{text}`. Give a path, or a rarer text.")
    folders = tuple(f"{path.rpartition('/')[0]}/" for path in near)
    return sorted(
        found,
        key=lambda p: (p not in near, not p.startswith(folders), not p.startswith("include/"), p),
    )


def _find(wanted: str, paths: Sequence[str], target: Target) -> tuple[str, str]:
    rows, total = [], 0
    for path in paths:
        if wanted not in (text := target.read(path) or ""):
            continue
        lines = split_lines(text)
        for at in (at for at, line in enumerate(lines) if wanted in line):
            if (total := total + 1) <= _MAX_HITS:
                inside = label_at(lines, at) if lines[at][0].isspace() else ""
                below = f"    [below {one_line(inside, 70)}]" if inside else ""
                rows.append(f"{path}:{at + 1}: {one_line(lines[at], 200)}{below}\n")
    shown = f" The first {_MAX_HITS} follow." if total > _MAX_HITS else ""
    return f"Lines with `{wanted}` in the compiled or named files: {total}.{shown}", "".join(rows)


def _definitions(name: str, paths: Sequence[str], target: Target) -> tuple[str, str]:
    found = sorted(_defined(name, paths, target), key=lambda entry: entry[0])
    if not found:
        raise Refused(f"No definition of {name} was found. A macro may make it, so try find.")
    more = f" Only the first {_MAX_DEFINITIONS} follow." if len(found) > _MAX_DEFINITIONS else ""
    texts = (text for _, text in found[:_MAX_DEFINITIONS])
    return f"Definitions and prototypes of {name}: {len(found)}.{more}", "\n".join(texts)


def _defined(name: str, paths: Sequence[str], target: Target) -> Iterator[tuple[bool, str]]:
    """Each with whether it is a mere prototype."""
    word = re.escape(name.split()[-1])
    unindented = re.compile(rf"^(?=\S).*\b{word}\b", re.MULTILINE)
    for path in paths:
        text = target.read(path) or ""
        if len(paths) > 1 and not unindented.search(text):
            continue
        for item in outline(text):
            if name in (item.name, item.name.rpartition(" ")[2]):
                lines = split_lines(text)[item.first_line - 1 : item.last_line]
                head = f"// {path}, lines {item.first_line} to {item.last_line}\n"
                yield item.kind is Kind.DECLARATION, head + "".join(lines)
