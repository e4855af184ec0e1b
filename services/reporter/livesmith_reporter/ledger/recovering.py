"""The operations that show what the log has lost, and that go on without it."""

import logging
from collections import Counter

from pydantic import Field

from livesmith_cases.operations import Context, PlainReason, operation
from livesmith_contracts.api import Asked, Role
from livesmith_contracts.base import Model
from livesmith_contracts.decisions import Ruling
from livesmith_contracts.events import CaseRef
from livesmith_reporter.ledger.losses import LossWatch
from livesmith_reporter.workdirs import Workdirs

logger = logging.getLogger(__name__)


class LossesRequest(Asked):
    pass


class AcceptRequest(Asked):
    reason: PlainReason


class Losses(Model):
    signs: tuple[str, ...] = Field(description="What shows a loss. Empty if nothing does.")
    rulings: tuple[Ruling, ...] = Field(description="Known to this machine, and not to the log.")
    lost_events: dict[str, dict[str, int]] = Field(description="By run folder, and then by type.")
    accepted: bool
    held: tuple[CaseRef, ...]
    set_aside: tuple[str, ...]


@operation("/losses", Role.ADMIN, reads=True)
async def get_losses(context: Context, asked: LossesRequest) -> Losses:
    """What the log has lost, by its own numbering and by this machine's notes and run folders."""
    return await _survey(context, None)


@operation("/losses", Role.ADMIN)
async def accept_losses(context: Context, asked: AcceptRequest) -> Losses:
    """Put back the revocations that this machine knows of, and go on without what is lost."""
    return await _survey(context, asked.reason)


async def _survey(context: Context, reason: str | None) -> Losses:
    watch = LossWatch(context.bus, Workdirs.of(context.settings), context.author, logger.warning)
    loss = await watch.survey(thorough=True)
    # Without a sign too: the loss may show only on a worker, which cannot accept it.
    done = await watch.recover(loss, reason) if reason else None
    return Losses(
        signs=loss.signs,
        rulings=tuple(entry.ruling for entry in loss.rulings),
        lost_events={
            str(folder.path): Counter(event.data.type for event in folder.events)
            for folder in loss.folders
        },
        accepted=done is not None,
        held=tuple(each.ref for each in done.decided) if done else (),
        set_aside=tuple(map(str, done.set_aside)) if done else (),
    )
