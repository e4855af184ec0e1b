"""What people are shown of the lines that ran, from events that are recorded on a real log."""

import json
import re

import pytest
from markdown_it import MarkdownIt

from livesmith import run_views
from livesmith.session import Session
from livesmith_benchmarks.evaluation.exercised import subsystem
from livesmith_cases.bundles import bundling
from livesmith_cases.rulings import Rulings
from livesmith_contracts.analysis import PatchedFile, PatchIR
from livesmith_contracts.exercise import Exercised, LineEvidence, WorkloadRun
from livesmith_contracts.report import Report
from livesmith_reporter.summary import summarize
from tests.support import ledger
from tests.support.exercises import (
    CHANGE,
    HEADLINE,
    LINES,
    RAN,
    UNREACHED,
    built,
    differing,
    exercised,
    tried,
)
from tests.support.processes import snapshot
from tests.support.runs import TESTER
from tests.support.stories import CVE, Story

COUNTS = {"ran": 1, "not_run": 1, "no_code": 0, "unknown": 0}
MARKED = re.compile(
    r"^ran under gadgets \| \+ +if \(!fits_new\(len\)\)\n"
    r"  \^ The check was evaluated, and rejected nothing\.\n"
    r"did not run +\| \+ +return -EINVAL;$",
    re.MULTILINE,
)


@pytest.fixture
def written(command, tmp_path):
    def folder_and_report(run, name=CVE):
        command("replay", run.id)
        folder = tmp_path / "runs" / run.id / name
        report = json.loads((folder / "report.json").read_bytes())
        assert report["projection_error"] is None
        return folder, report

    return folder_and_report


def approve(command, story):
    digest = story.case.module.blob.sha256
    command("approve", story.run.id, CVE, "--digest", digest, "--reason", "It is meant.")


def test_a_success_says_what_ran_and_no_more(on_bus, command, written, capsys):
    story = on_bus(exercised)
    folder, report = written(story.run)
    assert (report["status"], report["exercised"]) == ("success", "changed_lines")
    assert (report["headline"], report["line_counts"]) == (HEADLINE, COUNTS)
    assert report["summary"] == f"{HEADLINE} Replaces f in vmlinux."
    assert LineEvidence.model_validate_json((folder / "line_evidence.json").read_bytes()) == LINES
    page = (folder / report["line_evidence"]).read_text()
    assert MARKED.search(page) and "| widgets | set aside | It varies by itself. |" in page

    summary = json.loads((folder.parent / "summary.json").read_bytes())
    assert summary["exercised"] == {"changed_lines": 1, "function": 0, "none": 0}
    assert summary["line_counts"] == summary["cases"][0]["line_counts"] == COUNTS
    overview, status = (folder.parent / "summary.md").read_text(), command("status", story.run.id)
    assert f"({CVE}/line_evidence.md)" in overview
    for said in (overview, status.out):
        assert HEADLINE in said and "entered in 1 of 1 module, and a changed line ran in 1." in said
    assert HEADLINE in command("timeline", CVE, "--json").out
    assert not any(b"took effect" in path.read_bytes() for path in folder.parent.rglob("*.*"))
    run_views.LiveProgress(story.run, list).update(story.run.members)
    assert capsys.readouterr().err == f"{CVE}: success (level 3). {HEADLINE}\n"


def test_a_verification_that_recorded_nothing_claims_nothing(on_bus, written):
    async def old(bus):
        return await (await (await Story.begin(bus)).prepared()).verified()

    folder, report = written(on_bus(old).run)
    fields = ("exercised", "headline", "line_counts", "line_evidence")
    assert report["status"] == "success" and {report[name] for name in fields} == {None}
    assert json.loads((folder.parent / "summary.json").read_bytes())["exercised"] is None
    assert not list(folder.glob("line_evidence.*"))
    assert "changed line" not in (folder.parent / "summary.md").read_text()


