"""A fix that uses a local variable which only its own kernel's function has."""

import pytest

from livesmith_kernel.patch import unified_diff
from livesmith_patcher.adapt import adapt
from tests.support.widgets import CODE, SOURCE, added, make_widgets

FIRST = "\twidget_check(w, len);\n"
UPSTREAM = CODE.replace(FIRST, f"\tint err;\n\n{FIRST}")


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return make_widgets(tmp_path_factory.mktemp("widgets"))


def adapted(target, lines):
    return adapt(unified_diff(SOURCE, UPSTREAM, UPSTREAM.replace(FIRST, FIRST + lines)), target)


def test_it_is_declared_as_the_context_shows(target):
    result = adapted(target, "\terr = widget_wake(w, 1);\n\tif (err)\n\t\treturn err;\n")
    assert added(result.patch) == "int err;\nerr = widget_wake(w, 1);\nif (err)\nreturn err;"
    assert not result.doubts


def test_one_whose_value_would_come_from_elsewhere_is_refused(target):
    assert "does not declare err" in adapted(target, "\tif (err)\n\t\treturn err;\n").refusal
