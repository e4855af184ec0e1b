"""Hosts check in to the real server, and people ask what they run."""

import asyncio
import json
import ssl

import httpx
import pytest

from livesmith_cases import releasing
from livesmith_cases.rings import Rings
from livesmith_contracts import events as ev
from livesmith_contracts import subjects, watch
from livesmith_contracts.api import Role
from livesmith_contracts.decisions import Outcome
from livesmith_contracts.rings import RingRule
from livesmith_reporter.api.tls import Certificate, certificate_of
from livesmith_reporter.api.tokens import mint, parse, write_entries
from livesmith_reporter.fleet.rollout import Rollout
from livesmith_reporter.fleet.state import Fleet
from livesmith_reporter.status_projection import StatusProjection
from livesmith_runtime.bus import connect
from livesmith_runtime.errors import InputError
from livesmith_runtime.process import in_thread
from livesmith_runtime.streams import HEARTBEAT_STREAM
from tests.support.api import TOKENS, address_of, bearer, mcp_client, served
from tests.support.browser import chromium
from tests.support.facts import DECISION
from tests.support.fleet import check_in, failed, make_certificate, report
from tests.support.ledger import FIXES, FULL_DISK, UNCOMPILED, decided
from tests.support.runs import TESTER, running, submitted
from tests.support.shipping import A, B, Shipping, revoke
from tests.support.stories import Story, failure
from tests.support.toy import TOY, pin

pytestmark = pytest.mark.slow
UNPATCHABLE = "CVE-2026-0777"
AT_ONCE = (RingRule(name="canary"), RingRule(name="production", soak_minutes=0))


@pytest.fixture
async def shipping(bus, settings, toy):
    """The canary ring has bundle 1, with A."""
    made = Shipping(bus, settings)
    await releasing.define_rings(bus, TESTER, AT_ONCE)
    await made.succeed(A, B)
    await made.bundle(A, to=["canary"])
    return made


async def listed(api, **query):
    return await api.json("/v1/hosts", params=query)


async def coverage(api, cve):
    return {host["hostname"]: host["coverage"] for host in (await listed(api, cve=cve))["hosts"]}


async def beyond_livepatching(bus):
    story = await (await Story.begin(bus, name=UNPATCHABLE)).prepared()
    await story.unbuilt()
    limit = failure().model_dump() | {"category": "kpatch_limit", "reason_code": "init_function"}
    outcome = Outcome(status="manual_required", failure=limit)
    await story.record(ev.FailureClassified(outcome=outcome, decision=DECISION))


async def test_a_change_is_one_event_and_a_heartbeat_is_none_on_any_replica(api, bus, settings):
    async with served(bus, settings) as other:
        racing = [check_in(server, report()) for server in (api, other) * 3]
        assert sum(answer["changed"] for answer in await asyncio.gather(*racing)) == 1
        (first,) = (await listed(api))["hosts"]
        assert await check_in(other, report(from_a_later_release=1)) == {"changed": False}
        (later,) = (await listed(api))["hosts"]
        assert later["heard_at"] > first["heard_at"] and await bus.log.position() == 1
        await check_in(other, report(number=1))
        assert await check_in(api, report()) == {"changed": True}
    await check_in(api, report(host_id="../x"), report(state="fine"), [], status=422)
    await check_in(api, report(detail="x" * 70_000), status=413)
    assert await bus.log.position() == 3


async def test_a_host_is_its_tokens_until_it_is_forgotten(api, settings, command):
    token, entry = mint("other", Role.HOST, "canary")
    write_entries(settings.home / "tokens", [entry])
    theirs = {"Authorization": f"Bearer {token}"}
    await check_in(api, report(), report("web2"))
    for claim in (report(), report(number=1)):
        assert "another token" in (await check_in(api, claim, status=409, headers=theirs))["error"]
    with pytest.raises(InputError, match="No hosts have the name"):
        await command("forget", "web2", "web3", "--server", api.url, token="release")
    with pytest.raises(InputError, match="cannot tell"):
        await command("forget", "--silent-days", "7", "--server", api.url, token="release")
    assert "Forgot web1" in await command("forget", "web1", "--server", api.url, token="release")
    assert [host["hostname"] for host in (await listed(api))["hosts"]] == ["web2"]
    await check_in(api, report(), headers=theirs)
    await check_in(api, report(), status=409)


