"""`livesmith adapt`"""

import sys

import typer

from livesmith import console
from livesmith.commands import options
from livesmith.commands.inspect import read_patch
from livesmith_kernel import prepared_targets
from livesmith_kernel.patch import to_bytes
from livesmith_kernel.target import DEFAULT_RELEASE
from livesmith_patcher import adapt as adapting
from livesmith_runtime.settings import load_settings


def adapt(
    patch: options.Patch,
    kernel_version: options.Target = DEFAULT_RELEASE,
    as_json: options.Json = False,
) -> None:
    """Print a patch as adapted to a target's source, by the rules alone and without a build."""
    fix = read_patch(patch)
    result = adapting.adapt(fix.text, prepared_targets.prepared(kernel_version, load_settings()))
    doubts = [*(doubt.summary for doubt in fix.doubts), *result.doubts]
    if as_json:
        console.print_json(
            {
                "patch": result.patch and to_bytes(result.patch).decode(errors="replace"),
                "refusal": result.refusal,
                "left_out": result.left_out,
                "review": doubts,
                "rewrites": [rewrite.model_dump(mode="json") for rewrite in result.rewrites],
            }
        )
    elif result.patch is None:
        console.say(f"Refused: {result.refusal}", "yellow")
    else:
        sys.stdout.buffer.write(to_bytes(result.patch))
        for rewrite in result.rewrites:
            for edit in rewrite.edits:
                console.say(f"{edit.function or edit.file}: {edit.description}")
        for path in result.left_out:
            console.say(f"Left out: what does not fit {path}, which is no part of the kernel.")
        if not result.rewrites:
            console.say("It applies as it is." if result.patch else "The target has it already.")
        for doubt in doubts:
            console.say(f"For review: {doubt}", "yellow")
    raise typer.Exit(result.patch is None or bool(doubts))
