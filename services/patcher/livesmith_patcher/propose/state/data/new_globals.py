"""A variable that the fix adds lives in the module, where some of the kernel's sections are not."""

from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.c.edits import respelled, without_markers
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.tokens import arguments
from livesmith_kernel.c.users import is_static, names
from livesmith_patcher.propose.state import callbacks
from livesmith_patcher.propose.state.data import editing
from livesmith_patcher.propose.state.data.tables import SECTIONS
from livesmith_patcher.propose.state.work import Work


def settle_globals(work: Work) -> None:
    for path in editing.sources(work):
        known = {editing.variable_name(item) for item in editing.originals(work, path)}
        for item in reversed(editing.items(work, path)):
            name = editing.variable_name(item)
            if not name or name in known:
                continue
            if item.kind is Kind.MACRO_CALL and item.name.startswith("DEFINE_PER_CPU"):
                _allocate_per_cpu(work, path, item, name)
            elif set(SECTIONS) & set(item.tokens):
                text = without_markers(editing.text_of(work, path, item), SECTIONS)
                editing.replace(work, path, item, text.replace(" ;", ";"))
                work.did(path, None, f"{name} goes into a section of its own.")
        _keep_removed(work, path)


def _allocate_per_cpu(work: Work, path: str, item: Item, name: str) -> None:
    if not is_static(item):
        raise Refused(f"The new per-CPU variable {name} is shared with other files.")
    found = arguments(item.tokens, item.tokens.index("("))
    assert found is not None
    kind, value = editing.code(found[0][0]), editing.code(item.tokens[found[1] + 1 : -1])
    pointer = f"livesmith_percpu_{name}"
    for user in reversed(editing.items(work, path)):
        if user.first_line > item.last_line and name in names(user):
            text = respelled(editing.text_of(work, path, user), {name: f"(*{pointer})"})
            editing.replace(work, path, user, text)
    editing.replace(work, path, item, f"static typeof({kind}) __percpu *{pointer};\n")
    statements = f"{pointer} = alloc_percpu({kind});\nif (!{pointer})\n\treturn -ENOMEM;"
    if value:
        own = f"(*per_cpu_ptr({pointer}, cpu))"
        statements = (
            f"int cpu;\n\n{statements}\nfor_each_possible_cpu(cpu) {{\n"
            f"\t{kind} initial = {respelled(value, {name: own})};\n\n\t{own} = initial;\n}}"
        )
    callbacks.on(work, path, "pre_patch", statements, undo=f"free_percpu({pointer});", name="setup")
    work.did(path, None, f"The per-CPU variable {name} is allocated when the module is loaded.")


def _keep_removed(work: Work, path: str) -> None:
    """The audit takes a variable that goes and one that comes for one whose value is lost."""
    lost = [b for b in work.blocks if b.code is ReasonCode.STATIC_LOCAL and b.file == path]
    now = {editing.variable_name(item) for item in editing.items(work, path)} | {None}
    for item in editing.originals(work, path) if lost else ():
        if (name := editing.variable_name(item)) not in now:
            text = editing.marked(editing.original_text(work, path, item), item, "__used")
            editing.append(work, path, editing.needed_again(work, path, item) + text)
            work.did(path, None, f"{name} stays defined.")
            work.review.append(
                f"The fix drops {name} and adds {lost[0].symbol}, which starts from its initial "
                f"value. After unloading, {name} has the value that it had on loading."
            )
