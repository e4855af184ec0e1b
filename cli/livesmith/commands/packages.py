"""`livesmith packages`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

import livesmith_packages
from livesmith import console
from livesmith.commands import options
from livesmith.session import execute


def packages(
    to: Annotated[Path, typer.Option(metavar="DIR", help="Where the packages go.")],
    only: Annotated[
        Literal["deb", "rpm"] | None, typer.Option("--format", help="Write only this format.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Write livesmith-host and the meta-package as .deb and .rpm, for a repository of your own."""
    formats = [only] if only else ["deb", "rpm"]
    files = [str(file) for file in execute(livesmith_packages.host_packages(to, formats))]
    if as_json:
        console.print_json({"packages": files})
    else:
        print(*files, sep="\n")
