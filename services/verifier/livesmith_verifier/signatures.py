"""What the VM's kernel makes of a module's signature, and the key for a kernel that needs one."""

import re

from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.evidence import SignatureSeen
from livesmith_kernel import module_signature
from livesmith_kernel.module_signature import Signer
from livesmith_kernel.target import Target
from livesmith_runtime.errors import Fault, InputError
from livesmith_runtime.settings import Settings
from livesmith_verifier.guest import Guest
from livesmith_verifier.machines import is_own

HINT = (
    "Set LIVESMITH_VM_SIGNING_KEY on the verifier to a PEM file with a key that this kernel "
    "trusts, without a password, and its certificate. Or, unless the kernel's config forces them, "
    "turn off Secure Boot, module.sig_enforce and lockdown in the VM, or "
    "LIVESMITH_VM_ENFORCE_SIGNATURES."
)
_ERRORS = re.compile(r"Key was rejected|Required key not available|Operation not permitted")
# A signature that is wrong, or a callback, can give the same errors, but not these lines.
_LOGGED = re.compile(
    r"Loading of (unsigned module|module with unavailable key) is rejected"
    r"|Lockdown: .*unsigned module loading is restricted"
)


def vm_signer(target: Target, settings: Settings) -> Signer | None:
    """The key in a compiled kernel's tree signs only for our own VM, which nothing leaves."""
    own = (target.tree / target.config.get("CONFIG_MODULE_SIG_KEY", "").strip('"')).resolve()
    in_the_tree = own.is_file() and own.is_relative_to(target.tree.resolve())
    file = settings.vm_signing_key
    if file is None and in_the_tree and is_own(target, settings):
        file = own
    try:
        return module_signature.read_signer(file, HINT) if file else None
    except InputError as error:
        raise Fault(ReasonCode.TOOL_MISSING, str(error), hint=error.hint) from None


async def refused_for_its_key(guest: Guest, error: str) -> bool:
    """`error` is what insmod has just said."""
    if not _ERRORS.search(error):
        return False
    log = await guest.run("sh", "-c", "dmesg | tail -n 10")
    return _LOGGED.search(log.text) is not None


def of_loaded(binary: bytes, target: Target, effect: str) -> SignatureSeen | None:
    """A kernel that checks signatures gives the taint E to a module unless one was good."""
    taint = re.search(r"^taint ([A-Z]+)$", effect, re.MULTILINE)
    if taint and module_signature.is_signed(binary) and "CONFIG_MODULE_SIG" in target.config:
        return "untrusted" if "E" in taint[1] else "trusted"
    return None
