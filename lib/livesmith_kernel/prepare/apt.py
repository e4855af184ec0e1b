"""Finds and downloads packages by this machine's apt, without root and with lists of our own."""

import email
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.prepare import host, packages
from livesmith_kernel.prepare.packages import PROXY_SETTINGS, Package
from livesmith_runtime import files, process
from livesmith_runtime.errors import Fault
from livesmith_runtime.settings import Settings
from livesmith_runtime.text import one_line

_SECONDS = 3 * 3600
_URL = re.compile(r"[\w+]+://\S+")  # a mirror's may hold a password
_MERGED = ("bin", "sbin", "lib", "lib64")
_UNPACK = (
    'set -o pipefail; dpkg-deb --fsys-tarfile "$1" | tar -x --no-same-owner -C "$2" '
    "--keep-directory-symlink --exclude=./usr/share/{doc,info,locale,man}"
)


def is_the_package_manager() -> bool:
    return not host.uses_dnf() and process.which("apt-get") is not None


@dataclass(frozen=True)
class Lists:
    """As for a system that has nothing installed. apt checks them against their signatures."""

    folder: Path
    # The lines of a sources.list, in place of the machine's sources.
    sources: str | None = None

    async def update(self) -> str:
        """Gives apt's complaints. One unreachable source is enough for some, so none is raised."""
        async with files.locked(self.folder / "ours.lock"):
            for name in ("lists", "archives", "no-archives"):
                (self.folder / name / "partial").mkdir(parents=True, exist_ok=True)
            (self.folder / "status").touch()
            if self.sources is not None:
                files.write_atomically(self.folder / "sources.list", self.sources.encode(), 0o600)
            # The machine's hooks are for its own lists and archives, which one of them deletes.
            hooks = ("APT::Update::Post-Invoke", "APT::Update::Post-Invoke-Success")
            files.write_atomically(
                self.folder / "apt.conf", "".join(f"#clear {hook};\n" for hook in hooks).encode()
            )
            return _scrubbed((await self._run("apt-get", "-qq", "update")).text)

    async def binary(self, name: str, version: str | None = None) -> Package | None:
        wanted = f"{name}={version}" if version else name
        return packages.described(name, (await self._run("apt-cache", "show", "--", wanted)).text)

    async def source_file(self, source: str, version: str, ending: str) -> Package | None:
        """One of the files of a source package."""
        said = (await self._run("apt-cache", "showsrc", "--only-source", "--", source)).text
        for stanza in map(email.message_from_string, said.split("\n\n")):
            if (stanza["Package"], stanza["Version"]) != (source, version):
                continue
            listed = stanza.get("Checksums-Sha256", "")
            for sha256, size, name in re.findall(r"([0-9a-f]{64}) +(\d+) +(\S+)", listed):
                if name.endswith(ending):
                    path = f"{stanza['Directory']}/{name}"
                    return Package(
                        name=source, version=version, path=path, size=int(size), sha256=sha256
                    )
        return None

    async def download_with_dependencies(self, names: Sequence[str]) -> list[Path]:
        complaints = await self.update()
        async with files.locked(self.folder / "ours.lock"):
            found = await self._download(names, complaints)
        return [self.folder / "archives" / name for name in sorted(found)]

    async def _download(self, names: Sequence[str], complaints: str) -> set[str]:
        """Packages that conflict are fetched apart, which does no harm as none is installed."""
        install = ["-qq", "install", "--yes", "--download-only", "--no-install-recommends"]
        listing = await self._run("apt-get", *install, "--print-uris", *names, kept="no-archives")
        if listing.return_code != 0 and "broken packages" in listing.text and len(names) > 1:
            halves = names[: len(names) // 2], names[len(names) // 2 :]
            return {file for half in halves for file in await self._download(half, complaints)}
        _check(listing, complaints)
        _check(await self._run("apt-get", *install, *names), complaints)
        return set(re.findall(r"^'\S+' (\S+\.deb) ", listing.text, re.MULTILINE))

    async def _run(self, program: str, *words: str, kept: str = "archives") -> process.Completed:
        folder = self.folder
        options: dict[str, object] = {
            "Dir::State::lists": folder / "lists",
            "Dir::State::status": folder / "status",
            "Dir::State::extended_states": folder / "extended_states",
            "Dir::Cache": folder,
            "Dir::Cache::archives": folder / kept,
            "Debug::NoLocking": "true",
            "Acquire::Languages": "none",
            "APT::Sandbox::User": "root",  # apt's own user could not write to the cache
        }
        if self.sources is not None:
            options |= {
                "Dir::Etc::sourcelist": folder / "sources.list",
                "Dir::Cache::pkgcache": "pkgcache.bin",
                "APT::Default-Release": "",
                "APT::Get::AllowUnauthenticated": "false",
                "Acquire::AllowInsecureRepositories": "false",
            }
            unused = ("sourceparts", "preferences", "preferencesparts")
            options |= {f"Dir::Etc::{name}": os.devnull for name in unused}
        overrides = (f"-o{name}={value}" for name, value in options.items())
        return await process.run(
            [program, "-c", folder / "apt.conf", *overrides, *words],
            env={name: os.environ[name] for name in PROXY_SETTINGS if name in os.environ},
            timeout=_SECONDS,
            check=False,
        )


async def download_with_dependencies(names: Sequence[str], settings: Settings) -> list[Path]:
    """From the machine's own sources."""
    return await Lists(settings.cache / "downloads" / "apt").download_with_dependencies(names)


async def unpack_as_system(
    downloads: Sequence[Path], root: Path, advance: Callable[[int], None]
) -> None:
    """A root file system with a merged /usr. None of the packages' scripts is run."""
    for name in _MERGED:
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")
    for done, file in enumerate(downloads):
        advance(done)
        await process.run(["bash", "-c", _UNPACK, "unpack", file, root], timeout=1800)


def _scrubbed(said: str) -> str:
    return one_line(_URL.sub("URL", said)[-600:], 600)


def _check(done: process.Completed, complaints: str) -> None:
    if done.return_code != 0:
        raise Fault(
            ReasonCode.TOOL_MISSING,
            f"apt could not fetch the packages: {_scrubbed(done.text)} {complaints}".rstrip(),
            hint="Check apt's sources and the network, and the packages that your own workloads "
            "name. LIVESMITH_WORKLOADS=none verifies modules without workloads.",
        )
