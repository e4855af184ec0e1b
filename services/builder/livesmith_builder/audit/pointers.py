"""Addresses inside the module must not be kept, since the module can be unloaded or replaced.

The module's relocations say which of its own functions, variables and strings have their address
taken. Each address is then followed through the SSA form, into callees, to wherever it is left.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum, auto

from livesmith_builder.audit.callbacks import PATCHING, UNPATCHING, Callbacks, of_objects
from livesmith_builder.audit.data import is_state
from livesmith_builder.audit.drains import Drains, Site
from livesmith_builder.audit.resources import Family, operation
from livesmith_builder.audit.subject import Findings, Pair, Subject, listed
from livesmith_builder.audit.switches import COPYING
from livesmith_builder.audit.values import SSA_NAME, Body, Program, callers_in, is_called_unseen
from livesmith_contracts.audit import AuditCheck, AuditFinding
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.binary.compiled import Compiled
from livesmith_kernel.binary.gimple import STRING, Statement
from livesmith_kernel.binary.kpatch_tables import ANY_TABLE
from livesmith_kernel.binary.symbols import Symbols, source_name
from livesmith_kernel.target import VMLINUX
from livesmith_runtime.text import shortened

_POINTERS = Findings(AuditCheck.POINTERS)
_MAX_DEPTH = 8
_ENTRY = "an entry of "
# Functions that are done with their pointer arguments when they return. Any other that is not
# in the audited units is taken to keep a function or a variable.
_TRANSIENT = re.compile(
    r"_*(builtin_\w+|underlying_\w+|mem(cpy|move|set|cmp|chr|chr_inv)|kmemdup\w*|kstrn?dup"
    r"|str(n?len|[nls]?cpy|[nl]?cat|n?(case)?cmp|r?chr|n?str|c?spn)|copy_(to|from)_(user|iter)"
    r"|sort(_r)?|bsearch|list_sort|\w+_for_?each(_\w+)?|(\w+_)?iterate(_\w+)?|\w+_walk|walk_\w+"
    r"|(nla|nlmsg|genlmsg)_(parse|validate|put)\w*|match_(token|string)|sysfs_match_string|fs_parse"
    r"|(raw_)?(spin|read|write)_(try|un)?lock\w*|mutex_(try|un)?lock\w*|(down|up)(_(read|write)\w*)?"
    r"|(arch_)?atomic(64|_long)?_(read|set|add|sub|inc|dec|and|or|xor|(try_)?(cmp)?xchg|fetch)\w*"
    r"|(arch_)?(test_and_)?(set|clear|change|test)_bit|find_\w+_bit|ratelimit|dynamic_\w+"
    r"|get_random_bytes|do_once_\w+|static_key_(enabled?|disable|count|slow_\w+)|stop_machine\w*"
    r"|wake_up\w*|(prepare_to|finish)_wait\w*|init_waitqueue_head|(mutex|raw_spin_lock)_init"
    r"|init_rwsem|refcount_\w+|list_(add|del_entry)_valid\w*"
    r"|klp_shadow_\w+|\w*print[fk]|seq_(puts|write)|sysfs_emit\w*|(hsip|sip|j)hash\w*)$"
)
# These are done too, if their argument `wait` is true.
_WAITS = re.compile(r"on_each_cpu|smp_call_function(_single|_many|_any)?")
# Functions that keep a string. Most copy it, print it or compare it.
_KEEPS_STRINGS = re.compile(
    r"_*(devm_)?_*(request_(threaded_|percpu_|any_context_)?irq|pci_request_irq|request_(mem_)?region"
    r"|pci_request_\w*regions?\w*|register_chrdev\w*|alloc_chrdev_region|class_create|cpuhp_setup\w*"
    r"|bind_\w+_to_irqhandler\w*|lockdep_init_map\w*|trace_bp(rintk|uts)|vring_\w*virtqueue\w*)$"
)
# They copy the functions out of a struct that their caller has on its stack.
_KEEPS_MEMBERS = re.compile(r"_*netlink_dump_start")
# Where callers collect the reason for an error, which they use at once.
_MESSAGE_FIELD = re.compile(r".*\.(_msg|\w*(err(or)?|msg|reason)(_?(str|msg|string))?)$")


class _Kind(StrEnum):
    FUNCTION = auto()
    VARIABLE = auto()
    STRING = auto()


@dataclass(frozen=True)
class _Escape:
    certain: bool
    how: str
    where: str
    # The statement that keeps the address, and the one that took it.
    kept: tuple[Body, Statement] | None = None
    taken: tuple[Body, Statement] | None = None


def check(subject: Subject) -> Iterator[AuditFinding]:
    assert subject.module is not None
    module = Symbols(subject.module)
    taken = {
        reference.name
        for symbol in module.all
        for reference in module.references(symbol)
        # An address further into a function is a label, as _THIS_IP_ takes for messages.
        if not (reference.relative or reference.addend or symbol.section.startswith(ANY_TABLE))
    }
    program = Program([pair.new for pair in subject.pairs])
    callbacks = of_objects(subject, program)
    for pair in subject.pairs:
        residents = _residents(pair, taken)
        strings = {
            reference.string.decode(errors="replace")
            for symbol in pair.carried.values()
            for reference in pair.new.symbols.references(symbol)
            if reference.string is not None
        }
        escapes: dict[tuple[str, _Kind], list[_Escape]] = {}
        for name in sorted(pair.carried_sources):
            found = program.find(pair.new, name)
            assert found is not None
            for statement, address, label, kind in _addresses(pair, found[1], residents, strings):
                is_table = kind is _Kind.VARIABLE and _held_by(pair, label, residents)
                tracker = _Tracker(program, kind, holds_more=bool(is_table))
                escapes.setdefault((label, kind), []).extend(
                    replace(escape, taken=(found[1], statement))
                    for escape in tracker.use(*found, statement, address, 0)
                )
        own = callbacks[pair.unit.parents[0]]
        # Those of vmlinux run whenever the livepatch is loaded.
        keepers = [own, *filter(None, [callbacks.get(VMLINUX)])]
        drains = Drains(subject, program, pair, own)
        findings = [
            *_findings(pair, escapes, drains, is_held=any(each.holds for each in keepers)),
            *_unexplained(pair, residents, {label for label, _ in escapes}),
        ]
        yield from map(_beside_a_pin, findings) if any(c.pins for c in keepers) else findings
    for each in callbacks.values():
        yield from _kept_references(each)


def is_pinned(subject: Subject) -> bool:
    program = Program([pair.new for pair in subject.pairs])
    return any(callbacks.pins for callbacks in of_objects(subject, program).values())


def _beside_a_pin(finding: AuditFinding) -> AuditFinding:
    if finding.severity != "block":
        return finding
    summary = f"{finding.summary.partition(', so ')[0].rstrip('.')}. The module is pinned for that."
    return finding.model_copy(update={"severity": "review", "summary": summary})


def _kept_references(callbacks: Callbacks) -> Iterator[AuditFinding]:
    """What a callback takes on loading, and none gives back on unloading."""
    given = [
        done.resource
        for act in callbacks.during(*UNPATCHING)
        if (done := operation(act.body, act.statement)) and done.sign < 0
    ]
    for act in callbacks.during(*PATCHING):
        done = operation(act.body, act.statement) if act.callee else None
        if not done or done.sign < 0 or done.resource.family is not Family.REFERENCE:
            continue
        is_other = "alloc" in act.callee or act in callbacks.holds
        if not (is_other or act.callee in callbacks.functions) and not any(
            map(done.resource.is_like, given)
        ):
            yield _POINTERS.review(
                ReasonCode.LIVE_STATE_CHANGE,
                f"A callback takes a reference on {done.resource.key} with {act.callee}(), and "
                "none gives it back on unloading, so each loading may leak one.",
                [str(act)],
                act.statement.file,
                act.body.name,
            )


def _residents(pair: Pair, taken: set[str]) -> dict[str, _Kind]:
    """By source name, what lives in the module and has its address taken there."""
    found = {}
    for symbol in pair.carried.values():
        name = source_name(symbol.name)
        if symbol.is_function:
            # Code takes a replaced function's address from the kernel, so that is not among them.
            if symbol.name in taken:
                found[name] = _Kind.FUNCTION
        elif name in ("__func__", "__FUNCTION__", "__msg"):
            found[name] = _Kind.STRING
        elif is_state(symbol):
            found[name] = _Kind.VARIABLE
    return found


def _addresses(
    pair: Pair, body: Body, residents: dict[str, _Kind], strings: set[str]
) -> Iterator[tuple[Statement, str, str, _Kind]]:
    for statement in body.statements:
        if statement.is_asm:
            continue
        for string in set(re.findall(STRING, statement.text)):
            # Without a relocation, the string only fills an array, or nothing uses it.
            start, escaped, _ = string[1:-1].partition("\\")
            if start in strings or (escaped and any(s.startswith(start) for s in strings)):
                yield statement, string, string, _Kind.STRING
        code = re.sub(STRING, "", statement.text)
        for name, kind in residents.items():
            address = name if kind is _Kind.FUNCTION else f"&{name}"
            if re.search(rf"(?<![\w.>]){re.escape(address)}\b(?! \()", code):
                yield statement, address, name, kind
            elif re.match(rf"{name}\b", statement.value) and (
                "*" in body.type_of(statement.target) or not body.is_value(statement.target)
            ):
                # A pointer that is read from one of the module's tables may lead back into it.
                for held in sorted(_held_by(pair, name, residents)):
                    yield statement, statement.value, _ENTRY + name, held


def _held_by(pair: Pair, table: str, residents: dict[str, _Kind]) -> set[_Kind]:
    kinds = {
        _Kind.STRING if r.string is not None else residents.get(source_name(r.name))
        for symbol in pair.carried.values()
        if source_name(symbol.name) == table
        for r in pair.new.symbols.references(symbol)
    }
    return {kind for kind in kinds if kind}


class _Tracker:
    """Follows one address. It does not know the order of statements, so it errs towards more."""

    def __init__(self, program: Program, kind: _Kind, *, holds_more: bool) -> None:
        """`holds_more` says that it is a table with other addresses of the module in it."""
        self._program = program
        self._kind = kind
        self._holds_more = holds_more
        self._seen: set[tuple[Body, str]] = set()

    def use(
        self, unit: Compiled, body: Body, statement: Statement, address: str, depth: int
    ) -> Iterator[_Escape]:
        where = f"{statement.where}, in {body.name}"
        if statement.is_asm:
            if "xchg" in statement.text and re.search(
                rf'"[\dqr]+" {re.escape(address)}', statement.text
            ):
                yield _Escape(True, "is exchanged into memory", where, (body, statement))
        elif statement.callee:
            for index, argument in enumerate(statement.arguments):
                if _holds(argument, address):
                    yield from self._passed(unit, body, statement, index, depth)
        elif statement.text.startswith("return") and _holds(statement.value, address):
            yield from self._returned(unit, body, where, depth)
        elif statement.target and _holds(statement.value, address):
            place, kept = body.place(statement.target), (body, statement)
            if body.is_value(statement.target):
                yield from self._value(unit, body, statement.target, depth)
            elif place and place.local:
                yield from self._local(unit, body, place.local, depth)
            elif self._kind is not _Kind.STRING:
                yield _Escape(
                    True, f"is stored in {(place and place.key) or 'memory'}", where, kept
                )
            elif homes := place and self._callers_variables(unit, body, place.pointer, depth):
                for caller, local in homes:
                    yield from self._local(unit, caller, local, depth + 1)
            elif place and place.key and not _MESSAGE_FIELD.match(place.key):
                yield _Escape(True, f"is stored in {place.key}", where, kept)
            elif not (place and place.key):
                yield _Escape(False, "is handed back through a pointer", where)

    def _value(self, unit: Compiled, body: Body, value: str, depth: int) -> Iterator[_Escape]:
        if (body, value) not in self._seen:
            self._seen.add((body, value))
            for statement in body.uses.get(value, ()):
                yield from self.use(unit, body, statement, value, depth)

    def _local(self, unit: Compiled, body: Body, local: str, depth: int) -> Iterator[_Escape]:
        """A variable on the stack now holds the address, so follow it and what is read from it."""
        if (body, local) in self._seen:
            return
        self._seen.add((body, local))
        for statement in body.statements:
            source = body.place(statement.value) if statement.value else None
            if source and source.local == local:
                scalar = body.is_value(statement.target) and "*" not in body.type_of(
                    statement.target
                )
                if not scalar:
                    yield from self.use(unit, body, statement, statement.value, depth)
            elif COPYING.fullmatch(statement.callee) and statement.arguments[1] == f"&{local}":
                # An array of characters holds a string's text, and not its address.
                if not re.search(r"(char|u8) ?\[", body.type_of(local)):
                    yield from self._copied(unit, body, statement, depth)
            elif self._kind is not _Kind.STRING:
                for escape in self.use(unit, body, statement, f"&{local}", depth):
                    certain = bool(_KEEPS_MEMBERS.fullmatch(statement.callee))
                    how = f"{escape.how} inside a variable on the stack"
                    yield replace(escape, certain=certain, how=how)

    def _callers_variables(
        self, unit: Compiled, body: Body, pointer: str, depth: int
    ) -> list[tuple[Body, str]]:
        """The variables that a pointer leads to, if each caller passes one on its stack."""
        index = body.parameter_index(body.origin(pointer)[0])
        if index is None or depth >= _MAX_DEPTH or is_called_unseen(unit, body.name):
            return []
        homes: list[tuple[Body, str]] = []
        for _, caller in filter(
            None, (self._program.find(unit, n) for n in callers_in(unit, body.name))
        ):
            for given in (s.arguments[index] for s in caller.statements if s.callee == body.name):
                place = caller.addressed(given)
                found = [(caller, place.local)] if place and place.local else []
                if not (found := found or self._callers_variables(unit, caller, given, depth + 1)):
                    return []
                homes += found
        return homes

    def _copied(self, unit: Compiled, body: Body, call: Statement, depth: int) -> Iterator[_Escape]:
        place = body.addressed(call.arguments[0])
        if place and place.local:
            yield from self._local(unit, body, place.local, depth)
        else:
            how = f"is copied to {(place and place.key) or 'memory'}"
            yield _Escape(True, how, f"{call.where}, in {body.name}", (body, call))

    def _passed(
        self, unit: Compiled, body: Body, call: Statement, index: int, depth: int
    ) -> Iterator[_Escape]:
        where = f"{call.where}, in {body.name}"
        keeps = self._kind is _Kind.STRING and _KEEPS_STRINGS.match(call.callee)
        found = self._program.find(unit, call.callee)
        waits = _WAITS.fullmatch(call.callee) and call.arguments[-1] == "1"
        if self._holds_more and (index, bool(COPYING.fullmatch(call.callee))) == (1, True):
            yield from self._copied(unit, body, call, depth)
        if self._holds_more and "memdup" in call.callee:
            yield _Escape(True, f"has its pointers copied by {call.callee}", where, (body, call))
        if (_TRANSIENT.match(call.callee) or waits) and not keeps:
            return
        if found and depth < _MAX_DEPTH and not keeps:
            if parameter := found[1].parameter(index):
                for escape in self._value(*found, parameter, depth + 1):
                    yield replace(escape, where=f"{escape.where}, from {where}")
        elif keeps or self._kind is not _Kind.STRING:
            callee = "a function pointer" if body.is_value(call.callee) else call.callee
            yield _Escape(True, f"is passed to {callee}", where, (body, call))

    def _returned(self, unit: Compiled, body: Body, where: str, depth: int) -> Iterator[_Escape]:
        for name, function in unit.functions.items():
            found = self._program.find(unit, name) if function.mentions(body.name) else None
            for call in found[1].statements if found else ():
                if found and call.callee == body.name and found[1].is_value(call.target):
                    yield from self._value(*found, call.target, depth + 1)
        if is_called_unseen(unit, body.name):
            certain = self._kind is not _Kind.STRING
            yield _Escape(certain, "is returned to callers outside the unit", where)


def _holds(expression: str, address: str) -> bool:
    """Whether an expression's result is the address or near it, and not just read through it."""
    if address.startswith('"'):
        return address in expression and not re.fullmatch(rf"{STRING}\[.*\]", expression)
    code = re.sub(STRING, "", expression)
    if not re.search(rf"(?<![\w.>]){re.escape(address)}(?!\w)", code):
        return False
    if expression == address or not SSA_NAME.fullmatch(address):
        return expression == address or not re.search(r"^MEM| [=!<>]=? ", code)
    reads = re.match(r"\(?\*|MEM|BIT_FIELD_REF|[\w()]+->|[\w.]+\[", code)
    return not reads and not re.search(r" ([=!<>]=?|-) ", code)


