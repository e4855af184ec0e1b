"""Init and exit functions go back to the target's, and callbacks do what the fix adds to them.

Only what sets up something new can be done late. A change to what has been set up is refused.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.c.edits import Editor, without_markers
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.scope import Scope
from livesmith_kernel.c.tokens import calls, is_name
from livesmith_kernel.c.users import names, parents
from livesmith_kernel.target import VMLINUX
from livesmith_kernel.target_facts import survey_of
from livesmith_patcher.propose.state import callbacks
from livesmith_patcher.propose.state.data import editing
from livesmith_patcher.propose.state.data.init_parts import Part, Parts, parts_of
from livesmith_patcher.propose.state.data.switching import is_switched
from livesmith_patcher.propose.state.data.tables import COPY
from livesmith_patcher.propose.state.work import Work

_MARKERS = ("__init", "__exit", "__init_or_module")
_ENTRY = re.compile(r"(module_init|\w+_initcall\w*|module_exit|__exitcall)\((\w+)")
_UNDOING = (
    (r"kmem_cache_create\w*|KMEM_CACHE\w*", "kmem_cache_destroy"),
    (r"(alloc|create)_\w*workqueue", "destroy_workqueue"),
    (r"_*alloc_percpu\w*", "free_percpu"),
    (r"k[vz]*[mzc]alloc\w*|v[mz]alloc\w*", "kvfree"),
    (r"mempool_create\w*", "mempool_destroy"),
    (r"kthread_run", "kthread_stop"),
    (r"proc_create\w*|proc_mkdir", "proc_remove"),
    (r"debugfs_create_\w+", "debugfs_remove"),
    (r"register_sysctl\w*", "unregister_sysctl_table"),
)
_NEEDS_NO_UNDOING = re.compile(
    r"INIT_\w+|(raw_)?spin_lock_init|(mutex|rwlock|seqlock|seqcount|sema|hash|xa|ida|idr)_init\w*"
    r"|init_(rwsem|waitqueue_head|completion|llist_head)|timer_setup|get_random_\w+|\w+_set|memset"
)
_REGISTERS = re.compile(r"regist|notifier|^(proc|debugfs)_|kthread|cpuhp|schedule|queue_|_timer")


def replay_init_code(work: Work) -> None:
    changes = work.changes()
    new = {
        editing.variable_name(change.item) or change.item.name
        for _, change in changes
        if not change.old and change.item.kind in (Kind.FUNCTION, Kind.VARIABLE, Kind.MACRO_CALL)
    }
    for path in editing.sources(work):
        _File(work, path, new).transform()


@dataclass
class _File:
    work: Work
    path: str
    new: set[str]  # the functions and variables that the fix adds, in any file
    # By the function that they come from, with its parts.
    setups: list[tuple[str, Parts, Part]] = field(default_factory=list)
    teardowns: list[Part] = field(default_factory=list)
    on_failure: list[tuple[str, Part]] = field(default_factory=list)
    # Each changed exit function with what it gains, or None if it also changes otherwise.
    exits: list[tuple[str, list[Part] | None]] = field(default_factory=list)

    @property
    def _built_in(self) -> bool:
        return parents(self.work.target, self.path) <= {VMLINUX}

    def transform(self) -> None:
        work, path = self.work, self.path
        entries = {
            found[2]: "exit" in found[1]
            for item in (*editing.originals(work, path), *editing.items(work, path))
            if (found := _ENTRY.match(item.name))
        }
        ran = {b.symbol for b in work.blocks if b.code is ReasonCode.ALREADY_RAN}
        restored = []
        for change in reversed(editing.compiled_changes(work, path)):
            item = change.item
            runs_once = {*_MARKERS[:2]} & {*item.head} or item.name in {*entries, *ran}
            if not change.old and (entry := _ENTRY.match(item.name)):
                self._new_entry(item, entry[2], "exit" in entry[1])
            elif item.kind not in (Kind.FUNCTION, Kind.DECLARATION) or not change.new:
                continue
            elif not change.old and set(_MARKERS) & set(item.head):
                text = without_markers(editing.text_of(work, path, item), _MARKERS)
                editing.replace(work, path, item, editing.marked(text, item, "__maybe_unused"))
                work.did(path, item.name, "Stays in memory, so that a callback can call it.")
            elif change.old and item.kind is Kind.FUNCTION and runs_once:
                is_exit = "__exit" in item.head or entries.get(item.name, False)
                self._compare(change.old, item, is_exit=is_exit)
                restored.append(change.old)
        for old in restored:
            current = editing.function(editing.items(work, path), old.name)
            assert current is not None
            text = editing.needed_again(work, path, old) + editing.original_text(work, path, old)
            editing.replace(work, path, current, text)
            work.did(path, old.name, "Is the target's, as a livepatch cannot replace it.")
        for name, parts, part in sorted(self.setups, key=lambda setup: self._line(setup[0])):
            self._set_up(name, parts, part)
        set_up = set().union(*(self._subjects(part) for _, _, part in self.setups))
        for name, part in self.on_failure:
            # What undoes an earlier step when a new one fails is not needed, as none follows.
            if not self._subjects(part) & set_up and (self._concerns_new(part) or not self.setups):
                self._only_while_loading(name, "its handling of failure")
        for name, added in self.exits if not self._built_in else ():
            if added is None or any(part in self.teardowns for part in added):
                self._keep_loaded(name)

    def _line(self, name: str) -> int:
        function = editing.function(editing.items(self.work, self.path), name)
        return function.first_line if function else 0

    def _parts(self, text: str | None, item: Item) -> Parts:
        compiled = survey_of(self.work.target).compiled_texts(self.path, text)[0]
        return parts_of(Editor(compiled or "").of(item))

    def _new_entry(self, entry: Item, name: str, is_exit: bool) -> None:
        if name not in self.new:
            raise Refused(f"The fix has {name} run at another stage of booting or loading.")
        editing.replace(self.work, self.path, entry, "\n")
        if is_exit:
            self.teardowns.append(Part((name, "(", ")", ";"), f"{name}();"))
        else:
            call = Part(("return", name, "(", ")", ";"), f"return {name}();")
            self.setups.append((name, Parts({}, [], []), call))

    def _compare(self, old: Item, new: Item, *, is_exit: bool) -> None:
        name = old.name
        was = self._parts(self.work.target.read(self.path), old)
        now = self._parts(self.work.read(self.path), new)
        before, after = ([_key(part, parts) for part in parts.usual] for parts in (was, now))
        added = [p for p, key in zip(now.usual, after, strict=True) if key not in before]
        kept = [key for key in after if key in before]
        if is_exit:
            self.teardowns[:0] = added
            self.exits.append((name, added if kept == before else None))
            self.work.superseded.update(callee for part in added for callee in part.callees)
            return
        for part, key in zip(was.usual, before, strict=True):
            if key not in after and not self._is_moot(part):
                raise Refused(
                    f"The fix changes or drops `{_short(part)}` in {name}, and what that has "
                    "done on a running kernel cannot be done over."
                )
        for part in added:
            if part.effect and not self._concerns_new(part):
                raise Refused(
                    f"The fix adds `{_short(part)}` to {name}. It acts on what is in use by now, "
                    "so it cannot be done late."
                )
        self.setups += [(name, now, part) for part in added if part.effect]
        known = {part.effect for part in (*was.unwinding, *was.usual)}
        unwinding = [p for p in now.unwinding if p.callees and p.effect not in known]
        self.teardowns += filter(self._concerns_new, unwinding)
        self.on_failure += [(name, part) for part in unwinding]
        self.work.superseded.update(callee for part in unwinding for callee in part.callees)
        unchecked = {_key(p, was) for p in was.usual if not p.failure and p.tokens[0] != "return"}
        if kept != [key for key in before if key in after]:
            self._only_while_loading(name, "its order")
        if any(
            p.failure and (_key(p, now) in unchecked or not p.effect)
            for p in now.usual
            if p not in was.usual
        ):
            self._only_while_loading(name, "its handling of failure")

    def _only_while_loading(self, name: str, what: str) -> None:
        if not self._built_in:
            raise Refused(
                f"The fix changes {name} in {what}, and a livepatch cannot replace the function "
                "for the next time that its module is loaded."
            )
        self.work.review.append(
            f"The fix also changes {name} in {what}, which is left as it is: it is built in, has "
            "run to its end, and never runs again."
        )

    def _is_moot(self, part: Part) -> bool:
        """It prepares a variable that the fix drops, or now gives an initial value."""
        work, path = self.work, self.path
        plain = part.callees and all(map(_NEEDS_NO_UNDOING.fullmatch, part.callees))
        now = set(map(editing.variable_name, editing.items(work, path)))
        return any(
            name not in now or (plain and (is_switched(work, path, name) or COPY + name in now))
            for old in editing.originals(work, path)
            if (name := editing.variable_name(old)) and name in part.tokens
        )

    def _concerns_new(self, part: Part) -> bool:
        return not self.new.isdisjoint(part.tokens)

    def _closure(self, tokens: tuple[str, ...]) -> Iterator[Item]:
        """The new functions that these call, in whichever file."""
        functions = {c.item.name: c.item for _, c in self.work.changes() if not c.old}
        reached = [name for name, _ in calls(tokens) if name in functions]
        for name in reached:
            called = (callee for callee, _ in calls(functions[name].tokens))
            reached += [c for c in dict.fromkeys(called) if c in functions and c not in reached]
            yield functions[name]

    def _subjects(self, part: Part) -> set[str]:
        inside = {name for item in self._closure(part.tokens) for name in names(item)}
        functions = {item.name for item in self._closure(part.tokens)}
        return (inside | set(part.tokens)) & self.new - functions

    def _set_up(self, name: str, parts: Parts, part: Part) -> None:
        work, path = self.work, self.path
        inside = [c for item in self._closure(part.tokens) for c, _ in calls(item.tokens)]
        self._demand_repeatable(name, part, [*part.callees, *inside])
        undo = self._undoing(part)
        registers = any(map(_REGISTERS.search, [*part.callees, *inside]))
        rank = callbacks.REGISTER if registers else "setup"
        callbacks.on(work, path, "pre_patch", _statements(name, parts, part), undo=undo, name=rank)
        work.did(path, name, f"`{_short(part)}` runs when the module is loaded.")
        if undo:
            callbacks.hold(work, path)
            work.review.append(
                f"`{_short(part)}` runs on loading, not in {name}, and `{undo.splitlines()[0]}` "
                "on unloading, whether or not objects that rely on it are left."
            )
        elif not all(
            _NEEDS_NO_UNDOING.fullmatch(c) or c in self.new for c in part.callees + inside
        ):
            work.review.append(f"`{_short(part)}` runs on each loading, and nothing undoes it.")
        if registers and not self._built_in:
            work.review.append(
                f"If its module is loaded after the livepatch, `{_short(part)}` runs before all "
                f"of {name}, and is undone only after the module's exit function."
            )

    def _demand_repeatable(self, name: str, part: Part, callees: list[str]) -> None:
        work, path = self.work, self.path
        own = editing.originals(work, path)
        for callee in dict.fromkeys(callees):
            local = editing.function(own, callee)
            if (local and "__init" in local.head) or survey_of(work.target).is_freed(callee):
                raise Refused(f"The fix has {name} call {callee}, which is freed after booting.")
        statics = {editing.variable_name(item): item for item in own}
        function = editing.function(own, name)
        for at, token in enumerate(part.tokens[:-1]):
            if token not in statics or part.tokens[at - 1] in (".", "->"):
                continue
            assigned = function and re.search(rf"[;{{}}] {token} = ", " ".join(function.tokens))
            freed = {"__initdata", "__initconst"} & set(statics[token].tokens)
            if at == 0 or freed or (assigned and not self._built_in):
                raise Refused(
                    f"`{_short(part)}` in {name} needs {token} as it is during initialisation."
                )

    def _undoing(self, part: Part) -> str:
        subjects = self._subjects(part)
        plain = part.callees and all(map(_NEEDS_NO_UNDOING.fullmatch, part.callees))
        for teardown in self.teardowns if not plain else ():
            if subjects & self._subjects(teardown):
                self.teardowns = [t for t in self.teardowns if t.effect != teardown.effect]
                return teardown.text or editing.code(teardown.tokens[:-1]) + ";"
        functions = [parts_of(editing.code(i.tokens)) for i in self._closure(part.tokens)]
        steps = [part, *(step for function in functions for step in function.usual)]
        return "\n".join(filter(None, map(self._opposite, reversed(steps))))

    def _opposite(self, part: Part) -> str:
        found = next(((c, g) for c, g in calls(part.tokens) if c in part.callees), None)
        if found is None or found[0] in self.new:
            return ""
        callee, given = found
        if part.tokens[0] in self.new and part.tokens[1] == "=":
            undoers = (undoer for pattern, undoer in _UNDOING if re.fullmatch(pattern, callee))
            return next((f"{undoer}({part.tokens[0]});" for undoer in undoers), "")
        scope = Scope(self.work.target, self.path, self.work.read(self.path))
        if "register" in callee and scope.knows(undoer := callee.replace("register", "unregister")):
            return f"{undoer}({', '.join(map(editing.code, given))});"
        if given and re.fullmatch(r"(rhashtable|rhltable|percpu_counter)_init", callee):
            return f"{callee.removesuffix('init')}destroy({editing.code(given[0])});"
        return ""

    def _keep_loaded(self, name: str) -> None:
        """An exit function that never runs under the livepatch needs no fixing."""
        taking = f"/* So that {name} does not run without the fix. */\n__module_get(obj->mod);"
        callbacks.on(self.work, self.path, "pre_patch", taking, undo="module_put(obj->mod);")
        self.work.review.append(
            f"The fix changes {name}, which a livepatch cannot replace. So its module cannot be "
            "removed until the livepatch is disabled or replaced."
        )


def _key(part: Part, parts: Parts) -> tuple[str, ...]:
    """What it does, and to which variable of the kernel's its result goes."""
    kept = part.tokens[1:2] == ("=",) and part.tokens[0] not in parts.locals
    return part.tokens[:1] * kept + part.effect or part.failure


