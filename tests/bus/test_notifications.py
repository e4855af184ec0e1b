"""Notifications, from a real log through Apprise to loopback stand-ins."""

import asyncio
import json
import logging
import re
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from livesmith_cases import releasing
from livesmith_cases.bundles import bundling
from livesmith_contracts import events as ev
from livesmith_contracts import subjects, watch
from livesmith_contracts.case import next_step
from livesmith_contracts.notifications import NotificationClaimed
from livesmith_contracts.resolution import CveMetadata, Resolution
from livesmith_contracts.rings import FixWithdrawn
from livesmith_reporter.notifications.message import MAX_BODY, compose, inert
from livesmith_reporter.notifications.notices import Notice, Notices
from livesmith_reporter.notifications.service import Notifier, notifiers
from livesmith_reporter.notifications.settings import NotifySettings, Topic
from livesmith_runtime.errors import InputError
from livesmith_runtime.log import Draft
from livesmith_runtime.process import in_thread
from tests.support.facts import DECISION
from tests.support.ledger import GOOD
from tests.support.processes import wait_until
from tests.support.runs import TESTER, submitted
from tests.support.shipping import Shipping
from tests.support.smtp import MailStandIn
from tests.support.stories import CVE, candidate, failure
from tests.support.toy import TOY, pin
from tests.support.web import Reply, StandIn, serving

SECRET = "s3cr3t-t0ken"
HOSTILE = "@everyone <!channel> [x](https://evil.example) <b>`*a*`</b>\r\nBcc: spy@evil.example"


class Webhook(StandIn):
    def __init__(self):
        super().__init__("webhook", Reply(b"{}"))
        self.messages = []
        self.address = f"json://me:{SECRET}@127.0.0.1:{self.server_port}/{SECRET}"

    def answer(self, request):
        reply = super().answer(request)
        if reply.status == 200:
            self.messages.append(json.loads(request.body))
        return reply


@pytest.fixture
def hook():
    with serving(Webhook()) as server:
        yield server


def notifier(bus, url, **more):
    return Notifier(bus, NotifySettings(notify_urls=f"ops={url}", **more), "ops")


def later(**time):
    return datetime.now(UTC) + timedelta(**time)


async def append(bus, subject, fact):
    assert await bus.log.extend(subject, ev.NO_RUN, fact, TESTER, await bus.log.last(subject))


async def watched(bus, fact):
    await append(bus, subjects.watch_subject(pin().fingerprint), fact)


def left_out(cve_id=CVE, **more):
    said = {"case_run": ev.NO_RUN, "patch_sha256": "0" * 64, "reason": "It clashes."} | more
    return watch.FixLeftOut(target=pin(), cve_id=cve_id, **said)


async def told(bus, **settings):
    notices = Notices(bus, NotifySettings(**settings))
    found = [await notices.of(stored) async for stored in bus.log.read(subjects.ALL_EVENTS)]
    return list(filter(None, found))


async def test_each_event_is_told_once_across_replicas_and_restarts(bus, hook):
    await releasing.pause(bus, TESTER, "production", "From before notifications were set up.")
    replicas = [notifier(bus, hook.address) for _ in range(3)]
    await asyncio.gather(*(replica.step() for replica in replicas))
    story = await candidate(bus)
    await asyncio.gather(*(replica.step() for replica in replicas))
    for reporter in (*replicas, notifier(bus, hook.address)):
        await reporter.step(later(days=1))
    (message,) = hook.messages
    assert message["title"] == f"livesmith: {CVE} on {TOY} waits for review."
    assert story.run.id in message["message"] and "is a guess" in message["message"]


async def test_many_notices_are_one_digest_which_only_the_urgent_brings_forward(bus, hook):
    reporter = notifier(bus, hook.address, notify_link="https://livesmith.example/")
    await reporter.step()
    await watched(bus, left_out())
    await reporter.step()
    assert f"https://livesmith.example/runs/{ev.NO_RUN}/{CVE}" in hook.messages[0]["message"]
    for number in range(1000, 1110):
        await watched(bus, left_out(f"CVE-2026-{number}", score=9.8 if number == 1100 else 5.5))
    await (await candidate(bus)).reviewed("approved")
    await reporter.step(later(minutes=59))
    await releasing.pause(bus, TESTER, "canary", "Two hosts crashed.", ["a", "b"])
    await reporter.step()
    assert len(hook.messages) == 1
    await reporter.step(later(minutes=2))
    digest = hook.messages[1]
    assert digest["title"] == "livesmith: 1 ring stopped or resumed, 110 fixes left out"
    ring, worst, *_, rest = digest["message"].split("\n\n")
    assert "2 of its hosts" in ring and "CVE-2026-1100" in worst
    assert digest["message"].count("leaves out") + int(rest.split()[1]) == 110


