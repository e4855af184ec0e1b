"""Real processes are killed and paused in the middle of real builds."""

import json
import os
import signal
from collections import Counter

import psutil
import pytest

from tests.conftest import DEBIAN
from tests.slow.test_demo import DEMO
from tests.support.processes import outcomes, snapshot, wait_until

SERVICES = ("resolver", "patcher", "verifier", "advisor")


def run_of(cli, fixes, name, cves):
    cli.write(f"{name}.txt", "\n".join(cves))
    return (
        "run",
        "--cves",
        f"{name}.txt",
        "--kernel-version",
        DEBIAN,
        "--fixes",
        fixes,
        "--workdir",
        name,
    )


def is_in_kpatch_build(process):
    try:
        children = psutil.Process(process.pid).children()
        return any("kpatch-build." in " ".join(child.cmdline()) for child in children)
    except psutil.Error:
        return False


def assert_one_outcome_a_step(events):
    asides = ("StepStarted", "StepDeferred")
    closing = [e for e in events if e["step"] and e["data"]["type"] not in asides]
    assert set(Counter(json.dumps([e["case"], e["step"]]) for e in closing).values()) == {1}


@pytest.mark.faults
@pytest.mark.takes_minutes
def test_six_processes_survive_a_killed_builder_and_a_paused_one(real_cli, demo_fixes, nats_url):
    cli = real_cli
    cli.env |= {
        "LIVESMITH_NATS_URL": nats_url,
        "LIVESMITH_ACK_SECONDS": "5",
        "LIVESMITH_BUILD_SLOTS": "1",
        "LIVESMITH_LONG_SLOTS": "0",
        "LIVESMITH_RESULT_CACHE": "0",
    }
    for service in SERVICES:
        cli.start("serve", service)
    cli.start("serve", "reporter", "--workdir", "reported")
    killed = cli.start("serve", "builder")
    client = cli.start(*run_of(cli, demo_fixes, "runs", DEMO))

    def builds(kind, builder):
        return [
            event["case"]["name"]
            for name in DEMO
            for event in cli.events(f"runs/latest/{name}")
            if event["data"]["type"] == kind and event["actor"].endswith(f":{builder.pid}")
        ]

    wait_until(lambda: is_in_kpatch_build(killed), 300)
    killed.kill()
    wait_until(lambda: not any("kpatch-build." in line for line in cli.processes()))

    paused = cli.start("serve", "builder")
    wait_until(lambda: is_in_kpatch_build(paused), 300)
    paused.send_signal(signal.SIGSTOP)
    (contested,) = wait_until(lambda: builds("StepStarted", paused))
    successor = cli.start("serve", "builder")
    wait_until(lambda: contested in builds("BuildSucceeded", successor), 600)
    paused.send_signal(signal.SIGCONT)
    wait_until(lambda: f"{contested} build was closed elsewhere" in paused.said(), 300)

    assert client.wait(900) == 1
    assert outcomes(cli.read("runs/latest/summary.json")) == DEMO
    assert len(builds("StepStarted", killed)) == 1 and builds("BuildSucceeded", killed) == []
    assert contested not in builds("BuildSucceeded", paused)
    assert_one_outcome_a_step(cli.events("runs/latest"))
    folder = (cli.folder / "runs/latest").resolve()
    wait_until(lambda: snapshot(cli.folder / "reported" / folder.name) == snapshot(folder))


def test_ctrl_c_leaves_no_process_and_the_run_can_be_resumed(real_cli, demo_fixes):
    cli, cve = real_cli, "CVE-2026-46101"
    cli.env["LIVESMITH_RESULT_CACHE"] = "0"
    commands = [run_of(cli, demo_fixes, "runs", [cve]), ("run", "--resume", "runs/latest")]
    for command, child in zip(commands, ["kpatch-build.", "-smp"], strict=True):
        run = cli.start(*command)
        wait_until(lambda c=child: any(c in line for line in cli.processes()), 300)
        os.killpg(run.pid, signal.SIGINT)
        assert run.wait(60) == 130
        assert cli.processes() == []
        assert "--resume" in run.said() and "Traceback" not in run.said()
    assert "no verifier" in cli.json("status", "latest")["unserved"][cve]
    assert outcomes(cli.json("run", "--resume", "latest")) == {cve: ("success", None)}
    assert_one_outcome_a_step(cli.events("runs/latest"))


@pytest.mark.faults
def test_two_runs_finish_when_the_one_that_started_the_server_ends_first(real_cli, demo_fixes):
    cli = real_cli
    first = cli.start(*run_of(cli, demo_fixes, "first", ["CVE-2026-53249"]))
    wait_until((cli.folder / "home/server.url").exists)
    second = cli.start(*run_of(cli, demo_fixes, "second", ["CVE-2026-46101", "CVE-2026-64114"]))
    wait_until((cli.folder / "second/latest/summary.json").exists)
    second.send_signal(signal.SIGSTOP)
    assert first.wait(600) == 0
    second.send_signal(signal.SIGCONT)
    assert second.wait(600) == 0
    assert cli.read("first/latest/summary.json")["counts"]["success"] == 1
    assert cli.read("second/latest/summary.json")["counts"]["success"] == 2
    assert cli.processes() == []
