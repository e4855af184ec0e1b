"""Finds the calls whose behaviour a patch may change: its functions, and callers that can tell."""

from collections.abc import Collection, Iterator

from livesmith_builder.audit.callbacks import PATCHING, of_objects, registered
from livesmith_builder.audit.data import changed_tables
from livesmith_builder.audit.layouts import renamed_members
from livesmith_builder.audit.statements.differences import Difference
from livesmith_builder.audit.statements.embedded import Embeddings
from livesmith_builder.audit.statements.slices import Build, Frame, TooManyCallsError
from livesmith_builder.audit.statements.state import CALLERS_MEMORY, new_structs
from livesmith_builder.audit.subject import Pair, Subject
from livesmith_builder.audit.values import Program, callers_in, is_called_unseen
from livesmith_contracts.advice import COPY_PREFIX

MAX_CALLS = 120


def functions_by_fix(subject: Subject) -> list[set[str]]:
    """Each fix of a bundle is right without the others, so each is judged by itself."""
    changed = set()
    for pair in (pair for pair in subject.pairs if pair.carried):
        tables = list(changed_tables(pair))
        changed |= {name for name in pair.edited if subject.is_the_patchs(pair, name)}
        changed |= {name for name, f in pair.new.functions.items() if any(map(f.mentions, tables))}
    fixes = [changed.intersection(names) for names in subject.fixes]
    return [names for names in (*fixes, changed.difference(*fixes)) if names]


class ChangedCalls:
    """Set up once for a module, and asked about each of its fixes."""

    def __init__(self, subject: Subject) -> None:
        self._pairs = [pair for pair in subject.pairs if pair.carried]
        self._old = Program([pair.old for pair in subject.pairs])
        self._new = Program([pair.new for pair in subject.pairs])
        self._tables = {name for pair in self._pairs for name in changed_tables(pair)}
        self._renamed, self._private = renamed_members(subject), new_structs(subject)
        self._embeddings = Embeddings(subject)
        objects = of_objects(subject, self._new).values()
        self.in_callbacks = {name for callbacks in objects for name in callbacks.functions}

    def differences(self, edited: Collection[str]) -> tuple[list[Difference], set[str]]:
        """A helper that answers otherwise changes its callers, and they may change theirs.

        Also gives the functions that were opened: the edited ones, and those callers.
        """
        opened = set(edited)
        while True:
            old = Build(self._old, self._embeddings, opened)
            new = Build(self._new, self._embeddings, opened, self._tables, self._renamed)
            entries = self._entries(edited, opened)
            found = [self._difference(pair, name, old, new) for pair, name in entries]
            if len(found) > MAX_CALLS:
                raise TooManyCallsError(found[0].name)
            telling = {difference.name for difference in found if self._shows(difference)}
            callers = {
                caller
                for pair in self._pairs
                for name in telling
                for caller in callers_in(pair.new, name)
                if caller in pair.old.functions
            }
            if callers <= opened:
                for difference in found:
                    difference.set_apart(found, self._private)
                return found, opened
            opened |= callers

    def callbacks(self, opened: set[str]) -> Iterator[tuple[str, Difference]]:
        """Those that run when the module is enabled, each with its phase."""
        old, new = (
            Build(self._old, self._embeddings, opened),
            Build(self._new, self._embeddings, opened),
        )
        for pair in self._pairs:
            for phase, given in registered(pair):
                name = given if given in pair.new.functions else given.removeprefix(COPY_PREFIX)
                if phase in PATCHING and name in opened:
                    difference = self._difference(pair, name, old, new)
                    difference.set_apart((), self._private)
                    yield phase, difference

    def _entries(self, edited: Collection[str], opened: set[str]) -> Iterator[tuple[Pair, str]]:
        """The opened functions that a task can enter while it is in no other of the module's."""
        seen = set()
        for pair in self._pairs:
            inside = opened & pair.carried_sources
            outside = opened.difference(edited) & pair.old.functions.keys()
            for name in sorted(inside | (outside & pair.new.functions.keys())):
                place = name, pair.new.functions[name].span[0]
                is_new = name not in pair.old.functions
                if place in seen or (is_new and name in self.in_callbacks):
                    continue
                callers = callers_in(pair.new, name)
                around = inside if name in inside else opened
                if is_called_unseen(pair.new, name) or not callers or not callers <= around:
                    seen.add(place)
                    yield pair, name

    def _difference(self, pair: Pair, name: str, old: Build, new: Build) -> Difference:
        before = self._old.find(pair.old, name) if name in pair.old.functions else None
        after = self._new.find(pair.new, name)
        assert after is not None
        frames = Frame(old, *before) if before else None, Frame(new, *after)
        return Difference(pair, name, *frames, is_called_unseen=is_called_unseen(pair.new, name))

    def _shows(self, difference: Difference) -> bool:
        """Whether its callers get something else: as its result, or in their own variables."""
        keys = {key.partition(".")[0] for change in difference.changes for key in change.writes}
        if difference.answers_otherwise or CALLERS_MEMORY in keys:
            return True
        functions = difference.pair.new.functions
        callers = callers_in(difference.pair.new, difference.name)
        return any(not keys.isdisjoint(functions[name].code.types.values()) for name in callers)
