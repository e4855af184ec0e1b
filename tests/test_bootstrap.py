"""What scripts/bootstrap installs, and how it hands pip's settings to uv."""

import re
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from scripts.install_packages import only, pip_settings, uv_environment

CHECKOUT = Path(__file__).parents[1]
LOCK = (CHECKOUT / "requirements.lock").read_text()
PINS = (CHECKOUT / "scripts/runtime.pins").read_text()


def pins_of(lock):
    return re.findall(r"^\S+==\S+", lock, re.MULTILINE)


def test_the_demos_packages_are_all_that_livesmith_needs():
    pending = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    pending, needed = [*map(Requirement, [*pending, "editables", "hatchling"])], set()
    while pending:
        wanted = pending.pop()
        for extra in ("", *wanted.extras):
            if (key := (canonicalize_name(wanted.name), extra)) not in needed:
                needed.add(key)
                below = map(Requirement, metadata.requires(wanted.name) or ())
                pending += [r for r in below if not r.marker or r.marker.evaluate({"extra": extra})]
    pinned = {pin.partition("==")[0] for pin in pins_of(only(PINS, LOCK))}
    assert {name for name, _ in needed} <= pinned, "run `make lock`"
    assert not pinned & {"mypy", "playwright", "pytest"}


def test_a_part_of_the_lock_keeps_every_hash():
    assert only(" ".join(pins_of(LOCK)), LOCK) == LOCK


@settings(derandomize=True, max_examples=30)
@given(st.lists(st.text(min_size=1), min_size=3, max_size=3), st.permutations(range(3)))
def test_the_environment_overrides_install_which_overrides_global(values, order):
    sections = ("global", "install", ":env:")
    for count in (1, 2, 3):
        rows = [f"{sections[i]}.proxy={values[i]!r}" for i in order if i < count]
        listing = "\n".join([*rows, "download.proxy='other'"])
        assert pip_settings(listing) == {"proxy": values[count - 1]}


def test_uv_gets_pips_index_and_certificate_and_none_of_its_own_settings():
    pips = {
        "index-url": "https://mirror.test/simple",
        "find-links": "\n/a\n/b",
        "cert": "/pip.pem",
        "no-cache-dir": "1",
    }
    given = {"UV_DEFAULT_INDEX": "https://other.test", "REQUESTS_CA_BUNDLE": "/requests.pem"}
    env = uv_environment(pips, given)
    assert (env["UV_INDEX_URL"], env["UV_FIND_LINKS"]) == (pips["index-url"], "/a,/b")
    assert (env["SSL_CERT_FILE"], env["UV_NO_CACHE"], env["UV_NO_CONFIG"]) == ("/pip.pem", "1", "1")
    assert "UV_DEFAULT_INDEX" not in env
    assert uv_environment({}, given)["SSL_CERT_FILE"] == "/requests.pem"


@pytest.mark.parametrize("setting", ["no-index", "no-binary", "keyring-provider"])
def test_a_setting_that_uv_would_miss_leaves_the_work_to_pip(setting):
    assert uv_environment({setting: "1"}, {}) is None
