"""Init and exit functions go back to the target's, and callbacks do what the fix adds to them.

Only what sets up something new can be done late. A change to what has been set up is refused.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.c import primitives
from livesmith_kernel.c.edits import Editor, without_markers
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.scope import Scope
from livesmith_kernel.c.statements import code_of
from livesmith_kernel.c.tokens import calls, is_name
from livesmith_kernel.c.users import names, parents
from livesmith_kernel.target import VMLINUX
from livesmith_kernel.target_facts import survey_of
from livesmith_patcher.propose.state import callbacks
from livesmith_patcher.propose.state.candidate import Candidate, function_in
from livesmith_patcher.propose.state.data import variables
from livesmith_patcher.propose.state.data.init_steps import Step, Steps, steps_of
from livesmith_patcher.propose.state.data.switching import is_switched
from livesmith_patcher.propose.state.data.tables import COPY
from livesmith_runtime.text import shortened

_MARKERS = ("__init", "__exit", "__init_or_module")
_ENTRY = re.compile(r"(module_init|\w+_initcall\w*|module_exit|__exitcall)\((\w+)")
_NEEDS_NO_UNDOING = re.compile(rf"{primitives.INITIALISES.pattern}|get_random_\w+|\w+_set|memset")
_REGISTERS = re.compile(r"regist|notifier|^(proc|debugfs)_|kthread|cpuhp|schedule|queue_|_timer")


def replay_init_code(candidate: Candidate) -> None:
    changes = candidate.changes()
    new = {
        variables.name_of(change.item) or change.item.name
        for _, change in changes
        if not change.old and change.item.kind in (Kind.FUNCTION, Kind.VARIABLE, Kind.MACRO_CALL)
    }
    for path in candidate.sources:
        _File(candidate, path, new).transform()


@dataclass
class _File:
    candidate: Candidate
    path: str
    new: set[str]  # the functions and variables that the fix adds, in any file
    # By the function that they come from, with its steps.
    setups: list[tuple[str, Steps, Step]] = field(default_factory=list)
    teardowns: list[Step] = field(default_factory=list)
    on_failure: list[tuple[str, Step]] = field(default_factory=list)
    # Each changed exit function with what it gains, or None if it also changes otherwise.
    exits: list[tuple[str, list[Step] | None]] = field(default_factory=list)

    @property
    def _built_in(self) -> bool:
        return parents(self.candidate.target, self.path) <= {VMLINUX}

    def transform(self) -> None:
        candidate, path = self.candidate, self.path
        entries = {
            found[2]: "exit" in found[1]
            for item in (*candidate.originals(path), *candidate.items(path))
            if (found := _ENTRY.match(item.name))
        }
        ran = {b.symbol for b in candidate.blocks if b.code is ReasonCode.ALREADY_RAN}
        restored = []
        for change in reversed(candidate.compiled_changes(path)):
            item = change.item
            runs_once = {*_MARKERS[:2]} & {*item.head} or item.name in {*entries, *ran}
            if not change.old and (entry := _ENTRY.match(item.name)):
                self._new_entry(item, entry[2], "exit" in entry[1])
            elif item.kind not in (Kind.FUNCTION, Kind.DECLARATION) or not change.new:
                continue
            elif not change.old and set(_MARKERS) & set(item.head):
                text = without_markers(candidate.text_of(path, item), _MARKERS)
                candidate.replace(path, item, variables.marked(text, item, "__maybe_unused"))
                candidate.note_edit(
                    path, item.name, "Stays in memory, so that a callback can call it."
                )
            elif change.old and item.kind is Kind.FUNCTION and runs_once:
                is_exit = "__exit" in item.head or entries.get(item.name, False)
                self._compare(change.old, item, is_exit=is_exit)
                restored.append(change.old)
        for old in restored:
            current = candidate.function(path, old.name)
            assert current is not None
            text = variables.needed_again(candidate, path, old) + candidate.original_text(path, old)
            candidate.replace(path, current, text)
            candidate.note_edit(
                path, old.name, "Is the target's, as a livepatch cannot replace it."
            )
        for name, steps, step in sorted(self.setups, key=lambda setup: self._line(setup[0])):
            self._set_up(name, steps, step)
        set_up = set().union(*(self._subjects(step) for _, _, step in self.setups))
        for name, step in self.on_failure:
            # What undoes an earlier step when a new one fails is not needed, as none follows.
            if not self._subjects(step) & set_up and (self._concerns_new(step) or not self.setups):
                self._only_while_loading(name, "its handling of failure")
        for name, added in self.exits if not self._built_in else ():
            if added is None or any(step in self.teardowns for step in added):
                self._keep_loaded(name)

    def _line(self, name: str) -> int:
        function = self.candidate.function(self.path, name)
        return function.first_line if function else 0

    def _steps(self, text: str | None, item: Item) -> Steps:
        compiled = survey_of(self.candidate.target).compiled_texts(self.path, text)[0]
        return steps_of(Editor(compiled or "").of(item))

    def _new_entry(self, entry: Item, name: str, is_exit: bool) -> None:
        if name not in self.new:
            raise Refused(f"The fix has {name} run at another stage of booting or loading.")
        self.candidate.replace(self.path, entry, "\n")
        if is_exit:
            self.teardowns.append(Step((name, "(", ")", ";")))
        else:
            call = Step(("return", name, "(", ")", ";"))
            self.setups.append((name, Steps({}, [], []), call))

    def _compare(self, old: Item, new: Item, *, is_exit: bool) -> None:
        name = old.name
        was = self._steps(self.candidate.target.read(self.path), old)
        now = self._steps(self.candidate.read(self.path), new)
        before, after = ([_key(step, steps) for step in steps.usual] for steps in (was, now))
        added = [p for p, key in zip(now.usual, after, strict=True) if key not in before]
        kept = [key for key in after if key in before]
        if is_exit:
            self.teardowns[:0] = added
            self.exits.append((name, added if kept == before else None))
            self.candidate.superseded.update(callee for step in added for callee in step.callees)
            return
        for step, key in zip(was.usual, before, strict=True):
            if key not in after and not self._is_moot(step):
                raise Refused(
                    f"The fix changes or drops `{_short(step)}` in {name}, and what that has "
                    "done on a running kernel cannot be done over."
                )
        for step in added:
            if step.effect and not self._concerns_new(step):
                raise Refused(
                    f"The fix adds `{_short(step)}` to {name}. It acts on what is in use by now, "
                    "so it cannot be done late."
                )
        self.setups += [(name, now, step) for step in added if step.effect]
        known = {step.effect for step in (*was.unwinding, *was.usual)}
        unwinding = [p for p in now.unwinding if p.callees and p.effect not in known]
        self.teardowns += filter(self._concerns_new, unwinding)
        self.on_failure += [(name, step) for step in unwinding]
        self.candidate.superseded.update(callee for step in unwinding for callee in step.callees)
        unchecked = {_key(p, was) for p in was.usual if not p.failure and p.tokens[0] != "return"}
        if any(now.locals.get(local, kind) != kind for local, kind in was.locals.items()):
            self._only_while_loading(name, "its variables")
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
        self.candidate.review.append(
            f"The fix also changes {name} in {what}, which is left as it is: it is built in, has "
            "run to its end, and never runs again."
        )

    def _is_moot(self, step: Step) -> bool:
        """It prepares a variable that the fix drops, or now gives an initial value."""
        candidate, path = self.candidate, self.path
        plain = step.callees and all(map(_NEEDS_NO_UNDOING.fullmatch, step.callees))
        now = set(map(variables.name_of, candidate.items(path)))
        return any(
            name not in now
            or (plain and (is_switched(candidate, path, name) or COPY + name in now))
            for old in candidate.originals(path)
            if (name := variables.name_of(old)) and name in step.tokens
        )

    def _concerns_new(self, step: Step) -> bool:
        return not self.new.isdisjoint(step.tokens)

    def _closure(self, tokens: tuple[str, ...]) -> Iterator[Item]:
        """The new functions that these call, in whichever file."""
        functions = {c.item.name: c.item for _, c in self.candidate.changes() if not c.old}
        reached = [name for name, _ in calls(tokens) if name in functions]
        for name in reached:
            called = (callee for callee, _ in calls(functions[name].tokens))
            reached += [c for c in dict.fromkeys(called) if c in functions and c not in reached]
            yield functions[name]

    def _subjects(self, step: Step) -> set[str]:
        inside = {name for item in self._closure(step.tokens) for name in names(item)}
        functions = {item.name for item in self._closure(step.tokens)}
        return (inside | set(step.tokens)) & self.new - functions

    def _set_up(self, name: str, steps: Steps, step: Step) -> None:
        candidate, path = self.candidate, self.path
        inside = [c for item in self._closure(step.tokens) for c, _ in calls(item.tokens)]
        self._demand_repeatable(name, step, [*step.callees, *inside])
        undo = self._undoing(step)
        registers = any(map(_REGISTERS.search, [*step.callees, *inside]))
        rank = callbacks.REGISTER if registers else "setup"
        label = f"{rank}_{min(self._subjects(step), default=name)}"
        callbacks.on(
            candidate, path, "pre_patch", _statements(name, steps, step), undo=undo, name=label
        )
        candidate.note_edit(path, name, f"`{_short(step)}` runs when the module is loaded.")
        candidate.superseded.add(name)
        if undo:
            callbacks.hold(candidate, path)
            candidate.review.append(
                f"`{_short(step)}` runs on loading, not in {name}, and `{undo.splitlines()[0]}` "
                "on unloading, whether or not objects that rely on it are left."
            )
        elif not all(
            _NEEDS_NO_UNDOING.fullmatch(c) or c in self.new for c in step.callees + inside
        ):
            candidate.review.append(
                f"`{_short(step)}` runs on each loading, and nothing undoes it."
            )
        if registers and not self._built_in:
            candidate.review.append(
                f"If its module is loaded after the livepatch, `{_short(step)}` runs before all "
                f"of {name}, and is undone only after the module's exit function."
            )

    def _demand_repeatable(self, name: str, step: Step, callees: list[str]) -> None:
        candidate, path = self.candidate, self.path
        own = candidate.originals(path)
        for callee in dict.fromkeys(callees):
            local = function_in(own, callee)
            if (local and "__init" in local.head) or survey_of(candidate.target).is_freed(callee):
                raise Refused(f"The fix has {name} call {callee}, which is freed after booting.")
        statics = {variables.name_of(item): item for item in own}
        function = function_in(own, name)
        for at, token in enumerate(step.tokens[:-1]):
            if token not in statics or step.tokens[at - 1] in (".", "->"):
                continue
            assigned = function and re.search(rf"[;{{}}] {token} = ", " ".join(function.tokens))
            freed = {"__initdata", "__initconst"} & set(statics[token].tokens)
            if at == 0 or freed or (assigned and not self._built_in):
                raise Refused(
                    f"`{_short(step)}` in {name} needs {token} as it is during initialisation."
                )

    def _undoing(self, step: Step) -> str:
        subjects = self._subjects(step)
        plain = step.callees and all(map(_NEEDS_NO_UNDOING.fullmatch, step.callees))
        for teardown in self.teardowns if not plain else ():
            if subjects & self._subjects(teardown) and not teardown.is_compound:
                self.teardowns = [t for t in self.teardowns if t.effect != teardown.effect]
                return teardown.text
        functions = [steps_of(code_of(i.tokens)) for i in self._closure(step.tokens)]
        steps = [step, *(inner for function in functions for inner in function.usual)]
        return "\n".join(filter(None, map(self._opposite, reversed(steps))))

    def _opposite(self, step: Step) -> str:
        found = next(((c, g) for c, g in calls(step.tokens) if c in step.callees), None)
        if found is None or found[0] in self.new:
            return ""
        callee, given = found
        if step.tokens[0] in self.new and step.tokens[1] == "=":
            undoer = primitives.destructor_of(callee)
            return f"{undoer}({step.tokens[0]});" if undoer else ""
        scope = Scope(self.candidate.target, self.path, self.candidate.read(self.path))
        if "register" in callee and scope.knows(undoer := callee.replace("register", "unregister")):
            return f"{undoer}({', '.join(map(code_of, given))});"
        if given and re.fullmatch(r"(rhashtable|rhltable|percpu_counter)_init", callee):
            return f"{callee.removesuffix('init')}destroy({code_of(given[0])});"
        return ""

    def _keep_loaded(self, name: str) -> None:
        """An exit function that never runs under the livepatch needs no fixing."""
        taking = f"/* So that {name} does not run without the fix. */\n__module_get(obj->mod);"
        callbacks.on(
            self.candidate,
            self.path,
            "pre_patch",
            taking,
            undo="module_put(obj->mod);",
            name="keep_loaded",
        )
        self.candidate.review.append(
            f"The fix changes {name}, which a livepatch cannot replace. So its module cannot be "
            "removed until the livepatch is disabled or replaced."
        )


def _key(step: Step, steps: Steps) -> tuple[str, ...]:
    """What it does, and to which variable of the kernel's its result goes."""
    kept = step.tokens[1:2] == ("=",) and step.tokens[0] not in steps.locals
    return step.tokens[:1] * kept + step.effect or step.failure


