"""The kernel patches its code by tables, and a livepatch must not hold code that they miss."""

from collections import defaultdict
from collections.abc import Iterator

from livesmith_builder.audit.subject import Findings, Subject, listed
from livesmith_contracts.audit import AuditCheck, AuditFinding
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.binary.symbols import source_name
from livesmith_kernel.x86_64 import objtool
from livesmith_kernel.x86_64.ibt import has_ibt

_CODE_PATCHING = Findings(AuditCheck.CODE_PATCHING)


def check(subject: Subject) -> Iterator[AuditFinding]:
    yield from _runtime_constants(subject)
    # Only there does objtool run in another way than in the kernel's own build.
    if has_ibt(subject.target.config):
        yield from _omissions(subject)
        yield from _warnings(subject)


def _runtime_constants(subject: Subject) -> Iterator[AuditFinding]:
    for pair in subject.pairs:
        for symbol in (symbol for symbol in pair.carried.values() if symbol.is_function):
            tables = {entry.section for entry in pair.new.side_tables.of(symbol)}
            if found := [m for m in map(objtool.RUNTIME_CONSTANT.fullmatch, sorted(tables)) if m]:
                name = source_name(symbol.name)
                yield _CODE_PATCHING.block(
                    ReasonCode.RUNTIME_CONSTANT,
                    f"The kernel writes the value of {listed([m[1] for m in found])} into the code "
                    f"of {name} as it boots. The module's {name} would run with a placeholder.",
                    [f"{pair.unit.object}: {symbol.name} has an entry in {m[0]}" for m in found],
                    pair.unit.path,
                    name,
                )


def _omissions(subject: Subject) -> Iterator[AuditFinding]:
    assert subject.module is not None
    lacking = defaultdict(list)
    for function, what in objtool.omissions(subject.module, subject.target.config):
        lacking[what].append(function)
    for what, functions in lacking.items():
        yield _CODE_PATCHING.block(
            ReasonCode.SECTION_CHANGED,
            f"In the module, {listed(functions)} lacks {what}, which the kernel's own build gives "
            "to such code.",
            [f"{function} lacks {what}" for function in functions],
            "",
            source_name(functions[0]),
        )


def _warnings(subject: Subject) -> Iterator[AuditFinding]:
    """On one object, objtool does not see that another's function never returns, for example."""
    said = list(objtool.WARNING.finditer(subject.log))
    for pair in subject.pairs:
        if own := [warning for warning in said if warning[1] in pair.carried]:
            yield _CODE_PATCHING.caveat(
                f"objtool warns about {listed([warning[1] for warning in own])}. Its ORC data may "
                "be incomplete, and a transition then waits for a task that sleeps there.",
                [pair.unit.object + warning[0] for warning in own],
                pair.unit.path,
                source_name(own[0][1]),
            )
