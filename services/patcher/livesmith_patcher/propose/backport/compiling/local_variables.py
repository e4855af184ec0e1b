"""A local variable that the fix's kernel had already, and that the target's function lacks."""

from collections.abc import Iterator

from livesmith_kernel.c.edits import Editor
from livesmith_kernel.c.statements import spelled
from livesmith_kernel.c.syntax_tree import nodes_of
from livesmith_kernel.c.types.diagnostics import Problem
from livesmith_patcher.propose.backport.compiling.errors import Edit, Mismatch


def declare_local(mismatch: Mismatch) -> Iterator[Edit]:
    """As a hunk's context declares it, provided that the fix sets it before any other use."""
    error, function = mismatch.error, mismatch.item
    if error.problem is not Problem.UNDECLARED or function is None:
        return
    uses = [node.tokens for node in mismatch.statements if error.symbol in node.tokens]
    if not uses or uses[0][:2] != (error.symbol, "=") or error.symbol in uses[0][2:]:
        return
    patches = (patch for patch in mismatch.context.original if patch.path == error.path)
    sides = ("".join(hunk.new) for patch in patches for hunk in patch.hunks)
    nodes = (node for side in sides for node in nodes_of(side, is_code=True))
    for tokens in dict.fromkeys(node.tokens for node in nodes if node.declares == error.symbol):
        editor, declaration = Editor(mismatch.text), spelled(tokens).replace("* ", "*")
        editor.replace(function, editor.of(function).replace("{\n", f"{{\n\t{declaration};\n", 1))
        yield Edit(editor.text, f"Declare `{declaration}`, as the fix's context does.")
