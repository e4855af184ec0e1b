"""`livesmith vex`"""

from typing import Annotated

import typer

from livesmith import console
from livesmith.call import call
from livesmith.commands import options
from livesmith_cases.vex.livepatched import get_vex


def vex(
    host: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="What is in effect on this host, by its name or its id."),
    ] = None,
    bundle: Annotated[
        str | None, typer.Option(metavar="NAME", help="What this bundle has, as in bundle-main-3.")
    ] = None,
    kernel_version: Annotated[
        str | None,
        typer.Option(metavar="REL", help="The bundle's kernel, if several have one of that name."),
    ] = None,
    nats_url: options.NatsUrl = None,
    as_json: Annotated[bool, typer.Option("--json", help="OpenVEX is always JSON.")] = False,
    server: options.Server = None,
) -> None:
    """Print OpenVEX that tells a scanner which CVEs a host's or a bundle's livepatch fixes."""
    asked = {"host": host, "bundle": bundle, "kernel_version": kernel_version}
    found = call(get_vex, server, nats_url, **asked)
    print(found.model_dump_json(indent=2, ensure_ascii=True))
    fixed = sum(statement.status == "fixed" for statement in found.statements)
    if not found.statements:
        console.warn("No livepatch is in effect there, so the document is empty.")
    elif fixed < len(found.statements):
        console.warn(f"Only {fixed} of its {len(found.statements)} CVEs are stated as fixed.")
