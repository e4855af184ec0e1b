"""A patch's changed lines and added functions, each with its code in a module."""

import bisect
import re
from collections.abc import Iterator, Sequence
from functools import cache, cached_property

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_contracts.exercise import AddedFunction, ChangedCode, ChangedLine, Code, Edit
from livesmith_kernel.apply import Application
from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.c.statements import Form
from livesmith_kernel.c.tokens import COMMENT, LITERAL
from livesmith_kernel.line_code.compiled_lines import CompiledFunction
from livesmith_kernel.line_code.differences import differences
from livesmith_kernel.line_code.source_code import Copy, SourceCode
from livesmith_kernel.line_code.source_flow import HEAD, SourceFlow
from livesmith_kernel.line_code.walk import Walk
from livesmith_kernel.patch import split_lines

_PROSE = re.compile(rf"({COMMENT})|{LITERAL}", re.S)
_RENUMBERS = re.compile(r"^[ \t]*#[ \t]*(line\b|\d)", re.M)


def changed_code(fix: Application, compiled: Sequence[CompiledFunction] | None) -> ChangedCode:
    """Without `compiled`, no line of a function is known to have code, or to have none."""
    files = [_File(path, fix, compiled) for path in fix.changed]
    moved = {name for file in files for name in file.old_functions - file.functions.keys()}
    return ChangedCode(
        lines=tuple(line for file in files for line in file.lines()),
        added_functions=tuple(
            AddedFunction(name=name, generated=name.startswith(COPY_PREFIX), code=file.whole(items))
            for file in files
            for name, items in file.functions.items()
            if name not in file.old_functions and name not in moved
        ),
        edits=tuple(edit for file in files for edit in file.edits()),
    )


def renumbers_itself(text: str) -> bool:
    """A file's own #line may give its code another file's name."""
    return bool(_RENUMBERS.search(text))


class _File:
    def __init__(
        self, path: str, fix: Application, compiled: Sequence[CompiledFunction] | None
    ) -> None:
        before, self._after = fix.before[path] or "", fix.after[path] or ""
        self._path, self._old, self._new = path, split_lines(before), split_lines(self._after)
        self._differences = differences(self._old, self._new)
        self._items = [item for item in outline(self._after) if item.kind is Kind.FUNCTION]
        self.old_functions = {item.name for item in outline(before) if item.kind is Kind.FUNCTION}
        self.functions: dict[str, list[Item]] = {}
        for item in self._items:
            self.functions.setdefault(item.name, []).append(item)
        self._compiled = None if renumbers_itself(self._after) else compiled
        self._flow = cache(self._read)
        self._code = cache(self._gather)

    @cached_property
    def _bare(self) -> list[str]:
        """The patched lines without comments."""

        def blank(found: re.Match[str]) -> str:
            return " " + "\n" * found[0].count("\n") if found[1] else found[0]

        return _PROSE.sub(blank, self._after).split("\n")

    def edits(self) -> Iterator[Edit]:
        for old, _ in self._differences if self._old else ():
            first, last = (old.start + 1, old.stop) if old else (old.start, old.start + 1)
            yield Edit(file=self._path, first=max(first, 1), last=min(last, len(self._old)))

    def lines(self) -> Iterator[ChangedLine]:
        checks: set[tuple[Item, int]] = set()
        for line in (index + 1 for _, new in self._differences for index in new):
            if not self._bare[line - 1].strip().removesuffix("\\"):
                continue
            text = self._new[line - 1].rstrip("\r\n")
            if (item := self._function_at(line)) is None:
                code = None if self._is_named(line) else Code()
                yield ChangedLine(file=self._path, line=line, text=text, code=code)
                continue
            if (source := self._code(item)) is None:
                yield ChangedLine(file=self._path, line=line, text=text, code=None)
                continue
            flow = self._flow(item)
            node = flow.node_at.get(line, HEAD)
            is_check = flow.word(node) == "if" and (item, node) not in checks
            checks.add((item, node))
            yield ChangedLine(
                file=self._path,
                line=line,
                text=text,
                code=source.of_line(line),
                branch=source.of_branch(node) if is_check else None,
                rejects=is_check and flow.rejects(node),
            )

    def whole(self, items: Sequence[Item]) -> Code:
        """A function may be defined in each branch of an #if."""
        sources = map(self._code, items)
        found = [source.of_function() if source else Code(partial=True) for source in sources]
        return max(found, key=lambda code: (bool(code.instructions), code.partial))

    def _function_at(self, line: int) -> Item | None:
        at = bisect.bisect(self._items, line, key=lambda item: item.first_line) - 1
        return self._items[at] if at >= 0 and line <= self._items[at].last_line else None

    def _is_named(self, line: int) -> bool:
        """Outside a function, as is a macro that defines one."""
        return any((self._path, line) in function.lines for function in self._compiled or ())

    def _read(self, item: Item) -> SourceFlow:
        return SourceFlow(
            "\n".join(self._bare[item.first_line - 1 : item.last_line]), item.first_line
        )

    def _gather(self, item: Item) -> SourceCode | None:
        if self._compiled is None:
            return None
        flow = self._flow(item)
        if not flow.exit or flow.statements[HEAD].form is not Form.OPENING:
            return None
        lines = {(self._path, line) for line in range(item.first_line, item.last_line + 1)}
        holders = [function for function in self._compiled if function.lines & lines]
        copies = [Copy(f, self._follow(item, f)) for f in holders if f.is_placed]
        return SourceCode(flow, self._bare, copies, has_more=len(copies) < len(holders))

    def _follow(self, item: Item, function: CompiledFunction) -> Walk:
        flow, inlined = self._flow(item), function.name != item.name
        return Walk(flow, function.signs(self._path, flow, inlined=inlined), inlined=inlined)
