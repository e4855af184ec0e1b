"""What a person sees. Results go to standard output, and all else to standard error."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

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
REPEAT_SECONDS = 8.0
_LONG_TABLE = 20


def say(message: str, style: str = "") -> None:
    if err.is_terminal:
        err.print(one_line(message, 4000), style=style, soft_wrap=True)
    else:  # a long run says thousands of lines, and rich takes a millisecond for each
        err.file.write(f"{one_line(message, 4000)}\n")
        err.file.flush()


def warn(message: str) -> None:
    say(message, "yellow")


@contextlib.contextmanager
def repeating(lines: Callable[[], Iterable[str]]) -> Iterator[None]:
    """Say these at intervals while the block runs. A thread does, so the block need never wait."""
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(REPEAT_SECONDS):
            for line in lines():
                say(line, "dim")

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def still(doing: str) -> contextlib.AbstractContextManager[None]:
    """For work that is usually over at once, and then says nothing."""
    started = time.monotonic()
    return repeating(lambda: [f"{doing}, for {time.monotonic() - started:.0f} s"])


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
    """Progress bars on a terminal, and anywhere else a line at intervals and at each task's end."""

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
    def task(
        self, label: str, total: int | None = None, *, quiet: bool = False
    ) -> Iterator[Advance]:
        """A `quiet` one does not say that it is done."""
        started, task = time.monotonic(), self._bars.add_task(label, total=total)
        so_far = 0

        def advance(done: int) -> None:
            nonlocal so_far
            so_far = done
            self._bars.update(task, completed=done)

        def lines() -> list[str]:
            part = f", {min(100 * so_far // total, 100)}%" if total else ""
            line = f"{label}{part}, for {time.monotonic() - started:.0f} s"
            return [] if err.is_terminal else [line]

        self._bars.start()
        try:
            with repeating(lines):
                yield advance
        finally:
            self._bars.remove_task(task)
            if not self._bars.tasks and err.is_terminal:
                self._bars.stop()
        if not quiet:
            say(f"done in {time.monotonic() - started:.0f} s: {label}", "dim")
