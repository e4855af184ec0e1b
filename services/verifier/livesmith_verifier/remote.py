"""An operator's existing test VM, over SSH."""

import asyncio
import contextlib
import errno
from collections.abc import AsyncIterator

import asyncssh

from livesmith_contracts.codes import ReasonCode
from livesmith_runtime.errors import Fault
from livesmith_runtime.settings import Settings, split_address
from livesmith_runtime.text import one_line
from livesmith_verifier import lease, login
from livesmith_verifier.guest import Guest
from livesmith_verifier.login import Login, misconfigured
from livesmith_verifier.time_limits import GuestTimeLimits

_HOST_KEY_HINT = (
    "Put the VM's host key, which you have checked, in the file that LIVESMITH_VM_KNOWN_HOSTS "
    "names. A port other than 22 is written as [host]:port."
)


def _known_hosts(settings: Settings) -> asyncssh.SSHKnownHosts:
    if settings.vm_known_hosts is None:
        raise misconfigured("There is no known_hosts file for the test VM.", _HOST_KEY_HINT)
    try:
        return asyncssh.import_known_hosts(settings.vm_known_hosts.expanduser().read_text())
    except (OSError, ValueError):
        raise misconfigured("The known_hosts file cannot be read.", _HOST_KEY_HINT) from None


class Remote:
    """A VM of which nothing can be seen but over SSH."""

    def __init__(self, address: str, settings: Settings) -> None:
        self._address = address
        self._seconds = settings.vm_seconds
        self._known_hosts = _known_hosts(settings)
        self._login = Login.of(settings)
        self._boot = ""
        self.accelerator: str | None = None
        self.time_limits = GuestTimeLimits()

    def console(self) -> str:
        return ""

    @contextlib.asynccontextmanager
    async def _connected(self) -> AsyncIterator[Guest]:
        try:
            ssh = await self._login.connect(*split_address(self._address), self._known_hosts)
        except asyncssh.HostKeyNotVerifiable:
            message = f"The host key of {self._address} is not one that known_hosts has for it."
            raise misconfigured(message, _HOST_KEY_HINT) from None
        except asyncssh.PermissionDenied:
            message = f"{self._address} does not let {self._login.user} in with the key."
            raise misconfigured(message, "Check LIVESMITH_VM_USER and LIVESMITH_VM_KEY.") from None
        except (asyncssh.Error, OSError) as error:
            raise Fault(
                ReasonCode.VM_UNAVAILABLE,
                f"{self._address} does not answer SSH: {one_line(str(error)) or 'timed out'}.",
                hint="Start the test VM, or reset it if an earlier case crashed it.",
                retryable=True,
            ) from error
        try:
            yield Guest(ssh, self, self._seconds, sudo=self._login.sudo)
        finally:
            ssh.abort()

    @contextlib.asynccontextmanager
    async def visit(self) -> AsyncIterator[Guest]:
        """Without the lease, so only for reading."""
        async with self._connected() as guest:
            self._boot = await login.admit(guest)
            yield guest

    async def excuse(self) -> str | None:
        """A VM that answers again without having restarted did not crash."""
        cut_off = False
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._seconds / 2):
                while True:
                    try:
                        async with self._connected() as guest:
                            same = await login.admit(guest) == self._boot
                        return "the connection broke or stalled while it ran on" if same else None
                    except Fault as fault:
                        cut_off = getattr(fault.__cause__, "errno", None) == errno.ENETUNREACH
                        await asyncio.sleep(1)
        return "this machine lost its network" if cut_off else None


@contextlib.asynccontextmanager
async def borrow(address: str, settings: Settings) -> AsyncIterator[Guest]:
    async with Remote(address, settings).visit() as guest, lease.held(guest):
        await login.refuse_other_livepatches(guest)
        yield guest
