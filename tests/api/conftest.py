import pytest

from livesmith.main import app
from livesmith_runtime.process import in_thread
from tests.support.api import TOKENS, served


@pytest.fixture
async def api(bus, settings):
    async with served(bus, settings) as server:
        yield server


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("LIVESMITH_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)

    async def output_of(*arguments, token="", status=0):
        monkeypatch.setenv("LIVESMITH_TOKEN", TOKENS.get(token, token))
        assert (await in_thread(app, list(arguments), standalone_mode=False) or 0) == status
        return capsys.readouterr().out

    return output_of


@pytest.fixture
def locally(cli, nats_url):
    """Like `command`, but in a process of its own that is a client of the test's NATS server."""

    async def output_of(*arguments, status=0):
        done = await in_thread(cli, *arguments, "--nats-url", nats_url, status=status)
        return done.stdout

    return output_of
