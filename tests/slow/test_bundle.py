"""A line of bundles, from real successes to the RPM of its second module."""

import re
import shutil
import subprocess

import pytest

from livesmith.demo.fixes import CHECKS
from livesmith_contracts.base import digest
from livesmith_runtime import process
from tests.conftest import DEBIAN
from tests.support.cves import BUG, STABLE, write_record
from tests.support.hazards import FW, OPTIONS, before, behind, patch_of
from tests.support.keys import make_key
from tests.support.processes import outcomes

ROUTES, SHIFT, HEADER, RIVAL = "CVE-2026-53249", "CVE-2026-46101", "CVE-2026-64114", "CVE-2026-0001"


def output_of(*argv, **options):
    argv = [process.which(argv[0]), *map(str, argv[1:])]
    return subprocess.run(argv, check=True, capture_output=True, **options).stdout


def refusal(cli, *arguments):
    return cli("bundle", *arguments, status=2).stderr


@pytest.mark.takes_minutes
def test_a_bundle_of_three_replaces_a_bundle_of_two(real_cli, debian, demo_fixes):
    cli = real_cli
    shutil.copytree(demo_fixes, cli.folder / "fixes")
    rival = before(OPTIONS, "\tkfree(*optp);\n", "\topt->opt.ts = 0;\n")
    cli.write(f"fixes/{RIVAL}.patch", patch_of(debian, [rival]))
    cli.write("cves.txt", "\n".join((ROUTES, SHIFT, HEADER, RIVAL, "CVE-2026-43071")))
    sources = ("--fixes", "fixes", "--checks", CHECKS, "--offline")
    cli.json("run", "--cves", "cves.txt", "--kernel-version", DEBIAN, *sources, status=1)

    assert "CVE-2026-43071 (manual_required)" in refusal(cli, ROUTES, "CVE-2026-43071")
    assert re.search(f"{RIVAL} and {ROUTES} .*, at {OPTIONS}:", refusal(cli, "latest"))
    first = cli.json("bundle", ROUTES, SHIFT)
    assert outcomes(first) == {"bundle-main-1": ("success", None)}
    assert f"take away the fix for {SHIFT}" in refusal(cli, ROUTES, HEADER)

    key, certificate = make_key(cli.folder)
    second = cli.json("bundle", HEADER, "--add", "--sign-key", key, "--sign-cert", certificate)
    case = f"runs/{second['run_id']}/bundle-main-2"
    manifest, report = cli.read(f"{case}/artifacts/manifest.json"), cli.read(f"{case}/report.json")
    earlier = cli.read(f"runs/{first['run_id']}/bundle-main-1/artifacts/manifest.json")
    assert [fix["cve_id"] for fix in manifest["fixes"]] == [SHIFT, ROUTES, HEADER]
    assert manifest["replaces"] == earlier["module"]["name"] != manifest["module"]["name"]
    upgrade = report["verification"]["upgrade"]
    assert upgrade["passed"] and upgrade["previous_replaced"] and upgrade["previous_removed"]
    check = upgrade["checks"][ROUTES]
    assert (check["before"]["return_code"], check["after"]["return_code"]) == (0, 0)
    assert check["runs_during"] > 0 == check["failures_during"]

    module = cli.folder / case / "artifacts/livepatch.ko"
    assert digest(module.read_bytes()) == report["verification"]["module_sha256"]
    assert output_of("modinfo", "-F", "signer", module).strip() == b"operator"
    assert manifest["signed_by"] == "CN=operator"
    assert "The module is not signed." not in report["caveats"]
    assert report["verification"]["signature"] == "untrusted"
    secret = key.read_text().splitlines()[1].encode()
    stored = [*(cli.folder / "runs").rglob("*"), *(cli.folder / "home").rglob("*")]
    assert not [file for file in stored if file.is_file() and secret in file.read_bytes()]

    package = cli.folder / case / manifest["package"]
    assert f"/boot/vmlinuz-{DEBIAN}" in output_of("rpm", "-qp", "--requires", package).decode()
    payload = output_of("rpm2cpio", package)
    installed = f"./usr/lib/livesmith/{DEBIAN}/livepatch.ko"
    assert output_of("cpio", "-i", "--to-stdout", installed, input=payload) == module.read_bytes()

    cli.json("replay", second["run_id"], "--workdir", "again")
    again = cli.folder / "again" / second["run_id"] / "bundle-main-2"
    for name in ("artifacts/manifest.json", manifest["package"], "report.json"):
        assert (again / name).read_bytes() == (cli.folder / case / name).read_bytes()


