import gc
import os

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from livesmith_kernel import target as targets
from livesmith_kernel.tools import Tools
from livesmith_runtime import confinement
from livesmith_runtime.bus import connect
from livesmith_runtime.settings import Settings
from tests.support import podman, scheduling
from tests.support.model import ModelStandIn
from tests.support.processes import Livesmith, nats_server
from tests.support.toy import make_toy_target
from tests.support.web import serving

DEBIAN = "6.1.0-47-cloud-amd64"
GENERIC = "6.1.0-47-amd64"
WITH_IBT = "6.12.122+deb12-cloud-amd64"
_NOT_INHERITED = (
    "LIVESMITH_MODEL_",
    "LIVESMITH_API_",
    "LIVESMITH_SERVER",
    "LIVESMITH_TOKEN",
    "LIVESMITH_NOTIFY_",
)
# Measuring the whole library takes minutes, so a test names the workloads that it wants.
os.environ["LIVESMITH_WORKLOADS"] = "none"

hypothesis_settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)
hypothesis_settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported and collected lives to the end, so the garbage collector can skip it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        scheduling.arrange(items)


@pytest.fixture(autouse=True)
def _no_web_sources(monkeypatch):
    """A test that wants them points every source at a stand-in, and then turns this off."""
    monkeypatch.setenv("LIVESMITH_OFFLINE", "1")
    for name in [name for name in os.environ if name.startswith(_NOT_INHERITED)]:
        monkeypatch.delenv(name)


@pytest.fixture
def no_certificates(monkeypatch, tmp_path):
    """Stand-ins speak plain HTTP, and each new client would spend 30 ms on reading the CAs."""
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))


@pytest.fixture
def model(no_certificates):
    with serving(ModelStandIn()) as server:
        yield server


@pytest.fixture(params=[confinement.BUBBLEWRAP, confinement.LANDLOCK])
def confined_by(request, monkeypatch):
    if reason := confinement.why_not(request.param):
        pytest.skip(f"{request.param} does not work here: {reason}")
    monkeypatch.setattr(confinement, "method", lambda: request.param)
    return request.param


def _lacking(what, remedy):
    message = f"{what} is missing; `{remedy}` sets it up"
    (pytest.fail if os.environ.get("CI") else pytest.skip)(message)


@pytest.fixture(scope="session")
def real_cache():
    cache = Settings().cache
    if not Tools(cache).nats_server.exists():
        _lacking("nats-server", "make quick")
    return cache


@pytest.fixture(scope="session")
def debian(real_cache):
    return targets.find(real_cache, DEBIAN) or _lacking(f"the target {DEBIAN}", "make test")


@pytest.fixture(scope="session")
def generic(real_cache):
    return targets.find(real_cache, GENERIC) or _lacking(f"the target {GENERIC}", "make test-hosts")


@pytest.fixture(scope="session")
def ibt(real_cache):
    return targets.find(real_cache, WITH_IBT) or _lacking(f"the target {WITH_IBT}", "make test")


@pytest.fixture(scope="session")
def containers(real_cache):
    if reason := podman.why_not():
        pytest.skip(reason)


@pytest.fixture
def toy(tmp_path):
    """A few source files in a target's layout: enough to analyse, and not to build."""
    return make_toy_target(tmp_path / "cache")


@pytest.fixture
def settings(tmp_path):
    return Settings(
        home=tmp_path / "home",
        cache=tmp_path / "cache",
        nats_url=None,
        ack_seconds=1,
        sweep_seconds=0.3,
    )


@pytest.fixture
def nats_url(real_cache, tmp_path):
    with nats_server(Tools(real_cache).nats_server, tmp_path / "nats") as url:
        yield url


@pytest.fixture
async def bus(nats_url):
    async with connect(nats_url) as connected:
        yield connected


@pytest.fixture
def cli(tmp_path, toy, real_cache):
    """The command line, with a home of its own and only the toy target."""
    (tmp_path / "cache/tools").symlink_to(real_cache / "tools")
    with Livesmith(tmp_path, tmp_path / "cache") as livesmith:
        yield livesmith


@pytest.fixture
def real_cli(tmp_path, debian, real_cache):
    """The command line, with a home of its own and the Debian target."""
    with Livesmith(tmp_path, real_cache) as livesmith:
        yield livesmith
