"""What tools observed: their results, the module that was built, and its time in the VM."""

from datetime import datetime
from enum import StrEnum, auto
from typing import Literal

from livesmith_contracts.base import Blob, Model
from livesmith_contracts.codes import ReasonCode, StepName
from livesmith_contracts.exercise import Exercise


class ToolResult(Model):
    """One use of a tool. Paths are relative to the case's folder."""

    tool_name: str
    stage: StepName
    attempt_index: int
    input_paths: tuple[str, ...] = ()
    output_paths: tuple[str, ...] = ()
    return_code: int | None = None
    status: Literal["ok", "failed"]
    error_type: str | None = None
    summary: str
    retryable: bool = False
    started_at: datetime
    finished_at: datetime


class Environment(Model):
    """Where a step ran. `image` is the container image or, for a VM, the kernel image."""

    os: str
    image: str | None = None
    tools: dict[str, str] = {}


class Finding(Model):
    """Something that a worker established itself, as opposed to words in a tool's log.

    A patch can put any text in a log, so only a finding may lead to a skip.
    """

    code: ReasonCode
    summary: str
    file: str | None = None
    symbol: str | None = None
    # Every object that the patch reaches compiles to the same code and data as before.
    objects_identical: bool = False


class ReplacedFunction(Model):
    object: str  # "vmlinux" or a module's name
    name: str


class SwitchedTable(Model):
    """A constant of the kernel's that a module's callbacks write to."""

    object: str
    name: str
    size: int


class Module(Model):
    name: str
    blob: Blob
    modinfo: dict[str, str]
    functions: tuple[ReplacedFunction, ...]
    # It can be disabled, and never removed.
    pinned: bool = False
    with_callbacks: tuple[str, ...] = ()  # objects
    switched: tuple[SwitchedTable, ...] = ()

    @property
    def objects(self) -> tuple[str, ...]:
        return tuple(sorted({*(f.object for f in self.functions), *self.with_callbacks}))

    @property
    def dependencies(self) -> tuple[str, ...]:
        """The modules that must be loaded first, as the running kernel names them."""
        return tuple(filter(None, self.modinfo.get("depends", "").replace("-", "_").split(",")))


class CheckVerdict(StrEnum):
    NOT_PROVIDED = auto()
    NOT_RUN = auto()
    PASSED = auto()
    PROVES_NOTHING = auto()
    FAILED = auto()
    INCONCLUSIVE = auto()


class CheckRun(Model):
    return_code: int
    output: str


class CheckResult(Model):
    verdict: CheckVerdict
    before: CheckRun | None = None
    patched: CheckRun | None = None
    after: CheckRun | None = None
    # The replaced functions whose new code ran while the check did.
    functions_ran: tuple[str, ...] = ()


class Workload(Model):
    """The generic load, as counted while transitions were under way."""

    transitions: int
    rounds: tuple[int, ...]  # one count for each CPU that had a worker


class StalledTask(Model):
    pid: int
    name: str
    stack: tuple[str, ...] = ()


class UpgradeCheck(Model):
    """A check's runs under the previous module, across the transition, and under the new one."""

    before: CheckRun | None = None
    runs_during: int = 0
    failures_during: int = 0
    after: CheckRun | None = None


class Upgrade(Model):
    """A bundle, loaded over the one before it."""

    previous_name: str
    previous_sha256: str
    passed: bool
    previous_replaced: bool = False
    previous_removed: bool = False
    checks: dict[str, UpgradeCheck] = {}  # by CVE


SignatureSeen = Literal["trusted", "untrusted", "refused"]


class Verification(Model):
    """verification.json. Levels: 1 built, 2 loaded and in effect, 3 unloaded, 4 check passed."""

    result: Literal["passed", "failed"]
    level: int
    module_name: str
    module_sha256: str
    uname_r: str | None = None
    build_id: str | None = None
    accelerator: str | None = None
    preloaded_modules: tuple[str, ...] = ()
    load_return_code: int | None = None
    # What the VM's kernel made of the file's signature. After `refused`, the rest is of a copy
    # with another one. None if an unsigned file loaded, or the kernel checks no signatures.
    signature: SignatureSeen | None = None
    livepatch_enabled: bool = False
    transition_finished: bool = False
    objects_patched: dict[str, bool] = {}
    functional_check: CheckResult
    unload_return_code: int | None = None
    dmesg_problems: tuple[str, ...] = ()
    log_path: str
    dmesg_path: str
    cpus: int | None = None
    workload: Workload | None = None
    cycles: int = 0  # of loading and unloading, with no complaint from the kernel
    taint_before: int | None = None
    taint_after: int | None = None
    # Spelled as ftrace does: `name`, or `name [module]`. `name,2` is the second of that name.
    functions_ran: tuple[str, ...] = ()
    functions_not_seen: tuple[str, ...] = ()
    # Constant tables that were seen to change in memory. A module that passed restored them.
    tables_switched: tuple[str, ...] = ()
    stalled_tasks: tuple[StalledTask, ...] = ()
    checks: dict[str, CheckResult] = {}  # a bundle's, by CVE
    upgrade: Upgrade | None = None
    caveats: tuple[str, ...] = ()
    exercise: Exercise | None = None  # release 0.1.0 did not record it
    # What a person must judge. With any of these, a verified module is only a candidate.
    review: tuple[str, ...] = ()
