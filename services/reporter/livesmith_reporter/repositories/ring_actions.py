"""What a person does to the rings. Each action is recorded, and then reaches the repositories."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, StringConstraints

from livesmith_cases import releasing, withdrawal
from livesmith_cases.bundles.line import Line, all_requested
from livesmith_cases.operations import Context, PlainReason, operation
from livesmith_cases.rings import Rings
from livesmith_contracts.api import Asked, CveId, Problem, Role
from livesmith_contracts.base import LineName, Model, Release
from livesmith_contracts.inputs import TargetPin
from livesmith_contracts.rings import RingName
from livesmith_reporter.bundle_records import BundleName, find_bundle
from livesmith_reporter.repositories import writer
from livesmith_runtime.errors import InputError, LivesmithError

LATEST = "latest"
_Bundle = tuple[TargetPin, str, int]


class PublishRequest(Asked):
    bundle: BundleName | Annotated[str, StringConstraints(pattern=f"^{LATEST}$")] | None = None
    kernel_version: Release | None = None
    line: LineName = "main"
    ring: RingName | None = None
    reason: PlainReason = "Published by hand."
    switch: bool = False


class PromoteRequest(Asked):
    ring: RingName
    bundle: BundleName | None = None
    kernel_version: Release | None = None
    reason: PlainReason = "Promoted by hand."
    switch: bool = False


class PauseRequest(Asked):
    ring: RingName
    reason: PlainReason


class WithdrawRequest(Asked):
    cves: tuple[CveId, ...] = Field(min_length=1, max_length=500, fail_fast=True)
    reason: PlainReason
    kernel_version: Release | None = None
    undo: bool = False


class Given(Model):
    ring: str
    kernel_version: str
    bundle: str
    # False if the ring had this bundle or a later one.
    is_new: bool


class RingsChanged(Model):
    # False if there was nothing to record.
    changed: bool
    released: tuple[Given, ...] = ()
    replacements: tuple[withdrawal.Replacement, ...] = ()
    # The kernels that were refused while others were not, or why no repository was written.
    problems: tuple[Problem, ...] = ()
    # None where another machine, or nothing yet, keeps the repositories.
    repository: writer.Repository | None = None


@operation("/rings/publish", Role.RELEASE)
async def publish(context: Context, asked: PublishRequest) -> RingsChanged:
    """Give a bundle, or each kernel's `latest`, to a ring. Without one, only write the files."""
    bus = context.bus
    if asked.bundle is None:
        if asked.ring or asked.kernel_version or asked.switch or asked.line != "main":
            raise InputError(
                "No bundle is named, so there is nothing to give to a ring.",
                hint=f"Name one, or `{LATEST}`. Without one, `publish` takes no options.",
            )
        return RingsChanged(changed=False, repository=await writer.update(bus, context.settings))
    ring = asked.ring or (await Rings.load(bus)).names[0]
    if asked.bundle == LATEST:
        bundles = await _newest(context, asked)
    else:
        _, found = await find_bundle(bus, asked.bundle, asked.kernel_version)
        bundles = [(found.target, found.bundle.line, found.bundle.number)]
    return await _release(context, bundles, ring, asked.reason, None, asked.switch)


@operation("/rings/promote", Role.RELEASE)
async def promote(context: Context, asked: PromoteRequest) -> RingsChanged:
    """Give a ring the bundles that the ring before it has."""
    rings = await Rings.load(context.bus)
    rings.require(asked.ring)
    if not (at := rings.names.index(asked.ring)):
        raise InputError(
            f"{asked.ring} is the first ring, so nothing is promoted to it.",
            hint=f"Name the ring that is to get the bundles, or run `livesmith publish {LATEST}`.",
        )
    source = rings.names[at - 1]
    bundles = [
        (held.target, held.line, held.number)
        for (ring, kernel), held in rings.current.items()
        if ring == source and asked.kernel_version in (None, kernel)
        if asked.bundle in (None, held.bundle)
    ]
    if not bundles:
        kernel = f" for {asked.kernel_version}" if asked.kernel_version else ""
        raise InputError(
            f"The ring {source} has no {asked.bundle or 'bundle'}{kernel}.",
            hint="`livesmith rings` shows what each ring has.",
        )
    return await _release(context, bundles, asked.ring, asked.reason, source, asked.switch)


