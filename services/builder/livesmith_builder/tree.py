"""Private kernel trees: real folders, in which every file is a link into the read-only target.

Making one takes seconds and resetting one far less, so they are pooled. Links to whole folders
would be cheaper still, but `#include "../x.h"` would then step out to the unpatched tree.

A build may do anything to its tree. Whatever it does shows in the change time of a folder, which
it cannot set back, so only those folders are looked into.
"""

import contextlib
import json
import os
import posixpath
import shutil
from collections.abc import AsyncIterator, Iterator, Mapping
from pathlib import Path

from livesmith_kernel.patch import to_bytes
from livesmith_kernel.x86_64.names import SRCARCH
from livesmith_runtime import activity, files, process

_ONLY = {"arch": (SRCARCH,), "tools": ("objtool", "bpf", "lib")}
_ROUNDING = 0.001


class PrivateTree:
    def __init__(self, folder: Path, source: Path, inodes: dict[str, int], since: float) -> None:
        self.folder = folder
        self._source = source
        # Of each folder, when the tree was last in order.
        self.inodes = inodes
        self._since = since

    def write(self, contents: Mapping[str, str | None]) -> None:
        """Put real files in place of these links, or remove them. GNU patch refuses a link."""
        for path, text in contents.items():
            file = self.folder / path
            file.unlink(missing_ok=True)
            if text is not None:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(to_bytes(text))

    async def drop_foreign_entries(self) -> None:
        """Before we read what a build has made: a link of its own would lead us to any file."""
        await process.in_thread(self._drop_foreign_entries, await self._touched())

    def _drop_foreign_entries(self, touched: list[str]) -> None:
        pending = list(filter(self._is_real, touched))
        for below in pending:
            originals = self._originals(below) if below in self.inodes else {}
            for entry in _entries(self.folder / below):
                if _is_folder(entry):
                    if (inner := posixpath.join(below, entry.name)) not in self.inodes:
                        pending.append(inner)
                elif not (entry.is_file(follow_symlinks=False) or _is_ours(entry, originals)):
                    Path(entry).unlink()

    async def reset(self) -> None:
        touched = await self._touched()
        await process.in_thread(self._reset, touched)

    def _reset(self, touched: list[str]) -> None:
        for below in touched:  # outermost first, so what the build has added is gone by its turn
            if self._is_real(below):
                self._restore(below)

    def _is_real(self, below: str) -> bool:
        """Whether it is a folder, and no link leads there."""
        folder = self.folder.resolve() / below
        return folder.is_dir() and folder.resolve() == folder

    def _restore(self, below: str) -> None:
        folder = self.folder / below
        folder.chmod(0o755)
        self.inodes[below] = folder.stat().st_ino
        missing = self._originals(below)
        for entry in _entries(folder):
            original = missing.get(entry.name)
            if original and (
                _is_folder(entry) if _is_folder(original) else _is_ours(entry, missing)
            ):
                del missing[entry.name]
            elif _is_folder(entry):
                shutil.rmtree(entry)
            else:
                Path(entry).unlink()
        for name, original in missing.items():
            if _is_folder(original):
                (folder / name).mkdir()
                self._restore(str(Path(below, name)))
            else:
                (folder / name).symlink_to(_link_to(original))

    def _originals(self, below: str) -> dict[str, os.DirEntry[str]]:
        return {e.name: e for e in _entries(self._source / below) if _is_needed(below, e.name)}

    async def _touched(self) -> list[str]:
        """Of the folders that belong in the tree. One that cannot be examined is among them."""
        listed = await process.run(
            ["sh", "-c", r"xargs -0 stat --printf '%i %.9Z %n\0' 2>/dev/null"],
            cwd=self.folder,
            stdin=os.fsencode("".join(f"./{below}\0" for below in self.inodes)),
            timeout=600,
            check=False,
        )
        rows = (row.split(" ", 2) for row in os.fsdecode(listed.output).split("\0")[:-1])
        old = {
            path[2:]: int(inode) for inode, changed, path in rows if float(changed) < self._since
        }
        return [below for below, inode in self.inodes.items() if old.get(below) != inode]


