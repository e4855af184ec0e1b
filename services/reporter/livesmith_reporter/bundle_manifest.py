"""A bundle's manifest, which follows from its own run's events."""

from livesmith_contracts import layout
from livesmith_contracts.audit import Audit
from livesmith_contracts.case import Case
from livesmith_contracts.caveats import caveats
from livesmith_contracts.events import BuildSucceeded
from livesmith_contracts.evidence import Verification
from livesmith_contracts.inputs import BundledFix
from livesmith_contracts.report import BundleManifest, BundleMember, FixOrigin, ManifestFix
from livesmith_contracts.resolution import Commit, Resolution
from livesmith_reporter import report
from livesmith_runtime.blobs import Blobs


async def bundle_manifest(case: Case, blobs: Blobs) -> BundleManifest | None:
    """None unless the case is a bundle that passed, even if it has been revoked since."""
    bundle, verification = case.inputs.bundle, case.verification
    if not (bundle and verification and case.was_delivered):
        return None
    build = case.attempts[-1].build
    assert isinstance(build, BuildSucceeded)
    audit = await blobs.get_model(build.audit, Audit) if build.audit else None
    resolution = await blobs.get_model(case.resolution, Resolution) if case.resolution else None
    rpm, deb = build.package, build.deb
    return BundleManifest(
        line=bundle.line,
        number=bundle.number,
        run_id=case.ref.run_id,
        target=case.submitted.target,
        fixes=await manifest_fixes(case, blobs),
        module=report.artifact(build.module),
        signed_by=build.signed_by,
        package=layout.package(rpm.name) if rpm else None,
        package_sha256=rpm.blob.sha256 if rpm else None,
        deb=layout.package(deb.name) if deb else None,
        deb_sha256=deb.blob.sha256 if deb else None,
        replaces=bundle.previous.module.name if bundle.previous else None,
        dropped=bundle.dropped,
        verification_level=verification.level,
        revoked_fixes=case.flags,
        caveats=caveats(case, audit, resolution),
        **report.exercise_fields(case),
    )


async def manifest_fixes(case: Case, blobs: Blobs) -> tuple[ManifestFix, ...]:
    fixes = case.inputs.bundle.fixes if case.inputs.bundle else ()
    return tuple([await _described(fix, case.verification, blobs) for fix in fixes])


async def _described(
    fix: BundledFix, verification: Verification | None, blobs: Blobs
) -> ManifestFix:
    origin = None
    if fix.resolution:
        commits = (await blobs.get_model(fix.resolution, Resolution)).selected
        origin = FixOrigin(commits=commits, rewritten=fix.rewritten, approval=fix.approval)
    check = verification.checks.get(fix.cve_id) if verification else None
    verdict = check.verdict if check else None
    return ManifestFix(**dict(BundleMember.of(fix)), origin=origin, check=verdict)


def origin_in_words(fix: ManifestFix) -> list[str]:
    if fix.origin is None:
        return [f"The report of run {fix.run_id} says where it came from, and who approved it."]
    said = [_commit_in_words(commit) for commit in fix.origin.commits]
    if fix.origin.rewritten:
        said.append("livesmith rewrote it for this kernel.")
    if by := fix.origin.approval:
        when = f"{by.time:%Y-%m-%d %H:%M} UTC"
        return [*said, f"Approved by {by.reviewer} ({by.actor}) on {when}: {by.reason}"]
    return [*said, "It needed no approval."]


def _commit_in_words(commit: Commit) -> str:
    parts = (
        f"Commit {commit.commit_id}" if commit.commit_id else "A patch that names no commit",
        commit.title and f'"{commit.title}"',
        commit.author and f"by {commit.author}",
        commit.upstream and f"upstream {commit.upstream}",
        f"from {commit.source}" + (f" ({commit.origin})" if commit.origin else ""),
    )
    return ", ".join(filter(None, parts)) + "."
