"""Waits, before the module can go, until the kernel is done with each pointer into it.

This goes by the text of the fix. The audit follows every such pointer in the objects, and blocks
for one that is not drained after all.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.primitives import CANCELS, QUEUES_ANEW, QUEUES_ONCE, RCU_BARRIERS
from livesmith_kernel.c.tokens import calls, is_name, spans
from livesmith_kernel.c.users import names
from livesmith_patcher.propose.state import callbacks
from livesmith_patcher.propose.state.candidate import Candidate
from livesmith_patcher.propose.state.data import variables
from livesmith_patcher.propose.state.data.switching import WRITER

_PATIENCE_SECONDS = 30
_SETS_UP = re.compile(r"INIT_(DELAYED_|DEFERRABLE_|RCU_)?WORK|timer_setup")
# How each call keeps the count of what is pending. All but add_timer say whether it was before.
_COUNTING = (
    (QUEUES_ONCE.pattern, "({{ atomic_inc(&{count}); {call} || (atomic_dec(&{count}), false); }})"),
    (QUEUES_ANEW.pattern, "({{ atomic_inc(&{count}); {call} && (atomic_dec(&{count}), true); }})"),
    (CANCELS.pattern, "({{ {call} && (atomic_dec(&{count}), true); }})"),
    (r"add_timer(_on)?", "({{ atomic_inc(&{count}); {call}; }})"),
)
_EMPTYING = "while (!list_empty(&{0}))\n\tlist_del_init({0}.next);"
_FOR_GLOBALS = (
    (r"DECLARE_WORK|work_struct", "flush_work(&{0});\ncancel_work_sync(&{0});"),
    (
        r"DECLARE_(DELAYED|DEFERRABLE)_WORK|delayed_work",
        "flush_delayed_work(&{0});\ncancel_delayed_work_sync(&{0});",
    ),
    (r"DEFINE_TIMER|timer_list", "del_timer_sync(&{0});"),
    (r"LIST_HEAD|list_head", _EMPTYING),
    (r"HLIST_HEAD|hlist_head", "while (!hlist_empty(&{0}))\n\thlist_del_init({0}.first);"),
    (r"DEFINE_IDA|ida", "ida_destroy(&{0});"),
    (r"DEFINE_IDR|idr", "idr_destroy(&{0});"),
    (r"DEFINE_XARRAY\w*|xarray", "xa_destroy(&{0});"),
)


@dataclass(frozen=True)
class _Call:
    path: str
    user: Item
    callee: str
    given: list[tuple[str, ...]]


def drain_pointers(candidate: Candidate) -> None:
    added = {
        change.item.name: path
        for path, change in candidate.changes()
        if not change.old and change.item.kind is Kind.FUNCTION and path.endswith(".c")
    }
    _after_grace_periods(candidate, added)
    _in_slots(candidate, added)
    for call in list(_calls(candidate)):
        handler = call.given[1][-1] if len(call.given) > 1 and call.given[1] else ""
        if _SETS_UP.fullmatch(call.callee) and handler in added:
            _count_pending(candidate, call, added[handler], handler)
    for path in candidate.sources:
        _new_globals(candidate, path)


def _calls(candidate: Candidate) -> Iterator[_Call]:
    for path, change in candidate.changes():
        if change.new and change.new.kind is Kind.FUNCTION:
            for callee, given in calls(change.new.tokens):
                yield _Call(path, change.new, callee, given)


def _after_grace_periods(candidate: Candidate, added: dict[str, str]) -> None:
    waiting = [
        call
        for call in _calls(candidate)
        if call.callee in RCU_BARRIERS and len(call.given) == 2 and call.given[1][-1] in added
    ]
    handlers = {call.given[1][-1] for call in waiting}
    for call in waiting:
        handler = call.given[1][-1]
        path = added[handler]
        # One callback may queue another, which the first barrier does not wait for.
        rounds = len(handlers) if any(other.user.name in handlers for other in waiting) else 1
        statements = f"{RCU_BARRIERS[call.callee]}();\n" * rounds
        if _add(candidate, path, statements, callbacks.BARRIER):
            candidate.note_edit(path, handler, "Unloading waits for its RCU callbacks.")
        candidate.review.append(
            f"{handler} is an RCU callback in the module. One that is queued just before "
            "unloading runs when all other functions are the old ones again."
        )


def _in_slots(candidate: Candidate, added: dict[str, str]) -> None:
    for path in candidate.sources:
        own = candidate.items(path)
        writers = [item for item in own if item.name.startswith(WRITER)]
        tables = {variables.name_of(item): item for item in own}
        known = {variables.name_of(item) for item in candidate.originals(path)}
        spelled = [name for item in writers for name in sorted(names(item) - {item.name})]
        for name in spelled:
            if name in tables and name not in known:
                spelled += sorted(names(tables[name]) - set(spelled))
        for name in dict.fromkeys(name for name in spelled if name in added):
            if _count(candidate, added[name], name, "atomic_inc_return(&{})"):
                _wait(candidate, path, name)
                candidate.note_edit(
                    path, name, "Counts the tasks inside it, and unloading waits for them."
                )
        strings = any('"' in token for item in writers for token in item.tokens)
        if strings or any(name in tables.keys() - known for name in spelled if "saved" not in name):
            _add(candidate, path, "synchronize_rcu_tasks();", callbacks.BARRIER)


def _count_pending(candidate: Candidate, setup: _Call, path: str, handler: str) -> None:
    """For a work item or a timer in an object that only new code knows."""
    member = setup.given[0][-1]
    new_types = (c.item for _, c in candidate.changes() if not c.old and c.item.kind is Kind.TYPE)
    holder = next((item for item in new_types if member in item.tokens), None)
    if not holder or len(setup.given[0]) < 3:
        return
    if COPY_PREFIX in holder.name:
        callbacks.hold(candidate, path)  # a shadow variable, whose own step cancels what is pending
        return
    if not _count(candidate, path, handler, "0"):
        return
    count = f"livesmith_busy_{handler}"
    for user in {(c.path, c.user.name) for c in _calls(candidate) if _counting(c, member)}:
        item = candidate.function(user[0], user[1])
        if item:
            text = _counted(candidate.text_of(user[0], item), member, count)
            candidate.replace(user[0], item, text)
            candidate.put_before(user[0], item, f"extern atomic_t {count};\n")
    candidate.superseded.update(c.callee for c in _calls(candidate) if _counting(c, member))
    _wait(candidate, path, handler)
    candidate.note_edit(
        path, handler, "Each pending call of it is counted, and unloading waits for them."
    )
    candidate.review.append(
        f"{handler} may be pending when the module is unloaded, and then runs beside old code. If "
        f"it still is after {_PATIENCE_SECONDS} seconds, the module stays in memory for good."
    )


def _counting(call: _Call, member: str) -> str | None:
    if not any(given[-1:] == (member,) and given[0] == "&" for given in call.given):
        return None
    return next((form for pattern, form in _COUNTING if re.fullmatch(pattern, call.callee)), None)


def _counted(text: str, member: str, count: str) -> str:
    places = spans(text)
    tokens = [text[start:end] for start, end in places]
    for at in reversed(range(len(tokens) - 1)):
        found = next(calls(tokens[at:]), None) if tokens[at + 1] == "(" else None
        if not (found and is_name(tokens[at])):
            continue
        if form := _counting(_Call("", Item(Kind.FUNCTION, "", 0, 0, ()), *found), member):
            start, end = places[at][0], places[at + 1 + sum(len(g) + 1 for g in found[1])][1]
            text = text[:start] + form.format(count=count, call=text[start:end]) + text[end:]
    return text


def _count(candidate: Candidate, path: str, name: str, on_entry: str) -> bool:
    """Has a function count down when it returns, by whichever way."""
    count, leave = f"livesmith_busy_{name}", f"livesmith_leave_{name}"
    function = candidate.function(path, name)
    if function is None or leave in function.tokens:
        return False
    cleanup = f"__attribute__((__cleanup__({leave})))"
    guard = f"int livesmith_count_on_entry {cleanup} = {on_entry.format(count)};"
    text = re.sub(r"\{", lambda _: f"{{ {guard}", candidate.text_of(path, function), count=1)
    candidate.replace(path, function, text)
    declarations = f"extern atomic_t {count}; static void {leave}(int *unused);\n"
    candidate.put_before(path, function, declarations)
    candidate.append(
        path,
        f"/* The calls of {name} that have not ended. */\natomic_t {count};\n\n"
        f"static void {leave}(int *unused)\n{{\n\tatomic_dec_return(&{count});\n}}\n",
    )
    return True


def _wait(candidate: Candidate, path: str, name: str) -> None:
    candidate.append(path, "#include <linux/delay.h>\n")
    statements = f"""\
