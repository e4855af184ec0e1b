"""Checks, reads and unpacks RPM files. None is installed, and none of their scripts is run."""

import contextlib
import re
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from livesmith_kernel.prepare import archives
from livesmith_runtime import files, process
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import one_line, read_limited

MAX_BYTES = 16 * 2**30
_MAX_KEY_BYTES = 2**20
_MAGIC = b"\xed\xab\xee\xdb"
_SECONDS = 1800
_ARMOURED = re.compile(
    rb"-----BEGIN PGP PUBLIC KEY BLOCK-----.+?-----END PGP PUBLIC KEY BLOCK-----", re.DOTALL
)
_QUERY = (
    r"<%{NAME} %{VERSION}-%{RELEASE} %|SOURCERPM?{%{ARCH}}:{src}| %{SOURCERPM} %{SHA256HEADER}>\n"
    r"[patch %{PATCH}\n][folder %{DIRNAMES}\n]"
)
_WORD = r"([\w.+~^()-]+)"


class Damaged(InputError):
    """The file is not what was packed."""


@dataclass(frozen=True)
class Rpm:
    file: Path
    name: str
    version: str
    arch: str  # "src" for a source package
    source: str
    digest: str  # of the header, which holds the payload's
    patches: tuple[str, ...]
    folders: tuple[str, ...]

    @property
    def title(self) -> str:
        return f"{self.name}-{self.version}.{self.arch}.rpm"

    async def unpack(self, folder: Path) -> None:
        decoder = ("rpm2archive", "--nocompression", "-")
        await archives.extract(decoder, self.file, folder, title=self.title)


def keys_in(text: bytes) -> list[bytes]:
    return _ARMOURED.findall(text)


def read_keys(given: Sequence[Path]) -> list[bytes]:
    keys = []
    for file in given:
        if not (found := keys_in(read_limited(file, _MAX_KEY_BYTES, "key"))):
            raise InputError(
                f"{file} holds no armoured OpenPGP public key.",
                hint="Give the vendor's RPM-GPG-KEY file.",
            )
        keys += found
    return keys


class Inspector:
    """With a key database of its own, so that the machine's is neither read nor changed."""

    def __init__(self, folder: Path, signed: bool) -> None:
        self._folder = folder
        self._signed = signed

    async def tool(self, program: str, *arguments: str) -> process.Completed:
        command = [program, "--dbpath", str(self._folder / "db"), *arguments]
        env = {"HOME": str(self._folder)}  # where rpm would read macros
        return await process.run(command, cwd=self._folder, env=env, timeout=_SECONDS, check=False)

    async def read(self, file: Path) -> Rpm:
        name = one_line(file.name, 120)
        _refuse_other_files(file, name)
        # rpm takes a file's name for a pattern, and expands the macros in it.
        alias = self._folder / "package.rpm"
        alias.unlink(missing_ok=True)
        alias.symlink_to(file.resolve())
        await self._verify(alias.name, name)
        options = ("--nosignature", "--nomanifest", "--queryformat", _QUERY)
        said = (await self.tool("rpm", "--query", *options, "--package", alias.name)).text
        found = re.search(rf"^<{' '.join([_WORD] * 4)} ([0-9a-f]{{64}})>$", said, re.MULTILINE)
        if not found:
            raise InputError(
                f"{name} has no readable header with a SHA-256 digest.",
                hint="Use a package that rpm 4.14 or later has made.",
            )
        patches, folders = (
            tuple(re.findall(rf"^{tag} (.*)$", said, re.MULTILINE)) for tag in ("patch", "folder")
        )
        return Rpm(file, found[1], found[2], found[3], found[4], found[5], patches, folders)

    async def _verify(self, alias: str, name: str) -> None:
        async def passes(verdict: str, *options: str) -> bool:
            done = await self.tool("rpmkeys", "--checksig", *options, alias)
            return done.return_code == 0 and f"{alias}: {verdict} OK" in done.text

        # rpmkeys also succeeds for a package without any signature, so its words count.
        if self._signed and await passes("digests signatures"):
            return
        if not await passes("digests", "--nosignature"):
            raise Damaged(
                f"{name} is truncated or altered: it does not match its own digests.",
                hint="Download it again.",
            )
        if self._signed:
            unsigned = await passes("digests")
            raise InputError(
                f"{name} is not signed{'' if unsigned else ' by any of the trusted keys'}.",
                hint="Give its vendor's public key with --rpm-key FILE. For packages that you "
                "have built or checked yourself, --unsigned asks only for their digests.",
            )


def _refuse_other_files(file: Path, name: str) -> None:
    if not file.is_file():
        raise InputError(f"There is no file {file}.", hint="Give RPM files, or their folder.")
    if file.stat().st_size > MAX_BYTES:
        raise InputError(
            f"{name} is larger than {MAX_BYTES // 2**30} GiB.", hint="Give a kernel's RPM files."
        )
    with file.open("rb") as stream:
        if stream.read(len(_MAGIC)) != _MAGIC:
            raise Damaged(f"{name} is not an RPM.", hint="Download it again.")


@contextlib.asynccontextmanager
async def inspector(keys: Sequence[bytes] | None, scratch_pool: Path) -> AsyncIterator[Inspector]:
    """Without keys, signatures are not looked at."""
    with files.scratch(scratch_pool) as folder:
        made, refusals = Inspector(folder, keys is not None), []
        for key in keys or ():
            (folder / "key.asc").write_bytes(key + b"\n")
            if (done := await made.tool("rpmkeys", "--import", "key.asc")).return_code != 0:
                refusals.append(one_line(done.text))
        # A vendor's file may hold an old key too, which a newer rpm refuses.
        if refusals and len(refusals) == len(keys or ()):
            raise InputError(
                f"rpm cannot use the key: {refusals[0]}",
                hint="Give an armoured OpenPGP public key with --rpm-key.",
            )
        yield made
