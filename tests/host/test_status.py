"""What `status` says, in each form, and how the settings are read."""

import shutil
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from livesmith_contracts.hosts import HostState
from tests.support.packages import PIN, livepatch, module_name

A, B = "CVE-2026-0001", "CVE-2026-0002"
BUNDLE = livepatch(1, {A: ["f"], B: ["g", "security_g"]})
KPROBES, FTRACE = "kernel/debug/kprobes/list", "kernel/tracing/enabled_functions"
KPROBE = {KPROBES: "ffffffff813f30b0  k  g+0x0    [FTRACE]\n"}
INJECTABLE = {"kernel/debug/error_injection/list": "g\tERRNO\n"}
THIRD_PARTY = {"module/driver/taint": "POE\n"}
EVENT = {"kernel/tracing/kprobe_events": "p:kprobes/mine g\n"}


def trampoline(name):
    return {FTRACE: f"{name} (2) R I D ->call_direct_funcs+0x0/0x20\n\tdirect-->bpf_trampoline_1\n"}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (KPROBE, None),
        (KPROBE | THIRD_PARTY, "third-party module"),
        (KPROBE | THIRD_PARTY | EVENT, None),
        ({KPROBES: KPROBE[KPROBES] * 2} | THIRD_PARTY | EVENT, "third-party module"),
        ({KPROBES: f"0  k  g+0x0  {module_name(1)} [FTRACE]\n"} | THIRD_PARTY, "third-party"),
        ({KPROBES: "0  r  g+0x0    [FTRACE]\n0  k  gg+0x0    \n"} | THIRD_PARTY, None),
        ({KPROBES: "0  k  g+0x0    [DISABLED][FTRACE]\n"} | THIRD_PARTY, None),
        (KPROBE | {"module/livepatch_x/taint": "OEK\n", "module/ext4/taint": "\n"}, None),
        (KPROBE | INJECTABLE | EVENT, "inject errors"),
        (INJECTABLE | {FTRACE: "g [xfs] (2) R I  \ttramp: 0x0\n"}, "inject errors"),
        (INJECTABLE | {FTRACE: "g (1) R I  \ttramp: 0x0 (klp_ftrace_handler+0x0/0x1)\n"}, None),
        (trampoline("g"), None),
        (trampoline("g") | INJECTABLE, "BPF"),
        (trampoline("security_g"), "BPF"),
        (trampoline("security_other"), None),
    ],
)
def test_only_a_probe_that_could_skip_a_function_takes_its_cve_out_of_effect(host, files, cause):
    host.install(BUNDLE)
    for name, content in files.items():
        host.write(f"sys/{name}", content)
    report = host.report()
    expected = ((A,), (B,)) if cause else ((A, B), ())
    assert (report.cves_in_effect, report.cves_overridden) == expected
    assert cause in report.detail if cause else report.detail == ""


def test_a_livepatch_on_top_overrides_the_functions_that_it_has(host):
    host.install(BUNDLE)
    host.add_livepatch("livepatch_vendor", "f", "other")
    text = host.run("status")
    assert text.returncode == 1
    assert "f() can be overridden by the livepatch livepatch_vendor." in text.stdout
    assert text.stdout.endswith(f"In effect:  {B}\nOverridden: {A}\n")


def test_probes_that_cannot_be_seen_are_not_taken_for_none(host):
    host.install(BUNDLE)
    shutil.rmtree(host.root / "sys/kernel/debug")
    assert "were not looked for" in host.report().detail


def test_nothing_is_in_effect_during_a_transition(host):
    host.install(BUNDLE)
    host.write(f"sys/kernel/livepatch/{module_name(1)}/transition", "1\n")
    assert (host.report().state, host.report().cves_in_effect) == ("transition", ())


def test_the_report_names_the_host_without_its_machine_id(host):
    report = host.report()
    assert (report.hostname, report.ring, report.build_id) == ("web-1", "canary", PIN.build_id)
    assert report.host_id != (host.root / "etc/machine-id").read_text().strip()
    host.write("etc/machine-id", "f" * 32)
    assert host.report().host_id != report.host_id
    host.write("etc/machine-id", "uninitialized\n")
    assert "systemd-machine-id-setup" in host.run("status", "--json").stderr


def test_node_exporter_gets_a_file_after_each_change(host):
    file = host.write("var/lib/prometheus/node-exporter/livesmith.prom", "")

    def samples(name):
        families = text_string_to_metric_families(file.read_text())
        found = (sample for family in families for sample in family.samples if sample.name == name)
        return {next(iter(sample.labels.values())): sample.value for sample in found}

    host.install(BUNDLE)
    assert samples("livesmith_host_cve_in_effect") == {A: 1, B: 1}
    assert samples("livesmith_host_state") == {s: s == "loaded" for s in get_args(HostState)}
    host.run("unload")
    assert samples("livesmith_host_cve_in_effect") == {}


@pytest.mark.parametrize(
    "saved", ["\ufeffRING=db\r\n", '# RING=x\n\n  RING = "db"  # the second\n', "RING='db'"]
)
def test_settings_are_read_as_people_save_them(host, saved):
    host.write("etc/livesmith/host.conf", saved)
    assert (host.report().ring, host.report().detail) == ("db", "")


def test_a_bad_setting_is_named_and_neither_runs_nor_stops_a_load(host):
    host.write("etc/livesmith/host.conf", f"RING=$(touch {host.root}/ran)\nSEVRER=x\n")
    host.configure(TRANSITION_SECONDS="1m")
    host.install(BUNDLE)
    assert host.report().state == "loaded" and not (host.root / "ran").exists()
    assert host.report().detail.endswith("ignored: RING SEVRER TRANSITION_SECONDS.")


@settings(max_examples=20)
@given(name=st.binary(max_size=300), line=st.binary(max_size=1500))
def test_any_bytes_in_the_host_name_and_the_settings_give_a_valid_report(host, name, line):
    host.write("proc/sys/kernel/hostname", name + b'"\\')
    host.write("etc/livesmith/host.conf", line + b'\nx"\\=1\nRING=db\n')
    assert host.report().ring == "db"


@pytest.mark.parametrize(
    "words", [["lode"], ["load", "--force"], ["status", "-j"], ["unload", "x"]]
)
def test_bad_usage_changes_nothing(host, words):
    host.install(BUNDLE)
    assert host.run(*words).returncode == 2
    assert host.modules == {module_name(1)}
