import asyncio
import os
import re
import subprocess
import sys
import threading

import psutil
import pytest

from livesmith_runtime import process, subprocess_pool
from livesmith_runtime.errors import Fault
from tests.support.processes import wait_until

FAMILY = "sleep 600 & echo $! >grandchild.tmp; mv grandchild.tmp grandchild; wait"


def is_gone(folder):
    try:
        return psutil.Process(int((folder / "grandchild").read_text())).status() == "zombie"
    except psutil.NoSuchProcess:
        return True


async def test_a_deadline_ends_the_whole_family(tmp_path):
    with pytest.raises(Fault, match="did not finish"):
        await process.run(["sh", "-c", FAMILY], cwd=tmp_path, timeout=1)
    wait_until(lambda: is_gone(tmp_path))


def test_no_grandchild_outlives_a_killed_parent(tmp_path):
    code = (
        "import asyncio; from livesmith_runtime import process; "
        f"asyncio.run(process.run(['sh', '-c', {FAMILY!r}], timeout=600))"
    )
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as parent:
        wait_until((tmp_path / "grandchild").exists)
        assert not is_gone(tmp_path)
        parent.kill()
    wait_until(lambda: is_gone(tmp_path))


async def test_a_child_sees_none_of_our_secrets(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "hunter2")
    seen = (await process.run(["env"], timeout=30)).text
    assert "LC_ALL=C" in seen and "hunter2" not in seen


async def test_a_missing_program_is_named():
    with pytest.raises(Fault, match="Cannot run no-such-program"):
        await process.run(["no-such-program"], timeout=30)


async def test_an_iterator_that_runs_out_in_a_thread_is_an_error_and_not_a_hang():
    with pytest.raises(RuntimeError):
        await asyncio.wait_for(process.in_thread(next, iter(())), 30)


async def test_cancelling_stops_a_thread():
    started, stopped = threading.Event(), threading.Event()

    def endless():
        try:
            while True:
                started.set()
        finally:
            stopped.set()

    task = asyncio.create_task(process.in_thread(endless))
    await process.in_thread(started.wait)
    task.cancel()
    assert await process.in_thread(stopped.wait, 60)


async def test_a_subprocess_is_used_again_and_its_errors_come_back_as_themselves():
    first = await subprocess_pool.call(os.getpid)
    with pytest.raises(Fault, match="status 3") as raised:
        await subprocess_pool.call(process.checked, ["tool"], process.Completed(3, b"its log"))
    assert (raised.value.code, raised.value.log) == ("target_broken", "its log")
    assert await subprocess_pool.call(os.getpid) == first != os.getpid()


async def test_cancelling_kills_a_subprocess_that_is_stuck_in_c():
    pid = await subprocess_pool.call(os.getpid)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(subprocess_pool.call(re.fullmatch, "(a+)+b", "a" * 99), 0.2)
    assert not psutil.pid_exists(pid)
    assert await subprocess_pool.call(len, "next") == 4


async def test_a_subprocess_that_dies_is_a_passing_fault():
    with pytest.raises(Fault, match="died") as raised:
        await subprocess_pool.call(os._exit, 1)
    assert raised.value.retryable
