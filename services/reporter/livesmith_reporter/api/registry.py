"""The declared operations that the server offers."""

from typing import Any

from livesmith_cases.operations import Operation
from livesmith_cases.watch import operations as watch
from livesmith_reporter.fleet import listing
from livesmith_reporter.ledger import find_timelines

OPERATIONS: tuple[Operation[Any, Any], ...] = (
    find_timelines.get_timeline,
    watch.get_watch,
    watch.admit_fixes,
    listing.list_hosts,
    listing.forget_hosts,
)  # fmt: skip
