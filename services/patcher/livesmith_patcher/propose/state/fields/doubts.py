"""What is left for a person to judge, once a field has found a place."""

import re
from collections.abc import Iterable, Sequence

from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.model import Form, Use
from livesmith_patcher.propose.state.fields import locks
from livesmith_patcher.propose.state.fields.forgetting import sets_all
from livesmith_patcher.propose.state.fields.gained import Field, Gain, Mention
from livesmith_patcher.propose.state.fields.lifetimes import Event, Lifetime, Stage
from livesmith_patcher.propose.state.fields.starts import INITIALISER, Start, stores
from livesmith_patcher.propose.state.work import Work
from livesmith_runtime.text import first_few

_SETS_UP = re.compile(
    r"(\w+_)?(init|alloc|create|new|setup|probe|start|open|mount|super|register|attach|enable"
    r"|connect|bind|configure)(_\w+)?"
)
_LOWERS = re.compile(r"--|-=|\b\w+_(dec|sub|put)(_\w+)?\(")
_RAISES = re.compile(r"\+\+|\+=|\b\w+_(inc|add|get)(_\w+)?\(")
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_BOUNDS = re.compile(r"u?min(_t|3)?|clamp(_t|_val)?")
_LINKS = re.compile(r"struct (h?list|llist|rb)_\w+")
_RUNS = re.compile(r"struct (work_struct|delayed_work|timer_list|hrtimer)")
_UNDRAINED = re.compile(r"struct (tasklet_struct|irq_work|notifier_block|kthread_\w*work|rcu_work)")


def _listed(names: Iterable[str], most: int = 8) -> str:
    return first_few(sorted(set(names)), most)


def _quoted(mentions: Sequence[Mention]) -> str:
    return first_few(list(dict.fromkeys(mention.quote for mention in mentions)), 2)


def of_field(work: Work, gain: Gain, field: Field, start: Start, life: Lifetime) -> None:
    """What it means that old code knows nothing of it, wherever it is kept."""
    name, kind = field.name, field.member.type
    if field.member.in_union:
        work.review.append(
            f"The fix puts {name} in a union of {gain.type}, and here it shares no bytes with the "
            "other members. Code that writes one of them and reads the other breaks."
        )
    if locks.is_lock(field):
        work.review.append(
            f"Old code does not take {name}. While the patch is being applied or removed, a task "
            f"in the old {_listed(locks.takers(field))} runs beside one that holds it."
        )
        return
    if all(m.access.form is Form.DESIGNATOR or m.access.use is Use.READ for m in field.mentions):
        return
    _of_kind(work, gain, field)
    if _RUNS.fullmatch(kind.canonical) and start.statements:
        return
    reads = [
        mention
        for mention in field.mentions
        if mention.access.use is Use.READ or "_read" in (mention.access.call or "")
    ]
    seen = _quoted(reads or [m for m in field.mentions if not _initialises(m)] or field.mentions)
    value = "NULL" if kind.kind == "pointer" and not start.statements else start.phrase
    early = [
        store.mention
        for store in stores(field)
        if store.mention.function in life.makers or _SETS_UP.fullmatch(store.mention.function)
    ]
    early += [
        mention
        for mention in field.mentions
        if mention.operation and re.search("init|setup|alloc", mention.operation.name, re.I)
    ]
    if early and not start.statements:
        work.review.append(
            f"{_quoted(early)} sets {name} while a {gain.type} is set up, and has already run for "
            f"those that exist. They keep {value} until it runs again, which may be the wrong "
            f"value for {seen}."
        )
    else:
        writers = (m.function for m in field.mentions if m.access.use is not Use.READ)
        work.review.append(
            f"In a {gain.type} that predates the patch, {name} starts as {value}, whatever "
            f"{_listed(writers)} would have made of it by then. {seen} must be sound with that."
        )
    if value == "NULL" and early and (blind := _untested(field, reads)):
        work.review.append(
            f"{_listed(blind)} reads {name} and does not test that member for NULL. Following it "
            f"crashes the kernel, for every {gain.type} that predates the patch."
        )
    if kind.kind != "pointer" and not start.statements and (judging := _compared(field, reads)):
        work.review.append(
            f"{_quoted(judging)} compares {name} as a limit or a setting, and every {gain.type} "
            "that predates the patch has zero there. So it may refuse or cut short each valid "
            "request to such an object, which is an outage until that is set up again."
        )
    lowering = [mention for mention in field.mentions if _LOWERS.search(mention.line)]
    if lowering and any(_RAISES.search(mention.line) for mention in field.mentions):
        work.review.append(
            f"{name} does not count what old code has taken, and {_quoted(lowering)} gives that "
            "back too, so the count may reach zero early or fall below it."
        )


