"""The .deb files that make up one build of a kernel. None is installed, and no script is run."""

import email
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from livesmith_kernel.prepare import archives
from livesmith_kernel.target import check_release
from livesmith_runtime import process
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import one_line

MAX_BYTES = 16 * 2**30
PACKAGING = ".debian.tar.xz"
ONE_BUILD = "Give the image, headers, debug and source packages of one amd64 build."
_VENDOR = "(?:linux|proxmox|pve)"
# A package's part by its name, in which REL stands for the release.
_ROLES = {
    "headers": rf"{_VENDOR}-headers-REL",
    "image": r"(?:linux-image(?:-unsigned)?|(?:proxmox|pve)-kernel)-REL(?:-unsigned|-signed)?",
    "debug": r"(?:linux-image(?:-unsigned)?|(?:proxmox|pve)-kernel)-REL-(?:dbg|dbgsym)",
    "modules": r"linux-modules-REL",
    "extra modules": r"linux-modules-extra-REL",
}


@dataclass(frozen=True)
class Deb:
    file: Path
    name: str
    version: str
    architecture: str
    depends: tuple[str, ...]

    @property
    def title(self) -> str:
        return f"{self.name} {self.version}"

    @classmethod
    async def read(cls, file: Path) -> Self:
        name = one_line(file.name, 120)
        if not file.is_file():
            raise InputError(f"There is no file {file}.", hint="Give .deb files, or their folder.")
        if file.stat().st_size > MAX_BYTES:
            raise InputError(f"{name} is larger than {MAX_BYTES // 2**30} GiB.", hint=ONE_BUILD)
        wanted = ("Package", "Version", "Architecture")
        command = ["dpkg-deb", "--field", str(file.absolute()), *wanted, "Depends"]
        done = await process.run(command, timeout=600, check=False)
        control = email.message_from_string(done.text)
        fields = [str(control.get(field, "")) for field in wanted]
        if done.return_code != 0 or not all(re.fullmatch(r"[\w.+~:-]+", f) for f in fields):
            raise InputError(f"{name} is not a Debian package.", hint="Download it again.")
        depends = re.findall(r"(?:^|[,|])\s*([\w.+-]+)", str(control.get("Depends", "")))
        return cls(file, fields[0], fields[1], fields[2], tuple(depends))

    async def unpack(self, folder: Path) -> None:
        decoder = ("dpkg-deb", "--fsys-tarfile", "/dev/stdin")
        await archives.extract(decoder, self.file, folder, title=self.title)


def sha256_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _release_of(debs: Sequence[Deb], expected: str | None) -> str:
    """As `uname -r` prints it. Headers that all flavours share have no architecture."""
    named = (re.fullmatch(rf"{_VENDOR}-headers-(\d.*)", d.name) for d in debs if _is_binary(d))
    releases = sorted({found[1] for found in named if found})
    if not releases:
        raise InputError("These packages are missing: headers.", hint=ONE_BUILD)
    if expected and expected not in releases:
        raise InputError(
            f"These packages are of {', '.join(releases)}, not of {expected}.",
            hint="Give that kernel's packages, or leave the release out.",
        )
    if not expected and len(releases) > 1:
        raise InputError(
            f"These packages are of several kernels: {', '.join(releases)}.",
            hint="Name the release too.",
        )
    check_release(release := expected or releases[0])
    return release


def _is_binary(deb: Deb) -> bool:
    return deb.architecture != "all"


@dataclass(frozen=True)
class DebSet:
    release: str
    parts: dict[str, Deb]

    @classmethod
    def of(cls, debs: Sequence[Deb], expected: str | None, *, has_tree: bool) -> Self:
        """Packages that play no part, such as linux-libc-dev, are passed over."""
        release = _release_of(debs, expected)
        given = {
            role: [d for d in debs if re.fullmatch(name.replace("REL", re.escape(release)), d.name)]
            for role, name in _ROLES.items()
        }
        headers = given["headers"][0]
        common = [name for name in headers.depends if re.match(r"linux-headers-\d", name)]
        given["common headers"] = [deb for deb in debs if deb.name in common]
        sources = [deb for deb in debs if deb.name.startswith("linux-source-") and not has_tree]
        given["source"] = [deb for deb in sources if deb.version == headers.version] or sources
        needed = [
            "image",
            "debug",
            *["common headers"] * bool(common),
            *["source"] * (not has_tree),
        ]
        if missing := [role for role in needed if not given[role]]:
            raise InputError(
                f"These packages are missing: {', '.join(missing)}.",
                hint=f"{ONE_BUILD} Without a source package, give the tree with --source.",
            )
        for deb in (deb for group in given.values() for deb in group):
            if deb.architecture not in ("amd64", "all"):
                raise InputError(f"{deb.title} is not for amd64.", hint=ONE_BUILD)
            if deb.version != headers.version:
                raise InputError(f"{deb.title} was not built with {headers.title}.", hint=ONE_BUILD)
        # A signed image and its unsigned twin hold the same kernel.
        return cls(
            release,
            {role: min(group, key=lambda d: d.name) for role, group in given.items() if group},
        )
