"""The web sources, against loopback stand-ins."""

import asyncio
import contextlib
import gzip
import json
from dataclasses import replace

import pytest

from livesmith_resolver import throttle
from livesmith_resolver.fetch import ATTEMPTS, MAX_REPLY_BYTES
from livesmith_resolver.resolve import Question, Resolver
from livesmith_resolver.settings import load_resolver_settings
from livesmith_resolver.versions import Kernel
from livesmith_runtime.errors import InputError
from tests.support import cves
from tests.support.cves import CVE, DIFF, MAINLINE, STABLE, TITLE
from tests.support.web import BOT_WALL, NOT_FOUND, PUBLISHED, Reply, mboxrd, stand_ins

PATCH = cves.format_patch(STABLE)
QUESTION = Question(CVE, Kernel.of_release("6.1.8"))
LOCAL = replace(QUESTION, records=[(".mbox", cves.announcement())])
RECORDS = {
    "vulns": (f"{PUBLISHED}.dyad", cves.dyad()),
    "cve_services": (f"/api/cve/{CVE}", cves.cve_json()),
    "lore": ("/linux-cve-announce/?q=", mboxrd(cves.announcement())),
    "nvd": (f"/rest/json/cves/2.0?cveId={CVE}", cves.nvd_reply(STABLE)),
}
# Each with the number of requests that it deserves.
TROUBLES = {
    "403": (Reply(b"Forbidden", 403), 1),
    "429": (Reply(b"", 429), ATTEMPTS),
    "500": (Reply(b"", 500), ATTEMPTS),
    "503": (Reply(BOT_WALL, 503), ATTEMPTS),
    "time-out": (Reply(hangs=True), None),
    "empty": (Reply(b""), 1),
    "HTML": (Reply(BOT_WALL), 1),
    "oversized": (Reply(b"#" * (MAX_REPLY_BYTES + 1)), 1),
    "a bomb": (Reply(gzip.compress(b"#" * 9 * 2**20), headers={"Content-Encoding": "gzip"}), 1),
}


@pytest.fixture
def web(monkeypatch, no_certificates):
    with stand_ins() as servers:
        for name, value in servers.environment.items():
            monkeypatch.setenv(name, value)
        yield servers


@pytest.fixture
def ask(web, tmp_path):
    async def ask(*questions):
        async with contextlib.aclosing(Resolver(load_resolver_settings(), tmp_path)) as resolver:
            return [await resolver.resolve(question) for question in questions or [QUESTION]][-1]

    return ask


def said_by(server, answer, kind=None):
    sources = answer.resolution.sources
    return [s for s in sources if s.name.startswith(f"{server.url}/") and kind in (None, s.kind)]


def stable_mail(sender="gregkh@linuxfoundation.org", series="6.1", upstream=MAINLINE, diff=DIFF):
    return (
        f"From: A <{sender}>\nSubject: [PATCH {series} 012/200] {TITLE}\nMessage-ID: <1@x>\n\n"
        f"6.1-stable review patch.\n\ncommit {upstream} upstream.\n\n---\n{diff}\n"
    ).encode()


@pytest.mark.parametrize("source", RECORDS)
async def test_any_one_source_leads_from_the_id_to_the_patch(web, ask, source):
    web[source].pages.update([RECORDS[source]])
    web["patches"].pages[f"/patch/?id={STABLE}"] = PATCH.encode()
    answer = await ask()
    (commit,) = answer.resolution.selected
    assert (answer.patch, commit.commit_id, commit.title) == (PATCH, STABLE, TITLE)
    assert commit.origin == f"{web['patches'].url}/patch/?id={STABLE}"
    assert bool(answer.resolution.doubt_against_skip) == (source == "lore")
    record = said_by(web[source], answer)[0]
    assert record.status == "answered" and record.fetched_at
    assert STABLE.encode() in answer.blobs[record.blob.sha256]