def _compared(field: Field, reads: Sequence[Mention]) -> list[Mention]:
    """The reads that set it against another value, if it holds something that was worked out."""

    def is_comparison(mention: Mention) -> bool:
        text, first = mention.text, mention.text.index(mention.access.span[0])
        sides = ((first - 1, first - 2), (mention.last + 1, mention.last + 2))
        if any(text.word(a) in _COMPARISONS and text.word(b) != "0" for a, b in sides):
            return True
        return bool(mention.call and _BOUNDS.fullmatch(mention.call.name))

    is_given = any(store.value not in ("1", "true") for store in stores(field))
    return [mention for mention in reads if is_given and is_comparison(mention)]


def _untested(field: Field, reads: Sequence[Mention]) -> set[str]:
    """The functions that read a pointer, and never in a condition that asks if it is set."""

    def is_test(mention: Mention) -> bool:
        text, first = mention.text, mention.text.index(mention.access.span[0])
        before, after = text.word(first - 1), text.word(mention.last + 1)
        is_whole = after not in ("->", "[")
        in_condition = before in ("!", "&&", "||") or text.word(first - 2) in ("if", "while")
        return is_whole and (in_condition or after in ("&&", "||", "?", "==", "!="))

    return {m.function for m in reads} - {m.function for m in field.mentions if is_test(m)}


def _initialises(mention: Mention) -> bool:
    return bool(mention.operation and INITIALISER.fullmatch(mention.operation.name))


def _of_kind(work: Work, gain: Gain, field: Field) -> None:
    name, kind = field.name, field.member.type
    if _LINKS.fullmatch(kind.canonical):
        work.review.append(
            f"Unloading frees {name} without unlinking it, so a list or tree that old code also "
            f"walks must not hold it then. Old code that frees a {gain.type} during a transition "
            "does not unlink it either. What is reachable only through it at unloading is never "
            "released, nor are the references that this holds."
        )
    elif _RUNS.fullmatch(kind.canonical):
        fate = "waits for" if "work_struct" in kind.canonical else "cancels"
        work.review.append(
            f"Unloading {fate} a pending {name}, so what it was to do must be able to end there. "
            f"Old code that frees a {gain.type} while the patch is being removed does not cancel "
            "it, and it may then run on the freed object."
        )
    elif _UNDRAINED.fullmatch(kind.canonical):
        work.review.append(f"Unloading frees {name} even if it is registered or about to run.")
    elif kind.kind == "pointer" and "(*" not in kind.canonical:
        work.review.append(
            f"Unloading forgets {name} of each {gain.type}, so memory or a reference that it owns "
            "then is never released."
        )


def of_tables(work: Work, gain: Gain, objects: Sequence[str]) -> None:
    if objects:
        work.review.append(
            f"{gain.names} is known by the address of {_listed(objects)}. Any other {gain.type}, "
            "even a copy of that or one in a module from outside the tree, reads as zero."
        )


def of_shadows(work: Work, gain: Gain, life: Lifetime, hooked: Sequence[Event]) -> None:
    """Raises Refused if a new object could find the values of one that is gone."""
    names, ends = gain.names, (Stage.FREED, Stage.FREED_LATER, Stage.ON_STACK)
    freeing = [event for event in hooked if event.stage in ends]
    missed = [
        f"{event.site.name} frees one and cannot be replaced"
        for event in life.events
        if event.stage in ends and event not in hooked
    ]
    missed += life.unfollowed
    made = [event for event in life.events if event.stage is Stage.MADE]
    missed += [
        f"nothing was found to free a {holder}"
        for holder in {e.holder.type for e in made} - {e.holder.type for e in freeing}
    ]
    if freeing:
        work.proven.append(
            f"The shadow variable with {names} is freed in {_listed(e.site.name for e in freeing)}"
            ", and all that are left are freed on unloading."
        )
    if users := [function for field in gain.fields for function in field.functions]:
        work.review.append(
            f"Each use of {names} in {_listed(users)} searches the kernel's one table of shadow "
            f"variables, with its 4,096 chains. Making or freeing one takes that table's one lock, "
            f"with interrupts off. If a {gain.type} is made for each packet or request, or there "
            "are very many, measure the cost under your load."
        )
    if missed or not freeing:
        why = _listed(missed, 3) or "nothing was found to free one"
        if not made or any(e not in hooked and not sets_all(gain, e) for e in made):
            raise Refused(
                f"A {gain.type} may go without its shadow variable: {why}. Nor can that be "
                f"dropped where one is allocated, so a new object could inherit {names}."
            )
        work.review.append(
            f"A {gain.type} may go without its shadow variable: {why}. That then stays until "
            f"unloading, or until {_listed(life.makers)} allocates another at the same address. "
            f"One that is allocated elsewhere would inherit {names}."
        )
    if later := [event.site.name for event in hooked if event.stage is Stage.FREED_LATER]:
        work.review.append(
            f"{_listed(later)} frees the shadow variable a grace period before its {gain.type}. "
            f"An RCU reader that comes in between finds {names} as in a new object."
        )
    if life.copies:
        work.review.append(
            f"{names} does not go along with a {gain.type} where {_listed(life.copies, 3)}. The "
            "copy keeps what it had, or starts anew."
        )
