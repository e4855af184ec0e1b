"""Real processes for tests: nats-server, and the command line."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import time

import psutil


def wait_until(condition, seconds=60, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{what} did not come about in {seconds} s"
        time.sleep(0.03)
    return value


@contextlib.contextmanager
def nats_server(program, folder):
    folder.mkdir(parents=True)
    command = [program, "-js", "-sd", folder, "-a", "127.0.0.1", "-p", "-1"]
    with subprocess.Popen(
        [*command, "--ports_file_dir", folder], stderr=subprocess.DEVNULL
    ) as server:
        try:
            ports = wait_until(lambda: b"".join(f.read_bytes() for f in folder.glob("*.ports")))
            yield json.loads(ports)["nats"][0]
        finally:
            server.terminate()


def snapshot(folder):
    """Every file's bytes and every folder, by relative path."""
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }


class Livesmith:
    def __init__(self, folder, cache):
        self.folder = folder
        self.python = [sys.executable]
        self._started = []
        # Children inherit TMPDIR and HOME, so these mark every process that a test's commands
        # started. QEMU gets a TMPDIR of its own, and confined tools keep only a part of PATH.
        self._mark = folder / f"tmp-{secrets.token_hex(4)}"
        self._mark.mkdir()
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("LIVESMITH_")} | {
            "LIVESMITH_HOME": str(folder / "home"),
            "LIVESMITH_CACHE": str(cache),
            "LIVESMITH_OFFLINE": "1",
            "LIVESMITH_WORKLOADS": "none",
            "LIVESMITH_API_LISTEN": "127.0.0.1:0",
            "TMPDIR": str(self._mark),
            "HOME": str(self._mark),
            "PATH": f"{os.environ['PATH']}:/usr/bin/{self._mark.name}",
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.wait()
        wait_until(lambda: not self.processes(), what="the end of the test's processes")

    def __call__(self, *arguments, status=0, seconds=900):
        done = subprocess.run(
            [*self.python, "-m", "livesmith", *map(str, arguments)],
            cwd=self.folder,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=seconds,
        )
        assert status in (None, done.returncode), done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def json(self, *arguments, status=0):
        return json.loads(self(*arguments, "--json", status=status).stdout)

    def start(self, *arguments):
        log = self.folder / f"process-{len(self._started)}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*self.python, "-m", "livesmith", *map(str, arguments)],
                cwd=self.folder,
                env=self.env,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        process.said = log.read_text
        self._started.append(process)
        return process

    def processes(self):
        """The command lines of all that is still running because of this test."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                values = (process.environ().get(name, "") for name in ("TMPDIR", "HOME", "PATH"))
                if any(self._mark.name in value for value in values):
                    found.append(" ".join(process.cmdline()))
        return found

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def read(self, name):
        return json.loads((self.folder / name).read_bytes())

    def events(self, folder):
        path = self.folder / folder / "events.jsonl"
        return (
            [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []
        )


def outcomes(summary):
    return {
        case["cve_id"]: (case["status"], case["skip_reason"] or case["reason_code"])
        for case in summary["cases"]
    }
