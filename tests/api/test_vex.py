"""OpenVEX for a bundle and for a host."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from livesmith_cases import withdrawal
from livesmith_cases.heartbeats import Heartbeat, Heartbeats
from livesmith_cases.vex.livepatched import VexRequest, get_vex
from livesmith_cases.vex.package_urls import package_urls
from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.hosts import HostChanged, HostForgotten, HostReport
from livesmith_contracts.watch import ShippedFixChanged
from livesmith_runtime.errors import InputError
from tests.support.api import TOKENS, mcp_client
from tests.support.runs import TESTER
from tests.support.shipping import A, B, C, Shipping
from tests.support.stories import CVE, DOUBT, candidate
from tests.support.toy import TOY, pin

BUNDLE = "bundle-main-1"


@pytest.fixture
async def shipping(bus, settings, toy):
    made = Shipping(bus, settings)
    made.run = await made.succeed(A, B, C)
    made.history = await made.bundle(A, B, C, to=["canary"])
    return made


async def append(bus, subject, fact):
    assert await bus.log.extend(subject, ev.NO_RUN, fact, TESTER, await bus.log.last(subject))


async def check_in(bus, host_id="a" * 32, cloned_until=None, **changes):
    fields = {"hostname": "web-1", "ring": "canary", "kernel": TOY, "build_id": pin().build_id}
    fields |= {"state": "loaded", "loaded_bundle": BUNDLE, "cves_in_effect": (A, B, C)}
    report = HostReport(host_id=host_id, **fields | changes)
    fact = HostChanged(report=report, cloned_until=cloned_until)
    await append(bus, subjects.host_subject(host_id), fact)


async def statuses(shipping, **asked):
    found = await get_vex.perform(shipping.session, VexRequest(**asked))
    by_cve = {statement.vulnerability.name: statement.status for statement in found.statements}
    return [by_cve[cve_id] for cve_id in (A, B, C) if cve_id in by_cve]


async def test_a_host_has_fixed_only_what_it_last_said_is_in_effect(shipping, bus):
    await check_in(bus)
    assert await statuses(shipping, host="WEB-1") == ["fixed"] * 3
    await check_in(bus, cves_in_effect=(A, B, "CVE-2026-9999"), cves_overridden=(B,))
    assert await statuses(shipping, host="web-1") == ["fixed", "affected", "under_investigation"]
    await check_in(bus, state="transition")
    assert "fixed" not in await statuses(shipping, host="web-1")
    await check_in(bus, state="not_loaded", loaded_bundle=None, cves_in_effect=())
    assert await statuses(shipping, host="web-1") == []
    await check_in(bus, "b" * 32, build_id="ff")
    for host, refusal in (("web-1", "2 hosts"), ("b" * 32, "its build"), ("web-2", "No host")):
        with pytest.raises(InputError, match=refusal):
            await statuses(shipping, host=host)
    await append(bus, subjects.host_subject("b" * 32), HostForgotten(reason="It is gone."))
    await check_in(bus, cloned_until=datetime.now(UTC) + timedelta(hours=1))
    with pytest.raises(InputError, match="Several machines"):
        await statuses(shipping, host="web-1")


async def test_a_report_that_is_not_current_fixes_nothing(shipping, bus, monkeypatch):
    await check_in(bus)
    await Heartbeats(bus).record("a" * 32, Heartbeat(time=time.time(), refused=True))
    assert await statuses(shipping, host="web-1") == ["under_investigation"] * 3
    await Heartbeats(bus).record("a" * 32, Heartbeat(time=time.time()))
    assert await statuses(shipping, host="web-1") == ["fixed"] * 3
    monkeypatch.setenv("LIVESMITH_FLEET_SILENT_MINUTES", "1e-9")
    assert await statuses(shipping, host="web-1") == ["under_investigation"] * 3


async def test_a_fix_that_was_withdrawn_or_changed_upstream_is_not_fixed(shipping, bus):
    await withdrawal.withdraw(bus, TESTER, [A], "It leaks.")
    for cve_id, change in ((B, "fixed_again"), (C, "rejected")):
        fact = ShippedFixChanged(target=pin(), cve_id=cve_id, change=change, digest="", reason="r")
        await append(bus, subjects.watch_subject(pin().fingerprint), fact)
    assert await statuses(shipping, bundle=BUNDLE) == [*["under_investigation"] * 2, "fixed"]
    for asked in ({}, {"bundle": BUNDLE, "host": "web-1"}, {"bundle": "bundle-main-9"}):
        with pytest.raises(InputError):
            await statuses(shipping, **asked)


@pytest.mark.parametrize(("what", "fixed"), [(B, [True, False, True]), (BUNDLE, [False] * 3)])
async def test_what_was_revoked_is_not_fixed(shipping, locally, what, fixed):
    run_id = shipping.history.ref.run_id if what == BUNDLE else shipping.run.id
    await locally("revoke", run_id, what, "--reason", "It is wrong.", status=None)
    assert [status == "fixed" for status in await statuses(shipping, bundle=BUNDLE)] == fixed


async def test_the_document_is_the_same_by_every_way(shipping, api, locally, command):
    here = json.loads(await locally("vex", "--bundle", BUNDLE))
    there = json.loads(await command("vex", "--bundle", BUNDLE, "--server", api.url, token="read"))
    async with mcp_client(api.url, TOKENS["read"]) as client:
        told = (await client.call_tool("get_vex", {"bundle": BUNDLE})).structured_content
    assert here | {"timestamp": 0} == there | {"timestamp": 0} == told | {"timestamp": 0}
    first = here["statements"][0]
    assert here["@context"] == "https://openvex.dev/ns/v0.2.0"
    assert first.keys() == {"vulnerability", "products", "status", "status_notes"}
    assert first["products"] == [{"@id": f"pkg:generic/linux-kernel@{TOY}"}]


async def test_a_fixs_caveats_go_along(bus, settings, toy):
    await (await candidate(bus)).reviewed("approved")
    shipping = Shipping(bus, settings)
    await shipping.succeed(B)
    await shipping.bundle(CVE, B)
    doubted, plain = (await get_vex.perform(shipping.session, VexRequest(bundle=BUNDLE))).statements
    assert doubted.status == "fixed" and f"and not proven: {DOUBT}" in doubted.status_notes
    assert "Caveat" not in plain.status_notes


def test_package_urls_are_those_of_the_scanners():
    def urls(kind, release, packages):
        return package_urls(pin(release).model_copy(update={"kind": kind, "packages": packages}))

    release = "6.12.43+deb12-amd64"
    debian = dict.fromkeys((f"linux-image-{release}", "linux-source-6.12"), "6.12.43-1~bpo12+1")
    assert urls("debian", release, debian) == [
        "pkg:generic/linux-kernel@6.12.43%2Bdeb12-amd64",
        "pkg:deb/debian/linux-image-6.12.43%2Bdeb12-amd64@6.12.43-1~bpo12%2B1",
        "pkg:deb/debian/linux-image-6.12.43%2Bdeb12-amd64-unsigned@6.12.43-1~bpo12%2B1",
    ]
    of_files = urls("deb", "6.8.0-45-generic", {"linux-headers-6.8.0-45-generic": "6.8.0-45.45"})
    assert "pkg:deb/ubuntu/linux-modules-6.8.0-45-generic@6.8.0-45.45" in of_files
    assert "pkg:deb/debian/linux-image-6.8.0-45-generic@6.8.0-45.45" in of_files
    rpms = dict.fromkeys(("kernel.src", "kernel-core", "digest"), "6.6.102-5.2.an23")
    assert urls("rpm", "6.6.102-5.2.an23.x86_64", rpms)[1:] == [
        "pkg:rpm/anolis/kernel-core@6.6.102-5.2.an23"
    ]