@pytest.mark.parametrize("trouble", TROUBLES)
@pytest.mark.parametrize("source", [*RECORDS, "patches", "mail"])
async def test_a_source_in_trouble_is_unavailable_and_nothing_else(
    web, ask, monkeypatch, source, trouble
):
    server = web["lore" if source == "mail" else source]
    server.otherwise, requests = TROUBLES[trouble]
    if server.otherwise.hangs:
        monkeypatch.setenv("LIVESMITH_SOURCE_SECONDS", "0.05")
    answer = await ask(QUESTION if source in RECORDS else LOCAL)
    assert [said.status for said in said_by(server, answer)] == ["unavailable"]
    assert answer.patch is None and answer.resolution.obstacle.code == "patch_fetch_failed"
    assert answer.resolution.verdict == ("unknown" if source in RECORDS else "fix_found")
    if requests:
        assert len(server.requests) == (
            ATTEMPTS if (source, trouble) == ("nvd", "403") else requests
        )


async def test_what_a_source_does_not_have_is_told_from_its_being_down(web, ask):
    answer = await ask()
    assert {source.status for source in answer.resolution.sources} == {"absent"}
    assert all(web[source].requests for source in RECORDS)
    assert answer.resolution.verdict == "unknown"
    assert {s.status for s in (await ask(LOCAL)).resolution.sources[1:]} == {"absent"}


async def test_a_404_that_is_not_about_the_cve_is_no_answer(web, ask, monkeypatch):
    monkeypatch.setenv("LIVESMITH_NVD_API_KEY", "secret-key")
    web["nvd"].otherwise = Reply(b"", 404, {"message": "Invalid apiKey: secret-key"})
    web["cve_services"].otherwise = Reply(NOT_FOUND, 404)
    answer = await ask()
    assert said_by(web["cve_services"], answer)[0].status == "unavailable"
    assert "API key was refused" in said_by(web["nvd"], answer)[0].detail
    assert web["nvd"].requests[0][1]["apiKey"] == "secret-key"
    assert b"secret" not in answer.resolution.to_json()


async def test_a_password_in_an_address_is_used_and_not_recorded(web, ask, monkeypatch):
    monkeypatch.setenv("LIVESMITH_VULNS_URL", web["vulns"].url.replace("//", "//me:secret@"))
    answer = await ask()
    assert web["vulns"].requests[0][1]["Authorization"].startswith("Basic ")
    assert said_by(web["vulns"], answer) and b"secret" not in answer.resolution.to_json()


async def test_a_passing_fault_is_retried_and_an_answer_is_cached(web, ask):
    web["vulns"].pages.update([RECORDS["vulns"]])
    web["vulns"].first = [Reply(status=502), Reply(status=429)]
    web["patches"].otherwise = Reply(BOT_WALL)
    web["mirror"].pages[f"/{STABLE}.patch"] = PATCH.encode()
    assert (await ask()).patch == PATCH
    web["vulns"].pages.clear()
    web["mirror"].pages.clear()
    assert (await ask()).patch == PATCH


async def test_a_record_is_asked_for_again_once_it_is_old(web, ask, monkeypatch):
    monkeypatch.setenv("LIVESMITH_RECORD_HOURS", "0")
    web["vulns"].pages.update([RECORDS["vulns"]])
    assert (await ask()).resolution.verdict == "fix_found"
    web["vulns"].pages = {f"/cve/rejected/2026/{CVE}.json": cves.cve_json()}
    assert (await ask()).resolution.verdict == "rejected"


async def test_the_patch_of_another_commit_is_not_taken(web, ask):
    web["patches"].otherwise = Reply(cves.format_patch(MAINLINE).encode())
    assert (await ask(LOCAL)).patch is None


async def test_a_long_pause_that_one_worker_is_asked_for_holds_for_the_next(web, ask):
    web["nvd"].otherwise = Reply(status=429, headers={"Retry-After": "900"})
    await ask()
    assert "pause" in said_by(web["nvd"], await ask())[0].detail
    assert len(web["nvd"].requests) == 1


