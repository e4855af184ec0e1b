"""The pages of runs, cases, bundles and hosts. All share one Chromium, one server and one log."""

import asyncio
import shutil
from types import SimpleNamespace

import pytest
import pytest_asyncio

from livesmith_cases import releasing, withdrawal
from livesmith_cases.runs import create_run
from livesmith_contracts import events as ev
from livesmith_contracts.api import ArtifactKind
from livesmith_contracts.evidence import Finding
from livesmith_contracts.fleet import Coverage
from livesmith_contracts.hosts import HostState
from livesmith_contracts.inputs import ListEntry, Manifest, RunSettings
from livesmith_contracts.subjects import SHARED_POOL
from livesmith_kernel.tools import Tools
from livesmith_reporter.bundle_records import State as BundleState
from livesmith_reporter.web import pages, terms
from livesmith_runtime.bus import connect
from livesmith_runtime.live_workers import Presence, announcing
from livesmith_runtime.log import Draft
from livesmith_runtime.settings import Settings
from tests.conftest import _lacking
from tests.support.api import TOKENS, served
from tests.support.browser import chromium
from tests.support.exercises import exercised
from tests.support.facts import DECISION, SKIPPED
from tests.support.fleet import check_in, failed, report
from tests.support.processes import nats_server
from tests.support.runs import TESTER, submitted
from tests.support.shipping import A, B, C, Shipping, revoke
from tests.support.stories import CVE, DOUBT, GUESS, Story, candidate, fix, rewrite
from tests.support.toy import TOY, make_toy_target, pin

pytestmark = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="module")]

