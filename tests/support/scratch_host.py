"""A root with this machine's apt or dnf and nothing else. `python -m` this to install dnf.

It has no kernel, no systemd and no /sys, so nothing in it can load a module.
"""

import asyncio
import contextlib
import os
import re
import ssl
import stat
import subprocess
from dataclasses import dataclass
from pathlib import Path

from livesmith import console
from livesmith_kernel.prepare import host
from livesmith_runtime import process
from livesmith_runtime.errors import Fault

_BASE = "bash coreutils dash diffutils findutils gawk grep libc-bin sed tar util-linux".split()  # noqa: SIM905
_UNNEEDED = re.compile(r"/etc/apt/|/usr/share/(doc|info|locale|man)/|/usr/lib/[^/]+/(gconv|perl)")
# What livesmith-host depends on. Its packages' scripts do nothing without a running systemd.
NEEDED = ("curl", "kmod", "systemd")


def _query(*arguments):
    return subprocess.run(["dpkg-query", *arguments], capture_output=True, text=True).stdout


def _with_dependencies(names):
    form = "${db:Status-Status}\t${Package}\t${Provides}\t${Pre-Depends},${Depends}\n"
    rows = [line.split("\t") for line in _query("--show", "--showformat", form).splitlines()]
    rows = [row[1:] for row in rows if row[0] == "installed"]
    named = re.compile(r"(?:^|[,|]) *([\w.+-]+)")
    providers = {given: row for row in rows for given in named.findall(row[1])}
    providers |= {row[0]: row for row in rows}
    found, waiting = set(), list(names)
    while waiting:
        package, _, needs = providers[waiting.pop()]
        if package not in found:
            found.add(package)
            choices = (named.findall(need) for need in needs.split(",") if need)
            waiting += (next(name for name in each if name in providers) for each in choices)
    return sorted(found)


@dataclass
class ScratchHost:
    root: Path

    @classmethod
    def make(cls, root, manager):
        """`manager` is apt or dnf."""
        packages = _with_dependencies([*_BASE, *(["dnf", "rpm"] if manager == "dnf" else ["apt"])])
        for name in ("bin", "lib", "lib64", "sbin"):
            (root / "usr" / name).mkdir(parents=True)
            (root / name).symlink_to(f"usr/{name}")
        for name in ("dev", "etc/apt/apt.conf.d", "root", "run", "tmp", "var/lib/dpkg", "var/tmp"):
            (root / name).mkdir(parents=True)
        (root / "tmp").chmod(0o1777)
        listed = [*_query("--listfiles", *packages).splitlines(), "/etc/passwd", "/etc/group"]
        paths = [p for p in listed if os.path.lexists(p) and p[0] == "/" and not _UNNEEDED.match(p)]
        pack = "tar -C / --no-recursion -cf - -T - | tar -C $0 --keep-directory-symlink -xf -"
        names = "\n".join(path[1:] for path in paths if (root / path[1:]).parent != root)
        subprocess.run(["sh", "-c", pack, root], input=names, text=True, check=True)
        (root / "usr/bin/awk").symlink_to("gawk")
        for name, minor in (("null", 3), ("random", 8), ("urandom", 9)):
            os.mknod(root / "dev" / name, stat.S_IFCHR, os.makedev(1, minor))
            (root / "dev" / name).chmod(0o666)
        if manager == "apt":
            stanza = "Package: {}\nStatus: install ok installed\nVersion: 1\nArchitecture: all\n"
            about = "Maintainer: nobody\nDescription: stands in\n\n"
            status = "".join(stanza.format(name) + about for name in NEEDED)
            (root / "var/lib/dpkg/status").write_text(status)
            (root / "etc/debian_version").write_text("12\n")
        else:
            (root / "etc/debian_version").unlink(missing_ok=True)
            (root / "etc/dnf/dnf.conf").write_text("[main]\ngpgcheck=1\n")
        return cls(root)

    async def __call__(self, command, *, stdin=None, fails=False):
        """Gives what the shell command printed."""
        done = await process.run(
            ["chroot", self.root, "/bin/sh", "-c", command],
            env={"HOME": "/root", "TMPDIR": "/tmp", "PATH": "/usr/sbin:/usr/bin"},
            stdin=stdin.encode() if stdin else None,
            timeout=300,
            check=False,
        )
        assert bool(done.return_code) == fails, done.text
        return done.text


@contextlib.asynccontextmanager
async def behind_tls(url, folder):
    """Gives the address of a TLS proxy for a server on loopback, and its private certificate."""
    key, certificate = folder / "tls.key", folder / "tls.crt"
    make = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    make += ["-nodes", "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    await process.run([*make, "-keyout", key, "-out", certificate], timeout=60)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    async def carry(source, sink):
        with contextlib.suppress(OSError), contextlib.closing(sink):
            while data := await source.read(2**16):
                sink.write(data)
                await sink.drain()

    async def connected(reader, writer):
        answers, requests = await asyncio.open_connection("127.0.0.1", url.rpartition(":")[2])
        await asyncio.gather(carry(reader, requests), carry(answers, writer))

    async with await asyncio.start_server(connected, "127.0.0.1", 0, ssl=context) as proxy:
        yield f"https://127.0.0.1:{proxy.sockets[0].getsockname()[1]}", certificate


if __name__ == "__main__":
    try:
        host.install_for_repositories(console.Bars(), ("apt", "dnf"))
        host.install_system_packages(console.Bars(), {"dnf": "dnf"})
    except Fault as fault:
        raise SystemExit(f"{fault} {fault.hint}") from None
