import asyncio
from pathlib import Path

import pytest

from livesmith.demo.fixes import cut_fixes, load_demo
from livesmith_kernel.prepare.progress import Silent
from livesmith_runtime.settings import Settings


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def demo_fixes(debian):
    return asyncio.run(cut_fixes(load_demo(), debian, Settings(), Silent()))
