"""One ring's suite of the apt repository, made with apt-ftparchive."""

import asyncio
import gzip
import re
import time
from datetime import timedelta
from pathlib import Path

from livesmith_contracts.base import digest
from livesmith_reporter.repositories.signing_key import SigningKey
from livesmith_runtime import process
from livesmith_runtime.files import write_atomically

_INDEXES = "main/binary-amd64"


def folders(root: Path, ring: str) -> tuple[Path, Path]:
    """Those of its indexes and of its packages."""
    return root / "apt/dists" / ring, root / "apt/pool" / ring


async def write(
    root: Path,
    ring: str,
    listed: dict[str, bytes],
    unlisted: dict[str, bytes],
    key: SigningKey,
    valid_for: timedelta,
    scratch: Path,
) -> None:
    """InRelease comes last, and names files that never change, so that clients switch at once."""
    suite, pool = folders(root, ring)
    for name, data in listed.items():
        write_atomically(scratch / "pool" / ring / name, data)
    packages = await _ftparchive(scratch, "packages", f"pool/{ring}")
    indexes = {"Packages": packages, "Packages.gz": gzip.compress(packages, mtime=0)}
    for name, data in indexes.items():
        write_atomically(scratch / "suite" / _INDEXES / name, data)
    release, by_hash = suite / "InRelease", suite / _INDEXES / "by-hash/SHA256"
    if release.exists():  # apt tells two of them apart by their times, in whole seconds
        await asyncio.sleep(min(int(release.stat().st_mtime) + 1 - time.time(), 1))
    fields = {
        "Origin": "livesmith",
        "Label": "livesmith",
        "Suite": ring,
        "Codename": ring,
        "Architectures": "amd64",
        "Components": "main",
        "Acquire-By-Hash": "yes",
        "ValidTime": int(valid_for.total_seconds()),  # apt 2.6 passes over a given Valid-Until
    }
    options = [f"-oAPT::FTPArchive::Release::{name}={value}" for name, value in fields.items()]
    (scratch / "Release").write_bytes(await _ftparchive(scratch, *options, "release", "suite"))
    await key.sign(scratch / "Release", scratch / "InRelease", inline=True)

    outgoing = release.read_text(errors="replace") if release.exists() else ""
    for name, data in (unlisted | listed).items():
        write_atomically(pool / name, data)
    for name, data in indexes.items():
        write_atomically(by_hash / digest(data), data)
        write_atomically(suite / _INDEXES / name, data)
    write_atomically(release, (scratch / "InRelease").read_bytes())
    named = outgoing + release.read_text()
    stale = [file for file in by_hash.iterdir() if file.name not in named]
    for file in (*stale, *(file for file in pool.iterdir() if file.name not in unlisted | listed)):
        file.unlink()


async def _ftparchive(folder: Path, *arguments: str) -> bytes:
    only_sha256 = ("--no-md5", "--no-sha1", "--no-sha512")
    command = ["apt-ftparchive", "--quiet=2", *only_sha256, *arguments]
    done = await process.run(command, cwd=folder, timeout=600)
    # It passes over a package that it cannot read, and its complaint would land in the index.
    if complaints := re.findall(rb"(?m)^[EW]: .*", done.output):
        process.checked(command, process.Completed(1, b"\n".join(complaints)))
    return done.output
