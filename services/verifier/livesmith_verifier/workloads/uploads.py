"""The files that the guest needs to run a workload. Those in C are compiled here, and kept."""

import re
from pathlib import Path

from livesmith_contracts.base import digest
from livesmith_kernel.target import Target
from livesmith_runtime import confinement, files
from livesmith_runtime.settings import Settings
from livesmith_runtime.text import one_line
from livesmith_verifier import host_programs
from livesmith_verifier.workloads.library import FOLDER, Workload

_GUEST = FOLDER / "guest"
_PROGRAMS = FOLDER / "programs"
_ALWAYS = ("enter.c", "instance.sh", "mount_tools.sh", "prelude.sh")
_SELFTESTS = "tools/testing/selftests"


class Unusable(Exception):
    """This workload cannot be run on this target."""


def main_file(workload: Workload) -> str:
    return f"library/{workload.name}{'' if workload.is_c else '.sh'}"


def sources_digest(workload: Workload) -> str:
    """Of all that livesmith or the operator has written, and that the workload runs."""
    shared = [*(_GUEST / name for name in _ALWAYS), *_named_in(workload.source)]
    return digest(workload.source.encode() + b"".join(file.read_bytes() for file in shared))


def _named_in(source: str) -> list[Path]:
    """The shared programs, headers and scripts that it names, and those that they name in turn."""
    known = {file.stem: file for file in _PROGRAMS.glob("*.c")}
    known |= {file.name: file for file in _GUEST.iterdir() if file.name not in _ALWAYS}
    found: set[Path] = set()
    sources = [source]
    while sources:
        words = re.findall(r"[\w-]+(?:\.(?:h|sh)\b)?", sources.pop())
        new = {known[word] for word in words if word in known} - found
        found |= new
        sources += [file.read_text() for file in new]
    return sorted(found)


async def for_workload(workload: Workload, target: Target, settings: Settings) -> dict[str, bytes]:
    """By their paths in the guest's /livesmith."""
    uploads = {script.name: script.read_bytes() for script in _GUEST.glob("*.sh")}
    uploads["enter"] = await _compiled((_GUEST / "enter.c").read_bytes(), settings, "-static")
    main = workload.source.encode()
    uploads[main_file(workload)] = await _compiled(main, settings) if workload.is_c else main
    for file in _named_in(workload.source):
        if file.parent == _PROGRAMS:
            uploads[f"programs/{file.stem}"] = await _compiled(file.read_bytes(), settings)
    selftests = target.tree / _SELFTESTS
    for pattern in workload.selftests:
        if not (found := [file for file in sorted(selftests.glob(pattern)) if file.is_file()]):
            raise Unusable(f"The target's source has no {_SELFTESTS}/{pattern}.")
        for file in found:
            name, data = f"selftests/{file.relative_to(selftests)}", file.read_bytes()
            if file.suffix == ".c":
                folders = (f"-iquote{file.parent}", f"-iquote{selftests}")
                data = await _compiled(data, settings, "-w", *folders, target=target)
            uploads[name.removesuffix(".c")] = data
    return uploads


async def _compiled(
    source: bytes, settings: Settings, *flags: str, target: Target | None = None
) -> bytes:
    """Unless it is static, it runs on the C library of the tools' disk, which is this machine's."""
    named = _named_in(source.decode(errors="replace"))
    headers = {file.name: file.read_bytes() for file in named if file.suffix == ".h"}
    inputs = (
        flags,
        host_programs.stamp(host_programs.path_of("gcc")),
        target and target.pin.fingerprint,
    )
    kept = settings.cache / "verifier/programs" / digest(repr((inputs, headers, source)).encode())
    if kept.exists():
        return kept.read_bytes()
    with files.scratch(settings.cache / "verifier" / "jobs") as folder:
        for name, data in {"main.c": source, **headers}.items():
            (folder / name).write_bytes(data)
        read, keys = ((target.tree,), target.keys) if target else ((), ())
        done = await confinement.run(
            [
                "gcc",
                "-O1",
                "-s",
                "-pthread",
                "-fno-diagnostics-show-caret",
                *flags,
                "main.c",
                "-lm",
            ],
            confinement.View(read, (folder,), hidden=(*keys, *settings.key_files)),
            cwd=folder,
            timeout=300,
        )
        if done.return_code != 0:
            errors = re.findall(r"^.*(?:error|undefined).*$", done.text, re.MULTILINE)
            said = settings.scrub(one_line(" ".join(errors[:3]) or done.text, 600))
            raise Unusable(f"It does not compile: {said}")
        files.write_atomically(kept, (folder / "a.out").read_bytes())
    return kept.read_bytes()
