"""A shadow variable must go with its object, and all of them must go with the module."""

from collections.abc import Iterator

from livesmith_builder.audit.subject import Findings, Subject
from livesmith_builder.audit.values import Program
from livesmith_contracts.audit import AuditCheck, AuditFinding
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.binary.symbols import source_name

_SHADOWS = Findings(AuditCheck.SHADOW_VARIABLES)
_ALLOCATORS = ("klp_shadow_alloc", "klp_shadow_get_or_alloc")


def check(subject: Subject) -> Iterator[AuditFinding]:
    program = Program([pair.new for pair in subject.pairs])
    on_unloading: set[str] = set()
    for pair in subject.pairs:
        symbols = pair.new.symbols
        for table in (s for s in symbols.variables if s.section.endswith(".post_unpatch")):
            for callback in (source_name(r.name) for r in symbols.references(table)):
                on_unloading |= {callback, *program.reached(pair.new, callback)}
    calls = [
        (pair, found[1], call)
        for pair in subject.pairs
        for name in sorted(pair.carried_sources)
        if "klp_shadow_" in pair.new.functions[name].dump
        and (found := program.find(pair.new, name))
        for call in found[1].statements
    ]
    freed = {body.form(c.arguments[1]) for _, body, c in calls if c.callee == "klp_shadow_free"}
    swept = {
        body.form(call.arguments[0])
        for _, body, call in calls
        if call.callee == "klp_shadow_free_all" and body.name in on_unloading
    }
    for pair, body, call in calls:
        if call.callee not in _ALLOCATORS:
            continue
        key = body.form(call.arguments[1])
        evidence = [f"{call.where}, in {body.name}: {call.callee}() with id {key}"]
        if key not in swept:
            yield _SHADOWS.block(
                ReasonCode.SHADOW_LEAK,
                f"The shadow variable with id {key} has no klp_shadow_free_all() in a post-unpatch "
                "callback, which is the first to run once nothing makes more. It would leak, and "
                "be found again on another object at the same address.",
                evidence,
                pair.unit.path,
                body.name,
            )
        elif key not in freed:
            yield _SHADOWS.review(
                ReasonCode.SHADOW_LEAK,
                f"The shadow variable with id {key} has no klp_shadow_free() where its object "
                "goes. It stays until unloading, and is found again on another object at the same "
                "address.",
                evidence,
                pair.unit.path,
                body.name,
            )
