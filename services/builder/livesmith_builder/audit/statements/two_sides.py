"""Two changed calls that meet in the same lasting state.

The fix is taken to be right on a kernel that has it from boot. If only one side of some state
changes, its writer or its reader, then each object has a history that either the old kernel or the
fixed one could give it. If two calls change and meet in the same state, an object can pass one in
old code and the other in new. No kernel has had that history, so nothing says that it works.
"""

import re
from collections.abc import Iterator
from itertools import product

from livesmith_builder.audit.statements.conflict import Conflict, cited
from livesmith_builder.audit.statements.differences import Change, Difference, Manner, Use
from livesmith_builder.audit.statements.effects import STORE
from livesmith_builder.audit.statements.nodes import Node
from livesmith_builder.audit.statements.state import PACKET, RAW_DATA, owner_of, shared
from livesmith_builder.audit.subject import listed

_OPERATOR = re.compile(r" [-+*/%&|^<>]+=? |\w\(\)$")
_ENCODES = re.compile(r" [|^%] | r?[<>]{2} |hash|crc|csum|swab|bswap")


def conflicts(one: Difference, other: Difference) -> Iterator[Conflict]:
    for ours, theirs in product(one.own, other.own):
        if keys := _both_act_on(ours, theirs):
            yield both_change((one, other), keys, ours, theirs)
    for writer, reader in ((one, other), (other, one)):
        yield from _misreads(writer, reader, writer.own)
        yield from _by_the_same_change(writer, reader)
        yield from _other_format(writer, reader)


def conflicts_with_a_callback(
    phase: str, callback: Difference, reader: Difference
) -> Iterator[Conflict]:
    """Only a global that pre_patch sets is ready in time. Old code still makes objects after it."""
    late = [c for c in callback.own if phase != "pre_patch" or any(map(owner_of, c.writes))]
    yield from _misreads(callback, reader, late)


def _misreads(writer: Difference, reader: Difference, changes: list[Change]) -> Iterator[Conflict]:
    for change, (key, use) in product(changes, sorted(reader.own_uses.items())):
        if _has_a_twin(change, reader, key, use):
            continue
        if _is_read_as(change, key) and not _is_optional(change, reader, key, use):
            yield misread((writer, reader), key, change, use)


def _has_a_twin(change: Change, reader: Difference, key: str, use: Use) -> bool:
    """Whether the reader is the same fix in a second place, as for sending and for receiving."""
    twins = [each for each in reader.own if each.writes == change.writes]
    if owner_of(key) == PACKET:
        # A packet passes only one of them. One that is not handed on is not read further on.
        return bool(twins) or change.manner is Manner.GATED
    calls = (c.effect for c in twins if c.effect.action == change.effect.action != STORE)
    arguments = {node for call in calls for node in call.value.slice}
    statements = {id(node.statement) for node in arguments}
    return not use.lost and all(id(node.statement) in statements for node in use.gained)


def _both_act_on(ours: Change, theirs: Change) -> set[str]:
    """The state on which two changed effects must match, as a put matches its get."""
    one, other = ours.effect, theirs.effect
    keys = shared(ours.writes, theirs.writes)
    if one.direction * other.direction < 0:
        if one.operation and other.operation:
            resource = one.operation.resource
            return keys or ({resource.key} if resource.is_like(other.operation.resource) else set())
        return keys
    if {ours.manner, theirs.manner} == {Manner.ADDED, Manner.REMOVED}:
        return keys  # a step moves, so an object may get it twice, or never
    if Manner.GATED in (ours.manner, theirs.manner) or one.action == other.action == STORE:
        return set()
    # The same change in two places is one side, twice.
    if (one.action, ours.manner) == (other.action, theirs.manner):
        return set() if _outline(ours) == _outline(theirs) else keys
    if not (one.direction or other.direction) and all(
        map(_only_picks_another_object, (ours, theirs))
    ):
        return set()
    return set() if one.direction * other.direction > 0 else keys


def _only_picks_another_object(change: Change) -> bool:
    call, body = change.effect.statement, change.effect.frame.body
    given = zip(call.arguments, _outline(change)[0], strict=False)
    altered = [argument for argument, differs in given if differs]
    return bool(altered) and all(map(body.pointee, altered))


def _outline(change: Change) -> tuple[list[bool], bool]:
    """Which of a call's arguments change, and whether any is negated."""
    old, new = (e.value.operands[0] if e else () for e in (change.old, change.new))
    altered = [a.signature != b.signature for a, b in zip(old, new, strict=False)]
    return altered, any(
        re.match(r"-[_\d]", node.label) for each in new or old for node in _near(each)
    )


def _near(value: Node) -> list[Node]:
    return [value, *(operand for group in value.operands for operand in group)]


def both_change(
    calls: tuple[Difference, ...], keys: set[str], ours: Change, theirs: Change
) -> Conflict:
    names = " and ".join(sorted({call.name for call in calls}))
    return Conflict(
        calls,
        f"The fix changes two steps, in {names}, that act on {listed(keys)}. An object that goes "
        "through one in old code and the other in new is left in a state that neither expects.",
        [f"in {calls[0].name}, {ours}", f"in {calls[-1].name}, {theirs}"],
        (ours, theirs),
    )


def _is_read_as(change: Change, key: str) -> bool:
    """A call that is given a whole object is not taken to change each member of it."""
    parts = (written for written in change.writes if written != owner_of(written))
    return bool(shared(parts, [key])) or (key in change.writes and bool(shared([key], [key])))


