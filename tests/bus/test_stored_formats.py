"""What a release stored must open whole in every later one.

Each file under data/logs is the events.jsonl of a real run. Add one for each released schema
version, and never change one.
"""

from pathlib import Path

import pytest

from livesmith_contracts.events import (
    FIRST_RELEASED_VERSION,
    SCHEMA_VERSION,
    UnreadableEvent,
    decode,
)
from livesmith_contracts.history import History, Stored

LOGS = Path(__file__).parents[1] / "data/logs"


@pytest.mark.parametrize("version", range(FIRST_RELEASED_VERSION, SCHEMA_VERSION))
def test_a_recorded_demo_run_folds_to_its_outcomes(version):
    histories = {}
    for sequence, line in enumerate((LOGS / f"demo-v{version}.jsonl").read_bytes().splitlines(), 1):
        if ref := decode(line).case:
            histories.setdefault(ref.name, History(ref)).add(Stored(sequence, "", line))
    assert {name: (h.damage, h.case.outcome.status) for name, h in histories.items()} == {
        "CVE-2026-53249": (None, "success"),
        "CVE-2026-46101": (None, "success"),
        "CVE-2026-64114": (None, "success"),
        "CVE-2026-53264": (None, "manual_required"),
        "CVE-2026-43071": (None, "manual_required"),
        "CVE-2026-46018": (None, "skipped"),
    }


def test_a_version_that_no_release_wrote_is_refused_by_name():
    line = (LOGS / "demo-v3.jsonl").read_bytes().splitlines()[0]
    with pytest.raises(UnreadableEvent, match="schema 2, which no release wrote"):
        decode(line.replace(b'"schema_version":3', b'"schema_version":2'))
