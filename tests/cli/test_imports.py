"""A command imports only what it needs, so that it starts at once."""

import subprocess
import sys

import pytest

from livesmith.commands.table import COMMANDS, load

PROBE = """
import sys
from livesmith.main import main
try:
    main()
except SystemExit as exit:
    assert not exit.code
print(*sys.modules, file=sys.stderr)
"""


def imported_by(*arguments, code=PROBE):
    ended = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return set(ended.stderr.split())


@pytest.mark.parametrize("name", COMMANDS)
def test_the_list_of_commands_gives_the_first_sentence_of_each_commands_help(name):
    assert load(name).get_short_help_str(1000) == COMMANDS[name][1]


@pytest.mark.parametrize("option", ["--version", "--help"])
def test_version_and_help_import_no_command(option):
    modules = imported_by(option)
    assert not modules & {"pydantic.main", "nats", "rich", "asyncio", "livesmith.console"}


def test_no_command_imports_a_large_library_before_it_uses_it():
    every = PROBE.replace(
        "print(",
        "from livesmith.commands import table\nlist(map(table.load, table.COMMANDS))\nprint(",
    )
    large = {"fastapi", "starlette", "uvicorn", "mcp", "jinja2", "asyncssh", "opentelemetry.sdk"}
    large |= {"qdrant_edge", "qdrant_client", "fastembed", "numpy", "dashscope", "aiohttp.client"}
    assert not imported_by("--help", code=every) & large


def test_status_imports_no_service_and_nothing_that_prepares_a_target():
    modules = imported_by("status", "--help")
    services = {f"livesmith_{name}" for name in ("resolver", "patcher", "builder", "advisor")}
    assert not modules & {*services, "httpx", "elftools", "yaml"}


def test_aiohttp_is_there_for_whoever_does_use_it():
    using = PROBE.replace(
        "print(", "import nats.aio.transport as t\nassert t.aiohttp.ClientSession\nprint("
    )
    assert "aiohttp.client" in imported_by("--help", code=using)
