"""The server's certificate. One that is renewed is taken up without a restart."""

import asyncio
import logging
import ssl
from pathlib import Path

from livesmith_runtime.errors import InputError

logger = logging.getLogger(__name__)

_RENEWAL_SECONDS = 60


class Certificate:
    def __init__(self, chain: Path, key: Path) -> None:
        self._chain, self._key = chain, key
        self.context = self._load(ssl.create_default_context(ssl.Purpose.CLIENT_AUTH))
        self.context.num_tickets = 0  # a host's curl never resumes a session

    def _load(self, context: ssl.SSLContext) -> ssl.SSLContext:
        try:
            context.load_cert_chain(self._chain, self._key, password="")  # or OpenSSL asks for one
        except OSError as error:
            cause = getattr(error, "reason", None) or error.strerror
            raise InputError(
                f"{self._chain} and {self._key} are not a certificate and its key: {cause}.",
                hint="Give PEM files: the server's certificate followed by its chain, and its "
                "private key without a passphrase.",
            ) from None
        return context

    def renew(self) -> None:
        """A pair that does not load, such as one that is half written, changes nothing."""
        try:
            self._load(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            self._load(self.context)
        except InputError as error:
            logger.warning("the certificate in use is kept: %s", error)

    async def keep_renewed(self) -> None:
        while True:
            await asyncio.sleep(_RENEWAL_SECONDS)
            self.renew()


def certificate_of(chain: Path | None, key: Path | None) -> Certificate | None:
    if chain and key:
        return Certificate(chain, key)
    if chain or key:
        raise InputError(
            "HTTPS takes both a certificate and its key.",
            hint="Give --tls-certificate and --tls-key, or neither.",
        )
    return None