async def test_a_token_speaks_only_for_its_own_ring(api, bus, shipping):
    refusal = await check_in(api, report("fake", 1, [A]), status=403, headers=bearer("production"))
    assert "is for the ring production" in refusal["error"]
    await check_in(api, failed("fake", 1, ring="production"), status=403, headers=bearer("host"))
    await Rollout(Fleet(bus)).step()
    assert "production" not in await shipping.held() and (await listed(api))["total"] == 0

    await check_in(api, report("web1", 1, [A]))
    await check_in(api, report("web1", ring="production"), status=403, headers=bearer("host"))
    assert await coverage(api, A) == {"web1": "unknown"}


def test_a_hosts_token_has_a_ring_and_no_other_has():
    entry = mint("a@b", Role.HOST, "eu-1")[1]
    assert parse(str(entry), "tokens") == [entry]
    for role, ring in ((Role.HOST, None), (Role.READ, "canary"), (Role.HOST, "a:b")):
        with pytest.raises(InputError, match="ring"):
            mint("a", role, ring)
    for role in ("host", "read@canary"):
        with pytest.raises(InputError, match="must name a ring"):
            parse(f"a:{role}:{entry.sha256}", "tokens")


async def test_limits_hold_and_a_report_that_they_refuse_leaves_no_claim(
    shipping, bus, settings, monkeypatch
):
    monkeypatch.setenv("LIVESMITH_FLEET_MAX_HOSTS", "2")
    monkeypatch.setenv("LIVESMITH_FLEET_MAX_CHANGES_AN_HOUR", "2")
    async with served(bus, settings) as api:
        await check_in(api, report(), report(number=1, cves=[A]), report("web2"))
        await check_in(api, report("web3"), status=429)
        assert (await coverage(api, A))["web1"] == "protected"
    async with served(bus, settings) as api:
        await check_in(api, report(), status=429)
        assert (await coverage(api, A))["web1"] == "unknown"
        assert await check_in(api, failed("web1", 1)) == {"changed": True}
    async with served(bus, settings, min_free_megabytes=2**40) as api:
        await check_in(api, report("web2", 1), status=429)
        await check_in(api, report("web2"))


async def test_a_bundle_that_the_log_lacks_protects_nobody(api, shipping):
    await check_in(api, report("web1", 1, [A]), report("web2", 99, [A]))
    assert await coverage(api, A) == {"web1": "protected", "web2": "unknown"}


async def test_clones_of_one_machine_id_are_never_called_protected(api, shipping):
    await check_in(api, report("web1", 1, [A]), report("web1", 1, [A], hostname="renamed"))
    assert await coverage(api, A) == {"renamed": "protected"}
    await check_in(api, report("web1", 1, [A]))
    (host,) = (await listed(api, cve=A))["hosts"]
    assert (host["coverage"], host["state"]) == ("unknown", "doubtful")
    assert "machine-id" in host["why"]


async def test_coverage_says_only_what_is_known(api, bus, settings, shipping, command, locally):
    await decided(bus, settings, {cve: FIXES[cve] for cve in (UNCOMPILED, FULL_DISK)})
    await beyond_livepatching(bus)
    await check_in(
        api,
        report("patched", 1, [A]),
        report("bare", ring="production"),
        report("overridden", 1, [A], cves_overridden=[A]),
        report("rebuilt", build_id="ff"),
        failed("vendor", 1, "foreign_livepatch"),
    )
    assert await coverage(api, A) == {
        "patched": "protected",
        "bare": "exposed",
        "overridden": "exposed",
        "rebuilt": "unknown",
        "vendor": "unknown",
    }
    for cve, word in {
        B: "exposed",
        UNCOMPILED: "not_affected",
        FULL_DISK: "unknown",
        UNPATCHABLE: "needs_reboot",
        "CVE-2026-9999": "unknown",
    }.items():
        found = await coverage(api, cve)
        assert (found["patched"], found["rebuilt"]) == (word, "unknown"), cve
    page = await listed(api, needs_reboot=True, limit=3)
    assert page["reboots"] == [{"kernel": TOY, "hosts": 4, "cve_count": 1, "cves": [UNPATCHABLE]}]
    assert len((await listed(api, needs_reboot=True, offset=page["next_offset"]))["hosts"]) == 1

    asked = ("hosts", "--cve", A)
    text = await command(*asked, "--server", api.url, token="read", status=1)
    assert f"{A} on 5 hosts: 2 exposed, 2 unknown, 1 protected." in text
    await command(*asked, "--name", "PATCH", "--server", api.url, token="read")
    async with mcp_client(api.url, TOKENS["read"]) as client:
        told = await client.call_tool("list_hosts", {"cve": A})
    assert told.structured_content == json.loads(await locally(*asked, "--json", status=1))
    metrics = (await api.http.get("/v1/hosts/metrics")).text
    place = f'bundle="bundle-main-1",kernel="{TOY}",ring="canary"'
    assert f'livesmith_hosts{{{place},state="loaded"}} 2.0' in metrics

    await shipping.withdraw(A)
    assert (await coverage(api, A))["patched"] == "unknown"


