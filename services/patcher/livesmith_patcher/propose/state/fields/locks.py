"""A new lock needs no memory of its object's: a table has one for each hash of an address."""

import re
from collections.abc import Iterator

from livesmith_kernel.c.items import Kind, outline
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.model import Form
from livesmith_patcher.propose.state.fields.calls import calls_in, plain, tokens_of
from livesmith_patcher.propose.state.fields.edits import Edits
from livesmith_patcher.propose.state.fields.gained import Field, Gain, Mention
from livesmith_patcher.propose.state.work import Work
from livesmith_runtime.text import first_few

_BITS = 8
_UNLOCKED = {
    "struct mutex": "__MUTEX_INITIALIZER",
    "struct rw_semaphore": "__RWSEM_INITIALIZER",
    "spinlock_t": "__SPIN_LOCK_UNLOCKED",
    "raw_spinlock_t": "__RAW_SPIN_LOCK_UNLOCKED",
    "rwlock_t": "__RW_LOCK_UNLOCKED",
}
_SETUP = re.compile(r"(mutex|(raw_)?spin_lock|rwlock)_init|init_rwsem|mutex_destroy")
_TAKES = re.compile(r"(mutex|(raw_)?spin|read|write)_(try)?lock(?!_init)\w*|down_(read|write)\w*")
_GIVES = re.compile(r"(mutex|(raw_)?spin|read|write)_unlock\w*|up_(read|write)")
_GUARDS = re.compile(r"\b(scoped_)?guard ?\(")
_ASSERTS = re.compile(r"lockdep_\w+|assert_\w*spin_locked")
# These take no lock of any driver's, and wait for nothing.
_LEAVES = re.compile(
    r"_*(h?list_\w+|(READ|WRITE)_ONCE|(un)?likely|(read|write)[bwlq]|udelay|m(in|ax)(_t)?|IS_ERR"
    r"|atomic\w+|mem(set|cpy)|\w+_bit|(pr|dev)_(err|warn|info|debug|dbg)\w*|WARN\w*|kfree)"
)

_TABLE = """\
/* A lock that can sleep points to itself, so each entry has an initialiser of its own. */
#define {M}_1(i) {{ {unlocked}({name}_table[i].{field}) }}
#define {M}_4(i) {M}_1(i), {M}_1(i + 1), {M}_1(i + 2), {M}_1(i + 3)
#define {M}_16(i) {M}_4(i), {M}_4(i + 4), {M}_4(i + 8), {M}_4(i + 12)
#define {M}_64(i) {M}_16(i), {M}_16(i + 16), {M}_16(i + 32), {M}_16(i + 48)
struct {name} {name}_table[] = {{
	{M}_64(0), {M}_64(64), {M}_64(128), {M}_64(192)
}};
#undef {M}_1
"""
_PLAIN_TABLE = """\
struct {name} {name}_table[] = {{
	[0 ... {last}] = {{ {unlocked}({field}) }}
}};
"""


def is_lock(field: Field) -> bool:
    return field.member.type.spelled in _UNLOCKED


def sleeps(field: Field) -> bool:
    return field.member.type.spelled.startswith("struct ")


def takers(field: Field) -> set[str]:
    return {m.function for m in field.mentions if m not in _doing(field, _SETUP)}


def gives_up(mention: Mention) -> bool:
    return bool(mention.operation and _GIVES.fullmatch(mention.operation.name))


def drop_setup(edits: Edits, mention: Mention, why: str) -> bool:
    call = mention.operation
    if call and _SETUP.fullmatch(call.name):
        edits.drop(mention.path, call, why)
        return True
    return False


def can_share(work: Work, gain: Gain, field: Field) -> bool:
    """A spinlock must: it is taken where allocating a shadow variable may fail."""
    if not is_lock(field):
        return False
    if any(m.access.form not in (Form.ARROW, Form.DOT) for m in field.mentions):
        return False
    nester = _nester(work, field)
    if sleeps(field):
        return not nester and not _escapes(field)
    if nester:
        raise Refused(
            f"{nester} may hold the new {field.name} of two objects at once, so they cannot share "
            f"a lock, and {gain.type} has no unused bytes that are known to be zero."
        )
    return True


def _doing(field: Field, pattern: re.Pattern[str]) -> list[Mention]:
    return [m for m in field.mentions if m.operation and pattern.fullmatch(m.operation.name)]


