"""From signed RPMs in Anolis's layout to a verified module, built in a real podman container."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import pytest

from livesmith_kernel import target as targets
from livesmith_kernel.target import UnitKind
from livesmith_verifier.initramfs import load_order
from tests.support import podman, rpms
from tests.support.processes import Livesmith

CASE = Path(__file__).parents[1] / "cases/success"
CVE, VERSION = "CVE-2026-0001", "6.1.170-3.an23"
IN_A_MODULE = """\
--- a/drivers/net/dummy.c
+++ b/drivers/net/dummy.c
@@ -59,4 +59,5 @@
 static netdev_tx_t dummy_xmit(struct sk_buff *skb, struct net_device *dev)
 {
+\tdev_lstats_add(dev, 0);
 \tdev_lstats_add(dev, skb->len);
\x20
"""


@pytest.fixture
def room(real_cache):
    """Not under pytest's folders, which are kept: this takes 2 GB."""
    with tempfile.TemporaryDirectory(prefix="rpms-") as folder:
        (Path(folder) / "cache").mkdir()
        (Path(folder) / "cache/tools").symlink_to(real_cache / "tools")
        yield Path(folder)


@pytest.mark.takes_minutes
async def test_a_kernels_rpms_lead_to_a_verified_module(debian, room):
    contained = not podman.why_not()
    rpms.install_tools()
    needed = await load_order(debian, ("virtio_pci", "virtio_net", "dummy"))
    modules = [path.partition("/kernel/")[2] for path in needed]
    folder = rpms.of_target(debian, modules, VERSION, room / "vendor")
    with rpms.vendor(room / "gpg") as (sign, key):
        sign(*folder.iterdir())

    with contextlib.ExitStack() as stack:
        cli, trust = stack.enter_context(Livesmith(room, room / "cache")), ("--rpm-key", key)
        if contained:  # the key comes from the operator's image, and gcc from one that is made
            keys = {"etc/pki/rpm-gpg/RPM-GPG-KEY-ANOLIS": key.read_bytes()}
            cli.env["LIVESMITH_BUILDER_IMAGE"] = stack.enter_context(podman.busybox_image(keys))
            # Rootless podman keeps its images under HOME.
            cli.env |= {"LIVESMITH_CONTAINER_ENGINE": "podman", "HOME": str(Path.home())}
            trust = ()
        pin = cli.json("target", "prepare", "--rpm", *folder.iterdir(), *trust)
        shutil.rmtree(folder)
        assert (pin["kind"], pin["build_id"]) == ("rpm", debian.pin.build_id)
        assert pin["packages"]["kernel-debuginfo"] == VERSION

        target = targets.find(room / "cache", debian.release)
        here = {"vmlinux", *modules}
        for kind in (UnitKind.PATCHABLE, UnitKind.LIB, UnitKind.ASSEMBLY, UnitKind.VDSO):
            theirs = {
                unit.source
                for unit in debian.units
                if unit.kind is kind and (kind is UnitKind.VDSO or here.intersection(unit.parents))
            }
            assert {unit.source for unit in target.units if unit.kind is kind} == theirs
        assert not list((target.tree / "arch/x86/entry").rglob("*.o"))

        cli.write("cves.txt", CVE)
        cli.write(f"fixes/{CVE}.patch", (CASE / "original.patch").read_text() + IN_A_MODULE)
        cli.write(f"checks/{CVE}.sh", (CASE / "check.sh").read_text())
        sources = ("--fixes", "fixes", "--checks", "checks", "--offline")
        summary = cli.json(
            "run", "--cves", "cves.txt", "--kernel-version", target.release, *sources
        )
        (case,) = summary["cases"]
        assert (case["status"], case["verification_level"]) == ("success", 4)
        seen = cli.read(f"runs/latest/{CVE}/verification.json")
        assert seen["objects_patched"] == {"dummy": True, "vmlinux": True}
        report = (room / f"runs/latest/{CVE}/report.json").read_text()
        assert ("localhost/livesmith-gcc:debian-12." in report) == contained
        checks = {check["name"]: check for check in cli.json("doctor")}
        assert ("through podman" in checks[target.release]["detail"]) == contained
    if not contained:
        pytest.skip(f"It passed with this machine's gcc, but {podman.why_not()}")
