"""The emulated hardware that a workload can ask for, as QEMU's options."""

from collections.abc import Iterable
from itertools import count
from pathlib import Path

_DISK_BYTES = 64 * 2**20
_TOOLS_SLOT = 0x11  # after the shared memory, and in the order of the guest's vda and vdb


def _card(model: str, hub: int, port: int) -> tuple[str, ...]:
    name = f"hub{hub}port{port}"
    return (
        f"-netdev hubport,id={name},hubid={hub}",
        f"-device {model},netdev={name},mac=02:00:00:00:0{hub}:0{port},romfile=,addr=SLOT",
    )


# SLOT is the next free PCI slot, and DISK a new blank disk.
DEVICES = {
    "ahci": (
        "-device ahci,id=ahci,addr=SLOT",
        "-device ide-hd,bus=ahci.0,drive=DISK,serial=scratch",
    ),
    "e1000e": (*_card("e1000e", 1, 1), *_card("e1000e", 1, 2)),
    "hda": (
        "-audiodev none,id=silence",
        "-device intel-hda,addr=SLOT",
        "-device hda-duplex,audiodev=silence",
    ),
    "nvme": ("-device nvme,id=nvme,serial=scratch,addr=SLOT", *["-device nvme-ns,drive=DISK"] * 3),
    "usb": (
        "-device qemu-xhci,addr=SLOT",
        "-device usb-kbd",
        "-device usb-tablet",
        "-device usb-storage,drive=DISK,serial=scratch",
    ),
    "virtio-balloon": ("-device virtio-balloon-pci,addr=SLOT",),
    "virtio-blk": ("-device virtio-blk-pci,drive=DISK,serial=scratch,addr=SLOT",),
    "virtio-net": (*_card("virtio-net-pci", 2, 1), *_card("virtio-net-pci", 2, 2)),
    "virtio-rng": ("-device virtio-rng-pci,addr=SLOT",),
    "virtio-scsi": (
        "-device virtio-scsi-pci,id=scsi,addr=SLOT",
        "-device scsi-hd,bus=scsi.0,drive=DISK,serial=scratch",
    ),
    "virtio-serial": (
        "-chardev null,id=nowhere",
        "-device virtio-serial-pci,addr=SLOT",
        "-device virtserialport,chardev=nowhere,name=scratch",
    ),
}


def _drive(name: str, file: Path, more: str) -> list[str]:
    path = str(file).replace(",", ",,")
    return ["-drive", f"if=none,id={name},format=raw,file={path},{more}"]


def qemu_options(read_only: Iterable[Path], devices: Iterable[str], folder: Path) -> list[str]:
    """None of this is in the VM's snapshot. The guest finds it by scanning the bus again."""
    options, slots, disks = [], count(_TOOLS_SLOT), count()
    for number, image in enumerate(read_only):
        options += _drive(f"image{number}", image, "readonly=on,file.locking=off")
        options += ["-device", f"virtio-blk-pci,drive=image{number},addr={next(slots):#x}"]
    for row in (row for name in sorted(set(devices)) for row in DEVICES[name]):
        if "SLOT" in row:
            row = row.replace("SLOT", hex(next(slots)))
        if "DISK" in row:
            name = f"scratch{next(disks)}"
            with (folder / name).open("wb") as disk:
                disk.truncate(_DISK_BYTES)
            options += _drive(name, folder / name, "cache=unsafe,discard=unmap")
            row = row.replace("DISK", name)
        options += row.split()
    return options
