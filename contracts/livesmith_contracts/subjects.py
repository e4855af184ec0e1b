"""Names on the bus."""

import re
from collections.abc import Iterable
from enum import StrEnum, auto

from livesmith_contracts.base import RUN_ID_PATTERN, Model
from livesmith_contracts.case import SERVICE_OF, Case, next_step
from livesmith_contracts.codes import Priority, Service
from livesmith_contracts.events import CaseRef, Step
from livesmith_contracts.resolution import CVSS_FLOORS

LOG_STREAM = "LIVESMITH_LOG"
WORK_STREAM = "LIVESMITH_WORK"
BLOB_BUCKET = "livesmith-blobs"
HEARTBEAT_BUCKET = "livesmith-heartbeats"
ALL_HEARTBEATS = f"$KV.{HEARTBEAT_BUCKET}.>"
ALL_EVENTS = "livesmith.log.>"
ALL_RUNS = "livesmith.log.*.run"
ALL_CASES = "livesmith.log.*.case.>"
_LINES = "livesmith.log.line."
_KEYS = "livesmith.log.key."
_RULINGS = "livesmith.log.rulings."
ALL_LINES = f"{_LINES}>"
ALL_RULINGS = f"{_RULINGS}>"
LOSSES = "livesmith.log.losses"
RINGS = "livesmith.log.rings"
_HOSTS = "livesmith.log.host."
ALL_HOSTS = f"{_HOSTS}>"
_WATCHES = "livesmith.log.watch."
ALL_WATCHES = f"{_WATCHES}>"
_CHANNELS = "livesmith.log.channel."
ALL_CHANNELS = f"{_CHANNELS}>"
# All that bears on what ships. Hosts' events, which are many, do not.
SHIPPING = (ALL_CASES, ALL_LINES, ALL_RULINGS, ALL_WATCHES, RINGS)
ALL_WORK = "livesmith.work.>"
PRESENCE = "livesmith.presence"
# Answers to PRESENCE come under here, since no service may write to the inbox of another.
PRESENCE_ANSWERS = "livesmith.bell.present"
# Questions that are no step of a case, by the service that takes them, and their answers.
ASK_RESOLVE = "livesmith.ask.resolver.resolve"
ASK_TRIAGE = "livesmith.ask.resolver.triage"
ANSWERS = "livesmith.answer"

# The pool of workers that `livesmith serve` joins. An embedded run has a pool of its own, so that
# it neither waits behind another run's work nor carries on a run that was interrupted.
SHARED_POOL = "shared"
NEEDS_TARGET = frozenset({Service.PATCHER, Service.BUILDER, Service.VERIFIER})


def ask_prediction(target: str) -> str:
    """Only the patchers that have this build of a kernel listen."""
    return f"livesmith.ask.patcher.{target[:16]}"


def run_subject(run_id: str) -> str:
    return f"livesmith.log.{run_id}.run"


def run_events(run_id: str) -> str:
    return f"livesmith.log.{run_id}.>"


def run_of(subject: str) -> str:
    return subject.split(".")[2]


def line_subject(target: str, line: str) -> str:
    """The bundles of one line, for one build of a kernel."""
    return f"{_LINES}{target[:16]}.{line}"


def watch_subject(target: str) -> str:
    """What the watch has taken and reported for one build of a kernel."""
    return f"{_WATCHES}{target[:16]}"


def channel_subject(name: str) -> str:
    """What one channel of notifications has been sent."""
    return f"{_CHANNELS}{name}"


def key_subject(key_digest: str) -> str:
    """Holds the one claim of an idempotency key."""
    return f"{_KEYS}{key_digest}"


def rulings_subject(target: str) -> str:
    """The register of revocations, rejections and reinstatements for one build of a kernel."""
    return f"{_RULINGS}{target[:16]}"


def host_subject(host_id: str) -> str:
    return f"{_HOSTS}{host_id}"


def heartbeat_subject(host_id: str) -> str:
    return f"$KV.{HEARTBEAT_BUCKET}.{host_id}"


def is_of_a_run(subject: str) -> bool:
    return re.match(RUN_ID_PATTERN, run_of(subject)) is not None


def case_subject(ref: CaseRef) -> str:
    # One exact subject per aggregate: the expected-sequence check takes no wildcards.
    return f"livesmith.log.{ref.run_id}.case.{ref.target[:16]}.{ref.name}"


def cases_named(name: str) -> str:
    """In every run, and for every target."""
    return f"livesmith.log.*.case.*.{name}"


def log_bell(run_id: str) -> str:
    """Rung after an append, so that readers need not poll. A missed bell only delays them."""
    return f"livesmith.bell.log.{run_id}"


def work_of_run(pool: str, run_id: str) -> str:
    return f"livesmith.work.{pool}.*.*.*.{run_id}.>"


def work_bell(pool: str, service: Service) -> str:
    """Rung with the name of the consumer that has a new item."""
    return f"livesmith.bell.work.{pool}.{service}"


class Lane(StrEnum):
    """Within a priority, a free slot takes severe steps first. Long ones have their own slots."""

    SEVERE = auto()
    PLAIN = auto()
    LONG = auto()


class Queue(Model):
    pool: str
    service: Service
    target: str | None  # a fingerprint, for the services that need the target installed
    priority: Priority
    lane: Lane = Lane.PLAIN

    @property
    def _tokens(self) -> tuple[str, ...]:
        rank = self.priority if self.lane is Lane.PLAIN else f"{self.priority}-{self.lane}"
        return self.pool, self.service, self.target[:16] if self.target else "any", rank

    @property
    def rank(self) -> tuple[int, int]:
        return list(Priority).index(self.priority), list(Lane).index(self.lane)

    @property
    def consumer(self) -> str:
        return "_".join(self._tokens)

    @property
    def prefix(self) -> str:
        return ".".join(("livesmith.work", *self._tokens))


class WorkItem(Model):
    """A hint that a step is open. The log says whether it still is."""

    case: CaseRef
    step: Step

    def subject(self, queue: Queue) -> str:
        step = f"{self.step.generation}-{self.step.name}-{self.step.attempt}"
        step += f"-{self.step.refusals}" if self.step.refusals else ""
        return f"{queue.prefix}.{self.case.run_id}.{self.case.target[:16]}.{self.case.name}.{step}"


def queues_of(
    service: Service, pool: str, targets: Iterable[str], priorities: Iterable[Priority] = Priority
) -> list[Queue]:
    """In the order in which a worker takes from them."""
    installed = list(targets) if service in NEEDS_TARGET else [None]
    return [
        Queue(pool=pool, service=service, target=target, priority=priority, lane=lane)
        for priority in priorities
        for lane in Lane
        if lane is not Lane.SEVERE or service in NEEDS_TARGET
        for target in installed
    ]


def lane_of(case: Case, step: Step) -> Lane:
    if case.deferred == step:
        return Lane.LONG
    score = case.cvss_score or case.submitted.entry.cvss_score or 0
    is_severe = score >= CVSS_FLOORS["HIGH"] and SERVICE_OF[step.name] in NEEDS_TARGET
    return Lane.SEVERE if is_severe else Lane.PLAIN


def open_work(case: Case, pool: str) -> tuple[Queue, WorkItem] | None:
    step = next_step(case)
    if step is None:
        return None
    service = SERVICE_OF[step.name]
    queue = Queue(
        pool=pool,
        service=service,
        target=case.ref.target if service in NEEDS_TARGET else None,
        priority=case.submitted.settings.priority,
        lane=lane_of(case, step),
    )
    return queue, WorkItem(case=case.ref, step=step)
