import asyncio

import pytest

from livesmith.main import app
from livesmith_reporter.repositories import signing_key
from livesmith_reporter.repositories.settings import RepositorySettings
from livesmith_runtime.process import in_thread
from livesmith_runtime.settings import Settings
from tests.support.api import TOKENS, served
from tests.support.shipping import A, B, C, Shipping, with_real_packages


@pytest.fixture
async def ship(bus, settings, toy):
    shipping = Shipping(bus, settings)
    shipping.run = await shipping.succeed(A, B, C)
    return shipping


@pytest.fixture(scope="session")
def made_key(tmp_path_factory):
    """Made once, as livesmith makes its own."""
    settings = Settings(home=tmp_path_factory.mktemp("key"), nats_url=None)
    asyncio.run(signing_key.make_if_missing(settings, RepositorySettings()))
    return settings.home / "repository.key"


@pytest.fixture
def repository(settings, made_key, monkeypatch, tmp_path):
    """Its folder. Bundles get real packages."""
    monkeypatch.setenv("LIVESMITH_REPOSITORY_KEY", str(made_key))
    with_real_packages(monkeypatch, tmp_path / "packages")
    return settings.home / "repository"


@pytest.fixture
async def api(bus, settings):
    async with served(bus, settings) as server:
        yield server


@pytest.fixture
def command(api, tmp_path, monkeypatch, capsys):
    """The command line, through the server."""
    monkeypatch.setenv("LIVESMITH_HOME", str(tmp_path / "laptop"))
    monkeypatch.setenv("LIVESMITH_SERVER", api.url)

    async def output_of(*arguments, token="admin", status=0):
        monkeypatch.setenv("LIVESMITH_TOKEN", TOKENS[token])
        ended = await in_thread(app, list(map(str, arguments)), standalone_mode=False)
        said = capsys.readouterr()
        assert (ended or 0) == status, said
        return said.out

    return output_of
