"""Taking a fix off the hosts: each ring gets its own bundle again, less that fix.

Only the withdrawal is recorded. What is left to do follows from the log, so anybody can go on.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from livesmith_cases import releasing
from livesmith_cases.bundles import bundling
from livesmith_cases.bundles.line import Line, Request, all_requested
from livesmith_cases.rings import Rings
from livesmith_cases.rulings import Rulings
from livesmith_cases.runs import new_run_id
from livesmith_contracts.base import Blob, Model
from livesmith_contracts.events import BundleRequested, NewerEvent, UnreadableEvent
from livesmith_contracts.inputs import BundledFix, TargetPin
from livesmith_contracts.rings import BundleReleased, FixWithdrawn, WithdrawalUndone
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import InputError, LivesmithError
from livesmith_runtime.log import Author
from livesmith_runtime.text import one_line


class Replacement(Model):
    """A ring that still waits for its bundle without a withdrawn fix."""

    ring: str
    kernel_version: str
    state: Literal["due", "building", "failed"]
    bundle: str | None = None
    run_id: str | None = None
    detail: str = ""


@dataclass(frozen=True)
class _Need:
    current: BundleReleased
    line: Line
    held: Request
    fixes: tuple[BundledFix, ...]
    # The id of the kernel's newest withdrawal. A bundle that fails is tried once for each.
    withdrawal: str
    reason: str
    # The bundle that has these fixes, if one was asked for.
    found: Request | None = None


async def withdraw(
    bus: Bus, author: Author, cves: Sequence[str], reason: str, release: str | None = None
) -> list[FixWithdrawn]:
    """From every kernel that has a bundle with it. To repeat it tries a failed bundle again."""
    patches: dict[str, dict[str, set[Blob]]] = {}  # by target and CVE
    targets: dict[str, TargetPin] = {}
    for _, asked in await all_requested(bus):
        if release in (None, asked.target.release):
            targets[asked.target.fingerprint] = asked.target
            bundled = patches.setdefault(asked.target.fingerprint, {})
            for fix in asked.bundle.fixes:
                bundled.setdefault(fix.cve_id, set()).add(fix.patch)
    if unknown := sorted(set(cves).difference(*patches.values())):
        raise InputError(
            f"No bundle{f' for {release}' if release else ''} holds {', '.join(unknown)}.",
            hint="`livesmith bundles` lists them. To keep a success out of all bundles, revoke it.",
        )
    facts = [
        fact
        for on, bundled in patches.items()
        if bundled.keys() & cves
        for fact in await _with_twins(bus, targets[on], bundled, cves, reason)
    ]
    rings = Rings()

    async def record(fact: FixWithdrawn) -> None:
        await rings.record(bus, author, lambda _: fact)

    for fact in facts:
        await record(fact)
    return facts


async def _with_twins(
    bus: Bus, target: TargetPin, bundled: Mapping[str, set[Blob]], cves: Sequence[str], reason: str
) -> list[FixWithdrawn]:
    """A bundle makes a change once for all the CVEs that share it, so they must all go."""
    rulings = Rulings(bus)
    edits = {p: await rulings.edits_of(p) or p.sha256 for of in bundled.values() for p in of}
    named = {edits[patch]: cve for cve in cves for patch in bundled.get(cve, ())}
    facts = []
    for cve, patches in bundled.items():
        if found := sorted((p.sha256, named[edits[p]]) for p in patches if edits[p] in named):
            why = reason if cve in cves else f"It has the same patch as {found[0][1]}. {reason}"
            digests = tuple(sha256 for sha256, _ in found)
            facts.append(
                FixWithdrawn(target=target, cve_id=cve, reason=why, patches_sha256=digests)
            )
    return facts


async def undo(
    bus: Bus, author: Author, cves: Sequence[str], reason: str, release: str | None = None
) -> list[WithdrawalUndone]:
    done: list[WithdrawalUndone] = []

    def standing(rings: Rings) -> list[FixWithdrawn]:
        named = (each for each in rings.withdrawn if each.cve_id in cves)
        return [each for each in named if release in (None, each.target.release)]

    def decide(rings: Rings) -> WithdrawalUndone | None:
        for each in standing(rings):
            return WithdrawalUndone(target=each.target, cve_id=each.cve_id, reason=reason)
        return None

    rings = await Rings.load(bus)
    if unknown := sorted(set(cves) - {each.cve_id for each in standing(rings)}):
        raise InputError(
            f"{', '.join(unknown)} is not withdrawn.", hint="`livesmith rings` shows what is."
        )
    while (fact := decide(rings)) and await rings.record(bus, author, decide):
        done.append(fact)
    return done


async def pending(bus: Bus, rings: Rings) -> list[Replacement]:
    needs, unreadable = await _needs(bus, rings)
    return [*map(_state, needs), *unreadable]


async def advance(bus: Bus, author: Author, rings: Rings | None = None) -> list[Replacement]:
    """Ask for the bundles that are due, and release those that passed. Gives what is left."""
    stuck: dict[tuple[str, str], str] = {}
    rings = rings or Rings()
    while True:
        await rings.refresh(bus)
        needs, unreadable = await _needs(bus, rings, stuck)
        for need in (need for need in needs if _place(need) not in stuck):
            try:
                if await _step(bus, author, need):
                    break
            except LivesmithError as error:  # one ring's trouble holds no other up
                stuck[_place(need)] = one_line(f"{error} {error.hint}", 1000)
                break
        else:
            return [*(_state(need, stuck.get(_place(need))) for need in needs), *unreadable]


def _place(need: _Need) -> tuple[str, str]:
    return need.current.ring, need.current.target.release


async def _needs(
    bus: Bus, rings: Rings, stuck: Collection[tuple[str, str]] = ()
) -> tuple[list[_Need], list[Replacement]]:
    """The last ring comes first, and so gets the lowest number: promotion must stay an upgrade.

    Also gives the rings whose line cannot be read.
    """
    needs, unreadable, lines = [], [], dict[tuple[str, str], Line]()
    # For each line, the number and the fixes of the newest replacement in a later ring.
    floors: dict[tuple[str, str], tuple[int, tuple[str, ...]]] = {}
    newest = {
        event.data.target.fingerprint: event.id
        for event in rings.events
        if isinstance(event.data, FixWithdrawn)
    }
    order = rings.in_use
    for place, current in sorted(rings.current.items(), key=lambda it: -order.index(it[0][0])):
        target, key = current.target, (current.target.fingerprint, current.line)
        floor, theirs = floors.get(key, (0, ()))
        withdrawn = rings.to_replace.get(place, [])
        is_overtaken = current.number < floor and bool(set(current.cves) - set(theirs))
        if withdrawn or (is_overtaken and current.ring not in rings.paused):
            try:
                line = lines[key] = lines.get(key) or await Line.load(bus, target, current.line)
                held = next(each for each in line.requests if each.run_id == current.bundle_run)
                fixes = await _remaining(bus, rings, target, held)
            except (NewerEvent, UnreadableEvent) as error:
                detail = one_line(f"Its bundles cannot be read: {error}", 1000)
                unreadable.append(
                    Replacement(
                        ring=place[0], kernel_version=place[1], state="failed", detail=detail
                    )
                )
                continue
            said = {
                each.cve_id: f"{each.cve_id} was withdrawn: {each.reason}" for each in withdrawn
            }
            reason = " ".join(said.values()) or "A withdrawal gave a later ring a higher number."
            need = _Need(current, line, held, fixes, newest[key[0]], one_line(reason, 2000))
            found = _made_for(need, max(floor, current.number + 1))
            needs.append(replace(need, found=found))
            if place in stuck and not found:  # to wait for its number would be to wait for ever
                continue
            number = found.bundle.number if found else line.last_number + 1
            floors[key] = max((floor, theirs), (number, tuple(fix.cve_id for fix in fixes)))
        elif current.is_replacement:
            floors[key] = max((floor, theirs), (current.number, current.cves))
    return needs, unreadable


async def _remaining(
    bus: Bus, rings: Rings, target: TargetPin, held: Request
) -> tuple[BundledFix, ...]:
    """A revoked fix goes too, since no bundle may hold it."""
    rulings = Rulings(bus)
    return tuple(
        [
            fix
            for fix in held.bundle.fixes
            if not rings.withdrawal_of(target, fix)
            and not await rulings.against_fix(target.fingerprint, fix.cve_id, fix.run_id, fix.patch)
        ]
    )


def _made_for(need: _Need, least_number: int) -> Request | None:
    wanted = {fix.cve_id: fix.patch for fix in need.fixes}
    for request in reversed(need.line.requests):
        bundle = request.bundle
        is_same = {fix.cve_id: fix.patch for fix in bundle.fixes} == wanted
        may_serve = request.open or _passed(request) or bundle.withdrawal == need.withdrawal
        if is_same and may_serve and bundle.number >= least_number:
            return request
    return None


def _passed(request: Request) -> bool:
    return request.has_passed and not request.is_revoked


def _state(need: _Need, trouble: str | None = None) -> Replacement:
    found = need.found
    outcome = found.case.outcome if found and found.case else None
    if found and outcome and not _passed(found):
        why = outcome.failure or outcome.skip
        trouble = one_line(why.summary if why else "It holds a revoked fix.", 1000)
    return Replacement(
        ring=need.current.ring,
        kernel_version=need.current.target.release,
        state="failed" if trouble else "building" if found and found.open else "due",
        bundle=found.bundle.name if found else None,
        run_id=found.run_id if found else None,
        detail=trouble or "",
    )


async def _step(bus: Bus, author: Author, need: _Need) -> bool:
    """True if the log has changed, whoever changed it."""
    target, found = need.current.target, need.found
    if found is None:
        line, number = need.current.line, need.line.last_number + 1
        bundle = await bundling.compose(bus, target, line, number, need.fixes, need.held)
        bundle = bundle.model_copy(update={"withdrawal": need.withdrawal})
        fact = BundleRequested(target=target, bundle=bundle)
        await bus.log.extend_line(new_run_id(), fact, author, need.line.head)
    elif _passed(found):
        await releasing.require_shippable(bus, target, found)
        await _release(bus, author, need, found)
    elif found.case or found.open:
        return False
    else:
        await bundling.start_if_missing(bus, author, target, found.bundle, found.run_id)
    return True


async def _release(bus: Bus, author: Author, need: _Need, request: Request) -> None:
    """A pause does not stop it."""
    target = need.current.target
    fact = releasing.as_released(target, request, need.current.ring, need.reason)

    def decide(rings: Rings) -> BundleReleased | None:
        is_clean = not any(rings.withdrawal_of(target, fix) for fix in request.bundle.fixes)
        is_unchanged = rings.current.get(_place(need)) == need.current
        return (
            fact.model_copy(update={"is_replacement": True}) if is_clean and is_unchanged else None
        )

    await Rings().record(bus, author, decide)
