"""CVE records become livepatches on three Debian hosts, by the README's commands and no person."""

import contextlib
import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from livesmith.demo.fixes import CHECKS
from livesmith_packages.livepatch import deb_name
from tests.conftest import DEBIAN, GENERIC
from tests.support import cves, watching
from tests.support.debian_host import SECONDS, DebianHost
from tests.support.processes import Livesmith
from tests.support.readme import Terminal, commands_to_protect_a_host
from tests.support.vulns_git import VulnsGit
from tests.support.web import stand_ins

pytestmark = pytest.mark.hosts
ROUTES, HEADER = "CVE-2026-53249", "CVE-2026-64114"
CHECK_OF = {ROUTES: CHECKS / f"{ROUTES}.c", HEADER: Path(__file__).with_name("short_header.c")}
RING_OF = {"web1": "canary", "web2": "canary", "db1": "production"}
SERVER, FIXED_IN = "livesmith.example", "6.1.176"
# All that the test adds to the README's policy. They are 15 minutes and a day by default.
SHORTER_WAITS = "every_minutes: 0.1\nrings: [canary, {name: production, soak_minutes: 0}]\n"
TIMER, UPDATE = "livesmith-host-update.timer", "livesmith-host-update.service"
_HOUR = 3600


class Site:
    def __init__(self, cli, terminal, web, hosts, pool, fixes):
        self.cli, self.terminal, self.web, self.hosts = cli, terminal, web, hosts
        self._pool, self._fixes = pool, fixes
        self.records = VulnsGit(cli.folder / "vulns.git")
        self.records.commit(watching.record(1))  # which these kernels have long had the fix for
        cli.env |= web.environment | {
            "LIVESMITH_VULNS_GIT": str(self.records.path),
            "LIVESMITH_WORKLOADS": "ip-sockets",
        }
        self.log = None

    def on_each(self, work, *names):
        list(self._pool.map(lambda name: work(self.hosts[name]), names or self.hosts))

    def publish_record(self, cve):
        """The record is made up, and the fix is the real one."""
        number, text = int(cve[9:]), (self._fixes / f"{cve}.patch").read_text()
        commit, path = cves.sha(f"{number} {FIXED_IN}"), re.search(r"--- a/(.+)", text)
        diff = f"diff --git a/{path[1]} b/{path[1]}\n{text[path.start() :]}"
        self.web["patches"].pages[f"/patch/?id={commit}"] = cves.format_patch(commit, diff).encode()
        self.records.commit(watching.record(number, fixed=(FIXED_IN, "7.1")))

    def wait_until(self, condition):
        deadline = time.monotonic() + 3 * SECONDS
        while not condition():
            said = self.log.read_text()
            assert time.monotonic() < deadline and not re.search("Held|Failed", said), said
            time.sleep(1)

    def offered(self, ring):
        """By kernel, the version of its package in the ring's index."""
        index = self.cli.folder / f"home/repository/apt/dists/{ring}/main/binary-amd64/Packages"
        found = re.findall(r"^Package: (\S+)$.*?^Version: (\S+)$", index.read_text(), re.S | re.M)
        return {k: int(v) for k in (DEBIAN, GENERIC) for name, v in found if name == deb_name(k)}

    def wait_for_ring(self, ring, number, kernels=(DEBIAN, GENERIC)):
        self.wait_until(lambda: self.offered(ring) == dict.fromkeys(kernels, number))

    def listed(self, field, *options):
        done = self.cli("hosts", "--json", *options, status=None)
        return {host["hostname"]: host[field] for host in json.loads(done.stdout)["hosts"]}

    def require(self, cve, protected=(), others="exposed"):
        """`livesmith hosts` says so, and the check agrees on each host."""
        words = {name: "protected" if name in protected else others for name in self.hosts}
        assert self.listed("coverage", "--cve", cve) == words
        assert self.checked(cve) == {name: int(name not in protected) for name in self.hosts}

    def checked(self, cve):
        """A check exits 0 where the fix has its effect, and 1 where the bug is."""
        return {name: it.run(f"/root/{cve}", check=False).status for name, it in self.hosts.items()}