async def _inodes(tree: Path) -> dict[str, int]:
    """Of each folder, outermost first."""
    command = ["find", ".", "-type", "d", "-printf", r"%i %P\0"]
    listed = (await process.run(command, cwd=tree, timeout=600)).output
    rows = (row.split(" ", 1) for row in os.fsdecode(listed).split("\0")[:-1])
    return {below: int(inode) for inode, below in rows}


async def _copy_links(source: Path, tree: Path) -> None:
    """cp leaves links to the target's own links, and those would lead past a patched file."""
    command = ["find", ".", "-type", "l", "-printf", r"%P\0"]
    listed = (await process.run(command, cwd=source, timeout=600)).output
    for path in os.fsdecode(listed).split("\0")[:-1]:
        if (tree / path).is_symlink():
            (tree / path).unlink()
            (tree / path).symlink_to((source / path).readlink())


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return list(entries)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False)


def _is_ours(entry: os.DirEntry[str], originals: Mapping[str, os.DirEntry[str]]) -> bool:
    original = originals.get(entry.name)
    return bool(original and entry.is_symlink() and _readlink(entry) == _link_to(original))


def _link_to(original: os.DirEntry[str]) -> str:
    """The target's own links are copied as they are."""
    return _readlink(original) if original.is_symlink() else original.path


def _readlink(link: os.DirEntry[str]) -> str:
    return os.readlink(link)  # noqa: PTH115 - pathlib would take most of a reset's time


def _is_needed(below: str, name: str) -> bool:
    return name in _ONLY[below] if below in _ONLY else bool(below) or name != "Documentation"


def _needed(source: Path, folder: Path) -> Iterator[tuple[str, list[Path]]]:
    """What to link into which folder. A third of a kernel's files play no part in a build."""
    yield "", [e for e in source.iterdir() if e.name not in ("Documentation", *_ONLY)]
    for below, names in _ONLY.items():
        (folder / below).mkdir()
        if entries := [source / below / name for name in names if (source / below / name).exists()]:
            yield below, entries


async def _template(home: Path, source: Path) -> Path:
    """A tree that no build sees. The others have hard links to its links, which cannot be edited.

    Each link takes a block of the disk, and so a tree of its own would take 250 MB.
    """
    template, partial = home / "template", home / "template.partial"
    async with files.locked(home / "template.lock"):
        if not template.exists():
            activity.report("linking a tree to the target, for its first build")
            await process.run(["rm", "-rf", partial], timeout=600)
            partial.mkdir()
            link = ["cp", "-RPs", "--no-preserve=mode"]
            await process.together(
                *(
                    process.run([*link, *entries, partial / below], timeout=600)
                    for below, entries in _needed(source, partial)
                )
            )
            await _copy_links(source, partial)
            partial.rename(template)
    return template


@contextlib.asynccontextmanager
async def private_tree(pool: Path, source: Path) -> AsyncIterator[PrivateTree]:
    """The pools in one folder must all be of one source."""
    with files.slot(pool) as slot:
        # Only a tree that was handed back in order is trusted. Otherwise it is set aside by a
        # rename first, so that a dying compiler of its last holder can't write to the new one.
        folder, clean = slot / "tree", slot / "clean"
        if clean.exists():
            inodes = json.loads(clean.read_bytes())
            clean.unlink()
        else:
            await process.run(["rm", "-rf", slot / "spoiled"], timeout=600)
            with contextlib.suppress(FileNotFoundError):
                folder.rename(slot / "spoiled")
            template = await _template(pool.parent, source)
            await process.together(
                process.run(["rm", "-rf", slot / "spoiled"], timeout=600),
                process.run(["cp", "-RPl", template, folder], timeout=600),
            )
            inodes = await _inodes(folder)
        # By the file system's own clock.
        (slot / "taken").touch()
        tree = PrivateTree(folder, source, inodes, (slot / "taken").stat().st_ctime - _ROUNDING)
        is_done = False
        try:
            yield tree
            is_done = True
        finally:
            if is_done or activity.stopped_at_rest():
                await tree.reset()
                files.write_atomically(clean, json.dumps(tree.inodes).encode())
