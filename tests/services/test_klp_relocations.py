"""The edits that make a module quicker to load, judged by a model of the kernel's loader."""

import io
import struct
from types import SimpleNamespace

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st

from livesmith_builder.kpatch import klp_relocations
from livesmith_kernel.binary.elf import ObjectFile

ALLOC, CODE, LIVEPATCH = 2, 6, 0x100042
VMLINUX = {"alone": [0x10], "single": [0x20], "twin": [0x30, 0x40]}
SYMBOLS = ["vmlinux.alone,0", "vmlinux.single,1", "vmlinux.twin,2", "dummy.alone,0"]
# What a table is for: its object, its section, and that section's flags.
PLACES = [
    ("vmlinux", ".text.one", CODE),
    ("vmlinux", ".text.two", CODE),
    ("vmlinux", ".text.unloaded", 0),
    ("vmlinux", "__jump_table", ALLOC),
    ("dummy", ".text.late", CODE),
]


def module_of(tables, symbols=SYMBOLS):
    """As create-klp-module lays it out. A table is a place, and the symbols that it refers to."""
    strings, entries = b"\0", bytes(24)
    for symbol in symbols:
        entries += struct.pack("<IBBHQQ", len(strings), 16, 0, 0xFF20, 0, 0)
        strings += f".klp.sym.{symbol}\0".encode()
    sections = [("", 0, 0, b"", 0, 0), (".shstrtab", 3, 0, None, 0, 0)]
    sections += [(".strtab", 3, 0, strings, 0, 0), (".symtab", 2, 0, entries, 2, 1)]
    for (home, name, flags), used in tables:
        table = b"".join(struct.pack("<QIIq", 8 * i, 1, n + 1, i) for i, n in enumerate(used))
        sections.append((name, 1, flags, bytes(8 * len(used)), 0, 0))
        sections.append((f".klp.rela.{home}.{name}", 4, LIVEPATCH, table, 3, len(sections) - 1))
    names = b"".join(f"{section[0]}\0".encode() for section in sections)
    body, headers, at = b"", b"", 0
    for name, kind, flags, content, link, info in sections:
        data = names if content is None else content
        place = (64 + len(body), len(data), link, info, 1, 24 * (kind in (2, 4)))
        headers += struct.pack("<IIQQQQIIQQ", at, kind, flags, 0, *place)
        body, at = body + data, at + len(name) + 1
    about = (1, 62, 1, 0, 0, 64 + len(body), 0, 64, 0, 0, 64, len(sections), 1)
    return b"\x7fELF\2\1\1" + bytes(9) + struct.pack("<HHIQQQIHHHHHH", *about) + body + headers


def load(module):
    """What apply_relocations() writes and, once dummy is there, livepatch; and the names sought."""
    elf = ELFFile(io.BytesIO(module))
    symbols, values, written, sought = elf.get_section_by_name(".symtab"), {}, {}, []
    tables = list(elf.iter_sections("SHT_RELA"))
    for table in sorted(tables, key=lambda table: table.name.startswith(".klp.rela.dummy")):
        section = elf.get_section(table["sh_info"])
        for entry in table.iter_relocations() if section["sh_flags"] & ALLOC else ():
            index = entry["r_info_sym"]
            if table["sh_flags"] == LIVEPATCH:
                sought.append((section.name, symbols.get_symbol(index).name))
                name, position = sought[-1][1].split(".")[-1].split(",")
                values[index] = VMLINUX[name][max(int(position), 1) - 1]
            assert (section.name, entry["r_offset"]) not in written
            written[section.name, entry["r_offset"]] = values.get(index, 0) + entry["r_addend"]
    return written, sought


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.sampled_from(PLACES), st.lists(st.integers(0, 3), min_size=1, max_size=5)),
        unique_by=lambda table: table[0],
    )
)
def test_the_same_code_is_loaded_and_each_symbol_of_the_code_is_sought_once(tables):
    stock = module_of(tables)
    ours = klp_relocations.resolved_once(klp_relocations.with_positions(stock, {b"twin"}))
    written, sought = load(ours)
    assert written == load(stock)[0]
    by_code = [name for section, name in sought if section in (".text.one", ".text.two")]
    assert len(by_code) == len(set(by_code))
    assert ObjectFile(ours).function_code() == ObjectFile(stock).function_code()


def test_only_a_name_that_vmlinux_has_once_gets_a_position():
    stock = module_of([], ["vmlinux.alone,0", "vmlinux.twin,0", "vmlinux.a.0,10", "dummy.alone,0"])
    names = ObjectFile(klp_relocations.with_positions(stock, {b"twin"})).symbol_names()
    assert [name.removeprefix(".klp.sym.") for name in names[1:]] == [
        *("vmlinux.alone,1", "vmlinux.twin,0", "vmlinux.a.0,10", "dummy.alone,0")
    ]


LOOP = "static int apply_relocations(void)\n{\n\tfor (i = 1; i < info->hdr->e_shnum; i++) {\n"
BOTH = LOOP + "\t\tklp_apply_section_relocs();\n\t\tapply_relocate_add();\n\t}\n}\n"
ORDINARY = LOOP + "\t\tapply_relocate_add();\n\t}\n}\n"
LATER = "void later(void)\n{\n\tklp_apply_section_relocs();\n\tapply_relocate_add();\n}\n"
WALKS = "kallsyms_on_each_symbol();\nsym->st_value = addr;\n"


@pytest.mark.parametrize(
    ("core", "loader", "edited"),
    [
        (WALKS, BOTH, True),
        (WALKS.replace("each_symbol", "each_match_symbol"), BOTH, False),
        (WALKS, ORDINARY + LATER, False),
        (None, None, False),
    ],
    ids=["6.1", "6.2 searches by halves", "5.7 resolves after the loader", "no source"],
)
def test_the_targets_source_decides(core, loader, edited):
    files = {"kernel/livepatch/core.c": core, "kernel/module/main.c": loader}
    assert klp_relocations.walks_kallsyms(SimpleNamespace(read=files.get)) is edited
