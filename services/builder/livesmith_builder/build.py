"""A build job from start to end. It takes a target and a patch, and knows of no CVE."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path

from livesmith_builder import checks, kpatch
from livesmith_builder.reach import reach_of
from livesmith_builder.workspace import Workspace, workspace
from livesmith_contracts.base import Blob, Model, digest
from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.evidence import Environment, Finding
from livesmith_kernel import patch as patches
from livesmith_kernel.apply import Application, apply
from livesmith_kernel.changes import C_SUFFIXES, only_functions_change
from livesmith_kernel.includes import included_names
from livesmith_kernel.target import Target, Unit
from livesmith_kernel.tools import KPATCH_VERSION
from livesmith_runtime import environment, files, process
from livesmith_runtime.errors import Fault
from livesmith_runtime.settings import Settings

_TOOLS = ("gcc", "ld", "make", "pahole")


@dataclass(frozen=True)
class BuildJob:
    target: Target
    patch: bytes
    name: str


@dataclass(frozen=True)
class BuildResult:
    log: str
    objects: tuple[str, ...] = ()
    module: bytes | None = None
    finding: Finding | None = None
    return_code: int | None = None
    from_cache: bool = False


class _CachedResult(Model):
    module: Blob
    log: str
    objects: tuple[str, ...]


def _own_digest() -> str:
    """Cached objects and results are trusted only by the very code that made and checked them."""
    sources = [
        entry.read_bytes()
        for package in ("livesmith_builder", "livesmith_kernel")
        for entry in sorted(resources.files(package).iterdir(), key=lambda entry: entry.name)
        if entry.name.endswith((".py", ".sh"))
    ]
    return digest(b"".join(sources))


class Builder:
    def __init__(self, settings: Settings, store: Path | None = None) -> None:
        self._settings = settings
        self._store = store or settings.cache / "builder"
        self._code = _own_digest()
        self._environment: Environment | None = None

    async def environment(self) -> Environment:
        if self._environment is None:
            versions = await process.together(
                *(environment.tool_version(tool, "--version") for tool in _TOOLS)
            )
            self._environment = Environment(
                os=environment.operating_system(),
                image=self._settings.image,
                tools={"kpatch-build": KPATCH_VERSION, **dict(zip(_TOOLS, versions, strict=True))},
            )
        return self._environment

    async def memo(self, target: Target) -> Path:
        """The folder for what one toolchain has worked out about one copy of a target."""
        tools = (await self.environment()).tools
        key = digest(repr((target.pin.fingerprint, target.folder, tools, self._code)).encode())
        return self._store / target.release.replace("+", "-") / key[:16]

    async def build(self, job: BuildJob) -> BuildResult:
        memo = await self.memo(job.target)
        entry = memo / "results" / digest(job.name.encode() + b"\0" + job.patch)
        if self._settings.result_cache and (cached := _recall(entry)):
            return cached
        application = apply(patches.parse(patches.to_text(job.patch)), job.target.read)
        if not application.clean:
            raise Fault(
                ReasonCode.KERNEL_MISMATCH,
                "The attempt does not apply to this builder's copy of the target.",
                hint="Prepare the target again on this worker; its source has been altered.",
            )
        async with workspace(job.target, self._settings, memo) as space:
            result = await _build_in(space, job, application)
        if self._settings.result_cache:
            _remember(entry, result)
        return result


async def _build_in(space: Workspace, job: BuildJob, application: Application) -> BuildResult:
    reach = await reach_of(space, application)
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
    run = await kpatch.run(space, units, job.patch, job.name)
    result = BuildResult(space.log, tuple(u.object for u in units), return_code=run.return_code)
    if run.module is None:
        if not await checks.all_identical(space, units):
            return result
        finding: Finding | None = _identical("Every object compiles to the same code and data")
    else:
        checks.confirm_complete(space, units)
        finding = checks.returns_into_old_code(run.module)
        finding = finding or await _objection(space, units, application)
    if finding:
        return replace(
            _refused(space, finding), objects=result.objects, return_code=run.return_code
        )
    return replace(result, module=run.module)


async def _objection(
    space: Workspace, units: Sequence[Unit], application: Application
) -> Finding | None:
    beyond_functions = await process.in_thread(_beyond_functions, application)
    if beyond_functions and (finding := await checks.changed_layout(space, units)):
        return finding
    # A new #include changes CRCs merely by completing a type. The patcher has already compared
    # the signatures of exported functions, and the layouts have just been compared.
    return None if _includes_change(application) else checks.changed_crc(space, units)


def _beyond_functions(application: Application) -> bool:
    return not all(
        path.endswith(C_SUFFIXES)
        and only_functions_change(application.before[path], application.after[path])
        for path in application.changed
    )


def _includes_change(application: Application) -> bool:
    def included(text: str | None) -> list[tuple[bool, str]]:
        return included_names(patches.to_bytes(text or ""))

    return any(
        included(application.before[path]) != included(application.after[path])
        for path in application.changed
    )


def _identical(evidence: str) -> Finding:
    return Finding(
        code=ReasonCode.NO_CHANGED_FUNCTION,
        summary=f"{evidence}: the patch has no effect on this kernel's configuration.",
        objects_identical=True,
    )


def _refused(space: Workspace, finding: Finding) -> BuildResult:
    space.note(f"livesmith: {finding.summary}")
    return BuildResult(space.log, finding=finding)


def _recall(entry: Path) -> BuildResult | None:
    try:
        cached = _CachedResult.model_validate_json(entry.with_suffix(".json").read_bytes())
        module = entry.with_suffix(".ko").read_bytes()
    except (OSError, ValueError):
        return None
    if Blob.of(module) != cached.module:
        return None
    return BuildResult(cached.log, cached.objects, module, return_code=0, from_cache=True)


def _remember(entry: Path, result: BuildResult) -> None:
    """Only modules are kept. A failure may have been the machine's, and is worth another try."""
    if result.module is not None:
        cached = _CachedResult(
            module=Blob.of(result.module), log=result.log, objects=result.objects
        )
        files.write_atomically(entry.with_suffix(".ko"), result.module)
        files.write_atomically(entry.with_suffix(".json"), cached.to_json())
