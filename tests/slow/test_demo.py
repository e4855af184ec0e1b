"""One run of the demo, from the wheel and with every module really built."""

import hashlib
import json
import shutil
import subprocess
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests.support.processes import Livesmith, outcomes, snapshot

CHECKOUT = Path(__file__).parents[2]
DEMO = {
    "CVE-2026-53249": ("success", None),
    "CVE-2026-46101": ("success", None),
    "CVE-2026-64114": ("success", None),
    "CVE-2026-53264": ("manual_required", "review_required"),
    "CVE-2026-43071": ("manual_required", "init_function"),
    "CVE-2026-46018": ("skipped", "not_compiled"),
}


@pytest.fixture(scope="module")
def cli(tmp_path_factory, debian, real_cache):
    site = tmp_path_factory.mktemp("site")
    with Livesmith(tmp_path_factory.mktemp("demo"), real_cache) as cli:
        build = [*cli.python, "-m", "hatchling", "build", "-t", "wheel", "-d", site]
        subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
        with zipfile.ZipFile(next(site.glob("*.whl"))) as wheel:
            wheel.extractall(site)
        # -S keeps the checkout, which a .pth file would add, off the path.
        cli.python.append("-S")
        cli.env["PYTHONPATH"] = f"{site}:{sysconfig.get_path('purelib')}"
        cli.env["LIVESMITH_RESULT_CACHE"] = "0"
        del cli.env["LIVESMITH_WORKLOADS"]
        yield cli


@pytest.fixture(scope="module")
def done(cli):
    cli.write("started", "")
    return cli("demo", "--json", status=None)


@pytest.mark.takes_minutes
def test_the_demo_runs_from_the_wheel_alone(cli, done):
    assert done.returncode == 0, done.stderr
    assert outcomes(cli.read("runs/latest/summary.json")) == DEMO


def test_the_demo_shows_that_the_changed_lines_ran(cli, done):
    for name in (name for name, (status, _) in DEMO.items() if status == "success"):
        report = cli.read(f"runs/latest/{name}/report.json")
        assert report["exercised"] == "changed_lines"
        assert f"{name}: success" in done.stderr and report["headline"] in done.stderr


def test_the_demo_ends_as_it_should_and_replays_byte_for_byte(cli, done, debian):
    assert outcomes(json.loads(done.stdout)) == DEMO
    assert cli.processes() == []
    folder = (cli.folder / "runs/latest").resolve()

    for name, (status, _) in DEMO.items():
        report = cli.read(f"runs/latest/{name}/report.json")
        assert "6.1.170-3 and 6.1.176-1" in report["selected_commit"]["origin"]
        assert (folder / name / "artifacts/livepatch.ko").exists() == (status == "success")
    report = cli.read("runs/latest/CVE-2026-53249/report.json")
    check = report["verification"]["functional_check"]
    assert report["verification"]["level"] == 4
    assert [check[when]["return_code"] for when in ("before", "patched", "after")] == [1, 0, 1]
    assert "EPERM" in check["patched"]["output"]
    module = (folder / "CVE-2026-53249/artifacts/livepatch.ko").read_bytes()
    assert hashlib.sha256(module).hexdigest() == report["artifact"]["sha256"]
    assert report["artifact"]["modinfo"]["vermagic"].startswith(f"{debian.release} ")
    assert report["attempts"][0]["compiled_objects"] == ["net/ipv4/ip_options.o"]
    assert {"gcc", "kpatch-build"} <= report["reproducibility"]["build"]["tools"].keys()
    nft = cli.read("runs/latest/CVE-2026-46101/verification.json")
    assert (nft["level"], nft["objects_patched"]) == (3, {"nf_tables": True})

    before = snapshot(folder)
    for local in (cli.folder, debian.folder):
        assert not [name for name, data in before.items() if data and bytes(local) in data]
    shutil.rmtree(folder)
    cli("replay", folder.name, "--workdir", "runs")
    assert snapshot(folder) == before
    touched = subprocess.run(
        ["find", debian.folder, "-newer", cli.folder / "started"], capture_output=True, check=True
    )
    assert touched.stdout == b""
