"""The reader of DWARF, on what gcc writes and on damaged copies of it."""

import contextlib
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from livesmith_kernel.binary import dwarf, elf
from livesmith_kernel.prepare.units import compile_units
from livesmith_runtime.errors import Fault

SOURCE = """
enum { LOW = -200, MINUS = -1, HIGH = 200, HUGE = 1ULL << 63 >> 1 } level;
struct a { char name[300]; short grid[2][3]; int (*hook)(int); unsigned char rest[]; } *a;
"""


def built(folder, *flags, name="unit.c", source=SOURCE):
    (folder / name).write_text(source)
    subprocess.run(["gcc", "-c", *flags, name], cwd=folder, check=True)
    return (folder / name).with_suffix(".o")


@pytest.mark.parametrize("flags", ["-gdwarf-4", "-gdwarf-5", "-g -gz=zlib"])
def test_signs_and_bounds_are_read(tmp_path, flags):
    types = dwarf.types_in(built(tmp_path, *flags.split()).read_bytes())
    assert types.enumerators == {"LOW": -200, "MINUS": -1, "HIGH": 200, "HUGE": 2**62}
    assert list(map(str, types.layouts["struct a"].members)) == [
        "name (s8[300]) at byte 0",
        "grid (s16[2][3]) at byte 300",
        "hook (function *) at byte 312",
        "rest (u8[0]) at byte 320",
    ]


@pytest.mark.parametrize("bits", ["-m32", "-m64"])
@pytest.mark.parametrize("version", ["-gdwarf-2", "-gdwarf-4", "-gdwarf-5"])
def test_units_of_c_and_of_assembly_are_named(tmp_path, bits, version):
    one = built(tmp_path, bits, version)
    other = built(tmp_path, bits, version, name="entry.S", source="nop\n")
    machine = "elf_i386" if bits == "-m32" else "elf_x86_64"
    subprocess.run(["ld", "-m", machine, "-e0", one, other], cwd=tmp_path, check=True)
    assert compile_units(tmp_path / "a.out") == ["unit.c", "entry.S"]


def test_a_file_without_dwarf_has_no_units_and_one_that_is_not_elf_is_named(tmp_path):
    assert compile_units(built(tmp_path)) == []
    with pytest.raises(Fault, match=r"unit\.c cannot be read"):
        compile_units(tmp_path / "unit.c")


@pytest.fixture(scope="module")
def unit(tmp_path_factory):
    return built(tmp_path_factory.mktemp("dwarf"), "-g").read_bytes()


@given(st.data())
def test_damaged_dwarf_raises_only_value_error(unit, data):
    damaged, file = bytearray(unit), elf.ObjectFile(unit)
    _, start, end = file.extent(data.draw(st.sampled_from([".debug_info", ".debug_abbrev"])))
    changes = st.tuples(st.integers(start, end - 1), st.integers(0, 255))
    for place, byte in data.draw(st.lists(changes, max_size=4)):
        damaged[place] = byte
    with contextlib.suppress(ValueError):
        assert isinstance(dwarf.types_in(bytes(damaged)), dwarf.Types)
