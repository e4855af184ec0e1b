"""Watches, in the guest's memory, the constant tables that a livepatch's callbacks write to."""

import re

from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.evidence import Module
from livesmith_verifier.guest import Guest
from livesmith_verifier.observations import Observations, Refuted


class Tables:
    def __init__(self, guest: Guest, module: Module, seen: Observations) -> None:
        self._guest, self._module, self._seen = guest, module, seen
        self._before: dict[str, str] = {}

    async def note(self) -> None:
        self._before = await self._read()
        names = (table.name for table in self._module.switched)
        self._seen.tables_unread = tuple(name for name in names if name not in self._before)

    async def confirm_switched(self) -> None:
        now = await self._read()
        if same := [name for name, content in self._before.items() if now.get(name) == content]:
            raise Refuted(
                ReasonCode.OBJECT_NOT_PATCHED,
                f"{self._module.name} loaded, but {', '.join(same)} holds what it held before.",
            )
        self._seen.tables_switched = tuple(self._before)

    async def confirm_restored(self) -> None:
        now = await self._read()
        if other := [name for name, content in self._before.items() if now.get(name) != content]:
            raise Refuted(
                ReasonCode.UNLOAD_FAILED,
                f"{self._module.name} is disabled, and has not restored {', '.join(other)}.",
            )

    async def _read(self) -> dict[str, str]:
        found = {}
        for table in self._module.switched:
            answer = await self._guest.step("peek", table.object, table.name, str(table.size))
            if answer.status == 0 and re.fullmatch(r"[0-9a-f]+", answer.text.strip()):
                found[table.name] = answer.text.strip()
        return found
