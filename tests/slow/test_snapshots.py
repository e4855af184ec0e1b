"""A VM that starts from a snapshot is as fresh as one that boots."""

import contextlib
import time

import pytest

from livesmith_runtime.settings import Settings
from livesmith_verifier import initramfs, kernel_log, own_vm, provision, snapshots
from livesmith_verifier.guest import GuestLost
from livesmith_verifier.machines import guest_for
from livesmith_verifier.monitor import MonitorError

OWN = {
    "random bytes": "head -c 16 /dev/urandom | od -x",
    "boot id": "cat /proc/sys/kernel/random/boot_id",
    "host key": "od -x /etc/host_key",
    "client key": "cat /root/.ssh/authorized_keys",
}
TRACES = "ls /left; grep ^dummy /proc/modules | cut -c -5; cat /proc/sys/kernel/tainted"


async def said(guest, script):
    return (await guest.run("sh", "-c", f"{{ {script}; }} 2>/dev/null")).text


async def test_nothing_of_one_case_reaches_the_next(debian, tmp_path):
    settings = Settings()
    async with guest_for(debian, tmp_path, settings) as guest:
        first = {what: await said(guest, script) for what, script in OWN.items()}
        await provision.preload(guest, debian, await initramfs.load_order(debian, ["dummy"]))
        await said(guest, "touch /left; echo 64 >/proc/sys/kernel/tainted")
        assert (await said(guest, TRACES)).split() == ["/left", "dummy", "64"]
        assert "SSH is used" not in "".join(guest.transcript)
        with pytest.raises(GuestLost):
            await said(guest, "echo c >/proc/sysrq-trigger")
        assert "Kernel panic" in guest.machine.console()
    started = time.time()
    async with guest_for(debian, tmp_path, settings) as guest:
        assert "was booted" not in "".join(guest.transcript)
        assert await said(guest, TRACES) == "0"
        for what, script in OWN.items():
            assert await said(guest, script) not in ("", first[what]), what
        assert int(started) <= int(await said(guest, "date +%s")) <= time.time()
        log, console = await said(guest, "dmesg"), guest.machine.console()
        assert "Linux version" in log and "guest has booted" in console
        assert not kernel_log.problems_in(f"{log}\n{console}".splitlines())
        assert b"ssh-ed25519".hex() not in console
        assert (await guest.step("sh", "-c", "killall -9 sh")).status != 0
        assert (await guest.step("echo", "another shell")).text == "another shell"


async def test_a_qemu_that_ends_at_once_is_not_waited_for(debian, tmp_path):
    own = await own_vm.OwnVm.of(debian, tmp_path, Settings(), parallel=False)
    (tmp_path / "ram").write_bytes(b"too small")
    with (tmp_path / "ram").open("rb") as ram, pytest.raises(MonitorError, match="QEMU ended"):
        async with own._qemu(ram, snapshots.Snapshot(ram, b"", b"")) as (_, monitor, _):
            await monitor.load(b"")


async def test_a_snapshot_that_qemu_refuses_is_dropped_and_the_vm_boots(
    debian, tmp_path, monkeypatch
):
    file = tmp_path / "snapshots/target/refused.snapshot"

    async def snapshot_file(_):
        return file

    @contextlib.asynccontextmanager
    async def nonsense(_):
        with (tmp_path / "ram").open("w+b") as ram:
            ram.truncate(2**29)
            yield snapshots.Snapshot(ram, b"no state of QEMU's", b"")

    monkeypatch.setattr(own_vm.OwnVm, "snapshot_file", snapshot_file)
    monkeypatch.setattr(own_vm.OwnVm, "_snapshot", nonsense)
    async with guest_for(debian, tmp_path, Settings(), parallel=False) as guest:
        assert "Its snapshot did not start" in guest.transcript[0] and not file.exists()
        await guest.put("/tmp/new/first", b"through memory")
        await said(guest, "mount -t tmpfs none /sys/bus/pci")
        await guest.put("/tmp/new/second", b", and through SSH")
        assert await said(guest, "cat /tmp/new/*") == "through memory, and through SSH"
        assert "".join(guest.transcript).count("SSH is used") == 1
