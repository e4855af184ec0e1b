"""The command line on a real embedded server. The toy target's cases all end before a build."""

import hashlib
import json
import shutil
import signal

import pytest

from livesmith_kernel.patch import unified_diff
from tests.support.processes import outcomes, snapshot, wait_until
from tests.support.toy import TOY, edit, make_toy_target

RUN = ("run", "--cves", "cves.txt", "--kernel-version", TOY)
ONE, TWO, THREE, FOUR, FIVE, SIX = (f"CVE-2026-000{n}" for n in range(1, 7))
LATER = "void later(int n)\n{{\n\tstep(n, {});\n}}\n".format
UNPLACEABLE = unified_diff("net/part.c", LATER(1), LATER(2))
REPORT_FIELDS = {
    *("cve_id", "kernel_version", "status", "sources", "selected_commit", "patch_ir"),
    *("change_units", "attempts", "final_patch", "artifact", "failure_category"),
    *("failure_reason", "verification", "reproducibility", "reason_code", "next_step"),
}


def not_compiled(toy):
    return edit(toy, "sound/usb.c", "1", "2")


def test_every_case_gets_a_report_and_replay_gives_the_same_bytes(cli, toy):
    cli.write(
        "cves.txt", f"{ONE} {TWO}\n{THREE}\n<b>[oops](x)|\x1b[2J\n{FOUR}\n{FIVE}\n{SIX}\n{ONE}\n"
    )
    cli.write(f"fixes/{ONE.lower()}.patch", not_compiled(toy))
    cli.write(f"fixes/{TWO}/series", "# order\r\nb.patch -p1\r\na.patch\r\n")
    cli.write(f"fixes/{TWO}/b.patch", edit(toy, "net/part.c", "1", "2"))
    cli.write(f"fixes/{TWO}/a.patch", edit(toy, "arch/x86/entry.S", "nop", "pause"))
    cli.write(f"fixes/{THREE}.diff", UNPLACEABLE)
    cli.write(f"fixes/{FOUR}.patch", "<html>Are you a robot?</html>")
    record = {"cveMetadata": {"cveId": FIVE, "state": "PUBLISHED"}, "containers": {"cna": {}}}
    cli.write(f"records/cve/rejected/2026/{FIVE}.json", json.dumps(record))
    cli.write(
        f"records/cve/published/2026/{SIX}.dyad", f"5.0:{'bad0' * 10}:6.1.9:{'c0ffee00' * 5}\n"
    )

    done = cli(*RUN, "--fixes", "fixes", "--records", "records", status=1)
    summary = cli.read("runs/latest/summary.json")
    assert outcomes(summary) == {
        ONE: ("skipped", "not_compiled"),
        TWO: ("manual_required", "unsupported_file"),
        THREE: ("manual_required", "context_mismatch"),
        "invalid-line-3": ("skipped", "invalid_id"),
        FOUR: ("manual_required", "patch_malformed"),
        FIVE: ("skipped", "rejected"),
        SIX: ("manual_required", "patch_fetch_failed"),
    }
    assert summary["duplicates"] == [{"cve_id": ONE, "line": 7, "first_line": 1}]
    assert "line 3: not a CVE id" in done.stderr and "\x1b" not in done.stdout + done.stderr
    assert r"\<b\>\[oops\](x)\|" in (cli.folder / "runs/latest/summary.md").read_text()
    for name in outcomes(summary):
        report = cli.read(f"runs/latest/{name}/report.json")
        assert report.keys() >= REPORT_FIELDS and report["next_step"]
        assert cli.read(f"runs/latest/{name}/state.json")["stage"] == "ReportWritten"
    assert "c0ffee" in cli.read(f"runs/latest/{SIX}/report.json")["next_step"]
    assert cli.processes() == []

    lines = (cli.folder / f"runs/latest/{THREE}/events.jsonl").read_bytes().splitlines()
    chain = [None, *(hashlib.sha256(line).hexdigest() for line in lines[:-1])]
    assert [json.loads(line)["prev_digest"] for line in lines] == chain
    assert all(json.loads(line)["tool_results"] for line in lines[1:])

    folder = (cli.folder / "runs/latest").resolve()
    before = snapshot(folder)
    assert not any(str(cli.folder).encode() in content for content in before.values() if content)
    shutil.rmtree(folder)
    cli("replay", summary["run_id"], "--workdir", "again")
    assert snapshot(cli.folder / "again" / folder.name) == before


