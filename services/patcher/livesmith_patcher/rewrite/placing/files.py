"""The other files of the target in which a hunk's code may be."""

import posixpath
import re
from functools import lru_cache
from pathlib import Path

from livesmith_kernel.changes import C_SUFFIXES
from livesmith_kernel.patch import Hunk
from livesmith_kernel.target import Target
from livesmith_patcher.locate import telling
from livesmith_patcher.rewrite.placing.script import Script
from livesmith_patcher.rewrite.task import Refused
from livesmith_runtime.files import walk

MAX_CANDIDATES = 20


def candidates(path: str, hunks: list[Hunk], scripts: list[Script], target: Target) -> list[str]:
    """Namesakes, neighbours and compiled files that define its functions and have its lines."""
    folder, name = posixpath.split(path)
    while folder and not (target.tree / folder).is_dir():
        folder = posixpath.dirname(folder)
    suffix = posixpath.splitext(name)[1]
    files = {
        file
        for file in _files(target)
        if file.endswith(f"/{name}")
        or (posixpath.dirname(file) == folder and file.endswith(suffix))
    }
    owners = {row.owner for script in scripts for row in script.old if row.owner}
    if owners and path.endswith(C_SUFFIXES):
        files |= {file for file in target.compiled_files if file.endswith(suffix)}
    defines = re.compile(rf"^(?:\w.*)?\b(?:{'|'.join(map(re.escape, map(str, owners)))})\b", re.M)
    wanted = {line for hunk in hunks for line in telling(hunk.old)}
    found = []
    for file in sorted(files - {path}):
        text = target.read(file) or ""
        if owners and not (any(str(owner) in text for owner in owners) and defines.search(text)):
            continue
        if 2 * len(wanted & set(telling(text.split("\n")))) >= len(wanted) > 0:
            found.append(file)
    if len(found) > MAX_CANDIDATES:
        raise Refused(f"{len(found)} other files have lines like its own")
    return found


@lru_cache(maxsize=2)
def _files(target: Target) -> list[str]:
    return [
        f"{Path(folder).relative_to(target.tree)}/{name}".removeprefix("./")
        for folder, _, names in walk(target.tree)
        for name in names
    ]
