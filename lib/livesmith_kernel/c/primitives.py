"""The kernel's primitives for locks, references and memory, known by how the kernel names them."""

import re
from enum import StrEnum, auto
from functools import lru_cache
from typing import NamedTuple


class Resource(StrEnum):
    LOCK = auto()  # also RCU's read side, and having interrupts or preemption off
    REFERENCE = auto()
    MEMORY = auto()


class Operation(NamedTuple):
    resource: Resource
    takes: bool  # or else it gives back


_CONTEXTS = "local_bh|local_irq|preempt|migrate|pagefault"
# The first row that matches the whole name decides. None is a look-alike, which does neither.
_OPERATIONS = (
    (
        None,
        r"_*(builtin|nla|nlmsg|seq|skb_put|(get|put)_(unaligned|user|random|current|cmsg|order)"
        r"|ktime|trace|lockdep|klp_shadow|(raw|this)_cpu)\w*|\w*_is_\w*|\w*(drv|plat)data\w*"
        r"|\w*_(held|locked|owned|empty|valid|read)(?<!down_read)(?<!up_read)"
        r"|\w*(lock|mutex|rwsem)_(init|destroy)\w*|\w*assert\w*|no_free_ptr|__free",
    ),
    (
        Operation(Resource.LOCK, takes=False),
        rf"(\w*_)?\w*unlock(_\w+)?|up(_read|_write)?|release_sock|({_CONTEXTS})_(enable|restore)",
    ),
    (
        Operation(Resource.LOCK, takes=True),
        rf"(\w*_)?(try|seq)?lock(_\w+)?|down(_\w+)?|(scoped_)?guard|({_CONTEXTS})_(disable|save)",
    ),
    (
        Operation(Resource.MEMORY, takes=False),
        r"\w*free(_\w+)?|(\w*_)?consume_skb\w*|(\w*_)?destroy(_\w+)?",
    ),
    (
        Operation(Resource.REFERENCE, takes=False),
        r"(\w*_)?((i|d|f|mnt|dq|mm)?put|release|unref|unpin|close)(_\w+)?|brelse|mmdrop"
        r"|refcount_(dec|sub)\w*",
    ),
    (Operation(Resource.MEMORY, takes=True), r"\w*(alloc|memdup|strn?dup|clone)\w*"),
    (
        Operation(Resource.REFERENCE, takes=True),
        r"(\w*_)?(try|i|d|f|mnt|dq|mm)?(get|hold|grab|pin)(_\w+)?|refcount_(inc|add)\w*",
    ),
)
_ROWS = [(operation, re.compile(pattern)) for operation, pattern in _OPERATIONS]
_WAITS = re.compile(
    r"(flush|drain)_\w*work\w*|(cancel|disable)_\w*work_sync|(del_timer|timer_\w+)_sync"
    r"|synchronize_\w+|s?rcu_barrier|wait_(event|for_completion)\w*|hrtimer_cancel|tasklet_kill"
    r"|irq_work_sync|kthread_(flush|cancel)_\w+"
)
_SLEEPS = re.compile(
    r"GFP_(KERNEL|NOFS|NOIO|USER)\w*|mutex_lock\w*|down(_read|_write)?(_killable|_interruptible)?"
    r"|lock_sock(_nested)?|rtnl_lock|inode_lock\w*|mmap_(read|write)_lock\w*|v[mz]alloc|msleep\w*"
    r"|usleep_range|schedule(_timeout\w*)?|cond_resched|copy_(from|to)_user|(get|put)_user"
)
_SPINNING_WAITS = re.compile(r"(del_timer|timer_\w+)_sync|hrtimer_cancel")
_ATOMIC = re.compile(
    r"((raw_)?spin|read|write|rcu_read)_lock(_bh|_irq|_irqsave|_nested)?|bh_lock_sock"
    r"|(local_bh|local_irq|preempt)_(disable|save)"
)
# Called for their result, these also change something.
_ACTS = re.compile(
    r"(^|_)(and|set|clear|(cmp)?xchg\d*|fetch|inc|dec|add|sub|del|insert|remove|push|pop|put"
    r"|(try)?get|(try)?lock|\w*alloc\w*|init|reset|update|write|(mem|str)\w*cpy|copy|kstrto\w+)(_|$)"
)
_COMPUTES = re.compile(
    r"(un)?likely|(min|max|clamp)(_t|3)?|abs|offsetof(end)?|round_?(up|down)|h?weight\d*|f[fl]s\d*"
    r"|ilog2|[bl]e\d+_to_cpu|cpu_to_[bl]e\d+|nto[hn][sl]|hton[sl]|size_(mul|add|sub)|container_of"
    r"|(struct|array)_size|sizeof(_field)?|typeof|(IS|PTR|ERR)_\w+|ARRAY_SIZE|BIT(_ULL)?"
    r"|GENMASK(_ULL)?|FIELD_GET|\w*ALIGN\w*|DIV_ROUND_\w+|S_IS\w+"
)
_ASKS = re.compile(
    r"(mem|strn?(case)?)cmp|strn?len|memchr(_inv)?|[bl]e\d+_to_cpup|test_bit|\w*capable"
    r"|(\w+_)?(is|has)_\w+|atomic\w*_read|(refcount|kref)_read|READ_ONCE|WARN(_ON)?(_ONCE)?"
    r"|\w+_(len|length|size|empty|valid|ok|enabled|equal|count)"
)
_LOGS = re.compile(
    r"printk\w*|(pr|trace)_\w+|\w+_(dbg|debug|warn|notice)(_ratelimited|_once)?"
    r"|(dev|netdev|net|bt_dev|wiphy|drm|btrfs|xfs|f2fs|ibdev)_(err|info)(_ratelimited|_once)?"
    r"|\w*(DEBUG|DBG|dprintk)\w*|lockdep_assert\w+|might_sleep|NL_SET_ERR_MSG\w*"
)


@lru_cache(maxsize=2**14)
def operation(name: str) -> Operation | None:
    return next((found for found, pattern in _ROWS if pattern.fullmatch(name)), None)


def are_opposites(a: str, b: str) -> bool:
    """As a get and a put, or a lock and an unlock."""
    first, second = operation(a), operation(b)
    if first is None or second is None or first.takes == second.takes:
        return False
    return (first.resource is Resource.LOCK) == (second.resource is Resource.LOCK)


def waits(name: str) -> bool:
    """Whether it returns only once other code has finished."""
    return _WAITS.fullmatch(name) is not None


def may_sleep(name: str) -> bool:
    """Of a function, or of an allocation's flags."""
    return bool(_SLEEPS.fullmatch(name) or (waits(name) and not _SPINNING_WAITS.fullmatch(name)))


def forbids_sleep(name: str) -> bool:
    return _ATOMIC.fullmatch(name) is not None


def only_computes(name: str) -> bool:
    """Its result follows from the values of its arguments, and it reads no memory."""
    return _COMPUTES.fullmatch(name) is not None


def only_asks(name: str) -> bool:
    """It may read memory, and changes none."""
    return only_computes(name) or bool(_ASKS.fullmatch(name) and not _ACTS.search(name))


def only_logs(name: str) -> bool:
    return _LOGS.fullmatch(name) is not None