async def test_a_host_that_keeps_failing_is_left_alone(web, ask):
    web["patches"].otherwise = Reply(status=500)
    await ask(*[LOCAL] * 6)
    assert len(web["patches"].requests) == 3 * ATTEMPTS


async def test_workers_share_one_rate_limit(tmp_path, monkeypatch):
    now, sent = [1000.0], []

    async def sleep(seconds):
        now[0] += seconds

    monkeypatch.setattr(throttle, "time", type("Clock", (), {"time": lambda: now[0]}))
    monkeypatch.setattr(asyncio, "sleep", sleep)
    workers = [throttle.Throttle(tmp_path / "nvd", 5) for _ in range(3)]
    for number in range(12):
        assert await workers[number % 3].take_turn(patience=60)
        sent.append(now[0] - 1000)
    assert sent == [0] * 5 + [30] * 5 + [60] * 2


async def test_the_mailing_list_is_the_last_resort(web, ask):
    other = DIFF.replace("x = 2", "x = 666")
    strangers = [
        stable_mail(sender="someone@example.org", diff=other),
        stable_mail(series="6.6", diff=other),
        stable_mail(upstream=STABLE, diff=other),
    ]
    web["lore"].pages["/stable/?q="] = mboxrd(*strangers)
    assert (await ask(LOCAL)).patch is None
    web["lore"].pages["/stable/?q="] = mboxrd(stable_mail(), stable_mail(diff=other))
    assert (await ask(LOCAL)).patch is None
    web["lore"].pages["/stable/?q="] = mboxrd(*strangers, stable_mail())
    answer = await ask(LOCAL)
    assert DIFF in answer.patch and answer.resolution.selected[0].message_id == "<1@x>"
    assert "not authenticated" in answer.resolution.doubt_against_skip


async def test_a_mailed_notice_of_rejection_holds_the_case_until_a_record_confirms_it(web, ask):
    notice = f"From: <gregkh@kernel.org>\nSubject: REJECTED: {CVE}: {TITLE}\n\nIt is.\n".encode()
    web["lore"].pages["/linux-cve-announce/"] = mboxrd(cves.announcement(), notice)
    held = (await ask()).resolution
    assert held.verdict == "unknown" and "rejected, but its sender" in held.obstacle.summary
    rejected = {"totalResults": 1, "vulnerabilities": [{"id": CVE, "vulnStatus": "Rejected"}]}
    web["nvd"].pages["/rest"] = json.dumps(rejected).encode()
    assert (await ask()).resolution.verdict == "rejected"


LATER = cves.announcement("CVE-2026-0002", [("6.1.9", STABLE, "6.1.12", cves.sha("mend"))])
MENDS = stable_mail(upstream=cves.sha("mend")).replace(
    b"\n---", f"\nFixes: {MAINLINE[:12]} (x)\n---".encode(), 1
)


@pytest.mark.parametrize(
    ("inbox", "mail", "doubt"),
    [
        ("linux-cve-announce", LATER, "brings a bug of its own, CVE-2026-0002"),
        ("linux-cve-announce", cves.announcement(), None),
        ("stable", MENDS, "mends the fix"),
        ("stable", MENDS.replace(b"Fixes:", b"This reverts commit"), "reverts the fix"),
        ("stable", MENDS.replace(b"Fixes:", b"See also"), None),
        ("stable", MENDS.replace(b"gregkh@", b"someone@"), None),
        ("stable", stable_mail(), None),
    ],
    ids=range(7),
)
async def test_without_a_clone_the_lists_are_searched_for_later_fixes(web, ask, inbox, mail, doubt):
    web["patches"].pages["/patch/"] = PATCH.encode()
    web["lore"].pages[f"/{inbox}/?q=b%3A{STABLE[:12]}%2A+OR+b%3A{MAINLINE[:12]}"] = mboxrd(mail)
    for question in (LOCAL, replace(LOCAL, fixes=[("own.patch", PATCH.encode())])):
        answer = await ask(question)
        assert answer.patch == PATCH
        assert [doubt in found.summary for found in answer.resolution.doubts] == [True] * bool(
            doubt
        )


