"""The patcher's analysis on Debian's real source and binaries."""

import asyncio
import contextlib
import json
import re
from collections import Counter, defaultdict

import pytest
from elftools.elf.elffile import ELFFile

from livesmith.demo.fixes import load_demo
from livesmith_contracts.base import digest
from livesmith_contracts.resolution import Standing
from livesmith_kernel.binary.inlining import DebugInfo
from livesmith_kernel.binary.linked import Linked
from livesmith_kernel.patch import parse, unified_diff
from livesmith_kernel.prepare import packages
from livesmith_kernel.prepare.progress import Silent
from livesmith_kernel.target import Target
from livesmith_kernel.target_facts import survey_of
from livesmith_patcher.analysis import analyze
from livesmith_patcher.relevance import relevance
from livesmith_patcher.target_status import fit
from livesmith_patcher.verdict import judge
from livesmith_runtime.errors import Fault
from livesmith_runtime.files import locked
from livesmith_runtime.settings import Settings
from tests.support.cves import SHARED, needs_shared
from tests.support.hazards import before, patch_of


def test_inlining_is_read_as_pyelftools_reads_it(debian):
    module, source = debian.debug_modules / "net/sched/sch_qfq.ko", "net/sched/sch_qfq.c"

    def name(entry):
        while "DW_AT_name" not in entry.attributes:
            entry = entry.get_DIE_from_attribute("DW_AT_abstract_origin")
        return entry.attributes["DW_AT_name"].value.decode()

    expected = defaultdict(set)
    with module.open("rb") as file:
        unit = next(ELFFile(file).get_dwarf_info().iter_CUs())
        for entry in unit.iter_DIEs():
            if entry.tag == "DW_TAG_inlined_subroutine":
                outer = entry
                while outer.get_parent().get_parent():
                    outer = outer.get_parent()
                if {"DW_AT_low_pc", "DW_AT_ranges"} & set(outer.attributes):
                    expected[name(entry)] |= {name(outer)} - {name(entry)}
    found = DebugInfo(Linked.mapped(module)).holders(source)
    assert len(expected) > 100 and {key: set(value) for key, value in found.items()} == expected


def test_the_target_says_what_cannot_be_hooked_and_what_has_already_run(debian):
    copies = survey_of(debian).copies
    assert [c.hookable for c in copies("kernel/trace/ring_buffer.c", "ring_buffer_resize")] == [
        False
    ]
    assert [c.hookable for c in copies("net/ipv4/ip_output.c", "ip_output")] == [True]
    assert [(c.name, c.runs_once) for c in copies("init/main.c", "mm_init")] == [
        ("start_kernel", True)
    ]


@pytest.fixture(scope="module")
def later(debian, real_cache):
    """The later source of every file that a record names, and the fixes cut from it."""
    files = {}
    for dyad in SHARED.glob("vulns/cve/published/*/*.dyad"):
        if re.search(r":6\.1\.17[1-6]:\w{40}$", dyad.read_text(), re.MULTILINE):
            cna = json.loads(dyad.with_suffix(".json").read_text())["containers"]["cna"]
            files[dyad.stem] = [f for f in cna["affected"][0]["programFiles"] if debian.read(f)]
    target, demo = Target(debian.folder), load_demo()
    package = packages.pinned(demo.package, demo.fixed_version)
    wanted = sorted({file for paths in files.values() for file in paths})
    # Unpacking takes longer than the test, and depends on nothing but these two.
    target.tree = real_cache / "tests/later" / digest(repr((package, wanted)).encode())[:16]
    complete = target.tree / "complete"

    async def unpack():
        async with locked(target.tree.with_suffix(".lock")):
            if not complete.exists():
                download = await packages.download(package, Settings(), Silent())
                with contextlib.suppress(Fault):  # tar misses the few that the release deleted
                    await packages.unpack_source(download, target.tree, wanted)
            assert sum(target.read(file) is None for file in wanted) < 20
            complete.touch()

    asyncio.run(unpack())
    cut = {
        cve_id: "".join(unified_diff(f, debian.read(f), target.read(f)) for f in paths)
        for cve_id, paths in files.items()
    }
    return target, {cve_id: patch for cve_id, patch in cut.items() if patch}


@needs_shared
def test_the_fixes_between_two_releases_are_in_the_later_and_not_in_the_earlier(debian, later):
    target, fixes = later
    series = [parse(fix) for fix in fixes.values()]
    relevant = {source: [relevance(p, source) for p in series] for source in (target, debian)}

    def statuses(source, by_version):
        pairs = zip(series, relevant[source], strict=True)
        return Counter(fit(p, files, source, by_version, None).status for p, files in pairs)

    assert len(fixes) > 600
    assert statuses(target, Standing.UNKNOWN) == {"already_fixed": len(fixes)}
    # Even where the version number says, wrongly, that there is nothing to do.
    for by_version in (Standing.FIXED, Standing.NOT_AFFECTED):
        assert set(statuses(debian, by_version)) == {"applies", "not_compiled"}


def test_a_fix_to_the_vdso_is_no_fault_of_the_target(debian):
    path = "arch/x86/entry/vdso/vclock_gettime.c"
    edit = before(path, "\treturn __cvdso_clock_gettime(", "\tif (!ts)\n\t\treturn -14;\n")
    assert (
        judge(analyze(patch_of(debian, [edit]), debian)).failure.reason_code == "unsupported_file"
    )
