"""What the builder refuses to build, and what it signs and packs."""

import subprocess

import pytest

from livesmith_builder import allowed_files, signing
from livesmith_kernel.patch import parse, unified_diff
from livesmith_runtime.errors import Fault, InputError
from livesmith_runtime.settings import Settings
from tests.support.keys import make_key


@pytest.mark.parametrize("path", ["net/Makefile", "net/Kconfig", "scripts/mod/modpost.c"])
def test_an_input_of_the_build_is_never_built(toy, path):
    patch = unified_diff(path, toy.read(path), "anything\n")
    assert allowed_files.refusal(parse(patch)).code == "unsupported_file"


def test_a_signature_is_one_that_openssl_accepts(toy, tmp_path):
    key, certificate = make_key(tmp_path, password="a password")
    toy.config = {"CONFIG_MODULE_SIG_HASH": '"sha512"'}
    given = {"signing_key": key, "signing_certificate": certificate}
    signer = signing.read_signer(Settings(**given, signing_password="a password"))
    module = b"a module\n\0"
    signed = signer.sign(module, toy)
    assert signed.startswith(module) and signed.endswith(b"~Module signature appended~\n")
    (tmp_path / "module").write_bytes(module)
    subprocess.run(
        ["openssl", "cms", "-verify", "-binary", "-inform", "DER", "-content", tmp_path / "module"]
        + ["-certfile", certificate, "-CAfile", certificate],
        input=signed[len(module) : -40],
        check=True,
        capture_output=True,
    )
    with pytest.raises(InputError, match="password is missing or wrong"):
        signing.read_signer(Settings(**given))


def test_only_the_key_that_was_asked_for_signs(tmp_path):
    (key, certificate), (_, other) = make_key(tmp_path), make_key(tmp_path, "other")
    with pytest.raises(InputError, match="not that of"):
        signing.read_signer(Settings(signing_key=key, signing_certificate=other))
    both = tmp_path / "signing_key.pem"
    both.write_bytes((key.read_bytes() + certificate.read_bytes()).replace(b"\n", b"\r\n"))
    assert signing.signer_for(Settings(signing_key=both), None).subject == "CN=operator"
    wanted = signing.fingerprint_in(other)
    for settings in (Settings(signing_key=both), Settings()):
        with pytest.raises(Fault, match="does not have the key"):
            signing.signer_for(settings, wanted)
