"""The objects that a function allocates, or fills as a constructor does."""

from collections import Counter
from functools import cached_property

from livesmith_builder.audit.statements.state import owner_of
from livesmith_builder.audit.values import Body
from livesmith_kernel.binary.gimple import Statement

# A function that fills this many members which it never reads is making the object.
_MEMBERS_OF_A_CONSTRUCTOR = 4


class Making:
    def __init__(self, body: Body) -> None:
        self.body = body

    def made(self, allocation: Statement) -> set[str]:
        """The keys of what an allocation becomes: its struct, and the members that hold it."""
        body = self.body
        copies = (s.target for s in body.statements if body.origin(s.target)[1] is allocation)
        holders = (p.key for s, p in body.stores() if body.origin(s.value)[1] is allocation)
        return {*map(body.pointee, copies), *holders} - {""}

    def being_made(self, store: Statement) -> str:
        """The struct of which a store sets a member, if this function allocates or fills it."""
        place = self.body.place(store.target)
        owner = owner_of(place.key) if place else ""
        call = self.body.origin(place.pointer)[1] if place and owner else None
        allocated = call is not None and "alloc" in call.callee
        return owner if allocated or owner in self._filled else ""

    @cached_property
    def _filled(self) -> set[str]:
        body = self.body
        read = {place.key for s in body.statements if s.value and (place := body.place(s.value))}
        written = Counter(map(owner_of, {place.key for _, place in body.stores()} - read))
        reading = Counter(map(owner_of, read))
        return {
            owner
            for owner, count in written.items()
            if count >= max(_MEMBERS_OF_A_CONSTRUCTOR, 3 * reading[owner])
        }