@pytest.mark.parametrize("doubt", ["reverted", "fixed_again", "revoked"])
async def test_a_fix_that_is_in_doubt_protects_no_host(api, bus, shipping, doubt):
    second = await shipping.bundle(A, B)
    await check_in(api, report("web1", 2, [A, B]))
    assert await coverage(api, A) == {"web1": "protected"}
    if doubt == "revoked":
        await revoke(bus, second)
    else:
        fact = watch.ShippedFixChanged(
            target=pin(), cve_id=A, change=doubt, digest="d", reason="It is wrong."
        )
        await bus.log.extend(
            subjects.watch_subject(pin().fingerprint), ev.NO_RUN, fact, TESTER, None
        )
        assert await coverage(api, B) == {"web1": "protected"}
    (host,) = (await listed(api, cve=A))["hosts"]
    assert host["coverage"] == "unknown" and "It is wrong." in host["why"]


async def test_silent_hosts_are_not_protected_and_stop_their_ring(
    bus, settings, shipping, monkeypatch
):
    monkeypatch.setenv("LIVESMITH_FLEET_SILENT_MINUTES", "0.001")
    async with served(bus, settings) as api:
        await check_in(api, *[report("web1", 1, [A])] * 2)
        await asyncio.sleep(0.1)
        assert await coverage(api, A) == {"web1": "silent"}
        rollout = Rollout(Fleet(bus))
        await rollout.step()  # it has only just started, and the silence may be its own fault
        assert not (await Rings.load(bus)).paused
        await asyncio.sleep(0.1)
        await rollout.step()
        assert "went silent" in (await Rings.load(bus)).paused["canary"].reason
        assert "production" not in await shipping.held()
        heard = (await listed(api))["hosts"][0]["heard_at"]
        await bus.client.jetstream().delete_stream(HEARTBEAT_STREAM)
        await check_in(api, report("web1", 1, [A]))
        assert (await listed(api))["hosts"][0]["heard_at"] > heard


async def test_replicas_promote_and_pause_once_and_the_timeline_tells(api, bus, shipping, command):
    record = watch.RecordSeen(cve_id=A, digest="d", run_id=ev.NO_RUN)
    old = watch.RecordSeen(cve_id="CVE-2020-0001", digest="d", passed_over="fixed_by_version")
    taken = watch.RecordsTaken(target=pin(), records=(record, old))
    await bus.log.extend(subjects.watch_subject(pin().fingerprint), ev.NO_RUN, taken, TESTER, None)

    async def until(condition):
        async with asyncio.timeout(60):
            while not condition(await Rings.load(bus)):
                await asyncio.sleep(0.1)

    async with running(Rollout(Fleet(bus)).serve(), Rollout(Fleet(bus)).serve()):
        await check_in(api, report("web1", 1, [A]))
        await until(lambda rings: ("production", TOY) in rings.current)
        await check_in(api, report("db1", 1, [A], ring="production"))
        await shipping.bundle(B, add=True, to=["canary"])
        await check_in(api, failed("web2", 2), report("web1", 2, [A, B]))
        await until(lambda rings: rings.paused)
    await releasing.resume(bus, TESTER, "canary", "I have looked.")
    await Rollout(Fleet(bus)).step()
    facts = [event.data for event in (await Rings.load(bus)).events[2:]]
    assert [(fact.type, fact.ring) for fact in facts] == [
        ("BundleReleased", "production"),
        ("BundleReleased", "canary"),
        ("RingPaused", "canary"),
        ("RingResumed", "canary"),
    ]
    assert facts[2].hosts == (report("web2")["host_id"],)

    told = await command("timeline", A, "--server", api.url, token="read")
    for words in (
        "Read the records",
        "bundle-main-1 brought it to production: 1 healthy host of canary ran it",
        "1 of 1 hosts in production had it, the last db1.",
        "in canary: 1 exposed, 1 protected.",
    ):
        assert words in told
    assert "fixed_by_version" in await command(
        "timeline", old.cve_id, "--server", api.url, token="read"
    )
    assert set((await coverage(api, old.cve_id)).values()) == {"safe_by_version"}


