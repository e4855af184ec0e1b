"""Which gcc a kernel is built with, and what a program gets in a real podman container."""

import asyncio
import os
import secrets

import psutil
import pytest

from livesmith_kernel import distributions, toolchain
from livesmith_kernel.prepare import compilers
from livesmith_kernel.prepare.compilers import CompilerImage
from livesmith_kernel.prepare.progress import Silent
from livesmith_kernel.tools import Tools
from livesmith_runtime import files, process
from livesmith_runtime.confinement import View
from livesmith_runtime.errors import Fault
from tests.support.podman import busybox_image, podman
from tests.support.processes import wait_until
from tests.support.toy import pin

# No docker daemon runs in the tests. This gives the two answers that decide a command line.
DOCKER = """#!/bin/sh
case "$*" in
*" info "*) echo "{security}" ;;
*" other:1") echo "Error: No such image" >&2; exit 1 ;;
*) echo sha256:{image} ;;
esac
"""
IMAGE_ID = "5e" * 32


@pytest.fixture
def docker(tmp_path, settings, monkeypatch):
    def install(security="[name=seccomp,profile=builtin]"):
        script = DOCKER.format(security=security, image=IMAGE_ID)
        files.write_atomically(tmp_path / "bin/docker", script.encode(), 0o755)
        monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
        return settings.model_copy(update={"container_engine": "docker"})

    return install


@pytest.fixture(scope="module")
def image(containers):
    with busybox_image() as name:
        yield name


@pytest.fixture
async def found(image, settings):
    return await toolchain.in_image(image, settings)


@pytest.mark.parametrize(
    ("security", "user"),
    [("[name=seccomp,profile=builtin]", "1000:100"), ("[name=seccomp name=rootless]", "0:0")],
)
async def test_what_a_docker_container_writes_is_the_users_own(docker, monkeypatch, security, user):
    monkeypatch.setattr(os, "getuid", lambda: 1000)
    monkeypatch.setattr(os, "getgid", lambda: 100)
    command = (await toolchain.in_image("any", docker(security))).image.command([], (), None, {})
    assert command[0] == "docker" and IMAGE_ID in command
    assert {f"--user={user}", "--network=none", "--pull=never", "--cap-drop=ALL"} < set(command)


async def test_a_missing_image_is_told_with_how_to_build_it(docker):
    settings = docker().model_copy(update={"builder_image": "other:1"})
    anolis = pin().model_copy(update={"kind": "rpm", "compiler": "GCC: (Anolis 12.3.0-16)"})
    with pytest.raises(Fault, match="No such image") as refused:
        await distributions.toolchain_for(anolis, settings)
    assert "docker build --file deploy/Dockerfile.builder --tag other:1 ." in refused.value.hint
    assert await distributions.toolchain_for(pin(), settings) is toolchain.HOST


async def describe(candidate):
    if not candidate.image:
        return "ours"
    return (await candidate.run(["/bin/busybox", "cat", "/name"], timeout=60)).text


@pytest.mark.slow
async def test_the_operators_image_is_used_only_where_gcc_here_is_another(image, settings):
    settings = settings.model_copy(update={"builder_image": image})
    assert await compilers.having("ours", describe, None, settings) is toolchain.HOST
    assert (await compilers.having(image, describe, None, settings)).image.name == image
    with pytest.raises(Fault, match=rf"by a third\. gcc here is ours\. In .* gcc is {image}"):
        await compilers.having("a third", describe, None, settings)


@pytest.mark.slow
async def test_an_image_is_made_once_and_only_while_preparing(containers, real_cache, settings):
    filled = []

    async def fill(root, progress):
        filled.append(root)
        files.write_atomically(root / "name", b"theirs")
        for name in ("busybox", "sh", "env"):
            files.write_atomically(root / "bin" / name, busybox, 0o755)

    busybox = Tools(real_cache).busybox.read_bytes()
    made = CompilerImage(f"localhost/livesmith-test:{secrets.token_hex(6)}", "Prepare it.", fill)
    try:
        with pytest.raises(Fault, match="There is no image") as refused:
            await compilers.having("theirs", describe, made, settings)
        assert refused.value.hint.startswith("Prepare it.") and not filled
        for making in (Silent(), Silent(), None):
            found = await compilers.having("theirs", describe, made, settings, making)
            assert (found.image.name, len(filled)) == (made.name, 1)
    finally:
        podman("rmi", made.name, check=False)


@pytest.mark.slow
async def test_a_container_gets_only_what_it_is_given(found, tmp_path, monkeypatch):
    monkeypatch.setenv("LIVESMITH_SIGNING_PASSWORD", "hunter2")
    for name in ("target", "work", "private"):
        (tmp_path / name).mkdir()
    inside = found.seeing(read=[tmp_path / "target"], write=[tmp_path / "work"])
    script = "touch made ../target/made; ls ..; env; exit 3"
    done = await inside.run(
        ["sh", "-c", script], cwd=tmp_path / "work", env={"A": "b c"}, timeout=60, check=False
    )
    assert done.return_code == 3 and "A=b c\n" in done.text
    assert "\nprivate\n" not in done.text and "hunter2" not in done.text
    assert list(tmp_path.glob("*/made")) == [tmp_path / "work/made"]
    killed = await inside.run(["sh", "-c", "kill -KILL $$"], timeout=60, check=False)
    assert killed == process.Completed(-9, b"")
    with pytest.raises(Fault, match=r"podman said: .*no such file"):
        await found.seeing(read=[tmp_path / "absent"]).run(["true"], timeout=60, check=False)


@pytest.mark.slow
async def test_a_container_sees_no_key_inside_the_target(found, tmp_path):
    (tmp_path / "target").mkdir()
    for name in ("key", "target/key", "target/source"):
        (tmp_path / name).write_text(f"text of {name}")
    view = View(read=(tmp_path / "target",), hidden=(tmp_path / "key", tmp_path / "target/key"))
    inside = found.confined(view)
    argv = ["cat", "../key", "key", "source"]
    done = await inside.run(argv, cwd=tmp_path / "target", timeout=60, check=False)
    assert done.text == "cat: can't open '../key': No such file or directory\ntext of target/source"


@pytest.mark.slow
async def test_a_container_does_not_outlive_its_client(found, monkeypatch):
    monkeypatch.setattr(process, "_GRACE_SECONDS", 0.1)
    command = ["sleep", f"60.{os.getpid()}"]

    def running():
        return any(p.info["cmdline"] == command for p in psutil.process_iter(["cmdline"]))

    task = asyncio.create_task(found.run(command, timeout=120))
    await process.in_thread(wait_until, running)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    wait_until(lambda: not running(), 20)
