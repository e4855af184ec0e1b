"""livesmith-host in a folder with a made-up /sys and /proc, and programs that play the kernel."""

import os
import shutil
import struct
import subprocess
import uuid

from livesmith_contracts.hosts import HostReport
from livesmith_packages.host_side import host_files
from livesmith_packages.livepatch import manifest
from tests.support.packages import PIN

_PREAMBLE = """\
#!/bin/sh
root=$LIVESMITH_HOST_ROOT patches=$LIVESMITH_HOST_ROOT/sys/kernel/livepatch
echo "${0##*/} $*" >>"$root/calls"
"""
# A file in the root says what goes wrong: `refusal` at insmod, or `stall` in a transition.
_PROGRAMS = {
    "insmod": """
        cp "$root/var/lib/livesmith-host/crash-window" "$root/window-at-insmod"
        if [ -e "$root/refusal" ]; then
            echo "insmod: ERROR: could not insert module $1: $(cat "$root/refusal")" >&2; exit 1
        fi
        read -r name functions <"$1"
        mkdir -p "$root/sys/module/$name" "$patches/$name"
        for function in $functions; do mkdir -p "$patches/$name/vmlinux/$function,1"; done
        echo 1 >"$patches/$name/enabled"
        echo 1 >"$patches/$name/transition"
    """,
    # The kernel's transitions happen while the program sleeps.
    "sleep": """
        for patch in "$patches"/*; do
            [ -d "$patch" ] || continue
            read -r enabled <"$patch/enabled"; read -r transition <"$patch/transition"
            [ "$enabled$transition" != 10 ] || continue
            if [ "$enabled" = "$(cat "$root/stall" 2>/dev/null)" ]; then
                echo 1 >"$patch/transition"
            elif [ "$enabled" = 0 ]; then
                rm -r "$patch"
            elif [ "$transition" = 1 ]; then
                echo 0 >"$patch/transition"
                for other in "$patches"/*; do [ "$other" = "$patch" ] || rm -r "$other"; done
            fi
        done
    """,
    "rmmod": '[ ! -d "$patches/$1" ] && rm -r "$root/sys/module/$1"',
    "modprobe": "",
    "systemctl": "",
    "systemd-run": "",
    "sync": "",
}


def _note(name, kind, description):
    return struct.pack("<III", len(name), len(description), kind) + name + description


class FakeHost:
    def __init__(self, root):
        self.root = root
        for name, content in host_files().items():
            if isinstance(content, bytes):
                self.write(name, content)
        for name, body in _PROGRAMS.items():
            self.program(name, body)
        self.write("etc/machine-id", "1234567890abcdef" * 2 + "\n")
        self.write("etc/livesmith/host.conf", "RING=canary\nTRANSITION_SECONDS=2\n")
        self.power_on()

    def write(self, name, content):
        file = self.root / name.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    def program(self, name, body):
        self.write(f"stand-ins/{name}", _PREAMBLE + body).chmod(0o755)

    def configure(self, **settings):
        with (self.root / "etc/livesmith/host.conf").open("a") as file:
            file.writelines(f"{name}={value}\n" for name, value in settings.items())

    def power_on(self, target=PIN, command_line="quiet"):
        """A new boot, before any unit has run, however the last one ended."""
        for volatile in ("sys", "proc", "run"):
            shutil.rmtree(self.root / volatile, ignore_errors=True)
        notes = _note(b"Xen\0", 3, bytes(8)) + _note(b"GNU\0", 3, bytes.fromhex(target.build_id))
        for name, content in {
            "calls": "",
            "proc/cmdline": f"{command_line}\n",
            "proc/uptime": "5.00 1.00\n",
            "proc/sys/kernel/hostname": "web-1\n",
            "proc/sys/kernel/osrelease": f"{target.release}\n",
            "proc/sys/kernel/random/boot_id": f"{uuid.uuid4()}\n",
            "sys/kernel/notes": notes + _note(b"Linux\0\0\0", 256, bytes(4)),
            "sys/kernel/tracing/enabled_functions": "",
            "sys/kernel/debug/kprobes/list": "",
        }.items():
            self.write(name, content)

    def boot(self, **how):
        self.power_on(**how)
        return self.run("boot")

    def install(self, livepatch):
        """As its package does."""
        folder = f"usr/lib/livesmith/{livepatch.target.release}"
        self.write(f"{folder}/manifest", manifest(livepatch))
        self.write(f"{folder}/livepatch.ko", livepatch.binary)
        return self.run("package-changed", livepatch.target.release)

    def remove(self):
        shutil.rmtree(self.root / "usr/lib/livesmith" / PIN.release)
        return self.run("package-changed", PIN.release)

    def add_livepatch(self, name, *functions):
        """One that somebody else has loaded."""
        self.write(f"sys/module/{name}/taint", "OEK\n")
        self.write(f"sys/kernel/livepatch/{name}/enabled", "1\n")
        self.write(f"sys/kernel/livepatch/{name}/transition", "0\n")
        for function in functions:
            (self.root / f"sys/kernel/livepatch/{name}/vmlinux/{function},1").mkdir(parents=True)

    def run(self, *arguments):
        path = f"{self.root}/stand-ins:{os.environ['PATH']}"
        return subprocess.run(
            ["sh", self.root / "usr/sbin/livesmith-host", *arguments],
            env={"LIVESMITH_HOST_ROOT": str(self.root), "PATH": path},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=300,
        )

    def report(self):
        done = self.run("status", "--json")
        assert done.returncode == 0, done.stderr
        return HostReport.model_validate_json(done.stdout)

    def calls(self, program):
        lines = (self.root / "calls").read_text().splitlines()
        return [line.partition(" ")[2] for line in lines if line.split()[0] == program]

    @property
    def modules(self):
        return {folder.name for folder in self.root.glob("sys/module/livepatch_*")}
