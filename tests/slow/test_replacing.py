"""One livepatch over another on Debian's kernel, which calls no callback of the replaced one."""

from pathlib import Path

from livesmith_builder.build import Builder, BuildJob
from livesmith_runtime.settings import Settings
from livesmith_verifier import functional, provision
from livesmith_verifier.machines import guest_for
from tests.slow.test_callback_modules import restructured
from tests.slow.test_new_fields import EVENTFD, QUOTA
from tests.support.hazards import before, behind, patch_of

SCENARIO = Path(__file__).parents[1] / "data/checks/replacing.c"
STATE = 0x6C697665736D0001
TABLE = "static const struct file_operations eventfd_fops"
# Three writes, counted under a spinlock, and a slot that leads into the module.
COUNTED = [
    behind(EVENTFD, "\t__u64 count;\n", "\tint writes;\n\tchar trail[3000];\n"),
    before(
        EVENTFD,
        "\tres = -EAGAIN;\n\tif (ULLONG_MAX",
        "\tif (ctx->writes == 3) {\n\t\tspin_unlock_irq(&ctx->wqh.lock);\n\t\treturn -EDQUOT;\n"
        "\t}\n\tctx->trail[ctx->writes] = ucnt;\n\tctx->writes++;\n",
    ),
    before(
        EVENTFD,
        TABLE,
        "static loff_t eventfd_llseek(struct file *file, loff_t offset, int whence)\n"
        "{\n\treturn 42;\n}\n\n",
    ),
    (EVENTFD, "= noop_llseek,", "= eventfd_llseek,"),
]
PLAIN = [(EVENTFD, "\tif (ucnt == ULLONG_MAX)\n", "\tif (ucnt >= ULLONG_MAX - 1)\n")]


async def built(target, name, patch):
    job = BuildJob(target, patch.encode(), f"livepatch_{name}", for_review=True)
    result = await Builder(Settings()).build(job)
    assert result.module is not None, result.log
    return result.module


def as_foreign(module):
    """Without livesmith's system state, it stands for a vendor's livepatch."""
    own, other = (number.to_bytes(8, "little") for number in (STATE, STATE + 0x100))
    assert own in module
    return module.replace(own, other).replace(b"livepatch_plain", b"livepatch_other")


async def test_a_successor_takes_over_or_undoes_what_generated_code_has_set_up(debian, tmp_path):
    counted = restructured(debian, COUNTED).diff()
    patches = {
        "first": counted,
        "again": counted,
        "pending": restructured(debian, QUOTA).diff(),
        "plain": patch_of(debian, PLAIN),
    }
    modules = {name: await built(debian, name, patch) for name, patch in patches.items()}
    modules["other"] = as_foreign(modules["plain"])
    scenario = await functional.compile_static(SCENARIO.read_text(), tmp_path)
    settings = Settings()
    agent = await provision.build_agent(settings.cache, tmp_path)
    async with guest_for(debian, tmp_path, settings) as guest:
        await provision.equip(guest, agent)
        for name, module in modules.items():
            await guest.put(f"{name}.ko", module)
        await guest.put("scenario", scenario)
        guest.seconds = 900
        answer = await guest.run("sh", "-c", '"$0/scenario" "$0"', guest.folder)
        log = (await guest.run("dmesg")).text
    assert answer.status == 0, answer.text + log[-3000:]
    assert "not compatible with the already installed" in log
    assert "Call Trace" not in log.partition("livepatch_first")[2]