def next_full_hour(host):
    """A timer that starts then is not due for an hour, so it cannot cross the test's steps."""
    return (int(host.run("date +%s").output) // _HOUR + 1) * _HOUR + 1


def show(host, unit, name):
    return host.run(f"systemctl show --property {name} --value {unit}").output.strip()


def wait_for_update(host, last_exit="0"):
    exited = f"systemctl show --property ExecMainExitTimestampMonotonic --value {UPDATE}"
    host.wait_for(f"sleep 2; case $({exited}) in 0 | {last_exit}) false ;; esac")
    assert show(host, UPDATE, "ExecMainStatus") == "0", host.run(f"journalctl -u {UPDATE}").output


def an_hour_passes(host):
    """Only the host's clock moves. Its timer does the rest."""
    last_exit = show(host, UPDATE, "ExecMainExitTimestampMonotonic")
    host.run(f"date --set '{show(host, TIMER, 'NextElapseUSecRealtime')} + 61 seconds'")
    wait_for_update(host, last_exit)


def reboot(host, target=None):
    host.reboot(target, f"systemd.clock_usec={next_full_hour(host) * 10**6}")


def livepatches(host):
    return [word for word in host.run("ls /sys/module").output.split() if "livepatch_" in word]


@contextlib.contextmanager
def site_in(folder, real_cache, debian, generic, fixes):
    # A cache of its own, so that made-up records never replace this machine's copy of the real.
    (folder / "cache").mkdir()
    for name in ("targets", "tools", "downloads", "words"):
        (real_cache / name).mkdir(exist_ok=True)
        (folder / "cache" / name).symlink_to(real_cache / name)
    kernels = {"web1": (debian,), "web2": (generic,), "db1": (debian, generic)}
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(len(kernels)))  # QEMU ends with its thread
        web = stack.enter_context(stand_ins())
        cli = stack.enter_context(Livesmith(folder, folder / "cache"))
        terminal = stack.enter_context(Terminal(cli))
        hosts = {n: stack.enter_context(DebianHost(folder / n, *k)) for n, k in kernels.items()}
        yield Site(cli, terminal, web, hosts, pool, fixes)


def test_records_reach_the_hosts_of_two_kernels_and_a_withdrawal_leaves_them(
    tmp_path, real_cache, debian, generic, demo_fixes
):
    with site_in(tmp_path, real_cache, debian, generic, demo_fixes) as site:
        _the_hosts_get_names_and_checks(site)
        _the_readme_enrolls_them(site)
        _a_record_reaches_each_kernels_canary_and_then_production(site)
        _the_fix_survives_a_reboot(site, generic)
        _a_second_record_upgrades_them(site)
        _a_withdrawn_fix_leaves_them(site)
        _no_token_has_leaked(site)


def _the_hosts_get_names_and_checks(site):
    for cve, source in CHECK_OF.items():
        subprocess.run(["gcc", "-o", site.cli.folder / cve, source], check=True)
    for name, host in site.hosts.items():
        host.run(f"echo {name} | tee /etc/hostname >/proc/sys/kernel/hostname")
        host.run(f"echo 10.0.2.2 {SERVER} >>/etc/hosts")  # QEMU's name for our loopback
        host.run(f"date --set @{next_full_hour(host)}")
        # systemd would start the random delay again each time that the clock is set.
        host.put(f"/etc/systemd/system/{TIMER}.d/test.conf", "[Timer]\nRandomizedDelaySec=0\n")
        for cve in CHECK_OF:
            host.put(f"/root/{cve}", site.cli.folder / cve, mode="755")


def _the_readme_enrolls_them(site):
    terminal = site.terminal
    prepare, policy, serve, enroll, hosts = commands_to_protect_a_host()
    for kernel in (DEBIAN, GENERIC):
        terminal.run(prepare.replace(DEBIAN, kernel))
    terminal.run(policy.replace(DEBIAN, f"{DEBIAN}, {GENERIC}"))
    with (site.cli.folder / "policy.yaml").open("a") as file:
        file.write(SHORTER_WAITS)
    site.log = terminal.start(serve)
    for name, ring in RING_OF.items():
        terminal.run(enroll.replace("web1", name).replace("canary", ring))
    site.on_each(lambda host: terminal.deliver(host.folder.name, host))
    site.on_each(wait_for_update)  # which installing starts

    assert "3 hosts: 3 none." in terminal.run(hosts)
    assert site.listed("ring") == RING_OF
    site.require(ROUTES, others="unknown")


