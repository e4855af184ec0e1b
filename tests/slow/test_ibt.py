"""A kernel with indirect branch tracking and call padding, which QEMU does not enforce."""

import re
from collections import Counter
from dataclasses import replace
from unittest import mock

import pytest

from livesmith_builder.build import Builder, BuildJob
from livesmith_builder.kpatch import kpatch_build
from livesmith_builder.original_objects import Originals
from livesmith_builder.workspace import workspace
from livesmith_kernel.binary import elf
from livesmith_kernel.target import VMLINUX
from livesmith_kernel.x86_64 import objtool
from livesmith_kernel.x86_64.ibt import SEALS, BranchTargets, Landing
from livesmith_kernel.x86_64.instructions import ENDBR
from livesmith_patcher.round import carry_out
from livesmith_runtime.settings import Settings
from livesmith_verifier import initramfs, own_vm, qemu
from livesmith_verifier.verify import verify
from tests.conftest import WITH_IBT
from tests.support import same_code
from tests.support.hazards import FW, before, creating, looking_up, on_top, patch_of
from tests.support.livepatches import job_of
from tests.support.workarounds import task_on

pytestmark = pytest.mark.usefixtures("recorded")
GROUPS, COMPARE = "kernel/groups.c", "net/netfilter/nft_cmp.c"


def through(function, arguments=""):
    return f"({{ typeof(&{function}) volatile call = {function}; call({arguments}); }})"


def in_getgroups(condition):
    anchor = "\tif (gidsetsize < 0)\n"
    return before(GROUPS, anchor, f"\tif (gidsetsize == 7 && {condition})\n\t\treturn -EPERM;\n")


def in_nf_tables(condition):
    anchor = "\tif (nft_dump_register(skb, NFTA_CMP_SREG, priv->sreg))\n"
    return before(COMPARE, anchor, f"\tif ({condition})\n\t\treturn -1;\n")


def in_cls_fw(condition):
    return looking_up(f"if (handle == 77 && {condition})\n\t\treturn NULL;")


def with_own_function(marker):
    return [
        on_top(f"static noinline {marker} int fw_odd(u32 n)\n{{\n\treturn n & jiffies;\n}}"),
        in_cls_fw("({ int (*volatile call)(u32) = (void *)fw_odd; call(handle); })"),
    ]


SEALED, LACKING = "The kernel overwrites its ENDBR, as nothing in", "It has no ENDBR in"
SET_PARMS = before(
    FW,
    "\tif (!opt) {\n",
    f"\tif (handle == 77)\n\t\treturn {through('fw_set_parms', 'net, tp, f, tb, tca, 0, 0, 0')};\n",
)
# Each with the function, what is said of it, and a look-alike.
TRAPS = {
    "sealed in vmlinux": (
        [in_getgroups(through("may_setgroups"))],
        ("may_setgroups", f"{SEALED} vmlinux"),
        [in_getgroups(f"may_setgroups() && {through('in_group_p', 'cred->fsgid')}")],
    ),
    "sealed in a module": (
        [in_nf_tables(through("nf_jiffies64_to_msecs", "priv->len"))],
        ("nf_jiffies64_to_msecs", f"{SEALED} nf_tables"),
        [in_nf_tables(through("nft_dump_register", "skb, 0, nf_jiffies64_to_msecs(priv->len)"))],
    ),
    "static, and only ever called": ([SET_PARMS], ("fw_set_parms", f"{LACKING} cls_fw"), None),
    "exported assembly": (
        [in_cls_fw(through("__SCT__cond_resched"))],
        ("__SCT__cond_resched", f"{LACKING} vmlinux"),
        [in_cls_fw(through("__cond_resched"))],
    ),
    "the module's own": (
        with_own_function("__noendbr"),
        ("fw_odd", f"{LACKING} the livepatch"),
        with_own_function(""),
    ),
}


async def build(target, edits):
    job = BuildJob(target, patch_of(target, edits).encode(), "livepatch_test")
    return await Builder(Settings(result_cache=False)).build(job)


@pytest.mark.parametrize("name", TRAPS)
async def test_a_pointer_that_would_trap_is_blocked(ibt, name):
    edits, (function, why), _ = TRAPS[name]
    result = await build(ibt, edits)
    assert "\nSUCCESS\n" in result.log and result.module is None, result.log[-2000:]
    assert (result.finding.code, result.finding.symbol) == ("missing_endbr", function)
    assert why in result.finding.summary


@pytest.mark.parametrize("name", [name for name in TRAPS if TRAPS[name][2]])
async def test_its_look_alike_passes(ibt, name):
    result = await build(ibt, TRAPS[name][2])
    assert result.module is not None, (result.finding, result.log[-2000:])
    assert {"branch_targets", "code_patching"} <= set(result.audit.checks)


