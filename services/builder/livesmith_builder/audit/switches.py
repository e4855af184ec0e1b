"""The kernel's own variables that a module's callbacks write to."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from livesmith_builder.audit.callbacks import PATCHING, Act, Callbacks, of_objects, variable_in
from livesmith_builder.audit.subject import Findings, Pair, Subject, listed
from livesmith_builder.audit.values import Program
from livesmith_contracts.audit import AuditCheck, AuditFinding
from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.evidence import SwitchedTable
from livesmith_kernel.binary.gimple import Function
from livesmith_kernel.binary.symbols import source_name
from livesmith_kernel.target import module_name

_DATA = Findings(AuditCheck.DATA)
COPYING = re.compile(r"_*(builtin_|underlying_)?mem(cpy|move)")


@dataclass(frozen=True)
class Write:
    act: Act
    table: str
    slot: str  # comparable between two functions, and not meant to be read
    value: str


def writes(subject: Subject, callbacks: Callbacks) -> list[Write]:
    kernels = {s.name for pair in subject.pairs for s in pair.old.symbols.variables}
    found = []
    for act in callbacks.acts:
        body, statement = act.body, act.statement
        if COPYING.fullmatch(act.callee):
            pointer, value = statement.arguments[:2]
            place = body.addressed(pointer)
        elif statement.target and (place := body.place(statement.target)):
            pointer, value = place.pointer, statement.value
        else:
            continue
        if place and place.local:
            continue
        pointer = place.pointer if place else pointer
        direct = re.split(r"[.\[ ]", place.key)[0] if place and not pointer else ""
        table = direct or _behind(act, pointer)
        if table in kernels:
            found.append(Write(act, table, f"{place and place.key} {body.form(pointer)}", value))
    return found


def _behind(act: Act, pointer: str) -> str:
    """The variable that a pointer is another address of: its helper was given the variable's."""
    for _ in range(8):
        source, statement = act.body.origin(pointer)
        if statement and statement.callee:
            return next(filter(None, (variable_in(act.body, a) for a in statement.arguments)), "")
        if source.endswith("(D)"):
            return "".join(act.given[:1])
        if not (moved := re.fullmatch(r"(\S+) \+ \d+", source)):
            return variable_in(act.body, pointer)
        pointer = moved[1]
    return ""


def restoring(write: Write, others: list[Write]) -> Write | None:
    """Only post_unpatch follows a pre_patch for certain: a transition can be turned back."""
    phases = ("post_unpatch", *["pre_unpatch"] * (write.act.phase == "post_patch"))
    same = (o for o in others if (o.table, o.slot) == (write.table, write.slot))
    return next((other for other in same if other.act.phase in phases), None)


def _by_table(subject: Subject) -> Iterator[tuple[Pair, str, list[Write], list[Write]]]:
    program = Program([pair.new for pair in subject.pairs])
    for parent, callbacks in of_objects(subject, program).items():
        found = writes(subject, callbacks)
        patching = [write for write in found if write.act.phase in PATCHING]
        for table in dict.fromkeys(write.table for write in patching):
            own = [write for write in patching if write.table == table]
            homes = [pair for pair in subject.pairs if table in pair.old.symbols.by_name]
            homes.sort(key=lambda p: (p.new is not own[0].act.unit, p.unit.parents[0] != parent))
            yield homes[0], table, own, found


def constants(subject: Subject) -> tuple[SwitchedTable, ...]:
    """Nothing else writes to these, so the verifier can watch them change and change back."""
    return tuple(
        SwitchedTable(object=module_name(pair.unit.parents[0]), name=table, size=symbol.size)
        for pair, table, _, _ in _by_table(subject)
        if not (symbol := pair.old.symbols.by_name[table]).writable
    )


def acts(subject: Subject) -> bool:
    """Whether a callback writes to a variable of the kernel's, or registers something with it."""
    program = Program([pair.new for pair in subject.pairs])
    registers = (
        c.calls(r"\w*register\w*", *PATCHING) for c in of_objects(subject, program).values()
    )
    return any(_by_table(subject)) or any(registers)


def check(subject: Subject) -> Iterator[AuditFinding]:
    objects = of_objects(subject, Program([pair.new for pair in subject.pairs])).values()
    stays = not any(callbacks.run_if_replaced for callbacks in objects)
    for pair, table, own, found in _by_table(subject):
        path, evidence = pair.unit.path, [f"{write.act} into {table}" for write in own]
        if folded := _compiled_in(pair, table):
            yield _DATA.block(
                ReasonCode.STRUCT_OR_DATA_CHANGE,
                f"A callback writes to {table}, and {listed(folded)} has its old value compiled "
                "in.",
                [f"{pair.unit.object}: {name} names it, and has no relocation" for name in folded],
                path,
                table,
            )
        restored = all(restoring(write, found) for write in own)
        end = "one writes the same slots on unloading" if restored else "not all of it is restored"
        yield _DATA.review(
            ReasonCode.STRUCT_OR_DATA_CHANGE,
            f"A callback writes to the kernel's {table} on loading, and {end}."
            + " The kernel does not undo that if another livepatch replaces this one." * stays,
            evidence,
            path,
            table,
        )
    for pair in subject.pairs:
        yield from _only_in_the_module(subject, pair)


def _compiled_in(pair: Pair, table: str) -> list[str]:
    """The kernel's functions whose source uses a variable, and whose code does not."""
    users = {user.name for user in pair.old.symbols.users.get(table, ())}
    return sorted(
        name
        for name, function in pair.old.functions.items()
        if function.mentions(table)
        and not _only_lists(pair, function, table)
        and (holders := {symbol.name for symbol in pair.old.holders.get(name, ())})
        and not holders & (users | pair.carried.keys())
    )


def _only_lists(pair: Pair, function: Function, table: str) -> bool:
    """Whether only a static variable of the function names it, and keeps its address."""
    if any(re.search(rf"\b{re.escape(table)}\b", each.text) for each in function.statements):
        return False
    users, holders = pair.old.symbols.users, pair.old.holders.get(function.name, ())
    return any(
        source_name(variable.name) in function.code.statics
        and any(user in holders for user in users.get(variable.name, ()))
        for variable in users.get(table, ())
    )


def _only_in_the_module(subject: Subject, pair: Pair) -> Iterator[AuditFinding]:
    """gcc drops a constant that it has folded, and a callback that names it then gets a new one."""
    program = Program([each.new for each in subject.pairs])
    before = subject.application.before.get(pair.unit.path) or ""
    for act in Callbacks(subject, program, pair.unit.parents[0]).during(*PATCHING):
        for table in act.given[:1] if act.unit is pair.new else ():
            defined = re.search(rf"^static [^;(]*\b{re.escape(table)}\b[^;(]*=", before, re.M)
            if defined and table in pair.carried and table not in pair.old.symbols.by_name:
                yield _DATA.block(
                    ReasonCode.STRUCT_OR_DATA_CHANGE,
                    f"A callback is given {table}, which the kernel has only compiled into code.",
                    [f"the original {pair.unit.object} has no such symbol"],
                    pair.unit.path,
                    table,
                )