def _a_record_reaches_each_kernels_canary_and_then_production(site):
    site.publish_record(ROUTES)
    site.wait_for_ring("canary", 1)
    site.on_each(an_hour_passes, "db1")
    site.require(ROUTES)
    assert site.offered("production") == {}

    site.on_each(an_hour_passes, "web1")
    site.require(ROUTES, protected=["web1"])
    site.wait_for_ring("production", 1, [DEBIAN])
    site.on_each(an_hour_passes, "web2")
    site.wait_for_ring("production", 1)
    site.require(ROUTES, protected=["web1", "web2"])
    site.on_each(an_hour_passes, "db1")
    site.require(ROUTES, protected=RING_OF)


def _the_fix_survives_a_reboot(site, generic):
    """db1 comes up with its other kernel, whose package it has had all along."""
    other = {site.hosts["db1"]: generic}
    site.on_each(lambda host: reboot(host, other.get(host)), "web1", "db1")
    assert site.checked(ROUTES) == dict.fromkeys(RING_OF, 0)
    site.wait_until(lambda: site.listed("kernel")["db1"] == GENERIC)
    site.require(ROUTES, protected=RING_OF)


def _a_second_record_upgrades_them(site):
    site.publish_record(HEADER)
    site.wait_for_ring("canary", 2)
    site.require(HEADER)
    site.on_each(an_hour_passes, "web1", "web2")
    site.wait_for_ring("production", 2)
    site.require(HEADER, protected=["web1", "web2"])
    site.on_each(an_hour_passes, "db1")
    for cve in (ROUTES, HEADER):
        site.require(cve, protected=RING_OF)
    _require_only(site, 2)


def _a_withdrawn_fix_leaves_them(site):
    site.cli("withdraw", ROUTES, "--reason", "It breaks a router.", seconds=3 * SECONDS)
    for ring in set(RING_OF.values()):
        site.wait_for_ring(ring, 3)
    pool = site.cli.folder / "home/repository/apt/pool"
    assert {file.name.split("_")[1] for file in pool.glob("*/*-amd64_*.deb")} == {"3"}
    assert site.listed("coverage", "--cve", ROUTES) == dict.fromkeys(RING_OF, "unknown")
    site.on_each(an_hour_passes)
    site.require(ROUTES)
    site.require(HEADER, protected=RING_OF)
    _require_only(site, 3)

    watched = site.cli.json("watched", ROUTES, HEADER)["kernels"]
    states = [{it["cve_id"]: it["state"] for it in kernel["answers"]} for kernel in watched]
    assert states == [{ROUTES: "withdrawn", HEADER: "shipped"}] * 2
    said = site.cli.json("vex", "--host", "db1")["statements"]
    assert [(it["vulnerability"]["name"], it["status"]) for it in said] == [(HEADER, "fixed")]


def _require_only(site, number):
    assert site.listed("loaded_bundle") == dict.fromkeys(RING_OF, f"bundle-main-{number}")
    for host in site.hosts.values():
        (module,) = livepatches(host)
        assert module.startswith(f"livepatch_bundle_main_{number}")


def _no_token_has_leaked(site):
    folder = site.cli.folder
    tokens = re.findall(rb"lsm_[\w-]+", b"".join(map(Path.read_bytes, folder.glob("*.input"))))
    assert len(tokens) == 2 * len(RING_OF)
    files = [site.log, *(folder / "home").rglob("*"), *(folder / "runs").rglob("*")]
    kept = [file.read_bytes() for file in files if file.is_file()]
    logs = "journalctl --all; cat /var/log/apt/*.log /var/log/dpkg.log"
    kept += [host.run(logs).output.encode() for host in site.hosts.values()]
    assert not [token for token in tokens if any(token in data for data in kept)]
    assert "Traceback" not in site.log.read_text()
