"""Decides what is to be copied: what the fix changed, and each user that cannot be replaced."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.users import Site, Source, Standing, exported_by, uses, words

MAX_CLIMB = 5  # callers that cannot be hooked either, above one another
MAX_COPIES = 60
MAX_FILES = 24


@dataclass
class Chain:
    # Each goes back to what the target has, with its prototypes and its export.
    retired: list[Site] = field(default_factory=list)
    # Each is copied and stays as it is, since only some of its users need the copy.
    borrowed: list[Site] = field(default_factory=list)
    # The functions that are made to use copies, and of what.
    redirected: dict[Site, list[Site]] = field(default_factory=dict)
    declarations: list[Site] = field(default_factory=list)

    def redirect(self, user: Site, used: Site) -> None:
        self.redirected.setdefault(user, []).append(used)
        if len({site.path for site in self.redirected}) > MAX_FILES:
            raise Refused(f"More than {MAX_FILES} files would need a copy of {used.name}.")


def chain_of(source: Source, changed: Iterable[Site]) -> Chain:
    chain = Chain()
    for site in changed:
        if source.is_hidden_syscall(site):
            chain.redirected[site] = []
        else:
            chain.retired.append(site)
    pending = deque((site, 0) for site in chain.retired)
    while pending:
        used, height = pending.popleft()
        for user in source.mentions(used):
            if _declares(user, used):
                chain.declarations.append(user)
                continue
            _must_be_code(user, used)
            standing = Standing.INLINE if user.item.kind is Kind.MACRO else source.standing(user)
            if user in chain.retired or standing in (Standing.BOOT, Standing.MODULE_LOAD):
                continue
            if standing is Standing.REPLACEABLE:
                chain.redirect(user, used)
                continue
            above = height + (
                standing is Standing.UNHOOKABLE and "__always_inline" not in user.item.head
            )
            if above > MAX_CLIMB:
                raise Refused(
                    f"{user} calls {used.name} and cannot be hooked either, and the fix is "
                    f"carried up through at most {MAX_CLIMB} such callers."
                )
            chain.retired.append(user)
            pending.append((user, above))
            if len(chain.retired) > MAX_COPIES:
                raise Refused(f"More than {MAX_COPIES} functions and macros would need a copy.")
    if not chain.redirected:
        raise Refused(
            f"No function that a livepatch can replace uses {chain.retired[0].name}, so a module "
            "has nowhere to carry the fix."
        )
    return chain


def _declares(user: Site, used: Site) -> bool:
    is_prototype = user.item.kind is Kind.DECLARATION and user.name == used.name
    return is_prototype or exported_by(user.item) == used.name


def _must_be_code(user: Site, used: Site) -> None:
    if user.name == used.name:
        raise Refused(f"{user.path} has another definition of {used.name}, or undefines it.")
    if user.item.kind not in (Kind.FUNCTION, Kind.MACRO):
        raise Refused(
            f"{user} refers to {used.name} and is no function, so it would keep the old one."
        )
    found = (*words(user.item), "")
    if used.item.kind is Kind.FUNCTION and any(
        found[at + 1] != "(" for at in uses(user.item, used.item)
    ):
        raise Refused(
            f"{user} takes the address of {used.name}, and a call through that pointer would run "
            "the old code."
        )
