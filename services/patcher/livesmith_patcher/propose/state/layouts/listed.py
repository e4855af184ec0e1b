"""A trace header lists an enum's values in a macro, which also fills the tracer's tables of names.

Those tables cannot grow, so the list stays the target's, and a new value is a plain number.
"""

from livesmith_kernel.c.edits import Editor
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.tokens import calls
from livesmith_kernel.c.types.program import Program
from livesmith_kernel.c.users import Site, Source, words
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.propose.state.layouts.mentions import sites_spelling
from livesmith_patcher.propose.state.layouts.splices import changed_sites, put_above, text_of
from livesmith_patcher.propose.state.work import Work
from livesmith_runtime.text import first_few

_ENTRIES = ("EM", "EMe", "E_")


def keep_lists(work: Work) -> None:
    for old, new in list(changed_sites(work)):
        if old and new and new.item.kind is Kind.MACRO and "TRACE_SYSTEM" in work.read(new.path):
            before, after = _listed(old.item), _listed(new.item)
            if before and after and before != after:
                _keep(work, old, [name for name in after if name not in before])


def _listed(macro: Item) -> list[str]:
    return [
        given[0][0] for name, given in calls(words(macro)) if name in _ENTRIES and any(given[:1])
    ]


def _keep(work: Work, old: Site, added: list[str]) -> None:
    path, pristine = old.path, PatchedTree(work.target, {})
    enums = (item for item in Source(pristine).items(path) if item.tokens[0] == "enum")
    if not any(old.name in item.tokens for item in enums):
        return  # it only names the values of an enum that is written out elsewhere
    if other := next((s for s in sites_spelling(pristine, old.name, path) if s.path != path), None):
        raise Refused(f"The fix changes the list {old.name}, which {other} expands too.")
    known = Program(pristine).enumerators(path)
    last = max((known[name] for name in _listed(old.item) if name in known), default=None)
    if last is None or last < 256 <= last + len(added):
        raise Refused(f"{path} has no free value in {old.name}.")
    editor = Editor(work.read(path))
    current = Source(work.tree).defining(path, old.name)[0].item
    editor.replace(current, text_of(work.target.read(path), old.item))
    work.write(path, editor.text)
    values = {name: value for value, name in enumerate(added, last + 1)}
    for name, value in values.items():
        for user in sorted({site.path for site in sites_spelling(work.tree, name, path)}):
            put_above(work, user, name, f"#define {name} {value} /* after {old.name} */")
    work.did(path, None, f"Keeps the values of {old.name}.")
    work.proven.append(f"Each value in {old.name} is the one that old code has stored.")
    if values:
        listed = first_few([f"{name} ({value})" for name, value in values.items()], 6)
        work.review.append(
            f"The tracer's names for {old.name} cannot grow, so a trace shows {listed} as a "
            "number. Judge any test or array that relies on its place in the list."
        )
