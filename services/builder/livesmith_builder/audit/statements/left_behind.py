"""Functions that the fix removes. They are not replaced, so what holds their address calls them."""

from collections.abc import Iterator, Sequence

from livesmith_builder.audit.statements.callees import Callees
from livesmith_builder.audit.statements.conflict import Conflict
from livesmith_builder.audit.statements.differences import Difference, Manner
from livesmith_builder.audit.statements.state import shared
from livesmith_builder.audit.subject import Subject, listed
from livesmith_builder.audit.values import Program


def conflicts(subject: Subject, calls: Sequence[Difference]) -> Iterator[Conflict]:
    program = Program([pair.old for pair in subject.pairs])
    for pair, name in subject.edits():
        symbol, found = pair.old.symbols.by_name.get(name), program.find(pair.old, name)
        if name in pair.new.functions or not (symbol and found):
            continue
        reads = Callees(program).of_body(*found).reads
        for call in calls if pair.old.symbols.is_addressed(symbol) else ():
            altered = [
                c for c in call.own if c.manner is Manner.ALTERED and c.effect.is_plain_store
            ]
            for change in altered:
                if keys := shared(change.writes, reads):
                    yield Conflict(
                        (call,),
                        f"The fix removes {name}, but what old code set up still calls it, and it "
                        f"reads in the old way what the new {call.name} keeps in {listed(keys)}.",
                        [f"in {call.name}, {change}"],
                        (change,),
                    )
