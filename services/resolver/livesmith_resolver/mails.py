"""Splits a saved patch or mailbox into its mails, and finds the diff that each one proposes."""

import email
import email.errors
import email.parser
import re
from collections.abc import Iterator
from dataclasses import dataclass
from email.header import decode_header, make_header
from email.message import Message
from itertools import pairwise

from livesmith_kernel.patch import PatchError, normalise, to_bytes, to_text
from livesmith_runtime.text import one_line

MAX_MAILS = 1000
MAX_MIME_LEVELS = 50

_DIFF = re.compile(r"^(?:diff --git |\+\+\+ |@@ -\d)", re.MULTILINE)
_HEADERS = re.compile(r"^(From .*\n)?(?:[A-Za-z][\w-]*:.*\n(?:[ \t].*\n)*+)++", re.MULTILINE)
_SEPARATOR = re.compile(r"From \S+ +\w{3} \w{3} +\d+ [\d:]+ (?:[-+]\d{4} )?\d{4}$", re.MULTILINE)
_COMMIT = re.compile(r"From ([0-9a-f]{40}) ")
_CONTAINER = re.compile(r"^content-type:\s*(?:multipart|message)/", re.IGNORECASE | re.MULTILINE)
_SCISSORS = re.compile(r"^(?:# ?)?-[- ]*+(?:>8|8<|>%|%<)[- ]*+(?:[\w<>% -]*-)? ?$", re.MULTILINE)
_SIGNED_OFF = re.compile(r"^Signed-off-by: ", re.MULTILINE)
_DIFFSTAT = re.compile(r"^ \d+ files? changed", re.MULTILINE)
# A line that is no part of a diff, nor one that git, quilt or diff -r writes between two files.
_PROSE = re.compile(
    r"^(?![-+@\\\s]|diff |index |Index: |====|Only in |Binary files |(?:new|deleted) file mode "
    r"|(?:old|new) mode |(?:dis)?similarity index |(?:rename|copy) (?:from|to) ).",
    re.MULTILINE,
)
_REPLY = re.compile(r"(?:\[[^]]*\] *)*+(?:re|aw|sv|回复|答复) ?[:\uff1a]", re.IGNORECASE)
_TAGS = re.compile(r"(?:(?:fwd?: *)?\[[^]]*\] *)*+", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Mail:
    """A mail, a commit as `git format-patch` writes it, or a bare diff, which has no subject."""

    file: str
    # Decoded. A diff that it only shows, as in its message or above scissors, is quoted with "> ".
    text: str
    subject: str = ""
    author: str | None = None
    commit_id: str | None = None
    origin: str | None = None
    # Its own Message-ID, and those of the mails that it answers.
    thread: frozenset[str] = frozenset()
    is_reply: bool = False
    is_html: bool = False

    @property
    def has_diff(self) -> bool:
        return bool(_DIFF.search(self.text))

    @property
    def message(self) -> str:
        return self.text[: _diff_start(self.text)]

    @property
    def changes(self) -> list[str]:
        return re.findall(r"^[-+].*", self.text[_diff_start(self.text) :], re.MULTILINE)

    @property
    def is_signed_off(self) -> bool:
        return bool(_SIGNED_OFF.search(self.message))

    @property
    def tags(self) -> str:
        """Such as "[PATCH net v2 1/3]"."""
        tags = _TAGS.match(self.subject)
        return tags[0] if tags else ""

    @property
    def title(self) -> str:
        return self.subject.removeprefix(self.tags)

    @property
    def version(self) -> int:
        found = re.search(r"(?:\b|PATCH|RFC)v(\d{1,3})(?![\w.])", self.tags, re.IGNORECASE)
        return int(found[1]) if found else 1

    @property
    def part(self) -> tuple[int, int]:
        """Its number and the length of its series. A cover letter is number 0."""
        found = re.search(r"(?<![\w./])(\d{1,4})/(\d{1,4})(?![\w./])", self.tags)
        return (int(found[1]), int(found[2])) if found else (1, 1)

    def __str__(self) -> str:
        author = f" from {one_line(self.author, 60)}" if self.author else ""
        return f'"{one_line(self.subject, 100)}"{author}' if self.subject else "a diff"


def read_mails(file: str, text: str) -> list[Mail]:
    """Raises PatchError for a mail in which it is not clear what the patch is."""
    mails = [mail for n, part in enumerate(_split(text)) for mail in _opened(file, n, part)]
    if len(mails) > MAX_MAILS:
        raise PatchError(f"it holds more than {MAX_MAILS} mails")
    return mails


def read_head(text: str) -> Mail:
    """One commit, which is not searched for further mails."""
    return _mail("", text[: _diff_start(text)], _head(text))


def _diff_start(text: str) -> int:
    return found.start() if (found := _DIFF.search(text)) else len(text)


def _split(text: str) -> list[str]:
    """At each mbox separator, and where saved mails were joined without one."""
    starts, searched, has_diff, attachments_end = [0], 0, False, 0
    for block in _HEADERS.finditer(text):
        at = block.start()
        has_diff = has_diff or bool(_DIFF.search(text, searched, at))
        searched = at
        names = set(re.findall(r"^[\w-]+(?=:)", block[0].lower(), re.MULTILINE))
        is_sent = "message-id" in names and not _COMMIT.match(text, starts[-1])
        begins = _SEPARATOR.match(text, at) or ("subject" in names and (has_diff or is_sent))
        if at >= attachments_end and (begins or not at):
            starts.append(at)
            has_diff = False
            if len(starts) > MAX_MAILS + 1:
                raise PatchError(f"it holds more than {MAX_MAILS} mails")
            if boundary := _head(block[0]).get_boundary():
                attachments_end = text.find(f"\n--{boundary}--", at)
    return [text[start:end] for start, end in pairwise([*starts, len(text)]) if start < end]


def _head(text: str) -> Message:
    block = _HEADERS.match(text)
    return email.parser.BytesHeaderParser().parsebytes(to_bytes(block[0] if block else ""))


def _opened(file: str, number: int, part: str) -> Iterator[Mail]:
    """Each attached patch counts as a mail of its own, in the thread of the one that carries it."""
    head = _head(part)
    encoding = (_header(head, "Content-Transfer-Encoding") or "").lower()
    is_container = head.get_content_maintype() in ("multipart", "message")
    if head.get_content_type() == "text/html":
        part, encoding = part.partition("\n\n")[0] + "\n\n", ""
    if encoding not in ("quoted-printable", "base64") and not is_container:
        yield _mail(file, part, head)
        return
    if len(_CONTAINER.findall(part)) > MAX_MIME_LEVELS:
        raise PatchError(f"it is a mail with more than {MAX_MIME_LEVELS} nested MIME parts")
    bodies = list(dict.fromkeys(_bodies(email.message_from_bytes(to_bytes(part)))))
    diffs = [body for body in bodies if _DIFF.search(body)]
    words = "".join(body for body in bodies if body not in diffs)
    headers, carrier = part.partition("\n\n")[0] + "\n\n", frozenset({f"{file} {number}"})
    for body in diffs or [""]:
        if _header(_head(body), "Subject"):
            yield from (_mail(file, one, _head(one), head, carrier) for one in _split(body))
        else:
            yield _mail(file, headers + words + body, head, thread=carrier)


def _bodies(message: Message) -> Iterator[str]:
    """Without the HTML copy that a mail program adds."""
    for piece in message.walk():
        body = piece.get_payload(decode=True)
        if isinstance(body, bytes) and piece.get_content_type() != "text/html":
            subject = _header(piece, "Subject") if piece is not message else None
            yield (f"Subject: {subject}\n\n" if subject else "") + normalise(body)


def _mail(
    file: str,
    text: str,
    head: Message,
    carrier: Message | None = None,
    thread: frozenset[str] = frozenset(),
) -> Mail:
    subject = _header(head, "Subject") or ""
    author, commit = _header(head, "From"), _COMMIT.match(text)
    commit_id = commit[1] if commit and commit[1].strip("0") else None
    heads = [head] if carrier is None else [head, carrier]
    ids = " ".join(
        str(h.get(name, "")) for h in heads for name in ("Message-ID", "In-Reply-To", "References")
    )
    is_reply = any(_REPLY.match(_header(h, "Subject") or "") for h in heads)
    if subject:
        was_sent = not commit_id and bool(ids.strip() or text.startswith("From ") or head["To"])
        text, below = _cut_at_scissors(_without_quoted_diff(text), subject)
        if own := _header(inner := _head(below.lstrip("\n")), "Subject"):
            subject, author = own, _header(inner, "From") or author
            is_reply = is_reply and "PATCH" not in own
        if was_sent:
            _refuse_second_diff(text, subject)
    return Mail(
        file,
        text,
        subject or _header(head, "Description") or "",  # as in Debian's DEP-3 patch headers
        author,
        commit_id,
        _header(head, "Origin"),
        thread | set(re.findall(r"<[^<>\s]+>", ids)),
        is_reply,
        any(part.get_content_type() == "text/html" for part in heads),
    )


def _quoted(text: str) -> str:
    return re.sub(r"^(?=diff |--- |\+\+\+ |@@ )", "> ", text, flags=re.MULTILINE)


def _without_quoted_diff(text: str) -> str:
    """A diff in the message, above `---` and the diffstat, is a reproducer or an illustration."""
    message, dashes, rest = text.partition("\n---\n")
    has_diffstat = _DIFFSTAT.search(rest, 0, _diff_start(rest))
    return _quoted(message) + dashes + rest if has_diffstat else text


def _cut_at_scissors(text: str, subject: str) -> tuple[str, str]:
    """As `git am --scissors`: the patch is what is below `-- >8 --`. That part is given too."""
    last_diff = max((found.start() for found in _DIFF.finditer(text)), default=0)
    cut = max((found.end() for found in _SCISSORS.finditer(text, 0, last_diff)), default=0)
    above, below = text[:cut], text[cut:]
    if _DIFF.search(above) and (_SIGNED_OFF.search(above) or not _SIGNED_OFF.search(below)):
        raise PatchError(
            f'"{one_line(subject, 100)}" has one diff above its scissors line and another below. '
            "Save the one that is the fix alone"
        )
    return _quoted(above) + below, below if cut else ""


def _refuse_second_diff(text: str, subject: str) -> None:
    prose = _PROSE.search(text, _diff_start(text))
    if prose and _DIFF.search(text, prose.start()):
        raise PatchError(
            f'"{one_line(subject, 100)}" has two diffs with text between them, so one may not be '
            "meant for applying. Save the one that is the fix alone, or take out that text"
        )


def header_of(mail: bytes, name: str) -> str | None:
    return _header(email.parser.BytesHeaderParser().parsebytes(mail.partition(b"\n\n")[0]), name)


def _header(message: Message, name: str) -> str | None:
    raw = next((value for key, value in message.raw_items() if key.lower() == name.lower()), None)
    if raw is None:
        return None
    text = to_text(to_bytes(str(raw)))
    try:
        return one_line(str(make_header(decode_header(text))) if "=?" in text else text)
    except (ValueError, LookupError, email.errors.HeaderParseError):
        return one_line(text)