def _is_optional(change: Change, reader: Difference, key: str, use: Use) -> bool:
    """Whether the reader does what it always did with an object that old code wrote."""
    # Where the reader changes how it writes the same state, that is judged as two steps.
    acting = {id(c.effect.statement) for c in reader.changes if shared(c.writes, [key])}
    if all(id(node.statement) in acting for node in (*use.lost, *use.gained)):
        return True
    if change.manner is Manner.GATED:
        return bool(use.gained)
    tests = [guard for guard in reader.new_guards if any(n in use.gained for n in guard.test.slice)]
    tested = {node for guard in tests for node in guard.test.slice}
    only_tests = not use.lost and all(node in tested or _is_call(node) for node in use.gained)
    if not (only_tests and tests and change.manner is Manner.ADDED):
        return False
    if change.effect.initialises:
        return False  # what old code made may hold anything there
    if reader.old_guards:
        return False  # the mark takes the place of another test
    # New code marks an object, and other new code keeps away from one that has the mark.
    signatures = {guard.test.signature for guard in tests}
    needed = [guard for guard in tests if guard.is_check] + [
        guard
        for each in reader.lasting
        for signature, guard in each.effect.guards.items()
        if signature in signatures and each.manner is Manner.GATED
    ]
    acts = any(
        each.manner is Manner.ADDED
        and not signatures.isdisjoint(each.effect.guards)
        and any(node in use.gained for node in each.effect.value.slice)
        for each in reader.lasting
    )
    return not acts and (change.effect.clears or not any(guard.holds for guard in needed))


def _is_call(node: Node) -> bool:
    return bool(node.statement and node.statement.callee and node.statement.target)


def misread(calls: tuple[Difference, ...], key: str, change: Change, use: Use) -> Conflict:
    writer, reader = calls[0].name, calls[-1].name
    return Conflict(
        calls,
        f"The fix changes both what {writer} leaves in {key} and how {reader} uses it. New code "
        "would meet what old code left there, and after unloading old code what new code left.",
        [
            f"in {writer}, {change}",
            *cited(use.lost, f"in {reader}, only old code uses it as at {{}}"),
            *cited(use.gained, f"in {reader}, only new code uses it as at {{}}"),
        ],
        (change,),
        (*use.lost, *use.gained),
    )


def _by_the_same_change(writer: Difference, reader: Difference) -> Iterator[Conflict]:
    """A changed order, size or checksum decides what one call writes, and how another reads it."""
    theirs = [node for node in (*reader.lost, *reader.gained) if _computes(node)]
    read = {key for node in reader.new.nodes for key in node.reads}
    twins = {(change.effect.action, change.writes) for change in reader.own}
    for change in writer.own if writer.is_apart_from(reader) else ():
        if change.manner is not Manner.ALTERED or (change.effect.action, change.writes) in twins:
            continue
        ours = {mark for node in change.causes for mark in (node.name(), id(node.statement))}
        nodes = [node for node in theirs if node.name() in ours or id(node.statement) in ours]
        keys = {key for key in read if key != owner_of(key) and _is_read_as(change, key)}
        keys |= change.writes & read & {RAW_DATA} if change.effect.action == STORE else set()
        if nodes and keys:
            yield Conflict(
                (writer, reader),
                f"The fix changes a computation by which {writer.name} writes {listed(keys)}, and "
                f"{reader.name} reads it. New code would meet what old code wrote, and after "
                "unloading old code what new code wrote.",
                [f"in {writer.name}, {change}", *cited(nodes, "both compute otherwise at {}")],
                (change,),
                nodes,
            )


def _computes(node: Node) -> bool:
    return node.statement is not None and bool(_OPERATOR.search(node.label))


def _other_format(writer: Difference, reader: Difference) -> Iterator[Conflict]:
    """What goes to a disk, a peer or user space has no name by which to find its reader."""
    altered = [c for c in writer.own if c.manner is Manner.ALTERED and c.is_raw]
    is_answering = writer.is_called_unseen and writer.recomputes_its_result
    answers = writer.result_causes if is_answering else []
    causes = [*(node for change in altered for node in change.causes), *answers]
    lost, gained = _encoding(reader.lost), _encoding(reader.gained)
    both_encode = _encoding(causes) and (lost or gained) and reader.lost
    if both_encode and writer.is_apart_from(reader) and not _hands_out_the_same(reader, writer):
        yield Conflict(
            (writer, reader),
            f"The fix changes both how {writer.name} encodes {RAW_DATA} and how {reader.name} "
            "decodes what it is given. New code may be given what old code wrote, and the reverse.",
            [
                *cited(_encoding(causes), f"in {writer.name}, {{}} bears on what it hands out"),
                *cited([*gained, *lost], f"in {reader.name}, {{}} computes otherwise"),
            ],
            altered,
            [*answers, *lost, *gained],
        )


def _hands_out_the_same(call: Difference, other: Difference) -> bool:
    """Whether it changes only in a helper that both have, and writes raw data as well."""
    old, new = ({node.label for node in side.nodes} for side in (call.old, call.new))
    changed = [node for node in (*call.lost, *call.gained) if node.label in old ^ new]
    homes = {node.frame.body.name for node in changed if node.frame}
    return bool(homes) and homes <= other.functions and any(c.is_raw for c in call.own)


def _encoding(nodes: list[Node]) -> list[Node]:
    return [node for node in nodes if _ENCODES.search(node.label)]
