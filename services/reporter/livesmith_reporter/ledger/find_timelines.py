"""From what a person has in hand (a CVE, a bundle, or a module from a host) to its stories."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from livesmith_cases import lookup
from livesmith_cases.operations import Context, operation
from livesmith_cases.rulings import Rulings, generations
from livesmith_contracts.api import Asked, Role
from livesmith_contracts.base import Model, Sha256, digest
from livesmith_contracts.events import CaseRef
from livesmith_contracts.fleet import Delivery
from livesmith_contracts.history import History
from livesmith_kernel.binary import elf
from livesmith_reporter.fleet.delivery import delivery_of
from livesmith_reporter.fleet.state import Fleet, fleet_of
from livesmith_reporter.timeline import BuiltModule, CaseStory, story
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import one_line, read_limited

MAX_FILE_BYTES = 256 * 2**20
_CVE = re.compile(r"CVE-[0-9]{4}-[0-9]{4,50}")
_BUNDLE = re.compile(r"bundle-[a-z][a-z0-9]{0,19}-[0-9]{1,9}")
_DIGEST = re.compile(r"[0-9a-f]{12,64}")
_MODULE = re.compile(r"livepatch_[a-z0-9_]{1,54}")


class Timeline(Model):
    asked: str
    # What speaks against having it loaded.
    warnings: tuple[str, ...]
    cases: tuple[CaseStory, ...]
    # Of a CVE.
    delivery: Delivery = Delivery()


class TimelineRequest(Asked):
    what: str = Field(
        max_length=4096, description="A CVE id, a bundle's name, or a module's name or SHA-256."
    )
    file_sha256: Sha256 | None = Field(
        None, description="Of a module or package in hand. `what` is then its module name, or ''."
    )


@operation("/timeline", Role.READ, reads=True)
async def get_timeline(context: Context, asked: TimelineRequest) -> Timeline:
    """The story of a CVE across runs, or of a bundle or a module, with what speaks against it."""
    if asked.file_sha256:
        return await _of_file(context.bus, asked.file_sha256, asked.what)
    if _CVE.fullmatch(cve_id := asked.what.strip().upper()):
        return await _of_cve(fleet_of(context), cve_id)
    return await tell(context.bus, asked.what)


async def _of_cve(fleet: Fleet, cve_id: str) -> Timeline:
    log = fleet.bus.log
    found = await lookup.cases_named(log, cve_id) + await lookup.bundles_holding(log, cve_id)
    delivery = await delivery_of(fleet, cve_id)
    # The watch may have passed over it, and then it has no case.
    cases = () if delivery.milestones and not found else _stories(found, cve_id)
    return Timeline(asked=cve_id, warnings=(), cases=cases, delivery=delivery)


def request_fields(what: str) -> dict[str, str]:
    """A file is read where the command runs, so a server opens no path that it is sent."""
    is_name = _CVE.fullmatch(what.upper()) or _BUNDLE.fullmatch(what.lower())
    if is_name or not os.path.isfile(what):  # noqa: PTH113 (Path raises on a name that is too long)
        return {"what": what}
    data = read_limited(Path(what), MAX_FILE_BYTES, "module")
    try:
        name = elf.modinfo(data).get("name", "")
    except elf.ElfError:
        name = ""
    return {"what": name if _MODULE.fullmatch(name) else "", "file_sha256": digest(data)}


async def tell(bus: Bus, asked: str) -> Timeline:
    word = asked.strip().lower().removeprefix("sha256:")
    name = Path(word).name.removesuffix(".ko").replace("-", "_")
    if _BUNDLE.fullmatch(word):
        cases = _stories(await lookup.cases_named(bus.log, word), word)
        warnings = [said for case in cases for said in await _against(bus, case, case.modules)]
        return Timeline(asked=word, warnings=tuple(warnings), cases=cases)
    if _DIGEST.fullmatch(word):
        return await _of_module(bus, word, await lookup.builders_of(bus.log, word))
    if _MODULE.fullmatch(name) and "/" not in word:
        return await _of_module(bus, name, await lookup.builders_of(bus.log, name))
    raise InputError(
        f"{one_line(asked, 100)} is no CVE id, bundle, module name, digest or file.",
        hint="Give one such as CVE-2026-12345, bundle-main-1, a name from /sys/kernel/livepatch, "
        "12 or more digits of a SHA-256, or the path of a module or its RPM.",
    )


async def _of_file(bus: Bus, sha256: str, name: str) -> Timeline:
    if found := await lookup.builders_of(bus.log, sha256):
        return await _of_module(bus, sha256, found)
    if not _MODULE.fullmatch(name):
        raise InputError(
            "No build in this log made this file, and it has no module name of livesmith's.",
            hint="Decompress it if it is compressed. Check --server or LIVESMITH_HOME too.",
        )
    told = await _of_module(bus, name, await lookup.builders_of(bus.log, name))
    differs = (
        f"This file calls itself {name}, but no build in this log made these bytes. It was signed, "
        "stripped or altered since, or was built elsewhere."
    )
    return told.model_copy(update={"warnings": (differs, *told.warnings)})


async def _of_module(bus: Bus, word: str, found: list[History]) -> Timeline:
    cases, warnings, is_delivered = _stories(found, word), [], False
    for case in cases:
        modules = [module for module in case.modules if _is_called(module, word)]
        is_delivered |= any(module.delivered for module in modules)
        warnings += await _against(bus, case, modules)
    if not (is_delivered or warnings):
        warnings.append("This module was built, but is no case's success.")
    return Timeline(asked=word, warnings=tuple(dict.fromkeys(warnings)), cases=cases)


def _is_called(module: BuiltModule, word: str) -> bool:
    digests = (module.sha256, module.package_sha256 or "")
    return module.name == word or any(each.startswith(word) for each in digests)


async def _against(bus: Bus, case: CaseStory, modules: Sequence[BuiltModule]) -> list[str]:
    """A revocation or a rejection in any run counts against every module of that patch."""
    said = [f"{case.name} holds a revoked fix. {flag}" for flag in case.revoked_fixes]
    ref = CaseRef(run_id=case.run_id, target=case.target, name=case.name)
    rulings, folded = Rulings(bus), (await bus.log.load(ref)).case
    for each in generations(folded) if folded else ():
        if any(module.generation == each.generation for module in modules):
            against = (fact.ruling for fact in await rulings.against(each))
            said += [str(ruling) for ruling in against if ruling.as_revocation() not in each.flags]
    return said


def _stories(found: list[History], asked: str) -> tuple[CaseStory, ...]:
    found = sorted((h for h in found if h.case), key=lambda history: history.stored[0].sequence)
    if not found:
        raise InputError(
            f"This log knows nothing of {asked}.",
            hint="Check --server or LIVESMITH_HOME. `livesmith status` lists the runs.",
        )
    return tuple(map(story, found))