@operation("/rings/pause", Role.RELEASE)
async def pause(context: Context, asked: PauseRequest) -> RingsChanged:
    """Stop a ring from taking and offering bundles. Its hosts keep what they have."""
    changed = await releasing.pause(context.bus, context.author, asked.ring, asked.reason)
    return await with_repository(context, RingsChanged(changed=changed))


@operation("/rings/resume", Role.RELEASE)
async def resume(context: Context, asked: PauseRequest) -> RingsChanged:
    """Let a paused ring take and offer bundles again."""
    changed = await releasing.resume(context.bus, context.author, asked.ring, asked.reason)
    return await with_repository(context, RingsChanged(changed=changed))


@operation("/rings/withdraw", Role.RELEASE)
async def withdraw(context: Context, asked: WithdrawRequest) -> RingsChanged:
    """Take fixes off the hosts. The `replacements` are still to be built, and then released."""
    record = withdrawal.undo if asked.undo else withdrawal.withdraw
    await record(context.bus, context.author, asked.cves, asked.reason, asked.kernel_version)
    left = await withdrawal.advance(context.bus, context.author)
    return await with_repository(context, RingsChanged(changed=True, replacements=tuple(left)))


async def with_repository(context: Context, done: RingsChanged) -> RingsChanged:
    """What was recorded stands even if the files cannot be written, so that is no refusal."""
    try:
        repository = await writer.update_if_kept_here(context.bus, context.settings)
    except (LivesmithError, OSError) as error:
        hint = f"{getattr(error, 'hint', '')} Then run `livesmith publish`.".strip()
        problem = Problem(error=f"The repositories are out of date. {error}", hint=hint)
        return done.model_copy(update={"problems": (*done.problems, problem)})
    return done.model_copy(update={"repository": repository})


async def _newest(context: Context, asked: PublishRequest) -> list[_Bundle]:
    """Of a kernel release with several builds, that which was bundled last."""
    targets = {
        each.target.release: each.target
        for _, each in await all_requested(context.bus)
        if each.bundle.line == asked.line and asked.kernel_version in (None, each.target.release)
    }
    found = [
        (target, asked.line, current.bundle.number)
        for target in targets.values()
        if (current := (await Line.load(context.bus, target, asked.line)).current)
    ]
    if not found:
        kernel = f" for {asked.kernel_version}" if asked.kernel_version else ""
        raise InputError(
            f"The line {asked.line} has no verified bundle{kernel}.",
            hint="Make one with `livesmith bundle`.",
        )
    return found


async def _release(
    context: Context,
    bundles: Sequence[_Bundle],
    ring: str,
    reason: str,
    source: str | None,
    switch: bool,
) -> RingsChanged:
    """One kernel's refusal holds no other up."""
    given, refusals = [], []
    for target, line, number in bundles:
        try:
            is_new = await releasing.release(
                context.bus,
                context.author,
                target,
                line,
                number,
                ring,
                reason,
                source,
                switch=switch,
            )
        except InputError as refusal:
            refusals.append(refusal)
        else:
            name = f"bundle-{line}-{number}"
            given.append(
                Given(ring=ring, kernel_version=target.release, bundle=name, is_new=is_new)
            )
    if not given:
        raise refusals[0]
    done = RingsChanged(
        changed=any(each.is_new for each in given),
        released=tuple(given),
        problems=tuple(Problem(error=str(each), hint=each.hint) for each in refusals),
    )
    return await with_repository(context, done)
