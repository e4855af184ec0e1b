"""What a host will notice of the module that a test VM may not."""

from collections.abc import Iterator
from pathlib import Path

from livesmith_builder.audit.reach import sleepers
from livesmith_builder.audit.subject import Findings, Pair, Subject, listed
from livesmith_contracts.audit import AuditCheck, AuditFinding
from livesmith_kernel.binary.elf import ObjectFile
from livesmith_kernel.binary.kpatch_tables import CALLBACKS
from livesmith_kernel.binary.symbols import source_name

_RUN_TIME = Findings(AuditCheck.RUN_TIME)
_TRACEPOINT = "__tracepoint_"


def check(subject: Subject) -> Iterator[AuditFinding]:
    yield from sleepers.check(subject)
    for pair in subject.pairs:
        if pair.carried:
            yield from _silenced_tracepoints(pair)
            yield from _last_steps(pair)
            yield from _callbacks(pair)


def _tracepoints(built: Path) -> set[tuple[str, str]]:
    """(function, tracepoint) from the jump table, whose entries are code, target and key."""
    names = [
        name for _, _, name, _ in sorted(ObjectFile(built.read_bytes()).relocations("__jump_table"))
    ]
    return {
        (
            source_name(code.removeprefix(".text.").removeprefix("unlikely.")),
            key.rpartition(_TRACEPOINT)[2],
        )
        for code, key in zip(names[::3], names[2::3], strict=False)
        if _TRACEPOINT in key
    }


def _silenced_tracepoints(pair: Pair) -> Iterator[AuditFinding]:
    """kpatch drops a jump label whose key is a module's, in silence if it is a tracepoint."""
    carried = {source_name(name) for name in pair.carried}
    dropped = _tracepoints(pair.new.file) - _tracepoints(pair.extract)
    if lost := sorted(entry for entry in dropped if entry[0] in carried):
        yield _RUN_TIME.caveat(
            f"The tracepoints {listed([point for _, point in lost])} stay silent in the replaced "
            "functions while the module is loaded.",
            [f"the module's jump table lacks {point} in {function}" for function, point in lost],
            pair.unit.path,
            lost[0][0],
        )


def _last_steps(pair: Pair) -> Iterator[AuditFinding]:
    """A transition looks only at the tasks that are on the task list."""
    for name in sorted(pair.carried_sources):
        function = pair.new.functions[name]
        if {"exit_notify", "do_task_dead"} <= function.callees:
            yield _RUN_TIME.caveat(
                f"A dying task stays in {name} after it has left the task list, where no "
                "transition waits for it. Removing the module at that moment crashes the kernel, "
                "so leave it disabled for a while first.",
                [f"{function.span[0]}: {name} calls do_task_dead(), and is in the module"],
                pair.unit.path,
                name,
            )


def _callbacks(pair: Pair) -> Iterator[AuditFinding]:
    symbols = pair.new.symbols
    found = {
        reference.name: table.section
        for table in symbols.variables
        if table.section.startswith(CALLBACKS)
        for reference in symbols.references(table)
    }
    if found:
        yield _RUN_TIME.caveat(
            f"The module runs {listed(list(found))} when it is enabled or disabled. Whether what "
            "they do suits the state of a host is for their author to say.",
            [f"{pair.unit.object}: {name} is in {section}" for name, section in found.items()],
            pair.unit.path,
            min(found),
        )
