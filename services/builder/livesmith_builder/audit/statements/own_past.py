"""One changed call that is both sides, as it meets what an earlier call of it left."""

import re
from collections.abc import Iterator
from itertools import combinations

from livesmith_builder.audit.mentions import Sources
from livesmith_builder.audit.resources import Family
from livesmith_builder.audit.statements.conflict import Conflict, cited
from livesmith_builder.audit.statements.differences import Change, Difference, Manner, Use
from livesmith_builder.audit.statements.effects import Effect
from livesmith_builder.audit.statements.nodes import Node
from livesmith_builder.audit.statements.state import PACKET, owner_of, shared
from livesmith_builder.audit.statements.two_sides import both_change, misread
from livesmith_builder.audit.subject import listed

_INSERTS = re.compile(r"_*(rb_link_node|\w*list_add|\w*skb_(insert|queue_(after|before)))\w*")
_ACCUMULATES = re.compile(r"(^|_)(add|mod|acct|account)(_|$)")
_FINGERPRINT = re.compile(r"hash(?!_?table)|cookie|crc|checksum|csum|digest")
_ARITHMETIC = re.compile(r" [&|^%*] | r?[<>]{2} |hash|crc|csum")
_CALCULATES = re.compile(r" [-+*/%^<>=!]+ |\(\)$|_EXPR")
_ORDERS = re.compile(r" [<^%] | r?[<>]{2} |hash|cmp|before|after")


def conflicts(call: Difference, sources: Sources) -> Iterator[Conflict]:
    for ours, theirs in combinations(call.own, 2):
        keys = shared(ours.writes, theirs.writes)
        if keys and ours.manner is theirs.manner and _are_opposed(ours, theirs):
            yield both_change((call,), keys, ours, theirs)
    yield from _counts_both_ways(call, sources)
    for change in (change for change in call.own if change.manner is Manner.ALTERED):
        if _is_filed_elsewhere(change):
            yield Conflict(
                (call,),
                f"The fix changes where {call.name} files an entry in {listed(change.writes)}. "
                "Entries that old code filed stay where they are, so lookups may miss them.",
                [f"in {call.name}, {change}"],
                (change,),
            )
        elif change.effect.is_plain_store and not _keeps_an_extreme(change.effect):
            for key in sorted(shared(change.writes & call.own_uses.keys(), change.writes)):
                use = call.own_uses[key]
                if _only_keeps_other_bits(change, use):
                    continue
                if _is_read_otherwise(use, key) and _reads_earlier_calls(call, change.effect, key):
                    yield misread((call,), key, change, use)
    yield from _with_unseen_callers(call)
    yield from _fingerprints(call)


def _are_opposed(ours: Change, theirs: Change) -> bool:
    """Whether a call does one or the other, and one undoes the other."""
    one, other = ours.effect, theirs.effect
    if ours.manner is Manner.GATED or not one.excludes(other):
        return False
    verbs = " ".join(sorted((one.action, other.action)))
    toggles = ours.manner is Manner.ALTERED and re.search("clear.* .*set", verbs)
    return one.direction * other.direction < 0 or bool(toggles)


def _counts_both_ways(call: Difference, sources: Sources) -> Iterator[Conflict]:
    """One that adds its argument to a count also takes away, if a caller passes it negated."""
    counting = [
        change
        for change in call.own
        if change.effect.direction or _ACCUMULATES.search(change.effect.action)
        if any(node.is_number for node in change.effect.value.slice)
    ]
    if counting and (caller := sources.negating_caller(call.name, call.pair.unit)):
        yield Conflict(
            (call,),
            f"The fix changes what {call.name} counts in {listed(counting[0].writes)}, and it is "
            "called both to add and to take away. New code would take away what old code never "
            "added, and the reverse.",
            [f"in {call.name}, {counting[0]}", f"{caller} passes it a negated amount"],
            counting,
        )


