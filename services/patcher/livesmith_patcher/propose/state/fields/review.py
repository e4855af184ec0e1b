"""What is left for a person to judge of a new field, wherever it is kept."""

import re
from collections.abc import Iterator

from livesmith_kernel.c.types.model import Use
from livesmith_patcher.propose.state.fields import hashed_locks
from livesmith_patcher.propose.state.fields.added_fields import AddedFields, Field
from livesmith_patcher.propose.state.fields.initial_values import InitialValue
from livesmith_runtime.text import first_few

LINKS = re.compile(r"struct (h?list|llist|rb)_\w+")
_RUNS = re.compile(r"struct (work_struct|delayed_work|timer_list|hrtimer)")


def of_field(added: AddedFields, field: Field, initial: InitialValue) -> Iterator[str]:
    name, kind = field.name, field.member.type
    others = [mention for mention in field.mentions if not initial.is_given_by(mention)]
    users = first_few(sorted({mention.function for mention in others}), 8)
    if hashed_locks.is_lock(field):
        yield (
            f"Old code does not take {name}. While the patch is being applied or removed, a task "
            f"in the old {users} runs beside one that holds it."
        )
    elif _RUNS.fullmatch(kind.canonical):
        fate = "waits for" if "work_struct" in kind.canonical else "cancels"
        yield (
            f"Unloading {fate} a pending {name}, so what it was to do must be able to end there. "
            f"Old code that frees a {added.type} while the patch is being removed does not cancel "
            "it, and it may then run on the freed object."
        )
    else:
        reads = [m for m in others if m.access.use is Use.READ] or field.mentions
        yield (
            f"In a {added.type} that predates the patch, {name} starts as {initial.phrase}, "
            f"whatever {users} would have made of it by then. The fix may not protect that "
            f"object: see {first_few(list(dict.fromkeys(m.quote for m in reads)), 2)}."
        )
    if LINKS.fullmatch(kind.canonical):
        yield (
            f"Unloading frees {name} without unlinking it, so a list or tree that old code also "
            "walks must not hold it then. What is reachable only through it is never released."
        )
    elif kind.kind == "pointer":
        yield f"Unloading forgets {name}, so memory or a reference that it owns is never released."
