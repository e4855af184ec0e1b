"""What the server takes on. Work that it has accepted is never stopped by a quota."""

import asyncio
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from livesmith_contracts import subjects
from livesmith_contracts.codes import Priority
from livesmith_reporter.api.refusals import Refusal
from livesmith_reporter.api.settings import ApiSettings
from livesmith_reporter.status_projection import StatusProjection
from livesmith_runtime.bus import Bus
from livesmith_runtime.streams import BLOB_STREAM

_MIB = 2**20


@dataclass(frozen=True)
class Quotas:
    bus: Bus
    projection: StatusProjection
    limits: ApiSettings
    folders: tuple[Path, ...]  # those of this machine that a run fills
    # Held between counting the open runs and adding one.
    admission: dict[Priority, asyncio.Lock] = field(
        default_factory=lambda: {priority: asyncio.Lock() for priority in Priority}
    )

    def require_size(self, cases: int) -> None:
        if cases > self.limits.api_max_cases:
            raise Refusal(
                413,
                f"The list makes {cases} cases, and a task may have {self.limits.api_max_cases}.",
                hint="Split it, or have LIVESMITH_API_MAX_CASES raised.",
            )

    def require_a_place(self, priority: Priority) -> None:
        """Each priority is counted apart, so that bulk runs cannot keep an urgent one out."""
        runs = self.projection.runs.values()
        running = sum(not run.finished and run.settings.priority is priority for run in runs)
        if running >= self.limits.api_max_open_runs:
            raise Refusal(
                429,
                f"The limit on {priority} tasks that run at once is reached: {running}.",
                hint="Wait for one, cancel one, or have LIVESMITH_API_MAX_OPEN_RUNS raised.",
            )

    async def require_room_for_hosts(self) -> None:
        """The last tenth of the store is kept for runs, so that hosts cannot shut them out."""
        await self.require_room(self.limits.api_max_store_megabytes * _MIB // 10)

    async def require_room(self, incoming: int) -> None:
        js = self.bus.client.jetstream()
        streams = (subjects.LOG_STREAM, BLOB_STREAM)
        used = sum([(await js.stream_info(name)).state.bytes for name in streams])
        if used + incoming > self.limits.api_max_store_megabytes * _MIB:
            raise Refusal(
                429,
                f"The log and its blobs would pass {self.limits.api_max_store_megabytes} MiB.",
                hint="Give the store more disk, and raise LIVESMITH_API_MAX_STORE_MEGABYTES.",
            )
        for folder in self.folders:
            nearest = next(p for p in (folder, *folder.absolute().parents) if p.exists())
            if shutil.disk_usage(nearest).free < self.limits.api_min_free_megabytes * _MIB:
                raise Refusal(
                    429,
                    f"The server has under {self.limits.api_min_free_megabytes} MiB of disk free.",
                    hint="Remove old run folders there; `livesmith replay` can write them again.",
                )
