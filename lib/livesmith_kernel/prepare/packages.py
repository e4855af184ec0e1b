"""Finds, downloads and unpacks Debian packages without installing them.

Downloads go through apt's own helper, so that its proxies, credentials and mirror lists apply.
A machine without apt and dpkg, such as Fedora or Anolis, does without them.
"""

import asyncio
import contextlib
import email
import hashlib
import json
import os
import posixpath
import re
from collections.abc import AsyncGenerator, Sequence
from importlib import resources
from pathlib import Path
from urllib.parse import quote

import yaml

from livesmith_contracts.base import Model
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.prepare import web
from livesmith_kernel.prepare.progress import Progress
from livesmith_runtime import files, process
from livesmith_runtime.errors import Fault
from livesmith_runtime.settings import Settings

_APT_HELPER = "/usr/lib/apt/apt-helper"
PROXY_SETTINGS = ("http_proxy", "https_proxy", "no_proxy")
_DOWNLOAD_SECONDS = 3 * 3600
_UNPACK_SECONDS = 1800
_MAX_BYTES = 16 * 2**30
# Defines `contents DEB`, which prints a package's files as a tar stream.
_CONTENTS = (
    "set -o pipefail; contents() { if command -v dpkg-deb >/dev/null; then dpkg-deb --fsys-tarfile"
    ' "$1"; else ar p "$1" data.tar.xz | xz -d -T0; fi; }; '
)


class Package(Model):
    name: str
    version: str
    path: str
    size: int
    sha256: str


def _pinned(name: str, version: str | None) -> Package | None:
    table = yaml.safe_load(resources.files(__package__).joinpath("pinned.yaml").read_text())
    known = (Package.model_validate(row) for row in table)
    return next((p for p in known if p.name == name and version in (None, p.version)), None)


def is_pinned(name: str) -> bool:
    return _pinned(name, None) is not None


def pinned(name: str, version: str | None = None) -> Package:
    package = _pinned(name, version)
    assert package is not None, f"{name} is not in pinned.yaml"
    return package


async def locate(name: str, version: str | None = None) -> Package | None:
    """A pinned package, or else one that apt's signed lists know."""
    if package := _pinned(name, version):
        return package
    if not process.which("apt-cache"):
        return None
    wanted = f"{name}={version}" if version else name
    done = await process.run(["apt-cache", "show", "--", wanted], timeout=120, check=False)
    return described(name, done.text)


def described(name: str, stanzas: str) -> Package | None:
    """The first that `apt-cache show` has printed."""
    for stanza in map(email.message_from_string, stanzas.split("\n\n")):
        if stanza["Package"] == name and stanza["Filename"] and stanza["SHA256"]:
            return Package(
                name=name,
                version=stanza["Version"],
                path=stanza["Filename"],
                size=int(stanza["Size"]),
                sha256=stanza["SHA256"],
            )
    return None


async def download(package: Package, settings: Settings, progress: Progress) -> Path:
    """The package's file, checked against its digest. An interrupted download is resumed."""
    file = settings.cache / "downloads" / posixpath.basename(package.path)
    partial = file.with_name(f"{file.name}.partial")
    async with files.locked(file.with_name(f".{file.name}.lock")):
        if file.exists():
            return file
        with progress.task(f"download {package.name} {package.version}", package.size) as advance:
            async with contextlib.aclosing(_locations(package, settings)) as locations:
                async for url in locations:
                    fetching = asyncio.create_task(_fetch(url, partial, package.sha256))
                    try:
                        while not (await asyncio.wait([fetching], timeout=0.2))[0]:
                            with contextlib.suppress(FileNotFoundError):
                                advance(partial.stat().st_size)
                    finally:
                        fetching.cancel()
                        await asyncio.gather(fetching, return_exceptions=True)
                    if fetching.result() and await _has_digest(partial, package.sha256):
                        return partial.rename(file)
    raise Fault(
        ReasonCode.TOOL_MISSING,
        f"Neither a mirror nor Debian's snapshot archive gave an intact {file.name}.",
        hint="Check the network and free disk space, set LIVESMITH_DEBIAN_MIRROR, or put the file "
        f"in {file.parent} yourself.",
    )


