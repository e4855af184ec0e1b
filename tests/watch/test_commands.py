"""The commands, as a cluster's clients."""

import json

from livesmith_runtime import process
from tests.support.processes import Livesmith
from tests.support.toy import TOY
from tests.support.watching import cve, fix


async def test_from_cron_to_a_person_and_back(site, nats_url, tmp_path):
    site.publish(1, fix(1))
    site.publish(2, fix(2, "unrun"))
    site.write("policy.yaml", f"kernels: [{TOY}]\nrings: [lab, fleet]\nrecords: records".encode())
    once = ("watch", "--once", "--policy", "policy.yaml", "--fixes", "fixes", "--workdir", "runs")
    # It has no target of its own, and learns of one from the builder.
    with Livesmith(tmp_path, tmp_path / "no-cache") as cli:
        cli.env["LIVESMITH_NATS_URL"] = nats_url

        async def command(*arguments, status=0):
            return (await process.in_thread(lambda: cli(*arguments, status=status))).stdout

        said = await command(*once, status=1)
        assert "2 CVEs: 1 waiting, 1 shipped" in said and "No changed line" in said
        assert len(list(tmp_path.glob("runs/*/*/report.json"))) == 3
        await command("admit", cve(2).lower(), "--reason", "I read it.")
        (kernel,) = json.loads(await command(*once, "--json"))["kernels"]
        assert kernel["counts"] == {"shipped": 2}
    assert [each.ring for each in await site.facts("BundleReleased")] == ["lab", "lab"]
