"""`livesmith hosts` and `livesmith forget`"""

from collections.abc import Mapping
from typing import Annotated, Any, get_args

import typer

from livesmith import console
from livesmith.call import call
from livesmith.commands import options
from livesmith_contracts.fleet import COVERED, Coverage, HostList, HostRow, StateFilter
from livesmith_reporter.fleet.listing import forget_hosts, list_hosts
from livesmith_runtime.text import one_line


def _only(metavar: str, about: str) -> Any:
    return typer.Option(metavar=metavar, help=f"Only the hosts {about}.")


def hosts(
    cve: Annotated[
        str | None,
        typer.Option(
            metavar="ID", help="Say which hosts are protected against it. Exit 1 if any may not be."
        ),
    ] = None,
    coverage: Annotated[Coverage | None, typer.Option(help="With --cve, only these.")] = None,
    kernel_version: Annotated[str | None, _only("REL", "that run this kernel")] = None,
    ring: Annotated[str | None, _only("NAME", "in this ring")] = None,
    bundle: Annotated[str | None, _only("NAME", "that have loaded this bundle")] = None,
    state: Annotated[
        str | None, _only("WORD", f"in this state: {', '.join(get_args(StateFilter))}")
    ] = None,
    name: Annotated[str | None, _only("TEXT", "with this in their name, or this id")] = None,
    needs_reboot: Annotated[
        bool, typer.Option("--needs-reboot", help="Only those with a CVE beyond livepatching.")
    ] = False,
    offset: Annotated[int, typer.Option(help="Leave out this many hosts.")] = 0,
    limit: Annotated[int, typer.Option(help="List this many. The counts are of them all.")] = 50,
    nats_url: options.NatsUrl = None,
    server: options.Server = None,
    as_json: options.Json = False,
) -> None:
    """Show hosts by kernel, ring and bundle, and which are protected against a CVE."""
    listed = call(
        list_hosts,
        server,
        nats_url,
        cve=cve,
        coverage=coverage,
        kernel_version=kernel_version,
        ring=ring,
        bundle=bundle,
        state=state,
        name=name,
        needs_reboot=needs_reboot,
        offset=offset,
        limit=limit,
    )
    if as_json:
        console.print_json(listed.model_dump(mode="json"))
    else:
        _show(listed)
    raise typer.Exit(any(n for each, n in listed.coverage.items() if each not in COVERED))


def tally(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{n:,} {word.replace('_', ' ')}" for word, n in counts.items() if n)


def _show(listed: HostList) -> None:
    if not listed.total:
        print("No such host has checked in. `livesmith enroll` prints the script that adds one.")
    else:
        about = f"{listed.cve} on " if listed.cve else ""
        hosts = f"{listed.total:,} host{'s' * (listed.total != 1)}"
        print(f"{about}{hosts}: {tally(listed.coverage or listed.states)}.\n")
        console.print_table(
            ("Kernel", "Ring", "Loaded", "The ring has", "Hosts"),
            (
                (
                    g.kernel,
                    g.ring,
                    g.bundle or "",
                    g.ring_bundle or "",
                    tally(g.coverage or g.states),
                )
                for g in listed.groups
            ),
        )
    if listed.hosts:
        print()
        headers = ("Host", "Id", "Ring", "Loaded", "Heard (UTC)", "State", "Detail")
        console.print_table(headers, map(_row, listed.hosts))
    notes = [
        f"On {need.kernel}, {need.hosts:,} must reboot into a fixed kernel, since no livepatch is "
        f"possible for {', '.join(need.cves)}"
        + (f" and {more:,} more." if (more := need.cve_count - len(need.cves)) else ".")
        for need in listed.reboots
    ]
    notes += listed.rollout
    if listed.groups_left_out:
        notes.append(f"{listed.groups_left_out:,} smaller groups are left out of the first table.")
    if listed.unreadable:
        notes.append(f"Hosts left out, since their last event cannot be read: {listed.unreadable}.")
    if listed.next_offset:
        notes.append(f"--offset {listed.next_offset} lists more hosts.")
    if notes:
        print("".join(f"\n{one_line(note, 2000)}" for note in notes))


def _row(host: HostRow) -> tuple[str, ...]:
    overridden = f"Overridden: {', '.join(host.cves_overridden)}." if host.cves_overridden else ""
    return (
        one_line(host.hostname, 40),
        host.host_id[:8],
        host.ring,
        host.loaded_bundle or "",
        f"{host.heard_at:%Y-%m-%d %H:%M}",
        (host.coverage or host.state).replace("_", " "),
        one_line(host.why or f"{overridden} {host.detail}".strip(), 300),
    )


def forget(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[HOST]...", help="A host's name, or 8 or more digits of its id."),
    ] = None,
    silent_days: Annotated[
        float | None, typer.Option(help="Instead, every host that has been silent for this long.")
    ] = None,
    reason: Annotated[str, typer.Option(metavar="WHY", help="For the log.")] = "It was retired.",
    nats_url: options.NatsUrl = None,
    server: options.Server = None,
    as_json: options.Json = False,
) -> None:
    """Take retired hosts off the list, or free a host's id for another token."""
    done = call(
        forget_hosts, server, nats_url, hosts=names or (), silent_days=silent_days, reason=reason
    )
    if as_json:
        console.print_json(done.model_dump(mode="json"))
        return
    for host_id, name in done.hosts.items():
        print(f"Forgot {one_line(name, 253)} ({host_id}).")
    if not done.hosts:
        print("No host has been silent for that long.")
