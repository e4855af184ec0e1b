"""Runs a manifest's container as a process, with its own arguments, settings and mounted files.

Only places change: each mount becomes a folder, and each address a free port on loopback.
"""

import collections
import contextlib
import random
import re
import socket
import subprocess
import sys
from pathlib import Path

DEPLOY = Path(__file__).parents[2] / "deploy"
_ADDRESS = re.compile(r"(?:0\.0\.0\.0|(?<=[@/])[a-z][\w.-]*):\d+")
_PORTS = iter(random.SystemRandom().sample(range(20_000, 32_000), 12_000))


def free_port():
    """From below the kernel's own range, so that no outgoing connection takes it meanwhile."""
    while True:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", next(_PORTS))) as it:
            return it.getsockname()[1]


def new_passwords():
    printed = subprocess.check_output([DEPLOY / "make-passwords"], text=True)
    return dict(line.split("=") for line in printed.splitlines())


def new_certificates(folder):
    """The Secret `nats-tls`, for nodes on loopback."""
    subprocess.run([DEPLOY / "make-certificates", folder, "127.0.0.1"], check=True)
    return {path.name: path.read_text() for path in folder.iterdir()}


class Pods:
    def __init__(self, manifests, secrets, claims, programs, folder, env):
        self._manifests = {(it["kind"], it["metadata"]["name"]): it for it in manifests}
        self.secrets, self._claims, self._programs = secrets, claims, programs
        self._folder, self._env = folder, env
        self._ports = collections.defaultdict(free_port)
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.wait()

    def address(self, pod, port):
        return f"127.0.0.1:{self._ports[pod, int(port)]}"

    def logs(self):
        return self._folder.glob("*.log")

    def spec(self, kind, name):
        return self._manifests[kind, name]["spec"]["template"]["spec"]

    def start(self, kind, name, pod=None):
        pod, spec = pod or name, self.spec(kind, name)
        [container] = spec["containers"]
        mounts = self._mount(pod, spec, container)
        env = {k: self._moved(v, pod, mounts) for k, v in self.settings(pod, container).items()}
        for init in spec.get("initContainers", ()):
            # What it reads is in the image, for which the claims' `image` folder stands.
            inside = self._mount(pod, spec, init) | {"/var/cache/livesmith": self._claims["image"]}
            subprocess.run([self._moved(word, pod, inside) for word in init["args"]], check=True)
        return self.run(pod, [expand(word, env) for word in container["args"]], env, mounts)

    def run(self, pod, words, env, mounts):
        program, *arguments = (self._moved(word, pod, mounts) for word in words)
        command = {"livesmith": [sys.executable, "-m", "livesmith"]} | self._programs
        log = self._folder / f"{pod}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*command[program], *arguments],
                env=self._env | env,
                cwd=self._folder,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        process.said = log.read_text
        self._started.append(process)
        return process

    def _source(self, reference, is_secret):
        name = reference.get("name") or reference["secretName"]
        if not is_secret:
            return self._manifests["ConfigMap", name]["data"]
        return self.secrets.get(name, {}) if reference.get("optional") else self.secrets[name]

    def settings(self, pod, container):
        env = {}
        for source in container.get("envFrom", ()):
            [(kind, reference)] = source.items()
            env |= self._source(reference, kind == "secretRef")
        for entry in container.get("env", ()):
            match entry:
                case {"value": value}:
                    env[entry["name"]] = expand(value, env)
                case {"valueFrom": {"secretKeyRef": reference}}:
                    env[entry["name"]] = self._source(reference, True)[reference["key"]]
                case _:
                    assert entry["valueFrom"] == {"fieldRef": {"fieldPath": "metadata.name"}}
                    env[entry["name"]] = pod
        return env

    def _mount(self, pod, spec, container):
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        names = {mount["mountPath"]: mount["name"] for mount in container["volumeMounts"]}
        mounts = {path: self._folder / pod / name for path, name in names.items()}
        for path, folder in sorted(mounts.items()):
            volume = volumes.get(names[path], {})
            if claim := volume.get("persistentVolumeClaim"):
                outer = mounts.get(str(Path(path).parent))
                link = outer / Path(path).name if outer else folder
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(self._claims[claim["claimName"]])
                continue
            folder.mkdir(parents=True, exist_ok=True)
            for kind in {"configMap", "secret"} & set(volume):
                for name, text in self._source(volume[kind], kind == "secret").items():
                    (folder / name).write_text(self._moved(text, pod, mounts))
        return mounts

    def on_loopback(self, text, pod):
        def moved(found):
            host, port = found[0].split(":")
            owner = {"0.0.0.0": pod, "nats": "nats-0"}.get(host, host.partition(".")[0])
            return self.address(owner, port)

        return _ADDRESS.sub(moved, text)

    def _moved(self, text, pod, mounts):
        if mounts:
            paths = "|".join(map(re.escape, sorted(mounts)))
            text = re.sub(rf"(?<!\S)(?:{paths})\b", lambda found: str(mounts[found[0]]), text)
        return self.on_loopback(text, pod)


def expand(text, env):
    return re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], text)
