"""The options that make clang read a unit as Kbuild has gcc read it."""

import json
import posixpath
import re
from functools import lru_cache

from livesmith_kernel.c.includes import FORCED, STANDARD
from livesmith_kernel.target import VMLINUX, Target, Unit
from livesmith_kernel.x86_64.names import CLANG_TARGET

_FIXED = (
    *("-target", CLANG_TARGET, "-std=gnu11", "-nostdinc", "-O2", "-w", "-fshort-wchar"),
    *("-ferror-limit=0", "-fno-spell-checking", "-D__KERNEL__", "-D__KBUILD_MODNAME=kmod_unit"),
    *(f'-DKBUILD_{name}="unit"' for name in ("MODNAME", "BASENAME", "MODFILE")),
)
# These are errors to clang and warnings to gcc, and leave the syntax tree whole.
_LENIENT = ("-Wno-implicit-int", "-Wno-incompatible-function-pointer-types")
_RECORDED = re.compile(r"(?<!\S)(?:-D\w+(?:=\w+)?|-funsigned-char|-fms-extensions)(?!\S)")
_OWN = re.compile(r"(?<!\S)-([ID]) ?([\w./=-]+)(?!\S)")


@lru_cache(maxsize=256)
def flags(target: Target, unit: Unit) -> tuple[str, ...]:
    recorded = json.loads(target.kbuild_file.read_bytes()) if target.kbuild_file.exists() else {}
    common = " ".join(recorded.get(name, "") for name in ("KBUILD_CPPFLAGS", "KBUILD_CFLAGS"))
    # Folders that a Makefile names in ways which are not followed here.
    headers = (path for path in target.included_by([unit.path]) if not path.startswith(STANDARD))
    near = {folder for path in headers for folder in _folders(path)}
    return (
        *_FIXED,
        *_LENIENT,
        *_RECORDED.findall(common),
        *["-DMODULE"] * (VMLINUX not in unit.parents),
        *(f"-I{folder}" for folder in STANDARD),
        *(word for path in FORCED if target.read(path) for word in ("-include", path)),
        *_from_makefiles(target, unit),
        *(f"-I{folder}" for folder in (*_folders(unit.path), *sorted(near))),
    )


def _folders(path: str) -> list[str]:
    """Those above a file, innermost first."""
    parts = path.split("/")
    return ["/".join(parts[:end]) for end in range(len(parts) - 1, 0, -1)]


def _from_makefiles(target: Target, unit: Unit) -> list[str]:
    found = []
    for depth, folder in enumerate(_folders(unit.path)):
        text = target.read(f"{folder}/Kbuild") or target.read(f"{folder}/Makefile") or ""
        text = re.sub(r"\$\((src|obj)\)", folder, text.replace("\\\n", " "))
        text = re.sub(r"\$\((CONFIG_\w+)\)", lambda name: _option(target, name[1]), text)
        own = re.escape(posixpath.relpath(unit.object, folder))
        variable = rf"(?:(?:subdir-){'' if depth else '?'}ccflags-y|CFLAGS_{own})"
        for value in re.findall(rf"^{variable}\s*[:+]?=(.*)", text, re.MULTILINE):
            found += [
                "-" + "".join(pair) for pair in _OWN.findall(value.replace("$(srctree)", "."))
            ]
    return found


def _option(target: Target, name: str) -> str:
    return target.config.get(name, "") if (target.tree / ".config").exists() else ""
