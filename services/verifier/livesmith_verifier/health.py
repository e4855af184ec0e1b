"""Watches the guest's kernel for complaints, from the moment that a livepatch comes near it."""

import asyncio

from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.evidence import Finding
from livesmith_runtime.text import one_line
from livesmith_verifier import kernel_log
from livesmith_verifier.guest import Guest, GuestLost
from livesmith_verifier.observations import Observations, Refuted
from livesmith_verifier.time_limits import host_too_busy

_BEGUN = "livesmith: the livepatch is loaded next\n"


class Health:
    def __init__(self, guest: Guest, seen: Observations) -> None:
        self._guest = guest
        self._seen = seen
        self._next: int | None = None
        self._taint = 0
        self._said_before = ("", "")

    async def read(self) -> tuple[str, ...]:
        """The problems in what the kernel has logged since the last reading."""
        answer = await self._guest.step("health", str(self._next or 0), quiet=True)
        taint, _, log = answer.text.partition("\n")
        if answer.status != 0 or not taint.isdigit():
            raise self._guest.fault(f"The VM's kernel log cannot be read: {one_line(answer.text)}")
        self._taint, records = int(taint), kernel_log.records(log)
        if records:
            if self._next is not None:
                self._seen.lines_lost += records[-1].sequence + 1 - self._next - len(records)
            self._next = records[-1].sequence + 1
        self._seen.dmesg += "".join(f"{record.line}\n" for record in records)
        return kernel_log.problems_in(record.line for record in records if record.from_kernel)

    def begin(self) -> None:
        """What was read until now is not the livepatch's doing."""
        self._seen.taint_before = self._seen.taint_after = self._taint
        self._seen.lines_lost = 0
        self._seen.dmesg += _BEGUN
        self._said_before = self._guest.last_words()

    @property
    def begun(self) -> bool:
        return self._seen.taint_before is not None

    def unresolved(self) -> list[str]:
        return kernel_log.unresolved_symbols(self._seen.dmesg.partition(_BEGUN)[2])

    async def judge(self) -> None:
        seen = self._seen
        seen.problems += await self.read()
        seen.taint_after = self._taint
        flags = kernel_log.foreign_taint(seen.taint_before or 0, self._taint)
        if seen.problems and "D" in flags:  # an oops, in a VM that does not panic on one
            raise Refuted(ReasonCode.KERNEL_CRASH, f"The kernel crashed: {seen.problems[0]}")
        if seen.problems:
            self._spare_if_starved()
            raise Refuted(
                ReasonCode.KERNEL_WARNING,
                f"The kernel complained under the livepatch: {seen.problems[0]}",
            )
        if flags:
            raise Refuted(
                ReasonCode.KERNEL_WARNING,
                f"The kernel got the taint {flags} under the livepatch, beyond a livepatch's own.",
            )

    async def post_mortem(self, lost: GuestLost) -> Finding:
        """The verdict on a guest that was lost. Raises Fault unless its kernel is to blame."""
        await asyncio.sleep(0.5)  # for a panic's last lines
        guest, seen = self._guest, self._seen
        excuse = await guest.machine.excuse()
        guest.lost, said = excuse is None, guest.last_words()
        seen.dmesg += f"livesmith: the VM was lost, and this is its console\n{''.join(said)}"
        news = "\n".join(map(str.removeprefix, said, self._said_before))
        seen.problems += kernel_log.problems_in(news.splitlines())
        if excuse and not seen.problems:
            raise guest.fault(f"The VM was lost, as {excuse}.")
        if not seen.problems:
            summary = f"The kernel hung or reset without a word on its console: {lost}."
            if seen.accelerator == "tcg":
                summary += " Rarely, QEMU's emulation hangs by itself: `livesmith retry` tells."
        else:
            self._spare_if_starved()
            summary = f"The kernel crashed or hung: {seen.problems[0]}"
        return Finding(code=ReasonCode.KERNEL_CRASH, summary=summary)

    def _spare_if_starved(self) -> None:
        if self._guest.machine.time_limits.starved and kernel_log.is_lateness(
            self._seen.problems[0]
        ):
            raise host_too_busy(self._seen.dmesg)
