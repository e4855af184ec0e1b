"""`livesmith bundle`"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from livesmith import console
from livesmith.commands import options
from livesmith.commands.run import conclude
from livesmith.foreground_run import run_to_end
from livesmith.remote import commands as through
from livesmith.remote.settings import chosen_server, refuse_options
from livesmith.session import DEFAULT_WORKDIR, execute, open_session
from livesmith.submit import require_writable
from livesmith_builder import signing
from livesmith_contracts import layout
from livesmith_contracts.codes import Priority, Status
from livesmith_contracts.report import Summary
from livesmith_kernel.module_signature import fingerprint
from livesmith_reporter.api.refusals import validated
from livesmith_reporter.bundle_requests import (
    BundleRequest,
    Suspects,
    SuspectsRequest,
    get_bundle_suspects,
    request_bundle,
)
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import Settings, load_settings

_CVE = re.compile(r"CVE-\d{4}-\d{4,}", re.IGNORECASE)


def bundle(
    wanted: Annotated[
        list[str],
        typer.Argument(
            metavar="CVE_OR_RUN...",
            help="CVE ids, for the newest success of each; runs, for all their successes; or "
            "both, for those CVEs from those runs.",
        ),
    ],
    kernel_version: Annotated[
        str | None, typer.Option(metavar="REL", help="Needed if the successes are on several.")
    ] = None,
    line: Annotated[
        str, typer.Option(metavar="NAME", help="The line of bundles that this one continues.")
    ] = "main",
    add: Annotated[
        bool, typer.Option("--add", help="Also keep every fix of the line's previous bundle.")
    ] = False,
    drop: Annotated[
        list[str] | None,
        typer.Option(metavar="CVE", help="Let an earlier fix go; may be repeated."),
    ] = None,
    sign_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Sign the module with this private key.")
    ] = None,
    sign_cert: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The key's X.509 certificate.")
    ] = None,
    allow_unsigned: Annotated[
        bool,
        typer.Option("--allow-unsigned", help="Go on without a key, though the line was signed."),
    ] = False,
    priority: Annotated[
        Priority, typer.Option(help="An urgent bundle's steps are taken first.")
    ] = Priority.NORMAL,
    workdir: options.Workdir = None,
    nats_url: options.NatsUrl = None,
    as_json: options.Json = False,
    server: options.Server = None,
) -> None:
    """Make one cumulative module and its packages from successes, and verify it as an upgrade."""
    given = {"signing_key": sign_key, "signing_certificate": sign_cert}
    settings = load_settings(nats_url).model_copy(update={k: v for k, v in given.items() if v})
    words = _split(wanted)
    runs = [word for word in words if not _CVE.fullmatch(word)]
    fields = {
        "cves": [word for word in words if word not in runs],
        "kernel_version": kernel_version,
        "line": line,
        "add": add,
        "drop": _split(drop or ()),
        "allow_unsigned": allow_unsigned,
        "priority": priority,
    }
    into = workdir or DEFAULT_WORKDIR
    if remote := chosen_server(server, nats_url):
        refuse_options(sign_key=sign_key)
        signer = _certified(settings)
        summary, folder, suspects = through.bundle(remote, runs, into, signer=signer, **fields)
    else:
        work = _make(settings, runs, into, signer=_signer(settings), **fields)
        summary, folder, suspects = execute(work)
    if summary.counts[Status.SUCCESS]:
        made = folder / summary.cases[0].folder / layout.BUNDLE_MANIFEST
        console.say(f"The module, its packages and their manifest are in {made.parent}")
    elif (
        suspects.cves
    ):  # fixes that merge line by line may not compile, or pass the audit, together
        names = ", ".join(suspects.cves)
        console.say(f"Each passed alone. Those that change {suspects.file}: {names}.", "yellow")
    conclude(summary, folder, as_json=as_json)


def _split(items: Sequence[str]) -> list[str]:
    return [word for item in items for word in item.split(",") if word]


def _signer(settings: Settings) -> str | None:
    """In a cluster the builders have the key, and the certificate only says which it must be."""
    if signer := signing.read_signer(settings):
        return fingerprint(signer.certificate)
    if settings.signing_certificate and settings.nats_url is None:
        raise InputError("There is a certificate, and no key.", hint="Give it with --sign-key.")
    return _certified(settings)


def _certified(settings: Settings) -> str | None:
    certificate = settings.signing_certificate
    return signing.fingerprint_in(certificate) if certificate else None


async def _make(
    settings: Settings, runs: Sequence[str], workdir: Path, **fields: object
) -> tuple[Summary, Path, Suspects]:
    async with open_session(settings, workdir) as session:
        task_ids = [(await session.find_run(name)).id for name in runs]
        asked = validated(BundleRequest, task_ids=task_ids, **fields)
        require_writable(workdir)
        run_id = (await request_bundle.perform(session, asked)).task_id
        summary, folder = await run_to_end(session, await session.find_run(run_id), workdir)
        suspects = await get_bundle_suspects.perform(session, SuspectsRequest(task_id=run_id))
        return summary, folder, suspects
