"""Brings the folder of the repositories in step with the log."""

import shutil
import time
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from pydantic import ValidationError

from livesmith_cases.rings import Rings
from livesmith_contracts.base import Model, digest
from livesmith_contracts.codes import ReasonCode
from livesmith_packages import empty_packages, host_packages
from livesmith_reporter.repositories import apt, dnf, signing_key
from livesmith_reporter.repositories.offers import Offer, offers_of
from livesmith_reporter.repositories.settings import PUBLIC_KEY, RepositorySettings
from livesmith_reporter.repositories.signing_key import SigningKey
from livesmith_runtime import files
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import Fault, InputError
from livesmith_runtime.settings import VERSION, Settings

_STATE = ".state"
# Release files are signed again after this share of their validity, so an outage has the rest.
_RENEW_AFTER = 1 / 7
_DAY = 24 * 3600


class Repository(Model):
    folder: str
    key_fingerprint: str
    # The rings that were out of date.
    written: tuple[str, ...]


class _Stamp(Model):
    """What a ring's files were made from. It is written after them."""

    log_id: str | None
    key_fingerprint: str
    inputs_sha256: str
    time: float
    sizes: dict[str, int]


async def update_if_kept_here(
    bus: Bus, settings: Settings, rings: Rings | None = None
) -> Repository | None:
    """None before anything is published, and on a cluster's machine that has no signing key."""
    given = RepositorySettings.load()
    has_key = given.repository_key or given.key_file(settings).exists()
    rings = rings or await Rings.load(bus)
    if has_key or (settings.nats_url is None and rings.current):
        return await update(bus, settings, rings)
    return None


async def update(bus: Bus, settings: Settings, rings: Rings | None = None) -> Repository:
    """Write what is missing or out of date. Safe beside any other writer, and to interrupt.

    A caller that keeps the `rings` saves reading them from the start.
    """
    given, rings, faults = RepositorySettings.load(), rings or Rings(), list[Fault]()
    root = given.folder(settings)
    _require_ours(root)
    await signing_key.make_if_missing(settings, given)
    async with files.locked(root / _STATE / "lock"):
        # Only under the lock, or a slow writer could put an older state over a newer one.
        await rings.refresh(bus)
        stamps, log_id = _stamps(root), await bus.log.identity()
        if any(stamp.log_id not in (None, log_id) for stamp in stamps.values()):
            raise InputError(
                f"The repositories in {root} are those of another log.",
                hint="Check LIVESMITH_HOME and --nats-url, or set LIVESMITH_REPOSITORY to "
                "another folder.",
            )
        offers = {ring: await offers_of(bus, rings, ring) for ring in rings.in_use}
        inputs = {ring: _inputs_digest(found, settings, given) for ring, found in offers.items()}
        due = [r for r in offers if not _is_current(root, stamps.get(r), inputs[r], given)]
        if due:
            async with signing_key.opened(settings, given) as key:
                _require_same_key(root, list(stamps.values()), key)
                files.write_atomically(root / PUBLIC_KEY, key.public)
                for ring in due:
                    started = time.time()
                    try:
                        await _write_ring(bus, settings, given, ring, offers[ring], key)
                    except Fault as fault:  # one ring's trouble holds no other ring up
                        faults.append(fault)
                        continue
                    stamps[ring] = _Stamp(
                        log_id=log_id,
                        key_fingerprint=key.fingerprint,
                        inputs_sha256=inputs[ring],
                        time=started,
                        sizes=_sizes(root, ring),
                    )
                    files.write_atomically(root / _STATE / f"{ring}.json", stamps[ring].to_json())
        for ring in stamps.keys() - offers.keys():
            for folder in filter(Path.exists, _folders(root, ring)):
                shutil.rmtree(folder)
            (root / _STATE / f"{ring}.json").unlink()
    if faults:
        raise faults[0]
    fingerprint = stamps[rings.names[0]].key_fingerprint
    return Repository(folder=str(root), key_fingerprint=fingerprint, written=tuple(due))


