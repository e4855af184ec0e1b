"""What the host's programs say of themselves, asked once for each installed copy."""

from pathlib import Path

from livesmith_runtime import process
from livesmith_runtime.text import one_line

_answers: dict[tuple[str, ...], str] = {}


def path_of(program: str) -> Path:
    if not (found := process.which(program)):
        raise process.cannot_run([program], "it is not installed")
    return Path(found)


def stamp(file: Path) -> str:
    """Changes when the file is replaced or written to. Who needs an absent one will say so."""
    if not file.exists():
        return f"{file} absent"
    about = file.stat()
    return f"{file} {about.st_size} {about.st_mtime_ns}"


async def ask(program: str, *argv: str | Path) -> str:
    """The output of `argv`, which must depend on nothing but `program`."""
    key = (stamp(path_of(program)), *map(str, argv))
    if key not in _answers:
        _answers[key] = (await process.run(argv, timeout=60)).text
    return _answers[key]


async def version(program: str, option: str) -> str:
    return one_line((await ask(program, program, option)).strip().partition("\n")[0])