def _is_filed_elsewhere(change: Change) -> bool:
    effect = change.effect
    done = effect.operation
    registers = done and done.sign > 0 and done.resource.family is Family.REGISTRATION
    inserts = _INSERTS.fullmatch(effect.action) or registers
    return bool(inserts) and any(_ORDERS.search(node.label) for node in change.causes)


def _keeps_an_extreme(store: Effect) -> bool:
    """As in `if (x->most < n) x->most = n;`, where a wrong old value is only an old record."""
    stored = _uncast(store.value.operands[0][0]).signature if store.value.operands[0] else None
    tested = (node for guard in store.guards.values() for node in guard.test.operands[0])
    return any(
        stored in (left.signature, right.signature) and store.writes in (left.reads, right.reads)
        for node in tested
        if node.label == "_ < _"
        for left, right in [map(_uncast, node.operands[0])]
    )


def _only_keeps_other_bits(change: Change, use: Use) -> bool:
    """As in `x->mode = (x->mode & ~MASK) | bits;`, which puts no meaning on what was there."""
    stored = {node for effect in (change.old, change.new) if effect for node in effect.value.slice}
    return all(
        node in stored and not _CALCULATES.search(node.label) for node in (*use.lost, *use.gained)
    )


def _uncast(node: Node) -> Node:
    return _uncast(node.operands[0][0]) if re.fullmatch(r"\(.*\) _", node.label) else node


def _is_read_otherwise(use: Use, key: str) -> bool:
    """A packet passes a function once, and what is only handed to a callee is not read here."""
    sides = (
        [n for n in nodes if not (n.statement and n.statement.callee)]
        for nodes in (use.lost, use.gained)
    )
    return all(sides) and owner_of(key) != PACKET


def _reads_earlier_calls(call: Difference, store: Effect, key: str) -> bool:
    """Whether it reads the state somewhere that its own write has not certainly come before."""
    return any(key in node.reads and not _follows(node, store) for node in call.new.nodes)


def _follows(read: Node, store: Effect) -> bool:
    if read.frame is not store.frame or read.statement is None:
        return False
    branches = store.frame.branches
    read_in, written_in = (branches.block_of[id(s)] for s in (read.statement, store.statement))
    if read_in == written_in:
        order = [id(statement) for statement in branches.blocks[read_in].statements]
        return order.index(id(read.statement)) > order.index(id(store.statement))
    dominated = branches.deciding(written_in) <= branches.deciding(read_in)
    return dominated and read_in in branches.reachable(written_in)


def _with_unseen_callers(call: Difference) -> Iterator[Conflict]:
    """A function that only computes, such as a hash, a size or an order, has more than one user."""
    returns = call.pair.new.functions[call.name].code.signature.partition(f"{call.name} (")[0]
    chooses_a_slot = any(_ORDERS.search(node.label) for node in call.result_causes)
    is_a_number = not re.search(r"\*|[bB]ool", returns)
    computes = not call.new.effects and (is_a_number or ("list_" in returns and chooses_a_slot))
    if computes and call.is_called_unseen and call.recomputes_its_result:
        yield Conflict(
            (call,),
            f"{call.name} computes another result, for callers that are not in the module. One "
            "that kept its old result, or filed something by it, would disagree with the new.",
            list(cited(call.result_causes, "{} bears on the result")),
            nodes=call.result_causes,
        )


def _fingerprints(call: Difference) -> Iterator[Conflict]:
    """Whoever asks for a hash or a checksum compares it with one that was made earlier."""
    for change in (c for c in call.own if c.manner is Manner.ALTERED and c.effect.is_plain_store):
        keys = [k for k in change.writes if _FINGERPRINT.search(k.rpartition(".")[2])]
        is_computed = any(_ARITHMETIC.search(node.label) for node in change.causes)
        if keys and is_computed and PACKET not in map(owner_of, keys):
            yield Conflict(
                (call,),
                f"{call.name} computes {listed(keys)} in another way. One that old code computed, "
                "and that is kept in memory or on a disk, no longer matches.",
                [f"in {call.name}, {change}"],
                (change,),
            )
