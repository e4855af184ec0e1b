"""How many builds and VMs a machine gets by default."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from livesmith_runtime import capacity
from livesmith_runtime.capacity import Capacity, within_cgroups
from livesmith_runtime.settings import Settings

HOST = Capacity(64, 256 * 1024)
GB = 2**30


@pytest.mark.parametrize(
    ("cgroup", "files", "expected"),
    [
        (None, {}, HOST),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, HOST),
        ("0::/", {"cpu.max": "250000 100000", "memory.max": 8 * GB}, Capacity(3, 8192)),
        (
            "0::/pod/main",
            {"pod/cpu.max": "200000 100000", "pod/main/cpu.max": "800000 100000"},
            Capacity(2, HOST.megabytes),
        ),
        (
            "4:cpu,cpuacct:/docker/1f\n3:memory:/docker/1f",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": 50000,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": GB,
            },
            Capacity(1, 1024),
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, HOST),
    ],
)
def test_the_tightest_limit_of_any_cgroup_above_holds(tmp_path, cgroup, files, expected):
    named = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (named | ({"proc/self/cgroup": cgroup} if cgroup else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert within_cgroups(HOST, tmp_path) == expected


@pytest.mark.parametrize(
    ("machine", "builds", "jobs", "vms"),
    [
        (Capacity(1, 1024), 1, 1, 1),
        (Capacity(2, 16384), 2, 2, 4),
        (Capacity(4, 8192), 3, 4, 2),
        (Capacity(64, 4096), 1, 64, 1),
        (HOST, 32, 16, 64),
    ],
)
def test_slots_follow_the_cores_as_far_as_memory_goes(monkeypatch, machine, builds, jobs, vms):
    monkeypatch.setattr(capacity, "usable", lambda: machine)
    for name in ("BUILD_SLOTS", "BUILD_JOBS", "VM_SLOTS"):
        monkeypatch.delenv(f"LIVESMITH_{name}", raising=False)
    chosen = Settings().for_builder()
    assert (chosen.build_slots, chosen.build_jobs, chosen.vm_slots) == (builds, jobs, vms)
    assert Settings(build_jobs=99).for_builder().build_jobs == 99


def test_an_operators_vms_set_their_own_bounds(monkeypatch):
    monkeypatch.setattr(capacity, "usable", lambda: Capacity(8, 16 * 1024))
    monkeypatch.delenv("LIVESMITH_VM_SLOTS", raising=False)
    assert Settings(vm_hosts="6.1=a.test,6.2=a.test,6.6=b.test").vm_slots == 2
    assert Settings(vm_images="6.1=disk.qcow2").vm_slots == 2
    assert Settings(vm_hosts="6.1=a.test", vm_slots=5).vm_slots == 5


@given(st.integers(1, 1024), st.integers(0, 2**22))
def test_every_machine_has_a_slot_and_a_larger_one_no_fewer(cores, megabytes):
    small, large = Capacity(cores, megabytes), Capacity(cores + 1, megabytes + 512)
    assert 1 <= small.build_slots() <= large.build_slots()
    assert 1 <= small.vm_slots(768) <= large.vm_slots(768)
