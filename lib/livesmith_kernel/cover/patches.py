"""Reads the patches that `--cover` names."""

from collections.abc import Iterable
from pathlib import Path

from livesmith_kernel import patch
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import read_limited

CASE_PATCH = "original.patch"


def files_in(path: Path) -> list[Path]:
    """Of a case's folder, only its original.patch: the rest may be answers."""
    if not path.is_dir():
        return [path]
    if (path / CASE_PATCH).is_file():
        return [path / CASE_PATCH]
    found = sorted([*path.glob("*.patch"), *path.glob("*.diff"), *path.glob(f"*/{CASE_PATCH}")])
    if not found:
        raise InputError(
            f"{path} holds no patch.",
            hint=f"Give patches, a folder of them, or a folder of cases that have {CASE_PATCH}.",
        )
    return found


def read(paths: Iterable[Path]) -> list[list[patch.FilePatch]]:
    patches = []
    for file in sorted({file for path in paths for file in files_in(path)}):
        try:
            data = read_limited(file, patch.MAX_PATCH_BYTES, "patch")
            patches.append(patch.parse(patch.read_saved(data)))
        except patch.PatchError as error:
            raise InputError(
                f"{file} cannot be read as a patch: {error}.", hint="Mend it, or leave it out."
            ) from None
    return patches