def test_a_revoked_module_leaves_the_tally_and_loses_its_headline_on_the_console(
    on_bus, command, written
):
    story = on_bus(exercised)
    command("revoke", story.run.id, CVE, "--reason", "It leaks.")
    assert written(story.run)[1]["exercised"] == "changed_lines"
    said = command("status", story.run.id).out
    assert HEADLINE not in said and "changed line" not in said


def test_a_failed_workload_fails_the_case_with_its_difference(on_bus, settings, toy, written):
    async def failed(bus):
        story = await exercised(bus, differing(), fails=True)
        return await ledger.carried_on(bus, settings, story.run)

    run = on_bus(failed)
    folder, report = written(run)
    assert (report["status"], report["reason_code"]) == ("failed", "workload_failed")
    assert report["summary"] == CHANGE and summarize(run).exercised is None
    assert "line_evidence.md" in json.loads((folder / "failure.json").read_bytes())["evidence"]
    page = (folder / "line_evidence.md").read_text()
    assert "The module failed in the VM." in page and f"-read 9\n+{CHANGE}\n" in page


def test_a_review_page_leads_with_unrun_generated_code_and_the_difference(on_bus, command, written):
    seen = differing(generated_not_run=("livesmith_undo",))
    story = on_bus(lambda bus: exercised(bus, seen, (CHANGE,)))
    folder, report = written(story.run)
    assert report["candidate"]["to_judge"] == [CHANGE] and seen.headline in report["summary"]
    page = (folder / "candidate/review.md").read_text()
    lead = page.partition("\n## Questions")[0]
    places = [lead.index(said) for said in ("livesmith_undo", "-read 9", "with a difference")]
    assert places == sorted(places) and re.search(r"ran under gadgets +\d+ \| \+ +if", page)
    assert "behaves differently" in lead and not re.search("rewrite|took effect|verified", page)
    assert "verified" not in report["summary"]

    approve(command, story)
    folder, report = written(story.run)
    assert report["status"] == "success" and seen.headline in report["summary"]
    assert "livesmith_undo" in report["caveats"][0] and CHANGE in report["caveats"][1]
    assert (folder / "line_evidence.md").is_file()


def test_an_approval_from_another_run_covers_only_the_difference_that_was_shown(
    on_bus, command, written
):
    async def again(bus, change):
        story = await built(bus)
        await Rulings(bus).settle(story.member.history, TESTER)
        assert story.case.review
        await story.record(await tried(bus.blobs, story.case.module, differing(change), (change,)))
        return story.run

    approve(command, on_bus(lambda bus: exercised(bus, differing(), (CHANGE,))))
    assert written(on_bus(lambda bus: again(bus, CHANGE)))[1]["status"] == "success"
    folder, report = written(on_bus(lambda bus: again(bus, "Every read fails.")))
    assert (report["reason_code"], report["review"]) == ("review_required", None)
    assert "were not shown all of question 1." in (folder / "candidate/review.md").read_text()


def test_a_bundle_has_its_own_headline_and_each_fixs_with_what_was_accepted(
    on_bus, command, written, settings, toy, monkeypatch
):
    async def verify(job):
        assert job.case.inputs.bundle.fixes[0].accepted == (CHANGE,)
        return await tried(job.blobs, job.case.module, UNREACHED)

    async def build(job):
        return story.case.attempts[-1].build

    async def bundled(bus):
        session = Session(settings, bus, TESTER)
        planned = await bundling.plan(session, bundling.BundleOrder([CVE]))
        run = await bundling.request(session, planned, "normal")
        return await ledger.carried_on(bus, settings, run)

    story = on_bus(lambda bus: exercised(bus, differing(), (CHANGE,)))
    approve(command, story)
    monkeypatch.setattr(ledger, "verify", verify)
    monkeypatch.setattr(ledger, "build", build)
    folder, report = written(on_bus(bundled), "bundle-main-1")
    assert report["status"] == "success"
    for document in (report, json.loads((folder / "artifacts/manifest.json").read_bytes())):
        assert (document["exercised"], document["headline"]) == ("none", UNREACHED.headline)
        assert [fix["headline"] for fix in document["fixes"]] == [differing().headline]
        assert any(CHANGE in said for said in document["caveats"])
    assert differing().headline in (folder / "line_evidence.md").read_text()


