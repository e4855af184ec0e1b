"""Up to version 3 of the events, a revocation withdrew only the case in which it was given."""

from collections.abc import Callable, Sequence
from pathlib import Path

from livesmith_cases import revocation
from livesmith_contracts.base import digest
from livesmith_reporter.folder import rewrite_existing
from livesmith_reporter.ledger.contents import readable
from livesmith_runtime.bus import Bus
from livesmith_runtime.files import write_atomically
from livesmith_runtime.log import Author

_FIRST_WITH_A_REGISTER = 4


async def enforce_old_revocations(
    bus: Bus, home: Path, workdirs: Sequence[Path], author: Author, warn: Callable[[str], None]
) -> None:
    """It reads the whole log, so a home does this once, and only for a log that began earlier."""
    first = await bus.log.at(1)
    event = readable(first) if first else None
    if not (first and event and event.schema_version < _FIRST_WITH_A_REGISTER):
        return
    done = home / "upgraded" / digest(first.data)
    if done.exists():
        return
    decided = await revocation.enforce(bus, await revocation.all_given(bus), author)
    for case in filter(None, (history.case for history in decided)):
        if case.barred_by not in case.rulings:
            said = f"{case.ref.name} in run {case.ref.run_id} is withdrawn: {case.barred_by}"
            warn(said)
    await rewrite_existing(bus, (history.ref.run_id for history in decided), workdirs)
    home.mkdir(parents=True, exist_ok=True, mode=0o700)
    write_atomically(done, b"")
