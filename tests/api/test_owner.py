"""The token that `serve` makes on its first start."""

import os
import pty
import re
import subprocess
import sys
from urllib.parse import urlsplit

import httpx
import pytest

from livesmith.remote.client import _as_owner
from livesmith_reporter.api.owner_token import OwnerToken
from livesmith_reporter.api.settings import ApiSettings
from livesmith_runtime.process import in_thread
from tests.support.api import ENTRIES, TASK, address_of
from tests.support.processes import wait_until
from tests.support.stories import CVE, candidate


def sent_to(home, url):
    """The token that a command with none of its own would send there."""
    request = _as_owner(OwnerToken(home), httpx.Request("GET", url))
    return request.headers.get("authorization")


@pytest.mark.slow
async def test_only_the_owner_is_let_in_and_the_token_stays_private(cli, nats_url, bus):
    story, home = await candidate(bus), cli.folder / "home"
    server = cli.start("serve", "reporter", "--nats-url", nats_url)
    url = await in_thread(address_of, server)
    token = cli("token", "show").stdout.strip()
    sha256 = story.case.candidate.blob.sha256
    verdict = {"verdict": "approved", "digest": sha256, "reason": "Read."}
    async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as http:
        review = f"/v1/tasks/{story.run.id}/cases/{CVE}/review"
        for path, body in (("/v1/tasks", TASK), (review, verdict), ("/mcp", {})):
            assert (await http.post(path, json=body)).status_code == 401
        assert (await http.get("/v1/tasks")).status_code == 401
        assert (await http.get("/login", params={"token": token[:-1]})).status_code == 401
        assert (await http.get("/login", params={"token": token})).status_code == 303
    approve = ("approve", story.run.id, CVE, "--digest", sha256, "--reason", "Read.")
    assert "approved by owner" in cli(*approve, "--server", url).stdout

    page = home / "sign-in.html"
    assert f"To sign in, open {page.as_uri()}\n" in server.said()
    assert f"{url}/login?token={token}" in page.read_text()
    assert sent_to(home, url.replace("127.0.0.1", "localhost")) == f"Bearer {token}"
    assert sent_to(home, f"http://127.0.0.1:{urlsplit(url).port + 1}") is None
    server.kill()
    server.wait()
    assert sent_to(home, url) is None  # anybody may have that port now
    # The log, its blobs, the run folders and the server's output are all under this folder.
    files = [path for path in cli.folder.rglob("*") if path.is_file()]
    holders = {path for path in files if token.encode() in path.read_bytes()}
    assert holders == {page, home / "owner.token"}
    assert all(path.stat().st_mode & 0o077 == 0 for path in holders)


@pytest.mark.slow
def test_a_terminal_is_shown_the_link_itself(cli, nats_url):
    def link():
        assert server.poll() is None, said
        said.extend(screen.read() or b"")
        return re.search(rb"open (http://[\w.:]+/login\?token=[\w-]+)\s", said)

    said, (ours, theirs) = bytearray(), pty.openpty()
    os.set_blocking(ours, False)
    command = [sys.executable, "-m", "livesmith", "serve", "api", "--nats-url", nats_url]
    with (
        os.fdopen(ours, "rb", buffering=0) as screen,
        os.fdopen(theirs, "wb") as terminal,
        subprocess.Popen(command, cwd=cli.folder, env=cli.env, stderr=terminal) as server,
    ):
        try:
            found = wait_until(link, 300)[1].decode()
            assert (
                "Sign out"
                in httpx.get(found, trust_env=False, timeout=60, follow_redirects=True).text
            )
        finally:
            server.kill()
    assert not (cli.folder / "home/sign-in.html").exists()


async def test_it_is_made_once_and_only_where_no_tokens_were_ever_set_up(tmp_path):
    owner = OwnerToken(tmp_path)
    for given in (ApiSettings(api_tokens=ENTRIES), ApiSettings(api_tokens_file=tmp_path / "own")):
        await owner.make_if_first(given)
        assert owner.read() is None
    await owner.make_if_first(ApiSettings())
    first = owner.read()
    await owner.make_if_first(ApiSettings())
    assert owner.read() == first and first.startswith("lsm_")
    (tmp_path / "tokens").write_text("")
    owner.forget()
    await owner.make_if_first(ApiSettings())
    assert owner.read() is None
