"""The folder follows from the log, whoever writes it, and only its readers can read it."""

import asyncio
import gzip
import hashlib
import re
import shutil
import time

import pytest
from pydantic import SecretStr

from livesmith_cases import releasing, withdrawal
from livesmith_cases.runs import Run, run_ids
from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.rings import RingRule
from livesmith_reporter.repositories import dnf, signing_key, writer
from livesmith_reporter.repositories.service import RepositoryService
from livesmith_reporter.repositories.settings import RepositorySettings
from livesmith_runtime.errors import Fault, InputError
from tests.support.api import TOKENS, bearer
from tests.support.ledger import carried_on
from tests.support.runs import TESTER, running
from tests.support.shipping import A, B, revoke

pytestmark = pytest.mark.slow


@pytest.fixture
async def one_ring(bus):
    await releasing.define_rings(bus, TESTER, [RingRule(name="canary")])


def offered(root):
    """The kernel packages' versions, as a client finds them by following the signed indexes."""
    suite = root / "apt/dists/canary"
    index = re.search(r" (\w{64}) +\d+ \S+/Packages\n", (suite / "InRelease").read_text())[1]
    packages = (suite / "main/binary-amd64/by-hash/SHA256" / index).read_text()
    for name, checksum in re.findall(r"Filename: (\S+)\nSize: \d+\nSHA256: (\w+)", packages):
        assert hashlib.sha256((root / "apt" / name).read_bytes()).hexdigest() == checksum
    ring = root / "dnf/canary"
    index = re.search(r"repodata/\w+-primary.xml.gz", (ring / "repodata/repomd.xml").read_text())[0]
    rpms = re.findall(
        r'href="(Packages/\S+)"', gzip.decompress((ring / index).read_bytes()).decode()
    )
    assert len(rpms) >= 2 and all((ring / name).exists() for name in rpms)
    return re.findall(r"toy_([\d.]+)_amd64", packages), re.findall(r"toy-([\d.]+)-1", str(rpms))


def packages(root):
    found = (*root.rglob("*.deb"), *root.rglob("*.rpm"))
    return {path.relative_to(root): path.read_bytes() for path in found}


async def until(condition):
    async with asyncio.timeout(120):
        while not await condition():
            await asyncio.sleep(0.1)


async def test_it_comes_back_with_the_same_packages_and_one_of_many_writers_does_the_work(
    ship, one_ring, repository, bus, settings, monkeypatch
):
    await ship.bundle(A, to=["canary"])
    await ship.bundle(A, B, to=["canary"])
    written = await asyncio.gather(*(writer.update(bus, settings) for _ in range(3)))
    assert sorted(each.written for each in written) == [(), (), ("canary",)]
    before = packages(repository)
    assert offered(repository) == (["2"], ["2"]) and len(before) == 8
    shutil.rmtree(repository)
    await writer.update(bus, settings)
    assert packages(repository) == before
    (repository / min(before)).unlink()
    await writer.update(bus, settings)
    assert packages(repository) == before
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 25 * 3600)
    assert (await writer.update(bus, settings)).written == ("canary",)
    await releasing.define_rings(bus, TESTER, [RingRule(name="edge")])
    assert (await writer.update(bus, settings)).written == ("edge",)
    await releasing.define_rings(bus, TESTER, [RingRule(name="canary")])
    await writer.update(bus, settings)
    assert not list(repository.rglob("edge*"))


async def test_a_writer_that_dies_leaves_a_whole_repository(
    ship, one_ring, repository, bus, settings, monkeypatch
):
    await ship.bundle(A, to=["canary"])
    await writer.update(bus, settings)
    await ship.bundle(A, B, to=["canary"])
    replace, seen = type(repository).replace, []

    def watched(path, target):
        moved = replace(path, target)
        seen.append(offered(repository))
        return moved

    with monkeypatch.context() as dying:
        dying.setattr(type(repository), "replace", watched)
        dying.setattr(dnf, "_switch", None)
        with pytest.raises(TypeError):
            await writer.update(bus, settings)
    assert (seen[0], seen[-1]) == ((["1"], ["1"]), (["2"], ["1"]))
    await writer.update(bus, settings)
    assert offered(repository) == (["2"], ["2"])


async def test_the_reporter_holds_back_what_is_paused_withdrawn_or_revoked(
    ship, one_ring, repository, bus, settings
):
    async def has(*versions):
        async def is_so():
            names = {path.name.split("_")[1] for path in repository.rglob("*toy_*.deb")}
            is_written = (repository / "dnf/canary/repodata").exists()
            return is_written and (names, *offered(repository)) == (
                set(versions),
                *[[*versions]] * 2,
            )

        await until(is_so)

    async with running(RepositoryService(bus, settings).serve()):
        await ship.bundle(A, B, to=["canary"])
        await has("1")
        await releasing.pause(bus, TESTER, "canary", "Crashes.")
        await has()
        await releasing.resume(bus, TESTER, "canary", "Fine.")
        await has("1")
        await withdrawal.withdraw(bus, TESTER, [A], "It leaks.")
        await has()
        await releasing.pause(bus, TESTER, "canary", "Crashes.")
        run = await carried_on(bus, settings, await Run.load(bus, (await run_ids(bus))[-1]))
        await has("2")
        await revoke(bus, run.members[0].history)
        await has()


