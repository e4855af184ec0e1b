import asyncio
from pathlib import Path

import pytest

from livesmith.demo.fixes import cut_fixes, load_demo
from livesmith_kernel.prepare.progress import Silent
from livesmith_runtime.settings import Settings
from tests.support.recorded_builds import recorded_builds


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def demo_fixes(debian):
    return asyncio.run(cut_fixes(load_demo(), debian, Settings(), Silent()))


@pytest.fixture
def recorded():
    """For a test of the audit, to which it is all one when the compiler ran."""
    with recorded_builds():
        yield