def test_an_archive_holds_both_blobs_and_replays_to_the_same_folder(
    on_bus, command, written, tmp_path
):
    async def exported(bus):
        story = await exercised(bus)
        await story.run.catch_up()
        await ledger.exported(bus, story.run, tmp_path / "archive")
        return story

    story = on_bus(exported)
    attempt = story.case.attempts[-1]
    command("audit", "archive", "--integrity-only")
    command("replay", "archive", "--workdir", "again")
    assert snapshot(written(story.run)[0]) == snapshot(tmp_path / "again" / story.run.id / CVE)
    for blob in (attempt.build.changed_code, attempt.verify.line_evidence):
        file = tmp_path / "archive/blobs" / blob.sha256
        whole = file.read_bytes()
        file.write_bytes(b"{}")
        assert blob.sha256[:12] in command("audit", "archive", "--integrity-only", status=1).out
        file.write_bytes(whole)


def test_what_a_guest_said_stays_text(on_bus, written):
    def shapes(words):
        aside = WorkloadRun(name=words, result="set_aside", detail=words)
        runs = (differing(words).workloads[0].model_copy(update={"name": words}), aside)
        seen = differing(headline=words, generated_not_run=(words,), workloads=runs)
        lines = LineEvidence(lines=(LINES.lines[0].model_copy(update={"under": words}),))
        folder, _ = written(on_bus(lambda bus: exercised(bus, seen, (words,), lines=lines)).run)
        pages = [path.read_text() for path in sorted(folder.parent.rglob("*.md"))]
        assert len(pages) == 3 and not re.search("[\x1b\u202e]", "".join(pages))
        markdown = MarkdownIt("commonmark").enable("table")
        return [re.findall(r"<(?!code)\w+", markdown.render(page)) for page in pages]

    assert shapes("<b>x</b> [a](b) | `c|` **d** \x1b[2J\u202e\n```\n# h") == shapes("plain")


def test_eval_gives_the_shares_of_the_successes_that_have_a_record(
    on_bus, command, written, tmp_path
):
    entered = RAN.model_copy(update={"exercised": Exercised.FUNCTION})
    kinds = [(RAN, ()), (entered, ()), (UNREACHED, ()), (UNREACHED, ()), (None, ()), (RAN, ("?",))]
    runs = []
    for number, kind in enumerate(kinds, 1):
        name = f"CVE-2026-000{number}"
        (tmp_path / "cases" / name).mkdir(parents=True)
        (tmp_path / "cases" / name / "original.patch").touch()
        story = on_bus(lambda bus, kind=kind, name=name: exercised(bus, *kind, name=name))
        folder, report = written(story.run, name)
        runs += ["--run", folder.parent]
    shares = {
        "successes": 4,
        "function_entered": 2,
        "changed_line_ran": 1,
        "function_entered_share": 0.5,
        "changed_line_ran_share": 0.25,
    }
    assert json.loads(command("eval", "cases", *runs, "--json").out)["exercised"] == {
        "overall": shares,
        "by_subsystem": {"net": shares},
        "unrecorded": 1,
    }
    assert re.search(r"all +4 +2 \(50%\) +1 \(25%\)", command("eval", "cases", *runs).out)

    files = [
        PatchedFile(path=path, status="modified", hunk_count=1, compiled="sound" not in path)
        for path in ("include/net/x.h", "sound/usb.c", "drivers/net/can/dev.c")
    ]
    ir = PatchIR.model_validate(report["patch_ir"] | {"files": files})
    assert subsystem(Report.model_validate(report | {"patch_ir": ir})) == "drivers/net"
