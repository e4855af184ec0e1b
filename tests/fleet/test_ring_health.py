"""The rollout's decisions over days of made-up time."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from livesmith_contracts.hosts import HostReport
from livesmith_contracts.rings import BundleReleased, RingRule
from livesmith_reporter.fleet.host_changes import next_change
from livesmith_reporter.fleet.host_projection import Host
from livesmith_reporter.fleet.ring_health import assess
from livesmith_reporter.fleet.state import RingHistory
from tests.support.fleet import failed, report
from tests.support.toy import TOY, pin

HOUR = 3600


class World:
    def __init__(self, tolerated=0, **rule):
        first = RingRule(name="canary", tolerated_failures=tolerated)
        self.rings = RingHistory(rules=(first, RingRule(name="production", **rule)))
        self.now, self.position = 1.8e9, 0
        self.hosts, self.changes, self.fixes = {}, {}, {}

    def release(self, number, ring="canary", fixes=None):
        run = f"20270101-000000-{number:06}"
        self.fixes.setdefault(run, frozenset(fixes or map(str, range(number))))
        fact = BundleReleased(
            ring=ring,
            target=pin(),
            line="main",
            number=number,
            bundle_run=run,
            cves=("CVE-2026-0001",),
            reason="r",
        )
        self.rings.events.append(SimpleNamespace(data=fact))
        self.rings.current[ring, TOY] = fact

    def hear(self, *reports, after=0):
        self.now += after * HOUR
        for each in map(HostReport.model_validate, reports):
            key, self.position = each.host_id, self.position + 1
            if key not in self.hosts or not self.hosts[key].has_reported(each):
                time = datetime.fromtimestamp(self.now, UTC)
                self.changes[key] = next_change(self.changes.get(key), each, time, self.position)
                self.hosts[key] = Host.of(self.changes[key], "token:t", self.position, self.now)
            self.hosts[key].heard = self.now

    def resume(self):
        self.position += 1
        self.rings.resumed["canary"] = self.position, self.now

    def assessed(self):
        return assess(self.hosts.values(), self.rings, self.fixes, self.now, 3.25 * HOUR)

    @property
    def promoted(self):
        return next((each[0].bundle.number for each in self.assessed().promotions), None)

    @property
    def stopped(self):
        return " ".join(stop.reason for stop in self.assessed().stops)


def test_a_bundle_goes_on_once_enough_hosts_are_heard_after_the_soak():
    world = World(healthy_hosts=2, soak_minutes=120)
    world.release(1)
    world.hear(report("a", 1), report("b", 1))
    world.hear(report("a", 1), report("b", 1), after=1.9)
    world.hear(report("a", 1), after=0.2)
    assert world.promoted is None  # b may have died before the two hours were over
    assert "1 of 2 healthy hosts ran it for 120 minutes" in world.assessed().waiting[0]
    world.hear(report("b", 1))
    assert world.promoted == 1
    world.release(1, "production")
    assert (world.promoted, world.assessed().waiting) == (None, [])


@pytest.mark.parametrize(
    "changes",
    [
        {"ring": "production"},
        {"kernel": "9.9.9"},
        {"build_id": "ff"},
        {"state": "transition"},
        {"cves_overridden": ["CVE-2026-0001"]},
        {"loaded_bundle": "bundle-other-1"},
        {"loaded_bundle": "bundle-main-7"},
    ],
)
def test_only_a_host_that_really_runs_the_bundle_vouches_for_it(changes):
    world = World(soak_minutes=0)
    world.release(1)
    world.hear(report("a", 1, **changes))
    assert world.promoted is None
    world.hear(report("b", 1))
    assert world.promoted == 1


def test_a_ring_that_is_not_automatic_takes_nothing():
    world = World(soak_minutes=0, automatic=False)
    world.release(1)
    world.hear(report("a", 1))
    assert world.promoted is None


def test_unloading_starts_the_soak_again():
    world = World(soak_minutes=120)
    world.release(1)
    world.hear(report("a", 1))
    world.hear(report("a", 1, state="not_loaded", loaded_bundle=None), after=1)
    world.hear(report("a", 1), after=0.5)
    world.hear(report("a", 1), after=1.5)
    assert world.promoted is None
    world.hear(report("a", 1), after=0.5)
    assert world.promoted == 1


@pytest.mark.parametrize("soak_hours", [2, 24, 100])
def test_a_new_bundle_every_hour_does_not_starve_the_next_ring(soak_hours):
    world, has = World(soak_minutes=soak_hours * 60, healthy_hosts=2), 0
    for number in range(1, 400):
        world.release(number)
        if number > 1:
            arriving = {"state": "transition", "loaded_bundle": f"bundle-main-{number - 1}"}
            world.hear(report("a", number, **arriving))
        world.hear(report("a", number), report("b", number), after=1)
        if promoted := world.promoted:
            assert number - promoted >= soak_hours
            world.release(has := promoted, "production")
        assert number - has <= 2 * soak_hours


def test_time_on_a_later_bundle_does_not_count_for_a_patch_that_it_lacks():
    world = World(soak_minutes=120)
    world.release(1, fixes=["faulty"])
    world.hear(report("a", 1))
    world.release(2, fixes=["mended"])
    world.hear(report("a", 2), after=1)
    world.hear(report("a", 2), after=1.5)
    assert world.promoted is None
    world.hear(report("a", 2), after=0.5)
    assert world.promoted == 2


@pytest.mark.parametrize("state", ["crashed", "stalled", "load_failed"])
def test_a_failure_stops_the_ring_once_and_keeps_its_bundle_back(state):
    world = World(soak_minutes=0)
    world.release(1)
    world.hear(report("a", 1), failed("b", 1, state), report("b"))
    assert (world.stopped.endswith(f"bundle-main-1 on {TOY}: b."), world.promoted) == (True, None)
    world.resume()
    world.hear(failed("b", 1, state, detail="In other words."))
    assert (world.stopped, world.promoted) == ("", None)
    world.release(2)
    world.hear(report("a", 2))
    assert world.promoted == 2
    world.hear(report("b", 1), failed("b", 1, state))
    assert world.stopped


def test_a_late_crash_in_the_first_ring_keeps_a_bundle_from_the_third():
    world = World(soak_minutes=0)
    world.rings.rules += (RingRule(name="rest", soak_minutes=0),)
    world.release(1)
    world.release(1, "production")
    world.hear(report("a", 1, ring="production"))
    assert world.promoted == 1
    world.hear(failed("b", 1))
    assert world.promoted is None


def test_failures_that_are_tolerated_or_are_not_the_rings_do_not_stop_it():
    world = World(tolerated=1, soak_minutes=0)
    world.release(1)
    world.hear(report("a", 1), failed("b", 1), failed("c", 9), failed("d", 9))
    world.hear(failed("e", 1, "foreign_livepatch"), failed("f", 1, "wrong_kernel"))
    assert (world.stopped, world.promoted) == ("", 1)
    world.hear(failed("g", 1, "stalled"))
    assert world.stopped.startswith("2 hosts crashed with or stalled on bundle-main-1")


@pytest.mark.parametrize(
    ("alive", "lasted", "stops"), [(9, 1, True), (10, 1, False), (1, 30, False)]
)
def test_silence_stops_a_ring_if_a_tenth_falls_silent_soon_after_loading(alive, lasted, stops):
    world, others = World(), [report(f"h{n}", 1) for n in range(alive)]
    world.release(1)
    world.hear(report("lost", 1), *others)
    world.hear(report("lost", 1), after=lasted)
    world.hear(*others, after=3)
    assert not world.stopped
    world.hear(*others, after=1)
    assert ("went silent after loading" in world.stopped) == stops
    world.resume()
    assert not world.stopped


def test_a_ring_that_keeps_a_fix_which_the_first_has_lost_is_said_to_wait():
    world = World(soak_minutes=0)
    world.release(1, "production")
    world.release(2)
    emptied = world.rings.current["canary", TOY].model_copy(update={"cves": ()})
    world.rings.current["canary", TOY] = emptied
    assert "that takes `livesmith promote`" in world.assessed().waiting[0]
