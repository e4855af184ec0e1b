"""The check of statements: what is not accounted for goes to review."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import combinations, product

from livesmith_builder.audit.mentions import Sources
from livesmith_builder.audit.statements import left_behind, own_past, safeguards, two_sides
from livesmith_builder.audit.statements.calls import ChangedCalls, functions_by_fix
from livesmith_builder.audit.statements.conflict import Conflict
from livesmith_builder.audit.statements.differences import Difference
from livesmith_builder.audit.statements.ledger import NOT_FOLLOWED, Ledger
from livesmith_builder.audit.statements.slices import TooManyCallsError
from livesmith_builder.audit.subject import Findings, Subject, listed
from livesmith_contracts.audit import AuditCheck, AuditFinding, StatementAccount
from livesmith_contracts.codes import ReasonCode

_STATEMENTS = Findings(AuditCheck.STATEMENTS)


class Account:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self.calls: list[Difference] = []
        self._conflicts: list[Conflict] = []
        changed = ChangedCalls(subject)
        self._callbacks = changed.in_callbacks
        for edited in functions_by_fix(subject):
            # The ledger gives the lines that no call leads to as unaccounted.
            with suppress(TooManyCallsError):
                calls, opened = changed.differences(edited)
                self._conflicts += left_behind.conflicts(subject, calls)
                self._conflicts += _conflicts_among(calls, subject.sources)
                for (phase, callback), call in product(changed.callbacks(opened), calls):
                    self._conflicts += two_sides.conflicts_with_a_callback(phase, callback, call)
                self.calls += calls

    @cached_property
    def statements(self) -> list[StatementAccount]:
        return Ledger(self._subject).accounts(self.calls, self._conflicts, self._callbacks)

    def findings(self) -> Iterator[AuditFinding]:
        yield from _of_conflicts(self._conflicts)
        if left := [line for line in self.statements if line.reason == NOT_FOLLOWED]:
            yield _STATEMENTS.block(
                ReasonCode.LIVE_STATE_CHANGE,
                f"The audit could not follow the calls of {listed({s.function for s in left})}, so "
                "it does not know what the changed statements do to state that outlives a call.",
                [f"{line.file}:{line.line} is not accounted for" for line in left],
                left[0].file,
                left[0].function,
            )


def _conflicts_among(calls: Sequence[Difference], sources: Sources) -> Iterator[Conflict]:
    dropped = {call: safeguards.dropped_by(call) for call in calls}
    for call in calls:
        yield from own_past.conflicts(call, sources)
        yield from safeguards.conflicts_with_itself(call, dropped[call])
    for one, other in combinations(calls, 2):
        if one.continues(other) or other.continues(one):
            continue
        yield from two_sides.conflicts(one, other)
        yield from safeguards.conflicts(one, other, dropped[one])
        yield from safeguards.conflicts(other, one, dropped[other])


def _of_conflicts(conflicts: Iterable[Conflict]) -> Iterator[AuditFinding]:
    """One for each pair of calls, while it names a call that no other does."""
    by_calls: dict[frozenset[str], list[Conflict]] = defaultdict(list)
    for conflict in conflicts:
        by_calls[frozenset(call.name for call in conflict.calls)].append(conflict)
    named: set[str] = set()
    for names, found in by_calls.items():
        if names <= named:
            continue
        named |= names
        call = found[0].calls[-1]
        evidence = [line for conflict in found for line in conflict.evidence]
        code = ReasonCode.LIVE_STATE_CHANGE
        yield _STATEMENTS.block(code, found[0].summary, evidence, call.pair.unit.path, call.name)
