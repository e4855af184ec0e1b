"""A workdir with no room. Every write to /dev/full fails as it does on a full disk."""

import os
import tempfile
from pathlib import Path

import pytest

from livesmith.submit import require_writable
from livesmith_contracts.subjects import SHARED_POOL
from livesmith_reporter.follow import Follower
from livesmith_runtime import files
from livesmith_runtime.errors import Fault, InputError
from tests.support.runs import TESTER, submitted

FULL = Path("/dev/full")


def test_it_is_refused_before_a_run_is_submitted(tmp_path, monkeypatch):
    require_writable(tmp_path)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda dir: FULL.open("wb"))
    with pytest.raises(InputError, match=f"workdir {tmp_path} is full: No space left"):
        require_writable(tmp_path)


async def test_one_that_fills_up_is_named_with_the_way_on(bus, settings, tmp_path, monkeypatch):
    run = await submitted(bus)
    monkeypatch.setattr(files, "_open_nameless", lambda *_: os.open(FULL, os.O_WRONLY))
    with pytest.raises(Fault, match=f"workdir {tmp_path} is full") as raised:
        await Follower(bus, settings, SHARED_POOL, TESTER).follow(run, tmp_path)
    assert f"run --resume {run.id}" in raised.value.hint
    assert raised.value.__cause__.filename.startswith(str(tmp_path / run.id))
