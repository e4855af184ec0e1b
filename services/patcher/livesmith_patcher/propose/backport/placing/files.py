"""The other files of the target in which a hunk's code may be."""

import posixpath
import re
from functools import lru_cache

from livesmith_kernel.c.changes import C_SUFFIXES
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.patch import Hunk
from livesmith_kernel.target import Target
from livesmith_kernel.word_index import may_contain
from livesmith_patcher.locate import telling
from livesmith_patcher.propose.backport.placing.script import Script
from livesmith_runtime.files import walk

MAX_CANDIDATES = 20


def candidates(path: str, hunks: list[Hunk], scripts: list[Script], target: Target) -> list[str]:
    """Namesakes, neighbours and compiled files that define its functions and have its lines."""
    folder, name = posixpath.split(path)
    while folder and not (target.tree / folder).is_dir():
        folder = posixpath.dirname(folder)
    suffix = posixpath.splitext(name)[1]
    listed = _files(target)
    files = {f"{above}/{name}" for above, names in listed.items() if above and name in names}
    files |= {posixpath.join(folder, n) for n in listed.get(folder, ()) if n.endswith(suffix)}
    owners = {row.owner for script in scripts for row in script.old if row.owner}
    if owners and path.endswith(C_SUFFIXES):
        naming = (file for owner in owners for file in may_contain(target, str(owner)))
        files |= {file for file in naming if file.endswith(suffix)}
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
def _files(target: Target) -> dict[str, frozenset[str]]:
    """The names in each folder of the tree."""
    above = len(f"{target.tree}/")
    return {folder[above:]: frozenset(names) for folder, _, names in walk(target.tree)}
