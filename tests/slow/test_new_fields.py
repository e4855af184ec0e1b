"""Fixes that add fields, on Debian's kernel: real ones, and one that a check can watch at work."""

import asyncio
import json
import shutil
from pathlib import Path

from livesmith.demo.fixes import DemoCase, cut_fixes, load_demo
from livesmith_contracts.base import digest
from livesmith_kernel.prepare.progress import Silent
from livesmith_runtime.settings import Settings
from tests.conftest import DEBIAN
from tests.support.hazards import before, behind, patch_of
from tests.support.processes import outcomes, snapshot

EVENTFD, MADE_UP = "fs/eventfd.c", "CVE-2026-99001"
CHECK = Path(__file__).parents[1] / "data/checks/eventfd_quota.c"
QUOTA = [
    behind(
        EVENTFD,
        "\t__u64 count;\n",
        "\tint writes_left;\n\tchar trail[3000];\n\tstruct mutex quota_lock;\n"
        "\tstruct delayed_work refill;\n",
    ),
    before(
        EVENTFD,
        "static void eventfd_free_ctx",
        """\
static void eventfd_refill(struct work_struct *work)
{
	struct eventfd_ctx *ctx = container_of(work, struct eventfd_ctx, refill.work);

	mutex_lock(&ctx->quota_lock);
	ctx->writes_left = 3;
	mutex_unlock(&ctx->quota_lock);
}

""",
    ),
    before(EVENTFD, "\tif (ctx->id >= 0)\n", "\tcancel_delayed_work_sync(&ctx->refill);\n"),
    behind(
        EVENTFD,
        "\tif (ucnt == ULLONG_MAX)\n\t\treturn -EINVAL;\n",
        """\
	mutex_lock(&ctx->quota_lock);
	res = ctx->writes_left ? ctx->writes_left-- : 0;
	ctx->trail[res] = ucnt;
	mutex_unlock(&ctx->quota_lock);
	if (!res) {
		schedule_delayed_work(&ctx->refill, 3600 * HZ);
		return -EDQUOT;
	}
""",
    ),
    behind(
        EVENTFD,
        "\tctx->flags = flags;\n",
        "\tctx->writes_left = 3;\n\tmutex_init(&ctx->quota_lock);\n"
        "\tINIT_DELAYED_WORK(&ctx->refill, eventfd_refill);\n",
    ),
]


def candidates(cli, *ids, options=()):
    cli.write("cves.txt", "\n".join(ids))
    run = ("run", "--cves", "cves.txt", "--kernel-version", DEBIAN, "--fixes", "fixes", *options)
    summary = cli.json(*run, status=1)
    assert summary["candidates"] == len(ids), summary
    return cli.folder / "runs" / summary["run_id"]


def verification(folder):
    return json.loads((folder / "candidate/verification.json").read_text())


def test_a_shadow_variable_serves_old_and_new_objects_and_is_approved(real_cli, debian):
    real_cli.write(f"fixes/{MADE_UP}.patch", patch_of(debian, QUOTA))
    real_cli.write(f"checks/{MADE_UP}.c", CHECK.read_text())
    run = candidates(real_cli, MADE_UP, options=("--checks", "checks"))
    case = run / MADE_UP
    assert "klp_shadow_get_or_alloc" in (case / "candidate/candidate.patch").read_text()
    page = (case / "candidate/review.md").read_text()
    assert "writes_left starts as 3" in page and "writes_left, which only the new" not in page
    assert verification(case)["level"] == 4 and not (case / "artifacts").exists()

    module = (case / "candidate/candidate.ko").read_bytes()
    row = real_cli.json("approve", "latest", MADE_UP, "--digest", digest(module), "--reason", "Ok.")
    assert row["status"] == "success" and (run / row["artifact"]).read_bytes() == module
    real_cli("replay", "latest", "--workdir", "again")
    assert snapshot(real_cli.folder / "again" / run.name) == snapshot(run)


def test_real_fixes_that_add_an_rcu_head_become_candidates_and_share_a_bundle(real_cli, debian):
    demo = load_demo()
    epoll = DemoCase(
        title="Free an epoll after a grace period", files=["fs/eventpoll.c"], expect={}
    )
    cases = {"CVE-2026-53264": demo.cases["CVE-2026-53264"], "CVE-2026-43074": epoll}
    cut = cut_fixes(demo.model_copy(update={"cases": cases}), debian, Settings(), Silent())
    shutil.copytree(asyncio.run(cut), real_cli.folder / "fixes")
    run = candidates(real_cli, *cases)
    for cve in cases:
        assert verification(run / cve)["level"] == 3
    assert "rcu_barrier();" in (run / "CVE-2026-53264/candidate/candidate.patch").read_text()
    audit = json.loads((run / "CVE-2026-53264/audit.json").read_text())
    assert not [finding for finding in audit["findings"] if finding["check"] == "statements"]

    for cve in cases:
        module = digest((run / cve / "candidate/candidate.ko").read_bytes())
        real_cli("approve", run.name, cve, "--digest", module, "--reason", "Ok.")
    assert outcomes(real_cli.json("bundle", run.name)) == {"bundle-main-1": ("success", None)}
