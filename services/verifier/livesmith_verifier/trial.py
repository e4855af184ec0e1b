"""A module's life in the guest: load, take effect, unload. Each claim rests on what was read."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.evidence import CheckRun, CheckVerdict, Finding, Module
from livesmith_contracts.inputs import TargetPin
from livesmith_kernel import elf
from livesmith_kernel.target import VMLINUX
from livesmith_runtime.errors import Fault
from livesmith_runtime.text import one_line
from livesmith_verifier import functional
from livesmith_verifier.vm import Guest, GuestLost

_MODULE_PATH = "/tmp/livepatch.ko"
_MARK = "livesmith: the livepatch is loaded next"
_TROUBLE = re.compile(
    r"WARNING:|BUG:|kernel BUG at|Oops|Kernel panic|general protection fault|Call Trace:|UBSAN:"
    r"|detected stall|self-detected stall|blocked for more than|refcount_t:"
)


class Refuted(Exception):
    def __init__(self, code: ReasonCode, summary: str) -> None:
        self.finding = Finding(code=code, summary=summary)


@dataclass
class Observations:
    level: int = 1
    uname_r: str | None = None
    build_id: str | None = None
    preloaded: tuple[str, ...] = ()
    load_status: int | None = None
    enabled: bool = False
    transition_finished: bool = False
    objects_patched: dict[str, bool] = field(default_factory=dict)
    checks: dict[str, CheckRun] = field(default_factory=dict)
    unload_status: int | None = None
    dmesg: str = ""
    problems: tuple[str, ...] = ()

    @property
    def check_verdict(self) -> CheckVerdict:
        return functional.verdict(*map(self.checks.get, ("before", "patched", "after")))


def problems_in(kernel_log: str) -> tuple[str, ...]:
    """Signs of trouble from the moment that the livepatch was loaded."""
    lines = kernel_log.split(_MARK, 1)[-1].splitlines()
    return tuple(one_line(line) for line in lines if _TROUBLE.search(line))[:20]


class Trial:
    def __init__(self, guest: Guest, module: Module, check: functional.Check | None) -> None:
        self._guest = guest
        self._module = module
        self._check = check
        self._sysfs = f"/sys/kernel/livepatch/{module.name}"
        self._livepatch_tried = False
        self.seen = Observations()

    async def run(self, pin: TargetPin, binary: bytes, needed: Sequence[str]) -> Finding | None:
        """None means that the module passed. Raises Fault where the VM is to blame."""
        try:
            finding = await self._steps(pin, binary, needed)
            self.seen.dmesg = (await self._guest.run("dmesg", quiet=True)).text + "\n"
        except GuestLost as lost:
            return await self._lost(lost)
        self.seen.problems = problems_in(self.seen.dmesg) if self._livepatch_tried else ()
        if finding is None and self.seen.problems:
            summary = f"The kernel complained under the livepatch: {self.seen.problems[0]}"
            return Finding(code=ReasonCode.KERNEL_WARNING, summary=summary)
        if finding is None and self.seen.check_verdict is CheckVerdict.PASSED:
            self.seen.level = 4
        return finding

    async def _steps(self, pin: TargetPin, binary: bytes, needed: Sequence[str]) -> Finding | None:
        await self._identify(pin)
        await self._transfer(binary)
        try:
            await self._preload(needed)
            await self._run_check("before")
            await self._load()
            await self._confirm_in_effect()
            await self._run_check("patched")
            await self._unload()
            await self._run_check("after")
            self._judge_check()
        except Refuted as refuted:
            return refuted.finding
        return None

    async def _lost(self, lost: GuestLost) -> Finding:
        await asyncio.sleep(0.5)  # for a panic's last lines
        self.seen.dmesg = self._guest.console
        self.seen.problems = problems_in(self.seen.dmesg)
        if self._livepatch_tried and self.seen.problems:
            summary = f"The kernel crashed or hung under the livepatch: {self.seen.problems[0]}"
            return Finding(code=ReasonCode.KERNEL_CRASH, summary=summary)
        raise self._fault(ReasonCode.VM_UNAVAILABLE, f"The VM was lost: {lost}.")

    def _fault(self, code: ReasonCode, message: str) -> Fault:
        log = "\n".join([*self._guest.transcript, "", self._guest.console])
        hint = "Read the log of the fault, and run `livesmith doctor` on the verifier."
        return Fault(code, message, hint=hint, retryable=code is ReasonCode.VM_UNAVAILABLE, log=log)

    async def _identify(self, pin: TargetPin) -> None:
        self.seen.uname_r = one_line((await self._guest.run("uname", "-r")).text)
        notes = await self._guest.run("cat", "/sys/kernel/notes", quiet=True)
        self.seen.build_id = elf.build_id_in_notes(notes.output)
        if (self.seen.uname_r, self.seen.build_id) != (pin.release, pin.build_id):
            raise self._fault(
                ReasonCode.KERNEL_MISMATCH,
                f"The VM runs {self.seen.uname_r} with build id {self.seen.build_id}, and the "
                f"target is {pin.release} with {pin.build_id}.",
            )

    async def _transfer(self, binary: bytes) -> None:
        await self._guest.put(_MODULE_PATH, binary)
        arrived = await self._guest.run("sha256sum", _MODULE_PATH)
        if not arrived.text.startswith(self._module.blob.sha256):
            raise self._fault(ReasonCode.VM_UNAVAILABLE, "The module was damaged on its way in.")
        if self._check:
            await self._guest.put(functional.GUEST_PATH, self._check.program)

    async def _preload(self, files: Sequence[str]) -> None:
        """A livepatch loads happily without the modules that it patches, and tests nothing."""
        if not files:
            return
        # An optional dependency may lack its hardware, so only the result is judged.
        await self._guest.run("sh", "-c", 'for file; do insmod "$file"; done', "sh", *files)
        loaded = await self._guest.run("cut", "-d", " ", "-f", "1", "/proc/modules")
        self.seen.preloaded = tuple(sorted(loaded.text.split()))
        if absent := set(self._module.objects) - {VMLINUX, *self.seen.preloaded}:
            raise Refuted(
                ReasonCode.OBJECT_NOT_LOADABLE,
                f"The livepatch is for {', '.join(sorted(absent))}, which would not load in the "
                "VM, so it could not be tested.",
            )

    async def _run_check(self, moment: str) -> None:
        if self._check:
            limit = str(max(int(self._guest.seconds / 2), 1))
            answer = await self._guest.run("timeout", "-s", "KILL", limit, *self._check.command)
            output = one_line(answer.text, 1000)
            self.seen.checks[moment] = CheckRun(return_code=answer.status, output=output)

    async def _load(self) -> None:
        # At the level of an error, so that the mark is on the console too.
        await self._guest.run("sh", "-c", 'echo "<3>$0" >/dev/kmsg', _MARK)
        self._livepatch_tried = True
        answer = await self._guest.run("insmod", _MODULE_PATH)
        self.seen.load_status = answer.status
        if answer.status != 0:
            raise Refuted(ReasonCode.LOAD_FAILED, f"The kernel refused it: {one_line(answer.text)}")
        if not await self._eventually('[ "$(cat "$0/transition")" = 0 ]'):
            raise Refuted(ReasonCode.TRANSITION_STALLED, "The transition to the livepatch stalled.")
        self.seen.transition_finished = True

    async def _confirm_in_effect(self) -> None:
        guest, seen = self._guest, self.seen
        seen.enabled = (await guest.run("cat", f"{self._sysfs}/enabled")).text == "1"
        # ftrace marks with I the functions whose calls it may redirect.
        traced = await guest.run("cat", "/sys/kernel/tracing/enabled_functions")
        redirected = {
            (module or VMLINUX, name)
            for name, module in re.findall(
                r"^(\S+)(?: \[(\w+)\])? \(\d+\) R? +I\b", traced.text, re.M
            )
        }
        for name in self._module.objects:
            patched = await guest.run("cat", f"{self._sysfs}/{name}/patched")
            own = {(f.object, f.name) for f in self._module.functions if f.object == name}
            seen.objects_patched[name] = patched.text == "1" and own <= redirected
        unpatched = [name for name, patched in seen.objects_patched.items() if not patched]
        if unpatched or not seen.enabled or not seen.objects_patched:
            raise Refuted(
                ReasonCode.OBJECT_NOT_PATCHED,
                f"It loaded, but is not in effect in {', '.join(unpatched) or 'anything'}.",
            )
        seen.level = 2

    async def _unload(self) -> None:
        await self._guest.run("sh", "-c", 'echo 0 >"$0/enabled"', self._sysfs)
        if not await self._eventually('[ ! -e "$0" ]'):
            raise Refuted(ReasonCode.TRANSITION_STALLED, "The livepatch could not be disabled.")
        # The kernel lets go of the module a moment after its sysfs folder is gone.
        name = self._module.name
        await self._eventually(f'[ "$(cat /sys/module/{name}/refcnt)" = 0 ]', seconds=5)
        answer = await self._guest.run("rmmod", name)
        self.seen.unload_status = answer.status
        if answer.status != 0 or (await self._guest.run("ls", f"/sys/module/{name}")).status == 0:
            raise Refuted(ReasonCode.UNLOAD_FAILED, f"It did not unload: {one_line(answer.text)}")
        self.seen.level = 3

    async def _eventually(self, condition: str, seconds: int | None = None) -> bool:
        limit = str(seconds or max(int(self._guest.seconds / 2), 1))
        loop = f"until {condition}; do sleep 0.05; done"
        return (await self._guest.run("timeout", limit, "sh", "-c", loop, self._sysfs)).status == 0

    def _judge_check(self) -> None:
        statuses = ", ".join(f"{run.return_code} {when}" for when, run in self.seen.checks.items())
        if self.seen.check_verdict is CheckVerdict.FAILED:
            raise Refuted(
                ReasonCode.FUNCTIONAL_CHECK_FAILED,
                f"The functional check sees the old behaviour under the livepatch ({statuses}).",
            )
        if self.seen.check_verdict is CheckVerdict.INCONCLUSIVE:
            raise Refuted(
                ReasonCode.FUNCTIONAL_CHECK_INCONCLUSIVE,
                f"The functional check exited with {statuses}, where 1, 0, 1 was expected.",
            )
