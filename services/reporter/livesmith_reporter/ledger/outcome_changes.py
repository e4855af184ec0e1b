"""What a step's outcome comes to apart from its wording, and where two outcomes differ."""

import json
from collections.abc import Iterator
from typing import Any

from livesmith_contracts import events as ev
from livesmith_contracts.advice import RewritePlan
from livesmith_contracts.analysis import ChangeUnits, PatchIR
from livesmith_contracts.base import Blob, digest
from livesmith_contracts.decisions import Failure
from livesmith_runtime.blobs import Blobs
from livesmith_runtime.text import first_few, one_line

# A consultation is an input here, and a changed digest is the question and not the answer.
# The score repeats the resolution's, and older events lack it.
_NOT_COMPARED: dict[str, Any] = {
    "consultation": True,
    "decision": {"rules_digest": True},
    "cvss_score": True,
}
_DOCUMENTS = ("plan", "resolution", "patch_ir", "change_units", "context_match", "briefing")


async def essentials(fact: ev.Fact, blobs: Blobs) -> str:
    """Two outcomes with the same gist take a case the same way."""
    return one_line(await _gist(fact, blobs), 1000)


async def _gist(fact: ev.Fact, blobs: Blobs) -> str:
    match fact:
        case ev.FailureClassified(outcome=outcome) if outcome.failure:
            return f"{outcome.status}, {_reason(outcome.failure)}"
        case ev.FailureClassified(outcome=outcome) if outcome.skip:
            return f"skipped, {outcome.skip.reason}"
        case ev.CaseHeld():
            return f"manual_required, {_reason(fact.failure)}"
        case ev.CaseSkipped():
            return f"skipped, {fact.skip.reason}"
        case ev.RewritePlanned():
            plan = await blobs.get_model(fact.plan, RewritePlan)
            edits = [*plan.replacements, *((s.upstream, s.target) for s in plan.substitutions)]
            given = f" with the edits {digest(repr(edits).encode())[:12]}" if edits else ""
            if plan.decision != "rewrite":
                return f"{plan.decision}{given}, {_reason(fact.failure)}"
            unit = plan.target_change_id or "every unit"
            return f"rewrite {unit} by {plan.strategy}{given}, {_reason(fact.failure)}"
        case ev.FixResolved():
            return f"the fix {fact.patch.sha256[:12]}" if fact.patch.size else "no patch"
        case ev.PatchAnalyzed():
            ir = await blobs.get_model(fact.patch_ir, PatchIR)
            units = (await blobs.get_model(fact.change_units, ChangeUnits)).units
            roles = sorted({unit.semantic_role for unit in units})
            return ", ".join((ir.target_status, *roles, *ir.risk_tags))
        case ev.AttemptPrepared() | ev.ApplyFailed():
            patch = f" {fact.patch.sha256[:12]}" if fact.patch else ""
            review = ", for review" if fact.rewrite and fact.rewrite.review else ""
            end = fact.finding.code if isinstance(fact, ev.ApplyFailed) else "to be built"
            return f"the patch{patch}: {end}{review}"
        case ev.RewriteRefused():
            return "no rewrite"
    return fact.type


def _reason(failure: Failure) -> str:
    return f"{failure.category}/{failure.reason_code} ({failure.next_action})"


async def changes(then: ev.Fact, now: ev.Fact, blobs: Blobs) -> str:
    """The fields that differ, those of the JSON blobs included. Empty if there are none."""
    if then.type != now.type:
        return "type"
    found = _differing(await _opened(then, blobs), await _opened(now, blobs), "")
    return one_line(first_few(list(dict.fromkeys(found)), 6))


async def _opened(fact: ev.Fact, blobs: Blobs) -> dict[str, Any]:
    fields = fact.model_dump(mode="json", exclude=_NOT_COMPARED)
    for name in _DOCUMENTS:
        if isinstance(blob := getattr(fact, name, None), Blob):
            fields[name] = json.loads(await blobs.get(blob))
    return fields


def _differing(then: object, now: object, path: str) -> Iterator[str]:
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then | now:
            yield from _differing(then.get(key), now.get(key), f"{path}.{key}".lstrip("."))
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for pair in zip(then, now, strict=True):
            yield from _differing(*pair, path)
    elif then != now:
        yield path