async def test_a_key_is_made_once_and_never_in_a_cluster(bus, one_ring, settings, monkeypatch):
    assert await writer.update_if_kept_here(bus, settings) is None
    clustered = settings.model_copy(update={"nats_url": SecretStr("nats://127.0.0.1:1")})
    with pytest.raises(
        InputError, match="In a cluster the repositories' signing key must be given"
    ):
        await writer.update(bus, clustered)
    monkeypatch.setenv("LIVESMITH_REPOSITORY_FORMATS", "apt")
    position = await bus.log.position()
    first, second = await asyncio.gather(*(writer.update(bus, settings) for _ in "12"))
    key = settings.home / "repository.key"
    assert first.key_fingerprint == second.key_fingerprint and await bus.log.position() == position
    assert key.stat().st_mode & 0o777 == 0o600 and not (settings.home / "repository/dnf").exists()
    files = [file for file in settings.home.rglob("*") if file.is_file()]
    assert [file for file in files if b"PRIVATE KEY" in file.read_bytes()] == [key]
    key.unlink()
    with pytest.raises(InputError, match=f"signed with the key {first.key_fingerprint}"):
        await writer.update(bus, settings)


async def test_the_operators_key_may_have_a_passphrase(bus, one_ring, settings, monkeypatch):
    given = RepositorySettings(repository_key_password="two words")
    await signing_key.make_if_missing(settings, given)
    key = given.key_file(settings).rename(settings.home / "mine.asc")
    key.write_bytes(b"\xef\xbb\xbf" + key.read_bytes().replace(b"\n", b"\r\n"))
    monkeypatch.setenv("LIVESMITH_REPOSITORY_KEY", str(key))
    with pytest.raises(InputError, match=r"The key in mine\.asc cannot sign"):
        await writer.update(bus, settings)
    monkeypatch.setenv("LIVESMITH_REPOSITORY_KEY_PASSWORD", "two words")
    root = settings.home / "repository"
    assert (await writer.update(bus, settings)).written == ("canary",)
    monkeypatch.setenv("LIVESMITH_REPOSITORY_KEY", str(root / "livesmith.asc"))
    with pytest.raises(InputError, match="holds 0 secret OpenPGP keys"):
        await writer.update(bus, settings)


async def test_a_folder_of_another_log_or_program_is_left_alone(
    bus, one_ring, repository, settings, monkeypatch
):
    (repository / "apt").mkdir(parents=True)
    with pytest.raises(InputError, match="a repository that livesmith did not write"):
        await writer.update(bus, settings)
    (repository / "apt").rmdir()
    await writer.update(bus, settings)
    monkeypatch.setattr(bus.log, "identity", lambda: asyncio.sleep(0, "another"))
    with pytest.raises(InputError, match="those of another log"):
        await writer.update(bus, settings)


async def test_only_a_download_token_or_better_reads_it_and_nothing_beside_it(
    api, bus, one_ring, repository, settings
):
    await writer.update(bus, settings)
    index = "/repo/dnf/canary/repodata/repomd.xml"
    for role, status in (("download", 200), ("read", 200), ("host", 403), ("nobody", 401)):
        answer = await api.http.get(index, auth=("livesmith", TOKENS.get(role, "")))
        assert answer.status_code == status
    assert answer.headers["www-authenticate"].startswith("Basic")
    for header in ("", "Basic", "Basic !", "Basic /w==", b"Basic \xff"):
        assert (await api.http.get(index, headers={"Authorization": header})).status_code == 401
    assert (await api.http.get("/v1/rings", auth=("", TOKENS["admin"]))).status_code == 401
    for path in ("/", "/v1/tasks", "/v1/hosts/check-in", "/openapi.json"):
        assert (await api.http.get(path, headers=bearer("download"))).status_code == 403
    (settings.home / "secret").touch()
    (repository / "apt/link").symlink_to(settings.home / "secret")
    for path in (
        "",
        "apt",
        "apt/dists",
        ".state/canary.json",
        "apt/link",
        "apt/%2e%2e/%2e%2e/secret",
        "apt/%00",
    ):
        assert (await api.http.get(f"/repo/{path}")).status_code == 404, path


async def test_a_package_that_cannot_be_read_stops_its_own_ring_and_says_so(
    ship, bus, settings, made_key, monkeypatch
):
    monkeypatch.setenv("LIVESMITH_REPOSITORY_KEY", str(made_key))
    await ship.bundle(A, to=["canary"])  # with packages that are only words
    with pytest.raises(Fault, match=r"apt-ftparchive .*livesmith-main\.deb"):
        await writer.update(bus, settings)
    suites = settings.home.glob("repository/apt/dists/*/InRelease")
    assert [file.parent.name for file in suites] == ["production"]


async def test_a_lost_package_does_not_keep_a_rings_old_index(
    one_ring, repository, ship, bus, settings, monkeypatch
):
    await ship.bundle(A, to=["canary"])
    await writer.update(bus, settings)
    await ship.bundle(B, drop=[A], to=["canary"])

    async def lost(_):
        raise Fault(ReasonCode.INTERNAL_ERROR, "The blob is lost.", hint="h")

    monkeypatch.setattr(bus.blobs, "get", lost)
    with pytest.raises(Fault, match="is lost"):
        await writer.update(bus, settings)
    assert offered(repository) == ([], [])
