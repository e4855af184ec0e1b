"""The declared operations that the server offers."""

from typing import Any

from livesmith_cases.operations import Operation
from livesmith_reporter import bundle_records
from livesmith_reporter.ledger import find_timelines
from livesmith_reporter.repositories import enrolment, ring_actions, ring_status

OPERATIONS: tuple[Operation[Any, Any], ...] = (
    find_timelines.get_timeline,
    bundle_records.list_bundles,
    bundle_records.get_bundle_record,
    ring_status.list_rings,
    ring_actions.publish,
    ring_actions.promote,
    ring_actions.pause,
    ring_actions.resume,
    ring_actions.withdraw,
    enrolment.enroll,
)  # fmt: skip
