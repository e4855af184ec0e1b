"""The pages in Chromium, served and exported."""

import json
import re
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livesmith_cases.runs import Run
from livesmith_contracts import events as ev
from livesmith_contracts.audit import Audit, AuditFinding
from livesmith_reporter.api.owner_token import OwnerToken
from livesmith_reporter.web import excerpts
from livesmith_reporter.web.export import export_pages
from tests.conftest import _lacking
from tests.support.api import TOKENS, served
from tests.support.browser import chromium
from tests.support.exercises import HEADLINE, differing, exercised
from tests.support.facts import SKIPPED, WHERE
from tests.support.runs import submitted
from tests.support.stories import CVE, GUESS, Story, candidate, failure, fix, rewrite

MARKUP = '<img src=x onerror="window.ran=1"></p><script>window.ran=1</script> &amp; {{ 7*7 }}'


@pytest.fixture
async def page():
    if not shutil.which("chromium"):
        _lacking("Chromium", "make test")
    async with chromium() as opened:
        yield opened


async def marked_up(bus):
    """A candidate with markup in its title, patch, log, finding and doubt."""
    story = await Story.begin(bus, title=f"{MARKUP}\u202e")
    await story.prepared(patch=fix(MARKUP))
    finding = AuditFinding(check="locks", severity="caveat", summary=MARKUP, evidence=(MARKUP,))
    audit = Audit(result="caveats", checks=("locks",), objects=(), findings=(finding,))
    log = "\n".join(MARKUP if number == 50 else f"line {number}" for number in range(1, 101))
    await story.record(
        ev.BuildFailed(
            log=await bus.blobs.put(log.encode()),
            environment=WHERE,
            audit=await bus.blobs.put_model(audit),
        )
    )
    why, cited = failure(), {"source": "logs/build_1.log", "line_start": 50, "line_end": 50}
    signal = why.signals[0].model_copy(update=cited)
    await story.planned(why=why.model_copy(update={"signals": (signal,)}))
    await story.prepared(rewrite(GUESS, review=(MARKUP,)))
    return await story.verified()


async def shows_it_all_as_text(page):
    assert await page.inner_text(".title") == f"{MARKUP}\ufffd"
    assert MARKUP in await page.inner_text("#attempt-1 tr.added")
    assert await page.locator("tr.cited td").all_inner_texts() == ["50", MARKUP]
    assert "line 47" in (text := await page.inner_text("#attempt-1")) and "line 46" not in text
    assert MARKUP in await page.inner_text(".findings")
    assert await page.inner_text(".question li") == MARKUP
    assert "fits_new(len)" in await page.inner_text(".comparison")
    assert await page.locator("#timeline .service").count() == 9
    assert " ms" in await page.inner_text("#timeline")
    assert await page.locator("main img, main script").count() == 0
    assert await page.evaluate("window.ran") is None
    styled = await page.evaluate("getComputedStyle(document.querySelector('.card')).borderRadius")
    assert styled == "8px"


@pytest.mark.slow
async def test_the_page_leads_with_the_headline_and_marks_lines_in_words(bus, page, tmp_path):
    async def show(story):
        index = await export_pages(bus, story.run, tmp_path / story.run.id)
        await page.goto(index.with_name(f"{CVE}.html").as_uri())

    await show(await exercised(bus))
    assert await page.inner_text("#outcome > :first-child") == HEADLINE
    assert (await page.inner_text("#outcome")).count(HEADLINE) == 1
    check, leaving = await page.locator("#attempt-1 tr.added").all_inner_texts()
    assert "ran under gadgets" in check and "rejected nothing" in check
    assert "did not run" in leaving and "-EINVAL" in leaving
    assert "It varies by itself." in await page.inner_text(".workloads")

    seen = differing(MARKUP, headline=MARKUP, generated_not_run=(MARKUP,))
    await show(await exercised(bus, seen, (MARKUP,)))
    assert f"not seen to run: {MARKUP}" in await page.inner_text("#what-ran-in-the-vm h2 + p")
    assert await page.inner_text("#what-ran-in-the-vm tr.added") == f"+{MARKUP}"
    assert "rewrite" not in await page.inner_text("#review")
    assert await page.locator("main img, main script").count() == 0 and page.trouble == []


async def sign_in(page, token):
    await page.get_by_label("Token").fill(token)
    await page.get_by_role("button", name="Sign in").click()


