"""What the builder asks of the tool that compiles a patch's objects and makes a module of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from livesmith_builder.workspace import Workspace
from livesmith_contracts.evidence import Finding
from livesmith_kernel.target import Unit


@dataclass(frozen=True)
class ToolRun:
    return_code: int
    module: bytes | None
    # It compared every object, and found nothing to take from any.
    nothing_extracted: bool


class LivepatchTool(Protocol):
    NAME: str
    VERSION: str

    async def run(
        self, space: Workspace, units: Sequence[Unit], patch: bytes, name: str
    ) -> ToolRun:
        """Leaves each unit's object, with gcc's dumps, in the pristine tree and the patched one."""

    def extract_of(self, space: Workspace, unit: Unit) -> Path:
        """An object with what was taken from a unit. It does not exist if that was nothing."""

    def confirm_complete(self, space: Workspace, units: Sequence[Unit]) -> None:
        """After a run that did not fail. Raises Fault if a unit was left out or built wrongly."""

    def defect_in(self, module: bytes) -> Finding | None:
        """A fault that this tool is known to leave in a module."""
