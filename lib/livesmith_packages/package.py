"""A package, in the terms that dpkg and rpm share."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from livesmith_runtime.text import one_line

MAINTAINER = "livesmith <livesmith@localhost>"
_MAX_LINE = 2002


@dataclass(frozen=True)
class Link:
    target: str


@dataclass(frozen=True)
class Package:
    """The description and the changes may be any text. All else is from closed alphabets."""

    name: str
    version: str
    summary: str
    description: Sequence[str]
    license: str
    date: datetime
    changes: Sequence[str]
    # By absolute path. A file that begins with #! is a program.
    files: Mapping[str, bytes | Link]
    has_machine_code: bool = False
    # By the field's name in the format, such as Depends or Requires.
    relations: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # Shell commands. The last two do not run for an upgrade.
    after_install: str = ""
    before_removal: str = ""
    after_removal: str = ""


@dataclass(frozen=True)
class Packages:
    """One kernel's package in each format. A kernel that came as RPMs has no .deb."""

    deb: Path | None
    rpm: Path


def plain_lines(lines: Sequence[str]) -> list[str]:
    return [one_line(line, _MAX_LINE) for line in lines]


def script(condition: str, commands: str) -> str:
    """It never fails the package manager, and does nothing while an image is being built."""
    return f"{condition} || exit 0\n[ -d /run/systemd/system ] || exit 0\n{commands}\nexit 0\n"


def write_tree(root: Path, files: Mapping[str, bytes | Link], date: datetime) -> None:
    """With modes and times that depend on neither the umask nor the clock."""
    for name, content in files.items():
        path = root / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Link):
            path.symlink_to(content.target)
        else:
            path.write_bytes(content)
            path.chmod(0o755 if content.startswith(b"#!") else 0o644)
    for path in (root, *root.rglob("*")):
        if not path.is_symlink() and path.is_dir():
            path.chmod(0o755)
        os.utime(path, (date.timestamp(),) * 2, follow_symlinks=False)
