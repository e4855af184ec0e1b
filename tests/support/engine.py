"""Stands in for podman and docker: their documented options, carried out with namespaces.

Its "image" is this machine's /usr and /etc, and nothing else of it. So it shows that the mounts and
the environment are enough for a build, and nothing about a real engine or the real image.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

IMAGE, IMAGE_ID = "livesmith-builder:anolis23.4", "5e" * 32
_UNSHARE = ["unshare", "--map-root-user", "--mount", "--net", "--pid", "--fork"]


def works():
    probe = [*_UNSHARE, "mount", "-t", "proc", "proc", "/proc"]
    return subprocess.run(probe, capture_output=True).returncode == 0


def install(folder, name, keys=None, security="[name=seccomp,profile=builtin]"):
    """Gives the folder for PATH. `keys` is the image's /etc/pki/rpm-gpg/RPM-GPG-KEY-ANOLIS."""
    (folder / "bin").mkdir(parents=True)
    (folder / "root").mkdir()
    (folder / "engine.json").write_text(json.dumps({"keys": str(keys or ""), "info": security}))
    script = folder / "bin" / name
    script.write_text(f'#!/bin/sh\nexec {sys.executable} -IS {__file__} {folder} "$@"\n')
    script.chmod(0o755)
    return folder / "bin"


def calls(folder):
    return [json.loads(line) for line in (folder / "calls").read_text().splitlines()]


def _run(folder, keys, arguments):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in ("--rm", "--interactive"):
        parser.add_argument(flag, action="store_true")
    for option in ("--pull", "--network", "--cap-drop", "--userns", "--user", "--entrypoint"):
        parser.add_argument(option)
    parser.add_argument("--workdir", default="/")
    for option in ("--security-opt", "--volume"):
        parser.add_argument(option, action="append", default=[])
    parser.add_argument("image", choices=[IMAGE_ID])
    parser.add_argument("command", nargs=argparse.REMAINDER)
    given = parser.parse_args(arguments)
    root = folder / "root"
    steps = [f"mount -t tmpfs root {root}", f"cd {root}", "mkdir -p tmp proc etc/pki/rpm-gpg"]
    steps += ["mount -t proc proc proc", "cp -a /etc/alternatives /etc/ld.so.cache etc"]
    steps += ["for d in bin sbin lib lib64; do ln -s usr/$d $d; done"]
    steps += ["mkdir dev", "mount --rbind /dev dev"]
    steps += [f"cp {keys} etc/pki/rpm-gpg/RPM-GPG-KEY-ANOLIS"] if keys else []
    for source, inside, mode in (v.split(":") for v in ("/usr:/usr:ro", *given.volume)):
        if not Path(source).exists():
            print(f"Error: statfs {source}: no such file or directory", file=sys.stderr)
            sys.exit(125)
        steps += [f"mkdir -p .{inside}"] if Path(source).is_dir() else []
        steps += [f"mkdir -p .{Path(inside).parent}", f"[ -e .{inside} ] || touch .{inside}"]
        steps += [f"mount --bind -o {mode} {source} .{inside}"]
    program = shlex.join([given.entrypoint, *given.command])
    steps.append(f"exec unshare --root=. --wd={given.workdir} {program}")
    # Like a real one, the container is not in its client's process group.
    stdin = None if given.interactive else subprocess.DEVNULL
    command = [*_UNSHARE, "sh", "-ec", "\n".join(steps)]
    sys.exit(subprocess.run(command, stdin=stdin, start_new_session=True).returncode)


def main(folder, *arguments):
    settings = json.loads((folder / "engine.json").read_text())
    with (folder / "calls").open("a") as log:
        print(json.dumps(arguments), file=log)
    match [word for word in arguments if word != "--log-level=error"]:
        case ["--version"]:
            print("a stand-in, version 1")
        case ["info", "--format", "{{.SecurityOptions}}"]:
            print(settings["info"])
        case ["image", "inspect", "--format", "{{.Id}}", name] if name == IMAGE:
            print(f"sha256:{IMAGE_ID}" if os.listdir(folder / "bin") == ["docker"] else IMAGE_ID)  # noqa: PTH208
        case ["run", *rest]:
            _run(folder, settings["keys"], rest)
        case _:
            print(f"Error: {arguments[-1]}: image not known", file=sys.stderr)
            sys.exit(125)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
