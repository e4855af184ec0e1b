"""Reads unified diffs strictly, and writes them.

Source text is decoded with `surrogateescape`, so that any bytes survive the round trip.
"""

import bisect
import difflib
import gzip
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from unidiff import patch as unidiff
from unidiff.errors import UnidiffParseError

from livesmith_runtime.text import decode_unicode, one_line

MAX_PATCH_BYTES = 8 * 2**20
MAX_FILES = 500
NO_NEWLINE = "\\ No newline at end of file\n"
_SAFE_PATH = re.compile(r"[A-Za-z0-9_.][A-Za-z0-9_.,+=@-]*(/[A-Za-z0-9_.][A-Za-z0-9_.,+=@-]*)*")
# A path that starts with one of these has no a/ or b/ to strip, as from `git diff --no-prefix`.
_TOP_FOLDER = re.compile(
    "(Documentation|arch|block|certs|crypto|drivers|fs|include|init|io_uring|ipc|kernel|lib|mm|net"
    "|samples|scripts|security|sound|tools|virt)/"
)
_HUNK_HEADER = re.compile(r"@@ -\d+(,\d+)? \+\d+(,\d+)? @@")
# The head and message of a commit from `git format-patch`, known by the diffstat that follows.
_MESSAGE = re.compile(
    r"^From [0-9a-f]{40} .*\n(?:.+\n)++(?:(?!---$|Subject: |From [0-9a-f]{40} ).*\n)*+"
    r"(?=---\n(?: \S.*\|.*\n)*+ \d+ files? changed)",
    re.MULTILINE,
)
_DIFFSTAT = re.compile(
    r"^ \d+ files? changed(?:, (\d{1,9}) insertions?\(\+\))?(?:, (\d{1,9}) deletion)?", re.MULTILINE
)
_BODY_LINE = re.compile(r"[-+ ]")
# What may follow a hunk although it starts like a line of one.
_NOT_BODY = re.compile(r"--- |-- ?$|---$|\s*$")
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_COLOURED_DIFF = re.compile(rf"^(?:{_COLOUR.pattern})++(?:diff |\+\+\+ |@@ -)", re.MULTILINE)
_MARKUP = re.compile(r"\s*<(?:[!?]|(?:html|head|body|meta|pre|div|table)\b)", re.IGNORECASE)
_NOT_TEXT = {
    b"\xfd7zXZ": "compressed with xz",
    b"BZh": "compressed with bzip2",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"PK\3\4": "a ZIP archive or an office document",
    b"%PDF-": "a PDF document",
    b"{\\rtf": "an RTF document",
}


class PatchError(Exception):
    """A patch that cannot be trusted to mean what its author meant."""


@dataclass(frozen=True)
class Hunk:
    old_start: int  # 0-based index of the first old line
    new_start: int
    label: str
    old: tuple[str, ...]
    new: tuple[str, ...]
    leading: int  # lines of context before the first change


@dataclass(frozen=True)
class FilePatch:
    old_path: str | None  # None for a new file
    new_path: str | None  # None for a deleted one
    hunks: tuple[Hunk, ...]
    # A binary file or a symbolic link, whose change the hunks do not describe.
    opaque: bool = False
    # Rises with each commit of a series. Diffs without a Subject: between them share it.
    commit: int = field(default=0, compare=False)

    @property
    def path(self) -> str:
        path = self.old_path or self.new_path
        assert path is not None
        return path


def to_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def split_lines(text: str) -> list[str]:
    """At LF alone. str.splitlines also splits at the form feeds that kernel sources hold."""
    return io.StringIO(text, newline="\n").readlines()


def read_saved(data: bytes) -> str:
    """The text of a file that is meant to be a patch. Raises PatchError if it is something else."""
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_PATCH_BYTES + 1)
        except (OSError, EOFError, zlib.error):
            raise PatchError("it is gzipped, and is damaged or cut short") from None
        if len(data) > MAX_PATCH_BYTES:
            raise PatchError(f"it unpacks to more than the limit of {MAX_PATCH_BYTES // 2**20} MiB")
    if kind := next((kind for magic, kind in _NOT_TEXT.items() if data.startswith(magic)), None):
        raise PatchError(f"it is {kind}. Give the patch as plain or gzipped text")
    if data[257:262] == b"ustar":
        raise PatchError("it is a tar archive. Unpack it, and give the folder")
    text = normalise(data)
    if _MARKUP.match(text):
        raise PatchError('it is a web page (HTML). Save what its "raw" or "patch" link gives')
    return text


