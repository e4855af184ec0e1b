"""The `livesmith` command. Exit status: 0 done, 1 done but not all is well, 2 bad input."""

import sys
import warnings
from typing import Annotated

import typer

from livesmith import console
from livesmith.commands import (
    assess,
    audit,
    bench,
    bundle,
    demo,
    doctor,
    evaluate,
    explain,
    knowledge,
    manage,
    memory,
    page,
    provision,
    recover,
    reinstate,
    review,
    revoke,
    run,
    serve,
    target,
    timeline,
    token,
)
from livesmith.repeats import RefusingRepeats
from livesmith_contracts.events import NewerEvent, UnreadableEvent
from livesmith_runtime.bus import BUS_ERRORS, unavailable
from livesmith_runtime.errors import LivesmithError
from livesmith_runtime.settings import VERSION

app = typer.Typer(
    cls=RefusingRepeats,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(run.run)
for command in (manage.status, manage.cancel, manage.retry, manage.replay, serve.serve):
    app.command()(command)
for assessment in assess.COMMANDS:
    app.command()(assessment)
app.command()(explain.explain)
app.command()(review.approve)
app.command()(review.reject)
app.command()(revoke.revoke)
app.command()(reinstate.reinstate)
app.command()(recover.recover)
app.command()(timeline.timeline)
app.command()(page.page)
app.command()(audit.export)
app.command()(audit.audit)
app.command()(memory.memory)
for look_up in knowledge.COMMANDS:
    app.command()(look_up)
app.command()(bundle.bundle)
app.command()(demo.demo)
app.command()(doctor.doctor)
app.command()(provision.provision)
app.command()(bench.bench)
app.command()(evaluate.eval)
app.add_typer(target.app, name="target")
app.add_typer(token.app, name="token")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"livesmith {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Turn Linux kernel CVE ids into livepatch modules that are verified in a VM."""


def main() -> None:
    # asyncssh names DSA keys when it is imported, and we use none.
    warnings.filterwarnings("ignore", message="DSA is deprecated")
    try:
        app(prog_name="livesmith")
    except LivesmithError as error:
        console.error(str(error), error.hint)
    except NewerEvent as error:
        console.error(f"This run is from a later release: {error}.", "Upgrade livesmith.")
    except UnreadableEvent as error:
        console.error(f"The log is damaged: {error}.", "Restore the JetStream store from a backup.")
    except BUS_ERRORS as error:
        fault = unavailable(repr(error))
        console.error(str(fault), fault.hint)
    except OSError as error:
        console.error(str(error), "Check that the path exists, may be written, and has room.")
    sys.exit(2)
