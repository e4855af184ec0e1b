"""A real Debian host meets good and bad livepatches, by apt and by rpm."""

import asyncio
import errno
import hashlib
import shutil
from datetime import UTC, datetime
from email.utils import format_datetime

import pytest

from livesmith_kernel.prepare import packages
from livesmith_kernel.prepare.progress import Silent
from livesmith_packages import bundle_packages, empty_packages, host_packages
from livesmith_packages.livepatch import deb_name, rpm_name
from livesmith_runtime.settings import Settings
from tests.support import host_modules, rpms
from tests.support.debian_host import SECONDS, DebianHost, HostDown
from tests.support.host_modules import GETSID, VENDOR, VERSION
from tests.support.host_server import TOKEN, host_server
from tests.support.packages import module_name, output
from tests.support.processes import wait_until

pytestmark = pytest.mark.takes_minutes
BOTH = (VERSION, GETSID)
KPATCH = packages.Package(
    name="kpatch",
    version="0.9.10-1",
    path="pool/main/k/kpatch/kpatch_0.9.10-1_amd64.deb",
    size=16392,
    sha256="ddbbfe0dbceb269e3c499958df059468e66cbe87c8abb572bcb0b93a4c99a56a",
)


def packed(target, number, out, **pin):
    return asyncio.run(bundle_packages(host_modules.bundle(target, number, **pin), out))


def running(host):
    """Whose code the kernel runs for /proc/version. It is "Linux" without any livepatch."""
    return host.run("cat /proc/version").output.split()[0]


def standing(report):
    return report.state, report.loaded_bundle, report.cves_in_effect


class Repository:
    """A signed apt repository with the host's packages and those that were last offered."""

    def __init__(self, folder, target):
        self.folder, self.target = folder, target
        self._always = [f for f in asyncio.run(host_packages(folder)) if f.suffix == ".deb"]

    def offer(self, *debs):
        def described(file):
            data = file.read_bytes()
            return len(data), hashlib.sha256(data).hexdigest()

        (self.folder / "Packages").write_text(
            "".join(
                output("dpkg-deb", "--field", file).decode()
                + "Filename: ./{}\nSize: {}\nSHA256: {}\n\n".format(file.name, *described(file))
                for file in (*self._always, *debs)
            )
        )
        size, sha256 = described(self.folder / "Packages")
        date = format_datetime(datetime(2020, 1, 1, tzinfo=UTC))
        release = self.folder / "Release"
        release.write_text(f"Date: {date}\nSHA256:\n {sha256} {size} Packages\n")
        sign = ("--yes", "--output", self.folder / "InRelease", "--clearsign", release)
        rpms.run("gpg", *sign, GNUPGHOME=str(self.folder.with_name("gpg")))

    def offer_bundle(self, number, *others):
        deb = packed(self.target, number, self.folder).deb
        self.offer(deb, *others)
        return deb


def test_a_debian_host_takes_good_bundles_and_survives_bad_ones(debian, tmp_path):
    rpms.install_tools()
    repository = Repository(tmp_path / "repository", debian)
    with (
        rpms.vendor(tmp_path / "gpg") as (_, key),
        host_server(repository.folder) as server,
        DebianHost(tmp_path / "host", debian) as host,
    ):
        for file in host_modules.built(debian).iterdir():
            if not file.name.startswith("livepatch_bundle"):
                host.put(f"/root/{file.name}", file, mode="755")
        _the_meta_package_brings_the_first_bundle(host, repository, server, key)
        _a_tampered_package_is_not_installed(host, repository)
        _an_upgrade_replaces_the_old_module(host, repository)
        _a_kprobe_that_watches_is_told_from_an_override(host)
        _a_stalled_transition_is_reversed(host, repository)
        _a_module_that_panics_is_not_loaded_again(host, repository, server)
        _a_clean_reboot_is_no_crash(host, repository, server)
        _the_package_with_no_module_unloads(host, repository)
        _a_foreign_livepatch_is_left_alone(host, tmp_path)
        _a_changed_module_and_another_build_are_refused(host, tmp_path)
        _a_kernel_that_enforces_signatures_is_named(host, tmp_path)
        host.run("rm /etc/apt/sources.list; apt-get purge --yes livesmith-host")
        _checks_in(server, "none", None, ())


def _checks_in(server, *expected):
    def arrived():
        return server.reports and standing(server.reports[-1]) == expected

    wait_until(arrived, SECONDS, f"a check-in with {expected}")