async def test_a_failed_delivery_is_visible_and_retried_and_shows_no_secret(
    bus, hook, caplog, capfd, cli, nats_url
):
    caplog.set_level(logging.DEBUG)
    hook.first += [Reply(f"no such hook: {SECRET}".encode(), 503)] * 2
    await notifier(bus, hook.address).step()
    await releasing.pause(bus, TESTER, "canary", "It crashed.")
    for seconds, requests in ((0, 1), (30, 1), (90, 2), (90, 2)):
        await notifier(bus, hook.address).step(later(seconds=seconds))
        assert len(hook.requests) == requests
    shown = await in_thread(cli, "notifications", "--nats-url", nats_url, status=1)
    assert "it refused the message (HTTP 503). Tries: 2" in shown.stdout
    await notifier(bus, hook.address).step(later(seconds=150))
    assert [m["title"] for m in hook.messages] == ["livesmith: The ring canary has stopped."]
    stored = [stored.data async for stored in bus.log.read(subjects.ALL_EVENTS)]
    assert "HTTP 503" in caplog.text
    assert SECRET not in f"{stored} {caplog.text} {capfd.readouterr()} {hook.messages} {shown}"


async def test_another_reporter_takes_over_from_one_that_died_while_sending(bus, hook):
    await notifier(bus, hook.address).step()
    await watched(bus, left_out())
    await append(bus, subjects.channel_subject("ops"), NotificationClaimed(channel="ops"))
    await notifier(bus, hook.address).step()
    assert not hook.requests
    await notifier(bus, hook.address).step(later(minutes=4))
    assert len(hook.messages) == 1


async def test_a_strangers_text_stays_text_in_mail_and_chat(bus, hook):
    with serving(MailStandIn()) as smtp:
        mail = f"mailto://127.0.0.1:{smtp.port}?from=livesmith@example.org&to=ops@example.org"
        chat = f"mmost://127.0.0.1:{hook.server_port}/{SECRET}"
        reporters = await notifiers(bus, NotifySettings(notify_urls=f"{mail}\n{chat}"))
        for reporter in reporters:
            await reporter.step()
        await watched(bus, left_out(reason=HOSTILE))
        for reporter in reporters:
            await reporter.step()
    (sent,), (posted,) = smtp.mails, hook.messages
    assert smtp.recipients == ["<ops@example.org>"] and "Bcc" not in sent
    assert sent["Subject"] == f"livesmith: The bundle for {TOY} leaves out {CVE}."
    for text in (sent.get_body().get_content(), posted["text"]):
        assert "everyone" in text and not re.search(r"@|<|`|\]\(|://|\nBcc", text)


async def test_only_a_severe_cve_without_a_livepatch_is_told(bus):
    run = await submitted(bus, 3)
    for member, score in zip(run.members, (9.8, 5.5, None), strict=True):
        await held(bus, member, score)
    (notice,) = await told(bus)
    assert notice.headline.startswith(f"{CVE} (CVSS 9.8) on {TOY} has no livepatch: manual_req")
    assert len(await told(bus, notify_severity="medium")) == 2
    assert len(await told(bus, notify_severity="all")) == 3
    assert not await told(bus, notify_topics="ring,release")


async def held(bus, member, score):
    resolution = Resolution(metadata=CveMetadata(cve_id=member.entry.name, cvss_score=score))
    blob = await bus.blobs.put_model(resolution)
    fact = ev.CaseHeld(failure=failure(), decision=DECISION, resolution=blob)
    assert await bus.log.append(member.history, TESTER, lambda case: Draft(fact, next_step(case)))


