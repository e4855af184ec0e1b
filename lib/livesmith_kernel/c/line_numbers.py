"""Keeps `__LINE__` as it was in the lines that a patch only moves, by `#line` directives.

The kernel's klp-build does the same, and lets added lines share the numbers of those below them.
Here no two lines of code share a number, so that what gcc says of a number, in its dumps or in
DWARF, leads back to one line of the patched file.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cached_property

from livesmith_kernel.apply import Application
from livesmith_kernel.c.items import Item, outline
from livesmith_kernel.patch import split_lines

# Stands for the end of a line after which no directive can start: in a comment, or after a `\`.
_JOINT = "\0"
_SPLICE = re.compile(r"\\[ \t\f\v\r]*\n")
# As gcc reads them: a quote that is never closed runs to the end of its line.
_PROSE = re.compile(
    r"""/\0*(?:\*.*?(?:\*\0*/|\Z)|/[^\n]*)|\#[ \t]*include[ \t]*<[^>\n]*>"""
    r"""|"(?:\\\0*[^\n]|[^"\\\n])*"?|'(?:\\\0*[^\n]|[^'\\\n])*'?""",
    re.DOTALL,
)
_RAW_STRING = re.compile(r'(?<![\w$])(?:u\0*8|[uUL])?R\0*"')
_DIRECTIVE = re.compile(r"\s*(?:#|%:)\s*(\w*)\s*(\d*)", re.ASCII)


@dataclass(frozen=True)
class Renumbered:
    """A patched file as gcc is to read it."""

    text: str
    # For each line of code in the patched file, the number that gcc gives it in `text`.
    numbers: Mapping[int, int]

    @cached_property
    def lines(self) -> dict[int, int]:
        """The reverse. Only a file's own `#line` can have given two lines one number."""
        return {number: line for line, number in reversed([*self.numbers.items()])}


class LineMap:
    """Between the lines of the patched files and gcc's numbers. Other files keep their own."""

    def __init__(self, files: Mapping[str, Renumbered] | None = None) -> None:
        self.files = files or {}

    def line(self, path: str, number: int) -> int | None:
        """None if no code has that number."""
        return self.files[path].lines.get(number) if path in self.files else number

    def number(self, path: str, line: int) -> int | None:
        return self.files[path].numbers.get(line) if path in self.files else line

    def with_directives(self, fix: Application) -> Application:
        return replace(fix, after=fix.after | {path: f.text for path, f in self.files.items()})


def line_map(fix: Application) -> LineMap:
    """How the builder numbers a fix's lines, and so how a module's DWARF and WARNs name them."""
    texts = ((path, fix.before[path], fix.after[path]) for path in fix.changed)
    found = {path: renumbered(before, after) for path, before, after in texts if before and after}
    return LineMap({path: file for path, file in found.items() if file})


@dataclass
class _Run:
    """Lines that no directive may come between, so that their numbers are consecutive."""

    first: int
    count: int
    code: dict[int, str]  # by line, without comments. A directive has none.
    directive: str = ""
    sets_number: int | None = None


def renumbered(before: str, after: str) -> Renumbered | None:
    """None if the patched file is compiled as it is: nothing moves, or it cannot be read surely."""
    old, new = _runs(before), _runs(after)
    if old is None or new is None:
        return None
    old_numbers = _own_numbers(old)
    wanted = {
        line: old_numbers[origin]
        for line, origin in _origins(before, after, _code(old), _code(new)).items()
    }
    numbers, directives = _number(new, wanted, max(old_numbers.values(), default=0))
    if not directives and all(line == number for line, number in numbers.items()):
        return None
    text = "".join(
        f"#line {directives[at]}\n{line}" if at in directives else line
        for at, line in enumerate(split_lines(after), 1)
    )
    return Renumbered(text, numbers) if _only_gains(after, text, len(directives)) else None


def _runs(text: str) -> list[_Run] | None:
    if _JOINT in text or text.startswith("\ufeff") or text.count("\r") != text.count("\r\n"):
        return None

    def blank(found: re.Match[str]) -> str:
        prose = found[0]
        return (
            " " + _JOINT * (prose.count("\n") + prose.count(_JOINT)) if prose[0] == "/" else prose
        )

    text = _PROSE.sub(blank, _SPLICE.sub(_JOINT, text))
    if re.search(r'R\0*"', text) and _RAW_STRING.search(_PROSE.sub('"', text)):
        return None
    runs: list[_Run] = []
    first, may_be_called = 1, None
    for logical in text.split("\n"):
        parts, whole = logical.split(_JOINT), logical.replace(_JOINT, "").strip()
        if found := _DIRECTIVE.match(whole):
            name, given = ("line", found[1]) if found[1].isdigit() else (found[1], found[2])
            number = int(given) if name == "line" and 0 < len(given) < 10 else None
            runs.append(_Run(first, len(parts), {}, name or "#", number))
            may_be_called = None
        elif whole:
            code = {at: part.strip() for at, part in enumerate(parts, first) if part.strip()}
            # A directive between a macro's name and its arguments keeps it from being expanded.
            if may_be_called and whole[0] == "(":
                may_be_called.code |= code
                may_be_called.count = first + len(parts) - may_be_called.first
            else:
                runs.append(_Run(first, len(parts), code))
            may_be_called = None if whole[-1] in ",;(=&|+-*/<>?:!{}" else runs[-1]
        first += len(parts)
    return runs


