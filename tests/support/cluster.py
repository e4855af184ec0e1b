"""Three real NATS nodes on loopback, from the deployment's own configuration and users."""

import contextlib
import signal
import subprocess

import httpx

from tests.support.pods import DEPLOY, free_port, new_certificates, new_passwords
from tests.support.processes import wait_until

NODES = ("nats-0", "nats-1", "nats-2")
ROOMY = 2**30


class Cluster:
    def __init__(self, program, folder):
        self._program, self._folder = program, folder
        self._passwords = new_passwords()
        self._ports = {node: {port: free_port() for port in (4222, 6222, 8222)} for node in NODES}
        self._running = {}

    def __enter__(self):
        self._folder.mkdir()
        self.authority = new_certificates(self._folder / "tls")["ca.crt"]
        self.limit(ROOMY)
        for node in NODES:
            self.start(node)
        return self

    def __exit__(self, *_):
        for node in list(self._running):
            self.kill(node)

    def url(self, user):
        login = f"{user}:{self._passwords[f'{user.upper()}_PASSWORD']}"
        return ",".join(f"tls://{login}@127.0.0.1:{self._ports[node][4222]}" for node in NODES)

    def start(self, node):
        text = (DEPLOY / "k8s/nats/cluster.conf").read_text()
        for port, free in self._ports[node].items():
            text = text.replace(f"0.0.0.0:{port}", f"127.0.0.1:{free}")
        text = text.replace("/etc/tls", str(self._folder / "tls"))
        config = self._folder / f"{node}.conf"
        config.write_text(text.replace("/data", f'"{self._folder / node}"'))
        login = f"route:{self._passwords['ROUTE_PASSWORD']}"
        env = self._passwords | {"POD_NAME": node}
        for n, ports in enumerate(self._ports.values()):
            env[f"ROUTE_{n}"] = f"nats://{login}@127.0.0.1:{ports[6222]}"
        with (self._folder / f"{node}.log").open("ab") as log:
            self._running[node] = subprocess.Popen(
                [self._program, "--config", config], env=env, stderr=log, start_new_session=True
            )

    def kill(self, node):
        with self._running.pop(node) as process:
            process.kill()

    def limit(self, size):
        """How many bytes the store may hold, over all nodes."""
        text = (DEPLOY / "k8s/nats/users.conf").read_text()
        (self._folder / "users.conf").write_text(text.replace("$STORE_LIMIT", str(size)))
        for process in self._running.values():
            process.send_signal(signal.SIGHUP)

    def provision(self, cli):
        def done():
            self.wait_until_healthy()
            asked = cli("provision", "--replicas", 3, "--nats-url", self.url("admin"), status=None)
            if asked.returncode:  # a first election of nats-server 2.10 can leave a node out
                for node in NODES:
                    self.kill(node)
                    self.start(node)
            return asked.returncode == 0

        cli.env["LIVESMITH_NATS_CA"] = self.authority
        wait_until(done, 180, "provisioning")

    def wait_until_healthy(self):
        wait_until(lambda: all(self._get(node, "healthz") for node in NODES), 120, "three nodes")

    def replicas(self, stream):
        """What each node says of its own copy: its messages, their bytes, and the last sequence."""
        states = [
            detail["state"]
            for node in NODES
            for account in self._get(node, "jsz?streams=true")["account_details"]
            for detail in account.get("stream_detail", ())
            if detail["name"] == stream
        ]
        return [(state["messages"], state["bytes"], state["last_seq"]) for state in states]

    def _get(self, node, path):
        with contextlib.suppress(httpx.TransportError):
            url = f"http://127.0.0.1:{self._ports[node][8222]}/{path}"
            answer = httpx.get(url, trust_env=False, verify=False)
            return answer.is_success and answer.json()