# The texts whose contrast with all that lies behind them is below 4.5, as WCAG 2 defines it.
FAINT_TEXTS = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colours) => {
    for (const colour of colours) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((it) => it / 255)
      .map((it) => (it <= 0.04045 ? it / 12.92 : ((it + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (it) =>
    it ? [...behind(it.parentElement), getComputedStyle(it).backgroundColor] : [];
  return [...document.querySelectorAll("body *")].filter((it) => {
    if (![...it.childNodes].some((node) => node.nodeType === 3 && node.data.trim())) return false;
    const pair = [behind(it), [getComputedStyle(it).color]].map(luminance);
    return Math.max(...pair) / Math.min(...pair) < 4.5;
  }).map((it) => it.outerHTML.slice(0, 100));
}"""
TOO_WIDE = """[...document.querySelectorAll("html, .card")]
  .filter((it) => it.scrollWidth > it.clientWidth).map((it) => it.id || it.tagName)"""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(real_cache, tmp_path_factory):
    """A builder is the only worker. The canary ring has bundle-main-1, which holds A."""
    if not shutil.which("chromium"):
        _lacking("Chromium", "make test")
    folder = tmp_path_factory.mktemp("site")
    make_toy_target(folder / "cache")
    settings = Settings(home=folder / "home", cache=folder / "cache", nats_url=None)
    with nats_server(Tools(real_cache).nats_server, folder / "nats") as url:
        async with connect(url) as bus, served(bus, settings) as api, chromium() as page:
            shipping = Shipping(bus, settings)
            run = await shipping.succeed(A, B, C, offline=True)
            bundle = await shipping.bundle(A, to=["canary"])
            await check_in(api, report("web1", 1, [A]), failed("web2", 1))
            await page.goto(f"{api.url}/login?token={TOKENS['approve']}")
            yield SimpleNamespace(
                bus=bus,
                api=api,
                page=page,
                home=page.url,
                shipping=shipping,
                run=run,
                bundle=bundle,
            )


@pytest_asyncio.fixture(loop_scope="module")
async def page(site):
    await site.page.set_viewport_size({"width": 1200, "height": 800})
    yield site.page
    await site.page.unroute_all()


async def visit(site, *parts):
    return await site.page.goto(site.home + "/".join(parts))


async def visit_case(site, ref):
    return await visit(site, "runs", ref.run_id, ref.name)


async def success(bus, name):
    story = await (await Story.begin(bus, name=name)).prepared(patch=fix(name))
    return await story.verified()


async def explanations(page, part):
    await page.locator(f"{part} .terms summary").first.click()
    return await page.locator(f"{part} .terms").first.inner_text()


async def test_an_update_keeps_focus_typed_text_selection_and_scroll(site, page):
    run = await submitted(site.bus, 60)
    await visit(site, "runs", run.id + "?status=in_progress")
    await page.get_by_role("searchbox").press_sequentially("CVE-20")
    await Story(site.bus, run).record(SKIPPED)
    await page.get_by_role("link", name="1 skipped").wait_for()
    await page.keyboard.type("26")
    assert await page.get_by_role("searchbox").input_value() == "CVE-2026"

    await page.click("#counts summary")
    link = page.get_by_role("link", name="CVE-2026-0040")
    await link.focus()
    await link.select_text()
    before = await link.bounding_box()
    assert await page.evaluate("scrollY") > 500
    del run.members[0]
    await Story(site.bus, run).record(SKIPPED)  # a row above it goes
    await page.get_by_role("link", name="2 skipped").wait_for()
    assert await page.locator("#cases td a").count() == 58
    assert await page.evaluate("[document.activeElement.text, String(getSelection())]") == [
        "CVE-2026-0040",
        "CVE-2026-0040",
    ]
    assert (await link.bounding_box())["y"] == pytest.approx(before["y"], abs=1)
    assert await page.is_visible("#counts .terms dl")


async def test_a_finished_page_learns_of_a_revocation_and_its_download_says_why(site, page):
    story = await success(site.bus, "CVE-2026-0301")
    await visit_case(site, story.case.ref)
    download = await page.get_by_text("Download the module").get_attribute("href")
    await page.locator("#timeline h2").select_text()
    await revoke(site.bus, story.member.history)
    await page.locator(".heading .badge.revoked").wait_for()
    assert await page.locator("#outcome.success, a:has-text('Download')").count() == 0
    assert "revoked" in await page.title()
    assert await page.evaluate("String(getSelection())") == "Timeline"
    assert (await page.goto(site.api.url + download)).status == 404
    assert "No module is on offer" in (said := await page.inner_text("[role=alert]"))
    assert "It is wrong." in said
    await page.get_by_role("link", name="The case's page").click()
    await page.locator(".heading .badge.revoked").wait_for()


async def test_a_typed_reason_stays_and_never_moves_to_another_module(site, page):
    story = await candidate(site.bus, name="CVE-2026-0302")
    await visit_case(site, story.case.ref)
    read_about = await page.input_value("[name=digest]")
    await page.get_by_label("Reason").press_sequentially("Half a")
    assert await story.run.retry(story.member, story.case.inputs, TESTER)
    await (await story.analysed()).rewritten(rewrite(GUESS, review=(DOUBT,)))
    await page.locator(f"main [name=digest][value='{story.case.awaited_sha256}']").wait_for(
        state="attached"
    )
    await page.keyboard.type(" thought")
    assert "changed while you were typing" in await page.inner_text("#set-aside")
    assert await page.input_value("#set-aside textarea") == "Half a thought"
    assert await page.input_value("#set-aside [name=digest]") == read_about
    assert await page.input_value("main textarea") == ""


async def test_a_page_that_cannot_be_updated_says_so_wherever_it_is_scrolled(site, page):
    await visit_case(site, site.bundle.ref)
    await page.locator("#attempt-1").scroll_into_view_if_needed()
    await page.route("**/position", lambda route: route.abort())
    await page.get_by_text("The server does not answer. This page shows how things").wait_for()
    assert (await page.locator("#stale").bounding_box())["y"] == 0
    await page.unroute_all()
    cookies = await page.context.cookies()
    await page.context.clear_cookies()
    try:
        await page.get_by_text("You have been signed out.").wait_for()
    finally:
        await page.context.add_cookies(cookies)
    await page.locator("#stale").wait_for(state="hidden")


async def test_the_pages_of_hosts_and_bundles_keep_up_too(site, page):
    await visit(site, "hosts")
    await page.get_by_label("Host name").press_sequentially("we")
    await check_in(site.api, failed("web3", 1, "stalled"))
    await page.get_by_text("web3", exact=True).wait_for()
    await page.keyboard.type("b")
    assert await page.get_by_label("Host name").input_value() == "web"
    await visit(site, "bundles")
    await releasing.pause(site.bus, TESTER, "canary", "It stalls.")
    await page.get_by_text("not offered: paused").wait_for()
    await page.locator("#rings").get_by_text("bundle-main-1").click()
    await page.locator("#releases .badge.paused").wait_for()


async def test_nothing_with_a_revoked_or_withdrawn_fix_is_green(site, page):
    flagged = await site.shipping.bundle(B, line="flagged")
    own = site.run.members[1].history
    await revoke(site.bus, own, everywhere=False)
    flag = Draft(ev.BundleFlagged(revocation=own.case.revocation))
    assert await site.bus.log.append(flagged, TESTER, lambda _: flag) and flagged.case.succeeded
    pulled = await site.shipping.bundle(C, line="pulled")
    await withdrawal.withdraw(site.bus, TESTER, [C], "It leaks.")
    for history, state in ((flagged, "revoked"), (pulled, "withdrawn")):
        run_id = history.ref.run_id
        await visit(site, "")
        assert await page.inner_text(f"[data-key='{run_id}'] .badges") == f"1 {state}"
        await page.get_by_text(run_id).click()
        await page.get_by_role("link", name=f"1 {state}").click()
        await page.wait_for_url(f"**status={state}")
        assert await page.locator("main .success").count() == 0
        await page.get_by_role("link", name=history.ref.name).click()
        assert await page.inner_text(".heading .badge") == state
        assert await page.inner_text("#fixes .badge") == state
        assert await page.get_by_text("Download").count() == 0
        await visit(site, "bundles")
        assert await page.inner_text(f"[data-key='{run_id}'] .badge") == state
    await visit(site, "runs", site.run.id)
    shown = await page.locator("#cases .badge").all_inner_texts()
    assert shown == ["success", "revoked", "withdrawn"]
    await page.get_by_role("link", name=C).click()
    assert "It leaks." in await page.inner_text("#outcome.withdrawn")


async def test_a_run_that_no_worker_can_take_says_which_is_missing(site, page):
    run, why = await submitted(site.bus, 2), "because no resolver is running"
    await visit(site, "")
    assert f"2 cases wait {why}" in await page.inner_text(f"[data-key='{run.id}']")
    await visit(site, "runs", run.id, CVE)
    assert why in await page.inner_text("#doing")
    await visit(site, "runs", run.id)
    assert await page.inner_text(".heading .badge") == "waiting for a worker"
    assert "livesmith serve" in await page.inner_text("#unserved")
    async with announcing(site.bus.client, Presence(service="resolver", pool=SHARED_POOL)):
        await page.locator(".heading .badge", has_text="running").wait_for()


async def test_each_count_lists_its_own_cases_and_a_verdict_leaves_took_alone(site, page):
    run = await submitted(site.bus, 2)
    first = Story(site.bus, run)
    await (await first.analysed()).rewritten(rewrite(GUESS, review=(DOUBT,)))
    waiting = run.members.pop(0)
    await (await (await (await first.analysed()).prepared()).unbuilt()).given_up()
    run.members.insert(0, waiting)
    for count, cve in (("1 manual", "CVE-2026-0002"), ("1 to review", CVE)):
        await visit(site, "runs", run.id)
        async with page.expect_navigation():
            await page.get_by_role("link", name=count).click()
        assert await page.locator("#cases td a").all_inner_texts() == [cve]
    took = await page.inner_text("#took")
    await asyncio.sleep(0.2)  # which the figure is fine enough to show
    await first.reviewed("approved")
    await page.get_by_text("Last changed").wait_for()
    assert await page.inner_text("#took") == took


async def test_a_fix_that_applies_is_not_said_to_fail_to(site, page):
    log = await site.bus.blobs.put(b"net/core.c: hunk 1 (line 9) applies\n")
    for code, said, logs in (
        ("init_function", "cannot be built as it is", 0),
        ("context_mismatch", "does not apply", 1),
    ):
        story = await Story.begin(site.bus, name="CVE-2026-0303")
        await story.record(ev.ApplyFailed(log=log, finding=Finding(code=code, summary="Why not.")))
        await visit_case(site, story.case.ref)
        assert await page.inner_text("#attempt-1 summary .badge") == said
        assert "Why not." in await page.inner_text("#attempt-1")
        assert said in await page.inner_text("#timeline")
        assert "apply failed" not in await page.inner_text("main")
        assert await page.locator(".listing.log").count() == logs


async def test_attempts_count_upwards_and_terms_are_explained_where_they_appear(site, page):
    story = await (await (await Story.begin(site.bus, name="CVE-2026-0304")).prepared()).unbuilt()
    for _ in range(2):
        await (await story.planned()).record(ev.RewriteRefused(reason="It loses the check."))
    await story.given_up()
    assert await story.run.retry(story.member, story.case.inputs, TESTER)
    await (await (await (await story.analysed()).prepared()).unbuilt()).planned()
    passed = DECISION.model_copy(update={"reason": "The checker found no fault."})
    patch = await site.bus.blobs.put(fix("fits"))
    await story.record(ev.AttemptPrepared(patch=patch, decision=passed, rewrite=rewrite()))
    await story.verified()
    await visit_case(site, story.case.ref)
    assert await page.locator("#timeline .part").all_inner_texts() == [
        "Attempt 1 of generation 1",
        "Generation 2, opened by a retry",
        "Attempt 1 of generation 2",
        "Attempt 2 of generation 2",
    ]
    assert "#" not in await page.inner_text("#timeline")
    lines = "(cells) => cells.map((it) => { const r = new Range(); r.selectNodeContents(it);"
    lines += "return r.getClientRects().length; })"
    assert set(await page.locator(".service").evaluate_all(lines)) == {1}  # no word is broken
    facts = await page.inner_text("#facts")
    assert "3 of 4: it loaded, took effect" in facts and "reopened once by a retry" in facts
    assert "compares a rewrite with the original fix" in await explanations(page, "#attempt-2")
    assert "reopens a case" in await explanations(page, "#timeline")
    await visit(site, "runs", story.run.id)
    assert "How far a module got" in await explanations(page, "#cases")
    await visit(site, "hosts")
    assert "went down after loading" in await explanations(page, "#hosts")
    await visit(site, "bundles")
    assert "A group of hosts" in await explanations(page, "#bundles")


async def test_every_state_has_a_meaning():
    assert set(terms.STATES) == set(pages.State.__args__)
    assert set(terms.HOST_STATES) >= {*HostState.__args__, *Coverage}
    assert set(terms.BUNDLE_STATES) >= set(BundleState.__args__)


async def test_search_takes_a_part_and_finds_the_status_the_bundles_and_each_kernel(site, page):
    async def search(text):
        await page.get_by_role("searchbox").fill(text)
        async with page.expect_navigation():
            await page.keyboard.press("Enter")

    await visit(site, "hosts")
    await search(" 2026\u20110001 ")
    assert await page.inner_text(f"[data-key='{site.run.id}/{A}'] .badge") == "success"
    assert "canary" in await page.inner_text("#bundles tr:has-text('bundle-main-1')")
    await page.get_by_text(f"Which hosts are protected against {A}").click()
    await page.get_by_text("1 protected").first.wait_for()
    await search("MAIN-1")
    assert await page.locator("#bundles td:first-child a").all_inner_texts() == ["bundle-main-1"]
    await search(site.run.id[-6:])
    assert await page.locator("#runs td a").all_inner_texts() == [site.run.id]
    await search("<b>(.*")
    assert "No case, bundle or run has “<b>(.*”" in await page.inner_text("main")

    manifest = Manifest(entries=(ListEntry(name="CVE-2026-77305", line=1),))
    both = RunSettings(targets=(pin(), pin("9.9.9")))
    run = await create_run(site.bus, both, manifest, b"", TESTER)
    for path in ("?cve=7730", "hosts?cve=7730", f"runs/{run.id}/CVE-2026-77305"):
        await visit(site, path)
        await page.locator("tr", has_text="9.9.9").get_by_role("link", name="77305").click()
        await page.locator("#facts", has_text="9.9.9").wait_for()


async def test_a_download_is_named_by_cve_and_kernel_and_a_log_opens(site, page):
    story = await (await Story.begin(site.bus, name="CVE-2026-0306")).prepared()
    log = "<script>document.title = 'ran'</script> error: ‘x’"  # noqa: RUF001
    await (await story.unbuilt(log=log.encode())).planned()
    await (await story.prepared(rewrite())).verified()
    await visit_case(site, story.case.ref)
    async with page.expect_download() as started:
        await page.get_by_text("Download the module").click()
    assert (await started.value).suggested_filename == f"CVE-2026-0306_{TOY}.ko"
    async with page.expect_navigation() as opened:
        await page.get_by_text("whole log").click()
    assert await page.inner_text("body") == log and await page.title() != "ran"
    named = (await opened.value).headers["content-disposition"]
    assert named == f'inline; filename="CVE-2026-0306_{TOY}_build_1.log"'
    for kind in ArtifactKind:
        answer = await site.api.http.get(f"/runs/{story.run.id}/CVE-2026-0306/files/{kind}")
        assert answer.status_code == 404 or f"0306_{TOY}" in answer.headers["content-disposition"]


async def test_errors_are_pages_in_plain_words(site, page, monkeypatch):
    run = f"runs/{site.run.id}"
    monkeypatch.setattr(pages, "list_rings", None)  # a fault of the server's own
    for path, status, said in (
        ("runs/latest", 422, "A run's id looks like"),
        ("runs/20200101-000000-abcdef", 404, "has no run 20200101"),
        (f"{run}/CVE-2020-0001", 404, "has no CVE-2020-0001"),
        (f"{run}/{A}?kernel_version=x", 422, "uname -r"),
        (f"{run}/{A}/files/secrets", 422, "no file of this kind"),
        (f"{run}/{A}/files/failure", 404, "has no such failure"),
        (f"{run}?status=green&offset=-1", 422, "whole number"),
        ("hosts?ring=%5E", 422, "looks like canary"),
        ("nowhere", 404, "no page at this address"),
        (f"v1/tasks/x/cases/{A}/artifacts/module", 422, "value given"),
        ("bundles", 500, "A fault in livesmith"),
    ):
        assert (await visit(site, path)).status == status, path
        text = await page.inner_text("[role=alert]")
        assert said in text and not any(raw in text for raw in ("{", "^", "/v1", "openapi"))
    assert "error" in await site.api.json("/v1/tasks/x", None, 422, headers={"Accept": "text/html"})


async def test_every_page_fits_a_phone_has_contrast_and_is_in_the_navigation(site, page, tmp_path):
    story = await exercised(site.bus)
    await page.set_viewport_size({"width": 390, "height": 800})
    for name, path in {
        "runs": "",
        "run": f"runs/{site.run.id}",
        "search": f"?cve={A}",
        "bundles": "bundles",
        "bundle": f"runs/{site.bundle.ref.run_id}/bundle-main-1",
        "hosts": f"hosts?cve={A}",
        "error": "nowhere",
        "case": f"runs/{story.run.id}/{CVE}",
    }.items():
        await visit(site, path)
        sections = await page.locator("header .section").all_inner_texts()
        assert sections == ["Runs", "Bundles", "Hosts"]
        assert await page.evaluate(TOO_WIDE) == [], name
        for scheme in ("dark", "light"):
            await page.emulate_media(color_scheme=scheme)
            assert await page.evaluate(FAINT_TEXTS) == [], (name, scheme)
        await page.screenshot(path=tmp_path / f"{name}.png", full_page=True)
    line = page.locator("#attempt-1 tr.added").first
    mark, code = [await line.locator("td").nth(n).bounding_box() for n in (1, 2)]
    assert mark["y"] < code["y"] and code["x"] < 90 and code["height"] < 50

    # Each colour as a badge, on the page and on a card.
    tones = "success candidate manual_required failed in_progress patcher skipped plain"
    badges = "".join(f'<span class="badge {tone}">{tone}</span>' for tone in tones.split())
    html = f'{badges}<div class="card">{badges}</div>'
    await page.evaluate("(html) => document.body.insertAdjacentHTML('beforeend', html)", html)
    for scheme in ("dark", "light"):
        await page.emulate_media(color_scheme=scheme)
        assert await page.evaluate(FAINT_TEXTS) == []
