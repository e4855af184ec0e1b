"""Gives the build log gcc's messages about the patched files as they are, without our `#line`.

With those directives gcc names other lines, quotes whatever stands at that number, and turns
-Wmisleading-indentation off. So whenever it has or may have something to say, it is asked again.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from livesmith_builder.workspace import Workspace
from livesmith_kernel.apply import Application
from livesmith_kernel.c.changes import changes
from livesmith_kernel.c.items import Item
from livesmith_kernel.c.line_numbers import LineMap
from livesmith_kernel.c.tokens import spans
from livesmith_kernel.patch import split_lines
from livesmith_kernel.target import Unit
from livesmith_kernel.tools import Tools
from livesmith_runtime import activity, process

_COMPLAINT = re.compile(r"^\S+:\d+(:\d+)?: (warning|note|(fatal )?error): ", re.MULTILINE)
_MESSAGE = re.compile(
    r"^(?:\S+:\d+(?::\d+)?: (?:warning|note|(?:fatal )?error): |In file included from "
    r"| +(?:inlined )?from \S|(?:\S+: )?(?:In function|At top level)| *(?:\d+|\+\+\+)? \|"
    r"|\.{3,}$|cc1: \w+ warnings being|compilation terminated).*\n",
    re.MULTILINE,
)
_MACRO_HEAD = re.compile(r"\A[ \t]*#[ \t]*define[ \t]+\w+(\([^)\n]*\))?")
_ASSEMBLER = re.compile(r"^([^\s:]+):(\d+)(?=: (?:Error|Warning|Fatal error): )", re.MULTILINE)


@dataclass(frozen=True)
class Restated:
    log: str
    # Of the compiler, if the patch fails without the directives, as it may under CONFIG_WERROR.
    return_code: int = 0


async def restated(
    space: Workspace, units: Sequence[Unit], fix: Application, lines: LineMap, since: int
) -> Restated:
    """The workspace's log, of which kpatch-build wrote the part from `since` on."""
    whole = space.log
    earlier, log = whole[:since], with_assembler_lines(whole[since:], lines)
    if not await process.in_thread(_has_more_to_say, log, fix, lines):
        return Restated(earlier + log)
    activity.report("compiling again for gcc's warnings")
    space.patched.write(fix.after)
    # Assembly, and no dumps, so that what the audit reads stays as it is.
    headers = Tools(space.settings.cache).kpatch_prefix / "share/kpatch/patch"
    flags = f"-I{headers} -Werror=int-conversion"
    goals = [f"{unit.object.removesuffix('.o')}.s" for unit in units]
    make: process.Argv = [space.launcher, f"-j{space.settings.build_jobs}", *goals]
    done = await space.run_on_patch(make, space.patched.folder, {"KCFLAGS": flags})
    if done.return_code == 0 and ": error: " in log:
        return Restated(f"{earlier}{log}livesmith: these errors arise only with #line directives\n")
    space.note(done.text)
    said = "".join(found[0] for found in _MESSAGE.finditer(space.log, len(whole)))
    if done.return_code != 0 and not said:
        said = space.log[len(whole) :]
    return Restated(earlier + with_messages(log, said), done.return_code)


def _has_more_to_say(log: str, fix: Application, lines: LineMap) -> bool:
    doubts = (may_mislead(fix.before[path], fix.after[path] or "") for path in lines.files)
    return bool(lines.files) and (bool(_COMPLAINT.search(log)) or any(doubts))


def with_messages(log: str, said: str) -> str:
    """The log with `said` in place of all that gcc says in it."""
    first = _MESSAGE.search(log)
    at = first.start() if first else len(log)
    return log[:at] + said + _MESSAGE.sub("", log[at:])


def with_assembler_lines(log: str, lines: LineMap) -> str:
    def moved(found: re.Match[str]) -> str:
        return f"{found[1]}:{lines.line(posixpath.normpath(found[1]), int(found[2])) or found[2]}"

    return _ASSEMBLER.sub(moved, log)


def may_mislead(before: str | None, after: str) -> bool:
    """Whether -Wmisleading-indentation may apply to changed code. It errs towards yes."""
    lines = split_lines(after)
    return any(_steps_in(_code_of(c.new, lines)) for c in changes(before, after) if c.new)


def _code_of(item: Item, lines: Sequence[str]) -> str:
    """With a macro's body as plain code. As an item, a directive ends on its first line."""
    last = item.last_line
    while last < len(lines) and lines[last - 1].rstrip().endswith("\\"):
        last += 1
    text = "".join(lines[item.first_line - 1 : last])
    return _MACRO_HEAD.sub(lambda head: " " * len(head[0]), text)


def _steps_in(code: str) -> bool:
    """Whether a statement starts further right than one before it that has `if` or the like."""
    # The column of the last statement, whether it guards another, and the open parentheses.
    outer: list[tuple[int, bool, int]] = []
    start, guards, depth, last = 0, False, 0, "{"
    choices = 0
    for token, column in _columns(code):
        if depth == 0 and last in (";", "{", "}", ":") and token not in ("}", "else", ";"):
            if guards and last != ":" and (column > start or token == "{"):
                return True
            start, guards = column, False
        if token in ("(", ")"):
            depth += 1 if token == "(" else -1
        elif token == "{":
            outer.append((start, guards, depth))
            guards, depth = False, 0
        elif token == "}" and outer:
            start, guards, depth = outer.pop()
        # A word after a closing parenthesis is the body of a macro such as list_for_each.
        guards |= token in ("if", "else", "for", "while") or (last == ")" and token.isidentifier())
        is_label = token == ":" and not choices
        choices = max(choices + (token == "?") - (token == ":"), 0)
        last = "?" if token == ":" and not is_label else token
    return False


def _columns(text: str) -> Iterator[tuple[str, int]]:
    for start, end in spans(text):
        if not text[start:end].lstrip().startswith("#"):
            yield text[start:end], len(text[text.rfind("\n", 0, start) + 1 : start].expandtabs())
