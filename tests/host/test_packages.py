"""What dpkg and rpm find in the packages."""

import gzip
import os
import subprocess
from dataclasses import replace
from datetime import UTC, datetime

from livesmith_contracts.evidence import ReplacedFunction
from livesmith_contracts.inputs import PreviousBundle
from livesmith_packages import bundle_packages, empty_packages, host_packages
from livesmith_packages.livepatch import manifest
from tests.support.packages import PIN, livepatch, module_name, output

A, B, C = "CVE-2026-0001", "CVE-2026-0002", "CVE-2026-0003"
ANOLIS = PIN.model_copy(update={"release": "6.6.102-5.2.an23.x86_64", "kind": "rpm"})


def rpm_says(file, *query):
    return output("rpm", "--query", "--package", *query, file).decode()


def deb_says(file, field):
    return output("dpkg-deb", "--field", file, field).decode().strip()


async def test_the_same_input_gives_the_same_bytes_under_any_umask(tmp_path):
    async def everything(out, umask):
        before = os.umask(umask)
        try:
            await host_packages(out)
            await bundle_packages(livepatch(1, {A: ["f"]}), out)
        finally:
            os.umask(before)
        return {file.name: file.read_bytes() for file in out.iterdir()}

    first = await everything(tmp_path / "one", 0o022)
    assert len(first) == 6
    assert first == await everything(tmp_path / "two", 0o077)


async def test_an_rpm_keeps_its_name_and_gives_kpatch_no_module_to_load(tmp_path):
    made = await bundle_packages(livepatch(12, {A: ["f"]}, target=ANOLIS), tmp_path)
    assert made.deb is None
    assert made.rpm.name == "livesmith-main-6_6_102_5_2_an23_x86_64-12-1.x86_64.rpm"
    relations = set(rpm_says(made.rpm, "--requires", "--provides").splitlines())
    assert {"livesmith-host", f"kernel-uname-r = {ANOLIS.release}", f"livepatch({A})"} <= relations
    files = rpm_says(made.rpm, "--queryformat", "[%{FILENAMES} %{FILELINKTOS}\n]").splitlines()
    module = f"{ANOLIS.release}/{module_name(12)}.ko"
    assert f"/var/lib/kpatch/{module} /run/livesmith-host/loaded/{module}" in files


async def test_both_formats_have_the_cves_the_changes_and_the_date(tmp_path):
    previous = PreviousBundle(module=livepatch(1, {A: ["f"]}).module, cves=(A, B))
    odd = "50% of %(echo x)\nPackage: other \\"
    bundle = livepatch(2, {A: ["f"], C: ["g"]}, previous=previous, caveats=[odd], certificate=b"c")
    made = await bundle_packages(bundle, tmp_path)
    name = f"livesmith-livepatch-{PIN.release}"
    assert deb_says(made.deb, "Package") == name
    assert deb_says(made.deb, "Livesmith-CVEs") == f"{A}, {C}"
    for description in (deb_says(made.deb, "Description"), rpm_says(made.rpm, "--info")):
        assert "- 50% of %(echo x) Package: other" in description
    output("dpkg-deb", "--extract", made.deb, tmp_path / "root")
    installed = tmp_path / "root/usr/lib/livesmith" / PIN.release
    assert (installed / "livepatch.ko").read_bytes() == bundle.binary
    assert (installed / "signer.der").read_bytes() == b"c"
    debian = gzip.decompress((tmp_path / f"root/usr/share/doc/{name}/changelog.gz").read_bytes())
    assert b"Sat, 04 Jul 2026 12:34:56 +0000" in debian
    assert rpm_says(made.rpm, "--changelog").startswith("* Sat Jul 04 2026")
    for changelog in (debian.decode(), rpm_says(made.rpm, "--changelog")):
        for verb, cve in (("Add", C), ("Drop", B), ("Keep", A)):
            assert f"{verb} the patch for {cve}" in changelog


async def test_the_package_with_no_module_comes_between_two_bundles(tmp_path):
    made = await empty_packages(PIN, "main", 9, datetime(2026, 7, 5, tzinfo=UTC), tmp_path)
    version = deb_says(made.deb, "Version")
    assert rpm_says(made.rpm, "--queryformat", "%{VERSION}") == version
    assert ".ko" not in rpm_says(made.rpm, "--list")
    for older, newer in (("9", version), (version, "10")):
        subprocess.run(["dpkg", "--compare-versions", older, "lt", newer], check=True)
        compare = f'%{{lua:print(rpm.vercmp("{older}", "{newer}"))}}'
        assert output("rpm", "--eval", compare).strip() == b"-1"


def test_a_function_that_no_fix_accounts_for_belongs_to_all():
    bundle = livepatch(1, {A: ["f"], B: ["g.isra.0"], C: []})
    names = ("f", "g.part.0", "inlined_into")
    functions = [ReplacedFunction(object="vmlinux", name=name) for name in names]
    bundle = replace(bundle, module=bundle.module.model_copy(update={"functions": functions}))
    lines = [line.split() for line in manifest(bundle).decode().splitlines()]
    assert {words[1]: words[3:] for words in lines if words[0] == "fix"} == {
        A: ["f", "inlined_into"],
        B: ["g.part.0", "inlined_into"],
        C: list(names),
    }


def test_the_command_writes_the_hosts_packages(cli):
    names = cli("packages", "--to", "out", "--format", "rpm").stdout.split()
    provided = [rpm_says(cli.folder / name, "--queryformat", "%{NAME}") for name in names]
    assert provided == ["livesmith-host", "livesmith-livepatch"]
