"""Modules with callbacks, built for Debian's kernel, audited and loaded."""

import json
import re

import pytest

from livesmith_builder.build import Builder, BuildJob
from livesmith_contracts.evidence import SwitchedTable
from livesmith_patcher.propose.state import callbacks
from livesmith_patcher.propose.state.candidate import Candidate
from livesmith_patcher.propose.state.data.pinning import pin
from livesmith_patcher.round import carry_out, compiled_part
from livesmith_runtime.settings import Settings
from livesmith_verifier.verify import VerifyJob, verify
from tests.conftest import DEBIAN
from tests.support.callbacks import EVERYTHING, POLICIES
from tests.support.hazards import FW, HAZARDS, patch_of
from tests.support.livepatches import described
from tests.support.processes import Livesmith
from tests.support.workarounds import task_on

TABLES, MADE_UP = "CVE-2026-31407", "CVE-2026-99002"


def restructured(target, fix):
    return carry_out(task_on(target, "restructure", fix)).tree


async def audited(tree):
    job = BuildJob(tree.target, tree.diff().encode(), "livepatch_test", for_review=True)
    built = await Builder(Settings()).build(job)
    assert "\nSUCCESS\n" in built.log
    return built.audit


@pytest.fixture(scope="module")
def run(tmp_path_factory, debian, real_cache):
    """The policies go in restructured, since the rules would copy them for their few users."""
    with Livesmith(tmp_path_factory.mktemp("callbacks"), real_cache) as cli:
        cli.write(f"fixes/{TABLES}.patch", restructured(debian, POLICIES).diff())
        cli.write(f"fixes/{MADE_UP}.patch", patch_of(debian, EVERYTHING))
        cli.write("cves.txt", f"{TABLES}\n{MADE_UP}\n")
        arguments = ("--cves", "cves.txt", "--kernel-version", DEBIAN, "--fixes", "fixes")
        cli("run", *arguments, status=None, seconds=2400)
        return cli.folder / "runs/latest"


def candidate(folder):
    report = json.loads((folder / "report.json").read_text())
    assert report["reason_code"] == "review_required", report["summary"]
    assert (report["verification"]["result"], report["verification"]["level"]) == ("passed", 3)
    return report


def test_policy_tables_are_switched_by_a_module_of_callbacks_alone(run):
    seen = candidate(run / TABLES)["verification"]
    assert seen["objects_patched"] == {"nf_conntrack": True, "nf_conntrack_netlink": True}
    assert sorted(seen["tables_switched"]) == ["exp_nat_nla_policy", "sctp_nla_policy"]
    assert seen["functions_ran"] == seen["functions_not_seen"] == []


async def test_a_table_that_does_not_change_in_memory_fails_the_verification(run, debian):
    binary = next((run / MADE_UP / "candidate").glob("*.ko")).read_bytes()
    claimed = (SwitchedTable(object="cls_fw", name="fw_policy", size=32),)
    module = described(binary).model_copy(update={"switched": claimed})
    result = await verify(VerifyJob(debian, module, binary), Settings())
    assert result.finding.code == "object_not_patched" and "fw_policy" in result.finding.summary


def test_what_is_set_up_and_pointed_to_is_drained_and_undone(run):
    findings = candidate(run / MADE_UP)["audit"]["findings"]
    drained = {f["symbol"] for f in findings if f["code"] == "pointer_into_module"}
    assert drained == {"fw_list", "fw_note_free", "fw_note_work", "fw_notifier", "fw_put"}


async def test_the_audit_misses_each_drain_that_is_taken_out(debian, recorded):
    tree = restructured(debian, EVERYTHING)
    text = tree.read(FW)
    for pattern, instead in (
        (r"rcu_barrier\(\)", "synchronize_rcu()"),
        (r"unregister_netdevice_notifier\(&fw_notifier\)", ""),
        (r"live->put = saved->put", ""),
        (r"atomic_inc\(&livesmith_busy_fw_note_work\)", ""),
        (r"list_del_init\(fw_list.next\)", "cond_resched()"),
    ):
        text, count = re.subn(pattern, instead, text)
        assert count == 1, pattern
    audit = await audited(tree.edited({FW: text}))
    blocked = {finding.symbol for finding in audit.blocks}
    assert blocked == {"fw_list", "fw_note_free", "fw_note_work", "fw_notifier", "fw_put"}
    assert not audit.pinned


async def test_a_pin_and_a_reference_that_is_kept_are_left_to_a_review(debian, recorded):
    fix = patch_of(debian, HAZARDS["a work item is in the module"].harmful)
    work = Candidate(compiled_part(fix, debian))
    pin(work, FW, "old code queues the item")
    callbacks.on(work, FW, "post_patch", "get_net(&init_net);")
    callbacks.dispatch(work)
    audit = await audited(work.tree)
    said = " ".join(finding.summary for finding in audit.to_review)
    assert (audit.result, audit.pinned) == ("review", True)
    assert "The module is pinned for that" in said and "with get_net(), and none gives" in said
