"""Real apt and dnf, enrolled by the real script, against the reporter over TLS."""

import asyncio
import os
import shutil
from datetime import timedelta

import pytest

from livesmith_packages import rpm
from livesmith_packages.host_side import HOST, META
from livesmith_packages.livepatch import deb_name, rpm_name
from livesmith_packages.package import Package
from livesmith_reporter.repositories import apt, writer
from tests.support.scratch_host import NEEDED, ScratchHost, behind_tls
from tests.support.shipping import A, B, revoke
from tests.support.toy import TOY

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.geteuid() != 0, reason="chroot needs root"),
]
DEB, RPM = deb_name(TOY), rpm_name(TOY, "main")
MODULE = f"usr/lib/livesmith/{TOY}/livepatch.ko"
UPDATE = "apt-get update --error-on=any"
DNF = "dnf --assumeyes --refresh --setopt=livesmith.skip_if_unavailable=0"


@pytest.fixture
async def script(repository, command, api, tmp_path):
    async with behind_tls(api.url, tmp_path) as (url, authority):
        yield await command("enroll", "--ring", "canary", "--url", url, "--ca-file", authority)


@pytest.fixture
def host_with(tmp_path):
    yield lambda manager: ScratchHost.make(tmp_path / "root", manager)
    shutil.rmtree(tmp_path / "root", ignore_errors=True)


def flip_a_bit(file):
    """Gives the function that puts it back."""
    data = file.read_bytes()
    file.write_bytes(data[:-20] + bytes([data[-20] ^ 1]) + data[-19:])
    return lambda: file.write_bytes(data)


async def sign_with_another_key(bus, settings, repository, monkeypatch):
    monkeypatch.delenv("LIVESMITH_REPOSITORY_KEY")
    shutil.rmtree(repository)
    await writer.update(bus, settings)


def require_secrets_kept(host, script):
    """Only root's files have a token, and the script hands none to a program."""
    tokens = [word.strip("'") for word in script.replace("=", " ").split() if "lsm_" in word]
    assert len(tokens) == 2
    files = (file for file in (host.root / "etc").rglob("*") if file.is_file())
    holders = [f for f in files if any(token.encode() in f.read_bytes() for token in tokens)]
    assert [file.stat().st_mode & 0o777 for file in holders] == [0o600] * 2


async def test_apt_installs_upgrades_and_removes_and_refuses_what_is_not_ours(
    ship, script, command, host_with, repository, bus, settings, monkeypatch
):
    host = host_with("apt")
    await host("sh", stdin=script[: len(script) - 40], fails=True)
    assert not (host.root / "etc/livesmith").exists()
    assert "This host is in the ring canary" in await host("sh", stdin=script)
    settings_file = host.root / "etc/livesmith/host.conf"
    settings_file.write_text(settings_file.read_text() + "REPLACE_FOREIGN=yes\n")
    written = settings_file.read_text()
    traced = await host("sh -x", stdin=script)
    assert [line for line in traced.splitlines() if "lsm_" in line and "[ -z" not in line] == [
        "+ " + next(line for line in script.splitlines() if "token='" in line).replace("'", "")
    ]
    assert "had another token" not in traced
    assert settings_file.read_text() == written and "RING=canary\n" in written
    require_secrets_kept(host, script)
    assert (await host(f"dpkg-query --show {HOST} {META}")).count("\n") == 2

    async def installed():
        await host(f"{UPDATE} && apt-get install --yes {DEB}")
        return await host(f"dpkg-query --showformat '${{Version}}' --show {DEB}")

    await ship.bundle(A)
    await command("publish", "latest")
    replayed = (repository / "apt/dists/canary/InRelease").read_bytes()
    assert await installed() == "1"
    second = await ship.bundle(A, B)
    await command("publish", "bundle-main-2")
    restore = flip_a_bit(next(repository.glob(f"apt/pool/canary/{DEB}_2_*")))
    assert "Hash Sum mismatch" in await host(f"{UPDATE} && apt-get install -y {DEB}", fails=True)
    restore()
    assert await installed() == "2"
    assert (host.root / MODULE).read_bytes() == await bus.blobs.get(second.case.module.blob)

    (repository / "apt/dists/canary/InRelease").write_bytes(replayed)
    assert f"{DEB} |          2 |" in await host(f"{UPDATE} && apt-cache madison {DEB}")
    await revoke(bus, second)
    await command("publish")
    assert DEB not in await host(f"{UPDATE} && apt-cache madison {DEB}")
    await ship.withdraw(A)
    await command("publish")
    assert await installed() == "3"
    await command("withdraw", B, "--reason", "It leaks.")
    assert await installed() == "4.1" and not (host.root / MODULE).exists()
    await host(f"apt-get purge --yes {HOST}")
    assert not list(host.root.glob("usr/lib/livesmith*"))

    with monkeypatch.context() as long_ago:
        write = apt.write
        long_ago.setattr(apt, "write", lambda *a: write(*a[:5], timedelta(seconds=1), a[6]))
        shutil.rmtree(repository)
        await writer.update(bus, settings)
    await asyncio.sleep(2)
    await host("rm /var/lib/apt/lists/*InRelease")
    assert "is expired" in await host(UPDATE, fails=True)
    await sign_with_another_key(bus, settings, repository, monkeypatch)
    assert "NO_PUBKEY" in await host(UPDATE, fails=True)


