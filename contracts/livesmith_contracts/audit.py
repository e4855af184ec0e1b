"""audit.json: what the compiled objects say about a module that kpatch-build was content with."""

from enum import StrEnum, auto
from typing import Literal

from livesmith_contracts.base import Model
from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.evidence import SwitchedTable


class AuditCheck(StrEnum):
    """In the order in which a blocking finding names the case's outcome."""

    LAYOUTS = auto()
    SYMBOL_CRCS = auto()
    DATA = auto()
    HUNKS = auto()
    SETUP_CODE = auto()
    SHADOW_VARIABLES = auto()
    CODE_PATCHING = auto()
    BRANCH_TARGETS = auto()  # only on a kernel with indirect branch tracking
    POINTERS = auto()
    OWNERSHIP = auto()
    LOCKS = auto()
    CALL_SEQUENCES = auto()
    STATEMENTS = auto()
    RUN_TIME = auto()
    # Only stored audits name these two. What they looked for is a part of STATEMENTS.
    STORED_VALUES = auto()
    LOOKUPS = auto()


class AuditFinding(Model):
    """One with a `code` blocks the module, or leaves it to a review. One without is a caveat."""

    check: AuditCheck
    severity: Literal["block", "review", "caveat"]
    code: ReasonCode | None = None
    summary: str
    evidence: tuple[str, ...]
    file: str | None = None
    symbol: str | None = None


class HunkAccount(Model):
    """Hunks are those of the attempt's patch, numbered within their file."""

    file: str
    hunk: int
    line: int
    state: Literal["in_module", "no_effect", "missing"]
    # The module's functions that hold it.
    functions: tuple[str, ...] = ()
    reason: str


class TraceCause(StrEnum):
    EDITED = auto()  # a hunk is in it
    DEFINITION = auto()  # it uses a macro, type, constant or prototype that a hunk changes
    INLINING = auto()  # it holds, or held, a copy of such a function
    LINE_NUMBERS = auto()  # a hunk above it moves its __LINE__
    COMPILER = auto()  # its source is the same, and gcc optimised it differently
    UNTRACED = auto()


class FunctionTrace(Model):
    """Why a function is in the module."""

    object: str
    name: str
    new: bool
    cause: TraceCause
    hunks: tuple[str, ...]  # as FILE#N
    detail: str


class Verdict(StrEnum):
    """From the lightest to the gravest."""

    LOCAL = auto()  # it touches only what dies with the call
    REJECTS = auto()  # it decides whether the call fails, or runs only once it has
    AGREES = auto()  # it touches lasting state, of which only one side changes
    CALLBACK = auto()  # it runs when the module is enabled or disabled
    UNACCOUNTED = auto()


class StatementAccount(Model):
    """Why the statements of a changed line are safe in a running kernel, or may not be."""

    file: str
    line: int
    # The version of the file that the line's number counts in.
    side: Literal["before", "after"]
    function: str
    verdict: Verdict
    reason: str


class Audit(Model):
    result: Literal["clean", "caveats", "review", "blocked"]
    # Those that ran to their end. Most need a module.
    checks: tuple[AuditCheck, ...]
    objects: tuple[str, ...]
    types_compared: int = 0
    crcs_compared: int = 0
    findings: tuple[AuditFinding, ...]
    hunks: tuple[HunkAccount, ...] = ()
    functions: tuple[FunctionTrace, ...] = ()
    statements: tuple[StatementAccount, ...] = ()
    # The module holds itself in memory for good, as a pointer into it cannot be drained.
    pinned: bool = False
    # Its callbacks change the kernel, so it may fix something with no function replaced.
    acts_in_callbacks: bool = False
    switched: tuple[SwitchedTable, ...] = ()

    @property
    def blocks(self) -> tuple[AuditFinding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == "block")

    @property
    def to_review(self) -> tuple[AuditFinding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == "review")
