"""The manifests' three NATS nodes, users and services, as processes on loopback."""

import asyncio
import contextlib
import json
import os
import re
import socket
import ssl
import time
from functools import partial

import httpx
import nats
import pytest
from nats.js.api import ConsumerConfig
from nats.js.errors import APIError

from livesmith_contracts.api import Role
from livesmith_contracts.codes import Service
from livesmith_contracts.subjects import LOG_STREAM, WORK_STREAM
from livesmith_kernel.tools import Tools
from livesmith_reporter.api.tokens import mint
from livesmith_runtime.bus import connect
from livesmith_runtime.errors import Fault
from livesmith_runtime.process import in_thread
from livesmith_runtime.streams import BLOB_STREAM
from tests.support import images
from tests.support.pods import DEPLOY, Pods, new_certificates, new_passwords
from tests.support.processes import wait_until
from tests.support.runs import submitted

pytestmark = pytest.mark.slow
TOKEN, ENTRY = mint("pipeline", Role.SUBMIT)
NODES = [f"nats-{n}" for n in range(3)]
PATIENCE = {"LIVESMITH_VM_SECONDS": "400", "LIVESMITH_ACK_SECONDS": "120"}
CVE = "CVE-2026-0001"
FITS_NOWHERE = """\
--- a/net/ipv4/tcp.c
+++ b/net/ipv4/tcp.c
@@ -10,3 +10,4 @@ int gadget_read(struct gadget *g, int len)
 \tprepare_gadget(g);
+\tlimit_gadget(g, len);
 \tcopy_gadget(g, len);
 \tfinish_gadget(g);
"""


def get(address, path, **options):
    with contextlib.suppress(httpx.TransportError):
        answer = httpx.get(f"http://{address}{path}", trust_env=False, verify=False, **options)
        return answer if answer.is_success else None


def url_of(pods, user):
    password = pods.secrets["passwords"][f"{user.upper()}_PASSWORD"]
    return f"tls://{user}:{password}@{pods.address('nats-0', 4222)}"


def env_of(pods, user):
    authority = pods.secrets["nats-tls"]["ca.crt"]
    return {"LIVESMITH_NATS_URL": url_of(pods, user), "LIVESMITH_NATS_CA": authority}


def trusting(secret):
    return ssl.create_default_context(cadata=secret["ca.crt"])


def connected(pods, user):
    return connect(url_of(pods, user), tls=trusting(pods.secrets["nats-tls"]))


@pytest.fixture(scope="module")
def pods(manifests, real_cache, tmp_path_factory):
    """With the nodes up and the streams made."""
    folder = tmp_path_factory.mktemp("pods")
    (kept := folder / "claim").mkdir()
    env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    with Pods(
        manifests,
        secrets={
            "passwords": new_passwords(),
            "tokens": {"tokens": f"{ENTRY}\n"},
            "nats-tls": new_certificates(folder / "tls"),
        },
        claims={"targets": real_cache / "targets", "image": real_cache, "reporter": kept},
        programs={"nats-server": [Tools(real_cache).nats_server]},
        folder=folder,
        env=env | {"HOME": str(folder), "LIVESMITH_OFFLINE": "1"},
    ) as pods:

        def provisioned():
            nodes = [pods.start("StatefulSet", "nats", node) for node in NODES]

            def healthy():
                assert [node.said() for node in nodes if node.poll() is not None] == []
                return all(get(pods.address(node, 8222), "/healthz") for node in NODES)

            wait_until(healthy, what="a quorum")
            if pods.start("Job", "provision").wait() == 0:
                return True
            for node in nodes:  # a first election of nats-server 2.10 can leave a node out
                node.kill()
                node.wait()
            return False

        wait_until(provisioned, 180, "provisioning")
        yield pods


