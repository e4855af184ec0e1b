"""Reads statements as taking or giving up something: a lock, a reference, memory, a list's slot."""

import re
from dataclasses import dataclass
from enum import StrEnum, auto

from livesmith_builder.audit.values import Body
from livesmith_kernel.binary.gimple import Statement
from livesmith_kernel.c import primitives


class Family(StrEnum):
    LOCK = auto()
    REFERENCE = auto()  # counted, or the one owner's
    REGISTRATION = auto()


_FAMILIES = {
    primitives.Resource.LOCK: Family.LOCK,
    primitives.Resource.REFERENCE: Family.REFERENCE,
    primitives.Resource.MEMORY: Family.REFERENCE,
    primitives.Resource.REGISTRATION: Family.REGISTRATION,
}
# Types that are part of an object, and say nothing about which one.
_PART = re.compile(
    r"(struct|union) (atomic\w*|refcount\w*|kref|percpu_ref|\w*list_(head|node)|rb_node|mutex"
    r"|\w*spinlock\w*|rwlock_t|rw_semaphore|semaphore|seqlock_t|callback_head|rhash_head)$"
)
_SHARED = re.compile(r"rcu|(^|_)read(_|$)")


@dataclass(frozen=True)
class Resource:
    family: Family
    key: str

    def is_like(self, other: "Resource") -> bool:
        """An inline getter may count in a field, where its exported putter takes the object."""
        short, long = sorted((self.key, other.key), key=len)
        counter = long.startswith(f"{short}.") and re.search(r"ref|count|cnt|users", long)
        return self.family is other.family and (short == long or bool(counter))


@dataclass(frozen=True)
class Operation:
    resource: Resource
    sign: int
    statement: Statement
    value: str = ""  # what it is done to

    @property
    def exclusive(self) -> bool:
        return self.resource.family is Family.LOCK and not _SHARED.search(self.statement.callee)

    def __str__(self) -> str:
        what = f"{self.statement.callee}()" if self.statement.callee else "a count"
        return f"{self.statement.where}: {what} on {self.resource.key}"


def is_part(type_name: str) -> bool:
    return bool(_PART.match(type_name))


def operation(body: Body, statement: Statement) -> Operation | None:
    if not statement.callee:
        return _counting(body, statement)
    found = primitives.likely_operation(statement.callee)
    if found is None or body.is_value(statement.callee):
        return None
    return _called(body, statement, _FAMILIES[found.resource], 1 if found.takes else -1)


def _called(body: Body, call: Statement, family: Family, sign: int) -> Operation | None:
    pointers = [a for a in call.arguments if body.is_pointer(a)]
    returned = body.type_of(call.target) if body.is_value(call.target) else ""
    if family is Family.REFERENCE and sign > 0 and "*" in returned:
        pointers = [call.target]
    elif family is Family.REFERENCE and sign > 0 and re.search(r"long|char|short|u\d|__", returned):
        return None  # it gets a number
    elif re.search(r"cache_free|devm_|pool_free", call.callee):
        pointers = pointers[1:]
    if pointers:
        key = _key(body, pointers[0])
    else:
        key = re.sub(r"un(?=lock)|(?<=_)try", "", call.callee) if family is Family.LOCK else ""
    return Operation(Resource(family, key), sign, call, "".join(pointers[:1])) if key else None


def _key(body: Body, pointer: str) -> str:
    pointee = body.pointee(pointer)
    if pointee and not is_part(pointee):
        return pointee
    source, statement = body.origin(pointer)
    place = body.addressed(pointer) or body.loaded(pointer)
    if place:
        return "" if place.local else re.sub(r"\.(rlock|refs|refcount|counter)$", "", place.key)
    if statement and statement.callee:
        stored = (p.key for s, p in body.stores() if body.origin(s.value)[0] == source)
        return next(stored, f"{statement.callee}()" if pointee else "")
    return body.pointee(source)


def _counting(body: Body, statement: Statement) -> Operation | None:
    """`object->count++` and `--`, which the dump writes as adding -1 or the type's maximum."""
    place = body.place(statement.target) if statement.target else None
    if place is None or place.local or not place.key:
        return None
    step = re.fullmatch(r"(\S+) \+ (-?\d+)", body.origin(statement.value)[0])
    source = body.loaded(step[1]) if step else None
    if not (step and source and source.key == place.key):
        return None
    sign = {1: 1, -1: -1, 2**8 - 1: -1, 2**16 - 1: -1, 2**32 - 1: -1, 2**64 - 1: -1}.get(
        int(step[2])
    )
    return Operation(Resource(Family.REFERENCE, place.key), sign, statement) if sign else None
