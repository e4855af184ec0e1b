import pytest

from livesmith_contracts.codes import Service
from tests.support.watching import MadeUp, Site, crew, make_target


@pytest.fixture
async def site(bus, settings, tmp_path):
    make_target(settings.cache)
    settings = settings.model_copy(update={"ack_seconds": 30})
    builder = MadeUp(Service.BUILDER)
    async with crew(bus, settings, builder):
        yield Site(bus, settings, tmp_path, builder)
