"""Whole runs in which the stand-in plays the model."""

import json
import re

import pytest

from tests.conftest import DEBIAN
from tests.support.model import (
    CHECK,
    KEY,
    USE,
    action,
    block,
    completion,
    error,
    in_turn,
    patch_reply,
    stubborn_fix,
)
from tests.support.processes import outcomes, snapshot
from tests.support.toy import TOY
from tests.support.web import BOT_WALL, Reply

CVE = "CVE-2026-0001"


def run(cli, model, fixes, *more, release=TOY, **settings):
    cli.env |= model.environment | {f"LIVESMITH_MODEL_{k.upper()}": v for k, v in settings.items()}
    cli.write("cves.txt", "\n".join(fixes))
    for cve, fix in fixes.items():
        cli.write(f"fixes/{cve}.patch", fix)
    command = ("run", "--cves", "cves.txt", "--kernel-version", release, "--fixes", "fixes")
    return outcomes(cli.json(*command, *more, status=1))


def consultations(cli, cve=CVE):
    facts = (event["data"] for event in cli.events(f"runs/latest/{cve}"))
    return [fact["consultation"] for fact in facts if fact.get("consultation")]


def wrong_patch(job, told):
    return patch_reply(block("\tnot_there();\n", CHECK + USE))


def test_a_model_that_fails_leaves_the_rules_outcome_and_a_note(cli, model):
    failures = {
        "answered 429": error(429, "limit_requests", KEY),
        "no chat completion": Reply(BOT_WALL),
        "no answer in 2 s": Reply(hangs=True),
        "does not end with a JSON object": completion(f"Sure! Your key is {KEY}."),
        "saw no safe patch": action("give_up", reason="I see no way."),
    }
    cases = {f"CVE-2026-000{n}": note for n, note in enumerate(failures, 1)}
    model.script = lambda job, told: failures[cases[re.search(r"CVE-[-\d]+", told[0])[0]]]
    ended = run(cli, model, dict.fromkeys(cases, stubborn_fix()), seconds="2")
    assert set(ended.values()) == {("manual_required", "context_mismatch")}
    for cve, note in cases.items():
        (consultation,) = consultations(cli, cve)
        assert note in consultation["note"] and "rules' outcome stands" in consultation["note"]
    assert consultation["explanation"] == "I see no way."
    kept = snapshot(cli.folder / "home") | snapshot(cli.folder / "runs")
    assert not [name for name, data in kept.items() if data and KEY.encode() in data]
    assert str(cli.folder) not in json.dumps(model.bodies)


@pytest.mark.parametrize(
    ("more", "settings", "jobs", "note"),
    [
        (["--confidential"], {}, [], "confidential"),
        ([], {"url": "", "api_key": ""}, [], "No model is configured"),
        ([], {"calls": "2"}, ["patch"] * 2, "used its 2 calls"),
        ([], {"tokens": "50000"}, ["patch"] * 2, "could exceed its 50000 tokens"),
    ],
)
def test_the_model_is_asked_no_more_than_it_may_be(cli, model, more, settings, jobs, note):
    model.script = lambda *asked: completion(wrong_patch(*asked), usage=(24_000, 800))
    ended = run(cli, model, {CVE: stubborn_fix()}, *more, **settings)
    assert ended == {CVE: ("manual_required", "context_mismatch")}
    assert model.jobs == jobs and note in consultations(cli)[-1]["note"]


def test_a_claim_is_a_skip_only_once_a_person_has_approved_it(cli, model):
    quotes = [{"file": "net/core.c", "text": "static int limit = 16;"}]
    model.script = in_turn(action("not_affected", reason="It has a limit.", quotes=quotes))
    ended = run(cli, model, {CVE: stubborn_fix()})
    assert ended == {CVE: ("manual_required", "not_affected_claimed")}
    step = cli.read(f"runs/latest/{CVE}/report.json")["next_step"]
    cli(
        "approve",
        "latest",
        CVE,
        "--digest",
        re.search(r"--digest (\w+)", step)[1],
        "--reason",
        "So.",
    )
    report = cli.read(f"runs/latest/{CVE}/report.json")
    assert (report["status"], report["skip_reason"]) == ("skipped", "not_affected")


def test_the_models_patch_becomes_the_second_attempt_and_replay_asks_nothing(
    real_cli, debian, model
):
    path, use = "fs/proc/version.c", "\tseq_printf(m, linux_proc_banner,\n"
    use += "\t\tutsname()->sysname,\n\t\tutsname()->release,\n"
    check = "\tif (!m->size)\n\t\treturn -EINVAL;\n"
    fix = stubborn_fix(check, path)
    model.script = in_turn(
        action("look_up", lookups=[{"tool": "read", "name": "version_proc_show"}]),
        patch_reply(block(use, check + use, path)),
    )
    # With none of the fix's context in the target, a person has the last word.
    ended = run(real_cli, model, {CVE: fix}, release=DEBIAN)
    assert ended == {CVE: ("manual_required", "review_required")}
    facts = [event["data"] for event in real_cli.events(f"runs/latest/{CVE}")]
    assert [fact["rewrite"]["strategy"] for fact in facts if fact.get("rewrite")] == ["model_patch"]
    report = real_cli.read(f"runs/latest/{CVE}/report.json")
    assert (len(report["attempts"]), report["verification"]["result"]) == (2, "passed")
    real_cli("replay", "latest", "--workdir", "again")
    folder = (real_cli.folder / "runs/latest").resolve()
    assert snapshot(real_cli.folder / "again" / folder.name) == snapshot(folder)
    assert report["advice"]["basis"] == "rules and model"
    assert model.jobs == ["patch"] * 2 and use in model.asked[1][1][1]
