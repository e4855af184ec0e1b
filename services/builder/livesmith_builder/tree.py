"""Private kernel trees: real folders, in which every file is a link into the read-only target.

Making one takes seconds and resetting one far less, so they are pooled. Links to whole folders
would be cheaper still, but `#include "../x.h"` would then step out to the unpatched tree.
"""

import contextlib
import os
from collections.abc import AsyncIterator, Iterator, Mapping
from pathlib import Path

from livesmith_kernel.patch import to_bytes
from livesmith_runtime import files, process

_ONLY = {"arch": ("x86",), "tools": ("objtool", "bpf", "lib")}


class PrivateTree:
    def __init__(self, folder: Path, source: Path) -> None:
        self.folder = folder
        self._source = source
        self._written: set[str] = set()

    def write(self, contents: Mapping[str, str | None]) -> None:
        """Put real files in place of these links, or remove them. GNU patch refuses a link."""
        for path, text in contents.items():
            self._written.add(path)
            file = self.folder / path
            file.unlink(missing_ok=True)
            if text is not None:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(to_bytes(text))

    async def reset(self) -> None:
        removed = await process.run(
            ["find", ".", "-type", "f", "-print0", "-delete"], cwd=self.folder, timeout=600
        )
        for path in self._written.union(map(os.fsdecode, removed.output.split(b"\0")[:-1])):
            link, original = self.folder / path, self._source / path
            if original.is_file() and not link.is_symlink():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(original)


def _needed(source: Path, folder: Path) -> Iterator[tuple[str, list[Path]]]:
    """What to link into which folder. A third of a kernel's files play no part in an x86 build."""
    yield "", [e for e in source.iterdir() if e.name not in ("Documentation", *_ONLY)]
    for below, names in _ONLY.items():
        (folder / below).mkdir()
        if entries := [source / below / name for name in names if (source / below / name).exists()]:
            yield below, entries


@contextlib.asynccontextmanager
async def private_tree(pool: Path, source: Path) -> AsyncIterator[PrivateTree]:
    with files.slot(pool) as slot:
        # Only a tree that was handed back in order is trusted. Otherwise it is set aside by a
        # rename first, so that a dying compiler of its last holder can't write to the new one.
        folder, clean = slot / "tree", slot / "clean"
        if clean.exists():
            clean.unlink()
        else:
            await process.run(["rm", "-rf", slot / "spoiled"], timeout=600)
            with contextlib.suppress(FileNotFoundError):
                folder.rename(slot / "spoiled")
            folder.mkdir()
            link = ["cp", "-RPs", "--no-preserve=mode"]
            await process.together(
                process.run(["rm", "-rf", slot / "spoiled"], timeout=600),
                *(
                    process.run([*link, *entries, folder / below], timeout=600)
                    for below, entries in _needed(source, folder)
                ),
            )
        tree = PrivateTree(folder, source)
        yield tree
        await tree.reset()
        clean.touch()
