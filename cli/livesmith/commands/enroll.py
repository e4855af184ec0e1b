"""`livesmith enroll`"""

import time
from pathlib import Path
from typing import Annotated

import typer

from livesmith import console
from livesmith.call import call
from livesmith.commands import options
from livesmith.commands.rings import install_tools
from livesmith.remote.settings import chosen_server
from livesmith_reporter.api import public_address
from livesmith_reporter.repositories import enrolment
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import load_settings
from livesmith_runtime.web_settings import ApiKey, WebSettings

_START_SECONDS = 120


class _GivenTokens(WebSettings):
    host_token: ApiKey = None
    download_token: ApiKey = None


def enroll(
    ring: Annotated[str, typer.Option(metavar="NAME", help="The host's ring.")],
    url: Annotated[
        str | None,
        typer.Option(
            "--url",
            metavar="URL",
            help="The server, as the host reaches it. Default: that of `serve --https`.",
        ),
    ] = None,
    ca_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The authority of its TLS certificate.")
    ] = None,
    mirror: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Where you serve the repositories' folder yourself."),
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Of the new tokens.")
    ] = None,
    nats_url: options.NatsUrl = None,
    server: options.Server = None,
    as_json: options.Json = False,
) -> None:
    """Print the script that puts a Debian or RPM host into a ring."""
    url = None if url is None else enrolment.checked_url(url, "--url")
    mirror = mirror and enrolment.checked_url(mirror, "--mirror", takes_tokens=False)
    authorities = enrolment.read_authorities(ca_file) if ca_file else ""
    given = _given_tokens()
    install_tools(server, nats_url)
    url = url or _address_of_server(ring, server, nats_url)
    made = call(enrolment.enroll, server, nats_url, ring=ring, name=name, make_tokens=not given)
    tokens = given or made.tokens
    assert tokens is not None
    script = enrolment.script(made, tokens, url, mirror, authorities)
    if made.token_name:
        console.say(
            f"The script holds new tokens. `livesmith token remove {made.token_name}` ends them."
        )
    if as_json:
        about = made.model_dump(include={"ring", "key_fingerprint", "token_name"})
        console.print_json(about | {"script": script})
    else:
        print(script, end="")


def _address_of_server(ring: str, server: str | None, nats_url: str | None) -> str:
    """Before any token is made. A server on this machine may only just have been started."""
    if chosen_server(server, nats_url):
        address = call(enrolment.enroll, server, nats_url, ring=ring, make_tokens=False).address
    else:
        home, deadline = load_settings(nats_url).home, time.monotonic() + _START_SECONDS
        with console.still("waiting for `livesmith serve --https NAME`, since there is no --url"):
            while not (address := public_address.read(home)) and time.monotonic() < deadline:
                time.sleep(0.2)
    if address is None:
        raise InputError(
            "It is not known where hosts reach the server.",
            hint="Start it with --https NAME, or give --url.",
        )
    return enrolment.checked_url(address.url, "The server's address")


def _given_tokens() -> enrolment.HostTokens | None:
    given = _GivenTokens.load()
    if given.host_token and given.download_token:
        host, download = given.host_token, given.download_token
        return enrolment.HostTokens(
            host=host.get_secret_value(), download=download.get_secret_value()
        )
    if given.host_token or given.download_token:
        raise InputError(
            "LIVESMITH_HOST_TOKEN and LIVESMITH_DOWNLOAD_TOKEN go together.",
            hint="Set both, or neither to have new tokens made.",
        )
    return None
