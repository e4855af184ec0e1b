import asyncio
import os
from datetime import UTC, datetime, timedelta

import pytest

from livesmith_resolver.record_mirror import open_mirror
from livesmith_resolver.settings import ResolverSettings
from livesmith_runtime.errors import Fault
from tests.support.vulns_git import VulnsGit
from tests.support.web import Reply, StandIn, serving

FIRST, SECOND = (f"cve/published/2026/CVE-2026-000{n}.dyad" for n in (1, 2))
REJECTED = FIRST.replace("published", "rejected")


@pytest.fixture
def upstream(tmp_path):
    repository = VulnsGit(tmp_path / "vulns.git")
    repository.commit({FIRST: b"one", "scripts/tool": b"not a record"})
    return repository


def opened(tmp_path, url, *, web=False, **options):
    settings = ResolverSettings(vulns_git=str(url), offline=not web)
    return open_mirror(tmp_path / "cache", settings, **options)


async def look(tmp_path, url, **options):
    async with opened(tmp_path, url, **options) as mirror:
        paths = (path for path in mirror.folder.glob("[!.]*/**/*") if path.is_file())
        return mirror, {str(path.relative_to(mirror.folder)): path.read_bytes() for path in paths}


async def test_the_copy_follows_new_changed_and_rejected_records(tmp_path, upstream):
    assert (await look(tmp_path, upstream.path))[1] == {FIRST: b"one"}
    upstream.commit({FIRST: b"changed", SECOND: b"two"})
    assert (await look(tmp_path, upstream.path))[1] == {FIRST: b"changed", SECOND: b"two"}
    tip = upstream.commit({FIRST: None, REJECTED: b"changed"})
    mirror, files = await look(tmp_path, upstream.path)
    assert files == {REJECTED: b"changed", SECOND: b"two"}
    assert (mirror.commit, mirror.warning(datetime.now(UTC))) == (tip, None)


async def test_a_young_copy_is_not_fetched_again(tmp_path, upstream):
    await look(tmp_path, upstream.path)
    upstream.commit({SECOND: b"two"})
    mirror, files = await look(tmp_path, upstream.path, max_age=timedelta(hours=1))
    assert (files, mirror.stale_because) == ({FIRST: b"one"}, None)


async def test_offline_it_uses_what_it_has_and_says_how_old_that_is(tmp_path, upstream):
    with serving(StandIn("vulns")) as server:
        with pytest.raises(Fault, match=r"no copy .* offline"):
            await look(tmp_path, server.url)
        await look(tmp_path, upstream.path)
        then = (datetime.now(UTC) - timedelta(days=3, hours=1)).timestamp()
        os.utime(tmp_path / "cache/vulns/fetched", (then, then))
        mirror, files = await look(tmp_path, server.url)
        assert not server.requests
    assert files == {FIRST: b"one"}
    assert "3 days old" in mirror.warning(datetime.now(UTC))


@pytest.mark.parametrize("status", [401, 503])
async def test_a_source_that_fails_leaves_the_copy_and_no_password(tmp_path, upstream, status):
    await look(tmp_path, upstream.path)
    refusal = Reply(status=status, headers={"WWW-Authenticate": 'Basic realm="git"'})
    with serving(StandIn("vulns", refusal)) as server:
        mirror, files = await look(tmp_path, server.url.replace("//", "//me:s3cret@"), web=True)
        assert server.requests
    assert files == {FIRST: b"one"} and "could not be fetched" in mirror.stale_because
    stored = b"".join(p.read_bytes() for p in (tmp_path / "cache").rglob("*") if p.is_file())
    assert "s3cret" not in mirror.stale_because and b"s3cret" not in stored


async def test_another_repository_does_not_empty_the_copy(tmp_path, upstream):
    await look(tmp_path, upstream.path)
    other = VulnsGit(tmp_path / "other.git")
    assert "no branch master" in (await look(tmp_path, other.path))[0].stale_because
    other.commit({"README": b"something else"})
    mirror, files = await look(tmp_path, other.path)
    assert files == {FIRST: b"one"} and "no folder cve/published" in mirror.stale_because


async def test_what_a_killed_update_left_is_mended_even_offline(tmp_path, upstream):
    folder = (await look(tmp_path, upstream.path))[0].folder
    (tmp_path / "cache/vulns/checked-out").unlink()
    (folder / FIRST).write_bytes(b"ha")
    (folder / SECOND).write_bytes(b"stray")
    for lock in ("index.lock", "refs/upstream/tip.lock"):
        (folder / ".git" / lock).touch()
    assert (await look(tmp_path, "off"))[1] == {FIRST: b"one"}
    (folder / ".git/HEAD").unlink()
    assert (await look(tmp_path, upstream.path))[1] == {FIRST: b"one"}


async def test_records_do_not_change_under_a_reader(tmp_path, upstream):
    async with opened(tmp_path, upstream.path) as mirror:
        assert (await look(tmp_path, upstream.path))[1] == {FIRST: b"one"}
        upstream.commit({FIRST: b"changed"})
        newer = asyncio.create_task(look(tmp_path, upstream.path))
        assert not (await asyncio.wait([newer], timeout=1))[0]
        assert (mirror.folder / FIRST).read_bytes() == b"one"
    assert (await newer)[1] == {FIRST: b"changed"}


async def test_a_server_is_asked_for_the_newest_commit_alone(tmp_path, upstream):
    tip, asked = upstream.commit({SECOND: b"two"}), []
    lines = ("# service=git-upload-pack\n", "", f"{tip} refs/heads/master\0shallow\n", "")
    listing = "".join(f"{len(line) + 4:04x}{line}" if line else "0000" for line in lines)

    class Advertising(StandIn):
        def answer(self, request):
            asked.append(request.body)
            kind = {"Content-Type": "application/x-git-upload-pack-advertisement"}
            return Reply(status=503) if request.body else Reply(listing.encode(), headers=kind)

    with serving(Advertising("vulns")) as server, pytest.raises(Fault):
        await look(tmp_path, server.url, web=True)
    assert b"deepen 1\n" in asked[-1]