def test_two_candidates_in_one_file_share_a_helper_and_their_callbacks(real_cli, debian):
    cli, helper = real_cli, "static bool fw_is_small(u32 value)\n{\n\treturn value < 0xffff;\n}\n\n"
    line, bind = "\thandle ^= (handle >> 8);\n", "\t\ttcf_bind_filter(tp, &f->res, base);\n"
    fixes = {
        "CVE-2026-0001": [
            before(FW, "static u32 fw_hash", f"{helper}static struct mutex fw_mutex;\n\n"),
            before(FW, line, "\tif (!fw_is_small(handle))\n\t\thandle ^= 1;\n"),
            (FW, bind, f"\t\tmutex_lock(&fw_mutex);\n{bind}\t\tmutex_unlock(&fw_mutex);\n"),
            before(FW, "\treturn register_tcf_proto_ops(", "\tmutex_init(&fw_mutex);\n"),
        ],
        "CVE-2026-0002": [
            before(FW, "static void *fw_get", f"{helper}static spinlock_t fw_lock;\n\n"),
            (FW, line, "\thandle ^= (handle >> 7);\n"),
            behind(FW, "\tf->tp = tp;\n", "\tspin_lock(&fw_lock);\n\tf->res.class = "
                "!fw_is_small(handle);\n\tspin_unlock(&fw_lock);\n"),
            before(FW, "\treturn register_tcf_proto_ops(", "\tspin_lock_init(&fw_lock);\n"),
        ],
    }  # fmt: skip
    for cve_id, edits in fixes.items():
        cli.write(f"fixes/{cve_id}.patch", patch_of(debian, edits))
    cli.write("cves.txt", "\n".join(fixes))
    run = ("run", "--cves", "cves.txt", "--kernel-version", DEBIAN, "--fixes", "fixes")
    assert set(outcomes(cli.json(*run, status=1)).values()) == {
        ("manual_required", "review_required")
    }
    for cve_id in fixes:
        module = (cli.folder / f"runs/latest/{cve_id}/candidate/candidate.ko").read_bytes()
        cli("approve", "latest", cve_id, "--digest", digest(module), "--reason", "I read it.")
    bundled = cli.json("bundle", *fixes)
    assert outcomes(bundled) == {"bundle-main-1": ("success", None)}
    (built,) = cli.folder.glob(f"runs/{bundled['run_id']}/bundle-main-1/**/attempt_1.patch")
    steps = re.findall(r"\terr = livesmith_pre_patch_setup\w+\(obj\);", built.read_text())
    assert len(steps) == 2 and built.read_text().count("KPATCH_PRE_PATCH_CALLBACK") == 1


def test_the_watch_alone_takes_a_record_to_the_repository(real_cli, demo_fixes):
    cli = real_cli
    write_record(cli, SHIFT, pairs=[("5.6", BUG, "6.1.999", STABLE)])
    policy = f"kernels: {DEBIAN}\nship: {{ran: any}}\nrecords: records\nfixes: {demo_fixes}\n"
    cli.write("policy.yaml", policy)
    (kernel,) = cli.json("watch", "--once", "--policy", "policy.yaml")["kernels"]
    assert kernel["counts"] == {"shipped": 1}
    (index,) = cli.folder.glob("home/repository/apt/dists/canary/main/binary-*/Packages")
    assert SHIFT in index.read_text()
