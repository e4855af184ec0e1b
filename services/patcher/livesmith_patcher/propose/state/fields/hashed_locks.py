"""A new spinlock needs no memory of its object's: a table has one for each hash of an address.

It cannot be a shadow variable, since it is taken where allocating one may fail.
"""

from collections.abc import Iterator

from livesmith_kernel.c import primitives
from livesmith_kernel.c.items import Kind, outline
from livesmith_kernel.c.primitives import Resource
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.tokens import calls
from livesmith_patcher.propose.state.control_flow import Body
from livesmith_patcher.propose.state.fields.accessors import Accessors
from livesmith_patcher.propose.state.fields.added_fields import AddedFields, Field, Mention
from livesmith_runtime.text import first_few

_BITS = 8
_UNLOCKED = {
    "spinlock_t": "__SPIN_LOCK_UNLOCKED",
    "raw_spinlock_t": "__RAW_SPIN_LOCK_UNLOCKED",
    "rwlock_t": "__RW_LOCK_UNLOCKED",
}
_SLEEPING = ("struct mutex", "struct rw_semaphore")


def is_lock(field: Field) -> bool:
    return field.member.type.spelled in (*_UNLOCKED, *_SLEEPING)


def _does(mention: Mention, *, takes: bool) -> bool:
    call = mention.operation
    return call is not None and primitives.operation(call.name) == (Resource.LOCK, takes)


def gives_up(mention: Mention) -> bool:
    return _does(mention, takes=False)


def drop_setup(accessors: Accessors, mention: Mention, why: str) -> bool:
    call = mention.operation
    if call and primitives.INITIALISES.fullmatch(call.name):
        accessors.drop(mention.path, call, why)
        return True
    return False


def can_share(added: AddedFields, field: Field) -> bool:
    if field.member.type.spelled not in _UNLOCKED or not all(m.access.base for m in field.mentions):
        return False
    if nester := _nester(field):
        raise Refused(
            f"{nester} may hold the new {field.name} of two objects at once, so they cannot share "
            f"a lock, and {added.type} has no unused bytes that are known to be zero."
        )
    return True


def _takers(field: Field) -> list[Mention]:
    return [m for m in field.mentions if _does(m, takes=True) or "guard" in m.quote]


def _under(field: Field) -> Iterator[tuple[str, str]]:
    """Each function that takes it, with each that it calls before it gives it up."""
    for taker in _takers(field):
        body = Body(taker.text.text, taker.item)
        own = (m for m in field.mentions if m.item == taker.item and gives_up(m))
        ends = [node for giver in own for node in body.at(giver.line, field.name)]
        for start in body.at(taker.line, field.name):
            for node in body.after(start, ends).difference(ends):
                yield from ((taker.function, name) for name, _ in calls(node.tokens))


def _nester(field: Field) -> str | None:
    """A function that takes it for two objects, itself or through a function of the fix's files."""
    objects: dict[str, set[str]] = {}
    for mention in _takers(field):
        objects.setdefault(mention.function, set()).add(mention.pointer)
        if len(objects[mention.function]) > 1 or "_nest" in (mention.access.call or ""):
            return mention.function
    items = (item for text in {m.text for m in field.mentions} for item in outline(text.text))
    bodies = {item.name: set(item.tokens) for item in items if item.kind is Kind.FUNCTION}
    leading = set(objects)
    while more := {name for name, words in bodies.items() if words & leading} - leading:
        leading |= more
    return min((holder for holder, callee in _under(field) if callee in leading), default=None)


def share(accessors: Accessors, added: AddedFields) -> None:
    candidate, name, [field] = accessors.candidate, added.identifier("lock"), added.fields
    accessors.header(
        name,
        f"The {field.name} that the fix adds to {added.type}, by a hash of the object's address.",
        f"#include <linux/hash.h>\n\n{added.forward}"
        f"struct {name} {{\n\t{field.declaration}\n}};\n"
        f"extern struct {name} {name}_table[1 << {_BITS}];\n\n"
        f"static inline struct {name} *{name}(const {added.type} *obj)\n"
        f"{{\n\treturn &{name}_table[hash_ptr(obj, {_BITS})];\n}}\n",
    )
    users, why = [], f"{field.name} is in a table, which is always ready."
    for mention in field.mentions:
        if not drop_setup(accessors, mention, why):
            accessors.redirect(mention, name, name)
            users.append(mention.path)
    entry = f"{{ {_UNLOCKED[field.member.type.spelled]}({field.name}) }}"
    table = f"struct {name} {name}_table[] = {{\n\t[0 ... {(1 << _BITS) - 1}] = {entry}\n}};\n"
    accessors.append(accessors.home(users or [added.path]), table, name)
    candidate.note_edit(added.path, None, f"Take {field.name} of {added.type} from a table.")
    candidate.reasons.append(
        f"{field.name} needs no memory of its own, so taking it cannot fail, and objects that "
        "predate the patch have one too."
    )
    called = {callee for _, callee in _under(field) if not primitives.only_asks(callee)}
    if callees := sorted(called - {"if", "for", "while", "switch", "return"}):
        candidate.review.append(
            f"One pair of {added.type} objects in {1 << _BITS} shares one {field.name}, and "
            f"{first_few(callees, 8)} run under it. If that code takes the {field.name} of another "
            "object, such a pair deadlocks. No direct call in the fix's files does."
        )