async def _write_ring(
    bus: Bus,
    settings: Settings,
    given: RepositorySettings,
    ring: str,
    offers: Sequence[Offer],
    key: SigningKey,
) -> None:
    root, valid_for = given.folder(settings), timedelta(days=given.repository_valid_days)
    with files.scratch(settings.home / "scratch/repository") as scratch:
        listed = _contents(await host_packages(scratch / "host"))
        unlisted: dict[str, bytes] = {}
        advisories: dict[str, Offer] = {}
        lost: list[Fault] = []
        for offer in (offer for offer in offers if offer.is_kept):
            try:
                packages = await _packages(bus, offer, scratch)
            except Fault as fault:  # or the old index would go on offering what was withdrawn
                lost += [] if offer.held_back else [fault]
                continue
            (unlisted if offer.held_back else listed).update(packages)
            if not offer.held_back:
                advisories |= dict.fromkeys(_only(".rpm", packages), offer)
        if "apt" in given.repository_formats:
            debs = _only(".deb", listed), _only(".deb", unlisted)
            await apt.write(root, ring, *debs, key, valid_for, scratch / "apt")
        if "dnf" in given.repository_formats:
            rpms = _only(".rpm", listed), _only(".rpm", unlisted)
            await dnf.write(root, ring, *rpms, advisories, key, scratch / "dnf")
    if lost:
        raise lost[0]


async def _packages(bus: Bus, offer: Offer, scratch: Path) -> dict[str, bytes]:
    release = offer.release
    if not release.cves:
        made = await empty_packages(
            release.target, release.line, release.number, offer.time, scratch
        )
        return _contents([made.rpm, *filter(None, [made.deb])])
    if any(Path(file.name).name != file.name or file.name[:1] in ".-" for file in offer.packages):
        raise Fault(
            ReasonCode.INTERNAL_ERROR,
            f"A package of {release.bundle} has a name that is no plain file's.",
            hint="Check who can write to the log as a builder.",
        )
    return {file.name: await bus.blobs.get(file.blob) for file in offer.packages}


def _contents(paths: Sequence[Path]) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in paths}


def _only(suffix: str, packages: dict[str, bytes]) -> dict[str, bytes]:
    return {name: data for name, data in packages.items() if name.endswith(suffix)}


def _inputs_digest(offers: Sequence[Offer], settings: Settings, given: RepositorySettings) -> str:
    parts = (
        VERSION,
        digest(signing_key.read(settings, given)),
        given.repository_formats,
        given.repository_valid_days,
        [(offer.release.bundle_run, str(offer.time), offer.held_back) for offer in offers],
    )
    return digest(repr(parts).encode())


def _folders(root: Path, ring: str) -> tuple[Path, ...]:
    return (*apt.folders(root, ring), dnf.folder(root, ring))


def _sizes(root: Path, ring: str) -> dict[str, int]:
    found = [root / PUBLIC_KEY, dnf.folder(root, ring) / "repodata/repomd.xml"]
    found += (path for folder in _folders(root, ring) for path in folder.rglob("*"))
    return {str(path.relative_to(root)): path.stat().st_size for path in found if path.is_file()}


def _stamps(root: Path) -> dict[str, _Stamp]:
    found = {}
    for file in (root / _STATE).glob("*.json"):
        try:
            found[file.stem] = _Stamp.model_validate_json(file.read_bytes())
        except ValidationError:  # as after a power cut. Its ring is written again.
            file.unlink()
    return found


def _is_current(root: Path, stamp: _Stamp | None, inputs: str, given: RepositorySettings) -> bool:
    if stamp is None or stamp.inputs_sha256 != inputs:
        return False
    is_fresh = 0 <= time.time() - stamp.time < given.repository_valid_days * _DAY * _RENEW_AFTER
    sizes = stamp.sizes.items()
    return is_fresh and all(
        (root / n).is_file() and (root / n).stat().st_size == s for n, s in sizes
    )


def _require_ours(root: Path) -> None:
    has_others = any((root / name).exists() for name in ("apt", "dnf"))
    if has_others and not any((root / name).exists() for name in (_STATE, PUBLIC_KEY)):
        raise InputError(
            f"{root} holds a repository that livesmith did not write.",
            hint="Set LIVESMITH_REPOSITORY to a folder of its own.",
        )


def _require_same_key(root: Path, stamps: Sequence[_Stamp], key: SigningKey) -> None:
    if others := {stamp.key_fingerprint for stamp in stamps} - {key.fingerprint}:
        raise InputError(
            f"The repositories in {root} are signed with the key {min(others)}, and hosts would "
            f"refuse this one, {key.fingerprint}.",
            hint="Give the old key in LIVESMITH_REPOSITORY_KEY. To change keys, delete the folder "
            "and enroll every host again.",
        )
