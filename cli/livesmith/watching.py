"""Wires up the watch, for `livesmith watch` and for `livesmith serve`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from livesmith.session import Session
from livesmith.submit import pin_target
from livesmith_contracts.codes import Service
from livesmith_contracts.inputs import TargetPin
from livesmith_runtime.live_workers import Presence, roll_call
from livesmith_runtime.settings import Settings

if TYPE_CHECKING:  # the other services are not to load PyYAML and pygit2
    from livesmith_resolver.watch.policy import Policy
    from livesmith_resolver.watch.service import WatchService

_ROLL_CALL_SECONDS = 2


def checked_policy(path: Path, settings: Settings, **folders: Path | None) -> "Policy":
    """Without a cluster, each of its kernels must be prepared here."""
    from livesmith_resolver.watch.policy import read_policy

    policy = read_policy(path, **folders)
    for release in policy.kernels if settings.nats_url is None else ():
        pin_target(release, settings)
    return policy


def service(session: Session, policy: "Policy", *, offline: bool = False) -> "WatchService":
    from livesmith_resolver.watch.service import WatchService

    async def find_target(release: str) -> TargetPin:
        def served(workers: Sequence[Presence]) -> list[TargetPin]:
            builders = (worker for worker in workers if worker.service is Service.BUILDER)
            return [pin for each in builders for pin in each.targets if pin.release == release]

        client, present = session.bus.client, []
        if not session.embedded:
            present = await roll_call(client, _ROLL_CALL_SECONDS, lambda it: bool(served(it)))
        return pin_target(release, session.settings, served(present))

    return WatchService(session.bus, session.settings, policy, find_target, offline=offline)
