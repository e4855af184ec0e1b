"""`livesmith token`"""

from pathlib import Path
from typing import Annotated

import typer

from livesmith import console
from livesmith.commands import options
from livesmith_contracts.api import Role
from livesmith_contracts.base import digest
from livesmith_reporter.api import owner_token, tokens
from livesmith_reporter.api.settings import ApiSettings
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import load_settings

app = typer.Typer(no_args_is_help=True, help="Make, list and remove the API's tokens.")
Name = Annotated[str, typer.Argument(metavar="NAME", help="As the log will name its holder.")]


def _read() -> tuple[Path, list[tokens.Entry]]:
    path = tokens.tokens_file(ApiSettings.load(), load_settings().home)
    return path, tokens.read_entries(path) if path.exists() else []


@app.command()
def add(
    name: Name,
    role: Annotated[Role, typer.Option(help=Role.__doc__)],
    ring: Annotated[
        str | None, typer.Option(metavar="NAME", help="With the role host: its hosts' ring.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Print a new token, once. Only its digest is kept."""
    path, entries = _read()
    if any(entry.name == name for entry in entries):
        raise InputError(
            f"There is a token {name} already.", hint=f"`livesmith token remove {name}` first."
        )
    token, entry = tokens.mint(name, role, ring)
    tokens.write_entries(path, [*entries, entry])
    console.say(f"Its digest is in {path}. The token cannot be shown again.")
    if as_json:
        console.print_json(
            {"name": name, "role": role, "ring": ring, "token": token, "entry": str(entry)}
        )
    else:
        print(token)


@app.command()
def remove(name: Name) -> None:
    """A server that reads this file refuses the token from now on."""
    path, entries = _read()
    kept = [entry for entry in entries if entry.name != name]
    if kept == entries:
        raise InputError(f"There is no token {name}.", hint="`livesmith token list` has them.")
    tokens.write_entries(path, kept)
    own = owner_token.OwnerToken(load_settings().home)
    removed = [entry.sha256 for entry in entries if entry not in kept]
    if (token := own.read()) and digest(token.encode()) in removed:
        own.forget()


@app.command()
def show() -> None:
    """Print the token that `livesmith serve` made for you on its first start."""
    if (token := owner_token.OwnerToken(load_settings().home).read()) is None:
        raise InputError(
            "This home has no owner's token. `livesmith serve` makes one only if it has no others.",
            hint="Make a token with `livesmith token add NAME --role approve`.",
        )
    print(token)


@app.command("list")
def list_tokens(as_json: options.Json = False) -> None:
    """The names, roles and rings in the tokens file."""
    entries = _read()[1]
    if as_json:
        console.print_json([{"name": it.name, "role": it.role, "ring": it.ring} for it in entries])
    else:
        rows = ((it.name, it.role, it.ring or "") for it in entries)
        console.print_table(("Name", "Role", "Ring"), rows)