@pytest.mark.slow
async def test_a_person_signs_in_follows_reads_and_reviews(api, bus, page, tmp_path):
    story, other = await marked_up(bus), await candidate(bus, name="CVE-2026-0202")
    running = await submitted(bus, 101)
    await page.goto(f"{api.url}/runs/{running.id}")
    await sign_in(page, "wrong")
    assert "not one of" in await page.get_by_role("alert").inner_text()
    page.trouble.clear()  # the two answers with status 401
    await sign_in(page, TOKENS["read"])
    await page.get_by_text("101 in progress").wait_for()
    await Story(bus, running).record(SKIPPED)
    await page.get_by_role("link", name="1 skipped").wait_for()  # with no reload
    await page.get_by_text("Next").click()
    await page.wait_for_url("**offset=100")
    assert await page.locator("td a").all_inner_texts() == ["CVE-2026-0101"]

    await page.get_by_role("link", name="livesmith").click()
    await page.get_by_text(story.run.id).click()
    await page.get_by_role("link", name=CVE).click()
    await page.wait_for_url(f"**/{CVE}?*")
    await shows_it_all_as_text(page)
    assert await page.get_by_role("button", name="Approve").count() == 0
    assert await page.evaluate("document.cookie") == ""
    await page.get_by_role("button", name="Sign out").click()
    await page.wait_for_url("**/login")
    await sign_in(page, TOKENS["approve"])
    await page.wait_for_url(f"{api.url}/s/*/")
    session = page.url
    for case, button, said in ((other, "Reject", "Rejected"), (story, "Approve", "Approved")):
        await page.goto(f"{session}runs/{case.run.id}/{case.case.ref.name}")
        await page.get_by_label("Reason").fill(MARKUP)
        await page.get_by_role("button", name=button).click()
        await page.get_by_text(f"{said} by ada", exact=True).first.wait_for()
        review = (await bus.log.load(case.case.ref)).case.review
        assert (review.verdict, review.actor, review.reason) == (said.lower(), "token:ada", MARKUP)
    async with page.expect_download() as started:
        await page.get_by_text("Download the module").click()
    module = await bus.blobs.get(story.case.candidate.blob)
    assert (await (await started.value).path()).read_bytes() == module
    assert page.trouble == [] and all(url.startswith(api.url) for url in page.asked)

    # Were markup ever to get through, the policy would still stop it.
    async with page.expect_console_message(lambda said: "inline event handler" in said.text):
        await page.evaluate(f"document.body.innerHTML = {json.dumps(MARKUP)}")
    assert await page.evaluate("window.ran") is None

    index = await export_pages(bus, story.run, tmp_path / "export")  # as read before its review
    page.asked.clear()
    page.trouble.clear()
    await page.goto(index.as_uri())
    await page.get_by_role("link", name=CVE).click()
    await page.wait_for_url(f"**/{CVE}.html")
    await shows_it_all_as_text(page)
    assert await page.locator("form, script").count() == 0
    for href in await page.locator("a").evaluate_all("all => all.map(a => a.pathname)"):
        assert (tmp_path / href).is_file()
    assert page.trouble == [] and all(url.startswith(tmp_path.as_uri()) for url in page.asked)
    await export_pages(bus, await Run.load(bus, story.run.id), tmp_path / "export")
    assert not list((tmp_path / "export").rglob("*.ko*"))


@pytest.mark.slow
async def test_a_success_whose_evidence_is_lost_is_not_shown_as_one(api, bus):
    story = await (await candidate(bus)).reviewed("approved")
    store = await bus.client.jetstream().object_store("livesmith-blobs")
    await store.delete(story.case.resolution.sha256)
    shown = (await api.http.get(f"/runs/{story.run.id}/{CVE}")).text
    assert "could not be made" in shown and "Download" not in shown
    assert (await api.json(f"/v1/cves/{CVE}/report"))["status"] == "failed"


@pytest.mark.slow
@pytest.mark.parametrize("then", ["//elsewhere.example", "https://elsewhere.example", "/runs/\n"])
async def test_signing_in_leads_nowhere_else(api, then):
    answer = await api.http.post("/login", data={"token": TOKENS["read"], "then": then})
    assert re.fullmatch(r"/s/\w+/", answer.headers["location"])
    assert "SameSite=lax" in answer.headers["set-cookie"]


@pytest.mark.slow
async def test_the_link_signs_in_and_no_other_server_of_the_host_gets_the_cookie(
    api, bus, settings, page
):
    link = f"{api.url}/login?token={TOKENS['approve']}"
    await page.goto(OwnerToken(settings.home).page_leading_to(link))
    await page.get_by_text("ada · approve").wait_for()
    [cookie] = await page.context.cookies()
    assert TOKENS["approve"] not in cookie["value"] + page.url
    async with served(bus, settings) as neighbour:
        for path in ("/", "/s/", "/v1/tasks"):
            asked = (await page.goto(neighbour.url + path)).request
            assert "cookie" not in await asked.all_headers()
        # Nor is it of use to whoever has the port once its server has stopped.
        headers = {"Authorization": "", "Cookie": f"{cookie['name']}={cookie['value']}"}
        await neighbour.json(f"{cookie['path']}v1/tasks", status=401, headers=headers)
        await api.json(f"{cookie['path']}v1/tasks", headers=headers)
    await page.goto(f"{api.url}/?cve={CVE}")
    await page.get_by_text("ada · approve").wait_for()
    assert await page.get_by_label("CVE").input_value() == CVE
    await page.get_by_role("button", name="Sign out").click()
    await page.wait_for_url("**/login")
    assert await page.context.cookies() == []


@pytest.mark.slow
async def test_over_https_a_cookie_holds_on_every_replica(api, bus, settings):
    proxied = {"Host": "livesmith.example", "Origin": "https://livesmith.example"}
    answer = await api.http.post("/login", data={"token": TOKENS["read"]}, headers=proxied)
    cookie, *attributes = answer.headers["set-cookie"].split("; ")
    assert answer.headers["location"] == "/" and {"Secure", "Path=/"} <= set(attributes)
    async with served(bus, settings) as replica:
        await replica.json("/v1/tasks", headers={"Authorization": "", "Cookie": cookie})


@settings(max_examples=60)
@given(st.lists(st.binary(max_size=6)), st.lists(st.tuples(st.integers(-3, 30), st.integers(-3))))
def test_an_excerpt_has_each_cited_line_under_its_own_number(parts, spans):
    log = b"\n".join(parts)
    excerpt = excerpts.failing_lines(log, spans)
    every = {line.number: line.text for line in excerpts.diff(log).lines}
    cited = [n for n in every if any(start <= n <= end for start, end in spans)]
    assert excerpt.lines and all(every[line.number] == line.text for line in excerpt.lines)
    assert [line.number for line in excerpt.lines if line.kind == "cited"] == cited[:40]
