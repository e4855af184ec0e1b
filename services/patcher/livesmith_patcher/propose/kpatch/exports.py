"""A livepatch cannot export a symbol, and need not: all of its objects are linked together."""

from livesmith_contracts.advice import PlannedEdit
from livesmith_kernel.c.edits import Editor
from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.users import Site, Source, exported_by, is_static, parents
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.propose.context import NotApplicable, Proposal, RewriteContext
from livesmith_patcher.propose.kpatch.chain import Chain
from livesmith_patcher.propose.kpatch.copying import copied


def localise_export(context: RewriteContext) -> Proposal:
    """A new helper only loses its export. One that the kernel has is copied for its new users."""
    fixed, pristine = Source(context.tree), Source(PatchedTree(context.target, {}))
    exports = [
        (name, Site(path, item))
        for path in context.tree.changed
        for item in fixed.items(path)
        if (name := exported_by(item)) and name not in map(exported_by, pristine.items(path))
    ]
    if not exports or context.tree.rejected:
        raise NotApplicable("The fix exports nothing new.")
    chain, was_static = Chain(declarations=[export for _, export in exports]), []
    for name, export in exports:
        was, now = pristine.defining(export.path, name), fixed.defining(export.path, name)
        if len(now) != 1:
            raise Refused(f"{export.path} has no plain definition of {name}, which it exports.")
        if was:
            hidden = is_static(was[0].item)
            _lend(fixed, pristine, now[0], chain, hidden=hidden)
            was_static += [now[0]] * hidden
    result = copied(fixed, chain)
    tree = result.tree
    for site in was_static:
        editor, (helper,) = Editor(tree.read(site.path) or ""), Source(tree).defining(*site.key)
        editor.replace(helper.item, f"static {editor.of(helper.item)}")
        tree = tree.edited({site.path: editor.text})
    edits = [
        PlannedEdit(file=export.path, function=name, description="Is not exported.")
        for name, export in exports
    ]
    return Proposal(tree, (*edits, *result.edits), result.declared)


def _lend(fixed: Source, pristine: Source, helper: Site, chain: Chain, *, hidden: bool) -> None:
    """Redirects the users that could not link with the kernel's own."""
    chain.borrowed.append(helper)
    home = parents(fixed.target, helper.path)
    for user in fixed.mentions(helper):
        if user.item.kind is Kind.DECLARATION:
            is_new = all(item.tokens != user.item.tokens for item in pristine.items(user.path))
            chain.declarations += [user] * (hidden and is_new)
        elif user.path != helper.path and (hidden or parents(fixed.target, user.path) != home):
            if helper.item.kind is not Kind.FUNCTION:
                raise Refused(
                    f"{user} needs the variable {helper.name}, and a copy is not the same."
                )
            if user.item.kind is not Kind.FUNCTION or not user.path.endswith(".c"):
                raise Refused(f"{user} uses {helper.name}, and is no function of a C file.")
            chain.redirect(user, helper)
