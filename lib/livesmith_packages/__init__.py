"""Every .deb and .rpm that livesmith ships to hosts."""

from livesmith_packages.host_side import host_packages
from livesmith_packages.livepatch import Livepatch, bundle_packages, empty_packages
from livesmith_packages.package import Packages

__all__ = ["Livepatch", "Packages", "bundle_packages", "empty_packages", "host_packages"]