def _is_guard(mention: Mention) -> bool:
    return bool(_GUARDS.search(mention.line))


def _escapes(field: Field) -> list[Mention]:
    """The uses after which it is not plain what runs under the lock, or that ask if it is held."""
    taking, givers = _doing(field, _TAKES), _doing(field, _GIVES)
    paired = {m.function for m in taking} & {m.function for m in givers}
    known = [m for m in taking + givers if m.function in paired and "trylock" not in m.line]
    known += _doing(field, _SETUP) + _doing(field, _ASSERTS)
    return [m for m in field.mentions if m not in known and not _is_guard(m)]


def _under(field: Field) -> Iterator[tuple[str, str]]:
    """Each function that takes it, with each that it calls before it last gives it up."""
    for taker in (*_doing(field, _TAKES), *filter(_is_guard, field.mentions)):
        ends = [
            giver.last
            for giver in _doing(field, _GIVES)
            if (giver.path, giver.function) == (taker.path, taker.function)
        ]
        item = taker.text.item(taker.access.span[0])
        end = max(ends, default=tokens_of(taker.text, item).stop if item else 0)
        for call in calls_in(taker.text, range(taker.last, end)):
            is_own = _TAKES.fullmatch(call.name) or _GIVES.fullmatch(call.name)
            if not (is_own and field.name in call.arguments[0]):
                yield taker.function, call.name


def _nester(work: Work, field: Field) -> str | None:
    """A function that takes it for two objects, itself or through a function of the fix's files."""
    taking = _doing(field, _TAKES) + list(filter(_is_guard, field.mentions))
    objects: dict[str, set[str]] = {}
    for mention in taking:
        objects.setdefault(mention.function, set()).add(
            plain(mention.access.pointer(mention.text.text))
        )
        if len(objects[mention.function]) > 1 or "_nest" in (mention.access.call or ""):
            return mention.function
    bodies = {
        item.name: set(item.tokens)
        for path in {mention.path for mention in field.mentions}
        for item in outline(work.read(path))
        if item.kind is Kind.FUNCTION
    }
    leading = set(objects)
    while more := {name for name, words in bodies.items() if words & leading} - leading:
        leading |= more
    return next((holder for holder, callee in _under(field) if callee in leading), None)


def share(edits: Edits, gain: Gain, field: Field) -> None:
    work, gain = edits.work, gain.only([field])
    name = gain.name("lock")
    edits.header(
        name,
        f"The {field.name} that the fix adds to {gain.type}, by a hash of the object's address.",
        f"#include <linux/hash.h>\n\n{gain.forward}"
        f"struct {name} {{\n\t{field.declaration}\n}};\n"
        f"extern struct {name} {name}_table[1 << {_BITS}];\n\n"
        f"static inline struct {name} *{name}(const {gain.in_c} *obj)\n"
        f"{{\n\treturn &{name}_table[hash_ptr(obj, {_BITS})];\n}}\n",
    )
    users = []
    for mention in field.mentions:
        if not drop_setup(edits, mention, f"{field.name} is in a table, which is always ready."):
            edits.redirect(mention, name, name)
            users.append(mention.path)
    table = (_TABLE if sleeps(field) else _PLAIN_TABLE).format(
        name=name,
        field=field.name,
        unlocked=_UNLOCKED[field.member.type.spelled],
        last=(1 << _BITS) - 1,
        M="LIVESMITH",
    )
    edits.append(edits.home(users or [gain.path]), table, name)
    work.did(gain.path, None, f"Take {field.name} of {gain.type} from a table of {1 << _BITS}.")
    work.proven.append(
        f"{field.name} needs no memory of its own, so taking it cannot fail, and objects that "
        "predate the patch have one too."
    )
    callees = sorted({callee for _, callee in _under(field) if not _LEAVES.fullmatch(callee)})
    held = [f"{first_few(callees, 8)} run under it"] * bool(callees)
    held += [f"{mention.quote} hands it on or tests it" for mention in _escapes(field)[:1]]
    if held:
        work.review.append(
            f"One pair of {gain.type} objects in {1 << _BITS} shares one {field.name}, and "
            f"{' and '.join(held)}. If that code takes or waits for the {field.name} of another "
            "object, such a pair deadlocks. No direct call in the fix's files does."
        )
