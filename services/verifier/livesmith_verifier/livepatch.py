"""One livepatch module in the guest: load it, see that it is in effect, watch it, unload it."""

import re
from collections import Counter
from functools import cached_property
from typing import NoReturn

from livesmith_contracts.base import digest
from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.evidence import Module
from livesmith_contracts.exercise import Span
from livesmith_kernel.binary.elf import ObjectFile
from livesmith_kernel.binary.kpatch_tables import callback_objects
from livesmith_kernel.module_signature import without_signature
from livesmith_kernel.target import Target
from livesmith_runtime.settings import Settings
from livesmith_verifier import functions, signatures, transition
from livesmith_verifier.executed import Executed
from livesmith_verifier.functions import Function, Name
from livesmith_verifier.guest import Answer, Guest
from livesmith_verifier.observations import ModuleSeen, Observations, Refuted

# The kernel waits for RCU for each function in turn, and searches all its symbols for each
# relocation to one that is not exported: about 0.2 s under emulation.
_SECONDS_A_FUNCTION = 4
_SECONDS_A_RELOCATION = 0.5
_STEPS_OF_CALLBACKS = 4  # each may wait for a few grace periods


class Livepatch:
    def __init__(
        self,
        guest: Guest,
        target: Target,
        seen: Observations,
        module: Module,
        binary: bytes,
        settings: Settings,
    ) -> None:
        self._settings = settings
        self._guest = guest
        self._target = target
        self._seen = seen
        self._binary = binary
        self._aliases: dict[Name, set[str]] = {}
        self._file = f"{module.blob.sha256[:12]}.ko"
        self._foreign_hooks: Counter[Name] = Counter()
        self.module = module
        self.name = module.name
        self.state = ModuleSeen()

    @cached_property
    def functions(self) -> list[Function]:
        """Those of the binary's own table, and any more that its record claims."""
        found = functions.replaced_by(self._binary)
        known = {(function.object, function.name) for function in found}
        claimed = [each for each in self.module.functions if (each.object, each.name) not in known]
        return found + [Function(each.object, each.name, 1) for each in claimed]

    @cached_property
    def _seconds(self) -> float:
        sections = ObjectFile(self._binary).sections
        late = sum(s.size // 24 for s in sections if s.name.startswith(".klp.rela."))
        steps = len(self.functions) + _STEPS_OF_CALLBACKS * len(self.module.with_callbacks)
        more = _SECONDS_A_FUNCTION * steps + _SECONDS_A_RELOCATION * late
        return float(self._guest.seconds + more)

    async def upload(self) -> None:
        if digest(self._binary) != self.module.blob.sha256:
            raise self._guest.fault(f"{self._file} is not the module that was built.")
        await self._guest.put(self._file, self._binary)

    def beside(self, hooks: Counter[Name]) -> None:
        """These functions were redirected before any livepatch was loaded."""
        self._foreign_hooks = hooks

    async def load(self, *checks: str) -> Answer:
        """`checks` are run in a loop until the transition has ended."""
        self.state.transition_finished = False
        step = "upgrade" if checks else "enable_patch"
        answer = await transition.under_load(
            self._guest, self._seen, self._seconds, step, self.name, self._file, *checks
        )
        self.state.load_status = answer.status
        if answer.status != 0:
            words = transition.own_words(answer)
            if not await signatures.refused_for_its_key(self._guest, words):
                self._refused(words)
            await self._upload_signed_copy()
            return await self.load(*checks)
        self.state.transition_finished = True
        return answer

    async def _upload_signed_copy(self) -> None:
        """The copy is stored nowhere else: nothing has shown yet that the module is sound."""
        only = "The VM's kernel loads only modules that are signed with a key that it trusts"
        signer = signatures.vm_signer(self._target, self._settings)
        if signer is None:
            raise self._guest.fault(f"{only}, and the verifier has none.", hint=signatures.HINT)
        if self.state.signature == "refused":
            raise self._guest.fault(f"{only}, and {signer.subject} is none.", hint=signatures.HINT)
        self.state.signature = "refused"
        self._guest.transcript.append(f"{only}, so it gets a copy that {signer.subject} signed.")
        self._file = f"signed-{self._file}"
        copy = signer.sign(without_signature(self._binary), self._target)
        await self._guest.put(self._file, copy)

    def _refused(self, words: str) -> NoReturn:
        blocked = [f.label for f in self.functions if self._foreign_hooks[f.object, f.name]]
        if blocked:
            raise self._guest.fault(
                f"A kprobe or tracer in the VM already redirects {', '.join(blocked)}, so the "
                f"kernel refused the livepatch: {words}",
                hint="Remove it: tracefs's enabled_functions marks such functions with I.",
            )
        raise Refuted(ReasonCode.LOAD_FAILED, f"The kernel refused {self.name}: {words}")

    async def confirm_in_effect(self) -> None:
        report = (await self._guest.step("effect", self.name)).text
        flags = dict(re.findall(r"^(\S+)=(\d)$", report, re.MULTILINE))
        if self.state.signature != "refused":
            self.state.signature = signatures.of_loaded(self._binary, self._target, report)
        listed = set(re.findall(r"^function (\S+)$", report, re.MULTILINE))
        hooks = functions.redirected(report) - self._foreign_hooks
        if missing := functions.not_redirected(self.functions, listed, hooks, self._aliases):
            self._aliases = await functions.aliases_of(self._target, self.functions)
            missing = functions.not_redirected(self.functions, listed, hooks, self._aliases)
        missing += [f for f in self.functions if flags.get(f"{f.object}/patched") != "1"]
        self.state.enabled = (flags.get("enabled"), flags.get("transition")) == ("1", "0")
        # The kernel marks an object as patched only once its pre_patch callback has succeeded.
        objects = {*(f.object for f in self.functions), *callback_objects(self._binary)}
        idle = sorted(name for name in objects if flags.get(f"{name}/patched") != "1")
        self.state.objects_patched = {
            name: name not in idle and all(name != other.object for other in missing)
            for name in sorted(objects)
        }
        if missing or idle or not self.state.enabled or not objects:
            where = ", ".join(dict.fromkeys([f.label for f in missing] or idle)) or "anything"
            raise Refuted(
                ReasonCode.OBJECT_NOT_PATCHED,
                f"{self.name} loaded, but is not in effect in {where}.",
            )

    async def watch(self, executed: Executed) -> None:
        """Start counting the calls of the new functions, and the passes through changed lines."""
        places = [f"{new.section} {new.offset} {new.symbol}" for new in self.functions]
        places += [f"{span.section} {span.start}" for span in executed.probes(len(places))]
        if not places:
            return
        lines = "".join(f"{functions.event_name(at)} {place}\n" for at, place in enumerate(places))
        # In a file, as a bundle's list may be longer than an SSH server lets a command be.
        await self._guest.put("watched", lines.encode())
        await self._guest.step("watch", self.name, seconds=self._seconds)

    def ran_between(self, before: str, after: str) -> tuple[str, ...]:
        """From two readings of the counters."""
        old, new = functions.calls(before), self._calls(after)
        return tuple(self.functions[i].label for i in sorted(new) if new[i] > old.get(i, 0))

    def _calls(self, profile: str) -> dict[int, int]:
        return {
            at: hits for at, hits in functions.calls(profile).items() if at < len(self.functions)
        }

    async def stop_watching(self, executed: Executed) -> None:
        counts = self._calls((await self._guest.step("unwatch", seconds=self._seconds)).text)
        for index, new in enumerate(self.functions):  # QEMU's log also has the transition
            if executed.first_ran(Span(section=new.section, start=new.offset, end=new.offset + 1)):
                counts[index] = 1
        labels = [function.label for function in self.functions]
        self._seen.ran = {labels[index]: counts[index] > 0 for index in sorted(counts)}
        self._seen.unwatched = tuple(label for label in labels if label not in self._seen.ran)

    async def disable(self) -> None:
        answer = await transition.under_load(
            self._guest, self._seen, self._seconds, "disable_patch", self.name
        )
        if answer.status != 0:
            raise Refuted(
                ReasonCode.UNLOAD_FAILED,
                f"{self.name} could not be disabled: {transition.own_words(answer)}",
            )

    async def remove(self) -> None:
        answer = await self._guest.step("remove", self.name)
        self.state.unload_status = answer.status
        if answer.status != 0:
            raise Refuted(ReasonCode.UNLOAD_FAILED, f"{self.name} did not unload: {answer.text}")

    async def confirm_pinned(self) -> None:
        answer = await self._guest.step("remove", self.name)
        self.state.unload_status = answer.status
        if answer.status == 0:
            raise Refuted(
                ReasonCode.UNLOAD_FAILED,
                f"{self.name} must stay in memory, and the kernel let it be removed.",
            )
