"""The tokens and the key that a host needs, and the script that gives them to it."""

import re
import secrets
from importlib import resources
from pathlib import Path
from string import Template
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from livesmith_cases.operations import Context, operation
from livesmith_cases.rings import Rings
from livesmith_contracts.api import Asked, Role
from livesmith_contracts.base import Model
from livesmith_contracts.rings import RingName
from livesmith_reporter.api import public_address, tokens
from livesmith_reporter.api.owner_token import OwnerToken
from livesmith_reporter.api.settings import ApiSettings, is_loopback
from livesmith_reporter.repositories import writer
from livesmith_reporter.repositories.settings import PUBLIC_KEY
from livesmith_runtime import files
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import Settings
from livesmith_runtime.text import decode_text, read_limited
from livesmith_runtime.web_settings import is_web_address

# Nothing in these means anything to the shell, to apt or to dnf.
_URL = re.compile(
    r"https?://(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:.]+\])(?::[0-9]{1,5})?(?:/[\w.~-]+)*",
    re.ASCII,
)
_TOKEN = re.compile(r"lsm_[\w-]{1,200}", re.ASCII)
_PUBLIC_KEY = re.compile(
    r"-----BEGIN PGP PUBLIC KEY BLOCK-----\n[A-Za-z0-9+/=\n]+-----END PGP PUBLIC KEY BLOCK-----\n"
)
_MAX_CA_BYTES = 2**20
# Far below what would make the tokens file too large to read, and so shut everybody out.
_MAX_TOKENS = 4000
_CA_FILE = "/etc/livesmith/ca.pem"


class EnrollRequest(Asked):
    ring: RingName
    # Of the new tokens. By default the ring's, with a random ending.
    name: str | None = None
    make_tokens: bool = True


class HostTokens(Model):
    host: str
    download: str


class Enrolment(Model):
    ring: RingName
    public_key: str
    key_fingerprint: str
    token_name: str | None
    tokens: HostTokens | None
    # Known while `serve --https` runs.
    address: public_address.PublicAddress | None = None


@operation("/rings/enroll", Role.ADMIN)
async def enroll(context: Context, asked: EnrollRequest) -> Enrolment:
    """The repositories' public key, a new token to check in with, and one to download with."""
    (await Rings.load(context.bus)).require(asked.ring)
    repository = await writer.update(context.bus, context.settings)
    name = asked.name or f"{asked.ring}-{secrets.token_hex(4)}"
    return Enrolment(
        ring=asked.ring,
        public_key=(Path(repository.folder) / PUBLIC_KEY).read_text(),
        key_fingerprint=repository.key_fingerprint,
        token_name=name if asked.make_tokens else None,
        tokens=await _add_tokens(context.settings, name, asked.ring) if asked.make_tokens else None,
        address=public_address.read(context.settings.home),
    )


async def _add_tokens(settings: Settings, name: str, ring: str) -> HostTokens:
    """Under one name, so that `livesmith token remove` ends both."""
    limits = ApiSettings.load()
    await OwnerToken(settings.home).make_if_first(limits)  # or the server would never make it
    host, checking_in = tokens.mint(name, Role.HOST, ring)
    download, downloading = tokens.mint(name, Role.DOWNLOAD)
    path = tokens.tokens_file(limits, settings.home)
    async with files.locked(settings.home / "tokens.lock"):
        entries = tokens.read_entries(path) if path.exists() else []
        # A host belongs to its token's name, so to move one takes new tokens of the same name.
        if any(it.name == name and it.role not in (Role.HOST, Role.DOWNLOAD) for it in entries):
            raise InputError(f"The token {name} is no host's.", hint="Give another --name.")
        if len(entries) >= _MAX_TOKENS:
            raise InputError(
                f"The server has {len(entries)} tokens, which is the limit for enrolling.",
                hint="Save one script and run it on many hosts, and remove tokens that are unused.",
            )
        try:
            tokens.write_entries(path, [*entries, checking_in, downloading])
        except OSError as error:
            raise InputError(
                f"The tokens file cannot be written: {error.strerror}.",
                hint="Add a token of the role host, for this ring, and one of the role download to "
                "it, and give them in LIVESMITH_HOST_TOKEN and LIVESMITH_DOWNLOAD_TOKEN.",
            ) from None
    return HostTokens(host=host, download=download)


def checked_url(url: str, option: str, *, takes_tokens: bool = True) -> str:
    url = url.strip().rstrip("/")
    if not (_URL.fullmatch(url) and is_web_address(url)):
        raise InputError(
            f"{option} is not of the form https://HOST[:PORT][/PATH].",
            hint="Give the address as hosts reach it, without a user, a password or a query.",
        )
    parts = urlsplit(url)
    if takes_tokens and parts.scheme == "http" and not is_loopback(parts.hostname or ""):
        raise InputError(
            f"{option} must begin with https://. Plain HTTP would show the tokens to the network.",
            hint="Start the server with --https NAME, and leave --url out.",
        )
    return url


def read_authorities(path: Path) -> str:
    """Only the certificates, since a private key may be in the same file."""
    return _certificates(read_limited(path, _MAX_CA_BYTES, "CA file"), path.name)


def _certificates(data: bytes, where: str) -> str:
    try:
        if data.startswith(b"\x30\x82"):
            found = [x509.load_der_x509_certificate(data)]
        else:
            found = x509.load_pem_x509_certificates(decode_text(data).encode())
    except ValueError:
        raise InputError(
            f"{where} holds no certificate.", hint="Give your authority's, as PEM or DER."
        ) from None
    return "".join(each.public_bytes(Encoding.PEM).decode() for each in found)


def _to_pin(enrolment: Enrolment, url: str) -> str:
    """The server's own certificate, unless the URL is another's, such as a proxy's."""
    address = enrolment.address
    if address and address.certificate and address.url == url.lower():
        return _certificates(address.certificate.encode(), "The server's answer")
    return ""


class _Script(Template):
    delimiter = "@"


def script(
    enrolment: Enrolment, held: HostTokens, url: str, mirror: str | None, authorities: str = ""
) -> str:
    """The URLs are checked ones. A mirror is somebody else's server, and is sent no token."""
    if not all(map(_TOKEN.fullmatch, (held.host, held.download))):
        raise InputError(
            "A token is not one of livesmith's.",
            hint="LIVESMITH_HOST_TOKEN and LIVESMITH_DOWNLOAD_TOKEN each take what "
            "`livesmith token add` printed.",
        )
    if not _PUBLIC_KEY.fullmatch(enrolment.public_key):
        raise InputError(
            f"{PUBLIC_KEY} is not an OpenPGP public key.",
            hint="Delete it from the repositories' folder, and run `livesmith publish`.",
        )
    repository, own = mirror or f"{url}/repo", "" if authorities else _to_pin(enrolment, url)
    text = resources.files(__package__).joinpath("enroll.sh").read_text()
    return _Script(text).substitute(
        ring=enrolment.ring,
        server=url,
        repository=repository,
        repository_host=urlsplit(repository).hostname,
        ca_file=_CA_FILE if authorities or own else "",
        repository_ca_file=_CA_FILE if authorities or (own and not mirror) else "",
        authorities=(authorities or own).strip(),
        fingerprint=re.sub(r"[^0-9A-F]", "", enrolment.key_fingerprint),
        public_key=enrolment.public_key.strip(),
        host_token=held.host,
        download_token="" if mirror else held.download,
    )
