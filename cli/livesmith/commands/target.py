"""`livesmith target`"""

from collections.abc import Sequence
from enum import StrEnum, auto
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from livesmith import console
from livesmith.commands import options
from livesmith.session import execute
from livesmith_kernel import distributions
from livesmith_kernel import target as targets
from livesmith_kernel.cover import patches
from livesmith_kernel.cover.plan import Coverage
from livesmith_kernel.prepare import deb_kernel, host, rpm_kernel, rpms, source
from livesmith_kernel.prepare.progress import Progress
from livesmith_kernel.target import Target
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import Settings, load_settings

app = typer.Typer(no_args_is_help=True, help="Prepare and list the kernels that can be patched.")


class BaseConfig(StrEnum):
    TINYCONFIG = auto()
    DEFCONFIG = auto()
    MINIMAL = auto()


@app.command()
def prepare(
    release: Annotated[
        str | None,
        typer.Argument(metavar="[RELEASE]", help="A Debian or Anolis kernel, as in `uname -r`."),
    ] = None,
    kernel_version: Annotated[
        str | None, typer.Option(metavar="REL", help="The same as RELEASE.")
    ] = None,
    tree: Annotated[
        Path | None,
        typer.Option(
            "--source",
            metavar="DIR",
            help="A kernel tree to compile. With --deb, the packages' source.",
        ),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Its config. Default: DIR/.config")
    ] = None,
    base: Annotated[
        BaseConfig | None, typer.Option(help="Lay the config over this one, as a fragment.")
    ] = None,
    as_json: options.Json = False,
    cover: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATCH...",
            help="Add the options that compile what these patches, or folders of them, touch.",
        ),
    ] = None,
    more: Annotated[list[Path] | None, typer.Argument(metavar="", hidden=True)] = None,
    rpm: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH...", help="A kernel's RPMs, or their folder."),
    ] = None,
    rpm_key: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A key that RPMs may be signed with. Default: Anolis's."),
    ] = None,
    unsigned: Annotated[
        bool, typer.Option("--unsigned", help="Check the RPMs' digests, and no signature.")
    ] = False,
    measure_workloads: Annotated[
        bool, typer.Option("--measure-workloads", help="Also do what `workloads measure` does.")
    ] = False,
    deb: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH...", help="A kernel's .deb files, or their folder."),
    ] = None,
) -> None:
    """Install what is missing, and get a kernel ready. Safe to interrupt and to repeat."""
    settings, bars = load_settings(), console.Bars()
    if cover:  # an option takes one value, so the rest of `--cover *.patch` arrives as arguments
        cover, release, more = (
            [*cover, *([Path(release)] if release else []), *(more or [])],
            None,
            None,
        )
    if rpm:  # and likewise the rest of `--rpm *.rpm`
        rpm, more = [*rpm, *(more or [])], None
        if release and release.endswith(".rpm"):
            rpm, release = [*rpm, Path(release)], None
    if deb:
        deb, more = [*deb, *(more or [])], None
        if release and (release.endswith(("deb", ".xz")) or "/" in release):
            deb, release = [*deb, Path(release)], None
    release = release or kernel_version
    compiles = bool(tree and not deb)
    if (
        bool(release or rpm or deb) == compiles
        or more
        or (rpm and deb)
        or (not compiles and (config or base or cover))
    ):
        raise InputError(
            "Name a kernel release, its packages with --deb or --rpm, or a tree with --source and "
            "--config.",
            hint="For example: livesmith target prepare 6.1.0-47-cloud-amd64",
        )
    distribution = distributions.of_release(release) if release and not deb else None
    from_rpms = bool(rpm or (distribution and distribution.USES_RPMS))
    if (rpm_key and unsigned) or ((rpm_key or unsigned) and not from_rpms):
        raise InputError(
            "Give either --rpm-key or --unsigned, and only for a kernel's RPMs.",
            hint="For example: livesmith target prepare --rpm DIR --rpm-key FILE",
        )
    keys = None if unsigned else rpms.read_keys(rpm_key or [])
    if deb:
        host.set_up(settings, bars, host.FOR_DEBS)
        image_for = distributions.compiler_image
        target = execute(deb_kernel.from_files(deb, tree, release, image_for, settings, bars))
    elif tree:
        to_cover = patches.read(cover or ())
        if cover and not (config or base or (tree / ".config").exists()):
            base = BaseConfig.MINIMAL
        if not config and base is not BaseConfig.MINIMAL and not (cover and base):
            config = tree / ".config"
        host.set_up(settings, bars)
        target = execute(source.prepare(tree, config, base, settings, bars, to_cover))
    elif rpm:
        target = _from_rpms(release, rpm, keys, settings, bars)
    else:
        target = prepare_release(str(release), settings, bars, keys=keys)
    # A target that was copied here has come without its compiler's image.
    execute(distributions.toolchain_for(target.pin, settings, bars))
    _prepare_workloads(target, settings, measure_workloads)
    if as_json:
        console.print_json(target.pin.model_dump())
    else:
        print(f"{target.release} is ready.")
    if cover:
        planned = Coverage.model_validate_json(target.cover_file.read_bytes())
        coverage = planned.checked(target.compiled_files)
        console.say(f"It compiles {len(coverage.files)} of the files that the patches touch.")
        for gap in coverage.gaps:
            console.say(str(gap), "yellow")
        raise typer.Exit(1 if coverage.gaps else 0)


