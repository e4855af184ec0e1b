"""Real livepatches under small workloads of the tests' own, in real VMs."""

import pytest

from livesmith_kernel.cover import kconfig
from livesmith_runtime.settings import Settings
from livesmith_verifier.verify import verify
from livesmith_verifier.workloads import disks, library
from livesmith_verifier.workloads.measure import Measurements
from tests.conftest import DEBIAN
from tests.support.cves import SHARED
from tests.support.livepatches import unaudited_job
from tests.support.processes import outcomes
from tests.support.toy import edit

WORKLOADS = {
    "test-bucket.sh": """\
# A token bucket. Without IPv6 and ARP, no packet passes it between the phases.
# options: NET_SCH_TBF VETH
make() {
    peer_up
    echo 1 >/proc/sys/net/ipv6/conf/veth0/disable_ipv6
    ip neighbour replace 10.0.0.2 dev veth0 lladdr 02:00:00:00:00:02
    ip -n peer neighbour replace 10.0.0.1 dev veth1 lladdr 02:00:00:00:00:01
    tc qdisc add dev veth0 root handle 1: tbf rate 100mbit burst 32k limit 1m
}
use() { traffic -w 1500 udp:10.0.0.2; }
destroy() { tc qdisc delete dev veth0 root; peer_down; }
""",
    "test-queues.c": """\
// Message queues that are found again by their keys.
#include "workload.h"
#include <sys/msg.h>
void make(void) { for (int key = 1; key <= 8; key++) TRY(msgget(key, IPC_CREAT | 0600)); }
void use(void) { for (int key = 1; key <= 8; key++) TRY(msgget(key, 0)); }
void destroy(void) { for (int key = 1; key <= 8; key++) TRY(msgctl(msgget(key, 0), IPC_RMID, 0)); }
""",
    "test-dice.sh": "# Never the same.\nuse() { echo $SRANDOM; }\n",
    "test-typo.c": '// Does not compile.\n#include "workload.h"\nvoid use(void) { nonsense; }\n',
    "test-radio.sh": "# For another kernel.\n# options: MAC80211_HWSIM\nuse() { :; }\n",
}
TBF = "net/sched/sch_tbf.c"
TOO_BIG = "\tif (qdisc_pkt_len(skb) > q->max_size) {\n"
ENQUEUE = "\tret = qdisc_enqueue(skb, q->qdisc, to_free);\n"
DROP = "return qdisc_drop(skb, sch, to_free);\n"
HARMLESS = f'\tif (len == 7777) {{\n\t\tpr_info("an odd length\\n");\n\t\t{DROP}\t}}\n'
CASES = SHARED.parent / "cases"
ONE, TWO, THREE = (f"CVE-2026-000{n}" for n in range(1, 4))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "workloads").mkdir()
    for name, text in WORKLOADS.items():
        (tmp_path / "workloads" / name).write_text(text)
    return tmp_path / "workloads"


@pytest.fixture
def cli(real_cli, folder):
    real_cli.env |= {"LIVESMITH_WORKLOADS": "test-*", "LIVESMITH_WORKLOAD_DIR": str(folder)}
    return real_cli


def test_measuring_sets_aside_what_cannot_be_compared(cli):
    rows = {
        row["name"]: row for row in cli.json("workloads", "measure", "--kernel-version", DEBIAN)
    }
    assert {name: row["state"] for name, row in rows.items()} == {
        "test-bucket": "usable",
        "test-queues": "usable",
        "test-dice": "set_aside",
        "test-typo": "set_aside",
        "test-radio": "does_not_apply",
    }
    assert rows["test-bucket"]["functions"] > rows["test-queues"]["functions"] > 1000
    assert "different things" in rows["test-dice"]["reason"]
    assert "nonsense" in rows["test-typo"]["reason"]


@pytest.mark.whole_library
def test_each_option_that_our_workloads_need_is_one_that_the_kernel_has(debian):
    """A misspelt option is always off, so its workload would quietly apply to no target."""
    known = kconfig.read(debian.tree)
    ours = library.load(Settings(workloads="*"))
    needs = [(each.name, option) for each in ours for option in each.options]
    assert [need for need in needs if need[1].removeprefix("CONFIG_") not in known] == []


@pytest.mark.whole_library
async def test_each_of_our_workloads_is_steady_and_finds_its_programs(debian):
    settings = Settings(workloads="*")
    ours = [each for each in library.load(settings) if not each.lacks(debian)]
    tools = await disks.tools(ours, settings)
    measured = await Measurements(debian, tools, settings).of_all(ours)
    found = {each.workload.name: each.measurement for each in measured}
    assert {name: each.set_aside for name, each in found.items() if each.set_aside} == {}
    for name, each in found.items():
        printed = "\n".join(each.expected.values())
        assert "status 127" not in printed and "Its process ended" not in printed, name


