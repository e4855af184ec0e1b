"""Changes to a tree, all planned on one version of its texts and then made at once."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from livesmith_kernel.c.changes import changes
from livesmith_kernel.c.items import Item, Kind, classify, outline
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.model import Form, Span
from livesmith_kernel.c.types.written import written
from livesmith_kernel.c.users import parents
from livesmith_kernel.patch import split_lines
from livesmith_kernel.target import VMLINUX, UnitKind
from livesmith_patcher.propose.state import callbacks
from livesmith_patcher.propose.state.fields.calls import Call
from livesmith_patcher.propose.state.fields.gained import Gain, Mention
from livesmith_patcher.propose.state.work import Work

_HEADER = """\
/* SPDX-License-Identifier: GPL-2.0 */
/* {purpose} */
#ifndef {guard}
#define {guard}

{body}
#endif
"""


class _Edit(NamedTuple):
    start: int
    end: int
    order: tuple[int, int]  # among insertions at one place
    text: str


class Edits:
    def __init__(self, work: Work) -> None:
        self.work = work
        self._spans: dict[str, dict[_Edit, None]] = defaultdict(dict)
        # For each file, the first place that needs a header.
        self._needs: dict[str, dict[str, int]] = defaultdict(dict)
        self._headers: dict[str, str] = {}
        self._appended: dict[str, str] = defaultdict(str)
        self._steps: list[tuple[str, callbacks.Phase, str, str, str]] = []
        self._layers: dict[tuple[str, Span, str, str], int] = {}
        self._holding: list[str] = []
        self._restored: dict[str, list[Item]] = defaultdict(list)

    def replace(self, path: str, span: Span, text: str, order: tuple[int, int] = (0, 0)) -> None:
        """The lines that it had stay, for the sake of __LINE__."""
        lines = self.work.read(path)[slice(*span)].split("\n")[:-1]
        breaks = "".join("\\\n" if line.endswith("\\") else "\n" for line in lines)
        self._spans[path][_Edit(*span, order, text + breaks)] = None

    def wrap(self, path: str, span: Span, before: str, after: str) -> None:
        """What is around more opens first, and closes last."""
        layer = self._layers.setdefault((path, span, before, after), len(self._layers) + 1)
        self.replace(path, (span[0], span[0]), before, (-span[1], -layer))
        self.replace(path, (span[1], span[1]), after, (-span[0], layer))

    def redirect(self, mention: Mention, accessor: str, header: str) -> None:
        """`x->f` becomes `accessor(x)->f`."""
        access = mention.access
        assert access.base is not None
        start, end = access.base
        opening = f"{accessor}({'&' * (access.form is Form.DOT)}"
        self.replace(access.path, (start, start), opening, (-access.span[1], 0))
        self.replace(access.path, (end, access.span[1]), f")->{access.member}")
        self.include(access.path, start, header)

    def drop(self, path: str, call: Call, why: str) -> None:
        start, end = call.span
        if call.stands_alone:
            self.replace(path, (start, call.text.spans[call.last + 1][1]), f"/* {why} */")
        else:
            self.replace(path, (start, end), f"(void)0 /* {why} */")
        self.work.superseded.add(call.name)

    def header(self, name: str, purpose: str, body: str) -> None:
        guard = f"_LINUX_{name.upper()}_H"
        self._headers[name] = _HEADER.format(purpose=purpose, guard=guard, body=body)

    def include(self, path: str, offset: int, header: str) -> None:
        self._needs[path][header] = min(offset, self._needs[path].get(header, offset))

    def append(self, path: str, text: str, header: str | None = None) -> None:
        self._appended[path] += f"\n{text}" if text else ""
        if header:
            self.include(path, len(self.work.read(path)), header)

    def step(
        self, path: str, phase: callbacks.Phase, statements: str, name: str, undo: str = ""
    ) -> None:
        self._steps.append((path, phase, statements, name, undo))

    def hold(self, path: str) -> None:
        self._holding.append(path)

    def restore(self, gain: Gain) -> None:
        old, new = gain.items
        lines = split_lines(self.work.target.read(gain.path) or "")
        starts = _line_starts(self.work.read(gain.path))
        definition = "".join(lines[old.first_line - 1 : old.last_line])
        for token in (t for t in new.tokens if t.startswith("#define") and t not in old.tokens):
            definition += f"#undef {classify([token])[1]}\n{token}\n"
        edit = _Edit(starts[new.first_line - 1], starts[new.last_line], (0, 0), definition)
        self._spans[gain.path][edit] = None
        self._restored[gain.path].append(new)

    def home(self, paths: Iterable[str]) -> str:
        """A C file with these in it, for what is defined once. vmlinux is always there to ask."""
        target, wanted = self.work.target, set(paths)
        units = [unit for unit in target.reach(wanted) if unit.kind is UnitKind.PATCHABLE]
        if not units:
            raise Refused(f"No livepatch can replace the code of {min(wanted)}.")
        changed = self.work.tree.changed
        return min(
            (unit.path for unit in units),
            key=lambda path: (
                path not in wanted,
                path not in changed and path not in wanted,
                VMLINUX not in parents(target, path),
                path,
            ),
        )

    def make(self) -> None:
        work = self.work
        for path in sorted({*self._spans, *self._needs, *self._appended}):
            text = work.read(path)
            found = [*self._includes(path, text), *self._spans[path]]
            text = _edited(path, text, found) + self._appended[path]
            original = work.target.read(path)
            is_as_it_was = original is not None and not changes(original, text)
            work.write(path, original if original and is_as_it_was else text)
        for name, text in self._headers.items():
            work.write(f"include/linux/{name}.h", text)
        for path, phase, statements, name, undo in self._steps:
            callbacks.on(work, path, phase, statements, undo=undo, name=name)
        for path in self._holding:
            callbacks.hold(work, path)

    def _includes(self, path: str, text: str) -> list[_Edit]:
        starts, items, found = _line_starts(text), outline(text), []
        free = _blank_lines(text)
        for header, offset in self._needs[path].items():
            line = _place(items, self._restored[path], written(text).line(offset), free)
            directive = f"#include <linux/{header}.h>" + "\n" * (line not in free)
            free.discard(line)
            at = starts[min(line, len(starts)) - 1]
            found.append(_Edit(at, at, (-len(text) - 1, 0), directive))
        return found


def _line_starts(text: str) -> list[int]:
    return [0, *itertools.accumulate(map(len, split_lines(text)))]


def _blank_lines(text: str) -> set[int]:
    """Those that no comment or continued line takes in."""
    found, in_comment, last = set(), False, ""
    for number, line in enumerate(split_lines(text), 1):
        if line == "\n" and not in_comment and not last.endswith("\\\n"):
            found.add(number)
        if "/*" in line or "*/" in line:
            in_comment = line.rfind("/*") > line.rfind("*/")
        last = line
    return found


def _place(items: Sequence[Item], types: Sequence[Item], user: int, free: set[int]) -> int:
    """The line for an #include: above its user, below all that it may need, and blank if any is."""
    at = max(index for index, item in enumerate(items) if item.first_line <= user or not index)
    below = [i + 1 for i, item in enumerate(items) if item in types and i >= at]
    if items[at].kind is Kind.MACRO and below:  # a macro may come before the type that it is for
        at = below[-1]
    if at == len(items) or user > items[-1].last_line:
        return items[-1].last_line + 1
    for index in range(at, 0, -1):
        above = items[index - 1]
        gap = [n for n in range(above.last_line + 1, items[index].first_line) if n in free]
        if gap:
            return gap[0]
        if above.kind in (Kind.DIRECTIVE, Kind.TYPE):
            break
    return items[at].first_line


def _edited(path: str, text: str, edits: Sequence[_Edit]) -> str:
    pieces, done = [], 0
    for start, end, _, new in sorted(edits):
        if start < done:
            line = written(text).line(start)
            raise Refused(f"Line {line} of {path} uses a new field inside a use of another.")
        pieces += [text[done:start], new]
        done = end
    return "".join((*pieces, text[done:]))
