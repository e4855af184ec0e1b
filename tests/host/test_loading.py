"""Loading, refusing and the crash guard, against a made-up /sys."""

import shutil
import subprocess

import pytest

from livesmith_kernel.prepare.host import install_system_packages
from livesmith_kernel.prepare.progress import Silent
from livesmith_packages.host_side import SOURCES
from tests.support.packages import PIN, livepatch, module_name

A, B = "CVE-2026-0001", "CVE-2026-0002"
FIRST, SECOND = livepatch(1, {A: ["f"]}), livepatch(2, {A: ["f"], B: ["g"]})
INSTALLED = f"usr/lib/livesmith/{PIN.release}"


def standing(host):
    report = host.report()
    return report.state, report.loaded_bundle, report.cves_in_effect


def test_the_shell_is_posix_and_clean():
    install_system_packages(Silent(), {"shellcheck": "shellcheck"})
    scripts = [SOURCES / "livesmith-host", *SOURCES.glob("packaging/*.sh")]
    command = ["shellcheck", "--shell=sh", "--external-sources", "--check-sourced", *scripts]
    assert subprocess.run(command, capture_output=True, text=True).stdout == ""


def test_an_upgrade_loads_over_the_old_module_and_removal_unloads(host):
    assert standing(host) == ("none", None, ())
    assert host.install(livepatch(1, {A: ["f"]}, depends="a,b-c")).returncode == 0
    assert host.calls("modprobe") == ["a", "b_c"]
    assert standing(host) == ("loaded", "bundle-main-1", (A,))
    assert host.install(SECOND).stderr == "livesmith-host: bundle-main-2 is loaded.\n"
    assert standing(host) == ("loaded", "bundle-main-2", (A, B))
    assert host.modules == {module_name(2)}
    assert host.remove().returncode == 0
    assert (standing(host), host.modules) == (("none", None, ()), set())


def test_the_package_with_no_module_unloads(host):
    host.install(FIRST)
    host.write(f"{INSTALLED}/manifest", "line main\nmodule none\n")
    assert host.run("package-changed", PIN.release).returncode == 0
    assert (standing(host), host.modules) == (("none", None, ()), set())


def test_what_an_operator_unloaded_stays_so_until_the_next_boot(host):
    host.install(FIRST)
    host.run("unload")
    host.run("update")
    host.install(livepatch(7, {B: ["g"]}, target=PIN.model_copy(update={"release": "6.1.0-48"})))
    assert standing(host) == ("not_loaded", None, ())
    assert host.run("status").returncode == 1
    host.boot()
    assert standing(host) == ("loaded", "bundle-main-1", (A,))


@pytest.mark.parametrize("word", ["livesmith.enable=0", "kpatch.enable=0"])
def test_the_kernels_command_line_turns_loading_off(host, word):
    host.install(FIRST)
    host.run("shutdown")
    host.boot(command_line=f"ro {word} quiet")
    assert host.report().state == "not_loaded" and not host.calls("insmod")


def test_another_build_of_the_kernel_gets_no_module(host):
    host.power_on(PIN.model_copy(update={"build_id": "ab" * 20}))
    assert f"running kernel is the build {'ab' * 20}" in host.install(FIRST).stderr
    assert host.report().state == "wrong_kernel" and not host.calls("insmod")


@pytest.mark.parametrize(
    ("file", "loaded"), [("livepatch.ko", ("bundle-main-1", (A,))), ("manifest", (None, ()))]
)
def test_a_damaged_package_gives_way_to_a_previous_bundle_that_is_known_to_fit(host, file, loaded):
    host.install(FIRST)
    host.install(SECOND)
    host.run("shutdown")
    host.write(f"{INSTALLED}/{file}", "")
    assert "Reinstall the package" in host.boot().stderr
    assert standing(host) == ("damaged", *loaded)


def test_a_foreign_livepatch_is_replaced_only_when_that_is_asked_for(host):
    host.add_livepatch("livepatch_vendor")
    assert "would replace livepatch_vendor" in host.install(FIRST).stderr
    assert host.report().state == "foreign_livepatch" and not host.calls("insmod")
    host.run("unload")
    assert (host.root / "sys/kernel/livepatch/livepatch_vendor/enabled").read_text() == "1\n"
    assert host.run("load", "--replace-foreign").returncode == 0
    assert standing(host) == ("loaded", "bundle-main-1", (A,))


def test_an_update_loads_once_the_foreign_livepatch_has_gone(host):
    host.add_livepatch("livepatch_vendor")
    host.install(FIRST)
    shutil.rmtree(host.root / "sys/kernel/livepatch/livepatch_vendor")
    assert host.report().state == "not_loaded"
    host.run("update")
    assert host.report().state == "loaded"


def test_a_bundle_that_kpatch_loaded_is_left_until_its_line_has_a_package(host):
    host.add_livepatch(module_name(1))
    host.run("boot")
    assert host.modules == {module_name(1)}
    host.install(SECOND)
    assert host.modules == {module_name(2)}


