"""The audit's comparison of functions that share a section, on objects that gcc builds."""

import shutil
import subprocess
from types import SimpleNamespace

import pytest

from livesmith_builder.audit.shared_sections import only_moved
from livesmith_kernel.binary.compiled import Compiled

SHARED = '__attribute__((section(".sched.text"), noipa)) static int'
UP, DOWN = f"{SHARED} up(int n) {{ return n + 1; }}", f"{SHARED} down(int n) {{ return n - 1; }}"


def compiled(folder, name, helpers, body):
    (folder / f"{name}.c").write_text(f"{helpers}\n{SHARED} user(int n) {{ return {body}; }}\n")
    command = ["gcc", "-O1", "-fno-toplevel-reorder", "-c", f"{name}.c"]
    subprocess.run(command, cwd=folder, check=True)
    return Compiled(folder / f"{name}.o")


@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is missing")
def test_a_function_has_only_moved_if_it_calls_the_same_neighbours(tmp_path):
    old = compiled(tmp_path, "old", UP + DOWN, "up(n) + 2")
    for body, expected in {"up(n) + 2": True, "down(n) + 2": False, "up(n) + 3": False}.items():
        new = compiled(
            tmp_path, "new", DOWN + UP + UP.replace("up", "spacer") * (not expected), body
        )
        before, after = (side.symbols.by_name["user"] for side in (old, new))
        assert old.symbols.content(before) != new.symbols.content(after)
        assert only_moved(SimpleNamespace(old=old, new=new), before, after) == expected