def normalise(data: bytes) -> str:
    """Undo what saving did to a patch: a BOM, UTF-16, colour codes, CRLF, a lost final newline."""
    try:
        text = decode_unicode(data, "surrogateescape")  # every byte of the source must survive
    except UnicodeDecodeError:  # damaged UTF-16, whose bytes cannot be escaped
        text = decode_unicode(data)
    if _COLOURED_DIFF.search(text):
        text = _COLOUR.sub("", text)
    # Only where the diff's own headers have CRLF. Elsewhere a CR belongs to the source.
    if re.search(r"^\+\+\+ .*\r$", text, re.MULTILINE):
        text = text.replace("\r\n", "\n")
    return text if text.endswith("\n") or not text else text + "\n"


def parse(text: str) -> list[FilePatch]:
    """The changes of a patch or a series, in order. A file may come up more than once."""
    lines = split_lines(_MESSAGE.sub(_without_quoted_diff, text))
    position = 0

    def counted() -> Iterator[str]:
        nonlocal position
        for line in lines:
            position += 1
            yield line

    try:
        files = unidiff.PatchSet(counted())
    except (UnidiffParseError, ValueError) as error:
        raise PatchError(f"line {position}: {one_line(str(error), 120)}") from None
    if not files and "\0" in text:
        raise PatchError("it is binary, UTF-32, or UTF-16 without a BOM. Save it as UTF-8")
    if not files:
        raise PatchError("it holds no unified diff")
    if len(files) > MAX_FILES:
        raise PatchError(f"it changes {len(files)} files, and the limit is {MAX_FILES}")
    _refuse_dropped_lines(files, lines)
    _refuse_lost_end(files, text, len(lines))
    subjects = [number for number, line in enumerate(lines, 1) if line.startswith("Subject: ")]
    return [_file_patch(file, bisect.bisect(subjects, file.diff_line_no or 0)) for file in files]


def _without_quoted_diff(message: re.Match[str]) -> str:
    """A commit's message may quote a diff, as a reproducer. That is no part of the commit."""
    return re.sub(r"^(?:diff |--- |\+\+\+ |@@ ).*", "", message[0], flags=re.MULTILINE)


def _refuse_dropped_lines(files: unidiff.PatchSet, lines: list[str]) -> None:
    """unidiff passes over lines beyond a hunk's counts, and over hunks with a damaged header."""
    used: set[int] = set()
    for file in files:
        for hunk in file:
            numbers = [line.diff_line_no for line in hunk if line.diff_line_no]
            used.update(numbers)
            index = max(numbers, default=len(lines))
            while index < len(lines) and (lines[index][0] == "\\" or not lines[index].strip()):
                index += 1
            following = lines[index] if index < len(lines) else ""
            if _BODY_LINE.match(following) and not _NOT_BODY.match(following):
                raise PatchError(f"line {index + 1}: the hunk is longer than its @@ line says")
    first = min(used, default=len(lines)) - 1
    for number, line in enumerate(lines, 1):
        damaged = line.startswith("@@ -") and not _HUNK_HEADER.match(line)
        if damaged and number >= first and number not in used:
            raise PatchError(f"line {number}: the @@ line is damaged")


def _refuse_lost_end(files: unidiff.PatchSet, text: str, last_line: int) -> None:
    """A commit that breaks off between two hunks is a valid diff. Only its diffstat tells."""
    ends = [message.end() for message in _MESSAGE.finditer(text)]
    stat = _DIFFSTAT.search(text, ends[-1]) if ends else None
    if stat is None or "\n-- \n" in text[stat.end() :]:  # git's signature marks the end
        return
    line = text.count("\n", 0, stat.start()) + 1
    found = sum(file.added + file.removed for file in files if (file.diff_line_no or 0) > line)
    if found < (stated := int(stat[1] or 0) + int(stat[2] or 0)):
        raise PatchError(
            f"line {last_line}: it ends after {found} changed lines, and the diffstat on line "
            f"{line} counts {stated}. If you trimmed it on purpose, take out the diffstat"
        )


