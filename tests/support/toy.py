"""A tiny source tree in a target's layout, and patches against any target."""

import json
import struct

from livesmith_contracts.base import digest
from livesmith_contracts.inputs import TargetPin
from livesmith_kernel.c import includes
from livesmith_kernel.patch import unified_diff
from livesmith_kernel.prepare.units import units_of
from livesmith_kernel.target import UNITS, VMLINUX, Layout, Target, TargetInfo, targets_folder

TOY = "6.1.0-toy"
CORE = """\
#include <linux/gadget.h>
#include "local.h"

static int limit = 16;
static DEFINE_MUTEX(gadget_lock);

/* Both of these read a gadget. */
int gadget_read(struct gadget *g, int len)
{
	int err = 0;

	prepare(g);
	copy(g, len);
	finish(g);
	return err;
}
EXPORT_SYMBOL(gadget_read);

static int gadget_peek(struct gadget *g, int len)
{
	int err = 0;

	prepare(g);
	copy(g, len);
	finish(g);
	return err;
}

SYSCALL_DEFINE1(gadget_reset, int, id)
{
	reset(id);
	return 0;
}

static int __init gadget_setup(void)
{
	return make_table(0);
}
late_initcall(gadget_setup);

static int gadget_start(void)
{
	return start(0);
}
module_init(gadget_start);
"""
FILES = {
    "net/core.c": CORE,
    "net/local.h": "#define RETRIES 3\n",
    "net/Makefile": "obj-y += core.o\nhostprogs := mktable\n",
    "net/mktable.c": "int main(void)\n{\n\treturn 1;\n}\n",
    "net/opcodes.txt": "1\n",
    "arch/x86/vmlinux.lds.S": "#include <linux/sections.h>\n",
    "include/linux/sections.h": "#define ALIGNMENT 1\n",
    "net/driver.c": '#include <linux/gadget.h>\n#include "part.c"\n',
    "net/part.c": "static int part(void)\n{\n\treturn 1;\n}\n",
    "include/linux/gadget.h": "struct gadget {\n\tint id;\n\tint size;\n};\n\n"
    "enum mode {\n\tMODE_A,\n\tMODE_B,\n};\n",
    "include/linux/unused.h": "struct unused {\n\tint a;\n};\n",
    "lib/text.c": "int text_length(void)\n{\n\treturn 1;\n}\n",
    "arch/x86/entry.S": "\tnop\n\tret\n",
    "arch/x86/boot/main.c": "int boot(void)\n{\n\treturn 1;\n}\n",
    "arch/arm64/entry.S": "\tnop\n\tret\n",
    "sound/usb.c": "#include <linux/unused.h>\nint rates(void)\n{\n\treturn 1;\n}\n",
    "sound/Makefile": "obj-m += usb.o\n",
    "Documentation/gadget.rst": "Gadgets\n",
}
COMPILED = {
    "vmlinux": ["net/core.c", "lib/text.c", "/build/linux/arch/x86/entry.S"],
    "net/my-driver.ko": ["net/driver.c", "net/my-driver.mod.c"],
}


def make_toy_target(cache, release=TOY, files=FILES, compiled=COMPILED):
    layout = Layout(targets_folder(cache) / release)
    for path, text in files.items():
        (layout.tree / path).parent.mkdir(parents=True, exist_ok=True)
        (layout.tree / path).write_text(text)
    units = units_of(layout.tree, compiled)
    layout.units_file.write_bytes(UNITS.dump_json(units))
    layout.includes_file.write_text(json.dumps(includes.scan(layout.tree, [u.path for u in units])))
    layout.info_file.write_bytes(TargetInfo(pin=pin(release), banner="").to_json())
    for parent in {VMLINUX, *compiled}:
        binary = layout.vmlinux if parent == VMLINUX else layout.debug_modules / parent
        binary.parent.mkdir(parents=True, exist_ok=True)
        binary.write_bytes(_without_code([unit.path for unit in units if parent in unit.parents]))
    return Target(layout.folder)


def _without_code(sources):
    """An ELF file whose DWARF has these units, and nothing in them."""
    units = [struct.pack("<HBBIB", 5, 1, 8, 0, 1) + f"{source}\0".encode() for source in sources]
    names = b"\0.shstrtab\0.debug_abbrev\0.debug_info\0"
    sections = {
        b"\0": b"",
        b".shstrtab": names,
        b".debug_abbrev": bytes([1, 0x11, 0, 0x03, 0x08, 0, 0, 0]),  # a unit with a name
        b".debug_info": b"".join(struct.pack("<I", len(unit)) + unit for unit in units),
    }
    body = table = b""
    for name, data in sections.items():
        table += struct.pack("<IIQQQQ24x", names.index(name), 1, 0, 0, 64 + len(body), len(data))
        body += data
    header = struct.pack("<HHI16xQ4xH4xHHH", 2, 62, 1, 64 + len(body), 64, 64, len(sections), 1)
    return b"\x7fELF\2\1\1".ljust(16, b"\0") + header + body + table


def pin(release=TOY):
    fingerprint = digest(release.encode())
    return TargetPin(
        release=release, fingerprint=fingerprint, kind="source", build_id="00", compiler="gcc"
    )


def edit(target, path, old, new):
    """A patch that replaces the first `old` in a file of the target."""
    before = target.read(path)
    assert old in before
    return unified_diff(path, before, before.replace(old, new, 1))


def new_link(path, destination):
    return (
        f"diff --git a/{path} b/{path}\nnew file mode 120000\n--- /dev/null\n+++ b/{path}\n"
        f"@@ -0,0 +1 @@\n+{destination}\n\\ No newline at end of file\n"
    )
