"""Whether faithful copies also do what the fixed originals would, for every user of them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_kernel.c.effects import operations
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.name_search import pasting
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.users import (
    DEFINITIONS,
    IDLE_SECTIONS,
    Site,
    Source,
    Standing,
    exported_by,
    in_lib,
    is_constant,
    is_static,
    names,
    parents,
    seen_from,
    special_section,
    uses,
    words,
)
from livesmith_kernel.target import VMLINUX, Target, module_name
from livesmith_kernel.target_facts import survey_of
from livesmith_patcher.check.workarounds.copied_names import Surroundings
from livesmith_patcher.check.workarounds.copied_state import has_state, second_address
from livesmith_patcher.check.workarounds.copied_tables import table_doubts
from livesmith_patcher.check.workarounds.hidden_users import aliases, pasted
from livesmith_patcher.check.workarounds.only_checks import only_adds_checks
from livesmith_runtime.text import first_few


@dataclass
class Copies:
    pristine: Source
    fixed: Source
    proposed: Source
    origins: dict[str, Site]  # in the last attempt, by name
    made: list[Site] = field(default_factory=list)
    redirected: list[Site] = field(default_factory=list)
    # The originals that no longer have the fix, and the helpers that lost their export.
    stale: list[Site] = field(default_factory=list)
    unexported: list[Site] = field(default_factory=list)

    @property
    def target(self) -> Target:
        return self.fixed.target

    def doubts(self) -> Iterator[str]:
        """Raises Refused for what is worse than a doubt."""
        around = Surroundings(self.fixed, self.proposed, self.made)
        for copy in self.made:
            self._same_meaning(copy, self._origin(copy), around)
            yield from around.doubts(copy, self._origin(copy))
        for user in (*self.made, *self.redirected):
            yield from self._rightly_bound(user)
        for helper in self.unexported:
            for user in self._expanded_in(helper):
                self._can_link(user, helper)
            self._not_left_behind(helper)
        changed = list(self.stale)
        only_checks = all(only_adds_checks(self._was(site), site.item) for site in changed)
        for site in changed:
            if (was := self._was(site)) and operations(was.tokens) != operations(site.item.tokens):
                yield f"The change to {site.name} is about locking or a lifetime, and is in a copy."
        for site in self.stale:  # which grows by the originals that use one
            yield from self._users_left(site, only_checks=only_checks)
        for copy in self.made:
            origin = self._origin(copy)
            # Any other definition of a stale function has been found among its users.
            is_sure = origin in self.stale and origin.item.kind is not Kind.MACRO
            if not is_sure and copy.path != origin.path and (test := around.condition(origin)):
                yield f"{origin} stands under `{test}`, and its copy does not: see that this holds."
        if not only_checks and (lib := [s for s in self.stale if in_lib(self.target, s.path)]):
            yield (
                f"The fix does more than add a check, and the audit has no old {lib[0]} to "
                "compare: see that new code agrees with the data which old code has left."
            )
        plain = [s for s in self.stale if s.item.kind is Kind.FUNCTION and s.path.endswith(".c")]
        hoisted = [site.name for site in plain if not in_lib(self.target, site.path)]
        if hoisted and not self.lack_hooks_only_as_inline():
            yield f"The kernel keeps the old {first_few(hoisted, 8)}, whose callers use a copy."

    def lack_hooks_only_as_inline(self) -> bool:
        """The kernel's `inline` implies notrace. Any other way to lose a hook has a purpose."""

        def is_ordinary(site: Site) -> bool:
            head, copies = site.item.head, survey_of(self.target).copies(*site.key)
            marked = any("notrace" in word or word in IDLE_SECTIONS for word in head)
            if marked or special_section(site.item):
                return False
            return "inline" in head or all(c.hookable for c in copies if c.name == site.name)

        is_system_call = any("SYSCALL_DEFINE" in user.item.head[0] for user in self.redirected)
        stale = [site for site in self.stale if site.item.kind is Kind.FUNCTION]
        has_inline = any("inline" in s.item.head and s.path.endswith(".c") for s in stale)
        return has_inline and not is_system_call and all(map(is_ordinary, stale))

    def _origin(self, copy: Site) -> Site:
        return self.origins[copy.name.removeprefix(COPY_PREFIX)]

    def _was(self, site: Site) -> Item | None:
        return next((old.item for old in self.pristine.defining(*site.key)), None)

    def _same_meaning(self, copy: Site, origin: Site, around: Surroundings) -> None:
        """The same tokens mean the same only without state, and under the same definitions."""
        item, named = origin.item, names(copy.item)
        if not copy.path.endswith(".c") or in_lib(self.target, copy.path):
            raise Refused(f"{copy} is in a file where no copy belongs.")
        if item.kind is Kind.VARIABLE and not is_constant(item):
            raise Refused(f"{origin} is a variable, and a copy would not have its value.")
        macros = [s.item for s in self.made if s.path == copy.path and s.item.kind is Kind.MACRO]
        if item.kind is Kind.FUNCTION and has_state(item, around.reached(copy), macros):
            raise Refused(f"{origin} has a static variable, and a copy would not have its value.")
        if marker := special_section(item):
            raise Refused(f"{origin} is {marker}, and a copy in a module would not be.")
        home = self.fixed.items(origin.path)
        others = [
            other
            for other in home
            if other.kind is Kind.MACRO and other.first_line > item.last_line
        ]
        if copy.path != origin.path:
            others += [other for other in self.fixed.items(copy.path) if other.kind is Kind.MACRO]
        if item.kind is Kind.MACRO:
            others = []  # it is expanded where it was before
        if copy.path != origin.path and origin.path.endswith(".c"):
            others += [
                o for o in home if o.kind is Kind.MACRO or (o.kind in DEFINITIONS and is_static(o))
            ]
        if clash := next((o for o in others if o.name in named and uses(copy.item, o)), None):
            raise Refused(f"{clash.name} would mean something else in {copy} than in the original.")

    def _rightly_bound(self, user: Site) -> Iterator[str]:
        """Each name of a copy stands where that very original was meant, and can be linked."""
        was = self._origin(user) if user in self.made else user
        if user not in self.made and user.item.kind is not Kind.FUNCTION:
            raise Refused(f"The workaround changes {user}, which is no function.")
        for origin in self.origins.values():
            copies = [copy for copy in self.made if copy.name == COPY_PREFIX + origin.name]
            if COPY_PREFIX + origin.name not in names(user.item):
                continue
            if origin.key == was.key:
                _only_calls(Site(user.path, _nameless(user.item)), user.item)
                continue
            if origin.path != was.path and all(
                s.key != was.key for s in self.fixed.mentions(origin)
            ):
                raise Refused(f"{was} is redirected to {origin}, which it did not use.")
            near = [copy for copy in copies if copy.path == user.path]
            if not near and not (copies and copies[0].path == origin.path):
                raise Refused(f"{user} uses a copy of {origin.name} that is not there.")
            if not near:
                self._can_link(user, origin)
            if origin.item.kind is Kind.VARIABLE:
                yield from table_doubts(origin, user, (near or copies)[0].item)
                yield from second_address(origin, user, copies[0].item, self.proposed)
            else:
                _only_calls(user, copies[0].item)

    def _expanded_in(self, helper: Site) -> list[Site]:
        """Its users in C files, also by way of the inline functions and macros of headers."""
        found = [helper]
        for used in found:
            if used is helper or (used.path.endswith(".h") and used.item.kind in DEFINITIONS):
                users = self.proposed.mentions(used)
                found += [
                    u for u in users if u.item.kind is not Kind.DECLARATION and u not in found
                ]
        return [user for user in found[1:] if not user.path.endswith(".h")]

    def _not_left_behind(self, helper: Site) -> None:
        """A function that moves to another file is a new one to kpatch, and the old one stays."""
        paths = (path for path in self.fixed.tree.changed if path != helper.path)
        for old in (old for path in paths for old in self.pristine.defining(path, helper.name)):
            is_global = old.path.endswith(".c") and not is_static(old.item)
            if not is_global or old.item.tokens == helper.item.tokens:
                continue
            for user in self._expanded_in(helper):
                if any(
                    s.item.tokens == user.item.tokens for s in self.pristine.defining(*user.key)
                ):
                    raise Refused(f"{user} would go on using the old {old}.")

    def _can_link(self, user: Site, helper: Site) -> None:
        """The kernel links a livepatch's code for a module only once that module is loaded."""
        homes = parents(self.target, helper.path)
        for parent in parents(self.target, user.path) - homes if VMLINUX not in homes else ():
            if survey_of(self.target).dependencies(parent).isdisjoint(map(module_name, homes)):
                raise Refused(
                    f"{user} needs {helper}, and {module_name(parent)} can be loaded without "
                    "the module that this is in."
                )

    def _users_left(self, site: Site, *, only_checks: bool) -> Iterator[str]:
        item, is_plain = site.item, site.path.endswith(".c") and site.item.kind is Kind.FUNCTION
        if item.kind is Kind.FUNCTION and (
            "__weak" in item.head or f" {site.name} (" not in " ".join(item.head)
        ):
            raise Refused(f"{site} is weak or defined by a macro, so its callers cannot be told.")
        if place := pasting(self.target, site.name, seen_from(site)) or pasted(self.proposed, site):
            raise Refused(f"A macro in {place} may paste the name {site.name} together.")
        if alias := next(aliases(self.proposed, site), None):
            raise Refused(f"A declaration in {alias.path} would go on using the old {site.name}.")
        if is_plain and all(u.item.kind is Kind.DECLARATION for u in self.fixed.mentions(site)):
            yield f"The source shows no caller of {site}, which keeps the old code."
        for user in self.proposed.mentions(next(iter(self.proposed.defining(*site.key)), site)):
            origin = self.origins.get(user.name)
            standing = self.proposed.standing(user) if user.item.kind is Kind.FUNCTION else None
            if user.item.kind is Kind.DECLARATION and user.name == site.name:
                continue
            if exported_by(user.item) == site.name:
                yield f"Modules from outside the tree keep the old {site.name}, as it is exported."
            elif standing is Standing.MODULE_LOAD:
                yield f"The old {site.name} stays in {user}, which its module runs."
            elif standing is Standing.BOOT:
                if not only_checks:
                    yield f"The old {site.name} ran at boot in {user}, whose results stay."
            elif origin and origin.key == user.key and user.name != site.name:
                self.stale += [origin] * (origin not in self.stale)
            else:
                raise Refused(f"{user} would go on using the old {site.name}.")


def _nameless(item: Item) -> Item:
    """So that a parameter or a local which has the function's own name is seen to hide it."""
    at = item.tokens.index(item.name) if item.name in item.tokens else len(item.tokens)
    return replace(item, tokens=(*item.tokens[:at], "_", *item.tokens[at + 1 :]))


def _only_calls(user: Site, copy: Item) -> None:
    found = (*words(user.item), "")
    if copy.kind is Kind.FUNCTION and any(found[at + 1] != "(" for at in uses(user.item, copy)):
        raise Refused(f"{user} takes the address of a copy, which may outlive the module.")