async def test_dnf_installs_upgrades_and_removes_and_refuses_what_is_not_ours(
    ship, script, command, host_with, repository, bus, settings, monkeypatch
):
    host, first = host_with("dnf"), await ship.bundle(A)
    needs = [*NEEDED, "findutils", "gawk", "util-linux", "/bin/sh", f"kernel-uname-r = {TOY}"]
    date = first.last.time
    base = Package(
        "base",
        "1",
        "Stands in",
        [],
        "MIT",
        date,
        ["New."],
        {"/boot/kernel": b""},
        False,
        {"Provides": needs},
    )
    await host(f"rpm --install /{(await rpm.build(base, host.root)).name}")
    await host("mkdir /etc/livesmith && echo old >/etc/livesmith/host.token")
    said = await host("sh", stdin=script)
    assert "This host is in the ring canary" in said and "had another token" in said
    require_secrets_kept(host, script)

    async def version():
        return await host(f"rpm --query --queryformat '%{{VERSION}}' {RPM}")

    await command("publish", "latest")
    await host(f"{DNF} install 'livesmith-livepatch({TOY})'")
    assert await version() == "1"
    second = await ship.bundle(A, B)
    await command("publish", "latest")
    assert f"{B} " in await host(f"{DNF} updateinfo list --with-cve")
    restore = flip_a_bit(next(repository.glob(f"dnf/canary/Packages/{RPM}-2-*")))
    assert "checksum doesn't match" in await host(f"{DNF} upgrade", fails=True)
    restore()
    await host(f"{DNF} upgrade --cve {B}")
    assert await version() == "2"
    assert (host.root / MODULE).read_bytes() == await bus.blobs.get(second.case.module.blob)
    await command("withdraw", f"{A},{B}", "--reason", "They leak.")
    await host(f"{DNF} upgrade")
    assert await version() == "3.1" and not (host.root / MODULE).exists()
    await host(f"{DNF} remove {HOST}")
    assert "livesmith" not in await host("rpm --query --all")

    await sign_with_another_key(bus, settings, repository, monkeypatch)
    assert "repomd.xml GPG signature verification error" in await host(
        f"dnf clean all && {DNF} install {META}", fails=True
    )
    unsigned_index = f"{DNF} --setopt=livesmith.repo_gpgcheck=0 install {META}"
    assert "GPG check FAILED" in await host(unsigned_index, fails=True)
