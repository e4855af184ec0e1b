"""The OpenPGP key that signs the repositories. It is one file, and never goes on the bus."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from livesmith_reporter.repositories.settings import RepositorySettings
from livesmith_runtime import files, process
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import Settings
from livesmith_runtime.text import one_line, read_limited

# rpm knows no EdDSA before 4.17.
_NEW_KEY = ("livesmith repository", "rsa3072", "sign", "never")
_MAX_KEY_BYTES = 2**20
_GIVE_ONE = (
    "Set LIVESMITH_REPOSITORY_KEY to a file from `gpg --armor --export-secret-keys KEY`, and "
    "LIVESMITH_REPOSITORY_KEY_PASSWORD if it has a passphrase."
)


@dataclass(frozen=True)
class SigningKey:
    """A key in a keyring of its own."""

    keyring: Path
    fingerprint: str
    # When it was last changed. A signature may bear no earlier time.
    since: int
    public: bytes

    async def sign(self, file: Path, signature: Path, *, inline: bool = False) -> None:
        how = ["--clearsign"] if inline else ["--armor", "--detach-sign"]
        await _gpg(self.keyring, "--output", signature, *how, file)

    async def sign_rpms(self, rpms: list[Path]) -> None:
        """Always with one time, so that a package that is signed again has the same checksum."""
        macros = {
            "__gpg": process.which("gpg"),
            "_gpg_name": self.fingerprint,
            "_gpg_path": self.keyring,
            "_gpg_digest_algo": "sha256",
            "_gpg_sign_cmd_extra_args": f"--faked-system-time={self.since}!",
        }
        defines = [f"--define={name} {value}" for name, value in macros.items()]
        home = {"HOME": str(self.keyring), "GNUPGHOME": str(self.keyring)}
        await process.run(["rpmsign", "--addsign", *defines, *rpms], env=home, timeout=600)


async def make_if_missing(settings: Settings, given: RepositorySettings) -> bool:
    """True if it was made now."""
    file = given.key_file(settings)
    if given.repository_key or file.exists():
        return False
    if settings.nats_url:
        raise InputError(
            "In a cluster the repositories' signing key must be given, since every reporter has "
            "to sign with the same one.",
            hint=_GIVE_ONE,
        )
    async with files.locked(file.with_suffix(".lock")):
        if file.exists():
            return False
        async with _keyring(settings, given) as keyring:
            await _gpg(keyring, "--quick-generate-key", *_NEW_KEY)
            await _gpg(keyring, "--armor", "--output", keyring / "secret", "--export-secret-keys")
            files.write_atomically(file, (keyring / "secret").read_bytes(), 0o600)
    return True


def read(settings: Settings, given: RepositorySettings) -> bytes:
    return read_limited(given.key_file(settings), _MAX_KEY_BYTES, "signing key")


@contextlib.asynccontextmanager
async def opened(settings: Settings, given: RepositorySettings) -> AsyncIterator[SigningKey]:
    name = given.key_file(settings).name
    async with _keyring(settings, given) as keyring:
        # Windows editors put a byte order mark first, which hides the armour from gpg.
        (keyring / "given").write_bytes(read(settings, given).removeprefix(b"\xef\xbb\xbf"))
        await _gpg(keyring, "--import", keyring / "given", check=False)
        listing = await _gpg(keyring, "--with-colons", "--list-secret-keys")
        rows = [line.split(":") for line in listing.text.splitlines()]
        if (count := sum(row[0] == "sec" for row in rows)) != 1:
            raise InputError(
                f"{name} holds {count} secret OpenPGP keys, and must hold one.", hint=_GIVE_ONE
            )
        trial = await _gpg(keyring, "--detach-sign", keyring / "gpg.conf", check=False)
        if trial.return_code:
            why = one_line(" ".join(trial.text.splitlines()[-2:]))
            raise InputError(f"The key in {name} cannot sign: {why}", hint=_GIVE_ONE)
        await _gpg(keyring, "--armor", "--output", keyring / "public", "--export")
        yield SigningKey(
            keyring=keyring,
            fingerprint=next(row[9] for row in rows if row[0] == "fpr"),
            since=max(int(row[5] or 0) for row in rows if row[0] in ("sec", "ssb", "uid")),
            public=(keyring / "public").read_bytes(),
        )


@contextlib.asynccontextmanager
async def _keyring(settings: Settings, given: RepositorySettings) -> AsyncIterator[Path]:
    """The key stays under the home. It is reached by a link, as a socket's path must be short."""
    with (
        files.scratch(settings.home / "scratch/keyrings") as folder,
        tempfile.TemporaryDirectory(prefix="livesmith-", dir="/tmp") as short,
    ):
        keyring = Path(short) / "keyring"
        keyring.symlink_to(folder)
        password = given.repository_key_password
        (keyring / "password").write_text(f"{password.get_secret_value() if password else ''}\n")
        (keyring / "gpg.conf").write_text(
            "batch\nyes\nquiet\nno-autostart\npinentry-mode loopback\ndigest-algo SHA256\n"
            f"passphrase-file {keyring}/password\ncert-digest-algo SHA256\n"
        )
        # gpg would start an agent that outlives us. This one forks, and stays in our group.
        agent = ["gpg-agent", "--homedir", str(keyring), "--daemon", "--no-detach"]
        async with process.spawn(agent, output=asyncio.subprocess.DEVNULL) as started:
            process.checked(agent, process.Completed(await started.wait(), b""))
            yield keyring


async def _gpg(keyring: Path, *arguments: str | Path, check: bool = True) -> process.Completed:
    return await process.run(["gpg", "--homedir", keyring, *arguments], timeout=300, check=check)
