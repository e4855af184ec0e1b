"""An exported function stays exported as it is, in its own file.

One that the fix removes altogether is brought back by layouts.signatures.
"""

from livesmith_kernel.c.edits import without_markers
from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.statements import spelled
from livesmith_kernel.c.users import Site, Source, exported_by, is_static
from livesmith_patcher.propose.state.data import editing
from livesmith_patcher.propose.state.layouts.originals import put_back, signature
from livesmith_patcher.propose.state.layouts.splices import changed_sites
from livesmith_patcher.propose.state.work import Work

_INLINE = ("static", "inline", "__inline__", "__always_inline")


def keep_exports(work: Work) -> None:
    for old, new in list(changed_sites(work)):
        if old and not new and (name := exported_by(old.item)):
            now = [item for item in editing.items(work, old.path) if exported_by(item) == name]
            if now:
                text = editing.original_text(work, old.path, old.item)
                editing.replace(work, old.path, now[0], text)
                work.did(old.path, name, "Is exported in the way that the target has it.")
                work.review.append(
                    f"The fix changes which modules may link with {name}, and the rewrite cannot: "
                    f"it stays {old.name}."
                )
            elif inline := _inline_form(work, name):
                _out_of_line(work, old, inline)


def _inline_form(work: Work, name: str) -> Site | None:
    source = Source(work.tree)
    headers = (path for path in work.tree.changed if path.endswith(".h"))
    found = (site for path in headers for site in source.defining(path, name))
    return next((s for s in found if s.item.kind is Kind.FUNCTION and is_static(s.item)), None)


def _out_of_line(work: Work, export: Site, inline: Site) -> None:
    """The fix's body goes where the target's is, so that every caller gets it."""
    name, home = inline.name, export.path
    old = editing.function(editing.originals(work, home), name)
    if old is None or editing.function(editing.items(work, home), name):
        return
    fixed = editing.text_of(work, inline.path, inline.item)
    same_type = signature(old) == signature(inline.item)
    editing.replace(work, inline.path, inline.item, "")
    for was, now in list(changed_sites(work)):
        if was and not now and was.name == name and was.item.kind is not Kind.MACRO:
            put_back(work, was)
    put_back(work, export)
    same_body = old.tokens[len(old.head) :] == inline.item.tokens[len(inline.item.head) :]
    same_head = [t for t in inline.item.head if t not in _INLINE] == list(old.head)
    if not (same_head and same_body):
        restored = editing.function(editing.items(work, home), name)
        assert restored is not None
        editing.replace(work, home, restored, without_markers(fixed, _INLINE))
    if not same_type:
        _declare_anew(work, inline)
    work.did(home, name, f"Stays an exported function, and is not made inline in {inline.path}.")
    if same_head and same_body:
        work.proven.append(f"The fix only moves {name} to a header, so the kernel's own is called.")
    else:
        work.proven.append(f"{name} has the body that the fix gives it in {inline.path}.")
    work.review.append(
        f"The fix makes {name} inline, and the rewrite calls it in {home}. Judge whether a caller "
        "needs it inline, as one does that may not be traced or that reads its return address."
    )


def _declare_anew(work: Work, inline: Site) -> None:
    """With the fix's type, so that layouts.signatures sees a retyped function like any other."""
    prototype = spelled([token for token in inline.item.head if token not in _INLINE]) + ";\n"
    for path in dict.fromkeys((inline.path, *work.tree.changed)):
        for item in reversed(editing.items(work, path)):
            if item.kind is Kind.DECLARATION and item.name == inline.name:
                editing.replace(work, path, item, prototype)
