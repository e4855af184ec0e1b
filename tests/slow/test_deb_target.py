"""Debian's own packages, given by path, make the very target that its name does."""

import tempfile
from pathlib import Path

import pytest

from livesmith_kernel import target as targets
from livesmith_kernel.distributions.debian import locate
from livesmith_kernel.prepare import packages
from livesmith_kernel.prepare.progress import Silent
from livesmith_runtime.settings import Settings
from tests.support.processes import Livesmith


@pytest.mark.real_debs
async def test_packages_by_path_give_the_fingerprint_that_the_name_does(debian, real_cache):
    settings = Settings()
    wanted = list((await locate(debian.release, settings)).values())
    common = debian.release.replace("cloud-amd64", "common")
    wanted.append(packages.pinned(f"linux-headers-{common}"))
    files = [await packages.download(package, settings, Silent()) for package in wanted]
    # Not under pytest's folders, which are kept: this takes 4 GB.
    with tempfile.TemporaryDirectory(prefix="debs-") as name:
        (cache := Path(name, "cache")).mkdir()
        (cache / "tools").symlink_to(real_cache / "tools")
        with Livesmith(Path(name), cache) as cli:
            pin = cli.json("target", "prepare", "--deb", *files)
            assert (pin["kind"], pin["fingerprint"]) == ("deb", debian.pin.fingerprint)
            assert targets.find(cache, debian.release).units == debian.units
            assert cli.json("target", "prepare", "--deb", *files) == pin