def _short(part: Part) -> str:
    return editing.code(part.effect or part.failure)[:80]


def _statements(name: str, parts: Parts, part: Part) -> str:
    """With the function's own way of giving up turned into an error that stops the load."""
    first, text, failure = part.tokens[0], part.text, editing.code(part.failure)
    used = [local for local in parts.locals if local in part.tokens + part.failure]
    assigned = " ".join(part.tokens)
    unset = [u for u in used if not re.search(rf"\b{u} = |for_each\w* \( {u}\b", assigned)]
    if unset or (not part.gives_up and {"goto", "return"} & set(part.tokens[1:])):
        raise Refused(f"`{_short(part)}` cannot be taken out of {name}, whose course it follows.")
    declared = "".join(f"{parts.locals[local]}{local};\n" for local in used)
    target = first if part.tokens[1] == "=" and is_name(first) else ""
    if first == "return":
        declared, text = "int err;\n", f"err = {text.removeprefix('return').lstrip()}"
        target, failure = "err", "err"
    elif part.gives_up:
        text = ""
    elif "SLAB_PANIC" in part.tokens and target:
        text, failure = text.replace("SLAB_PANIC", "0"), f"!{target}"
    if "IS_ERR" in part.failure and target:
        error = f"PTR_ERR({target})"
    else:
        is_status = first == "return" or "*" not in parts.locals.get(target, "*")
        error = target if is_status else "-ENOMEM"
    check = f"if ({failure})\n\treturn {error};" if failure else ""
    return "\n".join(filter(None, (declared, text, check)))
