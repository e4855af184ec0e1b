"""When the model may be asked, and about what. No reply has a say in this."""

from livesmith_contracts.case import Case, can_rewrite
from livesmith_contracts.codes import FailureCategory, NextAction, ReasonCode, StepName
from livesmith_contracts.decisions import Failure


def needs_explaining(failure: Failure) -> bool:
    return failure.category is FailureCategory.UNKNOWN or failure.confidence == "low"


def may_patch(case: Case, failure: Failure) -> bool:
    """Wherever the patch may be at fault, and an attempt is left."""
    if failure.stage is StepName.VERIFY:
        return can_rewrite(case) and failure.next_action is NextAction.STOP
    is_ours = failure.next_action is NextAction.FIX_ENV
    return can_rewrite(case) and not is_ours and failure.reason_code is not ReasonCode.AUDIT_FAILED
