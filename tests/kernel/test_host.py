"""Set-up and doctor on a Fedora or Anolis machine, with a script in place of dnf."""

import os
import platform
import shutil

import pytest

from livesmith.commands import doctor
from livesmith_kernel.prepare import host, packages
from livesmith_kernel.prepare.progress import Silent
from livesmith_runtime import process
from livesmith_runtime.errors import Fault

# As dnf does, it installs nothing if one name is unknown.
DNF = """\
#!/bin/sh
while [ "$1" != install ]; do shift; done; shift
case " $* " in *" dropbear "* | *" unknown "*) exit 1;; esac
for name; do : >"${0%/*}/$name.installed"; done
"""


@pytest.mark.parametrize("release", [{"ID": "fedora"}, {"ID": "anolis", "ID_LIKE": "rhel fedora"}])
def test_dnf_installs_what_it_has_and_the_rest_is_named(tmp_path, monkeypatch, release):
    (tmp_path / "dnf").write_text(DNF)
    (tmp_path / "dnf").chmod(0o755)
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: release)
    monkeypatch.setattr(process, "search_path", lambda: str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert {"glibc-static", "rpm-build", "patchutils"} & set(host.missing_packages())
    assert not any(name.endswith("-dev") or "kpatch" in name for name in host.REQUIRED_WITH_DNF)

    signs = {name: f"{tmp_path}/{name}.installed" for name in ("gcc", "make", "unknown")}
    unknown = {"unknown": signs.pop("unknown")}
    monkeypatch.setattr(host, "REQUIRED_WITH_DNF", signs)
    host.install_system_packages(Silent())
    assert host.missing_packages() == []
    with pytest.raises(Fault, match="dnf did not install unknown") as refused:
        host.install_system_packages(Silent(), unknown)
    assert refused.value.hint.startswith("As root, run: dnf install unknown")


async def test_a_tool_is_unpacked_without_dpkg(real_cache, tmp_path, monkeypatch):
    deb = real_cache / "downloads" / packages.pinned("kpatch-build").path.rpartition("/")[2]
    if not deb.exists():
        pytest.skip("the download of kpatch-build has been deleted")
    (tmp_path / "bin").mkdir()
    for program in ("bash", "ar", "xz", "tar"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    monkeypatch.setattr(process, "search_path", lambda: str(tmp_path / "bin"))
    await packages.unpack(deb, tmp_path / "tool")
    assert os.access(tmp_path / "tool/usr/bin/kpatch-build", os.X_OK)


def test_doctor_sees_a_refused_option_in_the_machines_own_kernel(tmp_path):
    (tmp_path / "6.6").mkdir()
    options = "".join(
        f"CONFIG_{o}=y\n" for o in ("X86_64", "LIVEPATCH", "DEBUG_INFO", "MODULE_UNLOAD")
    )
    (tmp_path / "6.6/config").write_text(options)
    assert doctor._running_kernel("6.6", tmp_path).state == "ok"
    (tmp_path / "6.6/config").write_text(f"{options}CONFIG_DEBUG_INFO_SPLIT=y\n")
    assert "CONFIG_DEBUG_INFO_SPLIT is on" in doctor._running_kernel("6.6", tmp_path).detail
