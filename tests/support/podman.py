"""A real podman. Debian's is installed if there is none."""

import contextlib
import fcntl
import functools
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

from livesmith_kernel.prepare import host
from livesmith_kernel.prepare.progress import Silent
from livesmith_kernel.tools import Tools
from livesmith_runtime import container, files
from livesmith_runtime.errors import Fault
from livesmith_runtime.settings import Settings


def podman(*words, check=True, **options):
    done = subprocess.run(
        ["podman", *map(str, words)], capture_output=True, text=True, timeout=3600, **options
    )
    assert not check or done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


@contextlib.contextmanager
def busybox_image(more=()):
    """Gives the name of an image that has busybox, and `more`: files by their path inside."""
    name = f"localhost/livesmith-test:{secrets.token_hex(6)}"
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "root")
        # Images with the same files would be one image.
        inside = {
            "bin/busybox": Tools(Settings().cache).busybox.read_bytes(),
            "name": name.encode(),
        }
        for path, content in (inside | dict(more)).items():
            files.write_atomically(root / path, content, 0o755)
        for program in ("sh", "env", "cat", "ls", "sleep", "touch", "true"):
            (root / "bin" / program).symlink_to("busybox")
        podman("import", shutil.make_archive(f"{folder}/root", "tar", root), name)
    try:
        yield name
    finally:
        podman("rmi", "--force", name, check=False)


@functools.cache
def why_not():
    """Empty if podman runs a container here."""
    try:
        with (Settings().cache / "podman.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # another worker may be installing it
            host.install_system_packages(Silent(), host.for_containers())
        with busybox_image() as name:
            podman("run", "--rm", "--network=none", *container.limit_options(), name, "/bin/true")
    except (AssertionError, Fault) as error:
        return f"podman cannot run a container here: {str(error).strip()[-300:]}"
    return ""
