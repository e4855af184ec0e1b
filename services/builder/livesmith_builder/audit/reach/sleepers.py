"""Replaced functions in which a task may sleep for good, so that the transition never ends.

A task is switched only while no replaced function is on its stack. The kernel sends a fake signal
to the tasks that hold a transition up, which takes a user's task out of an interruptible sleep and
back to user space. A kernel thread just goes to sleep again, and a stopped task stays stopped.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from livesmith_builder.audit.reach.callers import Callers, Named
from livesmith_builder.audit.statements.branches import Branches
from livesmith_builder.audit.subject import Findings, Pair, Subject
from livesmith_builder.audit.values import Body
from livesmith_contracts.audit import AuditCheck, AuditFinding
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.binary.gimple import Function
from livesmith_kernel.binary.symbols import source_name
from livesmith_kernel.x86_64.names import ARCH_INCLUDE

_RUN_TIME = Findings(AuditCheck.RUN_TIME)
# How many calls may lie between a function and its sleep, and between a thread and the function.
_CALLS_DOWN, _CALLS_UP = 3, 3
_MAX_CALLERS = 40
_SCHEDULER = re.compile(r"_*schedule(_timeout\w*|_hrtimeout\w*|_preempt_disabled)?|wait_woken")
# The kernel keeps uninterruptible sleeps short, and reports one that lasts as a hung task.
_IDLE_STATES = {"TASK_INTERRUPTIBLE", "TASK_IDLE"}
_IDLE_WAIT = re.compile(
    r"_*(s?wait_event|schedule_timeout|wait_for_completion|msleep|down)"
    r"_(interruptible|freezable|idle)\w*|kernel_(accept|recvmsg)|sk_wait_data"
)
_STOPPED_STATES = {"TASK_STOPPED", "TASK_TRACED", "TASK_PARKED", "TASK_FROZEN"}
_STOPPED_WAIT = re.compile(r"wait_for_vfork_done|do_freezer_trap")
_THREADS_QUESTION = re.compile(r"kthread_(freezable_)?should_(stop|park)\w*")
_NEVER_ENDS = "the transition never ends"


@dataclass(frozen=True)
class _Sleep:
    function: Function
    by: str
    is_stopped: bool

    def __str__(self) -> str:
        return f"{self.function.span[0]}: {self.function.name} sleeps with {self.by}"


def check(subject: Subject) -> Iterator[AuditFinding]:
    callers = Callers(subject)
    for pair in subject.pairs:
        symbols = (s for s in pair.carried.values() if s.is_function)
        for name in sorted({source_name(s.name) for s in symbols} & pair.old.functions.keys()):
            if name in pair.new.functions:
                yield from islice(_findings(subject, callers, pair, name), 1)


def _findings(subject: Subject, callers: Callers, pair: Pair, name: str) -> Iterator[AuditFinding]:
    """The gravest comes first."""
    path, function, code = pair.unit.path, pair.new.functions[name], ReasonCode.THREAD_LOOP
    sleeps = list(_sleeps(subject, pair, name))
    if why := _never_left(function):
        summary = f"Some tasks never leave {name}, so {_NEVER_ENDS}."
        yield _RUN_TIME.block(code, summary, [why], path, name)
    if why := _main_loop(callers, Named(path, name), function, sleeps):
        summary = (
            f"{name} is a kernel thread's main loop. On a host where that thread runs, it stays in "
            f"the old code, and {_NEVER_ENDS}."
        )
        yield _RUN_TIME.block(code, summary, [why, *map(str, sleeps)], path, name)
    idle = [sleep for sleep in sleeps if not sleep.is_stopped]
    if steps := idle and _returns(function) and _thread_above(callers, Named(path, name)):
        summary = (
            f"A kernel thread waits for work inside {name}. On a host where that thread runs, it "
            f"has the old code on its stack whenever it sleeps, and {_NEVER_ENDS}."
        )
        yield _RUN_TIME.block(code, summary, ["; ".join(steps), *map(str, idle)], path, name)
    if stopped := [sleep for sleep in sleeps if sleep.is_stopped]:
        summary = (
            f"A task that is stopped, traced, frozen or parked sleeps inside {name}, and no signal "
            f"moves it. While a host has such a task, {_NEVER_ENDS}."
        )
        yield _RUN_TIME.review(code, summary, list(map(str, stopped)), path, name)
    own = [str(sleep) for sleep in idle if sleep.function is function]
    if own and "(struct work_struct * " in function.code.signature:
        summary = f"The work function {name} can wait for long, and until it returns {_NEVER_ENDS}."
        yield _RUN_TIME.review(code, summary, own, path, name)
    if own:
        summary = (
            f"Tasks can sleep for long in {name}. The transition waits for them until the kernel "
            "sends its fake signal, after 15 seconds, and their system call may then return EINTR."
        )
        yield _RUN_TIME.caveat(summary, own, path, name)


def _never_left(function: Function) -> str:
    if _SCHEDULER.fullmatch(function.name):
        return f"{function.name} is a part of the scheduler, in which idle kernel threads sleep"
    is_endless = (
        not _returns(function) and _loops(function) and "do_task_dead" not in function.callees
    )
    return f"{function.name} loops, and never returns" if is_endless else ""


def _returns(function: Function) -> bool:
    return any(block.returns for block in function.code.blocks.values())


def _loops(function: Function) -> bool:
    """Whether it makes a call over and over."""
    branches = Branches(Body(function))
    calls = (statement for statement in function.statements if statement.callee)
    return any(branches.is_in_a_loop(branches.block_of[id(call)]) for call in calls)


def _main_loop(callers: Callers, named: Named, function: Function, sleeps: list[_Sleep]) -> str:
    asked = sorted(filter(_THREADS_QUESTION.fullmatch, function.callees))
    if asked and function.code.signature.startswith(f"int {function.name} (void * "):
        return f"{function.name} calls {asked[0]}(), and is in the module"
    if len(function.code.parameters) == 1 and "(void * " in function.code.signature:
        waits = sleeps or any(map(_SCHEDULER.fullmatch, function.callees)) or _loops(function)
        links = (*callers.near(named), *islice(callers.far(named), _MAX_CALLERS)) if waits else ()
        return next((link.how for link in links if link.starts_a_thread), "")
    return ""


def _sleeps(subject: Subject, pair: Pair, name: str) -> Iterator[_Sleep]:
    """Those of the function, and of its helpers in the same unit."""
    functions, level, seen = pair.new.functions, {name}, set[str]()
    for _ in range(_CALLS_DOWN + 1):
        seen |= level
        for function in (functions[each] for each in sorted(level)):
            if function.span[0].startswith(("include/", f"{ARCH_INCLUDE}/")):
                continue
            tokens = set(subject.sources.tokens_of(function))
            states = tokens if any(map(_SCHEDULER.fullmatch, function.callees)) else set()
            stopped = [*states & _STOPPED_STATES, *filter(_STOPPED_WAIT.fullmatch, tokens)]
            idle = [*states & _IDLE_STATES, *filter(_IDLE_WAIT.fullmatch, tokens)]
            if stopped or idle:
                yield _Sleep(function, min(stopped or idle), is_stopped=bool(stopped))
        level = {callee for each in level for callee in functions[each].callees} & functions.keys()
        level -= seen


def _thread_above(callers: Callers, start: Named) -> list[str]:
    """The calls by which a kernel thread comes to the function, if one does."""
    level: dict[Named, list[str]] = {start: []}
    for _ in range(_CALLS_UP + 1):
        above: dict[Named, list[str]] = {}
        for function, steps in islice(level.items(), _MAX_CALLERS):
            for link in (*callers.near(function), *islice(callers.far(function), _MAX_CALLERS)):
                if link.starts_a_thread and steps:
                    return [*steps, link.how]
                if link.is_call and link.caller:
                    above.setdefault(link.caller, [*steps, link.how])
        level = above
    return []
