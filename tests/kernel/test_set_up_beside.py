"""Downloading and unpacking while apt, here a script, installs the system's packages."""

import asyncio
import contextlib
import os
import platform
import shutil

import pytest
import typer

from livesmith.session import execute
from livesmith_kernel.prepare import host
from livesmith_kernel.prepare.progress import Held
from livesmith_kernel.tools import Tools
from livesmith_runtime import process
from livesmith_runtime.errors import Fault

# It installs what it is asked for, unless that is unknown, once the file `go` is there.
APT = """\
#!/bin/sh
case " $* " in *" install "*) ;; *) exit 0;; esac
case " $* " in *" unknown "*) exit 100;; esac
for _ in $(seq 3000); do [ -e "${0%/*}/go" ] && break; sleep 0.01; done
for name; do case $name in [a-z]*) : >"${0%/*}/$name.installed";; esac; done
"""


class Recorded:
    def __init__(self):
        self.shown = []

    def say(self, message):
        self.shown.append(message)

    @contextlib.contextmanager
    def task(self, label, total=None):
        self.shown.append(f"begin {label}")
        yield self.shown.append
        self.shown.append(f"end {label}")


@pytest.fixture
def lacking(tmp_path, settings, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    (folder / "apt-get").write_text(APT)
    (folder / "apt-get").chmod(0o755)
    (folder / "dpkg").symlink_to(shutil.which("true"))
    for program in ("env", "seq", "sleep"):
        (folder / program).symlink_to(shutil.which(program))
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: {"ID": "debian"})
    monkeypatch.setattr(process, "search_path", lambda: str(folder))
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(host, "_BUBBLEWRAP", {})
    own = settings.model_copy(update={"cache": tmp_path / "own-cache"})
    for tool in Tools(own.cache).folders.values():
        tool.mkdir(parents=True)

    def lack(package):
        monkeypatch.setattr(host, "REQUIRED", {package: f"{folder}/{package}.installed"})
        return own, folder

    return lack


async def test_work_begins_before_apt_ends_and_is_shown_after(lacking):
    (settings, folder), progress = lacking("gcc"), Recorded()

    async def work(held, installed):
        with held.task("unpack") as advance:
            advance(1)
            assert not installed.is_set() and "begin unpack" not in progress.shown
            (folder / "go").touch()
            await installed.wait()
            assert host.missing_packages() == []
            advance(2)

    await host.set_up_beside(settings, progress, work)
    assert progress.shown == ["Installing with apt-get: gcc", "begin unpack", 2, "end unpack"]


async def test_without_xz_the_work_waits(lacking):
    (settings, folder), seen = lacking("xz-utils"), []
    (folder / "go").touch()

    async def work(_, installed):
        seen.append((installed.is_set(), host.missing_packages()))

    await host.set_up_beside(settings, Recorded(), work)
    assert seen == [(True, [])]


async def test_a_failed_installation_stops_the_work(lacking):
    settings, _ = lacking("unknown")
    with pytest.raises(Fault, match="apt-get did not install unknown"):
        await host.set_up_beside(settings, Recorded(), lambda *_: asyncio.Event().wait())


def test_what_ended_while_it_was_held_is_said_afterwards():
    held = Held(progress := Recorded())
    with held.task("download"):
        held.say("a word")
    assert progress.shown == []
    held.release()
    assert progress.shown == ["a word", "done meanwhile: download"]


def test_ctrl_c_that_reaches_only_apt_ends_the_command(lacking):
    settings, folder = lacking("gcc")
    (folder / "apt-get").write_text("#!/bin/sh\nexit 130\n")
    with pytest.raises(typer.Exit) as ended:
        execute(host.set_up_beside(settings, Recorded(), lambda *_: asyncio.Event().wait()))
    assert ended.value.exit_code == 130
