"""Bundles made by hand around any module, for tests of packages and of hosts."""

import subprocess

from livesmith_contracts.base import Blob
from livesmith_contracts.evidence import Module, ReplacedFunction
from livesmith_contracts.inputs import Bundle, BundledFix, TargetPin
from livesmith_packages import Livepatch

RUN_ID = "20260704-123456-abcdef"
PIN = TargetPin(
    release="6.1.0-47-cloud-amd64",
    fingerprint="f" * 64,
    kind="debian",
    build_id="0123456789abcdef" * 2 + "01234567",
    compiler="gcc",
)


def module_name(number):
    return f"livepatch_bundle_main_{number}_00000000"


def livepatch(number, fixes, *, target=PIN, binary=None, depends="", previous=None, **more):
    """`fixes` has each CVE's functions. A made-up module is its name and its functions."""
    names = sorted({name for functions in fixes.values() for name in functions})
    binary = binary or " ".join([module_name(number), *names]).encode()
    module = Module(
        name=module_name(number),
        blob=Blob.of(binary),
        modinfo={"depends": depends},
        functions=[ReplacedFunction(object="vmlinux", name=name) for name in names],
    )
    bundled = [
        BundledFix(cve_id=cve, run_id=RUN_ID, patch=Blob.of(cve.encode()), functions=functions)
        for cve, functions in fixes.items()
    ]
    blobs = {"patch": module.blob, "resolution": module.blob}
    bundle = Bundle(line="main", number=number, fixes=bundled, previous=previous, **blobs)
    return Livepatch(target, bundle, RUN_ID, module, binary, **more)


def output(*argv, stdin=None):
    return subprocess.run(argv, input=stdin, check=True, capture_output=True).stdout
