"""An operator's disk image, booted by its own boot loader on an overlay that is thrown away."""

import contextlib
import secrets
from collections.abc import AsyncIterator
from pathlib import Path

import asyncssh

from livesmith_kernel.target import Target
from livesmith_runtime.settings import Settings
from livesmith_verifier import cloud_init, login, qemu, vm
from livesmith_verifier.guest import Guest
from livesmith_verifier.login import Login, misconfigured

_QCOW2 = b"QFI\xfb"
# SSH may answer while the system is still loading modules, or a livepatch.
_AWAIT_BOOT = "! command -v systemctl || timeout {:.0f} systemctl is-system-running --wait"


def disk_format(file: Path) -> str:
    try:
        with file.open("rb") as disk:
            return "qcow2" if disk.read(len(_QCOW2)) == _QCOW2 else "raw"
    except OSError as error:
        raise misconfigured(
            f"The disk image {file.name} cannot be read: {error.strerror}.",
            "Correct LIVESMITH_VM_IMAGES.",
        ) from error


def login_for(settings: Settings) -> Login:
    """Without a key of the operator's, root gets one for this boot alone."""
    if settings.vm_key is None and settings.vm_user == "root":
        return Login("root", asyncssh.generate_private_key("ssh-ed25519"))
    return Login.of(settings)


@contextlib.asynccontextmanager
async def boot(
    target: Target, file: Path, folder: Path, settings: Settings
) -> AsyncIterator[Guest]:
    user, serial = login_for(settings), secrets.token_hex(16)
    # With snapshot=on, QEMU opens the image only for reading.
    drive = f"if=virtio,snapshot=on,format={disk_format(file)},file={str(file).replace(',', ',,')}"
    accelerator = await qemu.accelerator(target.boot_image, settings)
    command = qemu.machine(
        qemu.for_kernel(accelerator, target.release), settings.vm_image_megabytes
    )
    command += ["-cpu", "host" if accelerator == "kvm" else qemu.CPU_V2]
    command += ["-drive", drive, "-vga", "std", "-smbios", f"type=1,serial={serial}"]
    if settings.vm_key is None:
        command += cloud_init.offer(user.key, serial, folder)
    async with vm.start(command, accelerator, folder) as machine:

        async def knock() -> asyncssh.SSHClientConnection:
            # An image may make its host key as it boots, so the serial number vouches instead.
            return await user.connect("127.0.0.1", machine.port, None)

        ssh = await machine.reach(knock, settings.vm_seconds)
        try:
            guest = Guest(ssh, machine, settings.vm_seconds, sudo=user.sudo)
            if await login.read(guest, "cat /sys/class/dmi/id/product_serial") != [serial]:
                raise guest.fault("What answers on the VM's port is not the VM that we started.")
            await login.read(guest, _AWAIT_BOOT.format(settings.vm_seconds / 2))
            await login.admit(guest)
            await login.refuse_other_livepatches(guest)
            yield guest
        finally:
            ssh.abort()
