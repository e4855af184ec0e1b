"""Whether code may sleep at a place, as far as its function and that one's callers show."""

import re
from functools import cached_property

from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.tokens import is_name
from livesmith_kernel.c.types.written import written
from livesmith_kernel.c.users import Site, Source
from livesmith_patcher.propose.state.fields.calls import Call, calls_in, openers, tokens_of
from livesmith_patcher.propose.state.fields.gained import Mention

MAX_DEPTH, MAX_CALLERS = 4, 12
SLEEPS = re.compile(
    r"mutex_lock\w*|down(_read|_write)?(_killable|_interruptible|_nested)*|wait_for_completion\w*"
    r"|cancel_(delayed_)?work_sync|flush_(delayed_)?work|might_(sleep|fault)|msleep\w*|usleep_range"
    r"|lock_sock(_nested)?|rtnl_lock|inode_lock(_shared|_nested)*|mmap_(read|write)_lock(_killable)?"
    r"|synchronize_(s?rcu|net)|copy_(from|to)_user|v?memdup_user\w*|v[mz]alloc|cond_resched"
    r"|(refcount|atomic)_dec_and_(mutex|rtnl)_lock"
)
_WAITING_FLAGS = re.compile(r"GFP_(KERNEL(_ACCOUNT)?|NOFS|NOIO|USER)( ?\| ?__GFP_\w+)*")
# Any lock that is not known to sleep is taken to spin.
_ENTERS = re.compile(
    r"(\w*_)?(try|seq)?lock(?!_init)(_\w+)?|(local_\w+|preempt|pagefault)_(disable|save)\w*"
    r"|get_cpu\w*|kmap_atomic|(scoped_)?guard|\w+_begin(_\w+)?|prepare_to_wait\w*"
    r"|_*set_current_state|idr_preload|\w+_preload|\w+_map_lock"
)
_LEAVES = re.compile(
    r"(?!mutex_|rtnl_|inode_|mmap_|folio_|unlock_page)\w*unlock\w*"
    r"|(local_\w+|preempt|pagefault)_(enable|restore)\w*"
    r"|put_cpu\w*|kunmap_atomic|finish_wait|\w+_preload_end"
)
_ASKS_ITS_CONTEXT = re.compile(r"gfp_t|in_(atomic|interrupt|task|\w*irq|nmi)|irqs_disabled")
_BRANCHES = {"if", "else", "for", "while", "do", "case", "default", "&&", "||", "?"}


class Context:
    """Of the places in one function or macro, each given as a token of its file."""

    def __init__(self, source: Source, site: Site, depth: int = 0) -> None:
        self._source, self.site, self._depth = source, site, depth
        self.text = written(source.tree.read(site.path) or "")
        self.tokens = tokens_of(self.text, site.item)
        self._calls = [call for call in calls_in(self.text, self.tokens) if call.name != site.name]

    @classmethod
    def of(cls, source: Source, mention: Mention) -> "Context | None":
        item = mention.text.item(mention.access.span[0])
        if item is None or item.kind not in (Kind.FUNCTION, Kind.MACRO):
            return None
        return cls(source, Site(mention.path, item))

    def may_sleep(self, at: int) -> bool:
        if at in self._atomic:
            return False
        if any(self._shows(call, at) for call in self._calls):
            return True
        is_system_call = any("SYSCALL_DEFINE" in token for token in self.site.item.head)
        return is_system_call or self._callers_may_sleep

    def lock_above(self, at: int) -> Call | None:
        """The statement from which on it may not sleep, if it still may just before."""
        lock = next((call for call in self._calls if call.at == self._atomic.start), None)
        if lock and at in self._atomic and lock.stands_alone and self._leads_to(lock, at):
            return lock if self.may_sleep(lock.at - 1) else None
        return None

    @cached_property
    def _atomic(self) -> range:
        """From the first lock to the last unlock. All of it, if it drops its caller's lock."""
        enters = [
            call.at
            for call in self._calls
            if _ENTERS.fullmatch(call.name) and not SLEEPS.fullmatch(call.name)
        ]
        leaves = [call.last for call in self._calls if _LEAVES.fullmatch(call.name)]
        if leaves and (not enters or leaves[0] < enters[0]):
            return self.tokens
        if not enters:
            return range(0)
        is_left = len(leaves) >= len(enters) and leaves[-1] > enters[-1]
        return range(enters[0], leaves[-1] if is_left else self.tokens.stop)

    def _shows(self, call: Call, at: int) -> bool:
        """Whether a call that may sleep runs whenever this place does."""
        sleeps = SLEEPS.fullmatch(call.name) or any(map(_WAITING_FLAGS.fullmatch, call.arguments))
        if not sleeps or call.at in self._atomic:
            return False
        if call.at < at:
            return self._leads_to(call, at)
        between = self.text.words[at : call.at]
        exits = {"return", "goto", "break", "continue"}.intersection(between)
        asks = any(map(_ASKS_ITS_CONTEXT.fullmatch, self.site.item.tokens))
        return not (exits or asks) and self._is_plain(call, at)

    def _leads_to(self, call: Call, at: int) -> bool:
        words = self.text.words
        labels = [
            words[i]
            for i in range(call.at, at)
            if words[i] in ("case", "default")
            or (is_name(words[i]) and words[i + 1] == ":" and words[i - 1] in (";", "{", "}"))
        ]
        jumps = {words[i + 1] for i in range(self.tokens.start, call.at) if words[i] == "goto"}
        in_a_switch = len(list(openers(self.text, call.at))) > 1
        entries = jumps | ({"case", "default"} if in_a_switch else set())
        return self._is_plain(call, at) and entries.isdisjoint(labels)

    def _is_plain(self, call: Call, at: int) -> bool:
        """Whether it is under no condition but those of the blocks around this place."""
        text, first = self.text, call.at
        while first > self.tokens.start and text.word(first - 1) not in (";", "{", "}"):
            first -= 1
        if text.word(first) == "if" and text.partner.get(first + 1, 0) > call.at:
            first += 1
        block = next(openers(text, call.at), None)
        is_around = block is not None and block in self.tokens and block in openers(text, at)
        loops = any("for_each" in word for word in text.words[first : call.at])
        return is_around and not loops and _BRANCHES.isdisjoint(text.words[first : call.at])

    @cached_property
    def _callers_may_sleep(self) -> bool:
        """None may be unknown, as those of an export or of a function in a table are."""
        if self._depth >= MAX_DEPTH:
            return False
        users = [u for u in self._source.mentions(self.site) if u.item.kind != Kind.DECLARATION]
        return 0 < len(users) <= MAX_CALLERS and all(map(self._is_called_sleeping, users))

    def _is_called_sleeping(self, user: Site) -> bool:
        if user.item.kind not in (Kind.FUNCTION, Kind.MACRO):
            return False
        caller = Context(self._source, user, self._depth + 1)
        places = [at for at in caller.tokens if caller.text.words[at] == self.site.name]
        return bool(places) and all(
            caller.text.word(at + 1) == "(" and caller.may_sleep(at) for at in places
        )
