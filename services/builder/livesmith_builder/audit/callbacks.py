"""What a module's callbacks do, statement by statement, with the patch's own helpers opened up."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from livesmith_builder.audit.subject import Pair, Subject
from livesmith_builder.audit.values import Body, Program
from livesmith_contracts.advice import COPY_PREFIX
from livesmith_kernel.binary.compiled import Compiled
from livesmith_kernel.binary.gimple import Statement
from livesmith_kernel.binary.kpatch_tables import CALLBACKS
from livesmith_kernel.binary.symbols import source_name
from livesmith_kernel.target import VMLINUX

PATCHING, UNPATCHING = ("pre_patch", "post_patch"), ("pre_unpatch", "post_unpatch")
_MAX_DEPTH = 8


@dataclass(frozen=True)
class Act:
    phase: str
    unit: Compiled
    body: Body
    statement: Statement
    # The variables whose addresses went to the calls that lead here, innermost first.
    given: tuple[str, ...]

    @property
    def callee(self) -> str:
        return self.statement.callee

    @property
    def forms(self) -> list[str]:
        return [self.body.form(argument) for argument in self.statement.arguments]

    def __str__(self) -> str:
        return f"{self.statement.where}, in {self.phase}: {self.callee or 'a store'}"


class Callbacks:
    """Of one object. They are read in the order of their text, and conditions are not followed."""

    def __init__(self, subject: Subject, program: Program, parent: str) -> None:
        self._subject, self._program, self._parent = subject, program, parent

    @cached_property
    def acts(self) -> list[Act]:
        found: dict[str, list[Act]] = defaultdict(list)
        for pair in (p for p in self._subject.pairs if p.unit.parents[0] == self._parent):
            for phase, name in registered(pair):
                # The checks that compare old code with new see it without its prefix.
                known = name if name in pair.new.functions else name.removeprefix(COPY_PREFIX)
                if entry := self._program.find(pair.new, known):
                    found[phase] += self._walk(phase, *entry, (), ())
        return [act for phase in (*PATCHING, *UNPATCHING) for act in found[phase]]

    @cached_property
    def functions(self) -> set[str]:
        return {act.body.name for act in self.acts}

    def during(self, *phases: str) -> list[Act]:
        return [act for act in self.acts if act.phase in phases]

    def calls(self, pattern: str, *phases: str) -> list[Act]:
        return [act for act in self.during(*phases) if re.fullmatch(pattern, act.callee)]

    @cached_property
    def holds(self) -> list[Act]:
        """The references that they take on the livepatch itself."""
        taking = self.calls("__module_get|try_module_get", *PATCHING)
        return [act for act in taking if self._is_the_livepatch(act)]

    @cached_property
    def run_if_replaced(self) -> bool:
        """Whether a successor calls the unloading callbacks, as replacing.c arranges."""
        return bool(self.calls("livesmith_undo_if_replaced", *PATCHING))

    @cached_property
    def pins(self) -> bool:
        giving = filter(self._is_the_livepatch, self.calls("module_put", *PATCHING, *UNPATCHING))
        # One that is given back when loading fails is the one that unloading gives back.
        return len(self.holds) > len({act.statement for act in giving})

    def _is_the_livepatch(self, act: Act) -> bool:
        """In a module's code, THIS_MODULE is the module that is patched."""
        form = act.forms[0]
        return form.endswith("klp_patch.mod") or (self._parent, form) == (VMLINUX, "&__this_module")

    def _walk(
        self, phase: str, unit: Compiled, body: Body, given: tuple[str, ...], above: tuple[str, ...]
    ) -> Iterator[Act]:
        for statement in body.statements:
            yield Act(phase, unit, body, statement, given)
            if not statement.callee or len(above) >= _MAX_DEPTH:
                continue
            addressed = (variable_in(body, argument) for argument in statement.arguments)
            inner = (*filter(None, addressed), *given)
            runs_now = statement.callee.startswith("stop_machine") or self._own(
                unit, statement.callee
            )
            for name in (statement.callee, *(statement.arguments if runs_now else ())):
                if (entry := self._own(unit, name)) and name not in above:
                    yield from self._walk(phase, *entry, inner, (*above, body.name))

    def _own(self, unit: Compiled, name: str) -> tuple[Compiled, Body] | None:
        entry = self._program.find(unit, name)
        if entry is None or entry[1].function.span[0] not in self._subject.application.changed:
            return None
        pair = next(pair for pair in self._subject.pairs if pair.new is entry[0])
        return None if name in pair.old.functions else entry


def registered(pair: Pair) -> Iterator[tuple[str, str]]:
    """Each phase with its function."""
    symbols = pair.new.symbols
    for table in symbols.variables:
        if table.section.startswith(CALLBACKS):
            for reference in symbols.references(table):
                yield table.section.removeprefix(CALLBACKS), source_name(reference.name)


def variable_in(body: Body, value: str) -> str:
    """The global that a value is the address of, or of a part of."""
    place = body.addressed(value)
    return re.split(r"[.\[ ]", place.key)[0] if place and not (place.local or place.pointer) else ""


def of_objects(subject: Subject, program: Program) -> dict[str, Callbacks]:
    parents = {pair.unit.parents[0] for pair in subject.pairs}
    return {parent: Callbacks(subject, program, parent) for parent in sorted(parents)}
