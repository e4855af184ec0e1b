"""`livesmith adapt`"""

import asyncio
import sys
from pathlib import Path

import typer

from livesmith import console
from livesmith.commands import options
from livesmith.commands.inspect import read_patch
from livesmith_contracts.prerequisites import Prerequisites
from livesmith_kernel import prepared_targets
from livesmith_kernel.patch import to_bytes
from livesmith_kernel.target import DEFAULT_RELEASE
from livesmith_patcher import adapt as adapting
from livesmith_resolver import batch_queries
from livesmith_resolver.fixes import Fix
from livesmith_resolver.versions import Kernel
from livesmith_runtime.settings import Settings, load_settings


def adapt(
    patch: options.Patch,
    kernel_version: options.Target = DEFAULT_RELEASE,
    stable_git: options.StableGit = None,
    as_json: options.Json = False,
) -> None:
    """Print a patch as adapted to a target's source, by the rules alone and without a build."""
    fix, settings = read_patch(patch), load_settings()
    target = prepared_targets.prepared(kernel_version, settings)
    known = asyncio.run(_prerequisites(fix, Kernel.of_pin(target.pin), settings, stable_git))
    result = adapting.adapt(fix.text, target, prerequisites=known)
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


async def _prerequisites(
    fix: Fix, kernel: Kernel, settings: Settings, clone: Path | None
) -> Prerequisites | None:
    async with batch_queries.open_resolver(settings, clone) as resolver:
        return await resolver.prerequisites(fix.text, kernel, fix.commits)
