"""Small C programs, compiled for this machine before and after an edit, as the audit's subject.

In their text, a line that starts with `-` is only in the original, and one with `+` only after.
"""

import subprocess
from types import SimpleNamespace

from livesmith_builder.audit.subject import Pair, Subject
from livesmith_kernel.apply import Application
from livesmith_kernel.binary.compiled import DUMP_FLAGS, Compiled
from livesmith_kernel.c.line_numbers import LineMap, line_map

PATH = "toy.c"
FLAGS = ["-O2", "-g", "-w", "-fno-pic", "-ffunction-sections", "-fdata-sections"]


def sides(marked):
    lines = marked.splitlines(keepends=True)
    return [
        "".join(line.lstrip(own) for line in lines if line[0] != other)
        for own, other in ("-+", "+-")
    ]


def subject_of(folder, old, new, others=None, keep_numbers=True):
    """`others` are further files of the kernel, by their paths, which are only read."""
    built, fix = [], Application([], {PATH: old}, {PATH: new})
    kept = line_map(fix) if keep_numbers else LineMap()
    for name, text, lines in (
        ("old", old, None),
        ("new", kept.with_directives(fix).after[PATH], kept),
    ):
        (folder / name).mkdir()
        (folder / name / PATH).write_text(text)
        command = ["gcc", "-c", *FLAGS, *DUMP_FLAGS.split(), PATH]
        subprocess.run(command, cwd=folder / name, check=True)
        built.append(Compiled(folder / name / "toy.o", lines))
    files = {PATH: old, **(others or {})}
    units = [SimpleNamespace(path=p, object=f"{p[:-1]}o", parents=["vmlinux"]) for p in files]
    pair = Pair(units[0], *built, built[1].file)
    pair.carried = {symbol.name: symbol for symbol in _changed(*built)}
    target = SimpleNamespace(units=units, config={}, compiled_files=set(files), read=files.get)
    return Subject(target, fix, [pair], b"")


def marked_subject(folder, marked, others=None):
    return subject_of(folder, *sides(marked), others)


def _changed(old, new):
    """What kpatch-build would take: the symbols whose own bytes or references differ."""
    before = {symbol.name: old.symbols.content(symbol) for symbol in old.symbols.all}
    return [s for s in new.symbols.all if before.get(s.name) != new.symbols.content(s)]
