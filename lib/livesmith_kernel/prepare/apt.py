"""Downloads packages with all that they depend on, by this machine's apt and without root."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.prepare import host
from livesmith_kernel.prepare.packages import PROXY_SETTINGS
from livesmith_runtime import files, process
from livesmith_runtime.errors import Fault
from livesmith_runtime.settings import Settings
from livesmith_runtime.text import one_line

_SECONDS = 3 * 3600
_URL = re.compile(r"\w+://\S+")  # a mirror's may hold a password


def is_the_package_manager() -> bool:
    return not host.uses_dnf() and process.which("apt-get") is not None


async def download_with_dependencies(names: Sequence[str], settings: Settings) -> list[Path]:
    """As for a system that has nothing installed. apt checks each file against its signed lists."""
    folder = settings.cache / "downloads" / "apt"
    async with files.locked(folder / "ours.lock"):
        for name in ("lists", "archives", "no-archives"):
            (folder / name / "partial").mkdir(parents=True, exist_ok=True)
        (folder / "status").touch()
        # One unreachable source fails `update`, so only the download decides.
        await _apt_get(folder, "archives", ["update"])
        found = await _download(folder, names)
    return [folder / "archives" / name for name in sorted(found)]


async def _download(folder: Path, names: Sequence[str]) -> set[str]:
    """Packages that conflict are fetched apart, which does no harm as none is installed."""
    install = ["install", "--yes", "--download-only", "--no-install-recommends"]
    listing = await _apt_get(folder, "no-archives", [*install, "--print-uris", *names])
    if listing.return_code != 0 and "broken packages" in listing.text and len(names) > 1:
        half = len(names) // 2
        return await _download(folder, names[:half]) | await _download(folder, names[half:])
    listed = _checked(listing)
    _checked(await _apt_get(folder, "archives", [*install, *names]))
    return set(re.findall(r"^'\S+' (\S+\.deb) ", listed, re.MULTILINE))


async def _apt_get(folder: Path, archives: str, words: Sequence[str]) -> process.Completed:
    options = {
        "Dir::State::lists": folder / "lists",
        "Dir::State::status": folder / "status",
        "Dir::State::extended_states": folder / "extended_states",
        "Dir::Cache": folder,
        "Dir::Cache::archives": folder / archives,
        "Debug::NoLocking": "true",
        "Acquire::Languages": "none",
        "APT::Sandbox::User": "root",  # apt's own user could not write to the cache
    }
    # The machine's hooks are for its own lists and archives, which a container's hook deletes.
    (folder / "apt.conf").write_text(
        "".join(f"#clear APT::Update::{hook};\n" for hook in ("Post-Invoke", "Post-Invoke-Success"))
    )
    overrides = (f"-o{name}={value}" for name, value in options.items())
    return await process.run(
        ["apt-get", "-qq", "-c", folder / "apt.conf", *overrides, *words],
        env={name: os.environ[name] for name in PROXY_SETTINGS if name in os.environ},
        timeout=_SECONDS,
        check=False,
    )


def _checked(done: process.Completed) -> str:
    if done.return_code != 0:
        raise Fault(
            ReasonCode.TOOL_MISSING,
            f"apt could not fetch the packages: {one_line(_URL.sub('URL', done.text[-600:]))}",
            hint="Check apt's sources and the network, and the packages that your own workloads "
            "name. LIVESMITH_WORKLOADS=none verifies modules without workloads.",
        )
    return done.text
