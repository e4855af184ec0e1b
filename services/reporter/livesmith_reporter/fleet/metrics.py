"""The fleet in Prometheus's text format. No series is of a single host."""

from collections import Counter

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from livesmith_reporter.fleet.listing import MAX_GROUPS, Census
from livesmith_reporter.fleet.state import Fleet

_PLACE = ("kernel", "ring", "bundle")


async def fleet_metrics(fleet: Fleet) -> bytes:
    census, registry = await Census.take(fleet), CollectorRegistry()

    def gauge(name: str, about: str, *labels: str) -> Gauge:
        return Gauge(f"livesmith_{name}", about, labels, registry=registry)

    hosts = gauge("hosts", "Hosts, by the bundle that they have loaded", *_PLACE, "state")
    behind = gauge("hosts_behind", "Hosts that have not loaded their ring's bundle", *_PLACE)
    reboot = gauge("hosts_needing_reboot", "Hosts with a CVE that no livepatch can fix", *_PLACE)
    for rank, group in enumerate(census.groups(fleet.hosts.values())):
        # Hosts choose these labels, so their number has a limit.
        place = (group.kernel, group.ring, group.bundle or "") if rank < MAX_GROUPS else ("*",) * 3
        for state, count in group.states.items():
            hosts.labels(*place, state).inc(count)
        behind.labels(*place).inc(group.hosts * (group.bundle != group.ring_bundle))
        reboot.labels(*place).inc(group.needs_reboot)
    paused = gauge("ring_paused", "1 while the ring is paused", "ring")
    overridden = gauge(
        "hosts_overridden", "Hosts on which a patched function is overridden", "ring"
    )
    counts = Counter(h.report.ring for h in fleet.hosts.values() if h.report.cves_overridden)
    for ring in fleet.rings.names:
        paused.labels(ring).set(ring in fleet.rings.paused)
        overridden.labels(ring).set(counts[ring])
    gauge("hosts_limit", "How many hosts there may be").set(fleet.limits.fleet_max_hosts)
    return generate_latest(registry)
