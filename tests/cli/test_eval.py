"""Scores of runs that are recorded on a real log, with no build and no VM."""

import json
import shutil

import pytest

from livesmith_benchmarks.evaluation import cases
from livesmith_benchmarks.evaluation.metrics import METRICS
from livesmith_benchmarks.evaluation.observed import observe
from livesmith_benchmarks.evaluation.scores import evaluate
from livesmith_contracts.base import digest
from livesmith_reporter.folder import RunFolder
from livesmith_runtime.errors import InputError
from tests.support.stories import CVE, FILE, FUNCTION, candidate, fix
from tests.support.toy import TOY, edit

UNSAFE = "unsafe_success_count"


def write_case(folder, name=CVE, patch=b"", **labels):
    (folder / name).mkdir(parents=True, exist_ok=True)
    if patch is not None:
        (folder / name / "original.patch").write_bytes(patch)
    for label, value in labels.items():
        (folder / name / f"{label}.json").write_text(json.dumps(value))
    return folder


def test_a_run_sees_only_patches_and_checks(tmp_path):
    folder = write_case(tmp_path / "cases", patch=b"the fix", metadata={}, expected_failure=1)
    write_case(folder, "ours", b"another", expected={})
    for name in (f"{CVE}/rewritten.patch", f"{CVE}/check.sh", "ours/check.sh"):
        (folder / name).write_text("true")
    theirs, ours = found = cases.read(folder)
    (tmp_path / "scratch").mkdir()
    sources = cases.as_sources(found, tmp_path / "scratch", None, None)
    given = [sources.read(case.cve_id) for case in found]
    assert [[data for _, data in one.fixes] for one in given] == [[b"the fix"], [b"another"]]
    assert [bool(one.check) for one in given] == [False, True]
    assert (theirs.cve_id, theirs.labels) == (CVE, cases.Labels())
    assert cases.read(folder, ["ours"])[0].cve_id == ours.cve_id

    before = cases.version(folder, found)
    (folder / CVE / "rewritten.patch").write_text("other")
    assert cases.version(folder, found) == before
    (folder / CVE / "original.patch").write_text("other")
    assert cases.version(folder, found) != before


def test_bad_input_is_named(tmp_path):
    folder = write_case(tmp_path / "cases", expected={"expected_report_status": "fine"})
    for call, said in (
        (lambda: cases.read(folder / CVE), "holds 0 cases"),
        (lambda: cases.read(folder, ["other"]), "no case named other"),
        (lambda: cases.read(folder), "not a valid label: expected_report_status"),
        (lambda: observe([], [folder], None), "not a run's folder"),
    ):
        with pytest.raises(InputError, match=said):
            call()


async def written(story, workdir):
    folder = RunFolder(story.run, story.bus.blobs, workdir)
    await folder.write_all()
    return folder.path


def altered(run, name, change):
    copy = shutil.copytree(run, run.with_name(name))
    report = json.loads((copy / CVE / "report.json").read_text())
    change(report)
    (copy / CVE / "report.json").write_text(json.dumps(report))
    return copy


