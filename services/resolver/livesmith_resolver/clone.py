"""Reads a local clone of stable: its branches' commits, their patches, and files as they were."""

import itertools
import re
import threading
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import format_datetime
from pathlib import Path

import pygit2
from pygit2.enums import RepositoryOpenFlag, SortMode

from livesmith_kernel.patch import to_text
from livesmith_resolver.commit_messages import Message
from livesmith_resolver.statement import overlap
from livesmith_resolver.versions import Version
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import one_line

MAX_BRANCH_COMMITS = 100_000
# What libgit2 raises for an object that is absent, ambiguous or damaged.
GIT_ERRORS = (pygit2.GitError, KeyError, ValueError, OSError)
_KEY = 8  # the shortest abbreviation that messages use


@dataclass(frozen=True, slots=True)
class Entry:
    id: str
    position: int  # rises with time
    release: Version | None  # None after the branch's last release
    message: Message

    @property
    def ids(self) -> tuple[str, ...]:
        return (self.id, self.message.upstream) if self.message.upstream else (self.id,)


class Branch:
    """The commits of a stable branch since it left mainline."""

    def __init__(self, version: Version, tip: str, newest_first: Iterable[pygit2.Commit]) -> None:
        self.name, self.tip = f"{version.base}.y", tip
        self.entries: list[Entry] = []
        self.releases: dict[Version, str] = {}
        self._known_as: dict[str, list[Entry]] = defaultdict(list)
        self._citing: dict[str, list[Entry]] = defaultdict(list)
        release = None
        for age, commit in enumerate(itertools.islice(newest_first, MAX_BRANCH_COMMITS)):
            message = Message.parse(commit.raw_message.decode(errors="replace"))
            if re.fullmatch(rf"Linux {re.escape(version.base)}(\.\d+)?", message.title):
                release = Version.parse(message.title.removeprefix("Linux ")) or version
                self.releases[release] = str(commit.id)
                if release.is_mainline:
                    break
            self.entries.append(Entry(str(commit.id), -age, release, message))
        self.entries.reverse()
        for entry in self.entries:
            said = entry.message
            for name in {commit[:_KEY] for commit in entry.ids}:
                self._known_as[name].append(entry)
            cited = {commit[:_KEY] for commit in said.fixes + said.reverts + said.needed_by}
            for name in (*cited, *said.cves, said.title):
                self._citing[name].append(entry)

    def known_as(self, commit: str) -> list[Entry]:
        """That commit itself, and its backports."""
        return [e for e in self._known_as.get(commit[:_KEY], ()) if overlap(e.ids, (commit,))]

    def citing(self, entry: Entry) -> list[Entry]:
        """The commits whose messages may refer to this one, oldest first."""
        found = {other for commit in entry.ids for other in self._citing.get(commit[:_KEY], ())}
        return sorted(found, key=lambda other: other.position)

    def mentioning(self, cve_id_or_title: str) -> list[Entry]:
        return self._citing.get(cve_id_or_title, [])


class Clone:
    def __init__(self, path: Path) -> None:
        try:
            self._repository = pygit2.Repository(str(path), RepositoryOpenFlag.NO_SEARCH)
        except GIT_ERRORS as error:
            raise InputError(
                f"{one_line(str(path))} cannot be opened as a git repository: {error}.",
                hint="Give the top folder of a clone of stable, bare or not, that you own.",
            ) from None
        # One libgit2 repository is not for several threads at once.
        self.lock = threading.Lock()
        self._branches: dict[tuple[int, int], Branch] = {}

    def branch(self, version: Version) -> Branch | None:
        """Read again if it has moved since the last time."""
        tip = self._tip(version)
        if tip is None:
            return None
        known = self._branches.get(version.series)
        if known is None or known.tip != str(tip.id):
            walk = self._repository.walk(tip.id, SortMode.NONE)
            walk.simplify_first_parent()
            known = self._branches[version.series] = Branch(version, str(tip.id), walk)
        return known

    def _tip(self, version: Version) -> pygit2.Commit | None:
        """The newest of the branch and its remotes' copies, else its last tag, else HEAD."""
        repository, name = self._repository, f"linux-{version.base}.y"
        names = [f"refs/heads/{name}"]
        names += [f"refs/remotes/{remote}/{name}" for remote in repository.remotes.names()]
        found = [entry for entry in names if entry in repository.references]
        if not found:
            pattern = re.compile(rf"refs/tags/v{re.escape(version.base)}\.(\d+)")
            tags = map(pattern.fullmatch, repository.references)
            found = [tag[0] for tag in sorted(filter(None, tags), key=lambda t: int(t[1]))[-1:]]
        tips = [repository.references[entry].peel(pygit2.Commit) for entry in found]
        if not tips and not repository.head_is_unborn:
            head = repository.head.peel(pygit2.Commit)
            makefile = self.read(str(head.id), "Makefile") or ""
            numbers = re.findall(r"^(?:VERSION|PATCHLEVEL) = (\d+)$", makefile, re.MULTILINE)
            tips = [head] if ".".join(numbers) == version.base else []
        return max(tips, key=lambda commit: commit.commit_time, default=None)

    def _commit(self, commit: str) -> pygit2.Commit | None:
        try:
            found = self._repository.get(commit)
        except ValueError:  # an ambiguous abbreviation, where a damaged object is a GitError
            return None
        return found if isinstance(found, pygit2.Commit) else None

    def commit_named(self, name: str) -> str | None:
        """The full id of a commit, given its id, a tag or a branch."""
        try:
            return str(self._repository.revparse_single(name).peel(pygit2.Commit).id)
        except (KeyError, ValueError):
            return None

    def listing(self, commit: str, folder: str) -> list[str]:
        entry = self._entry(commit, folder)
        inside = entry if isinstance(entry, pygit2.Tree) else ()
        return [f"{folder}/{file.name}" for file in inside if isinstance(file, pygit2.Blob)]

    def message(self, commit: str) -> Message | None:
        found = self._commit(commit)
        return Message.parse(found.raw_message.decode(errors="replace")) if found else None

    def patch(self, commit: str) -> str | None:
        """As `git format-patch` writes it. None for a merge, and where a shallow clone begins."""
        found = self._commit(commit)
        if found is None or len(found.parent_ids) != 1:
            return None
        diff = found.parents[0].tree.diff_to_tree(found.tree)
        diff.find_similar()
        title, _, body = to_text(found.raw_message).partition("\n")
        date = format_datetime(datetime.fromtimestamp(found.author.time, UTC))
        author = f"{to_text(found.author.raw_name)} <{to_text(found.author.raw_email)}>"
        return (
            f"From {found.id} Mon Sep 17 00:00:00 2001\nFrom: {author}\nDate: {date}\n"
            f"Subject: [PATCH] {title}\n\n{body.strip()}\n---\n"
            f" {len(diff)} files changed\n\n"
        ) + "".join(to_text(patch.data) for patch in diff if patch)

    def _entry(self, commit: str, path: str) -> pygit2.Object | None:
        """An object that the tree names and the clone lacks is an error, not an absent file."""
        found = self._commit(commit)
        entry: pygit2.Object | None = found.tree if found else None
        for name in path.split("/"):
            if not isinstance(entry, pygit2.Tree) or name not in entry:
                return None
            entry = entry[name]
        return entry

    def read(self, commit: str, path: str) -> str | None:
        entry = self._entry(commit, path)
        return to_text(entry.data) if isinstance(entry, pygit2.Blob) else None