def _the_meta_package_brings_the_first_bundle(host, repository, server, key):
    not_installed = packed(host.target, 1, repository.folder, release="6.1.0-1-amd64").deb
    repository.offer_bundle(1, not_installed)
    host.forward(server.server_port)
    settings = "RING=canary\nTRANSITION_SECONDS=15\nCRASH_WINDOW_SECONDS=3600\n"
    host.put("/etc/livesmith/host.conf", f"SERVER={server.url}\n{settings}")
    host.put("/etc/livesmith/host.token", TOKEN, mode="600")
    host.put("/etc/apt/keyrings/livesmith.asc", key)
    host.put(
        "/etc/apt/sources.list.d/livesmith.sources",
        f"Types: deb\nURIs: {server.url}\nSuites: ./\nSigned-By: /etc/apt/keyrings/livesmith.asc\n",
    )
    host.run("apt-get update && apt-get install --yes livesmith-livepatch")
    # From here on an update would fail if it read any other source, and only the test starts one.
    host.put("/etc/apt/sources.list", "not a source\n")
    _checks_in(server, "loaded", "bundle-main-1", (VERSION,))
    host.wait_for("[ $(systemctl is-active livesmith-host-update.service) = inactive ]")
    host.run("systemctl is-active livesmith-host-update.timer")
    host.run("systemctl mask --now livesmith-host-update.timer")
    assert running(host) == module_name(1)
    assert host.run("ls /usr/lib/livesmith").output.split() == [host.target.release]


def _a_tampered_package_is_not_installed(host, repository):
    deb = repository.offer_bundle(2)
    deb.write_bytes(deb.read_bytes()[:-4] + b"evil")
    update = host.update()
    assert update.status == 1 and "Hash Sum mismatch" in update.output
    assert "What was loaded stays loaded" in update.output
    assert "The last update failed" in host.report().detail
    assert running(host) == module_name(1)


def _an_upgrade_replaces_the_old_module(host, repository):
    repository.offer_bundle(2)
    update = host.update()
    assert update.status == 0, update.output
    report = host.report()
    assert (standing(report), report.detail) == (("loaded", "bundle-main-2", BOTH), "")
    assert running(host) == module_name(2)
    assert host.run("cd /sys/module; echo livepatch_*").output.split() == [module_name(2)]


def _a_kprobe_that_watches_is_told_from_an_override(host):
    def getsid_error():
        return int(host.run("perl -e 'syscall(124, 2); print $! + 0'").output)

    tracing = "cd /sys/kernel/tracing; echo"
    host.run(f"{tracing} p:mine security_task_getsid >kprobe_events; echo 1 >events/kprobes/enable")
    host.run("grep security_task_getsid /sys/kernel/debug/kprobes/list")
    assert (getsid_error(), host.report().cves_in_effect) == (errno.EXDEV, BOTH)

    host.run(f"insmod /root/diverter.ko symbol={module_name(2)}:version_proc_show")
    report = host.report()
    assert (running(host), report.cves_overridden) == ("diverted", (VERSION,))
    assert "version_proc_show() can be overridden by a kprobe" in report.detail
    host.run(f"rmmod diverter; {tracing} 0 >events/kprobes/enable; echo >kprobe_events")

    assert getsid_error() == errno.EXDEV
    host.run("/root/fmod_ret security_task_getsid /sys/fs/bpf/override")
    report = host.report()
    assert (getsid_error(), report.cves_overridden) == (errno.EPERM, (GETSID,))
    assert report.cves_in_effect == (VERSION,) and "by a BPF program" in report.detail
    host.run("rm /sys/fs/bpf/override")


def _a_stalled_transition_is_reversed(host, repository):
    repository.offer_bundle(3)
    assert "It was reversed" in host.update().output
    report = host.report()
    assert standing(report) == ("stalled", "bundle-main-2", BOTH) and "kthreadd" in report.detail
    assert running(host) == module_name(2)
    assert host.run("cd /sys/module; echo livepatch_*").output.split() == [module_name(2)]


def _a_module_that_panics_is_not_loaded_again(host, repository, server):
    deb = repository.offer_bundle(4)
    with pytest.raises(HostDown, match="a bad livepatch"):
        host.install(deb)
    host.boot()
    assert running(host) == module_name(2)
    _checks_in(server, "crashed", "bundle-main-2", BOTH)
    assert "went down soon after loading bundle-main-4" in server.reports[-1].detail
    assert host.console.count("Kernel panic") == 1


