"""The section table, against pyelftools."""

import contextlib
import io
import subprocess

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given
from hypothesis import strategies as st

from livesmith_kernel.binary import elf


def assembled(folder, sections, bits="--64"):
    source = "".join(f'.section .text.f{n}, "ax"; call g\n' for n in range(sections))
    subprocess.run(["as", bits, "-o", folder / "unit.o"], input=f"{source}.bss; .quad 0\n".encode())
    return (folder / "unit.o").read_bytes()


@pytest.fixture(scope="module")
def unit(tmp_path_factory):
    return assembled(tmp_path_factory.mktemp("elf"), 3)


@pytest.mark.parametrize("bits", ["--32", "--64"])
def test_sections_are_read_as_pyelftools_reads_them(tmp_path, bits):
    unit = assembled(tmp_path, 3, bits)
    fields = ("sh_flags", "sh_addr", "sh_offset", "sh_size", "sh_link", "sh_info")
    theirs = ELFFile(io.BytesIO(unit)).iter_sections()
    assert [(s.name, *s[3:9]) for s in elf.ObjectFile(unit).sections] == [
        (s.name, *(s[field] for field in fields)) for s in theirs
    ]


def test_a_table_may_be_longer_than_the_header_can_say(tmp_path):
    names = {section.name for section in elf.ObjectFile(assembled(tmp_path, 33_000)).sections}
    assert {".rela.text.f32999", ".symtab"} <= names


@given(st.data())
def test_a_damaged_file_raises_only_elf_error(unit, data):
    damaged = bytearray(unit[: data.draw(st.just(len(unit)) | st.integers(1, len(unit)))])
    places = st.integers(0, min(63, len(damaged) - 1)) | st.integers(0, len(damaged) - 1)
    for place, byte in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=4)):
        damaged[place] = byte
    with contextlib.suppress(elf.ElfError):
        assert len(elf.ObjectFile(bytes(damaged)).sections) * 64 <= len(damaged)
