"""Says of each changed line why it is safe in a running kernel, or that this could not be shown."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from livesmith_builder.audit.statements.conflict import Conflict
from livesmith_builder.audit.statements.differences import Change, Difference
from livesmith_builder.audit.statements.nodes import Node
from livesmith_builder.audit.statements.slices import Frame
from livesmith_builder.audit.subject import Subject, listed
from livesmith_contracts.audit import StatementAccount, Verdict
from livesmith_kernel import patch as patches
from livesmith_kernel.binary.gimple import Statement

NOT_FOLLOWED = "The calls that lead to it could not be followed."
_GRAVEST_FIRST = list(reversed(Verdict))


@dataclass(frozen=True, order=True)
class _Line:
    file: str
    number: int
    is_old: bool
    function: str


class Ledger:
    """Gathers what each line bears on. The gravest verdict on a line stands."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._changed = {
            (path, number, is_old)
            for path in subject.application.changed
            for number, is_old in _changed_lines(subject, path)
        }
        self._verdicts: dict[_Line, tuple[Verdict, str]] = {}

    def accounts(
        self, calls: Sequence[Difference], conflicts: Sequence[Conflict], callbacks: Collection[str]
    ) -> list[StatementAccount]:
        for call in calls:
            self._add_call(call)
        for conflict in conflicts:
            for change in conflict.changes:
                self._add_change(change, Verdict.UNACCOUNTED, conflict.summary)
            self._add_nodes(conflict.nodes, Verdict.UNACCOUNTED, conflict.summary)
        self._add_the_rest({name for call in calls for name in call.functions}, callbacks)
        return [
            StatementAccount(
                file=line.file,
                line=line.number,
                side="before" if line.is_old else "after",
                function=line.function,
                verdict=verdict,
                reason=reason,
            )
            for line, (verdict, reason) in sorted(self._verdicts.items())
        ]

    def _add_call(self, call: Difference) -> None:
        for frame in (*call.old.frames, *call.new.frames):
            for statement in frame.body.statements:
                if frame.on_error_path(statement):
                    self._add(frame, statement, Verdict.REJECTS, "It runs only if the call fails.")
                else:
                    reason = "Nothing that it writes outlives the call, or it writes as before."
                    self._add(frame, statement, Verdict.LOCAL, reason)
        checks = (g.test for g in (*call.new_guards, *call.old_guards) if g.is_check)
        reason = "It decides only whether the call fails."
        self._add_nodes((node for test in checks for node in test.slice), Verdict.REJECTS, reason)
        for change in call.lasting:
            reason = (
                f"It bears on {listed(change.writes) or 'the caller'}: {change}. No other call "
                "changes in a way that must match that, so old code and old objects agree with it."
            )
            self._add_change(change, Verdict.AGREES, reason)

    def _add_change(self, change: Change, verdict: Verdict, reason: str) -> None:
        for effect in filter(None, (change.old, change.new)):
            self._add(effect.frame, effect.statement, verdict, reason, is_changed=True)
        self._add_nodes(change.causes, verdict, reason)

    def _add_nodes(self, nodes: Iterable[Node], verdict: Verdict, reason: str) -> None:
        for node in nodes:
            if node.frame and node.statement:
                self._add(node.frame, node.statement, verdict, reason)

    def _add(
        self,
        frame: Frame,
        statement: Statement,
        verdict: Verdict,
        reason: str,
        *,
        is_changed: bool = False,
    ) -> None:
        """A line whose text stays is listed if it does something else, as through a macro."""
        is_old = any(frame.unit is pair.old for pair in self._subject.pairs)
        line = _Line(statement.file, statement.line, is_old, frame.body.name)
        if (line.file, line.number, is_old) in self._changed or (is_changed and not is_old):
            self._note(line, verdict, reason)

    def _note(self, line: _Line, verdict: Verdict, reason: str) -> None:
        known = self._verdicts.get(line)
        if known is None or _GRAVEST_FIRST.index(verdict) < _GRAVEST_FIRST.index(known[0]):
            self._verdicts[line] = verdict, reason

    def _add_the_rest(self, followed: Collection[str], callbacks: Collection[str]) -> None:
        """The changed functions of the module that none of the calls leads to."""
        for pair, name in self._subject.edits():
            if name in followed or name not in pair.carried_sources:
                continue
            if name in callbacks:
                verdict = Verdict.CALLBACK
                reason = "It is part of a callback, which the checks of data and pointers judge."
            elif self._subject.is_the_patchs(pair, name):
                verdict, reason = Verdict.UNACCOUNTED, NOT_FOLLOWED
            else:
                continue
            places = [(s.file, s.line) for s in pair.new.functions[name].statements]
            changed = [place for place in places if (*place, False) in self._changed]
            # Through a macro, a function changes though none of its lines does.
            for file, number in changed or places[:1]:
                self._note(_Line(file, number, False, name), verdict, reason)


def _changed_lines(subject: Subject, path: str) -> Iterator[tuple[int, bool]]:
    application = subject.application
    old, new = (
        [line.strip() for line in patches.split_lines(side.get(path) or "")]
        for side in (application.before, application.after)
    )
    for kind, *spans in SequenceMatcher(None, old, new).get_opcodes():
        if kind != "equal":
            yield from ((number + 1, True) for number in range(*spans[:2]))
            yield from ((number + 1, False) for number in range(*spans[2:]))
