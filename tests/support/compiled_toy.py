"""A target of a few functions, with a configuration, and a vmlinux and a module that gcc built."""

import json
import shutil
import subprocess

import pytest

from livesmith_kernel.c import includes
from livesmith_kernel.prepare.units import units_of
from livesmith_kernel.target import UNITS, Layout, Target, TargetInfo, targets_folder
from tests.support.toy import pin

RELEASE = "6.1.8-built"
MAIN = """\
#include <linux/shared.h>

#define LIMIT 16
#define fail(x) report(x, __LINE__)

static int clamp_len(int len)
{
	return len > LIMIT ? sink(len) : len;
}

int first(int len)
{
	return clamp_len(len) + 1;
}

int second(int len)
{
	return clamp_len(len) + shared(len);
}

__attribute__((no_instrument_function)) int untraced(int len)
{
	return sink(len) + 2;
}

static int at_boot(int len)
{
	return sink(len) + 3;
}

__attribute__((section(".init.text"))) int start(int len)
{
	return at_boot(len) + 4;
}

int complain(int len)
{
	return fail(len) + 5;
}

#ifdef CONFIG_OFF
struct dormant {
	int size;
};

int switched_off(int len)
{
	return sink(len) + 6;
}
#endif

#ifdef CONFIG_FORCED
int forced(int len)
{
	return sink(len) + 7;
}
#endif
"""
FILES = {
    ".config": "CONFIG_ON=y\n# CONFIG_OFF is not set\n",
    "net/Makefile": "ccflags-y += -DCONFIG_FORCED\n",
    "net/main.c": MAIN,
    "net/module.c": "#include <linux/shared.h>\nint serve(int n)\n{\n\treturn shared(n) * 3;\n}\n",
    "include/linux/shared.h": "int sink(int);\nint report(int, int);\n\n"
    "static inline int shared(int len)\n{\n\treturn sink(len) + 8;\n}\n",
    "drivers/radio/tuner.c": "int tune(int band)\n{\n\treturn band + 9;\n}\n",
    "net/moved.c": "int other(void)\n{\n\treturn 10;\n}\n",
}
_SCRIPT = """SECTIONS { . = 0x1000; .text : { *(.text*) } .init.text : { *(.init.text) }
.init.data : { __start_mcount_loc = .; *(__mcount_loc) __stop_mcount_loc = .; } }
sink = 1; report = 1; __fentry__ = 1;
"""


def make_compiled_toy(cache, *flags):
    if not shutil.which("gcc"):
        pytest.skip("gcc is missing")
    layout = Layout(targets_folder(cache) / RELEASE)
    for path, text in (FILES | {"link.lds": _SCRIPT}).items():
        (layout.tree / path).parent.mkdir(parents=True, exist_ok=True)
        (layout.tree / path).write_text(text)
    (layout.debug_modules / "net").mkdir(parents=True)
    gcc = [
        "gcc",
        "-O2",
        "-g",
        "-pg",
        "-mfentry",
        "-mrecord-mcount",
        "-fno-PIE",
        "-Iinclude",
        *flags,
    ]
    for command in (
        [*gcc, "-DCONFIG_FORCED", "-c", "net/main.c", "-o", "main.o"],
        [*gcc, "-c", "net/module.c", "-o", "module.o"],
        ["ld", "-r", "module.o", "-o", layout.debug_modules / "net/my-module.ko"],
        ["ld", "-T", "link.lds", "main.o", "-o", layout.vmlinux],
    ):
        subprocess.run(command, cwd=layout.tree, check=True, capture_output=True)
    units = units_of(layout.tree, {"vmlinux": ["net/main.c"], "net/my-module.ko": ["net/module.c"]})
    layout.units_file.write_bytes(UNITS.dump_json(units))
    layout.includes_file.write_text(json.dumps(includes.scan(layout.tree, [u.path for u in units])))
    layout.info_file.write_bytes(TargetInfo(pin=pin(RELEASE), banner="").to_json())
    return Target(layout.folder)


def split_and_join(module):
    """What `find-debuginfo -r` does to a module for its RPM, and `target prepare` does after it."""
    if not shutil.which("eu-strip"):
        pytest.skip("elfutils is missing")
    stripped, debug = module.with_suffix(".stripped"), module.with_suffix(".debug")
    module.rename(stripped)
    subprocess.run(["eu-strip", "--reloc-debug-sections", "-f", debug, stripped], check=True)
    subprocess.run(["eu-unstrip", "--output", module, stripped, debug], check=True)
