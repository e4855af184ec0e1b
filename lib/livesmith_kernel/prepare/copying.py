"""Copies a kernel tree, and later brings the copy up to date without losing its objects."""

import json
import os
import re
import shutil
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

from livesmith_runtime import files, process

_BUILT = re.compile(r"include/(generated|config)/|.*\.(o|cmd)$")


def source_files(tree: Path) -> Iterator[Path]:
    for folder, subfolders, names in files.walk(tree):
        subfolders[:] = sorted(name for name in subfolders if name != ".git")
        yield from (Path(folder, name) for name in sorted(names) if name != ".git")


def content(file: Path) -> bytes:
    return bytes(file.readlink()) if file.is_symlink() else file.read_bytes()


async def copy(
    tree: Path, destination: Path, listing: Path, clean: Callable[[], Awaitable[None]]
) -> None:
    """`clean` is run if what a build left in the tree came along. `listing` is ours to keep."""
    now = await process.in_thread(_stamps, tree)
    if listing.exists():
        before = json.loads(listing.read_bytes())
        copied = await process.in_thread(_refresh, tree, destination, before, now)
    else:
        shutil.rmtree(destination, ignore_errors=True)
        destination.mkdir(parents=True)
        entries = [entry for entry in tree.resolve().iterdir() if entry.name != ".git"]
        command = ["cp", "-RPf", "--preserve=timestamps", "--reflink=auto"]
        await process.run([*command, *entries, destination], timeout=3600)
        await process.run(["chmod", "-R", "u+w", destination], timeout=600)
        copied = list(now)
    if any(map(_BUILT.match, copied)):
        await clean()
    files.write_atomically(listing, json.dumps(now).encode())


def _stamps(tree: Path) -> dict[str, list[int]]:
    found = ((str(file.relative_to(tree)), file.lstat()) for file in source_files(tree))
    return {name: [stat.st_ino, stat.st_size, stat.st_ctime_ns] for name, stat in found}


def _refresh(
    tree: Path, destination: Path, before: dict[str, list[int]], now: dict[str, list[int]]
) -> list[str]:
    """What differs gets today's date, whatever its own, so that make compiles it again."""
    for name in before.keys() - now.keys():
        (destination / name).unlink(missing_ok=True)
    changed = [name for name in now if now[name] != before.get(name)]
    for name in changed:
        ours = destination / name
        if not os.path.lexists(ours) or content(ours) != content(tree / name):
            ours.parent.mkdir(parents=True, exist_ok=True)
            ours.unlink(missing_ok=True)
            shutil.copy(tree / name, ours, follow_symlinks=False)
    return changed