async def test_a_wrapper_whose_address_is_kept_is_a_pointer_into_the_module(ibt):
    edits = [creating("f->res.goto_tp = (void *)fw_set_parms;")]
    blocks = (await build(ibt, edits)).audit.blocks
    wrapped = carry_out(replace(task_on(ibt, "wrap_function", edits), blocks=blocks))
    result = await Builder(Settings()).build(BuildJob(ibt, wrapped.patch.encode(), "lp_wrapped"))
    found = {(block.code, block.symbol) for block in result.audit.blocks}
    assert ("pointer_into_module", "livesmith_endbr_fw_set_parms") in found
    assert all(code != "missing_endbr" for code, _ in found)


async def test_a_pointer_to_a_replaced_function_is_the_kernels_own(ibt):
    result = await build(ibt, [in_cls_fw("tp->ops->get == fw_get")])
    _, relocations = elf.ObjectFile(result.module).function_code()[".text.fw_get"]
    pointers = [(to, addend) for _, _, to, addend in relocations if "fw_get" in to]
    assert pointers == [(".klp.sym.cls_fw.fw_get,1", 0)]


async def test_the_last_unit_of_a_module_is_found_behind_the_symbols_of_padding(ibt):
    anchor = "\tct = nf_ct_get(pkt->skb, &ctinfo);\n"
    edit = before("net/netfilter/nft_ct_fast.c", anchor, "\tif (!pkt->skb)\n\t\treturn;\n")
    result = await build(ibt, [edit])
    assert result.module is not None, result.log[-2000:]


async def test_a_constant_that_the_kernel_fills_in_at_boot_is_blocked(ibt):
    result = await build(ibt, [in_getgroups("!access_ok(grouplist, 4)")])
    assert result.finding.code == "runtime_constant" and "USER_PTR_MAX" in result.finding.summary
    assert (await build(ibt, [in_cls_fw("!access_ok((void __user *)tp->data, 4)")])).module


async def test_a_module_that_objtool_passed_over_is_found_out(ibt):
    module = (await build(ibt, [in_cls_fw("tp->ops->init(tp)")])).module
    assert list(objtool.omissions(module, ibt.config)) == []
    file = elf.ObjectFile(module)
    for table in (".return_sites", ".retpoline_sites", ".orc_unwind_ip"):
        without = elf.with_shorter_sections(module, {file.index(f".rela{table}"): b""})
        what = "ORC data" if "orc" in table else f"an entry in {table}"
        assert ("fw_get", what) in objtool.omissions(without, ibt.config)


@pytest.mark.takes_minutes
def test_a_fix_that_takes_a_sealed_address_is_rewritten_and_verified(real_cli, ibt):
    cve = "CVE-2026-0001"
    real_cli.write(f"fixes/{cve}.patch", patch_of(ibt, TRAPS["sealed in vmlinux"][0]))
    check = "#include <unistd.h>\nint main(void) { gid_t g[7]; return getgroups(7, g) != -1; }\n"
    real_cli.write(f"checks/{cve}.c", check)
    real_cli.write("cves.txt", cve)
    inputs = ("--cves", "cves.txt", "--fixes", "fixes", "--checks", "checks")
    real_cli("run", *inputs, "--kernel-version", WITH_IBT)
    folder = f"runs/latest/{cve}"
    report = real_cli.read(f"{folder}/report.json")
    assert (report["status"], report["verification"]["level"]) == ("success", 4)
    assert report["attempts"][0]["failure"]["reason_code"] == "missing_endbr"
    patch = (real_cli.folder / folder / report["final_patch"]).read_text()
    assert "call = livesmith_endbr_may_setgroups;" in patch


UNITS = """
    kernel/groups.c kernel/sys.c kernel/exit.c kernel/time/hrtimer.c kernel/futex/core.c
    mm/mprotect.c fs/pipe.c fs/select.c ipc/msg.c security/commoncap.c block/blk-flush.c
    io_uring/timeout.c net/ipv4/ip_options.c arch/x86/kernel/ldt.c
    net/sched/cls_fw.c net/netfilter/nft_cmp.c net/netfilter/nf_tables_core.c fs/fuse/control.c
    drivers/md/dm-linear.c arch/x86/kvm/i8254.c
""".split()  # noqa: SIM905


@pytest.mark.takes_minutes
async def test_our_objects_are_those_of_the_kernels_own_build(ibt, tmp_path):
    units, settings = [u for u in ibt.units if u.source in UNITS], Settings()
    assert len(units) == len(UNITS) == 20
    kernels, total, different = {}, Counter(), {}
    async with workspace(ibt, settings, await Builder(settings).memo(ibt)) as space:
        flags = kpatch_build.object_flags(await kpatch_build._facts(space))
        originals = Originals(space, flags)
        if uncached := originals.restore(units):
            await originals._compile(uncached)
            originals._keep(uncached)
        for unit in units:
            built = (space.pristine.folder / unit.object).read_bytes()
            ours = same_code.Binary(built)
            assert not ours.index(SEALS)
            parent = unit.parents[0]
            file = ibt.vmlinux if parent == VMLINUX else ibt.debug_modules / parent
            theirs = kernels[parent] = kernels.get(parent) or same_code.Binary.mapped(file)
            differences, counts = same_code.compare(ours, theirs, unit.source, tmp_path / "code")
            different |= {unit.source: differences} if differences else {}
            total += counts
    print(dict(total))
    assert not different, "\n".join(f"{source}: {d[:9]}" for source, d in different.items())
    assert all(total[table] for table in same_code.TABLES)
    # The comparison can fail: the last unit, without its return sites and with another ENDBR.
    spoiled = elf.with_shorter_sections(built, {ours.index(".rela.return_sites"): b""})
    spoiled = same_code.Binary(spoiled.replace(ENDBR, bytes.fromhex("f30f1efb"), 1))
    differences, _ = same_code.compare(spoiled, theirs, unit.source, tmp_path / "code")
    assert {each.rpartition(": ")[2] for each in differences} == {"code", ".return_sites"}


