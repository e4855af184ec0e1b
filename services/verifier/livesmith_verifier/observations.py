"""What has been seen of a module so far, and the way to say that it is enough to refuse it."""

from dataclasses import dataclass, field
from typing import Literal

from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.evidence import CheckRun, Finding, SignatureSeen, StalledTask, UpgradeCheck
from livesmith_runtime.text import one_line


class Refuted(Exception):
    def __init__(self, code: ReasonCode, summary: str) -> None:
        self.finding = Finding(code=code, summary=one_line(summary, 600))


@dataclass
class ModuleSeen:
    load_status: int | None = None
    signature: SignatureSeen | None = None
    transition_finished: bool = False
    enabled: bool = False
    objects_patched: dict[str, bool] = field(default_factory=dict)
    unload_status: int | None = None


@dataclass
class CheckSeen:
    runs: dict[str, CheckRun] = field(default_factory=dict)  # before, patched and after
    functions_ran: tuple[str, ...] = ()
    tables_switched: tuple[str, ...] = ()


@dataclass
class UpgradeSeen:
    started: bool = False
    replaced: bool = False
    removed: bool = False
    passed: bool = False
    checks: dict[str, UpgradeCheck] = field(default_factory=dict)


@dataclass
class Observations:
    level: int = 1
    uname_r: str | None = None
    build_id: str | None = None
    accelerator: str | None = None
    cpus: int | None = None
    preloaded: tuple[str, ...] = ()
    module: ModuleSeen = field(default_factory=ModuleSeen)
    transitions: int = 0
    rounds: tuple[int, ...] = ()
    cycles: int = 0
    # Whether its new code ran, for each function that could be watched.
    ran: dict[str, bool] = field(default_factory=dict)
    unwatched: tuple[str, ...] = ()
    line_method: Literal["emulator", "kprobes"] | None = None
    generated_not_run: tuple[str, ...] = ()
    tables_switched: tuple[str, ...] = ()
    tables_unread: tuple[str, ...] = ()
    checks: dict[str, CheckSeen] = field(default_factory=dict)
    upgrade: UpgradeSeen = field(default_factory=UpgradeSeen)
    stalled: tuple[StalledTask, ...] = ()
    taint_before: int | None = None
    taint_after: int | None = None
    dmesg: str = ""
    left_behind: tuple[str, ...] = ()
    lines_lost: int = 0
    problems: tuple[str, ...] = ()
