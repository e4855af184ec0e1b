"""The commands of rings and bundles, and what they tell an auditor."""

import asyncio
import json
import re

import pytest

from livesmith import session
from livesmith.commands import withdraw
from livesmith.main import app
from livesmith_builder.service import BuilderService
from livesmith_cases import withdrawal
from livesmith_cases.rings import Rings
from livesmith_contracts import subjects
from livesmith_contracts.events import NO_RUN
from livesmith_contracts.watch import FixAdmitted
from livesmith_reporter.api import own_certificate, public_address, tokens
from livesmith_reporter.repositories import enrolment, writer
from livesmith_runtime.errors import InputError
from livesmith_verifier.service import VerifierService
from tests.support import ledger
from tests.support.api import address_of
from tests.support.keys import make_key
from tests.support.runs import TESTER
from tests.support.shipping import A, B, C, Shipping
from tests.support.stories import candidate
from tests.support.toy import TOY, pin

pytestmark = pytest.mark.slow
WHY = ("--reason", "It leaks.\x1b[2J")


@pytest.fixture
def no_files(monkeypatch):
    monkeypatch.setattr(writer, "update_if_kept_here", lambda *_: asyncio.sleep(0))


async def test_a_bundle_goes_through_the_rings_and_each_step_has_its_actor(
    ship, command, no_files, bus, monkeypatch
):
    for said, *words in (
        ("main has no verified bundle", "publish", "latest"),
        ("no bundle-main-9", "publish", "bundle-main-9"),
        ("No bundle is named", "publish", "--ring", "canary"),
        ("canary has no bundle", "promote", "production"),
        ("canary is the first ring", "promote", "canary"),
        ("no ring prod", "resume", "prod", *WHY),
        ("reason", "pause", "canary", "--reason", " "),
        (f"No bundle holds {A}", "withdraw", A, *WHY),
    ):
        with pytest.raises(InputError, match=said):
            await command(*words)
    await ship.bundle(A, B)
    with pytest.raises(InputError, match="this takes release"):
        await command("publish", "latest", token="approve")
    assert f"canary now has bundle-main-1 for {TOY}" in await command("publish", "latest")
    assert not json.loads(await command("publish", "latest", "--json"))["changed"]
    with pytest.raises(InputError, match="canary has no bundle-main-2"):
        await command("promote", "production", "--bundle", "bundle-main-2")
    await command("promote", "production", token="release")
    await command("pause", "production", *WHY, token="release")
    said = await command("rings", token="read")
    assert re.search(rf"production +{TOY} +bundle-main-1 +2 +paused +token:ray", said)
    assert "production was paused by token:ray" in said and "\x1b" not in said

    async def reporter():
        while not (await Rings.load(bus)).to_replace:
            await asyncio.sleep(0.1)
        await ship.settle()

    monkeypatch.setattr(withdraw, "_POLL_SECONDS", 0.2)
    said, _ = await asyncio.gather(command("withdraw", A.lower(), *WHY, "--json"), reporter())
    assert [(each["ring"], each["bundle"]) for each in json.loads(said)["released"]] == [
        ("canary", "bundle-main-2"),
        ("production", "bundle-main-2"),
    ]
    await command("resume", "production", *WHY)
    listed = json.loads(await command("bundles", "--json"))["bundles"]
    assert [(each["state"], each["rings"]) for each in listed] == [
        ("withdrawn", []),
        ("verified", ["canary", "production"]),
    ]
    assert "bundle-main-2" not in await command("bundles", "--cve", A)
    by_hand = [each.actor for each in (await Rings.load(bus)).events if each.actor != TESTER.actor]
    assert by_hand == [f"token:{name}" for name in ("adam", "ray", "ray", "adam", "adam")]


async def test_what_is_recorded_stands_if_the_files_cannot_be_written(
    ship, command, bus, monkeypatch, tmp_path
):
    monkeypatch.setenv("LIVESMITH_REPOSITORY_KEY", str(tmp_path / "lost.asc"))
    done = json.loads(await command("pause", "canary", *WHY, "--json", status=1))
    assert "Cannot read the signing key" in done["problems"][0]["error"]
    assert "canary" in (await Rings.load(bus)).paused


