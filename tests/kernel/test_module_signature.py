"""A module's signature, and the configs that demand one."""

import random
from types import SimpleNamespace

import pytest

from livesmith_kernel import module_signature
from livesmith_kernel.prepare import finish
from livesmith_runtime.errors import InputError
from livesmith_verifier import signatures
from tests.support.keys import key_with_certificate

CHECKING = SimpleNamespace(config={"CONFIG_MODULE_SIG": "y"})


@pytest.fixture(scope="module")
def signer(tmp_path_factory):
    return module_signature.read_signer(key_with_certificate(tmp_path_factory.mktemp("key")), "")


def test_taking_a_signature_off_gives_the_module_back(signer):
    chance = random.Random(1)
    for _ in range(20):
        module = chance.randbytes(chance.randrange(1, 2000))
        signed = signer.sign(module, CHECKING)
        assert module_signature.is_signed(signed) and not module_signature.is_signed(module)
        assert module_signature.without_signature(signed) == module
        assert module_signature.without_signature(module) == module
        cut = signed[chance.randrange(len(module), len(signed)) :]
        assert module_signature.without_signature(cut) in (b"", cut)


def test_a_signature_is_trusted_only_if_the_kernel_checked_it(signer):
    signed, blind = signer.sign(b"module", CHECKING), SimpleNamespace(config={})
    assert signatures.of_loaded(signed, CHECKING, "enabled=1\ntaint OK\n") == "trusted"
    assert signatures.of_loaded(signed, CHECKING, "enabled=1\ntaint OEK\n") == "untrusted"
    assert signatures.of_loaded(signed, CHECKING, "enabled=1\n") is None
    assert signatures.of_loaded(signed, blind, "taint OK\n") is None
    assert signatures.of_loaded(b"module", CHECKING, "taint OEK\n") is None


def test_forced_signatures_are_taken_and_forced_confidentiality_is_refused():
    def config(*more):
        names = ("X86_64", "LIVEPATCH", "DEBUG_INFO", "MODULE_UNLOAD", *more)
        return {f"CONFIG_{name}": "y" for name in names}

    assert not module_signature.is_required(config("MODULE_SIG"))
    for option in ("MODULE_SIG_FORCE", "LOCK_DOWN_KERNEL_FORCE_INTEGRITY"):
        finish.refuse_unpatchable(config(option))
        assert module_signature.is_required(config(option))
    with pytest.raises(InputError, match="closes tracefs"):
        finish.refuse_unpatchable(config("LOCK_DOWN_KERNEL_FORCE_CONFIDENTIALITY"))