def _short(step: Step) -> str:
    return shortened(code_of(step.effect or step.failure), 80)


def _statements(name: str, steps: Steps, step: Step) -> str:
    """With the function's own way of giving up turned into an error that stops the load."""
    first, text, failure = step.tokens[0], step.text, code_of(step.failure)
    used = [local for local in steps.locals if local in step.tokens + step.failure]
    assigned = " ".join(step.tokens)
    unset = [u for u in used if not re.search(rf"\b{u} = |for_each\w* \( {u}\b", assigned)]
    if unset or (step.is_compound and not step.gives_up):
        raise Refused(f"`{_short(step)}` cannot be taken out of {name}, whose course it follows.")
    declared = "".join(f"{steps.locals[local]}{local};\n" for local in used)
    target = first if step.tokens[1] == "=" and is_name(first) else ""
    if first == "return":
        declared, text = "int err;\n", f"err = {text.removeprefix('return').lstrip()}"
        target, failure = "err", "err"
    elif step.gives_up:
        text = ""
    elif "SLAB_PANIC" in step.tokens and target:
        text, failure = text.replace("SLAB_PANIC", "0"), f"!{target}"
    if "IS_ERR" in step.failure and target:
        error = f"PTR_ERR({target})"
    else:
        is_status = first == "return" or "*" not in steps.locals.get(target, "*")
        error = target if is_status else "-ENOMEM"
    check = f"if ({failure})\n\treturn {error};" if failure else ""
    return "\n".join(filter(None, (declared, text, check)))
