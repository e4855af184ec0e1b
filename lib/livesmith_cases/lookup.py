"""Finds cases across runs: by their name, by a fix that they hold, or by what they built."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable

from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.base import Blob
from livesmith_contracts.history import History, Stored
from livesmith_runtime.log import Log

_ATTEMPTS = (b'"type":"AttemptPrepared"', b'"type":"ApplyFailed"')


def _event(stored: Stored) -> ev.Event | None:
    """Damage is for the case's own history to report."""
    with contextlib.suppress(ev.UnreadableEvent):
        return ev.decode(stored.data)
    return None


async def cases_named(log: Log, name: str, target: str | None = None) -> list[History]:
    """Oldest first. `name` must be a case's name, since it becomes a part of a subject."""
    found: dict[str, History] = {}
    async for stored in log.read_many(subjects.cases_named(name)):
        if stored.subject not in found and (event := _event(stored)) and event.case:
            found[stored.subject] = History(event.case)
        if stored.subject in found:
            found[stored.subject].add(stored)
    return [history for history in found.values() if target in (None, history.ref.target)]


async def bundles_holding(log: Log, cve_id: str) -> list[History]:
    """In every line, oldest first."""
    refs = []
    async for stored in log.read(subjects.ALL_LINES):
        event = _event(stored)
        if event and isinstance(asked := event.data, ev.BundleRequested):
            target, bundle = asked.target.fingerprint, asked.bundle
            if any(fix.cve_id == cve_id for fix in bundle.fixes):
                refs.append(ev.CaseRef(run_id=event.run_id, target=target, name=bundle.name))
    return await _loaded(log, refs)


async def builders_of(log: Log, word: str) -> list[History]:
    """By a module's name, or the start of its digest or of a package's."""

    def is_called(fact: ev.Fact) -> bool:
        if not isinstance(fact, ev.BuildSucceeded):
            return False
        blobs = (fact.module.blob, *(package.blob for package in fact.packages))
        return fact.module.name == word or any(blob.sha256.startswith(word) for blob in blobs)

    return await _search(log, word, is_called)


async def revoked_cases(log: Log) -> list[History]:
    return await _search(log, '"type":"CaseRevoked"', lambda fact: isinstance(fact, ev.CaseRevoked))


async def built_or_taught(log: Log, fits: Callable[[str, Blob], Awaitable[bool]]) -> list[History]:
    """The cases with a patch that `fits` its target, and those that took anything from memory."""
    refs = []
    async for stored in log.scan(0, await log.position(), subjects.ALL_CASES):
        event = _event(stored) if any(mark in stored.data for mark in _ATTEMPTS) else None
        made = event.data if event else None
        if event and event.case and isinstance(made, ev.AttemptPrepared | ev.ApplyFailed):
            taught = made.rewrite and any(rule.precedent for rule in made.rewrite.substitutions)
            if taught or (made.patch and await fits(event.case.target, made.patch)):
                refs.append(event.case)
    return await _loaded(log, refs)


async def _search(log: Log, words: str, fits: Callable[[ev.Fact], bool]) -> list[History]:
    """Reads the whole log, and parses only the messages that have the words."""
    refs, mark = [], words.encode()
    async for stored in log.scan(0, await log.position(), subjects.ALL_CASES):
        if mark in stored.data and (event := _event(stored)) and event.case and fits(event.data):
            refs.append(event.case)
    return await _loaded(log, refs)


async def _loaded(log: Log, refs: Iterable[ev.CaseRef]) -> list[History]:
    histories = [await log.load(ref) for ref in dict.fromkeys(refs)]
    return [history for history in histories if history.case]