async def test_a_search_for_later_fixes_that_fails_is_not_taken_for_none(web, ask):
    web["patches"].pages["/patch/"] = PATCH.encode()
    web["lore"].otherwise = Reply(BOT_WALL)
    (doubt,) = (await ask(LOCAL)).resolution.doubts
    assert "search for later fixes" in doubt.summary and "bot wall" in doubt.summary


async def test_the_fix_of_a_cve_that_the_fix_brought_is_fetched_too(web, ask):
    mend = cves.format_patch(
        cves.sha("mend"), DIFF.replace("x = 2", "x = 3").replace("x = 1", "x = 2")
    )
    web["patches"].pages[f"/patch/?id={STABLE}"] = PATCH.encode()
    question = replace(LOCAL, records=[*LOCAL.records, ("CVE-2026-0002.mbox", LATER)])
    assert (await ask(question)).resolution.obstacle.code == "patch_fetch_failed"
    web["patches"].pages[f"/patch/?id={cves.sha('mend')}"] = mend.encode()
    answer = await ask(question)
    assert (answer.patch, answer.resolution.doubts) == (PATCH + mend, ())


async def test_an_abbreviated_commit_is_spelled_out(web, tmp_path):
    link = f"https://github.com/torvalds/linux/commit/{STABLE[:12]}"
    web["patches"].pages[f"/patch/?id={STABLE[:12]}"] = PATCH.encode()
    question = replace(QUESTION, records=[(".json", cves.foreign_json("kernel", "", link))])
    async with contextlib.aclosing(Resolver(load_resolver_settings(), tmp_path)) as resolver:
        assert (await resolver.find(question)).commit_ids == [STABLE]


async def test_offline_nothing_is_asked(web, ask, monkeypatch):
    await ask(replace(QUESTION, offline=True), replace(LOCAL, offline=True))
    monkeypatch.setenv("LIVESMITH_OFFLINE", "1")
    await ask(QUESTION, LOCAL)
    assert web.requests == []


@pytest.mark.parametrize("saved", ["{}\r", '"{}"', "'{}'\r", " {} ", "{}/"])
async def test_a_setting_means_the_same_however_its_file_was_saved(web, ask, monkeypatch, saved):
    monkeypatch.setenv("LIVESMITH_VULNS_URL", saved.format(web["vulns"].url))
    web["vulns"].pages.update([RECORDS["vulns"]])
    assert (await ask()).resolution.commit_ids == [STABLE]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("NVD_URL", "nvd.example.org"),
        ("NVD_URL", "https://me:secret@nvd.example.org # ours"),
        ("LORE_URL", "https://example.org:secret"),
        ("PATCH_URLS", "https://example.org/patch"),
        ("NVD_API_KEY", "secret # ours"),
        ("OFFLINE", "maybe"),
    ],
)
def test_a_setting_that_makes_no_sense_is_refused_by_name(monkeypatch, name, value):
    monkeypatch.setenv(f"LIVESMITH_{name}", value)
    with pytest.raises(InputError, match=f"LIVESMITH_{name}") as refusal:
        load_resolver_settings()
    assert "secret" not in json.dumps([str(refusal.value), refusal.value.hint])


async def test_a_host_that_cannot_be_reached_is_tried_for_one_cve_only(web, ask):
    web["nvd"].shutdown()
    web["nvd"].server_close()
    first, second = [said_by(web["nvd"], await ask(*[QUESTION] * n))[0] for n in (1, 2)]
    assert first.status == second.status == "unavailable"
    assert "no connection" in first.detail and "kept failing" in second.detail