async def test_what_the_audit_takes_for_sealed_is_sealed_in_memory(ibt, tmp_path):
    modules = {"nf_tables": "net/netfilter", "overlay": "fs/overlayfs", "xfs": "fs/xfs"}
    vm = await own_vm.OwnVm.of(ibt, tmp_path, Settings(), parallel=False)
    with own_vm._memory(qemu.MEGABYTES * 2**20) as ram:
        async with vm._qemu(ram) as (machine, monitor, window):
            await machine.await_line(own_vm._BOOTED, vm.settings.vm_seconds)
            guest = vm._guest(await vm._log_in(machine), machine, window)
            for path in await initramfs.load_order(ibt, modules):
                await guest.put(path.rpartition("/")[2], (ibt.root / path[1:]).read_bytes())
                await guest.run("insmod", f"{guest.folder}/{path.rpartition('/')[2]}")
            await monitor._execute("qmp_capabilities")
            asked = {ibt.vmlinux: ("grep", "-m1", " _stext$", "/proc/kallsyms")} | {
                ibt.debug_modules / f"{folder}/{name}.ko": (
                    "cat",
                    f"/sys/module/{name}/sections/.text",
                )
                for name, folder in modules.items()
            }
            for file, command in asked.items():
                start = int((await guest.run(*command)).text.split()[0], 16)
                binary = BranchTargets.mapped(file)
                home = binary.index(".text")
                text, saved = binary.sections[home], tmp_path / "memory"
                arguments = {"val": start - 2**64, "size": text.size, "filename": str(saved)}
                await monitor._execute("memsave", **arguments)
                memory = saved.read_bytes()
                found = {ENDBR: Landing.ENDBR, bytes.fromhex("660f1f00"): Landing.SEALED}
                seen = Counter(
                    (
                        binary.landing(home, value),
                        found.get(
                            memory[value - text.address : value - text.address + 4],
                            Landing.NO_ENDBR,
                        ),
                    )
                    for value in {
                        value
                        for name, section, value, _ in binary.defined_functions()
                        if section is text and not name.startswith("__pfx_")
                    }
                )
                print(file.name, dict(seen))
                assert set(seen) == {(landing, landing) for landing in Landing}
            guest.close()


@pytest.mark.parametrize(
    ("arguments", "in_force"),
    [
        ("spectre_v2=retpoline,generic retbleed=force,stuff", "retbleed:Mitigation: Stuffing"),
        ("retbleed=force,unret", "retbleed:Mitigation: untrained return thunk"),
        (
            "spectre_v2=retpoline,generic indirect_target_selection=force",
            "indirect_target_selection:Mitigation: Aligned branch/return thunks",
        ),
    ],
)
async def test_the_kernel_says_nothing_with_return_thunks_forced_on(ibt, arguments, in_force):
    """The module's call of nft_dump_register is relocated only after the loader has seen it."""
    edits = [in_getgroups(through("in_group_p", "cred->fsgid")), in_nf_tables("priv->len == 77")]
    module = (await build(ibt, edits)).module
    file, _, state = in_force.partition(":")
    check = f"grep '{state}' /sys/devices/system/cpu/vulnerabilities/{file} || exit 2\n"
    # The check also runs before the load. A warning that is given only once may be spent by then.
    check += "mount -t debugfs none /sys/kernel/debug\n"
    check += "echo 1 >/sys/kernel/debug/clear_warn_once || exit 2\n"
    check += "test -e /sys/kernel/livepatch/livepatch_test"
    with (
        mock.patch.object(qemu, "FOR_EMULATION", f"{qemu.FOR_EMULATION} {arguments}"),
        # With retbleed=stuff, the kernel does not boot on a CPU that lacks cmpxchg16b.
        mock.patch.object(qemu, "CPU", qemu.CPU.replace("-cx16", "+cx16")),
        mock.patch.object(own_vm, "_MOST_FAILURES", 0),  # so that it boots, and keeps no snapshot
    ):
        result = await verify(job_of(ibt, module, check), Settings(vm_accelerator="tcg"))
    assert result.finding is None and f"-- output\n{state}" in result.log, result.log
    said = result.dmesg.partition("the livepatch is loaded next\n")[2].splitlines()
    assert said and [line for line in said if not re.search(r"\] livepatch(_test)?: ", line)] == []
