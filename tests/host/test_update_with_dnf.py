"""The timer's update with the real dnf, in a root of its own, where no package's script runs."""

import asyncio
import shutil
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest

from livesmith_kernel.prepare.host import install_system_packages
from livesmith_kernel.prepare.progress import Silent
from livesmith_packages import bundle_packages, host_packages, rpm
from livesmith_packages.livepatch import rpm_name
from livesmith_packages.package import Package
from tests.support.packages import PIN, livepatch, output

pytestmark = pytest.mark.slow
RUNNING, OTHER, ABSENT = (f"6.6.102-{n}.an23.x86_64" for n in (5, 6, 7))


def test_each_installed_kernel_gets_its_package_from_our_repository_alone(host, tmp_path):
    install_system_packages(Silent(), {"dnf": "dnf", "createrepo-c": "createrepo_c"})
    repository, root = tmp_path / "repository", tmp_path / "installed"

    def pin(release):
        return PIN.model_copy(update={"release": release, "kind": "rpm"})

    def offer(number, *releases):
        for release in releases:
            bundle = livepatch(number, {"CVE-2026-0001": ["f"]}, target=pin(release))
            asyncio.run(bundle_packages(bundle, repository))
        output("createrepo_c", repository)

    def installed_after_update():
        done = host.run("update")
        assert done.returncode == 0, done.stdout + done.stderr
        listed = output("rpm", "--root", root, "-qa", "--queryformat", "%{NAME} %{VERSION}\n")
        found = dict(line.split() for line in listed.decode().splitlines())
        return [found.get(rpm_name(release, "main")) for release in (RUNNING, OTHER, ABSENT)]

    provided = ["/bin/sh", "curl", "findutils", "gawk", "kmod", "systemd", "util-linux"]
    provided += [f"kernel-uname-r = {release}" for release in (RUNNING, OTHER, ABSENT)]
    system = Package(
        "system", "1", "A system", ["."], "MIT", datetime.now(UTC), ["New."], {"/a": b""}
    )
    asyncio.run(rpm.build(replace(system, relations={"Provides": provided}), repository))
    asyncio.run(host_packages(repository))
    host.power_on(pin(RUNNING))
    host.write(f"lib/modules/{OTHER}/kernel/a.ko", "")
    host.write("usr/lib/livesmith-host/follow-kernels", "")
    for name, folder in (("livesmith", repository), ("broken", tmp_path / "nowhere")):
        text = (
            f"[{name}]\nname={name}\nbaseurl=file://{folder}\ngpgcheck=0\nskip_if_unavailable=0\n"
        )
        host.write(f"etc/yum.repos.d/{name}.repo", text)
    options = f"--installroot={root} --releasever=1 --setopt=tsflags=noscripts"
    options += f" --setopt=reposdir={host.root}/etc/yum.repos.d"
    host.program("dnf", f'HOME={Path.home()} exec {shutil.which("dnf")} {options} "$@"')

    offer(1, RUNNING, OTHER, ABSENT)
    assert installed_after_update() == ["1", "1", None]
    offer(2, OTHER)
    assert installed_after_update() == ["1", "2", None]
    shutil.rmtree(repository)
    assert host.run("update").returncode == 1
    assert "The last update failed" in host.report().detail