async def test_what_happens_to_bundles_and_shipped_fixes_is_told(bus, settings, toy):
    shipping = Shipping(bus, settings)
    await shipping.succeed(GOOD)
    await shipping.bundle(GOOD, to=["canary"])
    planned = await bundling.plan(shipping.session, bundling.BundleOrder([GOOD]))
    run = await bundling.request(shipping.session, planned, "normal")
    await run.sweep(subjects.SHARED_POOL, TESTER)
    lost = ev.StepAbandoned(failure=failure(), deliveries=3)
    await bus.log.append(run.members[0].history, TESTER, lambda case: Draft(lost, next_step(case)))
    for change in ("rejected", "reverted", "fixed_again"):
        said = {"change": change, "digest": change, "reason": "See the record."}
        await watched(bus, watch.ShippedFixChanged(target=pin(), cve_id=GOOD, **said))
    await watched(bus, watch.WatchBlocked(target=pin(), what="records", reason="No route."))
    await append(bus, subjects.RINGS, FixWithdrawn(target=pin(), cve_id=GOOD, reason="It leaks."))
    assert [notice.headline for notice in await told(bus)] == [
        f"bundle-main-1 for {TOY} entered the ring canary. Fixes in it: 1.",
        f"bundle-main-2 on {TOY} failed: missing_api_or_include.",
        *(
            f"{GOOD}, which is bundled for {TOY}, was {change} upstream."
            for change in ("rejected", "reverted", "fixed again")
        ),
        f"The watch cannot read the records for {TOY}.",
        f"The fix for {GOOD} is withdrawn from {TOY}.",
    ]


async def test_nothing_of_a_confidential_case_is_told(bus):
    story = await candidate(bus, confidential=True, offline=True)
    await watched(bus, left_out("CVE-2026-0002", reason=f"It clashes with {CVE} in net/core.c."))
    message = compose(await told(bus), "https://livesmith.example")
    assert "1 fix left out, 1 fix to review" in message.title
    assert not re.search(f"{CVE}|guess|net/core|{story.run.id}", f"{message}")


@pytest.mark.parametrize(
    "urls", [SECRET, f"json://a/{SECRET} json://b", f"{SECRET.upper()}=json://a", f"no://{SECRET}"]
)
async def test_a_wrong_url_is_refused_without_being_repeated(urls, monkeypatch):
    monkeypatch.setenv("LIVESMITH_NOTIFY_URLS", urls)
    with pytest.raises(InputError, match="LIVESMITH_NOTIFY_URLS") as refusal:
        await notifiers(None, NotifySettings.load())
    assert SECRET not in f"{refusal.value} {refusal.value.hint}".lower()


async def test_a_served_reporter_notifies_and_the_command_tries_each_channel(
    bus, hook, cli, nats_url
):
    with serving(MailStandIn()) as gone:
        closed = f"down=json://127.0.0.1:{gone.port}/{SECRET}"
    cli.env["LIVESMITH_NOTIFY_URLS"] = f"{closed} {hook.address}"
    tried = await in_thread(cli.json, "notifications", "--test", status=1)
    assert tried == {"down": "the connection to it failed or timed out", "json": None}
    await Notifier(bus, NotifySettings(notify_urls=hook.address), "json").step()
    await releasing.pause(bus, TESTER, "canary", "While no reporter ran.")
    cli.start("serve", "reporter", "--nats-url", nats_url)
    await in_thread(wait_until, lambda: len(hook.messages) == 2)
    assert "While no reporter ran." in hook.messages[1]["message"]


@given(st.text() | st.text("@<>[]()`*_~|#&:/w. \r\n"))
def test_no_text_keeps_markup_or_a_second_line(text):
    assert not re.search(r"[@<>\[\]`*~|\r\n]|://|_( |$)", inert(text))


def test_a_kernels_names_stay_readable():
    assert (
        inert("__skb_push() and a__b in net/core.c: 5") == "__skb_push() and a__b in net/core.c: 5"
    )


@given(st.lists(st.tuples(st.sampled_from(Topic), st.integers(0, 900)), min_size=1, max_size=40))
def test_a_digest_fits_a_chat(sizes):
    notices = [Notice(topic, "A headline.", "x" * size, page="/runs") for topic, size in sizes]
    message = compose(notices, "https://livesmith.example")
    assert len(message.body) <= MAX_BODY and "\n" not in message.title
