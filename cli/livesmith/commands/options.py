"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
NatsUrl = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        help="Be only a client of this NATS server. LIVESMITH_NATS_URL does the same, and keeps "
        "a password out of the process list.",
    ),
]
RunName = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, its folder, or `latest`.")]
Workdir = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where run folders go. Default: the run's own, or `runs`."),
]
Fixes = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Fixes, as CVE-….patch or CVE-…/series.")
]
Records = Annotated[
    Path | None, typer.Option(metavar="DIR", help="CVE records: vulns.git, CVE JSON 5 or NVD.")
]
Checks = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Functional checks, as CVE-….c or CVE-….sh.")
]
