"""The header index on a real kernel, where one careless rule makes suspects of thousands."""

import pytest

from livesmith_builder import header_candidates
from livesmith_kernel.apply import apply
from livesmith_kernel.patch import parse
from tests.support.toy import edit


@pytest.mark.parametrize(
    ("header", "old", "user"),
    [
        ("include/linux/vmalloc.h", "->page_order > 0", "mm/page_alloc.c"),
        # fib_lookup is also the name of a BPF helper, which an enum's list pastes.
        (
            "include/net/ip_fib.h",
            "tb = rcu_dereference_rtnl(net->ipv4.fib_main)",
            "net/ipv4/route.c",
        ),
        ("include/trace/events/btrfs.h", "->datasync\t= datasync", "fs/btrfs/super.c"),
    ],
)
async def test_a_change_to_a_common_header_has_few_suspects(debian, real_cache, header, old, user):
    application = apply(parse(edit(debian, header, old, f"{old} + 1")), debian.read)
    suspects = await header_candidates.suspects(debian, application, real_cache)
    assert user in {unit.source for unit in suspects}
    assert len(suspects) <= 12 < len(debian.reach([header]))
