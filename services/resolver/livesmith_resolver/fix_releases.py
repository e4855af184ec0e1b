"""Tells which release each fix of a kernel CVE's JSON record is in.

The record lists commits in one place and releases in another, both in ascending order. It leaves
out a release that brought the bug and its fix together, and names a release once although it may
have several fixes. So the two lists are paired only where their lengths leave no choice.
"""

from collections.abc import Collection, Mapping

from livesmith_resolver.versions import Version


def pair(
    introducers: Mapping[str, str], releases: Collection[Version], backported: Collection[Version]
) -> dict[str, Version | None]:
    """`introducers` has each fix, in order, with the commit whose bug it fixes.

    `backported` are the releases whose branch got the bug as a backport, and so from a commit of
    its own. All other branches share mainline's.
    """
    fixes, ordered = list(introducers), sorted(releases)
    if len(fixes) == len(ordered):
        return dict(zip(fixes, ordered, strict=True))
    paired: dict[str, Version | None] = dict.fromkeys(fixes)
    if not fixes or not ordered or not ordered[-1].is_mainline:
        return paired
    sharing = [fix for fix in fixes if introducers[fix] == introducers[fixes[-1]]]
    inheriting = [release for release in ordered if release not in backported]
    if len(sharing) == len(inheriting):
        paired.update(zip(sharing, inheriting, strict=True))
    return paired
