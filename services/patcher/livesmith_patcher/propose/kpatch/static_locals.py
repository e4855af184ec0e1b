"""kpatch finds a static local by its name and its users, and stops if the fix drops either."""

import re

from livesmith_contracts.advice import COPY_PREFIX, PlannedEdit
from livesmith_kernel.c.correspondence import Correspondence
from livesmith_kernel.c.edits import Editor, respelled
from livesmith_kernel.c.items import Item, Kind, classify
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.statements import spelled
from livesmith_kernel.c.tokens import COMMENT, LITERAL
from livesmith_kernel.c.users import Site, Source, static_locals
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.propose.context import NotApplicable, Proposal, RewriteContext

_LOST = re.compile(
    r"static local (?:variable )?(\w+)[\w.]* (?:in \S+ was removed|has been correlated)"
)


def keep_static_local(context: RewriteContext) -> Proposal:
    lost = set(_LOST.findall(context.log))
    if not lost or context.tree.rejected:
        raise NotApplicable("kpatch misses no static local variable.")
    tree, pristine, edits = context.tree, Source(PatchedTree(context.target, {})), []
    for path in context.tree.changed:
        editor, fixed = Editor(tree.read(path) or ""), Source(context.tree)
        for was in (item for item in pristine.items(path) if item.kind is Kind.FUNCTION):
            now = fixed.defining(path, was.name)
            if len(now) != 1 or now[0].item.tokens == was.tokens:
                continue
            for declaration in static_locals(was):
                if COPY_PREFIX + _name(declaration) in now[0].item.tokens:
                    raise Refused(
                        f"kpatch misses a static variable of {now[0]} that is kept already."
                    )
                # kpatch names only the first that it misses.
                if (name := _name(declaration)) in lost or name not in now[0].item.tokens:
                    text, how = _kept(editor.of(now[0].item), now[0], was, declaration)
                    editor.replace(now[0].item, text)
                    edits.append(PlannedEdit(file=path, function=was.name, description=how))
        tree = tree.edited({path: editor.text})
    if not edits:
        raise Refused(
            f"The static variable {min(lost)} belongs to a macro, or to a function that the fix "
            "removes or no longer calls, so there is no declaration to keep."
        )
    return Proposal(tree, tuple(edits), Correspondence(keeps_static_locals=True))


def _name(declaration: tuple[str, ...]) -> str:
    kind, name = classify((*declaration, ";"))
    return re.split(r"[(,)]", name)[1] if kind is Kind.MACRO_CALL else name


def _kept(text: str, now: Site, was: Item, declaration: tuple[str, ...]) -> tuple[str, str]:
    name, declared = _name(declaration), static_locals(now.item)
    for new in (new for new in declared if new not in static_locals(was)):
        other = _name(new)
        if other != name and declaration == tuple(name if t == other else t for t in new):
            return respelled(text, {other: name}), f"{other} goes on under its old name, {name}."
    # A declaration, so that it may stand among the others. kpatch also wants a reference in the
    # function's cold part, which is where gcc puts a call to printk. RELOC_HIDE hides that 0 is 0.
    own = "" if declaration in declared else f"{spelled(declaration)}; "
    hot, cold = f'asm volatile("" : : "r"(&{name}));', f'printk("%p", &{name});'
    value = f"({{ {own}{hot} if (RELOC_HIDE(0L, 0)) {cold} 0; }})"
    keeper = f" char {COPY_PREFIX}{name} __maybe_unused = {value};"
    opening = r"\{" if own else rf"\bstatic\b[^;={{]*\b{name}\b(?:[^;{{]|\{{[^;]*\}})*;"
    places = re.finditer(rf"{COMMENT}|{LITERAL}|({opening})", text, re.DOTALL)
    place = next((found.end() for found in places if found[1]), None)
    if place is None:
        raise Refused(f"The declaration of {name} in {now} is of a form that cannot be kept.")
    return text[:place] + keeper + text[place:], f"Still refers to {name}, to no effect."