async def test_an_auditor_gets_one_answer_from_the_command_and_from_the_page(
    bus, settings, toy, api, command, no_files, tmp_path
):
    ship = Shipping(bus, settings)
    await (await candidate(bus)).reviewed("approved")
    commit = "1234abcd" * 5
    mail = f"From {commit} Mon Sep 17 00:00:00 2001\nFrom: Ann <a@example.org>\n"
    await ship.succeed(B, header=f"{mail}Subject: [PATCH] part: <b>mend</b>\n\n---\n".encode())
    first = await ship.bundle(A, B)
    fix = first.case.inputs.bundle.fixes[1]
    admitted = FixAdmitted(
        target=pin(), cve_id=B, case_run=fix.run_id, patch_sha256=fix.patch.sha256, reason="Read."
    )
    await bus.log.extend(subjects.watch_subject(pin().fingerprint), NO_RUN, admitted, TESTER, None)
    await command("publish", "latest", "--reason", "Ticket 7.")
    await command("promote", "production", token="release")
    await ship.bundle(A, B, to=["canary"])
    await withdrawal.withdraw(bus, TESTER, [B], "It leaks.")

    record = json.loads(await command("bundles", "bundle-main-1", "--json", token="read"))
    approved, plain = (each["origin"] for each in record["manifest"]["fixes"])
    assert approved["rewritten"] and approved["approval"]["actor"] == TESTER.actor
    assert (plain["commits"][0]["commit_id"], plain["approval"]) == (commit, None)
    assert [(r["ring"], r["released"]["actor"], bool(r["until"])) for r in record["releases"]] == [
        ("canary", "token:adam", True),
        ("production", "token:ray", False),
    ]
    page = (await api.http.get(f"/runs/{first.ref.run_id}/bundle-main-1")).text
    for told in (page, await command("bundles", "bundle-main-1")):
        for said in (commit, "I read it.", "Ticket 7.", "token:ray", "Admitted by", "It leaks."):
            assert said in told
    assert "<b>mend" not in page
    # The run's own folder has the same manifest, and no release.
    await command("replay", first.ref.run_id, "--workdir", tmp_path / "runs")
    (manifest,) = tmp_path.glob("runs/*/*/artifacts/manifest.json")
    assert json.loads(manifest.read_bytes()) == record["manifest"]


async def test_enrolling_makes_two_narrow_tokens_unless_they_are_given(
    repository, command, api, settings, monkeypatch, tmp_path
):
    enroll = ("enroll", "--ring", "canary", "--url", "https://livesmith.example/")
    with pytest.raises(InputError, match="this takes admin"):
        await command(*enroll, token="release")
    with pytest.raises(InputError, match="no ring prod"):
        await command("enroll", "--ring", "prod", *enroll[3:])
    key, certificate = make_key(tmp_path)
    both = tmp_path / "both.pem"
    both.write_bytes(key.read_bytes() + certificate.read_bytes())
    script = await command(*enroll, "--name", "web", "--ca-file", both)
    assert "BEGIN CERTIFICATE" in script and "PRIVATE" not in script
    assert "URIs: https://livesmith.example/repo/apt\n" in script
    assert await command(*enroll, "--name", "web", "--ca-file", both) != script
    with pytest.raises(InputError, match="The token owner is no host's"):
        await command(*enroll, "--name", "owner")
    with pytest.raises(InputError, match="holds no certificate"):
        await command(*enroll, "--ca-file", key)
    entries = tokens.read_entries(settings.home / "tokens")
    made = [(each.role, each.ring) for each in entries if each.name == "web"]
    assert made == [("host", "canary"), ("download", None)] * 2
    with pytest.raises(InputError, match="not known where hosts reach"):
        await command(*enroll[:3])

    monkeypatch.setenv("LIVESMITH_HOST_TOKEN", "lsm_host")
    with pytest.raises(InputError, match="go together"):
        await command(*enroll)
    monkeypatch.setenv("LIVESMITH_DOWNLOAD_TOKEN", "lsm_'download")
    with pytest.raises(InputError, match="not one of livesmith's"):
        await command(*enroll)
    monkeypatch.setenv("LIVESMITH_DOWNLOAD_TOKEN", "lsm_download")
    script = json.loads(await command(*enroll, "--json", "--mirror", "http://m.example"))["script"]
    assert "lsm_host" in script and "lsm_download" not in script
    assert tokens.read_entries(settings.home / "tokens") == entries


