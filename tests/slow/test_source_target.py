"""The benchmark's small kernel is compiled once, which takes about ten minutes, and then kept."""

import asyncio

import pytest

from livesmith.demo.fixes import CHECKS
from livesmith_benchmarks.performance.suite import load_suite, small_kernel
from livesmith_kernel.prepare.progress import Silent
from livesmith_runtime.settings import Settings
from tests.slow.test_demo import DEMO
from tests.support.processes import outcomes


@pytest.mark.compiles_a_kernel
def test_a_kernel_compiled_from_source_is_patched_like_any_other(real_cli, debian, demo_fixes):
    target = asyncio.run(small_kernel(load_suite(), debian, Settings(), Silent()))
    assert target.pin.kind == "source"
    assert not list((target.tree / "net").rglob("*.o"))
    real_cli.write("cves.txt", "\n".join(DEMO))
    arguments = ("--kernel-version", target.release, "--fixes", demo_fixes, "--checks", CHECKS)
    summary = real_cli.json("run", "--cves", "cves.txt", *arguments, status=1)
    assert outcomes(summary) == DEMO
    assert summary["cases"][0]["verification_level"] == 4
