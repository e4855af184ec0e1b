"""The operator's key, with which the builder signs bundles."""

from pathlib import Path

from livesmith_contracts.codes import ReasonCode
from livesmith_kernel import module_signature
from livesmith_kernel.module_signature import Signer, fingerprint
from livesmith_runtime.errors import Fault, InputError
from livesmith_runtime.settings import Settings

_HINT = (
    "Give an RSA or ECDSA key and its X.509 certificate, as PEM or DER, with --sign-key and "
    "--sign-cert or LIVESMITH_SIGNING_KEY and LIVESMITH_SIGNING_CERTIFICATE. A key's password "
    "goes in LIVESMITH_SIGNING_PASSWORD."
)


def fingerprint_in(certificate: Path) -> str:
    return fingerprint(module_signature.read_certificate(certificate, _HINT))


def read_signer(settings: Settings) -> Signer | None:
    if settings.signing_key is None:
        return None
    secret = settings.signing_password
    password = secret.get_secret_value().encode() if secret else None
    return module_signature.read_signer(
        settings.signing_key, _HINT, settings.signing_certificate, password
    )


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
