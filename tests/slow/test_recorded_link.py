"""A module that Kbuild's recorded commands link, against one that make links."""

from livesmith_builder.build import Builder, BuildJob
from livesmith_builder.kpatch import kpatch_build
from livesmith_kernel.binary import elf
from livesmith_runtime.settings import Settings
from tests.support.toy import edit

RECORDED = "by Kbuild's recorded commands"


async def test_make_links_the_same_module_where_the_commands_fail(debian, monkeypatch):
    patch = edit(debian, "net/netfilter/xt_realm.c", "info->mask)) ^", "~info->mask)) ^")
    job = BuildJob(debian, patch.encode(), "livepatch-of_mine", for_review=True)
    builder = Builder(Settings(result_cache=False))
    replayed = await builder.build(job)
    monkeypatch.setattr(
        kpatch_build, "_HOOKS", f"{kpatch_build._HOOKS}replay_link() {{ false; }}\n"
    )
    made = await builder.build(job)
    assert RECORDED in replayed.log and RECORDED not in made.log and "MODPOST" in made.log
    assert elf.modinfo(replayed.module)["name"] == "livepatch_of_mine"
    assert elf.code_digest(replayed.module) == elf.code_digest(made.module)
