"""`livesmith bundle`"""

from pathlib import Path
from typing import Annotated

import typer

from livesmith import console
from livesmith.commands import options
from livesmith.commands.run import conclude
from livesmith.foreground_run import require_host, run_to_end
from livesmith.session import DEFAULT_WORKDIR, Session, execute, open_session
from livesmith_builder import signing
from livesmith_cases.bundles import bundling
from livesmith_cases.runs import Run
from livesmith_contracts import layout
from livesmith_contracts.codes import Priority, Status
from livesmith_contracts.report import Summary
from livesmith_kernel.patch import parse, to_text
from livesmith_kernel.target import Targets
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import Settings, load_settings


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
) -> None:
    """Make one cumulative module and its packages from successes, and verify it as an upgrade."""
    given = {"signing_key": sign_key, "signing_certificate": sign_cert}
    settings = load_settings(nats_url).model_copy(update={k: v for k, v in given.items() if v})
    order = bundling.BundleOrder(
        wanted, kernel_version, line, add, drop or (), _signer(settings), priority, allow_unsigned
    )
    conclude(*execute(_make(settings, order, workdir or DEFAULT_WORKDIR)), as_json=as_json)


def _signer(settings: Settings) -> str | None:
    """In a cluster the builders have the key, and the certificate only says which it must be."""
    if signer := signing.read_signer(settings):
        return signing.fingerprint(signer.certificate)
    if settings.signing_certificate is None:
        return None
    if settings.nats_url is None:
        raise InputError("There is a certificate, and no key.", hint="Give it with --sign-key.")
    return signing.fingerprint(signing.read_certificate(settings.signing_certificate))


async def _make(
    settings: Settings, order: bundling.BundleOrder, workdir: Path
) -> tuple[Summary, Path]:
    async with open_session(settings, workdir) as session:
        planned = await bundling.plan(session, order)
        if session.embedded:
            require_host(settings)
            if planned.target not in Targets(settings.cache).pins():
                raise InputError(
                    f"The build of {planned.target.release} that these fixes are for is not here.",
                    hint="Check LIVESMITH_CACHE, or make it again with `livesmith target prepare`.",
                )
        workdir.mkdir(parents=True, exist_ok=True)
        run = await bundling.request(session, planned, order.priority)
        summary, folder = await run_to_end(session, run, workdir)
        if summary.counts[Status.SUCCESS]:
            manifest = folder / planned.bundle.name / layout.BUNDLE_MANIFEST
            console.say(f"The module, its packages and their manifest are in {manifest.parent}")
        else:
            await _name_the_fixes_at_fault(session, run)
        return summary, folder


async def _name_the_fixes_at_fault(session: Session, run: Run) -> None:
    """Fixes that merge line by line may still not compile, or not pass the audit, together."""
    case = run.members[0].history.case
    failure = case.outcome.failure if case and case.outcome else None
    if not (case and case.inputs.bundle and failure and failure.location.file):
        return
    stem = Path(failure.location.file).stem
    names = []
    for fix in case.inputs.bundle.fixes:
        files = parse(to_text(await session.bus.blobs.get(fix.patch)))
        names += [fix.cve_id] * any(Path(file.path).stem == stem for file in files)
    if names:
        where = failure.location.file
        console.say(f"Each passed alone. Those that change {where}: {', '.join(names)}.", "yellow")
