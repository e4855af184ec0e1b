"""Small definitions that a fix uses, as they stand in the kernel that the fix came from."""

from typing import Literal

from livesmith_contracts.base import Model


class Prerequisite(Model):
    """A name has one of these for each #if branch that defines it."""

    name: str
    kind: Literal["function", "macro", "enumerator"]
    file: str
    # As the file has it. An enumerator is alone in an enum, with its value worked out.
    text: str
    # The #if lines around it and around its prototype, as one expression.
    condition: str = ""
    # Only its own C file can see it.
    is_private: bool = False
    # The names in it that its C file defines for itself, so that they mean nothing elsewhere.
    private_needs: tuple[str, ...] = ()
    # The other constants of an enumerator's enum, nearest first.
    siblings: tuple[str, ...] = ()


class Prerequisites(Model):
    """What the resolver found. It has no target, so the target may have any of these already."""

    commit: str = ""
    # It is not the fix's own commit, but its upstream one or one that the CVE's records name.
    is_assumed: bool = False
    found: tuple[Prerequisite, ...] = ()
    # By name: why it is not recorded, as a clause.
    left_out: dict[str, str] = {}
    # Why the search is incomplete. With any of these, a name that is not here may still exist.
    gaps: tuple[str, ...] = ()

    def named(self, name: str, seen_from: str) -> list[Prerequisite]:
        """What the name may mean in that file."""
        alike = [entry for entry in self.found if entry.name == name]
        own = [entry for entry in alike if entry.file == seen_from and entry.is_private]
        return own or [entry for entry in alike if not entry.is_private]
