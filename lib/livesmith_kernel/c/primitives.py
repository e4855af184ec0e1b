"""The kernel's primitives for locks, references, memory and deferred work, known by name."""

import re
from enum import StrEnum, auto
from functools import lru_cache
from typing import NamedTuple


class Resource(StrEnum):
    LOCK = auto()  # also RCU's read side, and having interrupts or preemption off
    REFERENCE = auto()
    MEMORY = auto()
    REGISTRATION = auto()  # a place in a list or a table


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
# For a reader to whom a miss costs more than a false match: a verb anywhere in the name counts.
_LIKELY_OPERATIONS = (
    (
        None,
        r"^(builtin|nla|nlmsg|seq|skb_put|(get|put)_(unaligned|user|random|current|cmsg)|ktime"
        r"|trace|klp_shadow|instrument|kasan|kcsan|kmsan|lockdep|check|preempt|local_bh|raw_cpu"
        r"|this_cpu|size)|_is_|_(held|locked|empty|valid)$",
    ),
    (Operation(Resource.LOCK, takes=False), r"unlock|^up$|^up_(read|write)$|^release_sock$"),
    (Operation(Resource.LOCK, takes=True), r"(^|_)(try)?lock(_|$)|^down(_|$)"),
    (
        Operation(Resource.REFERENCE, takes=False),
        r"(^|_)(put|release|dec|unref|unpin|uncharge|ungrab|drop)(_|$)|^(i|d|f|mnt|dq|mm)put$"
        r"|^brelse$|^mmdrop$|^(atomic\w*|refcount)_sub",
    ),
    (Operation(Resource.MEMORY, takes=False), r"free|^consume_skb$"),
    (
        Operation(Resource.REFERENCE, takes=True),
        r"(^|_)(try)?(get|hold|grab|inc|ref|pin|charge|acquire)(_|$)"
        r"|^(i|d|f|mnt|dq|mm)(get|hold|grab)$|^(atomic\w*|refcount)_add",
    ),
    (Operation(Resource.MEMORY, takes=True), r"alloc|^k(mem|str)dup"),
    (
        Operation(Resource.REGISTRATION, takes=False),
        r"(^|_)(unregister|deregister|del|remove|erase|unlink|unhash)(_|$)",
    ),
    (Operation(Resource.REGISTRATION, takes=True), r"(^|_)(register|add|insert|link)(_|$)"),
)
_LIKELY_ROWS = [(operation, re.compile(pattern)) for operation, pattern in _LIKELY_OPERATIONS]

