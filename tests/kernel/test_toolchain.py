"""The container's command line, and what it leads to in the engine's stand-in."""

import asyncio
import os

import psutil
import pytest

from livesmith_kernel import toolchain
from livesmith_runtime import process
from livesmith_runtime.confinement import View
from livesmith_runtime.errors import Fault
from tests.support import engine
from tests.support.processes import wait_until
from tests.support.toy import pin

namespaces = pytest.mark.skipif(not engine.works(), reason="unshare cannot make namespaces here")


@pytest.fixture
def install(tmp_path, settings, monkeypatch):
    def with_engine(name="podman", **more):
        path = engine.install(tmp_path / "engine", name, **more)
        monkeypatch.setenv("PATH", f"{path}:{os.environ['PATH']}")
        return settings.model_copy(update={"container_engine": name})

    return with_engine


@pytest.mark.parametrize(
    ("name", "security", "user"),
    [
        ("podman", "", "0:0"),
        ("docker", "[name=seccomp,profile=builtin]", "1000:100"),
        ("docker", "[name=seccomp,profile=builtin name=rootless]", "0:0"),
    ],
)
async def test_what_a_container_writes_is_the_users_own(install, monkeypatch, name, security, user):
    monkeypatch.setattr(os, "getuid", lambda: 1000)
    monkeypatch.setattr(os, "getgid", lambda: 100)
    found = await toolchain.in_image(install(name, security=security))
    command = found.image.command(["true"], (), None, {})
    assert command[0] == name and engine.IMAGE_ID in command
    assert {f"--user={user}", "--network=none", "--pull=never", "--cap-drop=ALL"} < set(command)


async def test_a_missing_image_is_told_with_how_to_build_it(install):
    settings = install().model_copy(update={"builder_image": "other:1"})
    with pytest.raises(Fault, match="image not known") as refused:
        await toolchain.for_target(pin().model_copy(update={"kind": "rpm"}), settings)
    assert "podman build --file deploy/Dockerfile.builder --tag other:1 ." in refused.value.hint
    assert await toolchain.for_target(pin(), settings) is toolchain.HOST


async def test_the_image_is_used_only_where_gcc_here_is_another(install, settings):
    install()

    async def describe(candidate):
        return "theirs" if candidate.image else "ours"

    assert await toolchain.having("ours", describe, settings) is toolchain.HOST
    assert (await toolchain.having("theirs", describe, settings)).image.engine == "podman"
    with pytest.raises(Fault, match=r"built by a third\. gcc here is ours\. In .* gcc is theirs"):
        await toolchain.having("a third", describe, settings)


@pytest.mark.slow
@namespaces
async def test_a_container_gets_only_what_it_is_given(install, tmp_path, monkeypatch):
    monkeypatch.setenv("LIVESMITH_SIGNING_PASSWORD", "hunter2")
    for name in ("target", "work", "private"):
        (tmp_path / name).mkdir()
    found = await toolchain.in_image(install())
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
@namespaces
async def test_a_container_sees_no_key_inside_the_target(install, tmp_path):
    (tmp_path / "target").mkdir()
    for name in ("key", "target/key", "target/source"):
        (tmp_path / name).write_text(f"text of {name}")
    view = View(read=(tmp_path / "target",), hidden=(tmp_path / "key", tmp_path / "target/key"))
    inside = (await toolchain.in_image(install())).confined(view)
    argv = ["cat", "../key", "key", "source"]
    done = await inside.run(argv, cwd=tmp_path / "target", timeout=60, check=False)
    assert done.text == "cat: ../key: No such file or directory\ntext of target/source"


@pytest.mark.slow
@namespaces
async def test_a_container_does_not_outlive_its_client(install, monkeypatch):
    monkeypatch.setattr(process, "_GRACE_SECONDS", 0.1)
    command = ["sleep", f"60.{os.getpid()}"]

    def running():
        return any(p.info["cmdline"] == command for p in psutil.process_iter(["cmdline"]))

    found = await toolchain.in_image(install())
    task = asyncio.create_task(found.run(command, timeout=120))
    await process.in_thread(wait_until, running)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    wait_until(lambda: not running(), 20)
