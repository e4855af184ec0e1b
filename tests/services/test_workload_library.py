import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import Settings
from livesmith_verifier.workloads import devices, library

HEADER = "# Queues.\n# options: NET_SCH_HFSC, VETH\n# packages: ethtool\n# devices: nvme\n"
PHASES = "make() { :; }\nuse() { :; }\ndestroy() { :; }\n"
ALL = library.load(Settings(workloads="*"))


@pytest.mark.parametrize(
    "saved",
    [
        (HEADER + PHASES).encode(),
        (HEADER + PHASES).replace("\n", "\r\n").encode("utf-8-sig"),
        (HEADER + PHASES).encode("utf-16"),
        f"#!/bin/bash\n\n{HEADER.replace('options', 'Options')}{PHASES}".encode(),
        (HEADER + PHASES.replace("make()", "function make ")).replace("  {", " {").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(saved):
    read = library.parse("queues.sh", saved)
    assert (read.name, read.about, read.has_state, read.is_c) == ("queues", "Queues.", True, False)
    assert read.options == ("NET_SCH_HFSC", "VETH")
    assert (read.packages, read.devices) == (("ethtool",), ("nvme",))
    assert "\r" not in read.source


def test_a_workload_in_c_may_have_no_state():
    read = library.parse("keys.c", b'// Keys.\n#include "workload.h"\nvoid use(void)\n{\n}\n')
    assert (read.is_c, read.has_state, read.about) == (True, False, "Keys.")


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a b.sh", PHASES, "needs a name"),
        ("none.sh", PHASES, "needs a name"),
        ("a.sh", "make() { :; }\nuse() { :; }\n", "must define"),
        ("a.sh", f"# package: ethtool\n{PHASES}", "should be `packages`"),
        ("a.sh", f"# packages: -oAPT::Get=1\n{PHASES}", "among its packages"),
        ("a.sh", f"# devices: vfio-pci\n{PHASES}", "among its devices"),
        ("a.sh", f"# selftests: net/../../../../certs/*\n{PHASES}", "among its selftests"),
        ("a.sh", f"# selftests: /etc/passwd\n{PHASES}", "among its selftests"),
        ("a.sh", PHASES + "#" * 2**20, "over 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_with_its_cause(name, text, words):
    with pytest.raises(InputError, match=words):
        library.parse(name, text.encode())


@given(st.lists(st.sampled_from([*HEADER.splitlines(), *PHASES.splitlines()]) | st.text()))
def test_any_text_is_a_workload_or_is_refused(lines):
    try:
        read = library.parse("any.sh", "\n".join(lines).encode())
    except InputError:
        return
    assert "use" in read.source and set(read.devices) <= set(devices.DEVICES)


def test_the_operators_file_is_added_or_takes_the_place_of_ours(tmp_path):
    for name in ("mine", ALL[0].name):
        (tmp_path / f"{name}.sh").write_text(f"# My own.\n{PHASES}")
    (tmp_path / "notes.txt").write_text("no workload")
    loaded = library.load(Settings(workloads="*", workload_dir=tmp_path))
    assert len(loaded) == len(ALL) + 1
    assert {each.name for each in loaded if each.about == "My own."} == {"mine", ALL[0].name}
    only = library.load(Settings(workloads="mi*e", workload_dir=tmp_path))
    assert [each.name for each in only] == ["mine"]


def test_a_name_that_matches_nothing_is_not_taken_for_no_workloads():
    with pytest.raises(InputError, match="No workload is called tc-hfcs"):
        library.load(Settings(workloads="tc-hfcs"))
    assert library.load(Settings(workloads="none")) == []


def test_each_of_our_workloads_says_what_it_does_and_each_script_parses():
    assert [each.name for each in ALL if not each.about.endswith(".")] == []
    for each in ALL:
        if not each.is_c:
            subprocess.run(["bash", "-O", "extglob", "-n"], input=each.source.encode(), check=True)


def test_every_device_at_once_fits_on_the_bus(tmp_path):
    options = devices.qemu_options([tmp_path / "a,b", tmp_path / "c"], devices.DEVICES, tmp_path)
    slots = [int(word.rpartition("addr=")[2], 16) for word in options if "addr=" in word]
    assert slots == list(range(0x11, 0x11 + len(slots))) and slots[-1] <= 0x1F
    assert f"file={tmp_path}/a,,b,readonly=on" in options[1]
