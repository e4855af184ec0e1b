"""`livesmith inspect`"""

from pathlib import Path

import typer

from livesmith import console
from livesmith.commands import options
from livesmith_contracts.resolution import CveMetadata, Resolution
from livesmith_contracts.triage import Need, TriageVerdict
from livesmith_kernel import prepared_targets
from livesmith_kernel.patch import PatchError
from livesmith_kernel.target import DEFAULT_RELEASE
from livesmith_patcher.analysis import Analysis, analyze
from livesmith_patcher.triage import fix_intent, of_analysis, with_doubts
from livesmith_resolver.fixes import Fix, UnusableFix, read_fix
from livesmith_resolver.inputs.case_inputs import read_fix_files
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import load_settings


def inspect(
    patch: options.Patch,
    kernel_version: options.Target = DEFAULT_RELEASE,
    as_json: options.Json = False,
) -> None:
    """Show what a patch changes in a target, and whether a livepatch can carry it."""
    fix = read_patch(patch)
    target = prepared_targets.prepared(kernel_version, load_settings())
    resolution = Resolution(
        metadata=CveMetadata(cve_id=""),
        selected=fix.commits,
        caveats=fix.caveats,
        doubts=fix.doubts,
    )
    intent = fix_intent(resolution)
    try:
        analysis = analyze(fix.text, target, intent.summary)
    except PatchError as error:
        raise _refusal(UnusableFix(patch.name, error)) from None
    predicted = with_doubts(of_analysis(analysis), resolution)
    if as_json:
        console.print_json(
            {
                "kernel_version": target.release,
                **predicted.model_dump(mode="json"),
                "fix_intent": intent.model_dump(mode="json"),
                **analysis.ir.model_dump(mode="json"),
                "change_units": [unit.model_dump(mode="json") for unit in analysis.units],
                "context_match": analysis.context.model_dump(mode="json"),
            }
        )
    else:
        _print(analysis, predicted)
    raise typer.Exit(predicted.verdict is Need.MANUAL_REQUIRED)


def read_patch(patch: Path) -> Fix:
    try:
        return read_fix(read_fix_files(patch))
    except UnusableFix as error:
        raise _refusal(error) from None


def _refusal(error: UnusableFix) -> InputError:
    return InputError(str(error), hint="Export the fix again with `git format-patch`.")


def _print(analysis: Analysis, predicted: TriageVerdict) -> None:
    if analysis.ir.semantic_summary:
        print(f"Intent: {analysis.ir.semantic_summary}\n")
    console.print_table(
        ("File", "Hunk", "State", "Touches"),
        ((m.file, str(m.hunk), m.state, ", ".join(m.touches)) for m in analysis.context.hunks),
    )
    if analysis.units:
        print()
        console.print_table(
            ("Unit", "Changes", "Role", "In the target", "Risks"),
            (
                (
                    unit.change_id,
                    f"{unit.kind} {unit.name}",
                    f"{unit.semantic_role} ({unit.confidence})",
                    unit.target_context.status,
                    ", ".join(unit.risk_tags),
                )
                for unit in analysis.units
            ),
        )
    if affected := analysis.ir.affected_functions:
        print()
        hooks = {True: "yes", False: "no", None: "unknown"}
        console.print_table(
            ("To replace", "Object", "Hookable", "Because"),
            ((f.name, f.object, hooks[f.hookable], f.because) for f in affected),
        )
    print()
    for line in (f"{predicted.verdict}: {predicted.summary}", *predicted.caveats):
        console.out.print(line, soft_wrap=True)
