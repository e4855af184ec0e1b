"""Which distribution a name belongs to, and Debian's kernels from a signed mirror on loopback."""

import hashlib
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr

from livesmith_kernel import distributions
from livesmith_kernel.distributions import anolis, debian
from livesmith_runtime.errors import InputError
from tests.support import rpms
from tests.support.web import StandIn, serving

ABI, VERSION = "6.12.999+deb13", "6.12.999-1"


@pytest.mark.parametrize(
    ("release", "distribution"),
    [
        ("6.1.0-47-amd64", debian),
        ("6.1.0-47-rt-amd64", debian),
        ("6.12.122+deb12-cloud-amd64", debian),
        ("6.12.115+deb13.1-rt-amd64", debian),
        ("6.6.102-5.2.an23.x86_64", anolis),
        ("6.12.107+deb13-arm64", None),
        ("6.8.0-45-generic", None),
        ("6.8.12-4-pve", None),
    ],
)
def test_a_release_is_known_by_its_name(release, distribution):
    assert distributions.of_release(release) is distribution


def test_each_gcc_has_one_image_however_its_version_is_told(settings):
    def name(compiler):
        return (found := distributions.compiler_image(compiler, settings)) and found.name

    trixie = name("GCC: (Debian 14.2.0-19) 14.2.0")
    assert trixie == name("gcc (Debian 14.2.0-19) 14.2.0") and "14.2.0-19" in trixie
    assert "12.2.0-14-deb12u1" in name("gcc (Debian 12.2.0-14+deb12u1) 12.2.0")
    assert name("gcc (GCC) 12.3.0 20230508 (Anolis 12.3.0-16)") == settings.builder_image
    assert name("gcc (Debian 10.2.1-6) 10.2.1") is None
    assert name("gcc (Ubuntu 14.2.0-4ubuntu2) 14.2.0") is None


@given(st.text("14.-+~ )(:/=ab\n", max_size=12))
def test_no_compilers_text_makes_an_odd_image_name(settings, text):
    if found := distributions.compiler_image(f"gcc (Debian 14.{text})", settings):
        assert set(found.name.partition(":")[2]) <= set("debian0123456789cf.-_")


def stanza(name, version=VERSION):
    path = f"pool/updates/main/l/linux/{name}_{version}_amd64.deb"
    return (
        f"Package: {name}\nVersion: {version}\nArchitecture: amd64\nFilename: {path}\nSize: 1\n"
        f"SHA256: {'a' * 64}\n\n"
    )


def suite(name, home, packages="", sources=""):
    indexes = {"main/binary-amd64/Packages": packages, "main/source/Sources": sources}
    sums = (
        f" {hashlib.sha256(text.encode()).hexdigest()} {len(text)} {path}\n"
        for path, text in indexes.items()
    )
    head = f"Codename: {name}\nDate: Thu, 01 Jan 2026 00:00:00 UTC\nArchitectures: amd64\n"
    (home / "Release").write_text(f"{head}Components: main\nSHA256:\n{''.join(sums)}")
    signed = rpms.run("gpg", "--clearsign", "-o", "-", home / "Release", GNUPGHOME=str(home))
    files = {path: text.encode() for path, text in indexes.items()} | {"InRelease": signed}
    archive = "debian-security" if "security" in name else "debian"
    return {f"/{archive}/dists/{name}/{path}": content for path, content in files.items()}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Its pages, and the key that they are signed with."""
    rpms.install_tools()
    names = [f"linux-headers-{ABI}-common-rt", "linux-source-6.12"]
    for release in (f"{ABI}-amd64", f"{ABI}-cloud-amd64", f"{ABI}-rt-amd64"):
        names += [f"linux-image-{release}-dbg", f"linux-image-{release}-unsigned"]
        names += [f"linux-headers-{release}"]
    sources = "".join(
        f"Package: linux\nVersion: {version}\nDirectory: pool/updates/main/l/linux\n"
        f"Checksums-Sha256:\n {'b' * 64} 9 linux.orig.tar.xz\n"
        f" {'c' * 64} 7 linux_{version}.debian.tar.xz\n\n"
        for version in ("6.12.1000-1", VERSION)
    )
    home = tmp_path_factory.mktemp("archive") / "gpg"
    with rpms.vendor(home) as (_, key):
        pages = suite("trixie", home, stanza("linux-source-6.12", "6.12.1000-1"))
        pages |= suite("trixie-security", home, "".join(map(stanza, names)), sources)
        return pages, shutil.copy(key, home / "key.asc")


@pytest.fixture
def locate(archive, settings, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with serving(StandIn("mirror")) as server:
        server.pages = archive[0]
        url = SecretStr(f"{server.url}/debian".replace("//", "//ana:hunter2@"))
        here = settings.model_copy(update={"debian_mirror": url})
        yield lambda release: debian.locate(release, here)


@pytest.mark.slow
async def test_another_releases_kernels_are_found_in_lists_of_our_own(locate, archive, monkeypatch):
    def machine():
        folders = (Path("/etc/apt"), Path("/var/lib/apt/lists"))
        return {f for folder in folders for f in folder.glob("**/*") if "127.0.0.1" in f.name}

    monkeypatch.setattr(debian, "KEYRING", archive[1])
    cloud = await locate(f"{ABI}-cloud-amd64")
    assert {part: package.name for part, package in cloud.items()} == {
        "debug": f"linux-image-{ABI}-cloud-amd64-dbg",
        "source": "linux-source-6.12",
        "headers": f"linux-headers-{ABI}-cloud-amd64",
        "image": f"linux-image-{ABI}-cloud-amd64-unsigned",
    }
    rt = await locate(f"{ABI}-rt-amd64")
    assert {package.version for package in (*cloud.values(), *rt.values())} == {VERSION}
    assert rt["rt patches"].path == f"pool/updates/main/l/linux/linux_{VERSION}.debian.tar.xz"
    assert (rt["rt patches"].sha256, rt["rt patches"].size) == ("c" * 64, 7)
    with pytest.raises(InputError, match=r"no matching package linux-image-6\.12\.998"):
        await locate("6.12.998+deb13-amd64")
    assert not machine()


@pytest.mark.slow
async def test_lists_that_debian_did_not_sign_are_not_believed(locate):
    with pytest.raises(InputError, match=r"Its update said: .*not signed") as refused:
        await locate(f"{ABI}-amd64")
    assert "hunter2" not in str(refused.value)


async def test_a_debian_release_that_is_not_supported_is_named(settings):
    with pytest.raises(InputError, match="neither Debian 12's nor 13's"):
        await debian.locate("6.19.999+deb14-amd64", settings)
