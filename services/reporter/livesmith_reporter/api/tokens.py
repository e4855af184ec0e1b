"""Bearer tokens. Each has a name and a role, and a host's has a ring. Only its SHA-256 is kept.

A token is 256 random bits, so a slow hash would add nothing.
"""

import hmac
import logging
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from livesmith_contracts.api import Role
from livesmith_contracts.base import digest
from livesmith_contracts.events import BY_HAND
from livesmith_contracts.rings import RING_PATTERN
from livesmith_reporter.api.refusals import Refusal
from livesmith_reporter.api.settings import ApiSettings
from livesmith_runtime.errors import InputError
from livesmith_runtime.files import write_atomically
from livesmith_runtime.log import Author
from livesmith_runtime.text import decode_text, read_limited

logger = logging.getLogger(__name__)

_NAME = r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}"
_ENTRY = re.compile(rf"({_NAME}):({'|'.join(Role)})(?:@({RING_PATTERN[1:-1]}))?:([0-9a-f]{{64}})")
_MAX_FILE_BYTES = 2**20
ADD_ONE = "On the server, run `livesmith token add NAME --role ROLE`."


@dataclass(frozen=True)
class Identity:
    name: str
    role: Role
    ring: str | None = None

    @property
    def author(self) -> Author:
        return Author(BY_HAND, f"token:{self.name}")

    def may(self, role: str) -> bool:
        if role == Role.HOST:  # so that no host is ever given a token that can do more
            return self.role is Role.HOST
        return list(Role).index(self.role) >= list(Role).index(Role(role))

    def require(self, role: Role) -> None:
        if not self.may(role):
            said = f"The token {self.name} has the role {self.role}, and this takes {role}."
            raise Refusal(403, said, hint=ADD_ONE)


@dataclass(frozen=True)
class Entry:
    name: str
    role: Role
    sha256: str
    # The only one for which a host's token may check in.
    ring: str | None = None

    def __str__(self) -> str:
        return f"{self.name}:{self.role}{f'@{self.ring}' if self.ring else ''}:{self.sha256}"


def mint(name: str, role: Role, ring: str | None = None) -> tuple[str, Entry]:
    if not re.fullmatch(_NAME, name):
        raise InputError(
            "A token's name has up to 64 letters, digits, dots, dashes, underscores and @.",
            hint="Use the name by which the log should know its holder.",
        )
    if (role is Role.HOST) != (ring is not None):
        raise InputError(
            "A token of the role host is for one ring, and no other token is.",
            hint="Give --ring with --role host, and only then.",
        )
    if ring is not None and not re.fullmatch(RING_PATTERN, ring):
        raise InputError("That is no ring's name.", hint="`livesmith rings` lists them.")
    token = f"lsm_{secrets.token_urlsafe(32)}"
    return token, Entry(name, role, digest(token.encode()), ring)


def parse(text: str, where: str) -> list[Entry]:
    entries = []
    for number, word in enumerate(re.findall(r"[^\s,]+", re.sub("#.*", "", text)), 1):
        # The word is not repeated: it may be a token that was pasted in its entry's place.
        if not (found := _ENTRY.fullmatch(word)):
            raise InputError(f"Entry {number} of {where} is not NAME:ROLE:SHA256.", hint=ADD_ONE)
        name, role, ring, sha256 = found.groups()
        if (role == Role.HOST) != bool(ring):
            raise InputError(
                f"Entry {number} of {where} must name a ring if, and only if, its role is host.",
                hint="Write a host's as NAME:host@RING:SHA256.",
            )
        entries.append(Entry(name, Role(role), sha256, ring))
    if len({entry.sha256 for entry in entries}) < len(entries):
        raise InputError(f"One token stands twice in {where}.", hint="Keep one of its entries.")
    return entries


def tokens_file(settings: ApiSettings, home: Path) -> Path:
    return settings.api_tokens_file or home / "tokens"


def read_entries(path: Path) -> list[Entry]:
    return parse(decode_text(read_limited(path, _MAX_FILE_BYTES, "tokens file")), path.name)


def write_entries(path: Path, entries: list[Entry]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    write_atomically(path, "".join(f"{entry}\n" for entry in entries).encode(), 0o600)


class Tokens:
    """The file is read for each request, so that a token that is removed stops working at once."""

    def __init__(self, settings: ApiSettings, home: Path) -> None:
        self._path = tokens_file(settings, home)
        self._inline = parse(settings.api_tokens, "LIVESMITH_API_TOKENS")
        self._must_exist = settings.api_tokens_file is not None
        self.entries()

    def entries(self) -> list[Entry]:
        has_file = self._must_exist or self._path.exists()
        return self._inline + (read_entries(self._path) if has_file else [])

    def identify(self, token: str) -> Identity | None:
        return self.find(digest(token.encode(errors="replace")), lambda sha256: sha256)

    def find(self, proof: str, proof_of: Callable[[str], str]) -> Identity | None:
        """The holder of the token from whose digest `proof_of` makes this proof."""
        try:
            entries = self.entries()
        except InputError as error:
            logger.error("no token of the file is accepted: %s", error)
            entries = self._inline
        given = proof.encode(errors="replace")
        found = [it for it in entries if hmac.compare_digest(proof_of(it.sha256).encode(), given)]
        return Identity(found[0].name, found[0].role, found[0].ring) if found else None
