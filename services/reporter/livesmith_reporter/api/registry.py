"""The declared operations that the server offers."""

from typing import Any

from livesmith_cases.operations import Operation
from livesmith_cases.vex import livepatched
from livesmith_reporter.fleet import listing
from livesmith_reporter.ledger import find_timelines
from livesmith_reporter.notifications import channels

OPERATIONS: tuple[Operation[Any, Any], ...] = (
    channels.get_notifications,
    livepatched.get_vex,
    find_timelines.get_timeline,
    listing.list_hosts,
    listing.forget_hosts,
)  # fmt: skip
