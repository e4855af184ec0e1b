"""Describes the machine that a step ran on, for a report's `reproducibility`."""

import platform

from livesmith_runtime import process
from livesmith_runtime.text import one_line


def operating_system() -> str:
    try:
        name = platform.freedesktop_os_release().get("PRETTY_NAME", "Linux")
    except OSError:
        name = "Linux"
    return f"{name} {platform.machine()}"


async def tool_version(*argv: str) -> str:
    done = await process.run(argv, timeout=30, check=False)
    return one_line(done.text.strip().partition("\n")[0])
