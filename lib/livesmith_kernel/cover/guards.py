"""The `#if`s on config options that stand around the lines which a hunk changes."""

import difflib
import re
from collections.abc import Iterator, Sequence

from livesmith_kernel import apply
from livesmith_kernel.c.tokens import directives
from livesmith_kernel.cover.kconfig import Expression, parse_expression
from livesmith_kernel.patch import FilePatch, Hunk, split_lines


def around(patch: FilePatch, text: str) -> dict[str, Expression]:
    """By their text. Of a hunk that does not apply, those around the function that it names."""
    lines = split_lines(text)
    found = {}
    for hunk, match in zip(patch.hunks, apply.apply([patch], lambda _: text).matches, strict=False):
        start = match.found_line - 1 if match.found_line else _labelled(hunk, lines)
        above = _open_conditions("".join(lines[:start]), [])
        for before in _before_changes(hunk):
            for condition in _open_conditions(before, above):
                if (expression := _as_kconfig(condition)) is not None:
                    found[condition] = expression
    return found


def _labelled(hunk: Hunk, lines: Sequence[str]) -> int:
    starts = (n for n, line in enumerate(lines) if hunk.label and line.startswith(hunk.label))
    return min(starts, key=lambda number: abs(number - hunk.old_start), default=0)


def _before_changes(hunk: Hunk) -> Iterator[str]:
    """For each line that is removed or added, the hunk's text above it."""
    matcher = difflib.SequenceMatcher(None, hunk.old, hunk.new, autojunk=False)
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        for side, start, end in ((hunk.old, old_start, old_end), (hunk.new, new_start, new_end)):
            for number in range(start, end) if tag != "equal" else ():
                # A diff may take any #endif for the new one, so that says nothing of its place.
                if not re.match(r"\s*(#\s*endif|$)", side[number]):
                    yield "".join(side[:number])


def _open_conditions(text: str, outer: list[str]) -> list[str]:
    """Those still open at its end. A branch that needs an option off counts as no condition."""
    stack = list(outer)
    for directive, _, _ in directives(text):
        keyword, _, rest = directive[1:].partition(" ")
        if keyword in ("if", "ifdef", "ifndef"):
            stack.append({"if": rest, "ifdef": f"defined {rest}"}.get(keyword, f"! defined {rest}"))
        elif keyword == "endif":
            del stack[-1:]
        elif stack and keyword in ("elif", "else"):
            negated = re.fullmatch(r"! ([\w ()]+)", stack[-1])
            stack[-1] = rest if keyword == "elif" else negated[1] if negated else ""
    return stack


def _as_kconfig(condition: str) -> Expression | None:
    def option(match: re.Match[str]) -> str:
        name = match["name"].removeprefix("CONFIG_")
        if name.endswith("_MODULE") or match["test"] in ("IS_ENABLED", "IS_REACHABLE", "IS_MODULE"):
            return name.removesuffix("_MODULE")
        return f"( {name} = y )"

    if "CONFIG_" not in condition or re.fullmatch(r"! [\w ()]+", condition):
        return None
    test = r"(?P<test>defined|IS_\w+) (?P<open>\( )?(?P<name>CONFIG_\w+)(?(open) \))"
    text = re.sub(r"& &", "&&", condition).replace("| |", "||")
    try:
        return parse_expression(re.sub(test, option, text).split())
    except ValueError:
        return None
