"""The images of deploy/Dockerfile, built by podman, and a manifest's pod run in them."""

import asyncio
import os
import secrets
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path

from livesmith_kernel.prepare import host, packages
from livesmith_kernel.prepare.progress import Silent
from livesmith_runtime import container
from livesmith_runtime.settings import Settings
from tests.support.podman import podman
from tests.support.pods import DEPLOY, expand

BASE = "localhost/livesmith-test-base:bookworm"
STAGES = {"livesmith": "services", "livesmith-builder": "builder", "livesmith-function": "function"}
_AS_ON_THIS_MACHINE = ("--network=host", *container.limit_options())


def _make_base():
    """Nothing is pulled. It reaches Debian and Python's packages as this machine does."""
    host.install_system_packages(Silent(), {"mmdebstrap": "mmdebstrap"})
    main, security = asyncio.run(packages.mirrors(Settings()))
    sources = [f"deb {main[0]} bookworm main"]
    sources += [f"deb {uri} bookworm-security main" for uri in security[:1]]
    kept = ("Acquire::Check-Valid-Until", "Acquire::Check-Date", "Acquire::http::Proxy")
    options = subprocess.check_output(["apt-config", "dump", *kept], text=True).splitlines()
    ask = [sys.executable, "-m", "pip", "config", "get", "global.index-url"]
    index = (
        os.environ.get("PIP_INDEX_URL")
        or subprocess.run(ask, capture_output=True, text=True).stdout
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "pip.conf").write_text(
            "[global]\ncert = /etc/pip.crt\n" + (f"index-url = {index}\n" if index else "")
        )
        authorities = ssl.get_default_verify_paths().cafile
        subprocess.run(
            ["mmdebstrap", "--quiet", "--variant=minbase", *(f"--aptopt={o}" for o in options)]
            + [f"--customize-hook=upload {authorities} /etc/pip.crt"]
            + [f"--customize-hook=upload {folder}/pip.conf /etc/pip.conf"]
            + ["bookworm", folder / "root.tar", *sources],
            check=True,
            timeout=1800,
        )
        path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        podman("import", f"--change=ENV=PATH={path}", folder / "root.tar", BASE)


def build():
    """Gives each image's name by the one that the manifests use. podman keeps the layers."""
    if podman("image", "exists", BASE, check=False).returncode:
        _make_base()
    built = {name: f"localhost/{name}:test" for name in STAGES}
    for name, stage in STAGES.items():
        podman(
            *("build", "--pull-never", *_AS_ON_THIS_MACHINE, f"--build-arg=BASE={BASE}"),
            *(f"--file={DEPLOY}/Dockerfile", f"--target={stage}", f"--tag={built[name]}"),
            DEPLOY.parent,
        )
    return built


class Containers:
    """As a kubelet would start them, but on this machine's network, at the ports of `pods`."""

    def __init__(self, pods, images, targets, folder):
        self._pods, self._images, self._targets, self._folder = pods, images, targets, folder
        self._prefix = f"livesmith-test-{secrets.token_hex(4)}"
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in self._started:
            podman("rm", "--force", "--time=0", f"{self._prefix}-{name}", check=False)

    def __call__(self, verb, name, *words, **options):
        return podman(*verb.split(), f"{self._prefix}-{name}", *words, **options)

    def said(self, name):
        done = self("logs", name)
        return done.stdout + done.stderr

    def start(self, name, **more):
        spec = self._pods.spec("Deployment", name)
        for init in spec.get("initContainers", ()):
            podman("run", "--rm", *self._options(name, spec, init, {}), *init["args"])
        [main] = spec["containers"]
        env = self._pods.settings(name, main) | more
        words = (self._pods.on_loopback(expand(word, env), name) for word in main["args"])
        self.run(name, *self._options(name, spec, main, env), *words)

    def run(self, name, *words):
        self._started.append(name)
        podman("run", "--detach", f"--name={self._prefix}-{name}", *words)

    def options(self, name, env):
        variables = (f"--env={k}={self._pods.on_loopback(v, name)}" for k, v in env.items())
        return ["--pull=never", *_AS_ON_THIS_MACHINE, *variables]

    def _options(self, name, spec, one, env):
        pod, own = spec["securityContext"], one["securityContext"]
        assert pod["seccompProfile"] == {"type": "RuntimeDefault"}  # which is podman's default
        memory = one["resources"]["limits"]["memory"].lower().removesuffix("i")
        return [
            *self.options(name, env),
            f"--user={pod['runAsUser']}:{pod['runAsGroup']}",
            f"--read-only={own['readOnlyRootFilesystem']}",
            "--read-only-tmpfs=false",
            *(f"--cap-drop={each}" for each in own["capabilities"]["drop"]),
            *["--security-opt=no-new-privileges"] * (not own["allowPrivilegeEscalation"]),
            f"--memory={memory}",
            *(self._volume(name, spec, mount) for mount in one["volumeMounts"]),
            self._images[one["image"].partition(":")[0]],
        ]

    def _volume(self, pod, spec, mount):
        [volume] = (it for it in spec["volumes"] if it["name"] == mount["name"])
        folder = self._targets if mount["name"] == "targets" else self._folder / pod / mount["name"]
        if not folder.exists():
            folder.mkdir(parents=True)
            folder.chmod(0o777)
            secret = volume.get("secret", {}).get("secretName")
            for name, text in self._pods.secrets.get(secret, {}).items():
                (folder / name).write_text(text)
        return f"--volume={folder}:{mount['mountPath']}:{'ro' if mount.get('readOnly') else 'rw'}"