@pytest.mark.faults
def test_a_case_goes_through_the_services_as_they_are_deployed(pods, manifests, debian):
    served = {name: pods.start("Deployment", name) for name in Service}
    [*_, command] = re.findall(r"^CMD (.*)", (DEPLOY / "Dockerfile").read_text(), re.M)
    env = env_of(pods, "api") | {"LIVESMITH_API_TOKENS": str(ENTRY)}
    served["function"] = pods.run("function", json.loads(command), env, {})
    reporter, function = pods.address("reporter", 8471), pods.address("function", 9000)
    bearer = {"Authorization": f"Bearer {TOKEN}"}

    def answers(address, path):
        assert [it.said() for it in served.values() if it.poll() is not None] == []
        return get(address, path, headers=bearer)

    def ask(address, path):
        return answer.json() if (answer := answers(address, path)) else {}

    for name in Service:
        [container] = pods.spec("Deployment", name)["containers"]
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            asked = container[probe]["httpGet"]
            at = pods.address(name, ports[asked["port"]])
            wait_until(partial(answers, at, asked["path"]), 120, f"the {name}'s {probe}")
    for address in (reporter, function):
        wait_until(lambda at=address: len(ask(at, "/v1/workers")) == len(Service), 120)
    files = {CVE: {"fixes": [{"name": "fix.patch", "content": FITS_NOWHERE}]}}
    task = {"cves": [CVE], "kernel_version": debian.release, "files": files}
    with httpx.Client(base_url=f"http://{function}", trust_env=False, timeout=60) as client:
        assert client.post("/v1/tasks", json=task).status_code == 401
        run_id = client.post("/v1/tasks", json=task, headers=bearer).json()["task_id"]
    wait_until(lambda: f"{run_id} is written" in served["reporter"].said(), 120, "the run's end")
    assert ask(reporter, f"/v1/tasks/{run_id}/cases/{CVE}/report")["status"] == "manual_required"
    assert {name for name, it in served.items() if CVE in it.said()} >= {
        Service.RESOLVER,
        Service.PATCHER,
        Service.ADVISOR,
    }

    # KEDA looks a queue up by name at the monitoring port, and so do we.
    [scaled] = (it["spec"] for it in manifests if it["kind"] == "ScaledObject")
    for trigger in (it["metadata"] for it in scaled["triggers"]):
        query = {"acc": trigger["account"], "consumers": "true"}
        [account] = get(pods.address("nats-0", 8222), "/jsz", params=query).json()[
            "account_details"
        ]
        [stream] = (it for it in account["stream_detail"] if it["name"] == trigger["stream"])
        assert trigger["consumer"] in [it["name"] for it in stream["consumer_detail"]]

    for process in served.values():
        process.terminate()
    assert {name: it.wait(60) for name, it in served.items()} == dict.fromkeys(served, 0)
    said = "".join(path.read_text() for path in pods.logs())
    assert not re.findall(r".*(?:Violation|eof_received).*", said)
    assert not [word for word in pods.secrets["passwords"].values() if word in said]


