"""Text as people save it, and text that must stay text."""

import contextlib
import os
import re
import stat
import string
from collections.abc import Sequence
from pathlib import Path

from livesmith_runtime.errors import InputError

_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "gb18030", "cp1252"]
# Control characters, bidirectional overrides and the surrogates that stand for undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_ABSOLUTE_PATH = re.compile(r"(?<![\w$./])/(?:[^\s/'\"]+/)+")
_SPECIAL = (stat.S_IFIFO, stat.S_IFCHR, stat.S_IFBLK)
_OF_A_WORD = string.ascii_letters + string.digits + "_"
_PIECE = 2**16


def decode_text(data: bytes) -> str:
    """A file that a person saved, in whichever encoding, with LF line ends."""
    # charset-normalizer 3.5 takes some valid UTF-8 for another encoding, so it is not asked then.
    with contextlib.suppress(UnicodeDecodeError):
        if b"\0" not in data:  # as there is in UTF-16
            return _with_lf(data.decode("utf-8-sig"))
    import charset_normalizer  # slow to load, and seldom needed

    best = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS).best()
    # What is text in none of them, the caller names as binary or reads as far as it can.
    return _with_lf(decode_unicode(data) if best is None else str(best))


def decode_unicode(data: bytes, errors: str = "replace") -> str:
    """UTF-8, or what a byte order mark says. Nothing is guessed, and line ends stay."""
    import webencodings  # every command loads this module, and many decode nothing

    return str(webencodings.decode(data, "utf-8", errors)[0])


def decode_record(data: bytes) -> str:
    """A file that was published as UTF-8, and may have been saved again. With LF line ends."""
    return _with_lf(decode_unicode(data))


def _with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def one_line(text: str, limit: int = 300) -> str:
    """Untrusted text, made safe for a terminal, a table cell or an event."""
    is_tidy = text.isprintable() and "  " not in text
    line = text.strip() if is_tidy else printable(" ".join(text.split()))
    return shortened(line, limit)


def shortened(line: str, limit: int) -> str:
    """Cut between words or tokens, unless one word fills most of the limit."""
    if len(line) <= limit:
        return line
    whole_words = line[:limit].rstrip(_OF_A_WORD)[: limit - 1]
    return (whole_words if len(whole_words) > limit // 2 else line[: limit - 1]) + "…"


def several_lines(text: str) -> str:
    """Untrusted text that keeps its line breaks and its indentation, and is otherwise made safe."""
    lines = _with_lf(text).replace("\t", " ").split("\n")
    return "\n".join(printable(line).rstrip() for line in lines).strip()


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
