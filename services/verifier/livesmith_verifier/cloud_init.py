"""Offers a vendor's untouched disk image a key for root, through cloud-init and systemd."""

import base64
import json
from pathlib import Path

import asyncssh


def offer(key: asyncssh.SSHKey, instance: str, folder: Path) -> list[str]:
    """QEMU's arguments. Only the public half leaves this process."""
    public = key.export_public_key()
    seed = folder / "seed"
    seed.mkdir()
    root = {"name": "root", "ssh_authorized_keys": [public.decode().strip()]}
    # Growing a file system in an overlay that is thrown away only takes time.
    config = {"users": [root], "disable_root": False, "resize_rootfs": False}
    (seed / "user-data").write_text(f"#cloud-config\n{json.dumps(config)}\n")
    (seed / "meta-data").write_text(f"instance-id: livesmith-{instance}\n")
    drive = "if=virtio,readonly=on,format=raw,file.driver=vvfat,file.label=CIDATA,file.dir="
    credential = f"ssh.authorized_keys.root={base64.b64encode(public).decode()}"
    return [
        *("-drive", drive + str(seed).replace(",", ",,")),  # cloud-init's NoCloud source
        *("-smbios", f"type=11,value=io.systemd.credential.binary:{credential}"),
    ]