def _a_clean_reboot_is_no_crash(host, repository, server):
    repository.offer_bundle(5)
    update = host.update()  # which first has to finish what the panic interrupted
    assert update.status == 0, update.output
    host.run("test -e /var/lib/livesmith-host/crash-window")
    host.run("echo CRASH_WINDOW_SECONDS=5 >>/etc/livesmith/host.conf")
    host.wait_for("! systemctl is-active livesmith-host-check-in.service")
    server.reports.clear()
    host.reboot()
    assert running(host) == module_name(5)
    _checks_in(server, "loaded", "bundle-main-5", (VERSION,))
    host.wait_for("test ! -e /var/lib/livesmith-host/crash-window")
    when = "systemctl show --value --property ActiveEnterTimestampMonotonic"
    loaded, sysinit = host.run(f"{when} livesmith-host.service sysinit.target").output.split()
    assert 0 < int(loaded) <= int(sysinit)


def _the_package_with_no_module_unloads(host, repository):
    made = empty_packages(host.target.pin, "main", 5, datetime.now(UTC), repository.folder)
    repository.offer(asyncio.run(made).deb)
    host.install(packed(host.target, 1, repository.folder, release="6.1.0-1-amd64").deb)
    assert host.update().status == 0
    assert (running(host), standing(host.report())) == ("Linux", ("none", None, ()))
    assert host.run("ls /usr/lib/livesmith").output.split() == [host.target.release]


def _a_foreign_livepatch_is_left_alone(host, folder):
    host.run(f"insmod /root/{VENDOR}.ko")
    host.wait_for(f"grep -x 0 /sys/kernel/livepatch/{VENDOR}/transition")
    said = host.install(packed(host.target, 1, folder).deb).output
    assert f"would replace {VENDOR}, which is left alone" in said
    assert (running(host), host.report().state) == (VENDOR, "foreign_livepatch")
    host.run("livesmith-host load --replace-foreign")
    assert running(host) == module_name(1)
    host.run(f"dpkg --remove {deb_name(host.target.release)}")
    assert running(host) == "Linux"


def _a_changed_module_and_another_build_are_refused(host, folder):
    said = host.install(packed(host.target, 1, folder, build_id="ab" * 20).deb).output
    assert f"running kernel is the build {host.target.pin.build_id}, so it is not loaded" in said
    assert (running(host), host.report().state) == ("Linux", "wrong_kernel")
    host.run(f"echo >>/usr/lib/livesmith/{host.target.release}/livepatch.ko")
    load = host.run("livesmith-host load", check=False)
    assert load.status == 1 and "does not have the digest" in load.output
    assert (running(host), host.report().state) == ("Linux", "damaged")


def _a_kernel_that_enforces_signatures_is_named(host, folder):
    host.run("echo integrity >/sys/kernel/security/lockdown")
    assert "enforces module signatures" in host.install(packed(host.target, 1, folder).deb).output
    assert (running(host), host.report().state) == ("Linux", "key_missing")
    host.run("cat /sys/kernel/debug/kprobes/list /sys/kernel/tracing/enabled_functions")
    host.run("echo 1 >/sys/module/module/parameters/sig_enforce")
    assert "enforces module signatures" in host.run("livesmith-host load", check=False).output


def test_kpatch_lists_an_rpms_module_and_does_not_load_one_that_crashed(debian, tmp_path):
    kpatch = asyncio.run(packages.download(KPATCH, Settings(), Silent()))
    made = asyncio.run(host_packages(tmp_path))
    (program,) = (f for f in made if f.name.startswith("livesmith-host-") and f.suffix == ".rpm")
    with DebianHost(tmp_path / "host", debian) as host:

        def upgrade(file):
            host.put("/root/next.rpm", file)
            # rpm does not know what dpkg has installed.
            host.run("rpm --upgrade --nodeps --force-debian /root/next.rpm")

        host.install(shutil.copy(kpatch, tmp_path / "kpatch.deb"))
        host.run("systemctl enable kpatch.service")
        for file in (program, packed(debian, 1, tmp_path).rpm, packed(debian, 2, tmp_path).rpm):
            upgrade(file)
        assert running(host) == module_name(2)
        listed = host.run("kpatch list").output
        assert f"{module_name(2)} [enabled]" in listed and module_name(1) not in listed
        assert f"{module_name(2)} ({debian.release})" in listed
        assert "already loaded and enabled" in host.run("kpatch load --all").output

        with pytest.raises(HostDown, match="a bad livepatch"):
            upgrade(packed(debian, 4, tmp_path).rpm)
        host.boot()
        host.run("systemctl is-active kpatch.service")
        assert standing(host.report()) == ("crashed", "bundle-main-2", BOTH)
        assert running(host) == module_name(2)
        host.run(f"rpm --erase --force-debian {rpm_name(debian.release, 'main')}")
        assert running(host) == "Linux"
