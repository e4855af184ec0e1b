"""A build job from start to end. It takes a target and a patch, and knows of no CVE."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from livesmith_builder import allowed_files, cache, gcc_messages
from livesmith_builder.affected_objects import reach_of
from livesmith_builder.audit.run import audit
from livesmith_builder.audit.subject import Pair, Subject
from livesmith_builder.changed_code import changed_code_in
from livesmith_builder.kpatch import kpatch_build
from livesmith_builder.livepatch_tool import LivepatchTool, ToolRun
from livesmith_builder.workspace import Workspace, workspace
from livesmith_contracts.advice import COPY_PREFIX
from livesmith_contracts.audit import Audit, TraceCause
from livesmith_contracts.base import Blob, Model, digest
from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.evidence import Environment, Finding
from livesmith_contracts.exercise import ChangedCode
from livesmith_kernel import patch as patches
from livesmith_kernel.apply import Application, apply
from livesmith_kernel.binary import elf
from livesmith_kernel.binary.compiled import Compiled
from livesmith_kernel.c.changes import changes
from livesmith_kernel.c.line_numbers import LineMap, line_map
from livesmith_kernel.distributions import toolchain_for
from livesmith_kernel.target import Target, Unit
from livesmith_kernel.toolchain import HOST, Toolchain
from livesmith_runtime import activity, environment, files, process
from livesmith_runtime.errors import Fault
from livesmith_runtime.settings import Settings
from livesmith_runtime.text import first_few

_TOOLS = ("gcc", "ld", "make", "readelf")
_TOOL: LivepatchTool = kpatch_build


@dataclass(frozen=True)
class BuildJob:
    target: Target
    patch: bytes
    name: str
    # See audit.subject.Subject.
    for_review: bool = False
    accepted: tuple[str, ...] = ()
    # The patches that a bundle's patch was merged from.
    fixes: tuple[bytes, ...] = ()
    # The patchable units to examine, by source, in place of those that the header index names.
    suspects: tuple[str, ...] | None = None


@dataclass(frozen=True)
class BuildResult:
    log: str
    objects: tuple[str, ...] = ()
    module: bytes | None = None
    finding: Finding | None = None
    return_code: int | None = None
    from_cache: bool = False
    audit: Audit | None = None
    # With every module.
    changed_code: ChangedCode | None = None


class _CachedResult(Model):
    module: Blob
    log: str
    objects: tuple[str, ...]
    audit: Audit
    changed_code: ChangedCode


class Builder:
    def __init__(self, settings: Settings, store: Path | None = None) -> None:
        self._settings = settings
        self._store = store or settings.cache / "builder"
        self._code = cache.code_digest("livesmith_builder", "livesmith_kernel")
        self._toolchains: dict[str, Toolchain] = {}
        self._environments: dict[Toolchain, Environment] = {}

    async def _toolchain(self, target: Target) -> Toolchain:
        if (key := target.pin.fingerprint) not in self._toolchains:
            self._toolchains[key] = await toolchain_for(target.pin, self._settings)
        return self._toolchains[key]

    async def environment(self, target: Target | None = None) -> Environment:
        toolchain = await self._toolchain(target) if target else HOST
        if toolchain not in self._environments:
            versions = await process.together(*map(toolchain.version_of, _TOOLS))
            tools = {_TOOL.NAME: _TOOL.VERSION, **dict(zip(_TOOLS, versions, strict=True))}
            if image := toolchain.image:
                tools[image.engine] = await HOST.version_of(image.engine)
            self._environments[toolchain] = Environment(
                os=environment.operating_system(),
                image=str(image) if image else self._settings.image,
                tools=tools,
            )
        return self._environments[toolchain]

    async def memo(self, target: Target) -> Path:
        """The folder for what one toolchain has worked out about one copy of a target."""
        tools = (await self.environment(target)).tools
        parent = self._store / target.release.replace("+", "-")
        inputs = target.pin.fingerprint, target.folder, tools
        return await process.in_thread(cache.folder_for, parent, *inputs)

    async def build(self, job: BuildJob) -> BuildResult:
        memo = await self.memo(job.target)
        results = await process.in_thread(cache.folder_for, memo / "results", self._code)
        key = repr((job.name, job.for_review, job.accepted, job.fixes, job.suspects))
        entry = results / digest(key.encode() + job.patch)
        if self._settings.result_cache and (cached := _recall(entry)):
            return cached
        parsed = patches.parse(patches.to_text(job.patch))
        if finding := allowed_files.refusal(parsed):
            return BuildResult(_said(finding), finding=finding)
        application = await process.in_thread(apply, parsed, job.target.read)
        if not application.clean:
            raise Fault(
                ReasonCode.KERNEL_MISMATCH,
                "The attempt does not apply to this builder's copy of the target.",
                hint="Prepare the target again on this worker; its source has been altered.",
            )
        toolchain = await self._toolchain(job.target)
        activity.report("setting up the kernel trees")
        async with workspace(job.target, self._settings, memo, toolchain) as space:
            result = await _build_in(space, job, application)
        if self._settings.result_cache:
            _remember(entry, result)
        return result


async def _build_in(space: Workspace, job: BuildJob, application: Application) -> BuildResult:
    activity.report("finding the objects that the patch reaches")
    reach = await reach_of(space, application, job.suspects)
    units = reach.to_build
    if reach.beyond_kpatch:
        first = reach.beyond_kpatch[0]
        return _refused(
            space,
            Finding(
                code=ReasonCode.UNSUPPORTED_FILE,
                summary=f"The patch changes the code of {first.path} ({first.kind}), which a "
                "livepatch cannot replace, so a module would hold only a part of the fix.",
                file=first.path,
            ),
        )
    if not units:
        return _refused(
            space, _identical("No object's preprocessed source changes where it counts")
        )
    objects = tuple(unit.object for unit in units)
    activity.report(f"running {_TOOL.NAME} on {first_few(objects, 2)}")
    lines, patch = await process.in_thread(_keeping_line_numbers, application)
    if lines.files:
        space.note(f"livesmith: #line keeps the line numbers of {', '.join(lines.files)}")
    since = len(space.log)
    run = await _TOOL.run(space, units, patch, job.name)
    said = await gcc_messages.restated(space, units, application, lines, since)
    if said.return_code != 0:
        return BuildResult(said.log, objects, return_code=run.return_code or said.return_code)
    finding, verdict = await _judge(space, job, units, application, run, lines, said.log)
    if finding or run.module is None:
        log = said.log + (space.settings.scrub(_said(finding)) if finding else "")
        return BuildResult(log, objects, None, finding, run.return_code, audit=verdict)
    objects_and_extracts = [
        (space.patched.folder / unit.object, _TOOL.extract_of(space, unit)) for unit in units
    ]
    changed, remarks = await changed_code_in(
        space, run.module, objects_and_extracts, application, lines
    )
    log = said.log + space.settings.scrub(remarks)
    return BuildResult(
        log, objects, run.module, None, run.return_code, audit=verdict, changed_code=changed
    )


def _keeping_line_numbers(application: Application) -> tuple[LineMap, bytes]:
    lines = line_map(application)
    return lines, patches.to_bytes(lines.with_directives(application).diff())


async def _judge(
    space: Workspace,
    job: BuildJob,
    units: Sequence[Unit],
    application: Application,
    run: ToolRun,
    lines: LineMap,
    log: str,
) -> tuple[Finding | None, Audit | None]:
    """Without a module too: a changed layout is the cause of many of kpatch's own refusals."""
    if not all((space.patched.folder / unit.object).exists() for unit in units):
        return None, None
    if run.module is not None or run.nothing_extracted:
        _TOOL.confirm_complete(space, units)
    activity.report("auditing the objects")
    pairs = [_pair(space, unit, lines) for unit in units]
    subject = Subject(
        space.target,
        application,
        pairs,
        run.module,
        run.nothing_extracted,
        job.for_review,
        job.accepted,
        log,
        [await process.in_thread(_changed_names, job.target, fix) for fix in job.fixes],
    )
    verdict = await process.in_thread(audit, subject)
    if verdict.blocks:
        first = verdict.blocks[0]
        assert first.code is not None
        finding = Finding(
            code=first.code, summary=first.summary, file=first.file, symbol=first.symbol
        )
        return finding, verdict
    if run.module is not None:
        return _TOOL.defect_in(run.module) or _pointless(verdict), verdict
    if await process.in_thread(_all_identical, pairs):
        return _identical("Every object compiles to the same code and data"), verdict
    return _pointless(verdict) if run.nothing_extracted else None, verdict


