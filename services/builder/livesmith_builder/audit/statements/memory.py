"""Where a call's pointers may lead: into lasting state, or into a variable on a stack."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from livesmith_builder.audit.resources import is_part
from livesmith_builder.audit.statements.branches import phi_arms
from livesmith_builder.audit.statements.callees import is_named
from livesmith_builder.audit.statements.state import CALLERS_MEMORY, RAW_DATA
from livesmith_builder.audit.values import Place
from livesmith_kernel.binary.gimple import Statement

if TYPE_CHECKING:
    from livesmith_builder.audit.statements.slices import Frame


class Memory:
    def __init__(self, frame: "Frame") -> None:
        self._frame = frame
        self._resolving: set[str] = set()

    def of_place(self, place: Place) -> frozenset[str]:
        """The keys of the lasting state that a place may be. None, for one on a stack."""
        if place.local or (place.pointer and self.local_behind(place.pointer)):
            return frozenset()
        return (
            frozenset({self._frame.build.key(place)}) if is_named(place) else self.of(place.pointer)
        )

    def of(self, pointer: str) -> frozenset[str]:
        """The keys of the lasting state that a pointer may lead to."""
        found: set[str] = set()
        for frame, source, statement in self._sources(pointer, typed=True):
            body = frame.body
            if frame.memory.local_behind(source):
                continue
            if (owner := body.pointee(source)) and not is_part(owner):
                found.add(owner)
            elif statement and statement.callee:
                stores = body.stores()
                found.update(p.key for s, p in stores if body.origin(s.value)[0] == source)
                found.update([RAW_DATA] * ("alloc" not in statement.callee))
            elif source.endswith("(D)"):
                found.add(CALLERS_MEMORY)
            elif place := body.place(source.removeprefix("&")):
                found.add(place.key if is_named(place) else "")
                found.update(() if is_named(place) else frame.memory._behind(place.pointer))
        return frozenset(found - {"", "__func__"})

    def _behind(self, pointer: str) -> frozenset[str]:
        if (key := f"*{pointer}") in self._resolving or not pointer:
            return frozenset()
        self._resolving.add(key)
        found = self.of(pointer)
        self._resolving.discard(key)
        return found

    def _sources(
        self, pointer: str, *, typed: bool = False
    ) -> Iterator[tuple["Frame", str, Statement | None]]:
        """Where a pointer comes from, past copies, offsets and calls, or up to a struct's type."""
        pending, seen = [(self._frame, pointer)], set()
        while pending:
            if (entry := pending.pop()) in seen:
                continue
            seen.add(entry)
            frame, value = entry
            statement = frame.body.definition(value)
            owner = frame.body.pointee(value) if typed else ""
            text = re.sub(r"^\([^&]*?\) ", "", statement.value) if statement else ""
            if owner and not is_part(owner):
                yield frame, value, statement
            elif given := frame.argument(value):
                pending.append(given)
            elif text.startswith("PHI <"):
                pending += [(frame, arm) for arm, _ in phi_arms(text)]
            elif text:
                pending.append((frame, text.partition(" + ")[0] if text[:3] != "MEM" else text))
            else:
                yield frame, value, statement

    def local_behind(self, pointer: str) -> "tuple[Frame, str] | None":
        """The variable on a stack that a pointer certainly leads into."""
        if (key := f"&{pointer}") in self._resolving:
            return None
        self._resolving.add(key)
        found = set()
        for frame, source, _ in self._sources(pointer):
            place = frame.body.place(source[1:]) if source.startswith("&") else None
            if place and place.pointer and not place.local:
                found.add(frame.memory.local_behind(place.pointer))
            elif source != "0B":
                found.add((frame, place.local) if place and place.local else None)
        self._resolving.discard(key)
        return found.pop() if len(found) == 1 else None