@pytest.mark.slow
def test_a_retry_opens_a_generation_and_keeps_the_earlier_one(cli, toy):
    cli.write("cves.txt", f"{ONE}\n")
    cli.write(f"fixes/{ONE}.patch", UNPLACEABLE)
    run_id = cli.json(*RUN, "--fixes", "fixes", "--workdir", "out", status=1)["run_id"]
    notes = cli.write(f"out/latest/{ONE}/notes.txt", "mine")
    cli.write(f"fixes/{ONE}.patch", not_compiled(toy))
    assert outcomes(cli.json("retry", run_id, "--fixes", "fixes")) == {
        ONE: ("skipped", "not_compiled")
    }
    assert (
        cli.read(f"out/latest/{ONE}/generations/1/failure.json")["reason_code"]
        == "context_mismatch"
    )
    assert notes.read_text() == "mine"
    notes.unlink()
    cli("replay", "latest", "--workdir", "again")
    assert snapshot(cli.folder / "again" / run_id) == snapshot(cli.folder / "out" / run_id)
    assert "nothing to retry" in cli("retry", run_id, status=2).stderr


@pytest.mark.slow
def test_a_fleets_table_gives_a_summary_as_long_as_its_cves(cli, toy):
    rows = (f"host{row // 25},CVE-2026-{1000 + row % 25}\n" for row in range(200_000))
    cli.write("cves.txt", "host,cve\n" + "".join(rows))
    summary = cli.json(*RUN, "--offline", status=1)
    assert summary["total"] == len(summary["duplicates"]) == 25
    page = (cli.folder / "runs/latest/summary.md").read_text()
    assert page.count("\n") < 100 and "5 more are in `summary.json`" in page


@pytest.mark.slow
def test_several_targets_add_a_folder_level(cli, toy):
    make_toy_target(cli.folder / "cache", "6.6.0-toy")
    cli.write("cves.txt", ONE)
    cli.write(f"fixes/{ONE}.patch", not_compiled(toy))
    printed = cli(*RUN, "--kernel-version", "6.6.0-toy", "--fixes", "fixes").stdout
    assert printed.split()[-3:] == [ONE, "not_compiled", "not_compiled"]
    assert cli.read(f"runs/latest/6.6.0-toy/{ONE}/report.json")["kernel_version"] == "6.6.0-toy"
    assert cli.read(f"runs/latest/{TOY}/{ONE}/report.json")["kernel_version"] == TOY


@pytest.mark.slow
def test_a_faulty_series_holds_its_own_case_only(cli, toy):
    cli.write("cves.txt", f"{ONE} {TWO} {THREE} {FOUR}")
    cli.write(f"fixes/{ONE}/series", "../../cves.txt\n")
    cli.write(f"fixes/{TWO}/series", "absent.patch\n")
    cli.write(f"fixes/{THREE}/0001-a.patch", not_compiled(toy))
    cli.write(f"fixes/{THREE}/0002-b.patch", "")
    cli.write(f"fixes/{FOUR}.patch", not_compiled(toy))
    cases = cli.json(*RUN, "--fixes", "fixes", status=1)["cases"]
    assert [case["status"] for case in cases] == ["manual_required"] * 3 + ["skipped"]
    for case, cause in zip(
        cases, ["outside its folder", "absent.patch", "0002-b.patch"], strict=False
    ):
        assert cause in case["summary"]


