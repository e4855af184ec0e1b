"""For tests of the audit: kpatch-build runs once on a patch, and later builds get its output back.

All else in a build runs every time, the audit included. A recording lies in the builder's cache
for the target and the tools' versions, and holds only for the code that made it.
"""

import contextlib
import pickle
import zlib
from functools import cache
from pathlib import Path
from unittest import mock

import livesmith_builder
import livesmith_kernel
from livesmith_builder.cache import folder_for
from livesmith_builder.kpatch import kpatch_build
from livesmith_contracts.base import digest
from livesmith_runtime import files

_really_run = kpatch_build.run


def recorded_builds():
    return mock.patch.object(kpatch_build, "run", _run_or_replay)


async def _run_or_replay(space, units, patch, name):
    inputs = repr(([unit.object for unit in units], patch, name)).encode()
    entry = folder_for(space.memo / "recorded-for-tests", _code()) / digest(inputs)
    if recording := _read(entry):
        run, log, made = recording
        _put_back(space, made)
        space.note(log)
        return run
    since = len(space.log)
    run = await _really_run(space, units, patch, name)
    if run.module is not None or run.nothing_extracted:  # any other end may be the machine's fault
        recording = run, space.log[since:], _made(space, units)
        files.write_atomically(entry, zlib.compress(pickle.dumps(recording), 1))
    return run


@cache
def _code():
    """All that may decide how an object is compiled or a module linked. The audit does not."""
    builder, kernel = (Path(it.__file__).parent for it in (livesmith_builder, livesmith_kernel))
    found = sorted({*builder.rglob("*"), *kernel.rglob("*")} - {*builder.glob("audit/**/*")})
    sources = [Path(__file__), *(file for file in found if file.suffix in (".py", ".sh", ".c"))]
    return digest(b"".join(file.read_bytes() for file in sources))


def _read(entry):
    with contextlib.suppress(FileNotFoundError, zlib.error):
        return pickle.loads(zlib.decompress(entry.read_bytes()))
    return None


def _roots(space):
    return space.pristine.folder, space.patched.folder, space.folder / "kpatch/tmp"


def _made(space, units):
    """For each root, the content of its files by their paths."""
    beside_objects = {str(Path(unit.object).with_name("*")) for unit in units}
    wanted = beside_objects, beside_objects, ("changed_objs", "output/**/*")
    return [
        {
            file.relative_to(root): file.read_bytes()
            for pattern in patterns
            for file in root.glob(pattern)
            if file.is_file() and not file.is_symlink()
        }
        for root, patterns in zip(_roots(space), wanted, strict=True)
    ]


def _put_back(space, made):
    for root, contents in zip(_roots(space), made, strict=True):
        for path, content in contents.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).unlink(missing_ok=True)  # it may be a link into the target
            (root / path).write_bytes(content)
