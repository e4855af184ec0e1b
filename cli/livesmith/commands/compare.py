"""`livesmith compare`"""

from pathlib import Path
from typing import Annotated

import typer

from livesmith import console
from livesmith.commands import options
from livesmith.commands.inspect import read_patch
from livesmith_kernel import prepared_targets
from livesmith_kernel.patch import parse
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_kernel.target import DEFAULT_RELEASE
from livesmith_patcher.check.judge import judge
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import load_settings
from livesmith_runtime.text import one_line

_HEADLINES = {
    "proven": "Proven: the patch makes the same change as the fix, and no other.",
    "unproven": "Unproven: a person must judge these points.",
    "wrong": "Wrong: the patch loses or inverts a part of the fix.",
}


def compare(
    fix: Annotated[Path, typer.Argument(help="The fix, as it was written for any kernel.")],
    patch: Annotated[Path, typer.Argument(help="Its backport or rewrite for the target.")],
    kernel_version: options.Target = DEFAULT_RELEASE,
    as_json: options.Json = False,
) -> None:
    """Judge whether a backport or a rewrite makes the same change to a target as the fix."""
    texts = [read_patch(path).text for path in (fix, patch)]
    target = prepared_targets.prepared(kernel_version, load_settings())
    fixed, patched = (PatchedTree.of(parse(text), target) for text in texts)
    if patched.rejected:
        first = patched.rejected[0]
        raise InputError(
            f"The hunk of {patch.name} at line {first.hunk.old_start + 1} of {first.path} does not "
            f"apply to {target.release}.",
            hint="Give the fix first, and then a patch that was made against this kernel's source.",
        )
    verdict = judge(fixed, patched)
    if as_json:
        console.print_json(
            {"answer": verdict.answer, "faults": verdict.faults, "differences": verdict.differences}
        )
    else:
        print(_HEADLINES[verdict.answer])
        for sentence in (*verdict.faults, *verdict.differences):
            print(f"- {one_line(sentence, 900)}")
    raise typer.Exit(verdict.answer != "proven")
