"""Text as people save it, and text that must stay text."""

import codecs
import os
import re
import stat
from collections.abc import Callable, Sequence
from pathlib import Path

from livesmith_runtime.errors import InputError

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Control characters, bidirectional overrides and the surrogates that stand for undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_ABSOLUTE_PATH = re.compile(r"(?<![\w$./])/(?:[^\s/'\"]+/)+")
_SPECIAL = (stat.S_IFIFO, stat.S_IFCHR, stat.S_IFBLK)
_PIECE = 2**16


def unicode_encoding(data: bytes) -> str | None:
    """The encoding that a byte order mark, or the NULs of unmarked UTF-16, give away."""
    head = data[:4096]
    if head.isascii() and 0 not in head:
        return None
    for mark, encoding in _BOMS:
        if data.startswith(mark):
            return encoding
    odd, even = head[1::2].count(0), head[::2].count(0)
    if max(odd, even) > len(head) // 4 and min(odd, even) < len(head) // 16 + 1:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def decode_text(data: bytes, merit: Callable[[str], int] = lambda reading: 0) -> str:
    """Decode a saved file, with LF line ends.

    What is not Unicode is GB18030 or Windows-1252. The first accepts most of the second too, so
    `merit` says which reading makes more sense.
    """
    marked = unicode_encoding(data)
    try:
        text = data.decode(marked, errors="replace") if marked else data.decode()
    except UnicodeDecodeError:
        # Chinese text mostly has high bytes side by side, and Western text hardly ever does.
        runs = re.findall(rb"[\x80-\xff]+", data)
        chinese = 2 * sum(len(run) > 1 for run in runs) >= len(runs)
        encodings = ("gb18030", "cp1252") if chinese else ("cp1252", "gb18030")
        text = max((data.decode(encoding, errors="replace") for encoding in encodings), key=merit)
    text = text.removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def one_line(text: str, limit: int = 300) -> str:
    """Untrusted text, made safe for a terminal, a table cell or an event."""
    is_tidy = text.isprintable() and "  " not in text
    line = text.strip() if is_tidy else printable(" ".join(text.split()))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def printable(line: str) -> str:
    """An untrusted line of code with its spacing, and a mark for whatever could hide a part."""
    return line if line.isprintable() else _UNPRINTABLE.sub("\ufffd", line)


def without_folders(text: str) -> str:
    """Of each absolute path, only the last part is left."""
    return _ABSOLUTE_PATH.sub("…/", text)


def read_limited(path: Path | str, limit: int, what: str) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            # In pieces: to ask for `limit` bytes at once costs more than reading a small file.
            pieces, size = [], 0
            while size <= limit and (piece := os.read(descriptor, _PIECE)):
                pieces.append(piece)
                size += len(piece)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise InputError(
            f"Cannot read the {what} {_file_name(path)}: {error.strerror}.",
            hint=f"Give the path of a {what} that exists and that you may read.",
        ) from error
    if size > limit:
        raise InputError(
            f"The {what} {_file_name(path)} is larger than the limit of {limit // 2**20} MiB.",
            hint="Check that this is the right file, or split it.",
        )
    return b"".join(pieces)


def read_plain_file(path: Path | str, limit: int, what: str) -> bytes:
    """For a file that was found in a folder. Nobody writes to a pipe that lies there."""
    try:
        is_special = stat.S_IFMT(os.stat(path).st_mode) in _SPECIAL  # noqa: PTH116
    except OSError:  # reading it says why
        is_special = False
    if is_special:
        raise InputError(
            f"The {what} {_file_name(path)} is a named pipe (FIFO) or a device, not a file.",
            hint=f"Save the {what} as a plain file.",
        )
    return read_limited(path, limit, what)


def _file_name(path: Path | str) -> str:
    return one_line(Path(path).name or str(path))


def first_few(names: Sequence[str], most: int) -> str:
    """As in "a, b and 3 more"."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