def _code(runs: Sequence[_Run]) -> dict[int, str]:
    return {line: text for run in runs for line, text in run.code.items()}


def _own_numbers(runs: Sequence[_Run]) -> dict[int, int]:
    """What gcc calls each line of code of a file that may have `#line` directives already."""
    numbers, shift = {}, 0
    for run in runs:
        if run.sets_number is not None:
            shift = run.sets_number - run.first - run.count
        for line in run.code:
            numbers[line] = line + shift
    return numbers


def _origins(
    before: str, after: str, old: Mapping[int, str], new: Mapping[int, str]
) -> dict[int, int]:
    """The old line that each new one is, or takes the place of. No old line is given twice.

    It goes by definitions, since a diff of the file may take a new copy of a function for the
    function, and sees one that has moved as removed and added.
    """
    origins: dict[int, int] = {}
    used: set[int] = set()
    for was, now in _same_items(outline(before), outline(after)):
        olds = [at for at in range(was.first_line, was.last_line + 1) if at in old]
        news = [at for at in range(now.first_line, now.last_line + 1) if at in new]
        for i, j in _aligned([old[at] for at in olds], [new[at] for at in news]):
            if news[j] not in origins and olds[i] not in used:
                origins[news[j]] = olds[i]
                used.add(olds[i])
    return origins


def _same_items(old: Sequence[Item], new: Sequence[Item]) -> Iterator[tuple[Item, Item]]:
    """A name may have a definition in each branch of an #if. They pair up in order."""
    by_name: dict[object, tuple[list[Item], list[Item]]] = defaultdict(lambda: ([], []))
    for side, items in enumerate((old, new)):
        for item in items:
            by_name[item.kind, item.name][side].append(item)
    for olds, news in by_name.values():
        pairs = _aligned([item.tokens for item in olds], [item.tokens for item in news])
        yield from ((olds[i], news[j]) for i, j in pairs)


def _aligned(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """The indexes of what stays, and of what is replaced one for one."""
    pairs = zip(old, new, strict=False)
    head = [*(a == b for a, b in pairs), False].index(False)
    yield from ((at, at) for at in range(head))
    if head == min(len(old), len(new)):
        return
    pairs = zip(old[head:][::-1], new[head:][::-1], strict=False)
    tail = [*(a == b for a, b in pairs), False].index(False)
    yield from ((len(old) - back, len(new) - back) for back in range(1, tail + 1))
    middles = old[head : len(old) - tail], new[head : len(new) - tail]
    for _, i, old_end, j, new_end in SequenceMatcher(None, *middles).get_opcodes():
        yield from ((head + i + at, head + j + at) for at in range(min(old_end - i, new_end - j)))


def _number(
    runs: Sequence[_Run], wanted: Mapping[int, int], highest: int
) -> tuple[dict[int, int], dict[int, int]]:
    """The number of each line of code, and that of each line which needs a directive above it."""
    numbers: dict[int, int] = {}
    directives: dict[int, int] = {}
    taken = set(wanted.values())
    # What gcc adds to a line to get its number. None where that depends on the configuration.
    shift: int | None = 0
    # For each open #if, whether it holds a #line, which gcc skips if the branch is off.
    unsure: list[bool] = []
    for run in runs:
        if run.directive.startswith("if"):
            unsure.append(False)
        elif run.directive.startswith(("el", "endif")) and unsure:
            shift = None if unsure[-1] else shift
            if run.directive == "endif":
                unsure.pop()
        elif run.directive == "line":
            shift, unsure = None, [True] * len(unsure)
        if not run.code:
            continue
        keeping = [wanted[line] - line for line in run.code if line in wanted]
        chosen = next(
            choice
            for choice in (*keeping, shift, highest + 1 - run.first)
            if choice is not None and run.first + choice > 0
            if all(at + choice == wanted.get(at) or at + choice not in taken for at in run.code)
        )
        if chosen != shift:
            directives[run.first] = run.first + chosen
            shift, unsure = chosen, [True] * len(unsure)
        for line in run.code:
            numbers[line] = line + chosen
            taken.add(line + chosen)
            highest = max(highest, line + chosen)
    return numbers, directives


def _only_gains(plain: str, numbered: str, directives: int) -> bool:
    """Whether another reader of C finds the same tokens, and each directive outside them."""
    # By outlines, which read again only the functions that differ.
    old, new = ([t for item in outline(text) for t in item.tokens] for text in (plain, numbered))
    kept = ([token for token in side if not token.startswith("#line ")] for side in (old, new))
    return len(new) == len(old) + directives and next(kept) == next(kept)
