"""Cuts a hunk into one fragment for each function, type or other definition that it changes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from livesmith_kernel.c.items import Kind, opened_by, outline
from livesmith_kernel.c.statements import without_comment_tail
from livesmith_kernel.c.tokens import blank_comments, tokens_of
from livesmith_kernel.patch import Hunk, split_lines

# A line that cannot be inside a body: it starts in the margin, and is no label or directive.
_TOP_LEVEL = re.compile(r"(?!\w+\s*:)[A-Za-z_]")


@dataclass(frozen=True)
class Part:
    """One side of a fragment."""

    name: str | None  # None where the hunk does not say
    kind: Kind | None
    text: str
    has_start: bool
    has_end: bool
    # The #if lines above it that the hunk shows.
    conditionals: tuple[str, ...] = ()
    # The first line of its definition, from the hunk's @@ line, where the text lacks that.
    label: str = ""

    @property
    def is_whole(self) -> bool:
        return self.has_start and self.has_end


@dataclass(frozen=True)
class Fragment:
    """`old` is None for a definition that the fix adds, and `new` for one that it removes."""

    old: Part | None
    new: Part | None


def fragments(hunk: Hunk) -> Iterator[Fragment]:
    sides = [blank_comments(without_comment_tail("".join(side))) for side in (hunk.old, hunk.new)]
    begins_inside = any(map(_begins_inside, sides))
    old, new = (list(_parts(side, hunk.label, begins_inside)) for side in sides)
    pairs: list[tuple[Part | None, Part | None]] = []
    if begins_inside:
        pairs.append((old.pop(0), new.pop(0)))
    if old and new and not old[-1].has_end and not new[-1].has_end:
        pairs.append((old.pop(), new.pop()))
    for part in old:
        alike = [other for other in new if (other.kind, other.name) == (part.kind, part.name)]
        twin = next((o for o in alike if _is_same(part, o)), alike[0] if alike else None)
        new = [other for other in new if other is not twin]
        pairs.append((part, twin))
    gone = [was for was, now in pairs if was and not now and was.kind is Kind.FUNCTION]
    come = [part for part in new if part.kind is Kind.FUNCTION]
    if len(gone) == len(come) == 1:  # which may be one function under a new name
        pairs[pairs.index((gone[0], None))] = (gone[0], come[0])
        new.remove(come[0])
    for was, now in (*pairs, *((None, part) for part in new)):
        if not (was and now and _is_same(was, now)):
            yield Fragment(was, now)


def _is_same(a: Part, b: Part) -> bool:
    return tokens_of(a.text) == tokens_of(b.text) and a.conditionals == b.conditionals


def _begins_inside(text: str) -> bool:
    code = (line for line in split_lines(re.sub(r"(?m)^#(.*\\\n)*.*", "", text)) if line.strip())
    return not _TOP_LEVEL.match(next(code, "top"))


def _parts(text: str, label: str, begins_inside: bool) -> Iterator[Part]:
    lines = split_lines(text)
    if begins_inside:
        count, has_end = _first_definition(lines)
        yield Part(opened_by(label), None, "".join(lines[:count]), False, has_end, label=label)
        lines = lines[count:]
    items, conditionals = outline("".join(lines)), tuple[str, ...]()
    for item, following in zip(items, (*items[1:], None), strict=False):
        if item.kind is Kind.DIRECTIVE and not item.name.startswith("#include"):
            conditionals = under(conditionals, item.name)
            continue
        own = "".join(lines[item.first_line - 1 : following.first_line - 1 if following else None])
        tokens = item.tokens
        is_closed = tokens[-1] in ";}" and tokens.count("{") == tokens.count("}")
        is_one_line = item.kind in (Kind.MACRO, Kind.DIRECTIVE) and not own.rstrip().endswith("\\")
        has_end = bool(following) or is_closed or is_one_line
        name = item.name if has_end or "{" in tokens else opened_by(" ".join(tokens))
        yield Part(
            name or item.name, item.kind if has_end else None, own, True, has_end, conditionals
        )


def _first_definition(lines: Sequence[str]) -> tuple[int, bool]:
    """How many lines belong to the definition that began above the hunk, and whether it ends."""
    for index, line in enumerate(lines):
        if line.startswith("}"):
            return index + 1, True
        if _TOP_LEVEL.match(line):
            return index, True
    return len(lines), False


def under(conditionals: tuple[str, ...], directive: str) -> tuple[str, ...]:
    """The #if lines that are open after this directive. An #else joins the line that it answers."""
    if directive.startswith("#if"):
        return (*conditionals, directive)
    if directive.startswith("#el"):
        return (*conditionals[:-1], f"{''.join(conditionals[-1:])} {directive}")
    return conditionals[:-1] if directive.startswith("#endif") else conditionals
