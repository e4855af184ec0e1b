"""Whether the callbacks take back a pointer into the module, and wait until nothing uses it.

Each answer comes from the compiled statements. No name that a rewrite has chosen counts.
"""

import re
from dataclasses import dataclass
from functools import cached_property

from livesmith_builder.audit import switches
from livesmith_builder.audit.callbacks import PATCHING, UNPATCHING, Act, Callbacks, variable_in
from livesmith_builder.audit.subject import Pair, Subject
from livesmith_builder.audit.values import Body, Program
from livesmith_kernel.binary.gimple import Statement
from livesmith_kernel.c.primitives import CANCELS_AND_WAITS, QUEUES, RCU_BARRIERS, UNDOES
from livesmith_kernel.c.table_uses import TableUses

_LAST = "post_unpatch"
_HANDLER = re.compile(r"(.*?)(\.work)?\.(func|function)")
_LINKS = re.compile(r"\.(next|prev|first|pprev)$")


@dataclass(frozen=True)
class Site:
    """Where an address is left: the statement that takes it, and the one that keeps it."""

    name: str  # of the function or variable
    is_function: bool
    taker: Body
    taking: Statement
    keeper: Body
    keeping: Statement


class Drains:
    def __init__(
        self, subject: Subject, program: Program, pair: Pair, callbacks: Callbacks
    ) -> None:
        self._subject, self._program, self._pair = subject, program, pair
        self._callbacks = callbacks
        self.run_if_replaced = callbacks.run_if_replaced

    def of(self, site: Site) -> str | None:
        """How it is drained, as the end of a sentence."""
        ways = (self._rcu, self._slot, self._deferred, self._unlinked, self._unregistered)
        return next(filter(None, (way(site) for way in ways)), None)

    def _rcu(self, site: Site) -> str | None:
        barrier = RCU_BARRIERS.get(site.keeping.callee)
        found = self._callbacks.calls(barrier, _LAST) if barrier else []
        if barrier == "srcu_barrier":
            domain = site.keeper.form(site.keeping.arguments[0])
            found = [act for act in found if act.forms[0] == domain]
        reached = self._program.reached(self._pair.new, site.name)
        requeues = site.taker.name in {site.name, *reached}
        chained = any(
            call.callee in RCU_BARRIERS and call.arguments[-1] in self._pair.carried
            for body in self._bodies
            if body.name in {site.name, *reached}
            for call in body.statements
        )
        if requeues or len({act.statement for act in found}) <= chained:
            return None
        return f"unloading waits for it with {barrier}()"

    @cached_property
    def _writes(self) -> list[switches.Write]:
        return switches.writes(self._subject, self._callbacks)

    def _slot(self, site: Site) -> str | None:
        own = [write for write in self._writes if write.act.statement is site.keeping]
        if not own or not self._is_a_callback_alone(site.taker):
            return None
        for write in own:
            back = switches.restoring(write, self._writes)
            if write.act.phase not in PATCHING or not back or self._is_resident(back):
                return None
            members = re.findall(r"\.(\w+)", write.slot)[-1:]
            if TableUses(self._subject.target, self._pair.unit.path, write.table).copiers(members):
                return None
        acts = self._callbacks.acts
        later = acts[acts.index(back.act) if back else len(acts) :]
        if not all(self._awaits(name, later) for name in self._functions_behind(site)):
            return None
        if not self._grace_periods(later):
            return None
        if site.is_function:
            return f"unloading restores {write.table}, and waits for the tasks inside it"
        return (
            f"unloading restores {write.table} and waits for a grace period, though not for a task "
            "that sleeps while it uses the data"
        )

    def _is_resident(self, write: switches.Write) -> bool:
        form = write.act.body.form(write.value)
        return form.startswith('"') or self._is_new_function(form)

    def _is_new_function(self, name: str) -> bool:
        return name in self._pair.new.functions.keys() - self._pair.old.functions.keys()

    def _functions_behind(self, site: Site) -> list[str]:
        symbols, reached = self._pair.new.symbols, [site.name]
        for name in reached:
            if (symbol := self._pair.carried.get(name)) and not symbol.is_function:
                held = {reference.name for reference in symbols.references(symbol)}
                reached += sorted(held & self._pair.carried.keys() - set(reached))
        return [name for name in reached if name in self._pair.new.functions]

    def _awaits(self, name: str, later: list[Act]) -> bool:
        """A task that has not slept in a function has left it after a grace period for tasks."""
        entry = self._program.find(self._pair.new, name)
        first = next((s for s in entry[1].statements if s.callee), None) if entry else None
        if entry is None or first is None:
            return entry is not None
        counter = variable_in(entry[1], first.arguments[0]) if first.arguments else ""
        counts = first.callee.startswith("atomic_inc") and self._counts_down(entry[1], counter)
        return bool(counts) and self._waits_for(counter, later)

    def _counts_down(self, body: Body, counter: str) -> bool:
        """Whether the last call of a function takes one off."""
        last = next((s for s in reversed(body.statements) if s.callee), None)
        if last and last.callee.startswith("atomic_dec"):
            return variable_in(body, last.arguments[0]) == counter
        inner = self._program.find(self._pair.new, last.callee) if last else None
        is_helper = inner and self._is_new_function(inner[1].name) and inner[1] is not body
        return bool(inner and is_helper and self._counts_down(inner[1], counter))

    def _deferred(self, site: Site) -> str | None:
        """A work item or a timer, or the function of one."""
        item = self._item(site)
        if not item:
            return None
        stops = self._callbacks.calls(CANCELS_AND_WAITS.pattern, _LAST)
        if item in self._pair.carried:
            stopped = any(variable_in(a.body, a.statement.arguments[0]) == item for a in stops)
            return f"unloading cancels {item} and waits for it" if stopped else None
        owner = item.partition(".")[0]
        if " " not in owner or any(owner in p.types[0].layouts for p in self._subject.pairs):
            return None  # old code may queue it, at any time
        if any(act.forms[0] == f"&{item}" for act in stops):
            return f"unloading cancels {item} and waits for it, in each object that it finds"
        handler = self._program.find(self._pair.new, site.name)
        for counter in self._counters(item) if handler else ():
            assert handler is not None
            later = self._callbacks.during(_LAST)
            if self._counts_down(handler[1], counter) and self._waits_for(counter, later):
                return "each pending call is counted, and unloading waits until none is left"
        return None

    def _item(self, site: Site) -> str:
        keeping, keeper = site.keeping, site.keeper
        if not site.is_function:
            queued = re.fullmatch(
                rf"{QUEUES.pattern}|{CANCELS_AND_WAITS.pattern}|init_timer_key|flush_\w*work",
                keeping.callee,
            )
            place = keeper.place(keeping.target) if keeping.target else None
            itself = place and place.key.partition(".")[0] == site.name
            return site.name if queued or itself or keeping.callee.startswith("cancel_") else ""
        if keeping.callee == "init_timer_key":
            place = keeper.addressed(keeping.arguments[0])
            key = place.key if place else ""
        else:
            place = keeper.place(keeping.target) if keeping.target else None
            found = _HANDLER.fullmatch(place.key) if place else None
            key = found[1] if found else ""
        return key if " " in key else key.partition(".")[0]

    def _counters(self, item: str) -> set[str]:
        """What is counted up just before every call that queues an item."""
        found: list[set[str]] = []
        for body in self._bodies:
            counted: set[str] = set()
            for call in (statement for statement in body.statements if statement.callee):
                if call.callee == "atomic_inc":
                    counted = {variable_in(body, call.arguments[0])}
                elif QUEUES.fullmatch(call.callee):
                    if any(f"{body.form(a)}.".startswith(f"&{item}.") for a in call.arguments):
                        found.append(counted)
                    counted = set()
        return set.intersection(*found) if found else set()

    def _unlinked(self, site: Site) -> str | None:
        """The head of a list, to which its first and last entries point."""
        place = site.keeper.place(site.keeping.target) if site.keeping.target else None
        linking = re.search(r"^_*h?list_|^INIT_H?LIST", site.keeper.name)
        if site.is_function or not (linking or (place and _LINKS.search(place.key))):
            return None
        for act in self._callbacks.calls(r"h?list_del(_init)?(_rcu)?", _LAST):
            if re.fullmatch(rf"{re.escape(site.name)}\.(next|first)", act.forms[0]):
                return "unloading takes its entries off it"
        return None

    def _unregistered(self, site: Site) -> str | None:
        call, taking = site.keeping, site.taking
        if not (call.callee and taking.callee):
            return None
        once = self._is_a_callback_alone(site.taker)
        handles = {f"&{site.name}", site.name}
        if once:
            kept = (
                place.key
                for store, place in site.taker.stores()
                if site.taker.origin(store.value)[1] is taking or store is taking
            )
            handles |= set(kept)
        made = [act for act in self._callbacks.during(*PATCHING) if act.statement is taking]
        phases = UNPATCHING if once and all(a.phase == "post_patch" for a in made) else (_LAST,)
        for act in self._callbacks.calls(UNDOES.pattern, *phases):
            if handles.intersection(act.forms) and _are_opposites(taking.callee, act.callee):
                return f"unloading calls {act.callee}(), which is taken to wait for its users"
        return None

    def _grace_periods(self, acts: list[Act]) -> list[int]:
        """Where the kernel is never preempted, the plain one waits for tasks too."""
        preempts = "CONFIG_PREEMPTION" in self._subject.target.config
        waits = ("synchronize_rcu_tasks", *["synchronize_rcu"] * (not preempts))
        return [at for at, act in enumerate(acts) if act.callee in waits and act.phase == _LAST]

    def _waits_for(self, counter: str, acts: list[Act]) -> bool:
        """A loop on the counter, with a grace period on each side."""
        periods = self._grace_periods(acts)
        return any(
            act.callee.startswith("atomic_read")
            and act.forms == [f"&{counter}"]
            and _is_in_a_loop(act)
            and periods[0] < at < periods[-1]
            for at, act in enumerate(acts if periods else ())
        )

    def _is_a_callback_alone(self, body: Body) -> bool:
        inside = self._callbacks.functions
        users = (other for other in self._bodies if other.function.mentions(body.name))
        return body.name in inside and all(user.name in inside for user in users)

    @cached_property
    def _bodies(self) -> list[Body]:
        found = (
            self._program.find(pair.new, name)
            for pair in self._subject.pairs
            for name in sorted(pair.carried_sources)
        )
        return [entry[1] for entry in found if entry]


def _is_in_a_loop(act: Act) -> bool:
    blocks = act.body.function.code.blocks
    home = next(number for number, block in blocks.items() if act.statement in block.statements)
    reached = list(blocks[home].successors)
    for number in reached:
        reached += [other for other in blocks[number].successors if other not in reached]
    return home in reached


def _are_opposites(making: str, undoing: str) -> bool:
    """They are of one family, as register_netdevice_notifier and its unregister_ are."""
    verbs = r"_*(un|de)?register|destroy|remove|release|free|stop|exit|cleanup|fini"
    return not set(re.sub(verbs, "", undoing).split("_")).isdisjoint(set(making.split("_")) - {""})