async def test_readers_fetch_no_host_event_and_the_fleet_only_the_newest(api, bus, nats_url):
    first = await submitted(bus)
    for number in (1, 2):
        await asyncio.gather(*(check_in(api, report(f"h{n}", number)) for n in range(270)))
    await check_in(api, *[report("h0", 2)] * 2)
    second = await submitted(bus)
    await bus.client.jetstream().publish(subjects.host_subject("f" * 32), b"{")
    async with connect(nats_url) as own:  # or the server's messages would count too
        status, fleet = StatusProjection(own), Fleet(own)
        for projection, most in ((status, 50), (fleet, 320)):
            before = own.client.stats["in_msgs"]
            await projection.catch_up()
            assert own.client.stats["in_msgs"] - before < most
    assert list(status.runs) == [first.id, second.id]
    assert [[n for n, _ in host.loads] for host in fleet.hosts.values()] == [[1, 2]] * 270
    assert (await listed(api))["unreadable"] == 1


async def test_the_page_fits_a_phone_and_keeps_a_hosts_words_as_text(api, bus, shipping, tmp_path):
    await beyond_livepatching(bus)
    name = "<script>alert(1)</script>" + "x" * 200
    await check_in(api, failed(name, 1, detail="y" * 300), report("web1", 1, [A]), report("web2"))
    async with chromium(extra_http_headers=bearer("read")) as page:
        await page.set_viewport_size({"width": 390, "height": 800})
        await page.goto(f"{api.url}/hosts?cve={A}&name=&limit=2")
        assert name in await page.inner_text("main")
        await page.screenshot(path=tmp_path / "hosts.png", full_page=True)
        wide = "[...document.querySelectorAll('html, .card')].map(e=>e.scrollWidth-e.clientWidth)"
        assert not any(await page.evaluate(wide))
        await page.click("text=Next")
        assert "It runs bundle-main-1." in await page.inner_text("main")
        await page.click("text=2 exposed")
        assert "web1" not in await page.inner_text("main")
        assert page.trouble == []


async def test_serve_speaks_https(cli, tmp_path):
    certificate, key = make_certificate(tmp_path)
    cli.env["SSL_CERT_FILE"] = str(certificate)
    server = cli.start("serve", "reporter", "--tls-certificate", certificate, "--tls-key", key)
    url = await in_thread(address_of, server)
    token, entry = mint("hosts", Role.HOST, "canary")
    with (tmp_path / "home/tokens").open("a") as tokens:
        tokens.write(f"{entry}\n")
    headers, trust = (
        {"Authorization": f"Bearer {token}"},
        ssl.create_default_context(cafile=certificate),
    )
    async with httpx.AsyncClient(
        verify=trust, headers=headers, trust_env=False, timeout=60
    ) as http:
        assert (await http.post(f"{url}/v1/hosts/check-in", json=report())).json()["changed"]
    assert url.startswith("https://") and cli.json("hosts", "--server", url)["total"] == 1


def test_a_certificate_that_does_not_load_is_refused_and_replaces_none(tmp_path):
    (certificate, key), (renewed, new_key) = (make_certificate(tmp_path, name) for name in "ab")
    for pair in ((certificate, None), (certificate, new_key), (key, key), (tmp_path / "no", key)):
        with pytest.raises(InputError, match="a certificate and its key"):
            certificate_of(*pair)
    served_with = Certificate(certificate, key)

    def presented():
        to_server, to_client, trust = ssl.MemoryBIO(), ssl.MemoryBIO(), ssl.create_default_context()
        trust.load_verify_locations(cadata=both)
        client = trust.wrap_bio(to_client, to_server, server_hostname="127.0.0.1")
        for side in (client, served_with.context.wrap_bio(to_server, to_client, server_side=True)):
            with pytest.raises(ssl.SSLWantReadError):
                side.do_handshake()
        client.do_handshake()
        return client.getpeercert()["subject"][0][0][1]

    both = certificate.read_text() + renewed.read_text()
    for new, old, name in ((renewed, certificate, "a"), (new_key, key, "b")):
        new.replace(old)
        served_with.renew()
        assert presented() == name
