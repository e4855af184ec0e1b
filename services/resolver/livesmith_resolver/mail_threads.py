"""Picks the patches out of mails: the last version of each series, whole and in order.

A thread also holds earlier versions, cover letters and what its readers suggested. Where it is
not clear what the author would call the patch, it is refused.
"""

import email.utils
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from livesmith_kernel.patch import PatchError
from livesmith_resolver.commit_messages import Message
from livesmith_resolver.mails import Mail
from livesmith_runtime.text import first_few

# Stable's maintainers number a whole release, whose commits have nothing to do with one another.
_STABLE_QUEUE = re.compile(r"\bAUTOSEL\b|^X-stable: review|-stable review patch", re.MULTILINE)
_SAVE = "Save the mails that make up the fix, and no others"


@dataclass
class Selection:
    patches: list[Mail] = field(default_factory=list)
    # What was left out, and why.
    notes: list[str] = field(default_factory=list)
    # Patches that are taken and may not be the fix, or not all of it, each with the reason.
    doubtful: list[tuple[Mail, str]] = field(default_factory=list)


def select(mails: Sequence[Mail]) -> Selection:
    """Raises PatchError. Mails that have nothing to do with one another keep their order."""
    selection = Selection()
    for thread in _threads(_postings(mails)):
        selection.patches += _in_order(_last_version(thread, selection), thread, selection)
    selection.doubtful += [
        (mail, "is a reply that nobody signed off, and its diff may not be meant for applying")
        for mail in selection.patches
        if mail.is_reply and not mail.is_signed_off
    ]
    if len({mail.file for mail in selection.patches}) == len(selection.patches):
        selection.patches.sort(key=mails.index)  # the operator gave the order of the files
    return selection


def _is_cover(mail: Mail) -> bool:
    return mail.part[0] == 0


def _postings(mails: Sequence[Mail]) -> list[Mail]:
    """The patches and cover letters. A reply's diff may mend the patch, or only debug it."""
    diffs = [mail for mail in mails if mail.has_diff and (mail.is_reply or not _is_cover(mail))]
    for mail in diffs:
        alone = [other for other in mails if other.file == mail.file] == [mail]
        if mail.is_reply and not alone and not (diffs == [mail] and mail.is_signed_off):
            raise PatchError(
                f"the reply {mail} has a diff of its own, which may or may not belong to the fix. "
                f"{_SAVE}, each as a file of its own if a reply is one of them"
            )
    return [mail for mail in mails if mail in diffs or (_is_cover(mail) and not mail.is_reply)]


def _threads(postings: Sequence[Mail]) -> Iterator[list[Mail]]:
    """Joined by their headers, by their title, or by being numbered as parts of one series."""
    versions = {mail.version for mail in postings}
    seen: Counter[tuple[int, int, int]] = Counter()
    threads: list[tuple[set[Hashable], list[int]]] = []
    for index, mail in enumerate(postings):
        links: set[Hashable] = set()
        if not mail.is_reply:
            links |= mail.thread
            # Two commits may share a title, and two mails do only as copies of one patch.
            if mail.title and (len(versions) > 1 or (mail.tags and not mail.commit_id)):
                links.add(("title", mail.title))
            seen[mail.version, *mail.part] += 1
            if mail.part[1] > 1:
                links.add((mail.version, mail.part[1], seen[mail.version, *mail.part]))
        joined = [thread for thread in threads if thread[0] & links]
        threads = [thread for thread in threads if not thread[0] & links]
        members = sorted([index, *(member for _, others in joined for member in others)])
        threads.append((links.union(*(others for others, _ in joined)), members))
    for members in sorted(members for _, members in threads):
        yield [postings[index] for index in members]


def _address(mail: Mail) -> str:
    return email.utils.parseaddr(mail.author or "")[1].lower()


def _last_version(thread: Sequence[Mail], selection: Selection) -> list[Mail]:
    version = max(mail.version for mail in thread)
    last = [mail for mail in thread if mail.version == version]
    earlier = [mail for mail in thread if mail.version < version]
    if not earlier:
        return last
    if not {*map(_address, last)} & {*map(_address, earlier)}:
        raise PatchError(f"{last[0]} is by another author than {earlier[0]}. {_SAVE}")
    for mail in (mail for mail in earlier if not _is_cover(mail)):
        if last[0].part[1] == 1 < mail.part[1] and mail.title == last[0].title:
            raise PatchError(f"{last[0]} may replace one part of a series, or all of it. {_SAVE}")
    # Each earlier version was one series, or else the last may not stand for all of it.
    for number in {mail.version for mail in earlier}:
        _one_series([mail for mail in earlier if mail.version == number])
    selection.notes.append(
        f"The mailbox has several versions of the fix. The last, v{version}, is taken: {last[0]}."
    )
    return last


def _one_series(mails: Sequence[Mail]) -> dict[int, Mail]:
    """The patches by their number, with a mail that was sent twice taken once."""
    parts: dict[int, Mail] = {}
    for mail in mails:
        other = mails[0] if mail.part[1] != mails[0].part[1] else parts.get(mail.part[0], mail)
        if other.part != mail.part or (other.changes != mail.changes and not _is_cover(mail)):
            raise PatchError(
                f"{other} and {mail} are in one thread or have one title, but are not numbered as "
                f"parts of one series. {_SAVE}"
            )
        parts.setdefault(mail.part[0], mail)
    return {number: parts[number] for number in sorted(parts) if number}


def _in_order(mails: Sequence[Mail], thread: Sequence[Mail], selection: Selection) -> list[Mail]:
    parts, total = _one_series(mails), mails[0].part[1]
    series = list(parts.values())
    missing = [f"{number}/{total}" for number in range(1, total + 1) if number not in parts]
    if not missing or (series and all(_STABLE_QUEUE.search(mail.message) for mail in series)):
        return series
    # Commits, or mails that were saved one by one, are what somebody picked out on purpose.
    files = Counter(mail.file for mail in thread)
    if len(series) == len(thread) and all(m.commit_id or files[m.file] == 1 for m in series):
        selection.doubtful += [
            (mail, "is one part of a series, and the fix may need the parts that were not given")
            for mail in series
            if not (mail.origin or Message.parse(mail.message).upstream)
        ]
        return series
    raise PatchError(
        f"the series of {mails[0]} lacks {first_few(missing, 5)}. Add what is missing or, if it is "
        "no part of the fix, give the patches that are as files of their own"
    )
