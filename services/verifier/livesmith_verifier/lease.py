"""One case at a time in a VM that verifiers share. The lock and the cleaning are in lease.sh."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator

import asyncssh

from livesmith_runtime.errors import Fault
from livesmith_runtime.text import one_line
from livesmith_verifier import provision
from livesmith_verifier.guest import HOME, Guest

_CASES_TO_WAIT_FOR = 30
_BEATS_IN_A_TERM = 10


@contextlib.asynccontextmanager
async def held(guest: Guest) -> AsyncIterator[None]:
    term = max(int(guest.seconds / 2), 1)
    command = guest.command_line(provision.resource("lease.sh").decode(), HOME, str(term))
    try:
        holder = await guest.ssh.create_process(command, errors="replace")
        async with asyncio.timeout(_CASES_TO_WAIT_FOR * guest.seconds):
            guest.transcript.append("$ lease\n" + await holder.stdout.readuntil("held\n"))
    except asyncio.IncompleteReadError as ended:
        raise guest.fault(
            f"The test VM cannot be locked and cleaned: {one_line(str(ended.partial))}",
            hint="It needs flock. If a livepatch of an earlier case is stuck in it, reboot it.",
        ) from None
    except (asyncssh.Error, OSError) as error:
        raise guest.fault("The test VM did not come free.") from error

    async def beat() -> None:
        with contextlib.suppress(asyncssh.Error, OSError):
            while True:
                holder.stdin.write(".")
                await asyncio.sleep(term / _BEATS_IN_A_TERM)

    beating, fault = asyncio.create_task(beat()), None
    try:
        yield
    except Fault as raised:
        fault = raised
    finally:
        beating.cancel()
        last_words = await _release(guest, holder)
        guest.transcript.append(f"$ release\n{last_words}")
    if "expired" in last_words:  # which explains whatever else went wrong
        raise guest.fault("This verifier was silent for so long that it lost the test VM.")
    if fault:
        fault.log += f"\n$ release\n{last_words}"
        raise fault
    guest.left_behind = re.findall(r"^left: (.*)", last_words, re.MULTILINE)
    if "cleaned" not in last_words and not guest.left_behind:
        guest.left_behind = ["all that this case put there"]


async def _release(guest: Guest, holder: asyncssh.SSHClientProcess[str]) -> str:
    heard = ""
    with contextlib.suppress(asyncssh.Error, OSError):
        holder.stdin.write("x")
    with contextlib.suppress(asyncssh.Error, OSError):
        async with asyncio.timeout(1 if guest.lost else guest.seconds):
            while piece := await holder.stdout.read(2**12):
                heard += piece
    return heard
