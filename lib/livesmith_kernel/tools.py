"""Where the programs that we unpack for ourselves are."""

from pathlib import Path

from livesmith_contracts.codes import ReasonCode
from livesmith_runtime.errors import Fault

KPATCH_VERSION = "0.9.10-1"
NATS_VERSION = "2.10.27-1+b2"
BUSYBOX_VERSION = "1:1.35.0-4+deb12u1+b1"


def _folder(cache: Path, package: str, version: str) -> Path:
    # A colon or a plus in a path would break make's rules.
    return cache / "tools" / f"{package}-{version.rpartition(':')[2].replace('+', '-')}"


class Tools:
    def __init__(self, cache: Path) -> None:
        self.folders = {
            "kpatch-build": _folder(cache, "kpatch-build", KPATCH_VERSION),
            "nats-server": _folder(cache, "nats-server", NATS_VERSION),
            "busybox-static": _folder(cache, "busybox-static", BUSYBOX_VERSION),
        }
        self.kpatch_prefix = self.folders["kpatch-build"] / "usr"
        self.kpatch_build = self.kpatch_prefix / "bin/kpatch-build"
        self.nats_server = self.folders["nats-server"] / "usr/sbin/nats-server"
        self.busybox = self.folders["busybox-static"] / "bin/busybox"


def require(program: Path) -> Path:
    if not program.exists():
        raise Fault(
            ReasonCode.TOOL_MISSING,
            f"{program.name} is not set up on this machine.",
            hint="Run `livesmith doctor --fix`.",
        )
    return program
