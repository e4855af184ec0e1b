"""A reviewer's work in Chromium: reading a candidate, and giving a verdict."""

import asyncio
import re
import shlex
import shutil

import pytest

from livesmith_contracts import events as ev
from livesmith_contracts.audit import Audit, AuditFinding
from livesmith_contracts.resolution import CveMetadata
from tests.conftest import _lacking
from tests.support.api import TOKENS, bearer, served
from tests.support.browser import chromium
from tests.support.exercises import tried
from tests.support.facts import MODULE, WHERE
from tests.support.stories import CVE, FILE, FUNCTION, GUESS, Story, candidate, failure, rewrite
from tests.support.tls_proxy import tls_proxy
from tests.support.toy import CORE

pytestmark = pytest.mark.slow

CHECK = CORE.split("\n").index("\tcopy(g, len);") + 1
REASON = "Same bound.\n\n  if (!fits(len)) <b>\nRead both."
STEPS = (
    f"The fix changes two steps, in {FUNCTION} and %s, that act on struct gadget.len. An object "
    "that goes through one in old code and the other in new is left in a state that neither "
    "expects."
)
SET_UP = (
    f"{FUNCTION} runs only when a device is set up, and that has happened, so the fix would not "
    "reach the devices that are online."
)


@pytest.fixture
async def page():
    if not shutil.which("chromium"):
        _lacking("Chromium", "make test")
    async with chromium(ignore_https_errors=True) as opened:
        yield opened


def address(url, story):
    return f"{url}/runs/{story.run.id}/{CVE}"


async def sign_in(page, role="approve"):
    await page.get_by_label("Token").fill(TOKENS[role])
    await page.get_by_role("button", name="Sign in").click()
    await page.get_by_role("button", name="Sign out").wait_for()


async def opened(page, url, story):
    await page.goto(address(url, story))
    await sign_in(page)


async def press(page, button):
    async with page.expect_navigation():
        await page.get_by_role("button", name=button).click()


async def recorded(bus, story):
    return (await bus.log.load(story.case.ref)).case.review


async def audited(story, *findings, **module):
    """Built and verified, with these findings left to a review."""
    blobs = story.bus.blobs
    made = MODULE.model_copy(update={"blob": await blobs.put(b"module"), **module})
    audit = Audit(result="review", checks=(), objects=(), findings=findings)
    done = ev.BuildSucceeded(
        module=made,
        log=await blobs.put(b"built"),
        compiled_objects=(),
        environment=WHERE,
        audit=await blobs.put_model(audit),
        review=tuple(finding.summary for finding in findings),
    )
    return await story.record(done, await tried(blobs, made))


def finding(summary, *evidence):
    return AuditFinding(check="statements", severity="review", summary=summary, evidence=evidence)


