"""Chooses the VM for a target: the operator's test VM or disk image, or else one of our own."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from livesmith_contracts.evidence import Environment
from livesmith_kernel.target import Target
from livesmith_kernel.tools import BUSYBOX_VERSION
from livesmith_runtime import environment
from livesmith_runtime.settings import Settings
from livesmith_verifier import host_programs, image, own_vm, provision, qemu, remote
from livesmith_verifier.guest import Guest, GuestLost
from livesmith_verifier.observations import Observations


def is_own(target: Target, settings: Settings) -> bool:
    return target.release not in {*settings.vm_hosts, *settings.vm_images}


def guest_for(
    target: Target,
    folder: Path,
    settings: Settings,
    options: Sequence[str] = (),
    *,
    parallel: bool = True,
) -> AbstractAsyncContextManager[Guest]:
    """Our own VM gets these further options, and without `parallel` its CPUs take turns."""
    if address := settings.vm_hosts.get(target.release):
        return remote.borrow(address, settings)
    if file := settings.vm_images.get(target.release):
        return image.boot(target, file, folder, settings)
    return own_vm.start(target, folder, settings, options, parallel=parallel)


async def vm_environment(target: Target, settings: Settings | None = None) -> Environment:
    kernel = f"vmlinuz-{target.release}, build id {target.pin.build_id}"
    if settings and (address := settings.vm_hosts.get(target.release)):
        return Environment(os=f"Linux {target.release} in the test VM {address}", image=kernel)
    host = environment.operating_system()
    tools = {"qemu": await host_programs.version(qemu.QEMU, "--version")}
    if settings and (file := settings.vm_images.get(target.release)):
        system = f"from the disk image {file.name}"
    else:
        system = "with a busybox initramfs"
        tools["dropbear"] = await host_programs.version("dropbear", "-V")
        tools["busybox"] = BUSYBOX_VERSION
    return Environment(os=f"Linux {target.release} {system}, on {host}", image=kernel, tools=tools)


async def examine(target: Target, settings: Settings) -> str:
    """Describes the operator's VM for a target, or raises Fault. It boots and changes nothing."""
    if file := settings.vm_images.get(target.release):
        image.login_for(settings)
        key = "" if settings.vm_key else ", which must take a key from cloud-init or systemd"
        return f"{file.name}, a {image.disk_format(file)} disk image{key}"
    address = settings.vm_hosts[target.release]
    async with remote.Remote(address, settings).visit() as guest:
        try:
            await provision.identify(guest, target.pin, Observations())
        except GuestLost as lost:
            raise guest.fault(f"The VM was lost: {lost}.") from lost
    return f"{address} answers, and runs this very kernel"
