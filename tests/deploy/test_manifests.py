"""What a real kube-apiserver and Compose make of the files in deploy/."""

import contextlib
import copy
import json
import re
import secrets
import shutil
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from livesmith_contracts.codes import Service
from livesmith_kernel.tools import Tools
from tests.support.pods import DEPLOY, free_port, new_certificates, new_passwords
from tests.support.processes import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def kubernetes(programs, tmp_path):
    token, port = secrets.token_hex(16), free_port()
    etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    (tmp_path / "tokens").write_text(f"{token},test,test,system:masters\n")
    key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    (tmp_path / "key").write_bytes(key)
    commands = {
        "etcd": f"--listen-client-urls={etcd} --advertise-client-urls={etcd} "
        f"--listen-peer-urls={peer} --initial-advertise-peer-urls={peer} "
        f"--initial-cluster=default={peer}",
        "kube-apiserver": f"--etcd-servers={etcd} --secure-port={port} --bind-address=127.0.0.1 "
        "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=. "
        "--token-auth-file=tokens --service-account-issuer=test --service-account-key-file=key "
        "--service-account-signing-key-file=key --service-cluster-ip-range=10.0.0.0/24",
    }
    with contextlib.ExitStack() as stack:
        for name, options in commands.items():
            log = stack.enter_context((tmp_path / f"{name}.log").open("wb"))
            process = subprocess.Popen(
                [programs / name, *options.split()], cwd=tmp_path, stderr=log
            )
            stack.enter_context(process)
            stack.callback(process.kill)
        wait_until((tmp_path / "apiserver.key").exists, what="kube-apiserver's certificate")
        client = httpx.Client(
            base_url=f"https://127.0.0.1:{port}",
            headers={"Authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cafile=tmp_path / "apiserver.crt"),
            trust_env=False,
            timeout=30,
        )

        def ready():
            with contextlib.suppress(httpx.TransportError):
                return client.get("/readyz").is_success

        wait_until(ready, 120, "a ready kube-apiserver")
        yield stack.enter_context(contextlib.closing(client))


def complaints(client, manifest, dry=True):
    """The errors and warnings of a server-side apply. Pod security speaks in warnings."""
    version, about = manifest["apiVersion"], manifest["metadata"]
    path = f"/apis/{version}" if "/" in version else f"/api/{version}"
    kinds = wait_until(lambda: (found := client.get(path)).is_success and found.json())["resources"]
    kind = next(it for it in kinds if it["kind"] == manifest["kind"] and "/" not in it["name"])
    path += f"/namespaces/{about['namespace']}" if kind["namespaced"] else ""
    answer = client.patch(
        f"{path}/{kind['name']}/{about['name']}",
        params={"fieldManager": "test", "fieldValidation": "Strict"}
        | ({"dryRun": "All"} if dry else {}),
        headers={"Content-Type": "application/apply-patch+yaml"},
        content=json.dumps(manifest),
    )
    return " ".join(answer.headers.get_list("warning") + [answer.text] * answer.is_error)


def test_a_server_side_dry_run_takes_every_manifest_and_refuses_spoiled_ones(kubernetes, manifests):
    def one(kind):
        return copy.deepcopy(next(it for it in manifests if it["kind"] == kind))

    stand_in = yaml.safe_load(Path(__file__).with_name("scaledobject-crd.yaml").read_text())
    for needed in (one("Namespace"), stand_in):
        assert not complaints(kubernetes, needed, dry=False)
    examples = yaml.safe_load_all((DEPLOY / "k8s/secrets.example.yaml").read_text())
    for manifest in (*manifests, *examples):
        assert not complaints(kubernetes, manifest), manifest["metadata"]

    as_root, misspelt = one("Deployment"), one("ScaledObject")
    as_root["spec"]["template"]["spec"]["securityContext"]["runAsUser"] = 0
    misspelt["spec"]["triggers"][0]["metadata"]["lagTreshold"] = "1"
    assert "PodSecurity" in complaints(kubernetes, as_root)
    assert "lagTreshold" in complaints(kubernetes, misspelt)


def test_every_container_has_limits_and_only_one_job_writes_targets(manifests):
    pods = {
        it["metadata"]["name"]: it["spec"]["template"]["spec"]
        for it in manifests
        if it["kind"] in ("Deployment", "StatefulSet", "Job")
    }
    assert set(Service) <= set(pods)
    writers = []
    volumes = {name: json.dumps(pod.get("volumes")) for name, pod in pods.items()}
    assert [name for name in pods if "nats-tls" in volumes[name]] == ["nats"]
    for name, pod in pods.items():
        for container in (*pod["containers"], *pod.get("initContainers", ())):
            assert {"cpu", "memory"} <= set(container["resources"]["limits"]), name
            mounts = container["volumeMounts"]
            writers += [name for it in mounts if it["name"] == "targets" and "readOnly" not in it]
    assert writers == ["prepare"]
    assert "Secret" not in {it["kind"] for it in manifests}


def test_builders_are_scaled_by_the_sum_of_their_queues(manifests):
    """Without a formula, KEDA takes the largest of the triggers."""
    [scaled] = (it["spec"] for it in manifests if it["kind"] == "ScaledObject")
    modifiers = scaled["advanced"]["scalingModifiers"]
    waiting = {trigger["name"]: 3 for trigger in scaled["triggers"]}
    wanted = sum(3 if name.endswith("long") else 1 for name in waiting)
    assert eval(modifiers["formula"], {}, waiting) / int(modifiers["target"]) == wanted


@pytest.mark.parametrize("name", ["Dockerfile", "Dockerfile.builder"])
def test_a_base_image_names_its_registry(name):
    """podman refuses a short name, with Debian's settings."""
    text = (DEPLOY / name).read_text()
    given = {f"${{{key}}}": value for key, value in re.findall(r"^ARG (\w+)=(.*)", text, re.M)}
    stages = re.findall(r"^FROM \S+ AS (\w+)", text, re.M)
    bases = {given.get(it, it) for it in re.findall(r"^FROM (\S+)", text, re.M)} - set(stages)
    assert bases and all(re.match(r"\w+\.\w+/", base) for base in bases)


def test_compose_reads_its_file_and_nats_reads_its_own(programs, real_cache, tmp_path):
    folder = shutil.copytree(DEPLOY, tmp_path / "deploy")
    passwords = new_passwords()
    new_certificates(folder / "nats-tls")
    lines = [f"{name}={value}\n" for name, value in (passwords | {"KVM_GROUP": 104}).items()]
    (folder / ".env").write_text("".join(lines))
    command = [programs / "docker-compose", "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command, cwd=folder))["services"]
    for name in Service:
        assert services[name]["command"][:3] == ["livesmith", "serve", name]
        password = passwords[f"{name.upper()}_PASSWORD"]
        assert f"tls://{name}:{password}@" in services[name]["environment"]["LIVESMITH_NATS_URL"]
    for name in (*Service, "provision", "index"):
        [config] = services[name]["configs"]
        assert services[name]["environment"]["LIVESMITH_NATS_CA_FILE"] == f"/{config['source']}"
    built = sorted(it["image"] for it in services.values() if "build" in it)
    assert built == sorted({it["image"] for it in services.values() if "/" not in it["image"]})
    single = folder / "single.conf"
    single.write_text(single.read_text().replace("/etc/tls", str(folder / "nats-tls")))
    shutil.copy(folder / "k8s/nats/users.conf", folder)
    check = [Tools(real_cache).nats_server, "-t", "--config", single]
    subprocess.run(check, env=services["nats"]["environment"], check=True)
