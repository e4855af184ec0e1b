import asyncio

import pytest

from livesmith_kernel.prepare import finish, source
from livesmith_kernel.prepare.progress import Silent
from livesmith_kernel.prepare.staging import staging_folder
from livesmith_kernel.target import Targets, installed
from livesmith_runtime.errors import Fault, InputError
from tests.support.toy import pin


async def test_preparing_carries_on_after_the_last_finished_stage(settings):
    done = []

    async def prepare(fail_at):
        async with staging_folder("k", settings, Silent()) as staging:
            for name in "abc":

                async def work(_, name=name):
                    await asyncio.sleep(0.01)
                    if name == fail_at:
                        raise InterruptedError
                    done.append(name)

                await staging.stage(name, work)

    with pytest.raises(InterruptedError):
        await prepare("b")
    assert installed(settings.cache) == []
    await asyncio.gather(prepare(None), prepare(None))
    assert done == ["a", "b", "c"]


async def test_a_folder_that_is_no_kernel_is_refused(tmp_path, settings):
    with pytest.raises(InputError, match="not a kernel source tree"):
        await source.prepare(tmp_path, tmp_path / ".config", None, settings, Silent())


async def test_a_kernel_that_does_not_compile_is_reported_by_its_first_error(settings):
    async with staging_folder("k", settings, Silent()) as staging:
        staging.tree.mkdir(parents=True, exist_ok=True)
        (staging.tree / "dial.c").write_text("int a = TONE;\nint b = PULSE;\nint c = RING;\n")
        (staging.tree / "Makefile").write_text("bzImage modules: dial.o\n")
        with pytest.raises(Fault, match=r"does not compile: dial.c:1:9: error: .TONE. undeclared"):
            await source._Maker(staging).compile(None)


def test_a_config_that_kpatch_cannot_serve_is_refused_by_name():
    config = dict.fromkeys(["CONFIG_X86_64", "CONFIG_DEBUG_INFO", "CONFIG_DEBUG_INFO_SPLIT"], "y")
    with pytest.raises(InputError, match=r"CONFIG_LIVEPATCH is off.*CONFIG_DEBUG_INFO_SPLIT is on"):
        finish.refuse_unpatchable(config)


def test_a_worker_refuses_another_build_of_the_same_release(toy, settings):
    assert Targets(settings.cache).pinned(pin()).folder == toy.folder
    with pytest.raises(Fault, match="not the build"):
        Targets(settings.cache).pinned(pin().model_copy(update={"fingerprint": "0" * 64}))
