"""The certificate that `serve --https NAME` makes for itself, and that enrolled hosts pin."""

import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from livesmith_runtime import files

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
# RFC 5280's date for no expiry. A host that pins an expired one would get no more fixes.
_NEVER = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
_SLOW_CLOCKS = timedelta(days=1)


async def files_for(home: Path, name: str) -> tuple[Path, Path]:
    """The certificate and its key. They are made once for each name."""
    certificate, key = home / "tls" / f"{name}.crt", home / "tls" / f"{name}.key"
    home.mkdir(parents=True, exist_ok=True, mode=0o700)
    async with files.locked(home / "tls/lock"):
        if not certificate.exists():
            secret = ec.generate_private_key(ec.SECP256R1())
            pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
            data = secret.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
            files.write_atomically(key, data, 0o600)
            files.write_atomically(certificate, _self_signed(name, secret).public_bytes(pem))
    return certificate, key


def _self_signed(name: str, key: ec.EllipticCurvePrivateKey) -> x509.Certificate:
    """It is no authority, so whoever trusts it trusts no other certificate for that."""
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"livesmith at {name}"[:64])])
    names = [_alternative_name(each) for each in dict.fromkeys((name, *_THIS_MACHINE))]
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.now(UTC) - _SLOW_CLOCKS)
        .not_valid_after(_NEVER)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )


def _alternative_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)
