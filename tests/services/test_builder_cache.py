"""What the builder keeps from one build to the next."""

import asyncio
import os

import pytest

from livesmith_builder import cache
from livesmith_builder.tree import private_tree


def test_a_folder_lasts_while_its_inputs_are_in_use(tmp_path):
    used, unused = cache.folder_for(tmp_path, "gcc", 12), cache.folder_for(tmp_path, "gcc", 13)
    for folder in (used, unused):
        (folder / "kept").touch()
        os.utime(folder, (0, 0))
    assert cache.folder_for(tmp_path, "gcc", 12) == used
    assert list(tmp_path.glob("*/kept")) == [used / "kept"]


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: file.write_text("")])
def test_a_damaged_folder_is_noticed_and_replaced(tmp_path, damage):
    made, kept = tmp_path / "made", tmp_path / "kept"
    for _ in range(2):
        assert not cache.is_intact(kept)
        (made / "sources").mkdir(parents=True)
        (made / "sources/hook.c").write_text("int hook;")
        cache.keep(made, kept)
        assert cache.is_intact(kept)
        damage(kept / "sources/hook.c")


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source/include").mkdir(parents=True)
    (tmp_path / "source/include/real.h").write_text("old")
    (tmp_path / "source/include/alias.h").symlink_to("real.h")
    return tmp_path / "source"


async def test_a_link_of_the_targets_leads_to_the_patched_file(source, tmp_path):
    async with private_tree(tmp_path / "pool", source) as tree:
        tree.write({"include/real.h": "new"})
        assert (tree.folder / "include/alias.h").read_text() == "new"


async def test_trees_that_are_made_together_share_no_edit(source, tmp_path):
    everyone = asyncio.Barrier(3)

    async def edited(text):
        async with private_tree(tmp_path / "pool", source) as tree:
            tree.write({"include/real.h": text})
            await everyone.wait()
            return (tree.folder / "include/real.h").read_text()

    assert await asyncio.gather(*map(edited, "abc")) == list("abc")
    async with private_tree(tmp_path / "other", source) as tree:
        assert (tree.folder / "include/real.h").read_text() == "old"