@pytest.mark.parametrize(
    ("arguments", "message", "remedy"),
    [
        (("run", "--cves", "absent.txt", "--kernel-version", TOY), "No such file", "Give the path"),
        (
            ("run", "--cves", "empty.txt", "--kernel-version", TOY),
            "is empty",
            "one id on each line",
        ),
        (("run", "--cves", "cves.txt"), "6.6.102-5.2.an23.x86_64 is not prepared", TOY),
        ((*RUN[:-1], "6.1.0-9-amd64"), "not prepared", "livesmith target prepare 6.1.0-9-amd64"),
        ((*RUN[:-1], "../home"), "not a kernel release", "uname -r"),
        ((*RUN, "--fixes", "absent"), "not a folder", "Give a folder"),
        ((*RUN, "--workdir", "cves.txt"), "cves.txt cannot be written", "Give a --workdir"),
        (("run", "--resume", "20260101-000000-abcdef"), "no run", "livesmith status"),
        (("status", "a.>"), "does not name a run", "livesmith status"),
        (("target", "prepare", "9.9-custom"), "is unknown", "--source"),
    ],
)
def test_bad_input_exits_2_and_says_what_to_do(cli, arguments, message, remedy):
    cli.write("cves.txt", ONE)
    cli.write("empty.txt", "")
    said = cli(*arguments, status=2).stderr
    assert message in said and remedy in said
    assert not (cli.folder / "runs").exists()


@pytest.mark.slow
def test_work_without_a_worker_is_shown_and_can_be_cancelled(cli, nats_url):
    cli.env["LIVESMITH_NATS_URL"] = nats_url
    cli.write("cves.txt", f"{ONE} {TWO}")
    client = cli.start(*RUN)
    wait_until(lambda: "Waiting: no resolver is running" in client.said())
    assert cli.json("status", "latest")["unserved"] == dict.fromkeys(
        [ONE, TWO], "no resolver is running"
    )
    cli("cancel", "runs/latest", ONE.lower())
    cli.start("serve", "resolver")
    assert client.wait(60) == 1
    assert outcomes(cli.read("runs/latest/summary.json")) == {
        ONE: ("skipped", "cancelled"),
        TWO: ("manual_required", "patch_fetch_failed"),
    }


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_the_server_lasts_until_its_last_client_leaves_however_they_leave(cli, ending):
    def servers():
        return [line for line in cli.processes() if line.split()[0].endswith("nats-server")]

    first = cli.start("serve", "resolver")
    wait_until(lambda: "is ready" in first.said())
    second = cli.start("serve", "advisor")
    wait_until(lambda: "is ready" in second.said())
    assert len(servers()) == 1
    first.send_signal(ending)
    first.wait(60)
    assert cli.json("status") == [] and len(servers()) == 1
    assert (cli.folder / "home/server.url").stat().st_mode & 0o077 == 0
    second.send_signal(ending)
    second.wait(60)
    wait_until(lambda: not cli.processes())


def test_doctor_names_what_a_target_lacks(cli):
    checks = {check["name"]: check for check in cli.json("doctor", status=1)}
    assert checks["event log"]["state"] == "ok"
    assert checks[TOY]["state"] == "problem" and "vmlinuz" in checks[TOY]["detail"]
    assert [pin["release"] for pin in cli.json("target", "list")] == [TOY]


@pytest.mark.slow
def test_runs_that_start_at_the_same_moment_share_one_server(cli, toy):
    cli.write("cves.txt", ONE)
    cli.write(f"fixes/{ONE}.patch", not_compiled(toy))
    runs = [cli.start(*RUN, "--fixes", "fixes") for _ in range(3)]
    assert [run.wait(120) for run in runs] == [0, 0, 0], [run.said() for run in runs]
    assert [run["counts"]["skipped"] for run in cli.json("status")] == [1, 1, 1]
    assert cli.processes() == []
