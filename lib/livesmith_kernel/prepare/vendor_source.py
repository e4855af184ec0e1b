"""Brings a vendor's source to what its kernel was built from, and checks that by the headers."""

import re
import shutil
from pathlib import Path

from livesmith_kernel.prepare import archives
from livesmith_runtime import process
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import one_line

_SERIES_HINT = "Give the .debian.tar.xz file of this very build."


def differing_header(headers: Path, tree: Path) -> Path | None:
    """A headers package has them as they were compiled."""
    for folder in ("include", "arch/x86/include"):
        for theirs in sorted((headers / folder).rglob("*.h")):
            path = theirs.relative_to(headers)
            if "generated" in path.parts or path.parts[1] == "config":
                continue
            if not (tree / path).is_file() or (tree / path).read_bytes() != theirs.read_bytes():
                return path
    return None


async def apply_featureset(packaging: Path, featureset: str, scratch: Path, tree: Path) -> None:
    """Apply the quilt series debian/patches-FEATURESET of a source package's .debian.tar.xz."""
    await process.in_thread(shutil.rmtree, scratch, ignore_errors=True)
    title = one_line(packaging.name, 120)
    await archives.extract(archives.DECOMPRESSORS[".xz"], packaging, scratch, title=title)
    folder = scratch / f"debian/patches-{featureset}"
    if not (folder / "series").is_file():
        raise InputError(f"{title} has no patches for {featureset}.", hint=_SERIES_HINT)
    series = (folder / "series").read_text(errors="replace")
    for name in re.findall(r"^[ \t]*([^\s#]+)", series, re.MULTILINE):
        patch = (folder / name).resolve()
        if not (patch.is_relative_to(folder.resolve()) and patch.is_file()):
            raise InputError(f"{title} lacks {one_line(name, 120)}.", hint=_SERIES_HINT)
        command = ["patch", "-p1", "-F0", "--force", "--no-backup-if-mismatch", "-i", str(patch)]
        if (done := await process.run(command, cwd=tree, timeout=600, check=False)).return_code:
            raise InputError(
                f"{one_line(name, 120)} of {title} does not apply: {one_line(done.text)}",
                hint=_SERIES_HINT,
            )
