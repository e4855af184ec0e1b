"""The declared operations that the server offers."""

from typing import Any

from livesmith_cases.operations import Operation
from livesmith_cases.vex import livepatched
from livesmith_cases.watch import operations as watch
from livesmith_reporter import bundle_records, bundle_requests, relayed
from livesmith_reporter.fleet import listing
from livesmith_reporter.ledger import find_timelines, recovering, revoking
from livesmith_reporter.notifications import channels
from livesmith_reporter.repositories import enrolment, ring_actions, ring_status

OPERATIONS: tuple[Operation[Any, Any], ...] = (
    channels.get_notifications,
    livepatched.get_vex,
    find_timelines.get_timeline,
    watch.get_watch,
    watch.admit_fixes,
    relayed.resolve_cves,
    relayed.triage_cves,
    revoking.revoke,
    revoking.reinstate,
    bundle_requests.request_bundle,
    bundle_requests.get_bundle_suspects,
    recovering.get_losses,
    recovering.accept_losses,
    listing.list_hosts,
    listing.forget_hosts,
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
