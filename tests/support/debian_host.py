"""A real Debian 12 host in QEMU, with systemd, apt, curl and a disk that outlives each boot.

    with DebianHost(tmp_path / "canary", target) as host:
        host.forward(port)  # the host's 127.0.0.1:port now leads to ours
        host.install(*debs)
        host.reboot()
        assert host.report().state == "loaded"

Call it outside an event loop. Making the image takes root, and Debian's mirror once.
"""

import base64
import contextlib
import shlex
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from livesmith_contracts.hosts import HostReport
from livesmith_runtime import process
from livesmith_verifier import qemu
from tests.support import debian_image

SECONDS = 600  # for any one thing, on a busy machine without KVM
_KERNEL_ARGUMENTS = (
    "console=ttyS0 panic=-1 oops=panic quiet cryptomgr.notests mitigations=off tsc=reliable "
    "no_timer_check init_on_alloc=0 audit=0 systemd.show_status=0"
)


class HostDown(Exception):
    """The machine reset, as it does after a panic. `boot` starts it again."""


@dataclass(frozen=True)
class Ran:
    status: int
    output: str  # with standard error


class DebianHost:
    def __init__(self, folder: Path, target, *other_kernels):
        """It boots `target`. The other kernels count as installed, and `boot` takes them too."""
        self.folder, self.target = folder, target
        self._kernels = (target, *other_kernels)
        self._qemu = self._socket = self._answers = None

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        disk = self.folder / "root.img"
        subprocess.run(["cp", "--sparse=always", debian_image.root_disk(), disk], check=True)
        with contextlib.ExitStack() as unless_it_boots:
            unless_it_boots.callback(self.__exit__)
            self.boot()
            unless_it_boots.pop_all()
        return self

    def __exit__(self, *_):
        self.power_off()
        (self.folder / "root.img").unlink()

    @property
    def console(self) -> str:
        """Of every boot so far."""
        return (self.folder / "console.log").read_text(errors="replace")

    def boot(self, target=None, kernel_arguments=""):
        """Returns once systemd has reached multi-user.target. Raises HostDown if it never does."""
        self.power_off()
        self.target = target or self.target
        self._socket, theirs = socket.socketpair()
        self._answers = self._socket.makefile("rb")
        with theirs, (self.folder / "console.log").open("ab") as console:
            self._qemu = subprocess.Popen(
                self._command(theirs.fileno(), kernel_arguments),
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                pass_fds=[theirs.fileno()],
            )
        self._socket.settimeout(SECONDS)
        assert self._line() == b"ready\n"

    def _command(self, descriptor, kernel_arguments):
        disks = [f"file={self.folder / 'root.img'},cache=unsafe"]
        disks += [f"file={debian_image.modules_disk(k)},readonly=on" for k in self._kernels]
        return [
            *(process.which("setpriv"), "--pdeathsig", "KILL"),
            *qemu.machine("tcg,thread=single", 768),
            # On a busy machine, one emulated CPU would spin while it waits for another.
            *("-smp", "1,sockets=1"),
            *("-cpu", qemu.CPU, "-kernel", self.target.boot_image),
            *("-initrd", debian_image.initramfs(self.target)),
            *("-append", f"{_KERNEL_ARGUMENTS} {kernel_arguments}"),
            *(word for disk in disks for word in ("-drive", f"{disk},format=raw,if=virtio")),
            *("-netdev", "user,id=net,ipv6=off", "-device", "virtio-net-pci,netdev=net,romfile="),
            *("-chardev", f"socket,id=agent,fd={descriptor}", "-device", "virtio-serial-pci"),
            *("-device", "virtserialport,chardev=agent"),
        ]

    def power_off(self):
        """Pulls the plug: what the host had not written to its disk is lost."""
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()
            self._answers.close()
            self._socket.close()
            self._qemu = None

    def reboot(self, target=None, kernel_arguments=""):
        """Shuts down cleanly, and boots."""
        with contextlib.suppress(HostDown):
            self.run("systemctl reboot", check=False)
        self.wait_until_down()
        self.boot(target, kernel_arguments)

    def wait_until_down(self):
        self._qemu.wait(SECONDS)

    def _line(self):
        with contextlib.suppress(ConnectionResetError):
            if line := self._answers.readline():
                return line
        raise HostDown(self.console[-3000:])

    def run(self, script: str, *, check=True) -> Ran:
        """Runs shell commands as root, under `set -e`. Raises HostDown if the machine resets."""
        data = f"set -e\n{script}\n".encode()
        try:
            self._socket.sendall(b"%d\n%s" % (len(data), data))
        except (BrokenPipeError, ConnectionResetError):
            raise HostDown(self.console[-3000:]) from None
        status, length = map(int, self._line().split())
        ran = Ran(status, self._answers.read(length).decode(errors="replace"))
        assert not (check and status), f"{script[:300]} exited with {status}:\n{ran.output}"
        return ran

    def put(self, path: str, content: Path | bytes | str, mode="644"):
        """Writes a file, and syncs it to the disk."""
        data = content.read_bytes() if isinstance(content, Path) else content
        text = base64.encodebytes(data.encode() if isinstance(data, str) else data).decode()
        self.run(
            f"file={shlex.quote(path)}\n"
            f'base64 -d <<"END." | install -D -m {mode} /dev/stdin "$file"\n{text}END.\n'
            'sync "$file"'
        )

    def install(self, *debs: Path) -> Ran:
        for deb in debs:
            self.put(f"/var/tmp/{deb.name}", deb)
        return self.run(shlex.join(["dpkg", "--install", *(f"/var/tmp/{d.name}" for d in debs)]))

    def forward(self, port: int):
        """In this boot and later ones, its 127.0.0.1:port leads to that of this machine."""
        unit = f"/etc/systemd/system/forward-{port}"
        proxy = f"/lib/systemd/systemd-socket-proxyd 10.0.2.2:{port}"
        self.run(
            f"printf '[Socket]\\nListenStream=127.0.0.1:{port}\\n"
            f"[Install]\\nWantedBy=sockets.target\\n' >{unit}.socket\n"
            f"printf '[Service]\\nExecStart={proxy}\\n' >{unit}.service\n"
            f"systemctl enable --now forward-{port}.socket; sync"
        )

    def update(self) -> Ran:
        """Does now what the hourly timer does."""
        return self.run("livesmith-host update", check=False)

    def report(self) -> HostReport:
        return HostReport.model_validate_json(self.run("livesmith-host status --json").output)

    def wait_for(self, script: str):
        """Until these commands succeed."""
        deadline = time.monotonic() + SECONDS
        while (ran := self.run(script, check=False)).status:
            assert time.monotonic() < deadline, f"{script} still fails: {ran.output}"
            time.sleep(1)