async def test_the_page_explains_a_rewrite_and_asks_the_worst_first(api, bus, page):
    about = CveMetadata(
        cve_id=CVE,
        title="gadget: check the length",
        description="In the Linux kernel, the following vulnerability has been resolved:\n\n"
        "gadget: check the length\n\nA long read overflows the buffer.",
        cvss_score=7.8,
    )
    story = await Story.begin(bus, metadata=about)
    await (await story.prepared()).unbuilt()
    await story.planned(why=failure(words="fits_new is not declared."))
    await story.prepared(rewrite(GUESS))
    cited = f"in {FUNCTION}, put.isra.0(_, _) at {FILE}:{CHECK + 1} is new"
    doubts = [finding(SET_UP), finding(STEPS % "gadget_put", cited), finding(STEPS % "gadget_get")]
    await opened(page, api.url, await audited(story, *doubts))

    titles = await page.locator("main h2").all_inner_texts()
    assert titles[:5] == [
        "The bug",
        "Why the fix could not be built as it is",
        "What the rewrite does instead",
        "What ran in the VM",
        "Questions for you",
    ]
    bug = await page.inner_text("#the-bug")
    assert "high (CVSS 7.8)" in bug and "A long read overflows" in bug and "resolved" not in bug
    first, second = await page.locator(".question").all_inner_texts()
    assert "dangerous" in first and "take turns with struct gadget.len?" in first
    assert "gadget_put" in first and "gadget_get" in first and "crash the host" in first
    assert "only useless" in second and f"Will {FUNCTION} run again" in second

    await page.get_by_role("link", name=f"core.c:{CHECK + 1}", exact=True).click()
    assert re.search(rf"^{CHECK + 1}\s.*return -EINVAL", await page.inner_text("tr:target"), re.S)
    assert await page.evaluate(
        "[...document.querySelectorAll('#review a[href^=\"#\"]')]"
        ".every(a => document.getElementById(a.hash.slice(1)))"
    )

    whole = " ".join((await page.text_content("#review")).split())
    assert all(doubt in whole for doubt in story.case.doubts)
    assert "put(…, …)" in whole and ".isra" not in whole and "Keep the check" not in whole
    url = f"/v1/tasks/{story.run.id}/cases/{CVE}/artifacts/review_page"
    markdown = (await api.http.get(url)).text
    headings = await page.locator("#review :is(h2, h3)").all_text_contents()
    assert re.findall(r"(?m)^##+ (.*)", markdown) == headings
    for bullet in re.findall(r"(?m)^- (.*)", markdown):
        assert re.sub(r"\\(.)|`", r"\1", bullet) in whole

    await page.set_viewport_size({"width": 390, "height": 800})
    assert await page.evaluate(
        "[document.documentElement, ...document.querySelectorAll('#review .card')]"
        ".every(part => part.scrollWidth <= part.clientWidth)"
    )


async def test_a_pinned_fix_has_no_approve_button_and_is_not_called_a_rewrite(api, bus, page):
    story = await (await Story.begin(bus)).prepared()
    await opened(page, api.url, await audited(story, pinned=True))
    said = await page.inner_text("#review")
    assert said.lstrip().startswith("This livepatch module cannot be approved.")
    assert "The fix was built as it is" in said and "the rewrite" not in said.lower()
    assert await page.locator(".comparison").count() == 0
    assert await page.locator("#review button").all_inner_texts() == ["Reject"]


async def test_a_long_reason_keeps_its_lines_and_a_longer_one_comes_back(api, bus, page):
    story = await candidate(bus)
    await opened(page, api.url, story)
    said = await page.inner_text("#your-verdict")
    assert "goes out to hosts" in said and "leaves the CVE unfixed" in said
    fitting = "\n".join(["x" * 65] * 30)
    assert len(fitting) == 1979

    await page.get_by_label("Reason").focus()
    await page.keyboard.insert_text(f"{fitting}\n{'y' * 30}")
    await press(page, "Approve")
    assert "has 2,010 characters, and the limit is 2,000" in await page.inner_text("[role=alert]")
    assert await page.get_by_label("Reason").input_value() == f"{fitting}\n{'y' * 30}"
    assert await recorded(bus, story) is None

    await page.get_by_label("Reason").fill(fitting)
    await press(page, "Approve")
    assert await page.inner_text(".reason") == (await recorded(bus, story)).reason == fitting
    assert "\n" not in (await api.json(f"/v1/cves/{CVE}/report"))["summary"]


@pytest.mark.parametrize("button", ["Approve", "Reject"])
async def test_a_reason_is_given_back_when_another_reviewer_was_first(api, bus, page, button):
    story = await candidate(bus)
    await opened(page, api.url, story)
    await page.get_by_label("Reason").fill(REASON)
    await story.reviewed("approved")
    await press(page, button)
    assert await page.inner_text("h1") == "Your verdict was not recorded"
    assert "tester approved it" in await page.inner_text("[role=alert]")
    assert await page.get_by_label("Your reason").input_value() == REASON
    assert (await recorded(bus, story)).reason == "I read it."


