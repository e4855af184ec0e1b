import pytest

from livesmith_benchmarks.performance.simulate import simulate, throughput


def test_a_row_of_queues_runs_at_the_pace_of_its_slowest():
    rate, bottleneck = throughput({"a": [1.0], "b": [10.0]}, {"a": 1, "b": 5}, cases=5000)
    assert (rate, bottleneck) == (pytest.approx(1800, rel=0.01), "b")


def test_the_log_is_the_one_station_that_cannot_be_scaled():
    small, _, large = simulate({"log": [0.05], "builder": [4.0], "verifier": [8.0]})
    assert (small.bottleneck, small.needed["verifier"]) == ("verifier", 20)
    assert large.scaled_bottleneck == "log"
    assert large.scaled_cases_per_hour == pytest.approx(3600 / 0.05, rel=0.02)
