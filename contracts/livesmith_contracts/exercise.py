"""Where a fix's changed lines are in its module, and which of them ran in the VM."""

from enum import StrEnum, auto
from typing import Literal

from livesmith_contracts.base import Model


class Span(Model):
    """Whole instructions in a section of the livepatch module. `end` is past the last byte."""

    section: str
    start: int
    end: int


class Code(Model):
    """The machine code of some source, with all that was inlined into it.

    An optimiser may move an instruction above the test that guards it. So the source counts as run
    only if one of its `instructions` ran, and one of its `statement_starts` too if it has any.
    Source whose instructions gcc shares with other paths has others in their place, which run only
    together with it.
    """

    instructions: tuple[Span, ...] = ()
    # Each is the one instruction at which gcc says that a statement of this source begins.
    statement_starts: tuple[Span, ...] = ()
    # The source can also run in a way that these do not show, so it is never known not to have.
    partial: bool = False


class ChangedLine(Model):
    """A line that the patch adds, or has in place of another."""

    file: str
    line: int  # in the patched file
    text: str
    # Without instructions if it has none. None if nothing in the module shows whether it ran.
    code: Code | None = Code()
    # Only for the first line of an `if` whose condition is new or changed: the code that runs only
    # if the condition holds. It has no instructions where gcc shares them with other paths.
    branch: Code | None = None
    # Whether that branch leaves early, by return, goto, break or continue.
    rejects: bool = False


class AddedFunction(Model):
    """A function that the patched source has, and the kernel does not."""

    name: str  # as in the source
    generated: bool  # by livesmith: a callback, a shadow variable's helper, or a copy
    code: Code


class Edit(Model):
    """The lines of the unpatched file that a hunk's change replaces, or that lie around it."""

    file: str
    first: int
    last: int


class ChangedCode(Model):
    """What the builder tells the verifier about a module, beyond the module itself."""

    lines: tuple[ChangedLine, ...] = ()
    added_functions: tuple[AddedFunction, ...] = ()
    edits: tuple[Edit, ...] = ()


class LineState(StrEnum):
    RAN = auto()
    NOT_RUN = auto()
    NO_CODE = auto()
    UNKNOWN = auto()  # it has code, which this VM could not watch


class CheckOutcome(StrEnum):
    """Of a new or changed `if`."""

    NOT_EVALUATED = auto()
    NEVER_HELD = auto()  # it was evaluated, and its branch did not run
    HELD = auto()
    EVALUATED = auto()  # and whether it ever held cannot be told


class LineSeen(Model):
    file: str
    line: int
    text: str
    state: LineState
    # What was running when the line first ran: a workload's name, or one of the two below.
    under: str | None = None
    check: CheckOutcome | None = None
    rejects: bool = False  # as in ChangedLine


GENERIC_LOAD, FUNCTIONAL_CHECK = "the generic load", "the functional check"


class LineEvidence(Model):
    """line_evidence.json"""

    lines: tuple[LineSeen, ...] = ()


class Exercised(StrEnum):
    CHANGED_LINES = auto()  # at least one ran
    FUNCTION = auto()  # a replaced function was entered
    NONE = auto()


class LineCounts(Model):
    ran: int = 0
    not_run: int = 0
    no_code: int = 0
    unknown: int = 0


class WorkloadRun(Model):
    """`same` and `different` are beside the unpatched kernel."""

    name: str
    result: Literal["same", "different", "set_aside", "unfinished"]
    # For `different`, a sentence and then a diff of the output. For `set_aside`, the reason.
    detail: str = ""


class Exercise(Model):
    """How much of the fix ran, and under what."""

    exercised: Exercised
    # One sentence that claims no more than the rest of this record shows.
    headline: str
    # How lines were watched: by QEMU's log of the code that it ran, or by kprobes.
    method: Literal["emulator", "kprobes"] | None = None
    lines: LineCounts = LineCounts()
    workloads: tuple[WorkloadRun, ...] = ()
    # Functions that livesmith generated, and that were not seen to run.
    generated_not_run: tuple[str, ...] = ()
