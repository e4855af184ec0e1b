"""What more builders would give, worked out from measured step times."""

import heapq
import math
import random
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean

from livesmith.session import open_session
from livesmith_contracts.base import Model
from livesmith_runtime.settings import Settings

_FLEETS = (10, 100, 1000)
_CASES_A_BUILDER = 20
_MODULE_BYTES = 700_000
# Synced writes for a case that succeeds: 8 events, 5 queue items and their acks, and 9 small blobs
# of two messages each.
_SMALL_WRITES = 8 + 2 * 5 + 2 * 9
_PROBES = 20


class Fleet(Model):
    builders: int
    # With one worker of every other service, and one nats-server.
    cases_per_hour: int
    bottleneck: str
    # How many of each would keep these builders busy. There is only ever one log.
    needed: dict[str, int]
    # With that many of each service.
    scaled_cases_per_hour: int
    scaled_bottleneck: str


async def bus_seconds(settings: Settings, folder: Path) -> float:
    """How long one case's writes keep a server busy that syncs each of them."""
    update = {"home": folder / "home", "nats_url": None}
    async with open_session(settings.model_copy(update=update)) as session:
        took = []
        for size in (2_000, _MODULE_BYTES):
            blobs = [random.randbytes(size) for _ in range(_PROBES)]
            started = time.monotonic()
            for blob in blobs:
                await session.bus.blobs.put(blob)
            took.append((time.monotonic() - started) / _PROBES)
    return took[0] / 2 * _SMALL_WRITES + took[1]


def throughput(
    stations: Mapping[str, Sequence[float]], workers: Mapping[str, int], cases: int
) -> tuple[float, str]:
    """Cases an hour through a row of first-come queues, and the station that was busiest."""
    draw = random.Random(0)
    ready = [0.0] * cases
    busy = dict.fromkeys(stations, 0.0)
    for name, samples in stations.items():
        free = [0.0] * workers[name]
        done = []
        for arrival in sorted(ready):
            took = draw.choice(samples)
            busy[name] += took / workers[name]
            done.append(max(arrival, free[0]) + took)
            heapq.heapreplace(free, done[-1])
        ready = done
    return 3600 * cases / max(ready), max(busy, key=lambda name: busy[name])


def simulate(stations: Mapping[str, Sequence[float]]) -> tuple[Fleet, ...]:
    """`stations` has the seconds that a case takes at each service and at the `log`."""
    fleets = []
    for builders in _FLEETS:
        rate, cases = builders / mean(stations["builder"]), builders * _CASES_A_BUILDER
        needed = {name: math.ceil(rate * mean(took) - 1e-9) for name, took in stations.items()}
        plain = throughput(stations, dict.fromkeys(stations, 1) | {"builder": builders}, cases)
        scaled = throughput(stations, needed | {"log": 1}, cases)
        fleets.append(
            Fleet(
                builders=builders,
                cases_per_hour=round(plain[0]),
                bottleneck=plain[1],
                needed=needed,
                scaled_cases_per_hour=round(scaled[0]),
                scaled_bottleneck=scaled[1],
            )
        )
    return tuple(fleets)
