"""What a call may read and write. A callee that is not known may write all that it is given."""

import re
from dataclasses import dataclass

from livesmith_builder.audit.resources import is_part, operation
from livesmith_builder.audit.statements.assembly import assembly
from livesmith_builder.audit.values import Body, Place, Program
from livesmith_kernel.binary.compiled import Compiled
from livesmith_kernel.binary.gimple import Statement

_MESSAGES = (
    r"\w*printk\w*|(dev|netdev)_(emerg|alert|crit|err|warn|notice|info|dbg)\w*|dynamic_\w+",
    r"\w*ratelimit\w*|(do_)?trace_\w+|dump_stack|print_hex_dump\w*|audit_log\w*",
    r"\w+_(dbg|debug|warn|warning)",
    # The compiler's and the sanitisers' own.
    r"builtin_(expect|constant_p|(dynamic_)?object_size|unreachable)|compiletime_\w+",
    r"instrument_\w+|fortify_\w+|k[acm]+san_\w+|(read|write)_overflow\w*",
    r"lockdep_\w+|lock_is_held\w*|\w*lock\w*_held|bad_\w+_size|[a-z]+_wrong_size|might_\w+",
)
# These leave nothing behind either that later code goes by.
_WITHOUT_TRACE = (
    r"builtin_(?!mem(cpy|move|set)|strn?c[pa])\w+",
    # Waiting, and read-side critical sections.
    r"cond_resched\w*|synchronize_\w+|rcu_barrier|rcu_read_\w+|[mun]delay|const_udelay",
    r"msleep|usleep_range|cpu_relax|preempt_\w+|(arch_)?local_(bh|irq)_\w+|k(un)?map\w*",
    # Answers to user space.
    r"copy_(to|from)_(user|sockptr\w*|iter\w*)|clear_user|put_cmsg|seq_(printf|put\w+)",
    r"sysfs_emit\w*|(nla|nlmsg|genlmsg)_\w+",
    # Making a packet's bytes accessible.
    r"pskb_(\w+_)?may_pull\w*|skb_(header_pointer|copy_bits|linearize\w*|cow\w*)",
    r"skb_(ensure_writable|try_make_writable|vlan_inet_prepare)",
    # Shadow variables have a check of their own.
    r"klp_shadow_\w+",
)
_MESSAGE = re.compile(f"_*({'|'.join(_MESSAGES)})")
_TRACELESS = re.compile(f"_*({'|'.join(_MESSAGES + _WITHOUT_TRACE)})")
# Of a function whose body is not at hand, only a name such as these says that it just asks.
_ASKS = re.compile(
    r"(^|_)(is|has|can|may|capable|valid|validate|check|verify|permission|allowed|equal|empty"
    r"|find|lookup|search|load|peek|first|next|last|prev|len|length|size|type|match|test"
    r"|\w*hash\w*(?<!unhash)|crc\w+|csum|now)(_|$)|^_*(str(n?len|[rn]?chr|n?str)|memchr\w*|kstrto\w+"
    r"|\w*cmp|ktime_\w+|get_random_\w+|\w*jiffies\w*)$"
)
_CHANGES = re.compile(
    r"(^|_)(and|or|set|clear|add|insert|del|remove|update|init|create|write)(_|$)"
)
_COPIES = re.compile(
    r"_*(builtin_|underlying_)?(mem(cpy|move|set)|str[nls]?c(py|at)|v?sc?n?printf)"
)
_BOOKKEEPING = re.compile(r"__|.*\._msg$")  # WARN_ONCE's flags, and netlink's error messages
_ANSWERS = re.compile(r"_*(copy_to_(user|sockptr\w*|iter)|put_cmsg|nla_put\w*)")


@dataclass(frozen=True)
class Footprint:
    reads: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()
    # It may also write whatever its pointer arguments lead to.
    writes_arguments: bool = False

    @property
    def is_pure(self) -> bool:
        return not (self.writes or self.writes_arguments)


def is_message(callee: str) -> bool:
    """Whether it only prints, traces or asserts."""
    return bool(_MESSAGE.fullmatch(callee))


def is_copy(callee: str) -> bool:
    """Whether it writes its first argument, and only reads the others."""
    return bool(_COPIES.fullmatch(callee))


def is_bookkeeping(place: Place) -> bool:
    return bool(_BOOKKEEPING.match(place.key))


def is_answer(callee: str) -> bool:
    """Whether it hands data to user space."""
    return bool(_ANSWERS.fullmatch(callee))


def is_named(place: Place) -> bool:
    """Whether its key tells it from other memory, as `struct list_head.next` does not."""
    return bool(place.key) and not is_part(place.key.partition(".")[0])


class Callees:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._known: dict[Body, Footprint] = {}

    def of(self, unit: Compiled, body: Body, call: Statement) -> Footprint:
        name = call.callee
        if body.is_value(name) or is_copy(name):
            return Footprint(writes_arguments=True)
        if name[0] == "." or _TRACELESS.fullmatch(name):
            return Footprint()
        if found := self._program.find(unit, name):
            return self.of_body(*found)
        asks = _ASKS.search(name) and not (_CHANGES.search(name) or operation(body, call))
        return Footprint(writes_arguments=not asks)

    def of_body(self, unit: Compiled, body: Body) -> Footprint:
        if body not in self._known:
            self._known[body] = Footprint()  # for a function that calls itself
            self._known[body] = self._work_out(unit, body)
        return self._known[body]

    def _work_out(self, unit: Compiled, body: Body) -> Footprint:
        reads: set[str] = set()
        writes: set[str] = set()
        open_ended = False
        for _, place in body.stores():
            if not is_named(place):
                open_ended = True
            elif not is_bookkeeping(place):
                writes.add(place.key)
        for statement in body.statements:
            if statement.is_asm:
                code = assembly(statement)
                written = [place for place in map(body.place, code.written) if place]
                written = [p for p in written if not (p.local or is_bookkeeping(p))]
                writes.update(place.key for place in written if is_named(place))
                open_ended |= code.acts or not all(map(is_named, written))
            places = [body.place(statement.value) if statement.value else None]
            if statement.callee:
                inner = self.of(unit, body, statement)
                reads |= inner.reads
                writes |= inner.writes
                pointers = [a for a in statement.arguments if body.is_pointer(a)]
                places = [body.addressed(pointer) for pointer in pointers]
                if inner.writes_arguments:
                    given = places[:1] if is_copy(statement.callee) else places
                    lasting = [place for place in given if not (place and place.local)]
                    named = [place.key for place in lasting if place and is_named(place)]
                    writes.update(named)
                    open_ended |= not given or len(named) < len(lasting)
            named_places = (p for p in places if p and not p.local and is_named(p))
            reads.update(p.key for p in named_places if not is_bookkeeping(p))
        return Footprint(frozenset(reads), frozenset(writes), open_ended)
