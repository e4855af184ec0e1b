"""Runs Kbuild's own rules for single objects, without the top-level Makefile's slow start.

That Makefile probes the compiler and checks the configuration on every run, only to export the
same variables to scripts/Makefile.build each time. We record them once for a target.
"""

import json
import re
import shlex
from pathlib import Path

from livesmith_kernel.target import Target
from livesmith_kernel.toolchain import HOST, Toolchain
from livesmith_kernel.x86_64 import objtool
from livesmith_kernel.x86_64.names import BFD_TARGET
from livesmith_runtime import process

_TREE = "@TREE@"
_NOT_KBUILDS = re.compile(r"MAKE(FLAGS|LEVEL|OVERRIDES|_TERM\w+)|MFLAGS|PWD|OLDPWD|SHLVL|_")
# Left to guess the format, nm loads every linker plugin, and with LLVM's takes ten times as long.
NM = f"nm --target={BFD_TARGET}"
# Keeps this machine and this day out of whatever Kbuild generates.
FIXED_IDENTITY = {
    "KBUILD_BUILD_USER": "livesmith",
    "KBUILD_BUILD_HOST": "livesmith",
    "KBUILD_BUILD_VERSION": "1",
    "KBUILD_BUILD_TIMESTAMP": "Thu Jan  1 00:00:00 UTC 1970",
}


async def record_environment(tree: Path, release: str, toolchain: Toolchain = HOST) -> bytes:
    goal = "livesmith-environment"
    done = await toolchain.run(
        ["make", "-s", "--no-print-directory", f"KERNELRELEASE={release}", goal]
        + [f"--eval={goal}: ; @printf '\\0'; env -0"],
        cwd=tree,
        env=FIXED_IDENTITY,
        timeout=300,
    )
    given = process.base_environment()
    variables = {
        name: value.replace(str(tree.resolve()), _TREE)
        for name, _, value in (entry.partition("=") for entry in done.text.split("\0")[1:])
        if re.fullmatch(r"[A-Za-z_]\w*", name)
        and name not in given
        and not _NOT_KBUILDS.fullmatch(name)
    }
    # -s must not carry over: a build's log should say what was compiled.
    variables |= {"quiet": "quiet_", "KBUILD_MODULES": "1"}
    return json.dumps(variables, indent=1, sort_keys=True).encode()


def launcher(target: Target) -> str:
    """A shell script that takes make's arguments and builds those goals in the current tree."""
    exports = [
        f"export {name}=" + '"$PWD"'.join(map(shlex.quote, value.split(_TREE)))
        for name, value in json.loads(target.kbuild_file.read_bytes()).items()
    ]
    variables = "".join(f"{shlex.quote(each)} " for each in objtool.make_variables(target.config))
    return "\n".join(
        [
            "#!/bin/sh",
            *exports,
            'KBUILD_CFLAGS="$KBUILD_CFLAGS $KCFLAGS -ffile-prefix-map=$PWD=."',
            'KBUILD_AFLAGS="$KBUILD_AFLAGS $KAFLAGS -ffile-prefix-map=$PWD=."',
            "exec make -rR --no-print-directory -f ./scripts/Makefile.build obj=. "
            f'need-builtin=1 need-modorder=1 {variables}"$@"\n',
        ]
    )


def command_file(tree: Path, built: str) -> str:
    """What Kbuild noted about an object: its command, its dependencies, its symbols' CRCs."""
    path = tree / built
    return path.with_name(f".{path.name}.cmd").read_text(errors="replace")