def _all_identical(pairs: Sequence[Pair]) -> bool:
    both = [(pair.old.file, pair.new.file) for pair in pairs]
    return all(old.exists() and elf.same_code(old, new) for old, new in both)


def _changed_names(target: Target, fix: bytes) -> set[str]:
    applied = apply(patches.parse(patches.to_text(fix)), target.read)
    found = (changes(applied.before[path], applied.after[path]) for path in applied.changed)
    return {change.item.name.removeprefix(COPY_PREFIX) for file in found for change in file}


def _pointless(verdict: Audit) -> Finding | None:
    """A module may hold nothing but functions whose line numbers moved, and so fix nothing."""
    if verdict.acts_in_callbacks or any(
        f.code is ReasonCode.UNTRACED_CHANGE for f in verdict.findings
    ):
        return None
    incidental = (TraceCause.LINE_NUMBERS, TraceCause.COMPILER)
    meant = [function for function in verdict.functions if function.cause not in incidental]
    # A name such as f.isra.0 is gcc's new form of a function that was there.
    if any(not function.new or "." in function.name for function in meant):
        return None
    if meant:
        summary = "The patch adds functions, and changes none that the kernel calls."
        return Finding(code=ReasonCode.NO_CHANGED_FUNCTION, summary=summary)
    return _identical("Only line numbers differ in the objects")


