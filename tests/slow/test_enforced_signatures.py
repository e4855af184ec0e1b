"""Kernels that load only signed modules: Debian's, booted so, and one that is compiled so."""

import asyncio

import pytest

from livesmith_benchmarks.performance.suite import load_suite, small_kernel
from livesmith_kernel import module_signature
from livesmith_kernel.prepare.progress import Silent
from livesmith_runtime.errors import Fault
from livesmith_runtime.settings import Settings
from livesmith_verifier.verify import verify
from tests.support.keys import key_with_certificate
from tests.support.livepatches import FIXED, HOSTNAMES, build, job_of, signed_by_a_stranger

FORCED = (
    "MODULE_SIG MODULE_SIG_ALL MODULE_SIG_SHA256 MODULE_SIG_FORCE SECURITY SECURITY_LOCKDOWN_LSM "
    'SECURITY_LOCKDOWN_LSM_EARLY LOCK_DOWN_KERNEL_FORCE_INTEGRITY LSM="lockdown"'
)


async def test_without_a_trusted_key_the_vm_is_blamed_and_not_the_patch(debian, tmp_path):
    job = job_of(debian, await build(debian, "lp_hostnames", HOSTNAMES))
    stranger = key_with_certificate(tmp_path, "stranger")
    for key, words in ((None, "the verifier has none"), (stranger, "CN=stranger is none")):
        with pytest.raises(Fault, match=words) as raised:
            await verify(job, Settings(vm_enforce_signatures=True, vm_signing_key=key))
        assert "LIVESMITH_VM_SIGNING_KEY" in raised.value.hint


async def test_lockdown_alone_is_not_taken_for_a_bad_module(debian):
    locks = "mount -t securityfs none /sys/kernel/security; cd /sys/kernel/security"
    module = await build(debian, "lp_hostnames", HOSTNAMES)
    with pytest.raises(Fault, match="loads only modules that are signed"):
        await verify(job_of(debian, module, f"{locks}; echo integrity >lockdown"), Settings())


@pytest.fixture(scope="module")
def enforcing(debian):
    """It is compiled once, which takes about ten minutes, and then kept."""
    suite = load_suite()
    changes = {"local_version": "-signed", "options": suite.options | {"signatures": FORCED}}
    return asyncio.run(small_kernel(suite.model_copy(update=changes), debian, Settings(), Silent()))


@pytest.fixture(scope="module")
def unsigned(enforcing):
    return asyncio.run(build(enforcing, "lp_hostnames", HOSTNAMES))


def signed_by_the_kernels_key(target, binary):
    return module_signature.read_signer(target.keys[0], "").sign(binary, target)


@pytest.mark.compiles_a_kernel
@pytest.mark.parametrize(
    ("sign", "signature", "logged", "caveat"),
    [
        (signed_by_the_kernels_key, "trusted", None, None),
        (signed_by_a_stranger, "refused", "module with unavailable key", "the module's key"),
        (lambda _, binary: binary, "refused", "unsigned module", "as unsigned"),
    ],
    ids=["trusted", "stranger", "unsigned"],
)
async def test_only_a_trusted_file_loads_and_others_are_verified_in_a_copy(
    enforcing, unsigned, sign, signature, logged, caveat
):
    job = job_of(enforcing, sign(enforcing, unsigned), FIXED)
    result = await verify(job, Settings())
    seen = result.verification
    assert (result.finding, seen.level, seen.signature) == (None, 4, signature)
    assert not seen.taint_after & 1 << 13  # E, for a module without a good signature
    said = [each for each in seen.caveats if "signature" in each]
    if logged:
        assert f"Loading of {logged} is rejected" in result.dmesg and caveat in said[0]
    else:
        assert "is rejected" not in result.dmesg and not said


@pytest.mark.compiles_a_kernel
async def test_a_wrong_signature_by_a_trusted_key_is_not_hidden_by_a_copy(enforcing, unsigned):
    of_another = signed_by_the_kernels_key(enforcing, unsigned + b"x")[len(unsigned) + 1 :]
    result = await verify(job_of(enforcing, unsigned + of_another), Settings())
    assert (result.finding.code, result.verification.signature) == ("load_failed", None)
