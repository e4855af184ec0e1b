"""A function stays static or global, since kpatch cannot change a symbol's linkage."""

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_kernel.c.edits import respelled, without_markers
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.statements import spelled
from livesmith_kernel.c.syntax_tree import parameters_of
from livesmith_kernel.c.users import exported_by, is_static, words
from livesmith_patcher.propose.state.candidate import Candidate


def keep_linkage(candidate: Candidate) -> None:
    for path, change in candidate.changes():
        old, new = change.old, change.new
        is_function = old and old.kind is Kind.FUNCTION and path.endswith(".c")
        if old and new and is_function and is_static(old) != is_static(new):
            (_stay_static if is_static(old) else _stay_global)(candidate, path, new)
            for file, other in candidate.changes():
                if other.old and not other.new and other.old.name == old.name:
                    candidate.put_back(file, other.old)


def _is_own(item: Item, name: str) -> bool:
    return item.name == name and item.kind in (Kind.FUNCTION, Kind.DECLARATION)


def _stay_global(candidate: Candidate, path: str, function: Item) -> None:
    with candidate.editing(path) as editor:
        for item in (item for item in candidate.items(path) if _is_own(item, function.name)):
            editor.replace(item, without_markers(editor.of(item), ["static", "inline"]))
    candidate.note_edit(path, function.name, "Stays global, which changes no call.")


def _stay_static(candidate: Candidate, home: str, function: Item) -> None:
    """Other files reach it through a new global function."""
    name, shared = function.name, f"{COPY_PREFIX}shared_{function.name}"
    if "..." in function.head:
        raise Refused(f"{name} is static in the target, and its arguments cannot be passed on.")
    for path in candidate.tree.changed:
        if path != home and candidate.function(path, name):
            continue
        with candidate.editing(path) as editor:
            for item in (item for item in candidate.items(path) if name in words(item)):
                if path != home:
                    editor.replace(item, respelled(editor.of(item), {name: shared}))
                elif exported_by(item):
                    editor.replace(item, "\n")
                elif _is_own(item, name):
                    editor.replace(item, "static " + without_markers(editor.of(item), ["extern"]))
    head = respelled(spelled(function.head), {name: shared})
    result = "" if f"void {shared}" in head else "return "
    body = f"\t{result}{name}({', '.join(parameters_of(function.head, name))});"
    candidate.append(
        home, f"/* For other files: {name} has to stay static. */\n{head}\n{{\n{body}\n}}\n"
    )
    candidate.declare(name, shared)
    candidate.note_edit(home, name, f"Stays static, and other files call {shared}.")
