import pytest

from tests.support.fake_host import FakeHost


@pytest.fixture
def host(tmp_path):
    return FakeHost(tmp_path / "host")
