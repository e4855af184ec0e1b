"""What a workload printed in each phase, and how two such records differ."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from livesmith_runtime.text import one_line
from livesmith_verifier.workloads.instances import Phase

Expected = Mapping[Phase, str]
BEFORE_LOADING = "before the livepatch was loaded"
HUNG = "It did not end."
_MOST_LINES, _MOST_COMPARED = 20, 2000


@dataclass(frozen=True)
class Output:
    phase: Phase
    moment: str  # such as "using objects from before the livepatch"
    text: str
    # Its objects were made under the livepatch, and have met no other code.
    is_all_new: bool = False


def first_of_each_phase(outputs: Iterable[Output]) -> dict[Phase, str]:
    first: dict[Phase, str] = {}
    for output in outputs:
        first.setdefault(output.phase, output.text)
    return first


def differing(outputs: Iterable[Output], expected: Expected) -> list[Output]:
    return [output for output in outputs if output.text != expected[output.phase]]


def diff(expected: str, found: str) -> list[str]:
    """The lines that went, with `-`, and those that came, with `+`."""
    old, new = expected.splitlines(), found.splitlines()
    same = [*(a == b for a, b in zip(old, new, strict=False)), False].index(False)
    old, new = (side[same:][:_MOST_COMPARED] for side in (old, new))
    rows = [*difflib.unified_diff(old, new, n=0, lineterm="")][2:]
    lines = [row[0] + one_line(row[1:], 200) for row in rows if row[0] != "@"]
    more = [f"... and {len(lines) - _MOST_LINES} more lines"] if len(lines) > _MOST_LINES else []
    return lines[:_MOST_LINES] + more


def why_unsteady(outputs: list[Output]) -> str | None:
    """None if each phase printed the same every time."""
    expected = first_of_each_phase(outputs)
    for output in differing(outputs, expected):
        lines = diff(expected[output.phase], output.text)
        return "\n".join([f"Its `{output.phase}` prints different things each time.", *lines])
    return None