def test_a_bundle_of_another_line_is_foreign(host):
    host.add_livepatch("livepatch_bundle_mainline_1_00000000")
    host.install(FIRST)
    assert host.report().state == "foreign_livepatch"


def test_a_stalled_transition_is_reversed_and_tried_again_at_the_next_update(host):
    host.install(FIRST)
    stall = host.write("stall", "1")
    for task, name, state in ((7, 'a "b\\\x1b', 0), (8, "moved", 1)):
        host.write(f"proc/{task}/task/{task}/patch_state", f"{state}\n")
        host.write(f"proc/{task}/task/{task}/comm", f"{name}\n")
    assert host.install(SECOND).returncode == 1
    assert standing(host) == ("stalled", "bundle-main-1", (A,))
    assert host.report().detail.endswith('It waited for: a "b\\?.')
    assert host.modules == {module_name(1)} and not list(host.root.rglob("force"))
    assert module_name(1) in (host.root / "var/lib/livesmith-host/crash-window").read_text()
    stall.unlink()
    host.run("update")
    assert standing(host) == ("loaded", "bundle-main-2", (A, B))


def test_a_stalled_unload_is_reversed(host):
    host.install(FIRST)
    stall = host.write("stall", "0")
    assert "was reversed, so it stays loaded" in host.remove().stderr
    assert standing(host) == ("stalled", "bundle-main-1", (A,))
    stall.unlink()
    host.run("update")
    assert standing(host) == ("none", None, ())


@pytest.mark.parametrize(
    ("error", "file", "value", "state"),
    [
        ("Key was rejected by service", "module/module/parameters/sig_enforce", "Y", "key_missing"),
        ("Operation not permitted", "kernel/security/lockdown", "none [integrity]", "key_missing"),
        ("Operation not permitted", "kernel/security/lockdown", "[none] integrity", "load_failed"),
        ("Invalid parameters", "module/module/parameters/sig_enforce", "Y", "load_failed"),
    ],
)
def test_a_refusal_of_the_kernel_is_named_and_is_no_crash(host, error, file, value, state):
    host.write("refusal", error)
    host.write(f"sys/{file}", value)
    host.write(f"{INSTALLED}/signer.der", "")
    said = host.install(FIRST).stderr
    assert ("mokutil --import" if state == "key_missing" else error) in said
    assert host.report().state == state
    host.power_on()
    assert host.report().state == "not_loaded"


def test_after_a_crash_the_previous_bundle_is_loaded_until_an_operator_clears_it(host):
    host.install(FIRST)
    host.install(SECOND)
    assert module_name(2) in (host.root / "window-at-insmod").read_text()
    for _ in range(2):
        assert "went down soon after loading bundle-main-2" in host.boot().stderr
        assert standing(host) == ("crashed", "bundle-main-1", (A,))
        for_kpatch = host.root.glob("run/livesmith-host/loaded/*/*.ko")
        assert [link.stem for link in for_kpatch] == [module_name(1)]
        host.run("shutdown")
    host.remove()
    host.install(SECOND)
    assert host.report().state == "crashed"
    host.run("load", "--retry-crashed")
    assert standing(host) == ("loaded", "bundle-main-2", (A, B))


def test_a_previous_bundle_that_crashes_too_is_given_up(host):
    host.install(FIRST)
    host.install(SECOND)
    host.boot()
    host.boot()
    assert standing(host) == ("crashed", None, ())
    host.install(livepatch(3, {A: ["f"]}))
    assert standing(host) == ("loaded", "bundle-main-3", (A,))


def test_a_withdrawn_fix_does_not_come_back_after_a_crash(host):
    host.install(SECOND)
    host.install(livepatch(3, {A: ["f"]}))
    host.boot()
    assert standing(host) == ("crashed", None, ())


def test_a_crash_is_remembered_across_a_boot_of_another_kernel(host):
    host.install(FIRST)
    host.boot(target=PIN.model_copy(update={"release": "6.1.0-48"}))
    assert host.report().state == "none"
    host.run("shutdown")
    host.boot()
    assert host.report().state == "crashed"


@pytest.mark.parametrize(
    ("uptime", "last_command", "state"),
    [(6, "shutdown", "loaded"), (905, "end-crash-window", "loaded"), (904, "update", "crashed")],
)
def test_only_going_down_within_the_window_is_a_crash(host, uptime, last_command, state):
    host.install(FIRST)
    host.write("proc/uptime", f"{uptime}.50 1.00\n")
    host.run(last_command)
    host.boot()
    assert host.report().state == state


def test_nothing_is_loaded_if_the_crash_guard_cannot_write(host):
    host.program("sync", "exit 1")
    assert "crash guard cannot write" in host.install(FIRST).stderr
    assert not host.calls("insmod")


def test_three_bundles_are_kept(host):
    for number in range(1, 5):
        host.install(livepatch(number, {A: ["f"]}))
    kept = {file.parent.name for file in host.root.glob("var/lib/*/kept/*/*/livepatch.ko")}
    assert kept == {module_name(number) for number in (2, 3, 4)}
