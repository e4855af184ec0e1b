"""Keys name lasting state: a global, a struct, a member of one, or a kind of nameless memory."""

import re
from collections.abc import Iterable
from itertools import product

from livesmith_builder.audit.statements.embedded import spellings
from livesmith_builder.audit.subject import Subject
from livesmith_builder.audit.values import Body

# What the function's caller passed a bare pointer to.
CALLERS_MEMORY = "memory of its caller"
# Whatever a function that takes no pointer may change, and the CPU's registers.
GLOBAL_STATE = "the kernel's global state"
# Bytes that may come back later: a buffer, a block of a disk, a packet, an answer to user space.
RAW_DATA = "data that leaves the call"
PACKET = "struct sk_buff"
_OWNER = re.compile(r"(struct|union) \w+")


def shared(ours: Iterable[str], theirs: Iterable[str]) -> set[str]:
    """The state that two sets of keys have in common. An object overlaps each of its members."""
    return {
        max(one, other, key=len)
        for one, other in product(set(ours) - {CALLERS_MEMORY, RAW_DATA}, theirs)
        if any(_overlap(spelling, other) for spelling in spellings(one))
        or any(_overlap(one, spelling) for spelling in spellings(other)[1:])
    }


def _overlap(one: str, other: str) -> bool:
    return _is_within(one, other) or _is_within(other, one)


def _is_within(part: str, whole: str) -> bool:
    return part == whole or part.startswith((f"{whole}.", f"{whole}["))


def owner_of(key: str) -> str:
    return owner[0] if (owner := _OWNER.match(key)) else ""


def new_structs(subject: Subject) -> set[str]:
    """Those that only new code makes. One that is laid over old memory, as `skb->cb`, is not."""
    made = set()
    for pair, name in subject.edits():
        if function := pair.new.functions.get(name):
            body = Body(function)
            for statement in (s for s in body.statements if body.is_value(s.target)):
                call = body.origin(statement.target)[1]
                if call and re.search("alloc|memdup|^klp_shadow_get", call.callee):
                    made.add(body.pointee(statement.target))
    return made - {"", *(name for pair in subject.pairs for name in pair.types[0].layouts)}