def _findings(
    pair: Pair, escapes: dict[tuple[str, _Kind], list[_Escape]], drains: Drains, *, is_held: bool
) -> Iterator[AuditFinding]:
    for (label, kind), found in escapes.items():
        if not found:
            continue
        first = max(found, key=lambda escape: (escape.certain, "unregister" not in escape.how))
        what = (
            f"The string {shortened(label, 60)}" if label[0] == '"' else f"The address of {label}"
        )
        evidence = [f"{escape.where}: it {escape.how}" for escape in found]
        symbol = re.findall(r"in (\w+)", first.where)[-1] if kind is _Kind.STRING else label
        ways = {e: _drained(drains, label, kind, e) for e in found if e.certain}
        code = ReasonCode.POINTER_INTO_MODULE
        if ways and all(ways.values()) and is_held:
            if label.startswith(_ENTRY) and escapes.get((label.removeprefix(_ENTRY), kind)):
                continue
            summary = (
                f"{what} is inside the module and {first.how}, and {ways[first]}."
                + " Being replaced does not do that, and leaves the module in memory."
                * (not drains.run_if_replaced)
            )
            yield _POINTERS.review(code, summary, evidence, pair.unit.path, symbol)
        elif first.certain:
            first = next((escape for escape, way in ways.items() if not way), first)
            when = "replaced, which runs no callback" if ways[first] else "unloaded or replaced"
            summary = (
                f"{what} is inside the module and {first.how}, so the kernel may use it after the "
                f"module is {when}."
            )
            yield _POINTERS.block(code, summary, evidence, pair.unit.path, symbol)
        else:
            summary = (
                f"{what} is inside the module and {first.how}. That is safe as long as it is used "
                "at once, and not kept."
            )
            if kind is _Kind.STRING:
                yield _POINTERS.caveat(summary, evidence, pair.unit.path, symbol)
            else:  # the callee may copy it out, as splice_to_pipe() does a table of operations
                yield _POINTERS.review(code, summary, evidence, pair.unit.path, symbol)


def _drained(drains: Drains, label: str, kind: _Kind, escape: _Escape) -> str | None:
    if not (escape.taken and escape.kept):
        return None
    name = label.removeprefix(_ENTRY)
    return drains.of(
        Site(name, kind is _Kind.FUNCTION and name == label, *escape.taken, *escape.kept)
    )


def _unexplained(pair: Pair, residents: dict[str, _Kind], seen: set[str]) -> Iterator[AuditFinding]:
    """A function whose address is taken where no statement shows it, or only in a table."""
    symbols = pair.new.symbols
    for name in sorted(n for n, kind in residents.items() if kind is _Kind.FUNCTION):
        users = [user for user in symbols.users.get(name, ()) if user.name in pair.carried]
        tables = [user for user in users if not user.is_function]
        callbacks = all(table.section.startswith(ANY_TABLE) for table in tables)
        if name not in seen and not (tables and (callbacks or all(map(is_state, tables)))):
            yield _POINTERS.block(
                ReasonCode.POINTER_INTO_MODULE,
                f"The module takes the address of its own {name}, and its use is not known.",
                [f"the module's relocations refer to it from {listed([u.name for u in users])}"],
                pair.unit.path,
                name,
            )
