"""Takes a list of fixes to their outcomes with `livesmith run` and its default settings."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from livesmith import console
from livesmith_benchmarks.performance.checkouts import BASELINE, OURS, Compared, Installation
from livesmith_benchmarks.performance.system import write_fixes
from livesmith_contracts.audit import TraceCause
from livesmith_contracts.base import Model
from livesmith_contracts.report import Summary


class Outcomes(Model):
    by_cve: dict[str, str]
    counts: dict[str, int]
    modules: int  # of successes and candidates
    replaced_functions: dict[TraceCause, int]  # by the audit's account of why


class Batch(Model):
    fixes: int
    usage: Compared
    ours: Outcomes
    baseline: Outcomes | None


async def batch(
    installed: Mapping[str, Installation], release: str, fixes: Mapping[str, bytes]
) -> Batch:
    """Nothing is cached beforehand, so the times include a target's first build and boot."""
    used, outcomes = {}, {}
    for name, each in installed.items():
        (each.folder / "cves.txt").write_text("\n".join(fixes))
        used[name], _ = await each.livesmith(
            *("run", "--cves", "cves.txt", "--kernel-version", release, "--offline"),
            *("--fixes", write_fixes(fixes, each.folder)),
        )
        outcomes[name] = _outcomes(each.folder / "runs/latest")
        console.say(f"{name}: {used[name].seconds:.0f} s, {outcomes[name].counts}")
    return Batch(
        fixes=len(fixes),
        usage=Compared(**used),
        ours=outcomes[OURS],
        baseline=outcomes.get(BASELINE),
    )


def _outcomes(run: Path) -> Outcomes:
    cases = Summary.model_validate_json((run / "summary.json").read_bytes()).cases
    kinds = {c.cve_id: "candidate" if c.candidate else str(c.status) for c in cases}
    audits = [
        json.loads((run / case.folder / "audit.json").read_bytes())
        for case in cases
        if case.artifact or case.candidate
    ]
    functions = [function for audit in audits for function in audit["functions"]]
    return Outcomes(
        by_cve={
            c.cve_id: f"{kinds[c.cve_id]} {c.skip_reason or c.reason_code or ''}".strip()
            for c in cases
        },
        counts=Counter(kinds.values()),
        modules=len(audits),
        replaced_functions=Counter(f["cause"] for f in functions if not f["new"]),
    )
