"""Takes back `copy_table`'s copy where the kernel would keep its address.

The table is then the fix's again, and is switched in place like any other.
"""

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.c.edits import Editor, respelled
from livesmith_kernel.c.users import is_static
from livesmith_patcher.propose.state.data import editing
from livesmith_patcher.propose.state.work import Work


def take_back_copies(work: Work) -> None:
    for block in work.blocks:
        path, symbol = block.file, block.symbol or ""
        if not (path and block.code is ReasonCode.POINTER_INTO_MODULE):
            continue
        name, items = symbol.removeprefix(COPY_PREFIX), editing.items(work, path)
        table, copy = editing.variable(items, name), editing.variable(items, symbol)
        if name == symbol or not (table and copy and is_static(table)):
            continue
        editor = Editor(work.read(path))
        editor.replace(table, editor.of(copy))
        editor.replace(copy, "")
        work.write(path, respelled(editor.text, {symbol: name}))
        work.did(path, None, f"{name} has no copy any more, as the kernel would keep its address.")