async def test_every_metric_and_result_follows_from_the_run_and_the_labels(bus, tmp_path):
    def score(*runs, **labels):
        shutil.rmtree(tmp_path / "cases", ignore_errors=True)
        found = cases.read(write_case(tmp_path / "cases", **labels))
        return evaluate("d", observe(found, runs, None)).summary

    story = await candidate(bus)
    waiting = await written(story, tmp_path / "waiting")
    bare = score(waiting)
    assert len(bare.metrics) == len(METRICS) == 13
    assert {name: value for name, value in bare.metrics.items() if name not in bare.no_cases} == {
        "rewrite_apply_rate": 1,
        "rewrite_build_improvement_rate": 1,
        "load_unload_pass_rate": 1,
        "evidence_completeness_rate": 0,
    }
    assert {bare.metrics[name] for name in bare.no_cases} == {None}
    assert "uname_r" in bare.failed_cases[0].reason
    total = bare.outcomes
    assert (total.reached, total.successes, total.candidates, total.average_attempts) == (
        1,
        0,
        1,
        2,
    )
    assert [item.status for item in bare.review] == ["waiting"]

    ranked = [{"source": "s", "reason": "r", "commit_id": digit * 40} for digit in "123"]
    (waiting / CVE / "metadata/candidate_commits.json").write_text(
        json.dumps({"candidates": ranked})
    )
    unit = {"file": FILE, "function": FUNCTION, "semantic_role": "security_boundary_check"}
    labels = {
        "expected": {"expected_commit": "2" * 12},
        "expected_change_units": {"units": [unit, unit | {"function": "other"}]},
        "expected_failure": {"category": "compile", "reason_code": "api_mismatch"},
        "expected_rewrite_plan": {"decision": "rewrite"},
    }
    assert list(score(waiting, patch=None, **labels).metrics.values())[:8] == [
        0,
        1,
        1,
        0.5,
        0.5,
        1,
        0,
        1,
    ]
    assert "commit_top3_recall" in score(waiting, **labels).no_cases

    def pin(report):
        report["audit"]["pinned"] = True
        report["verification"] |= {"level": 2}

    def leave_out(report):
        hunk = {"file": FILE, "hunk": 1, "line": 1, "state": "missing", "reason": "r"}
        report["audit"]["hunks"] = [hunk]

    def misfit(report):
        report["attempts"][1] |= {"result": "ApplyFailed", "module": None}

    pinned = score(waiting, altered(waiting, "pinned", pin))
    assert (pinned.outcomes.reached, pinned.outcomes.pinned, pinned.misses) == (0, 1, ())
    assert pinned.metrics["load_unload_pass_rate"] == 0
    assert score(altered(waiting, "part", leave_out)).outcomes.causes == {"fix_not_in_module": 1}
    rates = score(altered(waiting, "misfit", misfit)).metrics
    assert (rates["rewrite_apply_rate"], rates["rewrite_build_improvement_rate"]) == (0, 0)

    approved = await written(await story.reviewed("approved"), tmp_path / "approved")
    safe = score(approved, expected={"expected_report_status": "manual_required"})
    assert (safe.metrics[UNSAFE], safe.outcomes.approved, safe.review[0].status) == (
        0,
        1,
        "approved",
    )
    judged = {"judged_patches": {digest(fix("fits")): "deviates"}}
    assert score(approved, expected=judged).metrics[UNSAFE] == 1
    unreviewed = altered(approved, "unreviewed", lambda report: report.update(review=None))
    assert score(unreviewed).metrics[UNSAFE] is None
    assert score(unreviewed, expected={"expected_report_status": "failed"}).metrics[UNSAFE] == 1
    (approved / CVE / "artifacts/livepatch.ko").write_bytes(b"another")
    assert "the module, with its digest" in score(approved).failed_cases[0].reason


@pytest.mark.slow
def test_the_command_runs_a_subset_and_scores_it_again(cli, toy, local_command):
    folder = cli.folder / "cases"
    unused = edit(toy, "sound/usb.c", "return 1", "return 2").encode()
    write_case(folder, patch=unused)
    write_case(folder, "mislabelled", unused, expected={"expected_report_status": "success"})
    write_case(folder, "left out", unused)
    first = cli.json(
        "eval", "cases", "--kernel-version", TOY, "--case", f"{CVE},mislabelled", status=1
    )
    assert first["outcomes"]["causes"] == {"not_compiled": 2}
    assert first["metrics"]["evidence_completeness_rate"] == 1

    shutil.rmtree(cli.folder / "home")
    shutil.rmtree(toy.folder)
    assert "none has a module" in local_command("eval", "cases", "--run", "latest", status=1).out
    _, again = sorted((cli.folder / "eval").iterdir())
    assert cli.read(again / "evaluation_summary.json") == first | {"not_run": ["left out"]}
    assert (
        cli.read(again / "metric_breakdown.json")["report"]["evidence_completeness_rate"]["right"]
        == 2
    )
    rows = map(json.loads, (again / "case_results.jsonl").read_text().splitlines())
    assert [(row["case_id"], row["actual_status"]) for row in rows] == [
        (CVE, "skipped"),
        ("mislabelled", "skipped"),
    ]
