"""Checking in, with the real curl."""

import shutil

import pytest

from livesmith_kernel.prepare.host import install_system_packages
from livesmith_kernel.prepare.progress import Silent
from tests.support.host_server import TOKEN, host_server
from tests.support.keys import make_key
from tests.support.packages import livepatch


@pytest.fixture(autouse=True)
def _enrolled(host):
    install_system_packages(Silent(), {"curl": "curl"})
    host.write("etc/livesmith/host.token", f"\ufeff{TOKEN}\r\n")
    host.program("curl", f'env >"$root/environment"; exec {shutil.which("curl")} "$@"')


def test_the_status_goes_over_https_with_the_token_in_no_argument(host, tmp_path):
    key, certificate = make_key(tmp_path, "127.0.0.1")
    with host_server(tmp_path, (key, certificate)) as server:
        host.configure(SERVER=f"{server.url}/")
        untrusted = host.run("check-in")
        assert untrusted.returncode == 1 and "CA_FILE" in untrusted.stderr
        assert not server.reports
        host.configure(CA_FILE=certificate)
        assert host.run("check-in").returncode == 0
        assert server.reports == [host.report()]
    assert TOKEN not in "".join(host.calls("curl")) + (host.root / "environment").read_text()


def test_a_refused_token_is_named_and_not_shown(host, tmp_path):
    with host_server(tmp_path) as server:
        host.configure(SERVER=server.url)
        host.write("etc/livesmith/host.token", "stale-secret\n")
        done = host.run("check-in")
    assert done.returncode == 1
    assert "refused the token" in done.stderr and "stale-secret" not in done.stderr


@pytest.mark.parametrize(
    "server",
    [
        "http://fleet.invalid",
        "fleet.invalid",
        "http://127.0.0.1.invalid",
        "http://localhost.invalid",
        "http://127.0.0.1:80@fleet.invalid",
    ],
)
def test_plain_http_goes_only_to_loopback(host, server):
    host.program("curl", "")
    host.configure(SERVER=server)
    assert "must begin with https://" in host.run("check-in").stderr
    assert not host.calls("curl")


def test_a_change_starts_a_check_in(host):
    host.configure(SERVER="https://127.0.0.1:1")
    host.install(livepatch(1, {"CVE-2026-0001": ["f"]}))
    assert host.calls("systemctl") == ["restart --no-block livesmith-host-check-in.service"]
