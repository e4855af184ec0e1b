from pathlib import Path

from livesmith_contracts.exercise import Edit
from livesmith_verifier.workloads import choose, reach
from livesmith_verifier.workloads.library import Workload
from livesmith_verifier.workloads.measure import Measured, Measurement
from livesmith_verifier.workloads.reach import Block


def chosen(budget, worth=(), **workloads):
    """Each workload is its seconds, whether it has state, and the offsets that it reaches."""
    measured = [
        Measured(
            Workload(name, False, "", "", state), Measurement(seconds={"use": (seconds,)}), Path()
        )
        for name, (seconds, state, _) in workloads.items()
    ]
    blocks = {name: {Block("vmlinux", "f", at) for at in row[2]} for name, row in workloads.items()}
    worths = {block: dict(worth).get(block.offset, 1) for own in blocks.values() for block in own}
    return [each.workload.name for each in choose.covering(measured, blocks, worths, budget)]


def test_a_workload_that_adds_nothing_is_not_run():
    rows = {"wide": (5, True, [0, 1, 2]), "part": (1, True, [0, 1]), "rest": (5, True, [0, 3])}
    assert chosen(100, **rows, far=(1, True, [])) == ["wide", "rest"]
    assert chosen(100, far=(1, True, [])) == []


def test_of_equals_the_cheaper_is_run():
    assert chosen(100, dear=(9, True, [0]), cheap=(2, True, [0])) == ["cheap"]


def test_the_budget_limits_all_but_the_best_and_the_best_with_state():
    rows = {"sweep": (30, False, [0, 1, 2]), "state": (30, True, [0]), "more": (1, True, [])}
    assert chosen(10, **rows, extra=(1, False, [0, 7])) == ["sweep", "state"]


def test_a_block_at_the_edit_outweighs_many_elsewhere():
    near = choose.nearness([("include/x.h", 3), ("/build/net/a.c", 41)], [edit(40, 42)])
    rows = {"wide": (9, True, range(50)), "there": (9, True, [0, 99])}
    assert chosen(10, {99: near}, **rows) == ["there"]
    assert chosen(10, **rows) == ["wide"]
    assert near > choose.nearness([("net/a.c", 45)], [edit(40, 42)]) > 0
    assert choose.nearness([("subnet/a.c", 41)], [edit(40, 42)]) == 0


def edit(first, last):
    return Edit(file="net/a.c", first=first, last=last)


def test_a_record_gives_a_functions_blocks_and_those_of_its_cold_part():
    record = b"\nvmlinux f 0 1f\nvmlinux f.cold 4\nvmlinux ff 0\nveth f 0 8\nvmlinux g.isra.0 0"
    assert reach.blocks_in(record, [("vmlinux", "f")]) == {
        ("vmlinux", "f", 0),
        ("vmlinux", "f", 0x1F),
        ("vmlinux", "f.cold", 4),
    }
    assert not reach.blocks_in(record, [("vmlinux", "g"), ("veth", "ff")])
