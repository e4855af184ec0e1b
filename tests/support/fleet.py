"""Hosts that check in, and a certificate for their server."""

import subprocess

from livesmith_contracts.base import digest
from tests.support.api import bearer
from tests.support.toy import TOY, pin


def report(name="web1", number=None, cves=(), **changes):
    """Of a host that has loaded the bundle with this number, if there is one."""
    bundle = f"bundle-main-{number}" if number else None
    return {
        "host_id": digest(name.encode())[:32],
        "hostname": name,
        "ring": "canary",
        "kernel": TOY,
        "build_id": pin().build_id,
        "state": "loaded" if number else "none",
        "installed_bundle": bundle,
        "loaded_bundle": bundle,
        "cves_in_effect": list(cves),
    } | changes


def failed(name, number, state="crashed", **changes):
    return report(name, number, state=state, loaded_bundle=None) | changes


async def check_in(api, *reports, status=200, headers=None):
    """Gives the last answer."""
    for each in reports:
        own = bearer("production" if each and each["ring"] == "production" else "host")
        answer = await api.json("/v1/hosts/check-in", each, status, headers=headers or own)
    return answer


def make_certificate(folder, name="server"):
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-subj", f"/CN={name}"]
    command += ["-pkeyopt", "ec_paramgen_curve:P-256", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return certificate, key