async def test_a_reason_outlives_being_signed_out(api, bus, page):
    story = await candidate(bus)
    await opened(page, api.url, story)
    await page.get_by_label("Reason").fill(REASON)
    await page.context.clear_cookies()
    await press(page, "Approve")
    assert "You were signed out" in await page.inner_text("[role=alert]")
    assert await page.get_by_label("Your reason").input_value() == REASON
    await sign_in(page)
    await page.wait_for_load_state()
    assert await page.get_by_label("Reason").input_value() == REASON
    await press(page, "Approve")
    assert (await recorded(bus, story)).reason == REASON


async def test_only_a_form_of_this_server_is_given_back_and_only_its_role_acts(api, bus):
    story = await candidate(bus)
    form = {"verdict": "approved", "digest": story.case.candidate.blob.sha256, "reason": "Typed."}
    for headers, is_given_back in (
        (bearer("read"), True),
        ({"Origin": "https://elsewhere.example"}, False),
    ):
        headers |= {"Accept": "text/html"}
        answer = await api.http.post(address("", story), data=form, headers=headers)
        assert (answer.status_code, "Typed." in answer.text) == (403, is_given_back)
    assert await recorded(bus, story) is None


async def follow_from_a_mail(page, folder, link):
    (folder / "mail.html").write_text(f'<a href="{link}">Please review</a>')
    await page.goto((folder / "mail.html").as_uri())
    await page.get_by_text("Please review").click()
    await page.get_by_role("button", name="Approve").wait_for()


async def test_a_link_from_a_mail_finds_the_session_and_a_command_its_server(
    api, bus, page, command, tmp_path
):
    story = await candidate(bus)
    await opened(page, api.url, story)
    for link in (page.url, address(api.url, story)):
        await follow_from_a_mail(page, tmp_path, link)

    await page.get_by_label("Reason").fill("No.")
    await press(page, "Reject")
    suggested = await page.locator("#outcome code", has_text="livesmith retry").inner_text()
    (tmp_path / "DIR").mkdir()
    (tmp_path / f"DIR/{CVE}.patch").write_bytes(await bus.blobs.get(story.case.original_patch))
    retrying = asyncio.create_task(command(*shlex.split(suggested)[1:], token="submit"))
    async with asyncio.timeout(60):
        while not retrying.done() and (await bus.log.load(story.case.ref)).case.generation < 3:
            await asyncio.sleep(0.05)
        await api.json(f"/v1/tasks/{story.run.id}/cancel", {})  # no worker would take it
        await retrying
    assert (await bus.log.load(story.case.ref)).case.generation == 3


async def test_sign_in_and_a_verdict_behind_a_tls_proxy_with_two_replicas(
    api, bus, settings, page, tmp_path
):
    story = await candidate(bus)
    async with (
        served(bus, settings) as replica,
        tls_proxy([api.url, replica.url], tmp_path) as proxy,
    ):
        await page.goto(f"{proxy.url}/login?token={TOKENS['read']}")
        for _ in range(2):
            await page.get_by_text("rita · read").wait_for()
            await page.reload()
        await press(page, "Sign out")

        await opened(page, proxy.url, story)
        [cookie] = await page.context.cookies()
        assert cookie["secure"] and cookie["httpOnly"] and page.url == address(proxy.url, story)
        await follow_from_a_mail(page, tmp_path, page.url)
        assert f"--server {proxy.url}" in await page.inner_text("#your-verdict")
        await page.get_by_label("Reason").fill(REASON)
        await press(page, "Approve")
        assert await page.inner_text(".reason") == REASON
    read_on, given_on, shown_on = (port for port, _, _ in proxy.passed[-3:])
    assert proxy.passed[-2][1] == "POST" and read_on != given_on != shown_on
    review = await recorded(bus, story)
    assert (review.verdict, review.actor) == ("approved", "token:ada")
