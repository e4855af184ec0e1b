import pytest

from livesmith_benchmarks.performance.fleet import fleet_costs

pytestmark = pytest.mark.slow


async def test_the_fleets_benchmark_counts_an_event_for_each_change_alone(
    settings, real_cache, tmp_path
):
    settings = settings.model_copy(update={"cache": real_cache})
    costs = await fleet_costs(300, 20, 1, settings, tmp_path)
    assert (costs.heartbeats.requests, costs.heartbeats.log_bytes) == (20, 0)
    assert costs.changes.log_events == 20
    assert costs.start.reporter_cpu_seconds > 0 and costs.nats_peak_megabytes > 0