def _pair(space: Workspace, unit: Unit, lines: LineMap) -> Pair:
    old, new = space.pristine.folder / unit.object, space.patched.folder / unit.object
    extract = _TOOL.extract_of(space, unit)
    return Pair(unit, Compiled(old), Compiled(new, lines), extract)


def _identical(evidence: str) -> Finding:
    return Finding(
        code=ReasonCode.NO_CHANGED_FUNCTION,
        summary=f"{evidence}: the patch has no effect on this kernel's configuration.",
        objects_identical=True,
    )


def _said(finding: Finding) -> str:
    """`livesmith explain` reads this line."""
    return f"livesmith: {finding.code}: {finding.summary}\n"


def _refused(space: Workspace, finding: Finding) -> BuildResult:
    space.note(_said(finding))
    return BuildResult(space.log, finding=finding)


def _recall(entry: Path) -> BuildResult | None:
    try:
        cached = _CachedResult.model_validate_json(entry.with_suffix(".json").read_bytes())
        module = entry.with_suffix(".ko").read_bytes()
    except (OSError, ValueError):
        return None
    if Blob.of(module) != cached.module:
        return None
    return BuildResult(
        cached.log,
        cached.objects,
        module,
        return_code=0,
        from_cache=True,
        audit=cached.audit,
        changed_code=cached.changed_code,
    )


def _remember(entry: Path, result: BuildResult) -> None:
    """Only modules are kept. A failure may have been the machine's, and is worth another try."""
    if result.module is not None and result.audit is not None and result.changed_code is not None:
        cached = _CachedResult(
            module=Blob.of(result.module),
            log=result.log,
            objects=result.objects,
            audit=result.audit,
            changed_code=result.changed_code,
        )
        files.write_atomically(entry.with_suffix(".ko"), result.module)
        files.write_atomically(entry.with_suffix(".json"), cached.to_json())
