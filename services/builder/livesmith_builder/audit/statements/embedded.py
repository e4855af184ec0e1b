"""A member of an embedded struct has a key for each struct that code can reach it through.

`struct rtable.dst.flags` and `struct dst_entry.flags` are the same memory.
"""

import re
from collections import ChainMap
from collections.abc import Iterator

from livesmith_builder.audit.resources import is_part
from livesmith_builder.audit.subject import Subject

_MEMBER = re.compile(r"((?:struct|union) \w+)\.(.+)")
_INDEX = re.compile(r"\[\d*\]")


class Key(str):
    """A key as the code spells it, which knows how the structs inside would spell it."""

    inner: tuple[str, ...] = ()


def spellings(key: str) -> tuple[str, ...]:
    return (key, *key.inner) if isinstance(key, Key) else (key,)


class Embeddings:
    def __init__(self, subject: Subject) -> None:
        self._layouts = ChainMap(*(side.layouts for pair in subject.pairs for side in pair.types))
        self._keys: dict[str, Key] = {}

    def key(self, text: str) -> Key:
        if text not in self._keys:
            self._keys[text] = Key(text)
            self._keys[text].inner = tuple(self._inner(text))
        return self._keys[text]

    def _inner(self, text: str) -> Iterator[str]:
        if not (path := _MEMBER.fullmatch(text)) or path[1] not in self._layouts:
            return
        types = {member.name: member.type for member in self._layouts[path[1]].members}
        names = path[2].split(".")
        for count in range(1, len(names)):
            held = _INDEX.sub("", types.get(_INDEX.sub("", ".".join(names[:count])), ""))
            if held in self._layouts and not is_part(held):
                inner = ".".join((held, *names[count:]))
                yield inner
                yield from self._inner(inner)
