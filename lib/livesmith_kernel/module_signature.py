"""Signs a module as the kernel's scripts/sign-file does. The key never leaves this process."""

import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import pkcs7

from livesmith_kernel.target import Target
from livesmith_runtime.errors import InputError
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


def is_signed(module: bytes) -> bool:
    return module.endswith(_MAGIC) and len(module) >= len(_MAGIC) + _TRAILER.size


def without_signature(module: bytes) -> bytes:
    if not is_signed(module):
        return module
    end = len(module) - len(_MAGIC) - _TRAILER.size
    _, length = _TRAILER.unpack_from(module, end)
    return module[: max(end - length, 0)]


def is_required(config: Mapping[str, str]) -> bool:
    """Whether a kernel of this config loads only signed modules, however it is booted."""
    forcing = ("CONFIG_MODULE_SIG_FORCE", "CONFIG_LOCK_DOWN_KERNEL_FORCE_INTEGRITY")
    return any(option in config for option in forcing)


def fingerprint(certificate: x509.Certificate) -> str:
    return certificate.fingerprint(hashes.SHA256()).hex()


def read_certificate(path: Path, hint: str) -> x509.Certificate:
    data = read_limited(path, _MAX_BYTES, "certificate")
    try:
        if b"-----BEGIN" in data:
            return x509.load_pem_x509_certificate(data)
        return x509.load_der_x509_certificate(data)
    except ValueError:
        raise InputError(f"{path.name} holds no X.509 certificate.", hint=hint) from None


def read_signer(
    path: Path, hint: str, certificate_file: Path | None = None, password: bytes | None = None
) -> Signer:
    """The certificate may be in the key's own file, as in a kernel's signing_key.pem."""
    data = read_limited(path, _MAX_BYTES, "signing key")
    certificate = read_certificate(certificate_file or path, hint)
    try:
        if re.search(b"-----BEGIN", data):
            key = serialization.load_pem_private_key(
                data, password if b"ENCRYPTED" in data else None
            )
        else:
            key = serialization.load_der_private_key(data, password)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        problem = f"{path.name} is no private key, or its password is missing or wrong."
        raise InputError(problem, hint=hint) from None
    if not isinstance(key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
        raise InputError(f"The kernel cannot check signatures by {path.name}.", hint=hint)
    if key.public_key() != certificate.public_key():
        raise InputError(f"The certificate is not that of {path.name}.", hint=hint)
    return Signer(certificate, key)