@pytest.mark.parametrize(
    "url",
    [
        "livesmith.example",
        "http://livesmith.example",
        "https://user:secret@livesmith.example",
        "https://livesmith.example/$(id)",
        "https://livesmith.example/a'b",
        "https://livesmith.example\nSuites: x",
        "https://livesmith.example:99999",
    ],
)
def test_an_address_that_is_not_plain_or_would_show_a_token_is_refused(url):
    with pytest.raises(InputError, match="--url") as refusal:
        enrolment.checked_url(url, "--url")
    assert "secret" not in str(refusal.value)


def test_with_no_server_and_no_setup_it_writes_the_repositories_and_enrolls(cli):
    done = json.loads(cli("publish", "--json").stdout)["repository"]
    assert done["written"] == ["canary", "production"]
    script = cli("enroll", "--ring", "production", "--url", "http://127.0.0.1:8471").stdout
    assert done["key_fingerprint"] in script
    roles = [each["role"] for each in json.loads(cli("token", "list", "--json").stdout)]
    assert roles == ["admin", "host", "download"]


@pytest.mark.parametrize("name", ["", "https://a.example", "a.example:8471", "../a", "fe80::1%/a"])
def test_https_takes_only_a_name_or_an_address(name):
    with pytest.raises(InputError, match="no scheme and no port"):
        public_address.checked_name(name)


def test_a_server_makes_its_certificate_once_and_hosts_pin_it_for_that_server_alone(cli):
    cli.env["LIVESMITH_REPOSITORY_FORMATS"] = "apt"
    enroll, home = ("enroll", "--ring", "canary"), cli.folder / "home"
    server = cli.start("serve", "api", "--https", "Livesmith.Example")
    script = cli(*enroll).stdout  # at once, as from a shell
    url, certificate = address_of(server), home / "tls/livesmith.example.crt"
    pem = certificate.read_text()
    assert f"SERVER={url.replace('127.0.0.1', 'livesmith.example')}'" in script
    assert pem in script and "PRIVATE" not in script and "repository_ca_file='/" in script
    assert certificate.with_suffix(".key").stat().st_mode & 0o777 == 0o600

    cli.env |= {"SSL_CERT_FILE": str(certificate), "LIVESMITH_SERVER": url}
    mirrored = cli(*enroll, "--mirror", "https://mirror.example").stdout
    assert pem in mirrored and "repository_ca_file=''" in mirrored
    assert pem not in cli(*enroll, "--url", "https://proxy.example").stdout
    server.kill()
    server.wait()
    assert public_address.read(home) is None
    assert asyncio.run(own_certificate.files_for(home, "livesmith.example"))[0].read_text() == pem
    in_a_cluster = ("serve", "api", "--https", "a.example", "--nats-url", "nats://127.0.0.1:1")
    assert "must be given" in cli(*in_a_cluster, status=2).stderr


def test_with_no_server_one_command_withdraws_and_revoking_empties_the_repository(
    settings, toy, real_cache, repository, monkeypatch, tmp_path, capsys
):
    (settings.cache / "tools").symlink_to(real_cache / "tools")
    monkeypatch.delenv("LIVESMITH_NATS_URL", raising=False)
    for name, value in {
        "HOME": settings.home,
        "CACHE": settings.cache,
        "REPOSITORY_FORMATS": "apt",
    }.items():
        monkeypatch.setenv(f"LIVESMITH_{name}", str(value))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(BuilderService, "handle", lambda _, job: ledger.build(job))
    monkeypatch.setattr(VerifierService, "handle", lambda _, job: ledger.verify(job))
    monkeypatch.setattr(session, "require_host", lambda _: None)

    async def shipped():
        async with session.open_session(settings) as opened:
            ship = Shipping(opened.bus, settings)
            run = await ship.succeed(A, B, C)
            await ship.bundle(A, B, to=["canary", "production"])
            await ship.bundle(A, B, C, to=["canary"])
            return run.id

    def in_the_pool():
        debs = repository.glob("apt/pool/*/*toy_*.deb")
        return sorted((file.parent.name, file.name.split("_")[1]) for file in debs)

    run_id = asyncio.run(shipped())
    assert not app(["withdraw", A, *WHY], standalone_mode=False)
    assert f"production now has bundle-main-3 for {TOY}" in capsys.readouterr().out
    assert in_the_pool() == [("canary", "4"), ("production", "3")]
    assert not app(["revoke", run_id, C, *WHY], standalone_mode=False)
    assert in_the_pool() == [("production", "3")]
