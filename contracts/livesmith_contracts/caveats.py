"""What an operator should know before relying on an outcome, or loading its module."""

from livesmith_contracts import layout
from livesmith_contracts.audit import Audit
from livesmith_contracts.case import Case
from livesmith_contracts.codes import Status
from livesmith_contracts.decisions import in_a_sentence
from livesmith_contracts.events import BuildSucceeded, Verified
from livesmith_contracts.exercise import Exercise
from livesmith_contracts.resolution import Resolution


def caveats(
    case: Case, audit: Audit | None, resolution: Resolution | None, *, of_the_rewrite: bool = True
) -> tuple[str, ...]:
    """Those of this very fix come first, and those of every livepatch last."""
    of_the_fix = resolution.caveats if resolution else ()
    if not (case.candidate or (case.outcome and case.outcome.status is Status.SUCCESS)):
        return of_the_fix
    build, verified = case.attempts[-1].build, case.attempts[-1].verify
    assert isinstance(build, BuildSucceeded) and isinstance(verified, Verified)
    found = [*_revoked(case), *(_of_the_rewrite(case) if of_the_rewrite else ())]
    found += (*_rests_on(case), *of_the_fix)
    found += (
        finding.summary
        for finding in (audit.findings if audit else ())
        if finding.summary not in case.doubts
        # A bundle has its fixes' caveats already, each after the fix's id.
        if not any(said.endswith(f": {finding.summary}") for said in of_the_fix)
    )
    if audit is None:
        found.append("The module's objects were not audited. A new run would audit them.")
    verification = verified.verification
    found += verification.caveats
    if audit is None and verification.level < 4:
        found.append("No functional check saw the fixed behaviour.")
    bundle = case.inputs.bundle
    if bundle and bundle.dropped:
        found.append(f"Loading this bundle takes away the fix for {', '.join(bundle.dropped)}.")
    found.append(
        "Loading this module replaces every livepatch that is loaded, a vendor's included."
        + ("" if bundle else " To keep other fixes, combine them with `livesmith bundle`.")
    )
    found.append(
        "A kprobe or BPF program on a replaced function no longer sees the code that runs, and one "
        "that changes the function's flow keeps the module from loading."
    )
    if build.signed_by is None:
        found.append("The module is not signed.")
    if bundle and bundle.previous and bundle.previous.signed_by not in (None, build.signed_by):
        found.append(
            f"The bundle that it replaces was signed by {bundle.previous.signed_by}. A host that "
            "trusts only that key refuses this one."
        )
    return tuple(found)


def of_a_bundled_fix(case: Case, audit: Audit | None, resolution: Resolution | None) -> list[str]:
    """Those of a success that stay true of its patch in any module, each after the fix's id."""
    found = [*_revoked(case), *(resolution.caveats if resolution else ())]
    found += (f.summary for f in (audit.findings if audit else ()) if f.summary not in case.doubts)
    found += _judged(case)
    found += (f"Its rewrite was learned from {precedent}." for precedent in case.precedents)
    if case.is_rewritten:
        found.append(f"It is a rewrite of the upstream fix, made in run {case.ref.run_id}.")
    return [f"{case.ref.name}: {said}" for said in found]


def _rests_on(case: Case) -> list[str]:
    found = [
        f"Its rewrite takes a substitution from {precedent}, and falls if that is revoked."
        for precedent in case.precedents
    ]
    if (review := case.review) and review.run_id:
        found.append(
            f"{review.reviewer} approved this very module in run {review.run_id} on "
            f"{review.time:%Y-%m-%d %H:%M} UTC: {in_a_sentence(review.reason)}"
        )
    return found


def _revoked(case: Case) -> list[str]:
    found = [f"It holds a revoked fix. {flag}" for flag in case.flags]
    for revocation in filter(None, (earlier.revocation for earlier in case.earlier)):
        same = case.patch and case.patch.sha256 == revocation.patch_sha256
        found.append(f"{'This very' if same else 'Another'} patch was revoked before. {revocation}")
    for ruling in case.noted:
        if ruling.kind == "reinstated":
            found.append(
                f"This very patch was revoked or rejected, and then let in again. {ruling}"
            )
        elif ruling.bars and not any(said.endswith(str(ruling)) for said in (*found, *case.doubts)):
            found.append(f"Another patch for this CVE was revoked. {ruling}")
    return found


def _of_the_rewrite(case: Case) -> list[str]:
    found = [
        f"This module is not built from the upstream fix as it stands, but from a rewrite of it: "
        f"{layout.attempt_patch(len(case.attempts))}. {layout.REWRITE_REASON} says how and why."
    ] * case.is_rewritten
    return [*found, *filter(None, [never_ran(case.exercise)]), *_judged(case)]


def _judged(case: Case) -> list[str]:
    judged = f"Judged by {case.review.reviewer}, and not proven" if case.review else "Not proven"
    return [f"{judged}: {doubt}" for doubt in case.doubts]


def never_ran(exercise: Exercise | None) -> str | None:
    if not (exercise and exercise.generated_not_run):
        return None
    names = ", ".join(dict.fromkeys(exercise.generated_not_run))
    return f"Code that livesmith generated was not seen to run: {names}."
