"""Code that runs once for the kernel, a device or an object, and has done so by now."""

from collections.abc import Iterator, Sequence

from livesmith_builder.audit.reach import occasions
from livesmith_builder.audit.reach.callers import Callers, Named
from livesmith_builder.audit.reach.first_use import is_first_use_only
from livesmith_builder.audit.reach.occasions import Often
from livesmith_builder.audit.reach.routes import Route, most_often
from livesmith_builder.audit.statements.differences import Change, Difference
from livesmith_builder.audit.statements.effects import Effect
from livesmith_builder.audit.statements.nodes import Node
from livesmith_builder.audit.subject import Findings, Pair, Subject
from livesmith_contracts.audit import AuditCheck, AuditFinding
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.binary.symbols import source_name
from livesmith_kernel.target import VMLINUX
from livesmith_kernel.target_facts import survey_of

_SETUP = Findings(AuditCheck.SETUP_CODE)


def check(subject: Subject, calls: Sequence[Difference]) -> Iterator[AuditFinding]:
    for pair in subject.pairs:
        yield from _freed_code(subject, pair)
    callers = Callers(subject)
    for pair, name in subject.edits():
        if name in pair.old.functions and name in pair.carried_sources:
            is_shared = pair.new.functions[name].span[0].endswith(".h")
            homes = [p for p in subject.pairs if is_shared and name in p.carried_sources] or [pair]
            route = most_often(callers, [Named(home.unit.path, name) for home in homes])
            yield from _judged(pair.unit.path, name, route, calls)


def _judged(
    path: str, name: str, route: Route | None, calls: Sequence[Difference]
) -> Iterator[AuditFinding]:
    if route is None:
        yield _SETUP.review(
            ReasonCode.ALREADY_RAN,
            f"No way was found by which a host that is up comes to run {name} again.",
            ["its callers were followed up through the kernel's source, and none led to an entry"],
            path,
            name,
        )
        return
    changes = [c for call in calls for c in call.lasting if _is_set_up_by(c, name)]
    route, changes = _narrowed(name, route, changes, calls)
    evidence = [str(route), *map(str, changes), *_other_answers(name, calls)]
    occasion, sets_up = route.occasion, len(evidence) > 1
    when, unfixed = occasion.when, occasion.unfixed
    if occasion.often is Often.ANY_TIME:
        return
    if occasion.often is Often.AT_BOOT or (sets_up and occasion.often is Often.FOR_THE_HOST):
        what = "The changed code of " * (occasion is occasions.FIRST_USE) + name
        summary = (
            f"{what} runs only when {when}, and that has happened, so the fix would not reach "
            f"{unfixed}."
        )
        # A device or a namespace that comes later does get the fix.
        finding = _SETUP.block if occasion.often is Often.AT_BOOT else _SETUP.review
        yield finding(ReasonCode.ALREADY_RAN, summary, evidence, path, name)
    elif sets_up:
        summary = f"{name} sets things up when {when}, so the fix does not reach {unfixed}."
        yield _SETUP.caveat(summary, evidence, path, name)
    elif _has_a_new_check(name, calls):
        summary = f"{name} makes its new check when {when}, so {unfixed} have not passed it."
        yield _SETUP.caveat(summary, evidence, path, name)


def _narrowed(
    name: str, route: Route, changes: list[Change], calls: Sequence[Difference]
) -> tuple[Route, list[Change]]:
    """A function may run often, and its changed statements once for the host or for an object."""
    once = [
        c for c in changes if _is_for_the_first_use(c.effect) and not _has_its_own_flag(c, calls)
    ]
    if once and route.occasion.often > Often.FOR_THE_HOST:
        return Route(occasions.FIRST_USE, (f"{name} tests a global variable first",)), once
    making = [change for change in changes if change.effect.makes]
    if making and route.occasion.often > Often.FOR_AN_OBJECT:
        made = making[0].effect.makes
        return Route(occasions.making(made), (f"{name} makes a {made}",)), making
    return route, changes


def _is_set_up_by(change: Change, name: str) -> bool:
    """Undoing something, and an error path, leave nothing that the fix would have set up."""
    effect = change.effect
    is_its = name in effect.frame.path or any(_is_in(node, name) for node in change.causes)
    return is_its and not (effect.tears_down or effect.on_error_path)


def _is_in(node: Node, name: str) -> bool:
    return node.frame is not None and name in node.frame.path


def _is_for_the_first_use(effect: Effect) -> bool:
    return any(
        is_first_use_only(frame.body, frame.branches, frame.branches.block_of[id(statement)])
        for frame, statement in effect.frame.calls_to(effect.statement)
    )


def _has_its_own_flag(change: Change, calls: Sequence[Difference]) -> bool:
    """If it is new, and so is every condition that it has, then its flag is not set yet."""
    known = {guard.test.signature for call in calls for guard in call.old.guards}
    return change.old is None and known.isdisjoint(change.effect.guards)


def _other_answers(name: str, calls: Sequence[Difference]) -> Iterator[str]:
    """Callers that are out of sight may set something up by what the function returns."""
    for call in calls:
        is_its = call.name == name or any(_is_in(node, name) for node in call.result_causes)
        if is_its and call.is_called_unseen and call.result_causes and not call.returns_a_status:
            yield f"{call.name} returns something else"


def _has_a_new_check(name: str, calls: Sequence[Difference]) -> bool:
    return any(
        guard.is_check and _is_in(guard.test, name)
        for call in calls
        if call.refuses_more
        for guard in call.new_guards
    )


def _freed_code(subject: Subject, pair: Pair) -> Iterator[AuditFinding]:
    """New code, such as a callback, that uses what is thrown away after initialisation."""
    symbols = pair.new.symbols
    for symbol in (s for s in pair.carried.values() if s.name not in pair.old.symbols.by_name):
        for name in sorted({reference.name for reference in symbols.references(symbol)}):
            own = symbols.by_name.get(name)
            is_foreign = name in symbols.undefined and VMLINUX in pair.unit.parents
            if (own and own.section.startswith(".init")) or (
                is_foreign and survey_of(subject.target).is_freed(name)
            ):
                yield _SETUP.block(
                    ReasonCode.INIT_FUNCTION,
                    f"{symbol.name} uses {name}, which is freed after initialisation.",
                    [f"{pair.unit.object}: {symbol.name} has a relocation to it"],
                    pair.unit.path,
                    source_name(symbol.name),
                )
