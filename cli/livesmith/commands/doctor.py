"""`livesmith doctor`"""

import os
import platform
import shutil
from collections.abc import AsyncIterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from livesmith import console
from livesmith.commands import options
from livesmith.session import execute, open_session
from livesmith_advisor.model.settings import ModelSettings
from livesmith_kernel import distributions, toolchain
from livesmith_kernel.prepare import finish, host
from livesmith_kernel.prepare.staging import check_cache_path
from livesmith_kernel.target import Target, installed, parse_config
from livesmith_kernel.x86_64.names import MACHINE
from livesmith_reporter.repositories.settings import RepositorySettings
from livesmith_runtime import confinement, process
from livesmith_runtime.errors import LivesmithError
from livesmith_runtime.settings import Settings, load_settings
from livesmith_verifier import qemu

_ROOM_FOR_A_TARGET = 6 * 2**30
_FIX = "Run `livesmith doctor --fix`."


@dataclass(frozen=True)
class Check:
    name: str
    state: Literal["ok", "note", "problem"]
    detail: str


def doctor(
    fix: Annotated[bool, typer.Option("--fix", help="First install what is missing.")] = False,
    install_only: Annotated[
        bool,
        typer.Option(
            "--install-only", help="Install what is missing and check nothing, as for an image."
        ),
    ] = False,
    nats_url: options.NatsUrl = None,
    as_json: options.Json = False,
) -> None:
    """Check this machine, and say what to do about whatever is wrong."""
    settings = load_settings(nats_url)
    if fix or install_only:
        host.set_up(settings, console.Bars())
    if fix and not host.uses_dnf():  # Anolis has no apt-ftparchive
        host.install_for_repositories(console.Bars(), RepositorySettings.load().repository_formats)
    if install_only:
        return

    async def work() -> list[Check]:
        return [check async for check in _checks(settings)]

    checks = execute(work())
    if as_json:
        console.print_json([asdict(check) for check in checks])
    else:
        console.print_table(
            ("Check", "State", "Detail"), ((c.name, c.state, c.detail) for c in checks)
        )
    raise typer.Exit(any(check.state == "problem" for check in checks))


def _verdict(name: str, problem: str, fine: str) -> Check:
    return Check(name, "problem" if problem else "ok", problem or fine)


async def _checks(settings: Settings) -> AsyncIterator[Check]:
    machine = platform.machine()
    yield _verdict(
        "machine", "" if machine == MACHINE else f"Only {MACHINE} is supported.", machine
    )
    packages, tools = host.missing_packages(), host.missing_tools(settings)
    for name, missing in (("system packages", packages), ("unpacked tools", tools)):
        yield _verdict(name, f"Missing: {', '.join(missing)}. {_FIX}" if missing else "", "present")
    yield _repository_tools()
    yield _confinement()
    yield _folder("LIVESMITH_HOME", settings.home)
    yield _folder("LIVESMITH_CACHE", settings.cache)
    try:
        check_cache_path(settings.cache)
        if settings.nats_url or "nats-server" not in tools:
            async with open_session(settings) as session:
                version = session.bus.client.connected_server_version
            yield Check("event log", "ok", f"nats-server {version.major}.{version.minor} answers")
    except (LivesmithError, OSError) as error:
        yield Check("set-up", "problem", f"{error} {getattr(error, 'hint', '')}")
    if host.uses_dnf():
        yield _running_kernel(platform.release(), Path("/lib/modules"))
        yield await _builder_image(settings)
    yield _model()
    targets = installed(settings.cache)
    if not targets:
        yield Check("targets", "note", "None yet. Run `livesmith target prepare RELEASE`.")
    elif not packages:
        for target in targets:
            yield await _target(target, settings)
        if await qemu.accelerator(targets[0].boot_image, settings) == "kvm":
            yield Check("VM", "ok", "KVM")
        else:
            yield Check("VM", "note", "KVM is not usable, so VMs are emulated and slower.")
    for release in (*settings.vm_images, *settings.vm_hosts):
        found = next((target for target in targets if target.release == release), None)
        yield await _operators_vm(release, found, settings)


