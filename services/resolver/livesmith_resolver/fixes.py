"""Reads the operator's own fixes: plain diffs, `git format-patch` output, or mail."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from livesmith_contracts.resolution import Commit, Doubt
from livesmith_kernel.patch import PatchError, parse, read_saved
from livesmith_resolver import commit_messages
from livesmith_resolver.mail_threads import select
from livesmith_resolver.mails import Mail, read_head, read_mails
from livesmith_resolver.statement import overlap
from livesmith_runtime.text import first_few, one_line

Files = Sequence[tuple[str, bytes]]
_HTML_MAIL = "it is an HTML mail, with no diff in plain text. Have the patch sent as an attachment"


class UnusableFix(PatchError):
    def __init__(self, name: str, cause: object) -> None:
        super().__init__(f"{one_line(name)} cannot be used: {cause}.")
        self.name = name


@dataclass(frozen=True)
class Fix:
    text: str
    commits: tuple[Commit, ...]
    caveats: tuple[str, ...]
    doubts: tuple[Doubt, ...]
    # The Origin: line of each file that has one.
    origins: Mapping[str, str]


def read_fix(files: Files, recorded: Sequence[str] = ()) -> Fix:
    """One file, or a series of them. `recorded` are the commits that are known to be the fix."""
    mails: list[Mail] = []
    for name, data in files:
        try:
            found = read_mails(name, read_saved(data))
        except PatchError as error:
            raise UnusableFix(name, error) from None
        # Joined to the rest of a series, a file without a diff would go unnoticed.
        if not any(mail.has_diff or (mail.part[0] == 0 and len(files) > 1) for mail in found):
            is_html = any(mail.is_html for mail in found)
            raise UnusableFix(name, _HTML_MAIL if is_html else "it holds no unified diff")
        mails += found
    try:
        selection = select(mails)
    except PatchError as error:
        raise UnusableFix(first_few([name for name, _ in files], 3), error) from None
    # These may say what the fix omits or covers.
    remarks = [mail for mail in mails if not mail.has_diff and not mail.is_reply]
    doubts = (
        Doubt(summary=f"{mail} {why}.", bars_skip=True)
        for mail, why in selection.doubtful
        if not (mail.commit_id and overlap([mail.commit_id], recorded))
    )
    if not selection.patches:
        raise UnusableFix(files[0][0], "it holds a cover letter, and no patch")
    taken = {*remarks, *selection.patches}
    for name, _ in files:
        _check_diffs(name, mails, taken)
    return Fix(
        "".join(mail.text for mail in (*remarks, *selection.patches)),
        tuple(map(_commit, selection.patches)),
        tuple(selection.notes),
        tuple(doubts),
        {mail.file: mail.origin for mail in reversed(selection.patches) if mail.origin},
    )


def _check_diffs(name: str, mails: Sequence[Mail], taken: set[Mail]) -> None:
    """A file is parsed alone too, so that a fault is given by its line in that file."""
    own = [mail for mail in mails if mail.file == name]
    text = "".join(mail.text if mail in taken else "\n" * mail.text.count("\n") for mail in own)
    try:
        if any(mail.has_diff and mail in taken for mail in own):
            parse(text)
    except PatchError as error:
        raise UnusableFix(name, error) from None


def read_commit(text: str) -> Commit:
    """What the head of one commit says, as `git format-patch` writes it."""
    return _commit(read_head(text))


def _commit(mail: Mail) -> Commit:
    return Commit(
        source="operator",
        commit_id=mail.commit_id,
        title=mail.title or None,
        author=mail.author,
        origin=mail.origin,
        upstream=commit_messages.Message.parse(mail.message).upstream or _id_in(mail.origin),
        reason=f"The operator gave it as {one_line(mail.file)}.",
    )


def _id_in(origin: str | None) -> str | None:
    linked = re.search(r"[/=:]([0-9a-f]{12,40})\b", origin or "")
    return linked[1] if linked else None
