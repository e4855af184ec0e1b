"""Reads the workloads: ours, and the operator's. Each is one file, which starts with its needs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from livesmith_kernel.target import Target
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import Settings
from livesmith_runtime.text import decode_text, one_line
from livesmith_verifier.workloads.devices import DEVICES

FOLDER = Path(__file__).parent
NONE = "none"
_MAX_BYTES = 2**20
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,47}")
_COMMENT = re.compile(r"(?:#(?!include\b|define\b)|//)(.*)")
_KEY = re.compile(r"(\w+):(.*)")
_WORDS = {
    "options": re.compile(r"[A-Za-z0-9_]+"),
    "packages": re.compile(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+]"),
    "devices": re.compile("|".join(DEVICES)),
    "selftests": re.compile(r"(?!.*\.\.)\w[\w*./-]*", re.ASCII),
}
_PHASE = re.compile(r"^(?:void |function )?(make|use|destroy) ?(?:\((?:void)?\)|\{)", re.MULTILINE)
_HINT = "docs/workloads.md describes a workload's file."


@dataclass(frozen=True)
class Workload:
    name: str
    is_c: bool
    source: str
    about: str
    has_state: bool
    options: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    selftests: tuple[str, ...] = ()

    def lacks(self, target: Target) -> list[str]:
        """The options that it needs, and that are off."""
        return options_off(target, self.options)


def options_off(target: Target, options: Iterable[str]) -> list[str]:
    names = (f"CONFIG_{option.removeprefix('CONFIG_')}" for option in options)
    return [name for name in names if target.config.get(name) not in ("y", "m")]


def parse(file_name: str, data: bytes) -> Workload:
    def refuse(why: str) -> InputError:
        return InputError(f"The workload {one_line(file_name, 80)} {why}.", hint=_HINT)

    name, _, ending = file_name.rpartition(".")
    if not _NAME.fullmatch(name) or name == NONE:
        raise refuse("needs a name of at most 48 lower-case letters, digits and dashes")
    if len(data) > _MAX_BYTES:
        raise refuse("is over 1 MiB")
    source = decode_text(data)
    about, needs = [], {key: list[str]() for key in _WORDS}
    for line in re.sub(r"\A#!.*", "", source).strip().splitlines():
        if not (comment := _COMMENT.match(line)):
            break
        entry = _KEY.match(comment[1].strip())
        if entry and entry[1].lower() in _WORDS:
            needs[entry[1].lower()] += entry[2].replace(",", " ").split()
        elif entry and f"{entry[1].lower()}s" in _WORDS:
            raise refuse(f"has the key `{entry[1]}`, which should be `{entry[1].lower()}s`")
        elif not any(needs.values()):
            about.append(comment[1].strip())
    for key, words in needs.items():
        if wrong := next((word for word in words if not _WORDS[key].fullmatch(word)), None):
            raise refuse(f"cannot have `{one_line(wrong, 60)}` among its {key}")
    phases = set(_PHASE.findall(source))
    if phases not in ({"use"}, {"make", "use", "destroy"}):
        raise refuse("must define `make`, `use` and `destroy`, or only `use`")
    return Workload(
        name,
        ending == "c",
        source,
        one_line(" ".join(about), 300),
        "make" in phases,
        **{key: tuple(words) for key, words in needs.items()},
    )


def load(settings: Settings) -> list[Workload]:
    """Those that the settings allow. The operator's take the place of ours of the same name."""
    if settings.workloads == (NONE,):
        return []
    files: dict[str, Path] = {}
    for folder in filter(None, (FOLDER / "library", settings.workload_dir)):
        if not folder.is_dir():
            raise InputError(f"{folder} is no folder.", hint="Correct LIVESMITH_WORKLOAD_DIR.")
        own = [f for f in folder.iterdir() if f.suffix in (".sh", ".c") and f.name[0] != "."]
        if twin := next((f for f in own if f.suffix == ".c" and f.with_suffix(".sh") in own), None):
            raise InputError(f"Two workloads are called {twin.stem}.", hint="Rename one of them.")
        files |= {file.stem: file for file in own}
    names = matching(files, settings.workloads)
    return [parse(files[name].name, files[name].read_bytes()) for name in names]


def matching(names: Iterable[str], patterns: Iterable[str]) -> list[str]:
    found: set[str] = set()
    for pattern in patterns:
        if not (some := {name for name in names if fnmatchcase(name, pattern)}):
            raise InputError(
                f"No workload is called {one_line(pattern, 80)}.",
                hint="Unset LIVESMITH_WORKLOADS, and `livesmith workloads list` names them all.",
            )
        found |= some
    return sorted(found)
