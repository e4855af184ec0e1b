"""The disks and the initramfs of a Debian 12 host, each made once and kept in the cache."""

import asyncio
import contextlib
import hashlib
import shutil
import subprocess
from pathlib import Path

from livesmith_kernel.prepare import host, packages
from livesmith_kernel.prepare.progress import Silent
from livesmith_kernel.tools import Tools
from livesmith_runtime import files, process
from livesmith_runtime.settings import Settings
from livesmith_verifier.initramfs import load_order

# rpm and binutils are for trying RPMs and kpatch on the same host.
_PACKAGES = "systemd,systemd-sysv,curl,kmod,rpm,binutils"
_DRIVERS = ("virtio_pci", "virtio_blk", "virtio_net", "virtio_console", "crc32c_generic", "ext4")
# The first disk is the root, and each further one has the modules of an installed kernel.
# There is no default route and no name server.
_INIT = """\
#!/busybox sh
/busybox mkdir -p /root /proc /mnt
/busybox mount -t proc proc /proc
/busybox mount -t devtmpfs dev /dev
for module in /modules/*; do /busybox insmod $module; done
/busybox ip link set eth0 up
/busybox ip addr add 10.0.2.15/24 dev eth0
until /busybox mount -t ext4 /dev/vda /root; do /busybox sleep 0.1; done
for disk in /dev/vd[b-z]; do
  /busybox mount -r -t ext4 $disk /mnt && read -r release </mnt/release
  /busybox mkdir -p /root/usr/lib/modules/$release
  /busybox mount --move /mnt /root/usr/lib/modules/$release
done
/busybox mount --move /dev /root/dev
exec /busybox switch_root /root /sbin/init
"""
# Takes a length and a script from a virtio port. Gives back a status, a length and the output.
_AGENT = """\
#!/bin/sh
set -- /dev/vport*p1
exec 3<>"$1"
echo ready >&3
while read -r length <&3; do
  head -c "$length" <&3 >/run/agent.sh
  sh /run/agent.sh </dev/null >/run/agent.out 2>&1 3>&-
  echo "$? $(wc -c </run/agent.out)" >&3
  cat /run/agent.out >&3
  rm /run/agent.out
done
"""
_FILES = {
    "usr/local/sbin/test-agent": _AGENT,
    "etc/systemd/system/test-agent.service": "[Unit]\nAfter=multi-user.target\n[Service]\n"
    "Environment=HOME=/root DEBIAN_FRONTEND=noninteractive\nExecStart=/usr/local/sbin/test-agent\n",
    "etc/apt/sources.list": "",
    "etc/resolv.conf": "",
    "etc/hostname": "debian\n",
    "etc/machine-id": "",
}
# Each would cost seconds of emulation, or wait for udev, which the host does without.
_MASKED = """getty.target serial-getty@.service systemd-logind.service ldconfig.service
systemd-journal-catalog-update.service systemd-sysusers.service systemd-random-seed.service
apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap.service
fstrim.timer systemd-pstore.service modprobe@.service systemd-binfmt.service dev-hugepages.mount
dev-mqueue.mount systemd-update-utmp.service systemd-update-utmp-runlevel.service"""


def _run(*argv):
    command = [process.which(argv[0]), *map(str, argv[1:])]
    env = process.base_environment()
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]


async def cached(name, inputs, make):
    """The file that `await make(file, empty_folder)` writes, once for these inputs."""
    cache = Settings().cache
    key = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    file = cache / "tests/debian-host" / f"{name}-{key}"
    async with files.locked(file.with_name(f".{file.name}.lock")):
        if not file.exists():
            with files.scratch(cache / "scratch") as folder:
                (folder / "work").mkdir()
                await make(folder / "made", folder / "work")
                (folder / "made").rename(file)
    return file


async def _bootstrap(file, folder):
    host.install_system_packages(Silent(), {"debootstrap": "debootstrap"})
    mirror = (await packages._mirrors(Settings()))[0]
    _run("debootstrap", "--variant=minbase", f"--include={_PACKAGES}", "bookworm", folder, mirror)
    for unused in ("var/cache/apt", "var/lib/apt/lists", "usr/share/locale", "usr/share/man"):
        shutil.rmtree(folder / unused, ignore_errors=True)
        (folder / unused).mkdir()
    _run("tar", "-cf", file, "-C", folder, ".")


async def _root(file, folder):
    _run("tar", "-xf", await cached("bookworm", _PACKAGES, _bootstrap), "-C", folder)
    for name, text in _FILES.items():
        (folder / name).unlink(missing_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755 if text.startswith("#!") else 0o644)
    units = folder / "etc/systemd/system"
    (units / "graphical.target.wants").mkdir(exist_ok=True)
    (units / "graphical.target.wants/test-agent.service").symlink_to("../test-agent.service")
    for unit in _MASKED.split():
        with contextlib.suppress(FileExistsError):
            (units / unit).symlink_to("/dev/null")
    _run("mke2fs", "-q", "-t", "ext4", "-d", folder, file, "1G")


def root_disk() -> Path:
    return asyncio.run(cached("root", (_PACKAGES, _FILES, _MASKED), _root))


def modules_disk(target) -> Path:
    async def make(file, folder):
        _run("cp", "-a", f"{target.root}/lib/modules/{target.release}/.", folder)
        (folder / "release").write_text(f"{target.release}\n")
        _run("mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", folder, file, "1G")

    return asyncio.run(cached("modules", target.pin.fingerprint, make))


def initramfs(target) -> Path:
    async def make(file, folder):
        for name in ("dev", "modules"):
            (folder / name).mkdir()
        for number, path in enumerate(await load_order(target, _DRIVERS)):
            shutil.copy(target.root / path[1:], folder / f"modules/{number:02}")
        shutil.copy(Tools(Settings().cache).busybox, folder / "busybox")
        (folder / "init").write_text(_INIT)
        (folder / "init").chmod(0o755)
        _run("sh", "-c", 'cd "$0" && find . | cpio --quiet -o -H newc >"$1"', folder, file)

    return asyncio.run(cached("initramfs", (target.pin.fingerprint, _INIT, _DRIVERS), make))
