"""Whether code may sleep at a place, as far as its function, callees and callers show."""

import re
from collections.abc import Iterator
from functools import cached_property

from livesmith_kernel.c import primitives
from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.name_search import spelling
from livesmith_kernel.c.syntax_tree import Node
from livesmith_kernel.c.tokens import calls
from livesmith_kernel.c.types.written import WrittenCall, is_callee, written
from livesmith_kernel.c.users import Site, Source, is_static
from livesmith_patcher.propose.state.control_flow import Body

MAX_DEPTH, MAX_CALLERS = 4, 12
# A name that more files spell is too costly to look for.
MAX_CALLEE_DEPTH, MAX_CALLEES, MAX_FILES = 2, 8, 20
_ASKS_ITS_CONTEXT = re.compile(r"gfp_t|in_(atomic|interrupt|task|\w*irq|nmi)|irqs_disabled")


class Context:
    """Of the places in one function or macro, each given as a token of its file."""

    def __init__(self, source: Source, site: Site, depth: int = 0) -> None:
        self._source, self._site, self._depth = source, site, depth
        self._text = written(source.tree.read(site.path) or "")
        self._body = Body(self._text.text, site.item)

    def may_sleep(self, at: int) -> bool:
        nodes = self._nodes(at)
        if self._site.item.kind is Kind.MACRO:
            return not self._atomic and self._callers_may_sleep
        return bool(nodes) and all(n not in self._atomic and self._may_sleep(n) for n in nodes)

    def lock_above(self, at: int) -> WrittenCall | None:
        """The statement from which on it may not sleep, if it still may just before."""
        nodes, text = self._nodes(at), self._text
        if not (nodes and self._atomic and self._site.item.kind is Kind.FUNCTION):
            return None
        lock = self._atomic[0]
        found = (
            c for c in text.calls(text.tokens_of(self._site.item)) if self._nodes(c.at) == [lock]
        )
        call = next(found, None)
        if not (call and call.stands_alone and primitives.may_forbid_sleep(call.name)):
            return None
        is_above = all(n in self._atomic and self._body.always_follows(n, [lock]) for n in nodes)
        return call if is_above and self._may_sleep(lock) else None

    def _nodes(self, at: int) -> list[Node]:
        return self._body.at(self._text.line(self._text.spans[at][0]), self._text.words[at])

    def _may_sleep(self, node: Node) -> bool:
        """Whether a call that may sleep runs whenever this statement does."""
        item, body = self._site.item, self._body
        sleepers = [n for n in body.nodes[1:] if n not in self._atomic and _sleeps(n)]
        asks = any(map(_ASKS_ITS_CONTEXT.fullmatch, item.tokens))
        if node in sleepers or body.always_follows(node, sleepers):
            return True
        if not asks and body.always_precedes(node, sleepers):
            return True
        if any("SYSCALL_DEFINE" in token for token in item.head) or self._callers_may_sleep:
            return True
        earlier = [n for n in body.nodes[1:] if body.always_follows(node, [n])]
        return not self._depth and self._calls_a_sleeper(earlier[::-1], MAX_CALLEE_DEPTH)

    def _calls_a_sleeper(self, nodes: list[Node], depth: int) -> bool:
        """Whether one of these statements calls a function that sleeps on each way through it."""
        names = [name for n in nodes if n not in self._atomic for name in _surely_called(n)]
        for name in list(dict.fromkeys(names))[:MAX_CALLEES]:
            callees = [Context(self._source, site) for site in self._definitions(name)]
            if callees and all(callee._always_sleeps(depth - 1) for callee in callees):
                return True
        return False

    def _always_sleeps(self, depth: int) -> bool:
        """One that takes or drops a lock may leave its caller in another context."""
        item, body = self._site.item, self._body
        if item.kind is not Kind.FUNCTION or self._atomic:
            return False
        if body.always_precedes(body.nodes[0], list(filter(_sleeps, body.nodes[1:]))):
            return True
        sure = [n for n in body.nodes[1:] if body.always_precedes(body.nodes[0], [n])]
        return depth > 0 and self._calls_a_sleeper(sure, depth)

    def _definitions(self, name: str) -> list[Site]:
        source = self._source
        if own := source.defining(self._site.path, name):
            return own
        paths = [p for p in spelling(source.target, name, None) if p.endswith((".c", ".h"))]
        if len(paths) > MAX_FILES or name in self._site.item.head:
            return []
        found = (site for path in sorted(paths) for site in source.defining(path, name))
        return [site for site in found if site.path.endswith(".h") or not is_static(site.item)]

    @cached_property
    def _atomic(self) -> list[Node]:
        """From the first lock to the last unlock. All of it, if it drops its caller's lock."""
        nodes = list(self._body.nodes)
        called = [(at, name) for at, n in enumerate(nodes) if at for name, _ in calls(n.tokens)]
        enters = [at for at, name in called if primitives.may_forbid_sleep(name)]
        leaves = [at for at, name in called if primitives.may_allow_sleep(name)]
        if leaves and (not enters or leaves[0] < enters[0]):
            return nodes
        if not enters:
            return []
        is_left = len(leaves) >= len(enters) and leaves[-1] > enters[-1]
        return nodes[enters[0] : leaves[-1] + 1 if is_left else None]

    @cached_property
    def _callers_may_sleep(self) -> bool:
        """None may be unknown, as those of an export or of a function in a table are."""
        if self._depth >= MAX_DEPTH:
            return False
        users = [u for u in self._source.mentions(self._site) if u.item.kind != Kind.DECLARATION]
        return 0 < len(users) <= MAX_CALLERS and all(map(self._is_called_sleeping, users))

    def _is_called_sleeping(self, user: Site) -> bool:
        if user.item.kind not in (Kind.FUNCTION, Kind.MACRO):
            return False
        caller = Context(self._source, user, self._depth + 1)
        text = caller._text
        places = [at for at in text.tokens_of(user.item) if text.words[at] == self._site.name]
        return bool(places) and all(
            text.word(at + 1) == "(" and caller.may_sleep(at) for at in places
        )


def _surely_called(node: Node) -> Iterator[str]:
    """By name, ahead of any operator that may skip the call."""
    for at, token in enumerate(node.tokens[:-1]):
        if token in ("&&", "||", "?", "for", "sizeof", "typeof"):
            break
        is_member = node.tokens[at - 1] in ("->", ".")
        if node.tokens[at + 1] == "(" and is_callee(token) and not is_member:
            if token.isupper():
                break  # a macro may not evaluate its arguments
            yield token


def _sleeps(node: Node) -> bool:
    """By a call or an allocation's flags, ahead of any operator that may skip it."""
    for at, token in enumerate(node.tokens):
        if token in ("&&", "||", "?"):
            break
        is_used = token.isupper() or node.tokens[at + 1 : at + 2] == ("(",)
        if is_used and primitives.may_sleep(token):
            return "?" not in node.tokens and "~" not in node.tokens
    return False
