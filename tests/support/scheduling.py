"""Which tests go to one xdist worker together, and in which order the workers take them."""

from collections import defaultdict

import pytest


def arrange(items):
    """Longest first, so that the run ends on quick tests and no core waits for another."""
    groups = defaultdict(list)
    for item in items:
        groups[_group_of(item)].append(item)
    for number, group in enumerate(groups.values()):
        for item in group:
            item.add_marker(pytest.mark.xdist_group(str(number)))
    items[:] = [
        item for group in sorted(groups.values(), key=_cost, reverse=True) for item in group
    ]


def _group_of(item):
    """A file stays together, but for tests on a real kernel that share no fixture of the file's."""
    fixtures = (found[-1] for found in item._fixtureinfo.name2fixturedefs.values())
    shares = any(fixture.scope == "module" for fixture in fixtures)
    return item.nodeid if _has_a_kernel(item) and not shares else item.path


def _has_a_kernel(item):
    return not {"debian", "ibt"}.isdisjoint(item.fixturenames)


def _cost(group):
    return (
        any(item.get_closest_marker("takes_minutes") for item in group),
        any(map(_has_a_kernel, group)),
        sum(bool(item.get_closest_marker("slow")) for item in group),
        any("real_cli" in item.fixturenames for item in group),
        len(group),
    )
