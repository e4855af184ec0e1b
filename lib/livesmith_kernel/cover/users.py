"""The units that might use what a patch changes in a header, or in an included .c file."""

import posixpath
import re
from pathlib import Path

from livesmith_kernel.apply import function_in
from livesmith_kernel.cover.makefiles import nearness
from livesmith_kernel.patch import FilePatch, label_at
from livesmith_kernel.x86_64.names import ARCH_FOLDER
from livesmith_runtime import process

_FOLDERS = (
    f"{ARCH_FOLDER} block crypto drivers fs init io_uring ipc kernel lib mm net security sound virt"
)


async def candidates(tree: Path, patch: FilePatch) -> list[str]:
    """Best first: those that name what changed, else those that include the file; nearest first."""
    path = patch.path
    spelled = re.sub(rf"^({ARCH_FOLDER}/)?include/(uapi/)?", "", path)
    public = spelled != path
    name = re.escape(spelled if public else posixpath.basename(path))
    folders = _FOLDERS.split()
    if not public:  # a private header serves its own subsystem
        folders = [posixpath.dirname(path), "/".join(path.split("/")[:-1][:2])]
    patterns = [rf'#\s*include\s*["<](.*/)?{name}[">]']
    if public and (names := _changed_names(patch)):
        patterns.insert(0, rf"\b({'|'.join(names)})\b")
    stem = Path(path).stem
    for pattern in patterns:
        done = await process.run(
            ["grep", "-rlsE", "--include=*.c", "-e", pattern, "--", *folders],
            cwd=tree,
            timeout=600,
            check=False,
        )
        if found := set(done.text.split()) - {path}:
            return sorted(
                found,
                key=lambda unit: (
                    Path(unit).stem != stem,
                    -nearness(unit, path),
                    unit.startswith(("drivers/", "sound/")),
                    unit,
                ),
            )
    return []


def _changed_names(patch: FilePatch) -> list[str]:
    names = set()
    for hunk in patch.hunks:
        label = label_at(hunk.old, hunk.leading + 1) or hunk.label
        names.add(function_in(label) or "".join(re.findall(r"^(?:struct|union) (\w+) \{", label)))
        removed = "".join(line for line in hunk.old if line not in hunk.new)
        names.update(re.findall(r"(?m)^#\s*define\s+(\w+)", removed))
    return sorted(names - {""})
