"""Reads the results of a search of the mailing lists, which come as a gzipped mboxrd."""

import email.utils
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from livesmith_contracts.resolution import Commit, Source
from livesmith_kernel.patch import PatchError, normalise, parse
from livesmith_resolver.commit_messages import Message
from livesmith_resolver.evidence import Evidence
from livesmith_resolver.fixes import read_fix
from livesmith_resolver.kernel_records import read_announcement
from livesmith_resolver.later_fixes import LaterFix
from livesmith_resolver.mails import header_of, read_mails
from livesmith_resolver.statement import RecordError, Statement, overlap
from livesmith_runtime.text import one_line

_MAX_UNPACKED_BYTES = 32 * 2**20
_MAINTAINERS = ("gregkh@linuxfoundation.org", "gregkh@kernel.org", "sashal@kernel.org")
_CVE_TEAM = (*_MAINTAINERS, "lee@kernel.org")


@dataclass(frozen=True)
class Posting:
    text: str
    commit: Commit


def _mails(data: bytes, senders: tuple[str, ...]) -> list[bytes]:
    """Anyone can post to the lists, so only mail from these senders is looked at."""
    unpacker = zlib.decompressobj(wbits=31)
    try:
        mbox = unpacker.decompress(data, _MAX_UNPACKED_BYTES)
    except zlib.error:
        raise RecordError("it is not a gzipped mailbox") from None
    if not unpacker.eof:
        raise RecordError("its mailbox is cut short, or too large")
    mails = re.split(rb"^From mboxrd@z .*\n", mbox, flags=re.MULTILINE)
    plain = (re.sub(rb"^>(>*From )", rb"\1", mail, flags=re.MULTILINE) for mail in mails)
    return [m for m in plain if email.utils.parseaddr(header_of(m, "From") or "")[1] in senders]


def announcement(cve_id: str, data: bytes) -> tuple[Statement, bytes] | None:
    """The announcement with its mail, or the notice of rejection if there is one."""
    found = []
    for mail in _mails(data, _CVE_TEAM):
        # The others are replies, or other CVEs' announcements that cite this one.
        if re.match(rf"(REJECTED: *)?{cve_id}:", header_of(mail, "Subject") or ""):
            found.append((replace(read_announcement(cve_id, mail), authenticated=False), mail))
    return max(found, key=lambda entry: entry[0].metadata.rejected, default=None)


def later_announcements(cve_id: str, data: bytes) -> list[Evidence] | None:
    """Those of other CVEs."""
    found = []
    for mail in _mails(data, _CVE_TEAM):
        about = re.match(r"(CVE-\d+-\d+):", header_of(mail, "Subject") or "")
        if about and about[1] != cve_id:
            statement = read_announcement(about[1], mail)
            found.append(later := Evidence(statement.metadata))
            later.add(statement, Source(kind="announcement", name=about[1], detail=""))
    return found or None


def follow_ups(ids: Sequence[str], data: bytes) -> list[LaterFix] | None:
    """What stable's maintainers sent out that mends or reverts one of these commits."""
    found = []
    for mail in _mails(data, _MAINTAINERS):
        if sent := re.fullmatch(r"\[PATCH [^]]*\] (.*)", header_of(mail, "Subject") or ""):
            try:
                said = Message.parse("".join(m.message for m in read_mails("", normalise(mail))))
            except PatchError as error:
                raise RecordError(f"a mail cannot be read: {error}") from None
            if overlap((*said.fixes, *said.reverts), ids):
                verb = "reverts" if overlap(said.reverts, ids) else "mends"
                finding = f'A patch on the stable list, "{one_line(sent[1], 100)}", {verb} the fix'
                found.append(LaterFix(finding, (said.upstream,) if said.upstream else ()))
    return found or None


def posting(wanted: Commit, upstreams: list[str], data: bytes) -> Posting | None:
    """The mail in which a stable maintainer sent this backport out for review."""
    series = re.escape((wanted.branch or "").removesuffix(".y"))
    found, diffs = None, set()
    for mail in _mails(data, _MAINTAINERS):
        subject = header_of(mail, "Subject") or ""
        if not re.fullmatch(
            rf"\[PATCH {series} \d+/\d+\] {re.escape(wanted.title or '')}", subject
        ):
            continue
        try:
            fix = read_fix([("the mail", mail)])
        except PatchError as error:
            raise RecordError(str(error).removesuffix(".")) from None
        if len(fix.commits) == 1 and overlap([fix.commits[0].upstream or "?"], upstreams):
            diffs.add(tuple((f.path, h.old, h.new) for f in parse(fix.text) for h in f.hunks))
            message_id = header_of(mail, "Message-ID") or ""
            found = Posting(fix.text, fix.commits[0].model_copy(update={"message_id": message_id}))
    if len(diffs) > 1:
        raise RecordError("the list has several versions of the patch")
    return found
