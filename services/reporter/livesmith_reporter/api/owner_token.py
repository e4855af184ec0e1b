"""The token that a server makes for whoever started it, when it starts with no tokens at all.

Unlike any other, the token itself is kept, in a file of LIVESMITH_HOME that only its owner reads.
"""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from html import escape
from pathlib import Path

from livesmith_contracts.api import Role
from livesmith_reporter.api import tokens
from livesmith_reporter.api.settings import ApiSettings
from livesmith_runtime import files

NAME = "owner"


@dataclass(frozen=True)
class OwnerToken:
    home: Path

    @property
    def _file(self) -> Path:
        return self.home / "owner.token"

    @property
    def _page(self) -> Path:
        return self.home / "sign-in.html"

    def read(self) -> str | None:
        with contextlib.suppress(FileNotFoundError):
            return self._file.read_text(errors="replace").strip()
        return None

    async def make_if_first(self, limits: ApiSettings) -> None:
        """An emptied tokens file stays empty: its owner has shut everybody out."""
        if limits.api_tokens or limits.api_tokens_file:
            return
        self.home.mkdir(parents=True, exist_ok=True, mode=0o700)
        async with files.locked(self.home / "tokens.lock"):
            if not (path := tokens.tokens_file(limits, self.home)).exists():
                token, entry = tokens.mint(NAME, Role.ADMIN)
                files.write_atomically(self._file, f"{token}\n".encode(), 0o600)
                tokens.write_entries(path, [entry])

    def forget(self) -> None:
        for path in (self._file, self._page):
            path.unlink(missing_ok=True)

    def page_leading_to(self, link: str) -> str:
        """A link that is safe in a log: that of a private file, which leads to the real one."""
        page = (
            f'<!doctype html><meta http-equiv="refresh" content="0; url={escape(link)}">'
            f'<title>livesmith</title><a href="{escape(link)}">Sign in to livesmith</a>\n'
        )
        files.write_atomically(self._page, page.encode(), 0o600)
        return self._page.as_uri()

    def _lock(self, host: str, port: int) -> Path:
        return self.home / "listening" / f"{host}:{port}"

    @contextlib.asynccontextmanager
    async def listening(self, host: str, port: int) -> AsyncIterator[None]:
        """Tell this home's commands that the server at this address is the home's own."""
        lock = self._lock(host, port)
        lock.parent.mkdir(exist_ok=True, mode=0o700)  # whoever can open a lock can hold it
        async with files.locked(lock):
            try:
                yield
            finally:
                lock.unlink(missing_ok=True)

    def for_server_at(self, host: str, port: int) -> str | None:
        """None for any other server. Another user of the machine may be listening there."""
        lock = self._lock(host, port)
        return self.read() if lock.exists() and not files.is_free(lock, shared=True) else None