@pytest.mark.takes_minutes
def test_a_run_says_which_lines_ran_and_catches_a_broken_subsystem(cli, debian):
    fixes = {
        ONE: edit(debian, TBF, TOO_BIG, HARMLESS + TOO_BIG),
        TWO: edit(debian, TBF, ENQUEUE, "\tret = qdisc_drop(skb, sch, to_free);\n"),
        THREE: edit(debian, TBF, TOO_BIG, f"\tif (len > 500)\n\t\t{DROP}{TOO_BIG}"),
    }
    for name, patch in fixes.items():
        cli.write(f"fixes/{name}.patch", patch)
    cli.write("cves.txt", "\n".join(fixes))
    arguments = ("--cves", "cves.txt", "--kernel-version", DEBIAN, "--fixes", "fixes")
    assert outcomes(cli.json("run", *arguments, status=1)) == {
        ONE: ("success", None),
        TWO: ("failed", "workload_failed"),
        THREE: ("manual_required", "review_required"),
    }
    assert cli.read(f"runs/latest/{ONE}/report.json")["exercised"] == "changed_lines"
    exercise = cli.read(f"runs/latest/{ONE}/verification.json")["exercise"]
    assert exercise["headline"].endswith("changed lines ran under test-bucket, with no difference.")
    check, message, *_ = cli.read(f"runs/latest/{ONE}/line_evidence.json")["lines"]
    assert (check["state"], check["check"], message["state"]) == ("ran", "never_held", "not_run")
    for name in (TWO, THREE):
        (run,) = cli.read(f"runs/latest/{name}/verification.json")["exercise"]["workloads"]
        assert "-udp:10.0.0.2: 4 of 4 came back\n+udp:10.0.0.2: 0 of 4" in run["detail"]


async def test_kprobes_see_the_same_lines_as_the_emulator(debian, folder):
    job = await unaudited_job(debian, "lp_bucket", edit(debian, TBF, TOO_BIG, HARMLESS + TOO_BIG))
    seen = {}
    for way in ("auto", "kprobes"):
        settings = Settings(
            workloads="test-bucket", workload_dir=folder, line_evidence=way, vm_accelerator="tcg"
        )
        result = await verify(job, settings)
        seen[result.verification.exercise.method] = result.line_evidence.lines
    assert seen["emulator"] == seen["kprobes"]
    assert {"ran", "not_run"} <= {line.state for line in seen["kprobes"]}


async def test_objects_from_before_the_livepatch_show_what_new_ones_cannot(debian, folder):
    patch = edit(debian, "ipc/msg.c", "msg_params.key = key;", "msg_params.key = key * 16;")
    job = await unaudited_job(debian, "lp_keys", patch)
    result = await verify(job, Settings(workloads="test-queues", workload_dir=folder))
    assert result.finding.code == "workload_failed"
    assert "with objects from before the livepatch" in result.finding.summary
    assert "msgget(key, 0): ENOENT" in result.finding.summary


async def test_a_warning_is_not_lost_behind_a_workload_that_hangs(debian, folder):
    waits = WORKLOADS["test-bucket.sh"].replace("10.0.0.2; }", "10.0.0.2 || sleep 1000; }")
    (folder / "test-waits.sh").write_text(waits)
    warns = "\tWARN_ON_ONCE(1);\n\tret = qdisc_drop(skb, sch, to_free);\n"
    job = await unaudited_job(debian, "lp_waits", edit(debian, TBF, ENQUEUE, warns))
    result = await verify(job, Settings(workloads="test-waits", workload_dir=folder, vm_seconds=24))
    assert result.finding.code == "kernel_warning"
    assert "test-waits hung" in result.finding.summary and "WARNING" in result.finding.summary


@pytest.mark.skipif(not CASES.is_dir(), reason="the folder shared/cases is absent")
@pytest.mark.parametrize(
    ("name", "workloads", "code"),
    [
        ("charge-amount-changes", "ipc", "kernel_warning"),
        ("tree-order-changes", "epoll-aio-pipes", "workload_failed"),
        ("journal-thread-loop", "fs-ext4", "transition_stalled"),
    ],
)
async def test_the_library_stops_what_the_audit_would_have(debian, name, workloads, code):
    job = await unaudited_job(debian, "lp_hazard", (CASES / f"{name}.patch").read_text())
    result = await verify(job, Settings(workloads=workloads, vm_seconds=40))
    assert result.finding.code == code
