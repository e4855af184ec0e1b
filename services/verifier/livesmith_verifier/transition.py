"""Runs a livepatch transition under load, and says who holds up one that does not end."""

import re
from itertools import zip_longest

from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.evidence import StalledTask
from livesmith_runtime.text import one_line
from livesmith_verifier.guest import Answer, Guest, Overdue
from livesmith_verifier.observations import Observations, Refuted

_MOST_TASKS, _MOST_NAMED, _MOST_FRAMES = 20, 3, 16


def rounds_in(output: str) -> list[int]:
    return [int(count) for count in re.findall(r"^workload rounds: (\d+)$", output, re.MULTILINE)]


def workload_failure(output: str) -> str | None:
    found = re.search(r"^workload failed: (.*)$", output, re.MULTILINE)
    return found[1] if found else None


def own_words(answer: Answer) -> str:
    """What a step printed, less what ran beside it."""
    return one_line(
        re.sub(r"^(workload .*|during .*|last check)$", "", answer.text, flags=re.MULTILINE)
    )


def tasks_in(output: str) -> tuple[StalledTask, ...]:
    return tuple(
        StalledTask(
            pid=int(pid),
            name=one_line(name),
            stack=tuple(re.findall(r"\] (\S+?)\+0x", stack)[:_MOST_FRAMES]),
        )
        for pid, name, stack in re.findall(r"^task (\d+) (.*)((?:\n\[.*)*)", output, re.MULTILINE)
    )[:_MOST_TASKS]


def _named(tasks: tuple[StalledTask, ...]) -> str:
    names = [
        f"{task.name} (pid {task.pid}, in {' < '.join(task.stack[:4]) or 'running code'})"
        for task in tasks[:_MOST_NAMED]
    ]
    return ", ".join(names) + (" and more" if len(tasks) > _MOST_NAMED else "")


async def under_load(
    guest: Guest, seen: Observations, seconds: float, step: str, name: str, *more: str
) -> Answer:
    """Run a step that enables or disables the livepatch `name`. It is never forced."""
    try:
        answer = await guest.step("under_load", step, name, *more, seconds=seconds)
    except Overdue as overdue:
        raise await _diagnosis(guest, seen, step, name, overdue) from None
    if failure := workload_failure(answer.text):
        raise Refuted(
            ReasonCode.FUNCTIONAL_CHECK_FAILED,
            f"The generic workload ran before the livepatch, and fails with it: {failure}.",
        )
    if answer.status == 0:
        seen.transitions += 1
        pairs = zip_longest(seen.rounds, rounds_in(answer.text), fillvalue=0)
        seen.rounds = tuple(map(sum, pairs))
    return answer


async def stuck_tasks(guest: Guest, name: str) -> tuple[StalledTask, ...]:
    return tasks_in((await guest.step("stuck", name, seconds=guest.seconds / 2)).text)


async def _diagnosis(
    guest: Guest, seen: Observations, step: str, name: str, overdue: Overdue
) -> Refuted:
    report = (await guest.step("stuck", name, seconds=guest.seconds / 2)).text
    seen.stalled = tasks_in(report)
    tasks = _named(seen.stalled)
    if report.startswith("transition=1"):
        way = "from" if step == "disable_patch" else "to"
        who = f"These tasks did not move: {tasks}." if tasks else "No task in /proc holds it up."
        return Refuted(ReasonCode.TRANSITION_STALLED, f"The transition {way} {name} stalled. {who}")
    if not tasks and "in transition" in overdue.output and not rounds_in(overdue.output):
        if "last check" in overdue.output:
            summary = "A functional check that ran across the transition did not end in time."
            return Refuted(ReasonCode.FUNCTIONAL_CHECK_INCONCLUSIVE, summary)
        raise guest.fault(f"The transition of {name} ended only just after its time limit.")
    who = f" These tasks cannot be woken: {tasks}." if tasks else ""
    return Refuted(ReasonCode.KERNEL_CRASH, f"The guest's work hung: {overdue}.{who}")
