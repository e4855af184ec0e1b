"""Modules that build, and must not become a success. Each is loaded only in a throw-away VM."""

import pytest

from livesmith_builder.build import Builder, BuildJob
from livesmith_contracts.base import Blob
from livesmith_contracts.evidence import Module
from livesmith_kernel import elf
from livesmith_kernel.patch import unified_diff
from livesmith_kernel.target import Target
from livesmith_runtime.errors import Fault
from livesmith_runtime.settings import Settings
from livesmith_verifier.verify import VerifyJob, verify
from tests.conftest import DEBIAN
from tests.support.facts import MODULE
from tests.support.processes import outcomes
from tests.support.toy import edit

HOSTNAME = ("kernel/sys.c", "\tif (len < 0 || len > __NEW_UTS_LEN)\n")
WARNS, PANICS, NO_EFFECT, SAME_BEFORE, BROKEN_CHECK, UNLOADABLE = (
    f"CVE-2026-000{n}" for n in range(1, 7)
)
REFUSING_CALLBACK = """\
#include "kpatch-macros.h"
static int refuse(patch_object *object)
{
	return -ENODEV;
}
KPATCH_PRE_PATCH_CALLBACK(refuse);
"""


def test_what_goes_wrong_in_the_vm_is_a_verdict_with_its_evidence(real_cli, debian):
    cli = real_cli

    def in_sethostname(statement):
        return edit(debian, *HOSTNAME, f"\tif (len == 7)\n\t\t{statement};\n{HOSTNAME[1]}")

    harmless = in_sethostname("return -EPERM")
    cases = {
        WARNS: (in_sethostname("WARN_ON(1)"), "hostname seventh"),
        PANICS: (in_sethostname('panic("test")'), "hostname seventh"),
        NO_EFFECT: (harmless, "! hostname other"),
        SAME_BEFORE: (harmless, "hostname other"),
        BROKEN_CHECK: (harmless, "no-such-program"),
        UNLOADABLE: (
            edit(debian, "drivers/net/xen-netfront.c", "if (mtu > max)", "if (mtu >= max)"),
            None,
        ),
    }
    for name, (patch, check) in cases.items():
        cli.write(f"fixes/{name}.patch", patch)
        if check:
            cli.write(f"checks/{name}.sh", check)
    cli.write("cves.txt", "\n".join(cases))
    arguments = ("--kernel-version", DEBIAN, "--fixes", "fixes", "--checks", "checks")
    summary = cli.json("run", "--cves", "cves.txt", *arguments, status=1)
    assert outcomes(summary) == {
        WARNS: ("failed", "kernel_warning"),
        PANICS: ("failed", "kernel_crash"),
        NO_EFFECT: ("failed", "functional_check_failed"),
        SAME_BEFORE: ("success", None),
        BROKEN_CHECK: ("manual_required", "functional_check_inconclusive"),
        UNLOADABLE: ("manual_required", "object_not_loadable"),
    }
    run = cli.folder / "runs/latest"
    assert [module.parts[-3] for module in run.rglob("*.ko")] == [SAME_BEFORE]
    assert "Kernel panic" in (run / PANICS / "logs/dmesg_1.log").read_text()
    report = cli.read(f"runs/latest/{SAME_BEFORE}/report.json")
    assert report["verification"]["level"] == 3
    assert any("proves nothing" in caveat for caveat in report["caveats"])


async def test_a_module_that_the_kernel_refuses_fails_at_level_1(debian):
    path = "net/ipv4/ip_options.c"
    last = "EXPORT_SYMBOL(ip_options_rcv_srr);\n"
    before = debian.read(path)
    after = before.replace("kfree(*optp);", "kvfree(*optp);").replace(
        last, last + REFUSING_CALLBACK
    )
    settings = Settings()
    built = await Builder(settings).build(
        BuildJob(debian, unified_diff(path, before, after).encode(), "lp")
    )
    module = Module(
        name="lp",
        blob=Blob.of(built.module),
        modinfo={},
        functions=elf.replaced_functions(built.module),
    )
    result = await verify(VerifyJob(debian, module, built.module), settings)
    assert (result.finding.code, result.verification.level) == ("load_failed", 1)
    assert "pre-patch callback failed" in result.dmesg


async def test_a_vm_that_does_not_boot_is_the_environments_fault(debian, tmp_path):
    broken = Target(debian.folder)
    broken.boot_image = tmp_path / "vmlinuz"
    broken.boot_image.write_bytes(b"not a kernel")
    with pytest.raises(Fault) as fault:
        await verify(VerifyJob(broken, MODULE, b""), Settings(vm_accelerator="tcg"))
    assert fault.value.code == "vm_unavailable" and fault.value.log


async def test_another_build_of_the_same_release_is_not_trusted(debian):
    other = Target(debian.folder)
    other.pin = debian.pin.model_copy(update={"build_id": "00" * 20})
    with pytest.raises(Fault) as fault:
        await verify(VerifyJob(other, MODULE, b""), Settings())
    assert fault.value.code == "kernel_mismatch"