def _file_patch(file: unidiff.PatchedFile, commit: int) -> FilePatch:
    old, new = (_path(name, file.diff_line_no) for name in (file.source_file, file.target_file))
    info = "".join(file.patch_info or ())
    moved = bool(re.search(r"^(rename|copy) from ", info, re.MULTILINE))
    if old is None and new is None:
        raise PatchError(f"line {file.diff_line_no}: the diff names no file")
    if old and new and not moved:
        old = new  # as in `diff -u file.c.orig file.c`
    hunks = tuple(_hunk(hunk) for hunk in file)
    opaque = file.is_binary_file or "120000" in (file.source_mode, file.target_mode)
    if not (hunks or opaque or moved or None in (old, new) or "\nnew mode " in info):
        raise PatchError(f"line {file.diff_line_no}: the diff of {new} has no hunk")
    return FilePatch(old, new, hunks, opaque, commit)


def _path(name: str, line: int | None) -> str | None:
    if name == "/dev/null":
        return None
    path = name if _TOP_FOLDER.match(name) else name.partition("/")[2]
    if not _SAFE_PATH.fullmatch(path) or {".", ".."} & set(path.split("/")) or name[0] == "/":
        raise PatchError(
            f"line {line}: {one_line(name, 120)} is not a path inside the kernel tree, of the "
            "form a/dir/file.c"
        )
    return path


def _hunk(hunk: unidiff.Hunk) -> Hunk:
    rows: list[tuple[str, str]] = []
    for line in hunk:
        if line.line_type == "\\" and rows:
            rows[-1] = (rows[-1][0], rows[-1][1].removesuffix("\n"))
        elif line.diff_line_no is not None:
            rows.append((line.line_type, line.value))
    marks = "".join(mark for mark, _ in rows)
    return Hunk(
        old_start=max(hunk.source_start - bool(hunk.source_length), 0),
        new_start=max(hunk.target_start - bool(hunk.target_length), 0),
        label=hunk.section_header.strip(),
        old=tuple(value for mark, value in rows if mark != "+"),
        new=tuple(value for mark, value in rows if mark != "-"),
        leading=len(marks) - len(marks.lstrip(" ")),
    )


def label_at(lines: Sequence[str], index: int) -> str:
    """What diff puts after the @@ of a hunk that starts here: the last unindented line above."""
    for above in range(min(index, len(lines)) - 1, -1, -1):
        if re.match(r"[A-Za-z_$]", lines[above]) and not re.match(r"\w+:\s*($|/)", lines[above]):
            return lines[above].strip()
    return ""


def hunk_diff(path: str, hunk: Hunk) -> str:
    """One hunk as a diff of its own, with all of its context."""
    rows = []
    matcher = difflib.SequenceMatcher(None, hunk.old, hunk.new, autojunk=False)
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        rows += [(" " if tag == "equal" else "-") + line for line in hunk.old[old_start:old_end]]
        rows += [f"+{line}" for line in hunk.new[new_start:new_end] if tag != "equal"]
    old, new = (
        f"{start + bool(side)},{len(side)}"
        for start, side in ((hunk.old_start, hunk.old), (hunk.new_start, hunk.new))
    )
    body = "".join(row if row.endswith("\n") else f"{row}\n{NO_NEWLINE}" for row in rows)
    return (
        f"--- a/{path}\n+++ b/{path}\n" + f"@@ -{old} +{new} @@ {hunk.label}".rstrip() + f"\n{body}"
    )


def unified_diff(path: str, before: str | None, after: str | None) -> str:
    """A diff that applies at exactly the lines that it states."""
    old, new = split_lines(before or ""), split_lines(after or "")
    body = []
    for line in list(difflib.unified_diff(old, new))[2:]:
        if line.startswith("@@"):
            start = int(re.split(r"[-, ]+", line)[1])
            line = f"{line.rstrip()} {label_at(old, start - 1)[:80]}".rstrip() + "\n"
        body.append(line if line.endswith("\n") else f"{line}\n{NO_NEWLINE}")
    if not body:
        return ""
    source = "/dev/null" if before is None else f"a/{path}"
    target = "/dev/null" if after is None else f"b/{path}"
    return f"--- {source}\n+++ {target}\n{''.join(body)}"
