import fcntl
import shutil
import subprocess

import pytest
import yaml

from tests.support.pods import DEPLOY

PACKAGES = ("kubernetes-server=1.34", "etcd", "kustomize", "docker-compose")


@pytest.fixture(scope="session")
def programs(real_cache):
    """Kubernetes' own programs, from conda-forge. They are installed into the cache once."""
    folder = real_cache / "kubernetes"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another worker may be installing them
        if not (folder / "complete").exists():
            if not shutil.which("micromamba"):
                pytest.skip("micromamba is missing; it installs kube-apiserver, etcd and kustomize")
            shutil.rmtree(folder, ignore_errors=True)
            create = ["micromamba", "create", "--yes", "--quiet", "--prefix", folder]
            subprocess.run([*create, "--channel", "conda-forge", *PACKAGES], check=True)
            (folder / "complete").touch()
    return folder / "bin"


@pytest.fixture(scope="session")
def manifests(programs):
    built = subprocess.check_output([programs / "kustomize", "build", DEPLOY / "k8s"])
    return list(yaml.safe_load_all(built))
