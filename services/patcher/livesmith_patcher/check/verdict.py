"""The checker's three answers."""

from dataclasses import dataclass
from typing import Literal

from livesmith_contracts.advice import Substitution


@dataclass(frozen=True)
class Verdict:
    # Each is a sentence. A fault is a part of the fix that the patch loses or inverts.
    faults: tuple[str, ...] = ()
    # How the patch differs from the fix, or why the fix may mean something else in the target.
    differences: tuple[str, ...] = ()
    # What was shown to hold.
    shown: tuple[str, ...] = ()
    # The other spellings through which the patch was read.
    substitutions: tuple[Substitution, ...] = ()

    @property
    def answer(self) -> Literal["proven", "unproven", "wrong"]:
        return "wrong" if self.faults else "unproven" if self.differences else "proven"
