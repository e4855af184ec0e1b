"""Signs a module as the kernel's scripts/sign-file does. The key never leaves this process."""

import re
import struct
from dataclasses import dataclass, field
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import pkcs7

from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.target import Target
from livesmith_runtime.errors import Fault, InputError
from livesmith_runtime.settings import Settings
from livesmith_runtime.text import one_line, read_limited

_MAX_BYTES = 2**20
_MAGIC = b"~Module signature appended~\n"
_TRAILER = struct.Struct(">2xB5xI")  # struct module_signature: the kind of id, and the length
_PKCS7 = 2
_HASHES: dict[str, hashes.SHA224 | hashes.SHA384 | hashes.SHA512] = {
    '"sha224"': hashes.SHA224(),
    '"sha384"': hashes.SHA384(),
    '"sha512"': hashes.SHA512(),
}
_OPTIONS = (
    pkcs7.PKCS7Options.Binary,
    pkcs7.PKCS7Options.DetachedSignature,
    pkcs7.PKCS7Options.NoAttributes,
    pkcs7.PKCS7Options.NoCerts,
)
_HINT = (
    "Give an RSA or ECDSA key and its X.509 certificate, as PEM or DER, with --sign-key and "
    "--sign-cert or LIVESMITH_SIGNING_KEY and LIVESMITH_SIGNING_CERTIFICATE. A key's password "
    "goes in LIVESMITH_SIGNING_PASSWORD."
)


@dataclass(frozen=True)
class Signer:
    certificate: x509.Certificate
    key: rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey = field(repr=False)

    @property
    def subject(self) -> str:
        return one_line(self.certificate.subject.rfc4514_string())

    @property
    def certificate_der(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.DER)

    def sign(self, module: bytes, target: Target) -> bytes:
        """With the hash that the kernel's own modules use, which it is sure to have built in."""
        algorithm = _HASHES.get(target.config.get("CONFIG_MODULE_SIG_HASH", ""), hashes.SHA256())
        builder = pkcs7.PKCS7SignatureBuilder().set_data(module)
        builder = builder.add_signer(self.certificate, self.key, algorithm)
        signature = builder.sign(serialization.Encoding.DER, _OPTIONS)
        return module + signature + _TRAILER.pack(_PKCS7, len(signature)) + _MAGIC


def fingerprint(certificate: x509.Certificate) -> str:
    return certificate.fingerprint(hashes.SHA256()).hex()


def read_certificate(path: Path) -> x509.Certificate:
    data = read_limited(path, _MAX_BYTES, "certificate")
    try:
        if b"-----BEGIN" in data:
            return x509.load_pem_x509_certificate(data)
        return x509.load_der_x509_certificate(data)
    except ValueError:
        raise InputError(f"{path.name} holds no X.509 certificate.", hint=_HINT) from None


def read_signer(settings: Settings) -> Signer | None:
    """The certificate may be in the key's own file, as in a kernel's signing_key.pem."""
    path = settings.signing_key
    if path is None:
        return None
    data = read_limited(path, _MAX_BYTES, "signing key")
    certificate = read_certificate(settings.signing_certificate or path)
    secret = settings.signing_password
    password = secret.get_secret_value().encode() if secret else None
    try:
        if re.search(b"-----BEGIN", data):
            key = serialization.load_pem_private_key(
                data, password if b"ENCRYPTED" in data else None
            )
        else:
            key = serialization.load_der_private_key(data, password)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        problem = f"{path.name} is no private key, or its password is missing or wrong."
        raise InputError(problem, hint=_HINT) from None
    if not isinstance(key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
        raise InputError(f"The kernel cannot check signatures by {path.name}.", hint=_HINT)
    if key.public_key() != certificate.public_key():
        raise InputError(f"The certificate is not that of {path.name}.", hint=_HINT)
    return Signer(certificate, key)


def signer_for(settings: Settings, wanted: str | None, *, required: bool = False) -> Signer | None:
    """This builder's, which must be the one that was asked for, if any was."""
    try:
        signer = read_signer(settings)
    except InputError as error:
        raise Fault(ReasonCode.TOOL_MISSING, str(error), hint=error.hint) from None
    if wanted and (signer is None or fingerprint(signer.certificate) != wanted):
        raise Fault(
            ReasonCode.TOOL_MISSING,
            "This builder does not have the key that the bundle is to be signed with.",
            hint="Set LIVESMITH_SIGNING_KEY and LIVESMITH_SIGNING_CERTIFICATE on every builder.",
            retryable=True,
        )
    if required and signer is None:
        raise Fault(
            ReasonCode.TOOL_MISSING,
            "The bundle that this one replaces was signed, and this builder has no key.",
            hint="Set LIVESMITH_SIGNING_KEY on every builder, or ask again with --allow-unsigned.",
            retryable=True,
        )
    return signer
