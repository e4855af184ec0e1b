"""The package URLs by which syft, Grype and Trivy know a kernel.

None has a qualifier: the scanners disagree about `arch` and `distro`, and take a product without
qualifiers to stand for every variant.
"""

import re
from urllib.parse import quote

from livesmith_contracts.inputs import TargetPin

# A target does not record its vendor, so the tag in its release stands for it. Where there are two
# spellings, syft's is the ID in os-release, and Trivy has its own.
_RPM_VENDORS = {
    "an": ("anolis",),
    "el": ("redhat", "centos", "centos-stream", "rocky", "almalinux", "alma", "ol", "oracle"),
    "fc": ("fedora",),
    "amzn": ("amazon", "amzn"),
}
_DEB_NAMES = {
    "debian": ("linux-image-{}", "linux-image-{}-unsigned"),
    "ubuntu": ("linux-image-{}", "linux-image-unsigned-{}", "linux-modules-{}"),
}
_DIST_TAG = re.compile(rf"\.({'|'.join(_RPM_VENDORS)})\d")


def package_urls(target: TargetPin) -> list[str]:
    """Only of packages that belong to this one kernel, which linux-libc-dev does not."""
    release = target.release
    packages = [("generic", "linux-kernel", release)]  # syft's name for the image in /boot
    if target.kind == "rpm":
        tag = _DIST_TAG.search(release)
        packages += [
            (f"rpm/{vendor}", name, version)
            for vendor in (_RPM_VENDORS[tag[1]] if tag else ())
            for name, version in sorted(target.packages.items())
            if name.startswith("kernel") and not name.endswith(".src")
        ]
    elif own := {name: v for name, v in target.packages.items() if release in name}:
        version = next(iter(own.values()))
        # A target that was made of .deb files may be of either vendor.
        for vendor in ("debian",) if target.kind == "debian" else _DEB_NAMES:
            named = {name.format(release): version for name in _DEB_NAMES[vendor]} | own
            packages += [(f"deb/{vendor}", name, named[name]) for name in sorted(named)]
    return [
        f"pkg:{kind}/{quote(name, safe='')}@{quote(version, safe='')}"
        for kind, name, version in packages
    ]
