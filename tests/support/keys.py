"""A signing key and its certificate, made as the kernel's own documentation has it."""

import subprocess


def make_key(folder, name="operator", password=None):
    key, certificate = folder / f"{name}.key", folder / f"{name}.crt"
    secret = ("-passout", f"pass:{password}") if password else ("-nodes",)
    subprocess.run(
        ["openssl", "req", "-new", "-x509", "-newkey", "rsa:2048", "-subj", f"/CN={name}", *secret]
        + ["-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    return key, certificate


def key_with_certificate(folder, name="operator"):
    """In one file, as a kernel's build leaves them."""
    both = folder / f"{name}.pem"
    both.write_bytes(b"".join(file.read_bytes() for file in make_key(folder, name)))
    return both