@pytest.mark.images
def test_a_fix_becomes_a_module_in_the_images_as_the_pods_run_them(
    containers, pods, debian, tmp_path
):
    built, case = images.build(), DEPLOY.parent / "tests/cases/success"
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    reporter, function = pods.address("reporter", 8471), pods.address("function", 9000)
    with images.Containers(pods, built, debian.folder.parent, tmp_path) as running:

        def ask(address, path):
            for name in (*Service, "function"):
                state = running("inspect --format={{.State.Status}}", name).stdout.strip()
                assert state == "running", running.said(name)
            time.sleep(3)
            return answer.json() if (answer := get(address, path, headers=bearer)) else {}

        for name in Service:
            running.start(name, LIVESMITH_OFFLINE="1", LIVESMITH_WORKLOADS="none", **PATIENCE)
        env = env_of(pods, "api") | {"LIVESMITH_API_TOKENS": str(ENTRY)}
        serve = ("livesmith", "serve", "api", "--listen", function)
        options = running.options("function", env)
        running.run("function", *options, built["livesmith-function"], *serve)
        for address in (reporter, function):
            wait_until(lambda at=address: len(ask(at, "/v1/workers")) == len(Service), 300)
        for name in Service:
            status = running("exec", name, "cat", "/proc/1/status").stdout
            assert {"Uid:\t10001" + "\t10001" * 3, f"CapBnd:\t{0:016}"} < set(status.splitlines())
            assert "Read-only" in running("exec", name, "touch", "/var/tmp/a", check=False).stderr

        files = {"fixes": [{"name": "fix.patch", "content": (case / "original.patch").read_text()}]}
        task = {"cves": [CVE], "kernel_version": debian.release, "files": {CVE: files}}
        with httpx.Client(trust_env=False, timeout=60, headers=bearer) as client:
            run_id = client.post(f"http://{function}/v1/tasks", json=task).json()["task_id"]
        written = f"{run_id} is written"
        wait_until(
            lambda: ask(reporter, "/v1/workers") and written in running.said("reporter"), 1500
        )
        report = ask(reporter, f"/v1/tasks/{run_id}/cases/{CVE}/report")
        assert report["status"] == "success", json.dumps(report, indent=1)
        assert len(list(tmp_path.glob(f"reporter/home/runs/{run_id}/{CVE}/*/livepatch.ko"))) == 1

        for name in Service:
            running("stop --time=60", name)
            assert running("wait", name).stdout == "0\n", running.said(name)


async def test_no_services_user_can_delete_purge_or_reconfigure_a_stream(pods):
    async with connected(pods, "admin") as admin:
        js = admin.client.jetstream()
        blob = await admin.blobs.put(b"kept")
        before = [await js.stream_info(name) for name in (LOG_STREAM, WORK_STREAM, BLOB_STREAM)]
        assert [info.config.num_replicas for info in before] == [3, 3, 3]
        requests = {
            f"$JS.API.STREAM.{verb}.{info.config.name}": json.dumps(body).encode() if body else b""
            for info in before
            for verb, body in (
                ("UPDATE", info.config.evolve(max_msgs=1).as_dict()),
                ("MSG.DELETE", {"seq": 1}),
                ("PURGE", None),
                ("DELETE", None),
            )
        }
        for user in (*Service, "api"):
            errors = asyncio.Queue()
            client = await nats.connect(
                url_of(pods, user), error_cb=errors.put, tls=trusting(pods.secrets["nats-tls"])
            )
            for subject, body in requests.items():
                await client.publish(subject, body, reply=client.new_inbox())
                error = str(await asyncio.wait_for(errors.get(), 10))
                assert f'permissions violation for publish to "{subject.lower()}"' in error.lower()
            await client.close()
        for info in before:
            now = await js.stream_info(info.config.name)
            assert (now.config, now.state.messages) == (info.config, info.state.messages)
        assert not before[-1].config.allow_rollup_hdrs
        assert await admin.blobs.get(blob) == b"kept"


async def test_no_roundabout_way_empties_the_log(pods):
    """The server itself publishes replies and deliveries, wherever a user asks for them."""
    async with (
        connected(pods, "admin") as admin,
        connected(pods, "builder") as builder,
    ):
        js, theirs = admin.client.jetstream(), builder.client.jetstream(timeout=5)
        subject = "livesmith.log.none.case.junk"
        await theirs.publish(subject, b"")
        before = await js.stream_info(LOG_STREAM)
        with pytest.raises(APIError, match="rollup not permitted"):
            await theirs.publish(subject, b"", headers={"Nats-Rollup": "all"})
        for verb in ("PURGE", "DELETE"):
            order = f"$JS.API.STREAM.{verb}.{LOG_STREAM}"
            await builder.client.publish(f"$JS.API.STREAM.INFO.{LOG_STREAM}", reply=order)
            pushing = ConsumerConfig(
                name=f"push{verb}", filter_subject=subject, deliver_subject=order
            )
            with contextlib.suppress(APIError):
                await theirs.add_consumer(LOG_STREAM, pushing)
            pulling = ConsumerConfig(name=f"pull{verb}", filter_subject=subject)
            await theirs.add_consumer(LOG_STREAM, pulling)
            pull = f"$JS.API.CONSUMER.MSG.NEXT.{LOG_STREAM}.{pulling.name}"
            await builder.client.publish(pull, b"1", reply=order)
        await asyncio.sleep(1)
        now = await js.stream_info(LOG_STREAM)
        assert (now.config, now.state.messages) == (before.config, before.state.messages)