async def _locations(package: Package, settings: Settings) -> AsyncGenerator[str, None]:
    main, security = await mirrors(settings)
    for mirror in (*security, *main) if "/updates/" in package.path else (*main, *security):
        yield f"{mirror.rstrip('/')}/{quote(package.path)}"
    snapshot = settings.debian_snapshot.rstrip("/")
    version = quote(package.version, safe="")
    with files.scratch(settings.cache / "scratch") as folder:
        listing = folder / "binfiles.json"
        if not await _fetch(f"{snapshot}/mr/binary/{package.name}/{version}/binfiles", listing):
            return
        try:
            rows = json.loads(listing.read_bytes())["result"]
            hashes = [row["hash"] for row in rows if row["architecture"] in ("amd64", "all")]
        except (ValueError, KeyError, TypeError):
            return
    for sha1 in hashes:
        if re.fullmatch(r"[0-9a-f]{40}", str(sha1)):
            yield f"{snapshot}/file/{sha1}"


async def mirrors(settings: Settings) -> tuple[list[str], list[str]]:
    """Those of Debian's main archive, and those of its security updates."""
    if settings.debian_mirror:
        named = settings.debian_mirror.get_secret_value().rstrip("/")
        return [named], [f"{named}-security"]
    if not process.which("apt-get"):
        return [], []
    row = "$(REPO_URI) $(RELEASE) $(COMPONENT)"
    done = await process.run(
        ["apt-get", "indextargets", "--no-release-info", "--format", row], timeout=60, check=False
    )
    found = re.findall(r"^(\S+) (?:bookworm|trixie|\w*stable)(\S*) main$", done.text, re.MULTILINE)
    main = dict.fromkeys(uri for uri, part in found if part != "-security")
    return list(main), list(dict.fromkeys(uri for uri, part in found if part == "-security"))


async def _fetch(url: str, destination: Path, sha256: str | None = None) -> bool:
    if not Path(_APT_HELPER).exists():
        return await _fetch_without_apt(url, destination, sha256)
    # apt's sandbox user could not write to the cache, and would warn of that.
    command = [_APT_HELPER, "-o", "APT::Sandbox::User=root", "download-file", url, str(destination)]
    done = await process.run(
        command + ([f"SHA256:{sha256}"] if sha256 else []),
        env={name: os.environ[name] for name in PROXY_SETTINGS if name in os.environ},
        timeout=_DOWNLOAD_SECONDS,
        check=False,
    )
    destination.with_name(f"{destination.name}.FAILED").unlink(missing_ok=True)
    return done.return_code == 0


async def _fetch_without_apt(url: str, destination: Path, sha256: str | None) -> bool:
    try:
        await web.fetch(url, destination, _MAX_BYTES)
    except web.NotFetched:
        return False
    if sha256 and not await _has_digest(destination, sha256):
        destination.unlink()
    return destination.exists()


async def _has_digest(file: Path, sha256: str) -> bool:
    with file.open("rb") as stream:
        return (
            await process.in_thread(hashlib.file_digest, stream, "sha256")
        ).hexdigest() == sha256


def _bash(urgent: bool) -> list[str]:
    """xz can use every core. It yields to steps that cannot, so that it fills their gaps."""
    return ["bash", "-c"] if urgent else ["nice", "-n", "7", "bash", "-c"]


async def unpack(file: Path, folder: Path, *, urgent: bool = True) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    pipeline = _CONTENTS + 'contents "$1" | tar -xp --no-same-owner -C "$2"'
    await process.run([*_bash(urgent), pipeline, "unpack", file, folder], timeout=_UNPACK_SECONDS)


async def unpack_source(
    file: Path, folder: Path, only: Sequence[str] = (), *, urgent: bool = True
) -> None:
    """Unpack the tree that a linux-source package holds, or only some files of it."""
    folder.mkdir(parents=True, exist_ok=True)
    pipeline = _CONTENTS + (
        'deb=$1; shift; contents "$deb"'
        " | tar -xO --wildcards './usr/src/linux-source-*.tar.xz' | xz -d -T0"
        ' | tar -x --no-same-owner --strip-components=1 --wildcards --no-wildcards-match-slash "$@"'
    )
    members = [f"*/{path}" for path in only]
    await process.run(
        [*_bash(urgent), pipeline, "unpack", file, *members], cwd=folder, timeout=_UNPACK_SECONDS
    )
