"""The strategies that move a changed function, macro or table to where kpatch can carry it."""

from collections.abc import Callable

from livesmith_kernel.c.changes import C_SUFFIXES
from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.users import DEFINITIONS, Site, Source, Standing, in_lib, is_constant
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.propose.context import NotApplicable, Proposal, RewriteContext
from livesmith_patcher.propose.kpatch.chain import chain_of
from livesmith_patcher.propose.kpatch.copying import copied

# Whether a changed item is one to move. It is told whether the target has the item at all.
_Choice = Callable[[Source, Site, bool], bool]


def hoist(context: RewriteContext) -> Proposal:
    def chosen(source: Source, site: Site, existed: bool) -> bool:
        is_function = existed and site.item.kind is Kind.FUNCTION
        return is_function and (
            source.standing(site) is Standing.UNHOOKABLE or source.is_hidden_syscall(site)
        )

    return _moved(context, chosen, "The fix changes no function that cannot be hooked.")


def confine_header(context: RewriteContext) -> Proposal:
    def chosen(source: Source, site: Site, existed: bool) -> bool:
        is_code = site.item.kind in (Kind.FUNCTION, Kind.MACRO)
        return is_code and site.path.endswith(".h") and source.target.read(site.path) is not None

    return _moved(context, chosen, "The fix changes no inline function or macro of a header.")


def copy_table(context: RewriteContext) -> Proposal:
    def chosen(source: Source, site: Site, existed: bool) -> bool:
        return existed and is_constant(site.item)

    return _moved(context, chosen, "The fix changes no constant table.")


def copy_lib_function(context: RewriteContext) -> Proposal:
    def chosen(source: Source, site: Site, existed: bool) -> bool:
        if not in_lib(source.target, site.path):
            return False
        if site.item.kind is Kind.VARIABLE and not is_constant(site.item):
            raise Refused(f"The fix changes the variable {site}, which no copy can stand in for.")
        return True

    return _moved(context, chosen, "The fix changes no function in lib/.")


def _moved(context: RewriteContext, chosen: _Choice, otherwise: str) -> Proposal:
    if context.tree.rejected:
        raise NotApplicable("A part of the fix has no place yet, and may use what would be moved.")
    fixed, pristine = Source(context.tree), Source(PatchedTree(context.target, {}))
    sites = []
    for path in (path for path in context.tree.changed if path.endswith(C_SUFFIXES)):
        for item in (item for item in fixed.items(path) if item.kind in DEFINITIONS):
            was = [site.item.tokens for site in pristine.defining(path, item.name)]
            if item.tokens not in was and chosen(fixed, Site(path, item), bool(was)):
                sites.append(Site(path, item))
    if not sites:
        raise NotApplicable(otherwise)
    return copied(fixed, chain_of(fixed, sites))
