"""The README's commands for protecting a host, run by a shell with only their names replaced."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

_README = Path(__file__).parents[2] / "README.md"
# The test's hosts have no sshd, so this keeps what ssh was to send.
_SSH = '#!/bin/sh\nhost=$1\nshift\necho "$*" >"$host.command"\ncat >"$host.input"\n'


def commands_to_protect_a_host() -> list[str]:
    block = re.search(r"## Protect your hosts\n.*?```sh\n(.*?)```", _README.read_text(), re.DOTALL)
    return [line.partition("  #")[0].strip() for line in block[1].splitlines()]


class Terminal:
    def __init__(self, cli):
        self._cli, self._jobs = cli, []
        cli.write("bin/ssh", _SSH).chmod(0o755)
        self._path = f"{cli.folder}/bin:{Path(sys.executable).parent}:{cli.env['PATH']}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for job in self._jobs:
            os.kill(job, signal.SIGTERM)

    def _shell(self, script, **options):
        return subprocess.run(
            ["bash", "-o", "pipefail", "-c", script],
            cwd=self._cli.folder,
            env=self._cli.env | {"PATH": self._path},
            text=True,
            timeout=3600,
            **options,
        )

    def run(self, command: str) -> str:
        done = self._shell(command, capture_output=True)
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout

    def start(self, command: str) -> Path:
        """One that ends in `&`. Gives the file of its output, at once."""
        log = self._cli.folder / "job.log"
        with log.open("wb") as output:
            self._shell(f"{command}\necho $! >job.pid", stdout=output, stderr=output, check=True)
        self._jobs.append(int((self._cli.folder / "job.pid").read_text()))
        return log

    def deliver(self, name: str, host) -> str:
        """Has the host do what ssh was asked for. Its agent is root already."""
        host.put("/run/ssh.input", self._cli.folder / f"{name}.input", mode="600")
        command = (self._cli.folder / f"{name}.command").read_text().strip()
        return host.run(f'sudo() {{ "$@"; }}\n{command} </run/ssh.input\nrm /run/ssh.input').output
