"""A records repository, published again one day at a time."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pygit2

from livesmith_runtime.errors import InputError

_RECORD = re.compile(r"cve/(?:published|rejected)/\d{4}/(CVE-\d{4}-\d+)\.(?:dyad|sha1|json|mbox)")


@dataclass(frozen=True)
class Day:
    tree: pygit2.Tree
    time: datetime
    # The CVEs whose files differ from the day before.
    touched: frozenset[str]
    commits: int


def cves_in(old: pygit2.Tree | None, new: pygit2.Tree) -> frozenset[str]:
    """Those whose records differ, or all of them."""
    deltas = (old.diff_to_tree(new) if old else new.diff_to_tree()).deltas
    return frozenset(found[1] for it in deltas if (found := _RECORD.fullmatch(it.new_file.path)))


def read_days(source: pygit2.Repository, revision: str, first: date, count: int) -> list[Day]:
    """The records as they stood before the first day, and after each day that changed one."""
    walker = source.walk(source.revparse_single(revision).peel(pygit2.Commit).id)
    walker.simplify_first_parent()
    commits = list(walker)
    days: list[Day] = []
    last = len(commits)
    for number in range(count + 1):
        end = datetime.combine(first + timedelta(days=number), datetime.min.time(), UTC)
        older = (at for at, commit in enumerate(commits) if commit.commit_time < end.timestamp())
        if (index := next(older, None)) is None:
            raise InputError(f"There is no commit before {first}.", hint="Begin on a later day.")
        tree = commits[index].tree
        if touched := cves_in(days[-1].tree if days else None, tree):
            days.append(Day(tree, end, touched, last - index))
            last = index
    if len(days) < 2:
        raise InputError("No record changed on those days.", hint="Check the revision and the day.")
    return days


class Upstream:
    """What the watch fetches from. It borrows the source's objects, and leaves out its history."""

    def __init__(self, source: pygit2.Repository, path: Path) -> None:
        pygit2.init_repository(path, bare=True, initial_head="master")
        (path / "objects/info/alternates").write_text(f"{Path(source.path) / 'objects'}\n")
        self._repository, self.path = pygit2.Repository(str(path)), path

    def publish(self, day: Day) -> str:
        who = pygit2.Signature("replay", "replay@example.org", int(day.time.timestamp()), 0)
        parents = [] if self._repository.head_is_unborn else [self._repository.head.target]
        return str(self._repository.create_commit("HEAD", who, who, "A day", day.tree.id, parents))