extern atomic_t livesmith_busy_{name};
int tenths = {_PATIENCE_SECONDS * 10};

/* For a task that has read the pointer and is not counted yet, and then for one on its way out. */
synchronize_rcu_tasks();
while (atomic_read(&livesmith_busy_{name})) {{
	if (!tenths--) {{
		pr_warn("livepatch: {name} is still in use, so its module stays\\n");
		return -EBUSY;
	}}
	msleep(100);
}}
synchronize_rcu_tasks();"""
    _add(candidate, path, statements, f"{callbacks.DRAIN}_{name}")


def _new_globals(candidate: Candidate, path: str) -> None:
    known = {variables.name_of(item) for item in candidate.originals(path)}
    for item in candidate.items(path):
        name = variables.name_of(item)
        if not name or name in known or {"*", "["} & set(item.head[: item.tokens.index(name) + 2]):
            continue
        for kind, form in _FOR_GLOBALS:
            if not any(re.fullmatch(kind, t) for t in item.tokens[: item.tokens.index(name)]):
                continue
            rank = callbacks.DRAIN if "_sync" in form else callbacks.EMPTY
            if _add(candidate, path, form.format(name), f"{rank}_{name}"):
                candidate.note_edit(path, None, f"Unloading leaves {name} empty and idle.")
                candidate.review.append(_left_behind(name, form))


def _left_behind(name: str, form: str) -> str:
    if "work" in form:
        return f"{name} runs at once if it is pending on unloading, and then beside old code."
    if "timer" in form:
        return f"{name} is cancelled if it is pending on unloading, so its function does not run."
    return (
        f"{name} starts empty, and unloading drops its entries without freeing them. Old code "
        "does not know it, so an object that old code frees during a transition stays on it."
    )


def _add(candidate: Candidate, path: str, statements: str, name: str) -> bool:
    before = candidate.read(path)
    callbacks.on(candidate, path, "post_unpatch", statements, name=name)
    is_new = candidate.read(path) != before
    callbacks.hold(candidate, path)
    return is_new
