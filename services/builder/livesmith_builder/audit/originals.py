"""Reads a workaround's copy of a function as the function itself.

The checks that compare old code with new go by name. To them, a fixed copy beside an untouched
original would be a function without a past, and whatever the fix changes in it would go unseen.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from livesmith_builder.audit.subject import Findings, Pair, Subject, listed
from livesmith_contracts.advice import COPY_PREFIX
from livesmith_contracts.audit import AuditCheck, AuditFinding
from livesmith_kernel.binary.compiled import Compiled
from livesmith_kernel.binary.gimple import Function
from livesmith_kernel.binary.symbols import Symbol


class _Renamed(Compiled):
    def __init__(self, unit: Compiled, copy_name: re.Pattern[str], hidden: set[str]) -> None:
        super().__init__(unit.file, unit.lines)
        self._unit, self._copy_name = unit, copy_name
        self.symbols = unit.symbols
        self.functions = {}
        # A copy comes last, and so takes the place of its original.
        for given in sorted(unit.functions.keys() - hidden, key=lambda n: n != self._plain(n)):
            name = self._plain(given)
            self.functions[name] = Function(
                name, self._plain(unit.functions[given].dump), unit.lines
            )

    def _plain(self, text: str) -> str:
        return self._copy_name.sub(r"\1", text) if COPY_PREFIX in text else text

    def symbol_of(self, function: str) -> Symbol | None:
        copy = COPY_PREFIX + function
        is_copied = self._plain(copy) == function and copy in self._unit.functions
        return self._unit.symbol_of(copy if is_copied else function)

    def sources_of(self, symbol: Symbol) -> set[str]:
        return set(map(self._plain, self._unit.sources_of(symbol)))


def with_original_names(subject: Subject) -> Subject:
    """An original that is changed itself is left in sight, and its copy is then a new function."""
    copies = set().union(*map(_copied, subject.pairs))
    for pair in subject.pairs if copies else ():
        copies -= pair.edited & pair.new.functions.keys()
    if not copies:
        return subject
    # A generated struct may share its name with the function that gives access to it.
    choices = "|".join(map(re.escape, sorted(copies)))
    name = re.compile(rf"(?<!\bstruct )\b{COPY_PREFIX}({choices})\b")
    after = {p: text and name.sub(r"\1", text) for p, text in subject.application.after.items()}
    pairs = [
        replace(pair, new=_Renamed(pair.new, name, _only_for(pair, _foreign(subject, pair))))
        for pair in subject.pairs
    ]
    return replace(subject, application=replace(subject.application, after=after), pairs=pairs)


def uncompared(subject: Subject) -> Iterator[AuditFinding]:
    for pair in subject.pairs:
        if names := _foreign(subject, pair):
            yield Findings(AuditCheck.HUNKS).caveat(
                f"The module has a copy of {listed(names)}. The original is in no audited object, "
                "so the audit did not compare their locks, references or stored values.",
                [f"{pair.unit.object} has {COPY_PREFIX}{name}" for name in sorted(names)],
                pair.unit.path,
                min(names),
            )


def _copied(pair: Pair) -> set[str]:
    return {n.removeprefix(COPY_PREFIX) for n in pair.new.functions if n.startswith(COPY_PREFIX)}


def _foreign(subject: Subject, pair: Pair) -> set[str]:
    """The originals that the old object called and that no old object holds, as with lib/."""
    called = _copied(pair) & pair.old.symbols.undefined
    return {name for name in called if all(name not in p.old.functions for p in subject.pairs)}


def _only_for(pair: Pair, foreign: set[str]) -> set[str]:
    """Their copies, and what came into the unit for those alone. All of it would look new."""
    functions, copies = pair.new.functions, {COPY_PREFIX + name for name in foreign}
    if not copies:
        return set()
    new = functions.keys() - pair.old.functions.keys()
    exposed = (name for name in new if (s := pair.new.symbols.by_name.get(name)) and s.is_global)
    seen = [*(functions.keys() - new), *exposed]
    for name in seen:
        seen += [n for n in new - copies - {*seen} if functions[name].mentions(n)]
    return new - {*seen}
