"""`livesmith publish`, `promote`, `pause`, `resume` and `rings`"""

from typing import Annotated

import typer

from livesmith import console
from livesmith.call import call
from livesmith.commands import options
from livesmith.remote.settings import chosen_server
from livesmith_cases.withdrawal import Replacement
from livesmith_kernel.prepare import host
from livesmith_reporter.repositories import ring_actions
from livesmith_reporter.repositories.ring_status import Act, RingList, list_rings
from livesmith_reporter.repositories.settings import RepositorySettings
from livesmith_runtime.settings import load_settings
from livesmith_runtime.text import one_line

Ring = Annotated[str, typer.Argument(metavar="RING", help="`livesmith rings` lists them.")]
Kernel = Annotated[str | None, typer.Option(metavar="REL", help="Only for this kernel.")]
Why = Annotated[str, typer.Option(metavar="WHY", help="It goes into the log.")]
OptionalWhy = Annotated[str | None, typer.Option(metavar="WHY", help="It goes into the log.")]
Switch = Annotated[
    bool,
    typer.Option("--switch", help="Let the ring leave another line, or build of that kernel."),
]


def install_tools(server: str | None, nats_url: str | None) -> None:
    """Those that make the repositories, if this machine is the one to write them."""
    settings, given = load_settings(nats_url), RepositorySettings.load()
    writes = settings.nats_url is None or given.key_file(settings).exists()
    if writes and not chosen_server(server, nats_url):
        host.install_for_repositories(console.Bars(), given.repository_formats)


def publish(
    bundle: Annotated[
        str | None,
        typer.Argument(
            metavar="[BUNDLE]",
            help="Its name, or `latest` for each kernel's newest. Without one, no ring changes.",
        ),
    ] = None,
    kernel_version: Kernel = None,
    line: Annotated[str, typer.Option(metavar="NAME", help="The line of `latest`.")] = "main",
    ring: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the first.")] = None,
    reason: OptionalWhy = None,
    switch: Switch = False,
    nats_url: options.NatsUrl = None,
    server: options.Server = None,
    as_json: options.Json = False,
) -> None:
    """Give a bundle to a ring, and write the signed apt and dnf repositories."""
    install_tools(server, nats_url)
    fields = {"bundle": bundle, "kernel_version": kernel_version, "line": line, "ring": ring}
    fields |= {} if reason is None else {"reason": reason}
    conclude(call(ring_actions.publish, server, nats_url, switch=switch, **fields), as_json)


def promote(
    ring: Annotated[str, typer.Argument(metavar="RING", help="The ring that is to get them.")],
    bundle: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only if it is still this bundle.")
    ] = None,
    kernel_version: Kernel = None,
    reason: OptionalWhy = None,
    switch: Switch = False,
    nats_url: options.NatsUrl = None,
    server: options.Server = None,
    as_json: options.Json = False,
) -> None:
    """Give a ring the bundles that the ring before it has."""
    fields = {"ring": ring, "bundle": bundle, "kernel_version": kernel_version}
    fields |= {} if reason is None else {"reason": reason}
    conclude(call(ring_actions.promote, server, nats_url, switch=switch, **fields), as_json)


def pause(
    ring: Ring,
    reason: Why,
    nats_url: options.NatsUrl = None,
    server: options.Server = None,
    as_json: options.Json = False,
) -> None:
    """Stop a ring from taking and offering bundles."""
    done = call(ring_actions.pause, server, nats_url, ring=ring, reason=reason)
    said = "is paused. Its hosts keep what they have" if done.changed else "was paused already"
    conclude(done, as_json, f"{ring} {said}.")


def resume(
    ring: Ring,
    reason: Why,
    nats_url: options.NatsUrl = None,
    server: options.Server = None,
    as_json: options.Json = False,
) -> None:
    """Let a paused ring take and offer bundles again."""
    done = call(ring_actions.resume, server, nats_url, ring=ring, reason=reason)
    conclude(done, as_json, f"{ring} {'is resumed' if done.changed else 'was not paused'}.")


def rings(
    nats_url: options.NatsUrl = None, server: options.Server = None, as_json: options.Json = False
) -> None:
    """Show the bundles that each ring has, and what is paused or withdrawn."""
    listed = call(list_rings, server, nats_url)
    if as_json:
        console.print_json(listed.model_dump(mode="json"))
    else:
        show_rings(listed)


def show_rings(listed: RingList) -> None:
    rows = []
    for ring in listed.rings:
        rows += [
            (
                ring.name,
                each.kernel_version,
                each.bundle,
                str(len(each.cves)),
                each.held_back or "offered",
                by(each.released),
            )
            for each in ring.bundles
        ] or [(ring.name, "", "none", "", "", "")]
    console.print_table(("Ring", "Kernel", "Bundle", "CVEs", "State", "Released by"), rows)
    for ring in listed.rings:
        if ring.paused:
            print(f"{ring.name} was paused by {by(ring.paused)}")
        if any(each.held_back == "revoked" for each in ring.bundles):
            print(f"Hosts of {ring.name} may run a revoked bundle, until you withdraw its fix.")
    for fix in listed.withdrawn:
        print(f"{fix.cve_id} was withdrawn from {fix.kernel_version} by {by(fix.withdrawn)}")
    for replacement in listed.replacements:
        print(_waiting(replacement))


def by(act: Act) -> str:
    return one_line(f"{act.actor} on {act.time:%Y-%m-%d %H:%M} UTC: {act.reason}", 2200)


def _waiting(each: Replacement) -> str:
    state = {
        "due": "is due",
        "building": f"is being built, as {each.bundle} in run {each.run_id}",
        "failed": f"failed: {one_line(each.detail, 1000)} Hosts keep the bundle that they have. "
        "Mend the cause and withdraw again, or also withdraw the fixes that rest on this one",
    }[each.state]
    return f"The replacement in {each.ring} for {each.kernel_version} {state}."


def conclude(done: ring_actions.RingsChanged, as_json: bool, said: str = "") -> None:
    if as_json:
        console.print_json(done.model_dump(mode="json"))
    else:
        lines = [said] if said else []
        for each in done.released:
            has = "now has" if each.is_new else "had already, or is past,"
            lines.append(f"{each.ring} {has} {each.bundle} for {each.kernel_version}.")
        lines += map(_waiting, done.replacements)
        if found := done.repository:
            lines.append(
                f"The repositories are in {found.folder}, signed by {found.key_fingerprint}."
            )
        print(*(one_line(line, 4000) for line in lines), sep="\n")
    for problem in done.problems:
        console.error(problem.error, problem.hint)
    if done.problems or any(each.state == "failed" for each in done.replacements):
        raise typer.Exit(1)
