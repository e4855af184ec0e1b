"""What a person sees. Results go to standard output, and all else to standard error."""

import contextlib
import json
import time
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from livesmith import long_table
from livesmith_kernel.prepare.progress import Advance
from livesmith_runtime.text import one_line

# Without markup, so that brackets in a CVE's title or a file's name are only brackets.
out = Console(markup=False, highlight=False, emoji=False)
err = Console(stderr=True, markup=False, highlight=False, emoji=False)
_PIPE_WIDTH = 200
_LONG_TABLE = 20


def say(message: str, style: str = "") -> None:
    err.print(one_line(message, 4000), style=style, soft_wrap=True)


def error(message: str, hint: str) -> None:
    say(f"error: {message}", "bold red")
    say(hint)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def table(headers: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    """Only the last column may wrap."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        result.add_column(header, no_wrap=header != headers[-1], overflow="fold")
    for row in rows:
        result.add_row(*row)
    return result


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    if not out.is_terminal:
        out.width = _PIPE_WIDTH
    rows = list(rows)
    plain = [[str(cell) for cell in row] for row in rows]
    coloured = out.is_terminal and any(isinstance(cell, Text) for row in rows for cell in row)
    is_long = len(rows) > _LONG_TABLE and not coloured
    widths = long_table.column_widths([headers, *plain], out.width) if is_long else None
    drawn = table(headers, () if widths else rows)
    for column, width in zip(drawn.columns, widths or (), strict=False):
        column.width = width
    with out.capture() as captured:
        out.print(drawn)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))
    if widths:
        print("\n".join(long_table.lines(plain, widths, out)))


class Bars:
    """Progress bars on a terminal, and a line for each finished task anywhere else."""

    def __init__(self) -> None:
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            console=err,
            transient=True,
            disable=not err.is_terminal,
        )

    def say(self, message: str) -> None:
        say(message)

    @contextlib.contextmanager
    def task(self, label: str, total: int | None = None) -> Iterator[Advance]:
        started, task = time.monotonic(), self._bars.add_task(label, total=total)
        self._bars.start()
        try:
            yield lambda done: self._bars.update(task, completed=done)
        finally:
            self._bars.remove_task(task)
            if not self._bars.tasks and err.is_terminal:
                self._bars.stop()
        say(f"done in {time.monotonic() - started:.0f} s: {label}", "dim")
