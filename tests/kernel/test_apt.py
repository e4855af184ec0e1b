"""Fetching packages with their dependencies, from an apt-get that stands in for the real one."""

import os

import pytest

from livesmith_kernel.prepare import apt
from livesmith_runtime.errors import Fault

APT = """#!/bin/sh
case "$*" in
*" broken"* | *" left"*" right"*) echo 'E: You have held broken packages.'; exit 100 ;;
*--print-uris*) words="$*"; for name in libc ${words#*--print-uris}; do
    echo "'http://mirror/' $name.deb 1"
done ;;
esac
"""


@pytest.fixture(autouse=True)
def stand_in(tmp_path, monkeypatch):
    (tmp_path / "apt-get").write_text(APT)
    (tmp_path / "apt-get").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")


async def test_packages_that_conflict_are_all_fetched(settings):
    found = await apt.download_with_dependencies(["any", "left", "right"], settings)
    assert [file.stem for file in found] == ["any", "left", "libc", "right"]


async def test_a_package_that_cannot_be_had_alone_is_a_fault(settings):
    with pytest.raises(Fault, match="held broken packages"):
        await apt.download_with_dependencies(["any", "broken"], settings)
