"""Fixes that need an include, and change only what a kernel without lockdep never evaluates."""

from tests.conftest import DEBIAN
from tests.support.hazards import before, patch_of
from tests.support.processes import outcomes

DEVMAP, AS_WRITTEN, ALTERED = "kernel/bpf/devmap.c", "CVE-2026-99003", "CVE-2026-99004"
CONDITION = (DEVMAP, "rcu_read_lock_bh_held());", "bpf_rcu_lock_held());")
NEWER_HEADER = before(DEVMAP, "#include <net/xdp.h>", "#include <linux/unaligned.h>\n")


def test_no_effect_is_a_skip_unless_the_rewrite_took_something_from_the_fix(real_cli, debian):
    real_cli.write(f"fixes/{AS_WRITTEN}.patch", patch_of(debian, [CONDITION]))
    real_cli.write(f"fixes/{ALTERED}.patch", patch_of(debian, [CONDITION, NEWER_HEADER]))
    real_cli.write("cves.txt", f"{AS_WRITTEN}\n{ALTERED}\n")
    run = ("run", "--cves", "cves.txt", "--kernel-version", DEBIAN, "--fixes", "fixes")
    assert outcomes(real_cli.json(*run, "--offline", status=1)) == {
        AS_WRITTEN: ("skipped", "no_functional_change"),
        ALTERED: ("manual_required", "no_changed_function"),
    }
    rewritten = real_cli.folder / "runs/latest" / AS_WRITTEN / "patches/attempt_2.patch"
    assert "+#include <linux/bpf_local_storage.h>" in rewritten.read_text()