def _prepare_workloads(target: Target, settings: Settings, measure: bool) -> None:
    """Their tools are fetched now, so that a verifier needs no network."""
    from livesmith.commands import workloads
    from livesmith_verifier.workloads import plan

    if why := plan.obstacle(target, settings):
        console.say(f"Modules for this target will be verified without workloads: {why}.", "yellow")
    else:
        work = workloads.measure_all if measure else workloads.with_tools
        execute(work(target, settings))


def _from_rpms(
    release: str | None,
    paths: Sequence[Path],
    keys: Sequence[bytes] | None,
    settings: Settings,
    progress: Progress,
) -> Target:
    """With `keys` None, unsigned."""
    host.set_up(settings, progress, host.FOR_RPMS)
    if keys is not None and not (keys := keys or execute(distributions.rpm_keys(settings))):
        raise InputError(
            "There is no key to check the RPMs' signatures with: neither this machine nor the "
            "builder image has a distribution's.",
            hint="Give --rpm-key FILE or --unsigned.",
        )
    image_for = distributions.compiler_image
    return execute(rpm_kernel.from_files(paths, keys, release, image_for, settings, progress))


def prepare_release(
    release: str,
    settings: Settings,
    progress: Progress,
    *meanwhile: host.EarlyWork,
    keys: Sequence[bytes] | None = (),
) -> Target:
    ready, work = targets.find(settings.cache, release), list(meanwhile)
    if not ready:
        if not (distribution := distributions.of_release(release)):
            known = " and ".join(each.NAME for each in distributions.ALL)
            raise InputError(
                f"The target {release} is unknown: only the kernels of {known} are prepared by "
                "name.",
                hint="Give its packages with --deb or --rpm, or its tree and config: "
                "livesmith target prepare --source DIR --config FILE",
            )
        if distribution.USES_RPMS:
            host.set_up(settings, progress, host.FOR_RPMS)
        work.insert(0, partial(distribution.prepare, release, keys, settings))
    execute(host.set_up_beside(settings, progress, *work))
    return Target(targets.targets_folder(settings.cache) / release)


@app.command("list")
def list_targets(as_json: options.Json = False) -> None:
    """Show the prepared targets."""
    pins = [target.pin for target in targets.installed(load_settings().cache)]
    if as_json:
        console.print_json([pin.model_dump() for pin in pins])
    elif pins:
        rows = ((pin.release, pin.kind, pin.fingerprint[:16], pin.compiler) for pin in pins)
        console.print_table(("Release", "Kind", "Fingerprint", "Compiler"), rows)
    else:
        print("No target is prepared. Start with `livesmith target prepare RELEASE`.")