async def test_no_user_can_read_or_write_the_inbox_of_another(pods):
    tls = trusting(pods.secrets["nats-tls"])
    for user in (*Service, "api"):
        errors = asyncio.Queue()
        client = await nats.connect(url_of(pods, user), error_cb=errors.put, tls=tls)
        for ask in (
            partial(client.subscribe, "_INBOX.>"),
            partial(client.subscribe, "_INBOX.admin.>"),
            partial(client.publish, "_INBOX.admin.a"),
        ):
            await ask()
            assert "permissions violation" in str(await asyncio.wait_for(errors.get(), 10)).lower()
        await client.close()


async def test_both_sides_insist_on_tls(pods, nats_url, tmp_path):
    def dialled(node, port):
        return socket.create_connection(pods.address(node, port).split(":"), 10)

    for node in NODES:
        with dialled(node, 4222) as client, client.makefile("rb") as said:
            assert json.loads(said.readline().removeprefix(b"INFO"))["tls_required"]
        name, route = f"{node}.nats-nodes", dialled(node, 6222)
        with trusting(pods.secrets["nats-tls"]).wrap_socket(route, server_hostname=name) as secured:
            assert ("DNS", name) in secured.getpeercert()["subjectAltName"]
    for tls in (None, trusting(new_certificates(tmp_path / "other"))):
        with pytest.raises(Fault, match="certificate is not trusted"):
            async with connect(url_of(pods, "admin"), tls=tls):
                pass
    with pytest.raises(Fault, match="offers no TLS"):
        async with connect(nats_url, tls=trusting(pods.secrets["nats-tls"])):
            pass


def test_provisioning_can_be_repeated_and_tells_of_too_few_replicas(pods):
    assert pods.start("Job", "provision").wait() == 0
    more = pods.run(
        "more", ["livesmith", "provision", "--replicas", "5"], env_of(pods, "admin"), {}
    )
    assert more.wait() == 2 and "3 of 5 replicas" in more.said()


@pytest.mark.faults
async def test_a_new_reporter_pod_knows_that_the_log_was_longer(pods):
    async def serves(pod):
        reporter = pods.start("Deployment", "reporter", pod)

        def ready():
            assert reporter.poll() is None, reporter.said()
            return get(pods.address(pod, 8472), "/readyz")

        await in_thread(wait_until, ready, 120)
        reporter.terminate()
        assert await in_thread(reporter.wait, 60) == 0

    async with connected(pods, "admin") as admin:
        await submitted(admin)
        await serves("before")
        # As a backup from before the last message would leave it.
        js = admin.client.jetstream()
        info = await js.stream_info(LOG_STREAM)
        older = [await js.get_msg(LOG_STREAM, n) for n in range(1, info.state.last_seq)]
        await js.delete_stream(LOG_STREAM)
        await js.add_stream(info.config)
        for message in older:
            await js.publish(message.subject, message.data or b"")
    refusing = pods.start("Deployment", "reporter", "after")
    await in_thread(wait_until, lambda: "livesmith recover" in refusing.said(), 120)
    recover = ["livesmith", "recover", "--accept", "Restored."]
    operator = pods.run("operator", recover, env_of(pods, "admin"), {})
    assert operator.wait(120) == 0, operator.said()
    await in_thread(wait_until, lambda: "reporter is ready" in refusing.said(), 120)
    refusing.terminate()
    assert await in_thread(refusing.wait, 60) == 0
