"""The `livesmith` command. Exit status: 0 done, 1 done but not all is well, 2 bad input.

`--version` and `--help` pay for whatever is imported at the top of this file.
"""

import gc
import importlib
import os
import sys
import types
import warnings
from typing import Annotated

import typer

from livesmith.commands.table import LazyCommands

app = typer.Typer(
    cls=LazyCommands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _version() -> str:
    from importlib import metadata

    return f"livesmith {metadata.version('livesmith')}"


def _print_version(asked: bool) -> None:
    if asked:
        print(_version())
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Turn Linux kernel CVE ids into livepatch modules that are verified in a VM."""


def _import_on_first_use(name: str) -> None:
    """importlib's LazyLoader will not do: in Python 3.11 an `import` statement sets it off."""

    class Unloaded(types.ModuleType):
        def __getattr__(self, attribute: str) -> object:
            if sys.modules.get(name) is self:
                del sys.modules[name]
            return getattr(importlib.import_module(name), attribute)

    placeholder = Unloaded(name)
    placeholder.__file__ = None  # `inspect` asks every module for this
    sys.modules.setdefault(name, placeholder)


def _explain(error: Exception) -> bool:
    """Print the error with its hint, if it is one that the operator can act on."""
    from livesmith import console
    from livesmith_contracts.events import NewerEvent, UnreadableEvent
    from livesmith_runtime.bus import BUS_ERRORS, unavailable
    from livesmith_runtime.errors import LivesmithError

    if isinstance(error, LivesmithError):
        console.error(str(error), error.hint)
    elif isinstance(error, NewerEvent):
        console.error(f"This run is from a later release: {error}.", "Upgrade livesmith.")
    elif isinstance(error, UnreadableEvent):
        console.error(f"The log is damaged: {error}.", "Restore the JetStream store from a backup.")
    elif isinstance(error, BUS_ERRORS):
        fault = unavailable(repr(error))
        console.error(str(fault), fault.hint)
    elif isinstance(error, OSError):
        console.error(str(error), "Check that the path exists, may be written, and has room.")
    else:
        return False
    return True


def main() -> None:
    if sys.argv[1:] == ["--version"]:  # to parse one flag, typer loads all of pydantic
        print(_version())
        return
    # asyncssh names DSA keys when it is imported, and we use none.
    warnings.filterwarnings("ignore", message="DSA is deprecated")
    # nats-py imports aiohttp, which takes longer than nats-py itself, only for ws:// URLs.
    _import_on_first_use("aiohttp")
    # We use no plugin, and pydantic would look for one in every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Importing, like folding a log, makes many objects and few cycles.
    gc.set_threshold(20_000)
    try:
        app(prog_name="livesmith")
    except Exception as error:
        if not _explain(error):
            raise
    finally:
        gc.freeze()  # or the interpreter searches every object for cycles as it exits
    sys.exit(2)