# Each of these matches the whole of a name.
HOLDS = re.compile(r"\w*(hold|get|grab|pin|refcount_inc)\w*")
ALLOCATES = re.compile(r"\w*(alloc|memdup)\w*")
ALLOCATES_ZEROED = re.compile(r"\w*[zc]alloc\w*|alloc_(net|ether)dev\w*|scsi_host_alloc")
# The allocators' own, which end the life of their argument and take NULL.
FREES = re.compile(r"_*(devm_|sock_)?(kv?z?|v)free(_\w+)?|(kmem_cache|mempool)_free")
COPIES = re.compile(r"\w*(memcpy|memmove|memdup|realloc|copy_(to|from)_)\w*")
# These neither sleep nor allocate, so they may be repeated anywhere and need no undoing.
INITIALISES = re.compile(
    r"(mutex|rt_mutex|(raw_)?spin_lock|rwlock|sema|seqlock|seqcount|ida|idr|hash|hrtimer|tasklet"
    r"|ratelimit_state|ratelimit_default|u64_stats|_*skb_queue_head)_init|xa_init(_flags)?"
    r"|init_(rwsem|completion|s?wait_?queue_head|llist_(head|node)|irq_work)|(timer|tasklet)_setup"
    r"|INIT_(H?LIST_\w+|\w*WORK|RADIX_TREE)|RB_CLEAR_NODE"
)
# These store their last argument in their first, and those load their only one.
STORES = re.compile(
    r"(atomic\w*|refcount)_set|WRITE_ONCE|RCU_INIT_POINTER|rcu_assign_pointer|smp_store_release"
)
LOADS = re.compile(
    r"READ_ONCE|(atomic\w*|refcount|kref)_read(_acquire)?|smp_load_acquire"
    r"|rcu_(access_pointer|dereference\w*)"
)
UNDOES = re.compile(
    r"\w*(unregister|deregister|destroy|remove|release|free|stop|exit|cleanup|fini)\w*"
)
QUEUES = re.compile(
    r"(schedule|queue|mod)_(delayed_|rcu_)?work(_on|_node)?|(mod|add)_timer(_on)?|timer_reduce"
    r"|hrtimer_start\w*"
)
# The first returns false if the work or timer was pending, and the others true.
QUEUES_ONCE = re.compile(r"(schedule|queue)_(delayed_|rcu_)?work(_on|_node)?")
QUEUES_ANEW = re.compile(r"mod_delayed_work(_on)?|mod_timer|timer_reduce")
CANCELS = re.compile(
    r"cancel_(delayed_)?work(_sync)?|(del_timer|timer_delete|timer_shutdown)(_sync)?"
)
CANCELS_AND_WAITS = re.compile(
    r"cancel_(delayed_)?work_sync|(del_timer|timer_delete|timer_shutdown)_sync|hrtimer_cancel"
)
# For each call that queues an RCU callback, the one that waits until all such have run.
RCU_BARRIERS = {
    "call_rcu": "rcu_barrier",
    "call_rcu_hurry": "rcu_barrier",
    "call_rcu_tasks": "rcu_barrier_tasks",
    "call_rcu_tasks_trace": "rcu_barrier_tasks_trace",
    "call_srcu": "srcu_barrier",
}
# Any of a kind does the work of any other.
SAFEGUARDS = {
    "an RCU grace period": re.compile(r"synchronize_\w+|\w*call_s?rcu\w*|s?rcu_barrier"),
    "an RCU read lock": re.compile(r"_*s?rcu_read_lock\w*"),
    "a wait for a timer or work": re.compile(r"(cancel|del|timer)_\w+_sync|_*flush_\w*work\w*"),
}
_DESTRUCTORS = (
    (r"kmem_cache_create\w*|KMEM_CACHE\w*", "kmem_cache_destroy"),
    (r"(alloc|create)_\w*workqueue", "destroy_workqueue"),
    (r"_*alloc_percpu\w*", "free_percpu"),
    (r"k[vz]*[mzc]alloc\w*|v[mz]alloc\w*", "kvfree"),
    (r"mempool_create\w*", "mempool_destroy"),
    (r"kthread_run", "kthread_stop"),
    (r"proc_create\w*|proc_mkdir", "proc_remove"),
    (r"debugfs_create_\w+", "debugfs_remove"),
    (r"register_sysctl\w*", "unregister_sysctl_table"),
)
_WAITS = re.compile(
    r"(flush|drain)_\w*work\w*|(cancel|disable)_\w*work_sync|(del_timer|timer_\w+)_sync"
    r"|synchronize_\w+|s?rcu_barrier|wait_(event|for_completion)\w*|hrtimer_cancel|tasklet_kill"
    r"|irq_work_sync|kthread_(flush|cancel)_\w+"
)
_SLEEPS = re.compile(
    r"GFP_(KERNEL|NOFS|NOIO|USER)\w*|mutex_lock\w*|down(_read|_write)?(_killable|_interruptible)?"
    r"|lock_sock(_nested)?|rtnl_lock|inode_lock\w*|mmap_(read|write)_lock\w*|v[mz]alloc|msleep\w*"
    r"|usleep_range|schedule(_timeout\w*)?|cond_resched|copy_(from|to)_user|(get|put)_user"
    r"|down_(read|write)_nested|might_(sleep|fault)|v?memdup_user\w*"
    r"|(refcount|atomic)_dec_and_(mutex|rtnl)_lock"
)
_SPINNING_WAITS = re.compile(r"(del_timer|timer_\w+)_sync|hrtimer_cancel")
_ATOMIC = re.compile(
    r"((raw_)?spin|read|write|rcu_read)_lock(_bh|_irq|_irqsave|_nested)?|bh_lock_sock"
    r"|(local_bh|local_irq|preempt)_(disable|save)"
)
# Beside the locks.
_BEGINS_ATOMIC = re.compile(
    r"get_cpu\w*|kmap_atomic|\w+_begin(_\w+)?|prepare_to_wait\w*|_*set_current_state|\w+_preload"
)
_ENDS_ATOMIC = re.compile(r"put_cpu\w*|kunmap_atomic|finish_wait|\w+_preload_end")
_SLEEPING_UNLOCKS = re.compile(r"(mutex|rtnl|inode|mmap|folio)_\w+|unlock_page|up\w*|release_sock")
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


@lru_cache(maxsize=2**14)
def likely_operation(name: str) -> Operation | None:
    """Wider than `operation`: it also knows counts, charges and registrations."""
    bare = name.lstrip("_")
    return next((found for found, pattern in _LIKELY_ROWS if pattern.search(bare)), None)


def destructor_of(name: str) -> str | None:
    """What takes the result of this call, and undoes it."""
    return next((undoer for pattern, undoer in _DESTRUCTORS if re.fullmatch(pattern, name)), None)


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


def may_forbid_sleep(name: str) -> bool:
    """Any lock that is not known to sleep is taken to spin."""
    locks = operation(name) == (Resource.LOCK, True) and not may_sleep(name)
    return locks or _BEGINS_ATOMIC.fullmatch(name) is not None


def may_allow_sleep(name: str) -> bool:
    unlocks = operation(name) == (Resource.LOCK, False) and not _SLEEPING_UNLOCKS.fullmatch(name)
    return unlocks or _ENDS_ATOMIC.fullmatch(name) is not None


def only_computes(name: str) -> bool:
    """Its result follows from the values of its arguments, and it reads no memory."""
    return _COMPUTES.fullmatch(name) is not None


def only_asks(name: str) -> bool:
    """It may read memory, and changes none."""
    return only_computes(name) or bool(_ASKS.fullmatch(name) and not _ACTS.search(name))


def only_logs(name: str) -> bool:
    return _LOGS.fullmatch(name) is not None