def _repository_tools() -> Check:
    missing = host.missing_for_repositories(RepositorySettings.load().repository_formats)
    said = f"Missing: {', '.join(missing)}. `livesmith publish` installs them."
    return Check("repository tools", "note" if missing else "ok", said if missing else "present")


def _confinement() -> Check:
    try:
        method = confinement.method()
    except LivesmithError as error:
        return Check("confinement", "problem", f"{error} {error.hint}")
    detail = f"Compilers run under {method}"
    if method == confinement.LANDLOCK:
        why = confinement.why_not(confinement.BUBBLEWRAP)
        detail += f". Bubblewrap would also hide which files exist, but: {why}"
    return Check("confinement", "ok", detail)


def _running_kernel(release: str, modules: Path) -> Check:
    """It may be the one to patch."""
    name = "this machine's kernel"
    try:
        config = parse_config((modules / release / "config").read_text(errors="replace"))
    except OSError:
        return Check(name, "note", f"{release}, whose config is not here")
    if problems := finish.config_problems(config):
        return Check(name, "note", f"{release} cannot be a target: {', '.join(problems)}.")
    return Check(name, "ok", f"{release}, whose config allows livepatches")


async def _builder_image(settings: Settings) -> Check:
    try:
        found = await toolchain.in_image(settings.builder_image, settings)
        return Check("builder image", "ok", f"{await found.version_of('gcc')}, {found}")
    except LivesmithError as error:
        need = "It is needed where gcc here is not a target's: see docs/anolis.md."
        return Check("builder image", "note", f"{error} {need}")


async def _target(target: Target, settings: Settings) -> Check:
    try:
        found = await distributions.toolchain_for(target.pin, settings)
        problem = _target_problem(target, await found.compiler(settings.cache / "scratch"))
    except LivesmithError as error:
        return Check(target.release, "problem", f"{error} {error.hint}")
    own_vm = target.release not in (*settings.vm_images, *settings.vm_hosts)
    if own_vm and not problem and not process.which("dropbear"):
        problem = (
            "Its VM needs dropbear. Install that, or name a disk image in LIVESMITH_VM_IMAGES."
        )
    return _verdict(
        target.release, problem, f"ready, to be built {found}" if found.image else "ready"
    )


def _model() -> Check:
    try:
        model = ModelSettings.load()
    except LivesmithError as error:
        return Check("model", "problem", f"{error} {error.hint}")
    if why_not := model.why_not():
        return Check("model", "note", f"{why_not} The rules work alone; see docs/model.md.")
    return Check("model", "ok", f"{model.model_name} at {model.base_url}; doctor does not call it")


async def _operators_vm(release: str, target: Target | None, settings: Settings) -> Check:
    # Loading asyncssh would slow every command down.
    from livesmith_verifier.machines import examine

    name = f"VM for {release}"
    if target is None:
        return Check(name, "problem", "No target has this release. `target list` names them.")
    try:
        return Check(name, "ok", await examine(target, settings))
    except LivesmithError as error:
        return Check(name, "problem", f"{error} {error.hint}")


def _folder(name: str, folder: Path) -> Check:
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        return Check(
            name, "problem", f"{existing} cannot be written. Set {name} to another folder."
        )
    free = shutil.disk_usage(existing).free
    state: Literal["ok", "note"] = "ok" if free >= _ROOM_FOR_A_TARGET else "note"
    return Check(name, state, f"{folder}, with {free / 2**30:.0f} GiB free; a target needs about 6")


def _target_problem(target: Target, compiler: str) -> str:
    parts = [target.vmlinux, target.boot_image, target.tree / "Module.symvers", target.root]
    parts += [target.tree / ".config", target.units_file, target.includes_file, target.kbuild_file]
    if lost := [part.name for part in parts if not part.exists()]:
        return f"It lacks {', '.join(lost)}. Delete {target.folder} and prepare it again."
    if compiler != target.pin.compiler:
        return f"It needs {target.pin.compiler} as gcc, and gcc here is {compiler}."
    return ", ".join(finish.config_problems(target.config))
