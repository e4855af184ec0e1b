"""What a new field holds at first, which an object that predates the patch must be given too."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_kernel.c.tokens import is_name, tokenize
from livesmith_kernel.c.types.model import Form, Member
from livesmith_patcher.propose.state.fields.calls import expression_end, openers, plain
from livesmith_patcher.propose.state.fields.gained import Field, Gain, Mention, defines
from livesmith_patcher.propose.state.fields.lifetimes import Lifetime

# These neither sleep nor allocate, so a shadow variable's constructor may repeat them.
INITIALISER = re.compile(
    r"(mutex|rt_mutex|(raw_)?spin_lock|rwlock|sema|seqlock|seqcount|kref|ida|idr|hrtimer|tasklet"
    r"|ratelimit_state|ratelimit_default|u64_stats|_*skb_queue_head)_init|xa_init(_flags)?"
    r"|init_(rwsem|completion|s?wait_?queue_head|llist_(head|node)|irq_work)|(timer|tasklet)_setup"
    r"|INIT_(H?LIST_\w+|\w*WORK|RADIX_TREE)|RB_CLEAR_NODE"
)
_SETTER = re.compile(r"(atomic\w*|refcount)_set|WRITE_ONCE|RCU_INIT_POINTER|rcu_assign_pointer")
_CONSTRUCTOR = re.compile(r"(\w+_)?(init|alloc|create|new|setup|probe|ctor)(_\w+)?")
_COUNTERS = {
    "atomic_t": ".counter",
    "atomic64_t": ".counter",
    "struct refcount_struct": ".refs.counter",
}
_ZERO = ("0", "false", "NULL", "0U", "0UL", "0ULL")


@dataclass(frozen=True)
class Start:
    """C that names the new shadow variable `shadow`, and its object `obj`."""

    statements: tuple[str, ...] = ()
    path: str | None = None  # the file whose names they use
    phrase: str = "zero"
    is_copied: bool = False  # from the object, and so not the same for all


@dataclass(frozen=True)
class Store:
    mention: Mention
    value: str
    statement: str


def stores(field: Field) -> Iterator[Store]:
    """Of anything but zero."""
    found = filter(None, map(_store, field.mentions))
    return (store for store in found if store.value not in _ZERO)


def _store(mention: Mention) -> Store | None:
    text, call, place = mention.text, mention.call, f"shadow->{mention.access.member}"
    if mention.access.form is Form.NAMED:
        return None
    if text.word(mention.last + 1) == "=":
        span = text.span(mention.last + 2, expression_end(text, mention.last + 2))
        value = plain(text.text[slice(*span)])
        return Store(mention, value, f"{place} = {value};")
    if call and _SETTER.fullmatch(call.name) and not call.position(mention.access.span[0]):
        value = call.arguments[-1]
        statement = f"{call.name}({'&' * bool(mention.operation)}{place}, {value});"
        return Store(mention, value, statement)
    return None


def restarts(mention: Mention, start: Start) -> bool:
    """Whether it gives a field the very value that the field starts with."""
    if store := _store(mention):
        return store.statement in start.statements or (
            store.value in _ZERO and not start.statements
        )
    found = _initialising(mention)
    return bool(found and found[1] in start.statements)


def _initialising(mention: Mention) -> tuple[str, str] | None:
    """The part of the field that it sets up, and the call that a constructor can repeat."""
    call = mention.operation
    if not (call and INITIALISER.fullmatch(call.name)):
        return None
    part = plain(mention.text.text[mention.access.span[1] : call.spans[0][1]])
    if not all(_is_fixed(mention, code) for code in (*call.arguments[1:], *_indices(part))):
        return None
    place = f"&shadow->{mention.access.member}{part.rstrip(')')}"
    return part, f"{call.name}({', '.join((place, *call.arguments[1:]))});"


def start_of(gain: Gain, field: Field, life: Lifetime) -> Start:
    calls: dict[str, tuple[str, Mention]] = {}
    for mention in field.mentions:
        if found := _initialising(mention):
            calls.setdefault(found[0], (found[1], mention))
    if calls:
        statements, mentions = zip(*calls.values(), strict=True)
        return Start(statements, mentions[0].path, f"{mentions[0].quote} leaves it")
    old = gain.record.member(field.name.removeprefix(COPY_PREFIX))
    if old and not gain.is_nameless and (copy := _seeding(gain, old, field.member)):
        return Start((f"if (obj)\n\t{copy}",), None, f"a copy of {old.name}", is_copied=True)
    early = [store for store in stores(field) if _constructs(store.mention, life)]
    if len({store.value for store in early}) == 1 and _is_fixed(early[0].mention, early[0].value):
        store = early[0]
        phrase = f"{store.value}, after {store.mention.quote}"
        return Start((store.statement,), store.mention.path, phrase)
    return Start()


def _seeding(gain: Gain, old: Member, new: Member) -> str | None:
    """For a field that takes the place of one with another type."""
    source, place = f"(({gain.type} *)obj)->{old.name}", f"shadow->{new.name}"
    kinds, names = {old.type.kind, new.type.kind}, (old.type.canonical, new.type.canonical)
    if kinds <= {"integer", "bool", "enum"} or (kinds == {"pointer"} and len({*names}) == 1):
        return f"{place} = {source};"
    if kinds == {"array"} and len({name.partition("[")[0] for name in names}) == 1:
        return f"memcpy({place}, {source}, {min(old.bits, new.bits) // 8});"
    counters = [_COUNTERS.get(name) for name in names]
    return f"{place}{counters[1]} = {source}{counters[0]};" if all(counters) else None


def _indices(part: str) -> list[str]:
    return re.findall(r"\[(.*?)\]", part)


def _constructs(mention: Mention, life: Lifetime) -> bool:
    """Whether it is a plain statement of a function that sets objects up."""
    text, call = mention.text, mention.call
    first = call.at if call else text.index(mention.access.span[0])
    is_plain = text.word(first - 1) in (";", "{", "}") and len([*openers(text, first)]) == 1
    is_early = mention.function in life.makers or _CONSTRUCTOR.fullmatch(mention.function)
    return is_plain and bool(is_early) and mention.access.form is not Form.DESIGNATOR


def _is_fixed(mention: Mention, code: str) -> bool:
    """Whether it means the same at the end of the file, and calls no function."""
    words = [word for word, _ in tokenize(code)] + [""]
    return not {"->", "."} & {*words} and all(
        word.isupper()
        or word in ("true", "false")
        or (words[at + 1] != "(" and defines(mention.text.text, word))
        for at, word in enumerate(words)
        if is_name(word)
    )
