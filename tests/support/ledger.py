"""Runs that the real resolver, patcher and advisor decide, with made-up builds and VMs."""

import re
from dataclasses import replace

from livesmith_advisor.memory.archived import LESSONS, known_to
from livesmith_advisor.memory.reader import Reader
from livesmith_advisor.service import AdvisorService
from livesmith_cases.rulings import Rulings
from livesmith_cases.runs import create_run
from livesmith_contracts import events as ev
from livesmith_contracts.audit import Audit
from livesmith_contracts.base import digest
from livesmith_contracts.case import LONG_STEPS, SERVICE_OF, next_step
from livesmith_contracts.evidence import Upgrade
from livesmith_contracts.inputs import CaseInputs, InputFile, ListEntry, Manifest, RunSettings
from livesmith_contracts.subjects import SHARED_POOL
from livesmith_kernel.patch import unified_diff
from livesmith_patcher.service import PatcherService
from livesmith_reporter.ledger.archive import line_of, read_manifest
from livesmith_reporter.ledger.contents import EventEntry, heads
from livesmith_reporter.ledger.export import export
from livesmith_resolver.service import ResolverService
from livesmith_runtime.job import Job, Recorder
from livesmith_runtime.log import Author, Draft
from tests.support.facts import MODULE, PASSED, WHERE
from tests.support.runs import TESTER
from tests.support.stories import fix
from tests.support.toy import FILES, pin

GOOD, UNDECLARED, FULL_DISK, UNCOMPILED, NO_FIX = (f"CVE-2026-000{n}" for n in range(1, 6))
FIXES = {
    GOOD: fix("fits"),
    UNDECLARED: fix("fits_new"),
    FULL_DISK: fix("huge"),
    UNCOMPILED: unified_diff(
        "sound/usb.c", FILES["sound/usb.c"], FILES["sound/usb.c"].replace("1;", "2;")
    ).encode(),
    NO_FIX: None,
}
# A build of a patch that has these words fails with this log.
LOGS = {
    b"fits_new": b"net/core.c: In function 'gadget_read':\nnet/core.c:13:14: error: implicit "
    b"declaration of function 'fits_new' [-Werror=implicit-function-declaration]\n",
    b"huge": b"cp: error writing 'x': No space left on device\n",
}


async def decided(bus, settings, fixes=FIXES, **more):
    entries = []
    for line, (cve, patch) in enumerate(fixes.items(), 1):
        files = [InputFile(name=f"{cve}.patch", blob=await bus.blobs.put(patch))] if patch else []
        entries.append(ListEntry(name=cve, line=line, inputs=CaseInputs(fixes=files)))
    run_settings = RunSettings(targets=(pin(),), **more)
    run = await create_run(bus, run_settings, Manifest(entries=entries), b"the list", TESTER)
    return await carried_on(bus, settings, run)


async def carried_on(bus, settings, run):
    """The cases take turns, so that their events are interleaved as a real run's are."""
    handlers = {
        "resolver": ResolverService(settings).handle,
        "patcher": PatcherService(settings).handle,
        "advisor": AdvisorService(settings).handle,
        "builder": build,
        "verifier": verify,
    }
    await run.sweep(SHARED_POOL, TESTER)
    while open_ := [member.history for member in run.members if not member.history.ended]:
        for history in open_:
            if next_step(history.case).name in LONG_STEPS:
                await Rulings(bus).settle(history, TESTER)
            if (step := next_step(history.case)) is None:
                continue
            service, recorder = SERVICE_OF[step.name], Recorder(step)
            fact = await handlers[service](Job(history.case, step, bus.blobs, recorder, bus.log))
            draft = Draft(fact, step, tuple(recorder.results))
            assert await bus.log.append(history, Author(service, service), lambda _, d=draft: d)
    await run.catch_up()
    return run


async def build(job):
    patch, put = await job.blobs.get(job.case.patch), job.blobs.put
    if log := next((log for words, log in LOGS.items() if words in patch), None):
        return ev.BuildFailed(log=await put(log), environment=WHERE)
    name = f"livepatch_{job.case.ref.name.lower().replace('-', '_')}_{job.case.patch.sha256[:8]}"
    module = {"name": name, "blob": await put(name.encode())}
    rpm = InputFile(name="livesmith-main.rpm", blob=await put(f"RPM of {name}".encode()))
    deb = InputFile(name="livesmith-main.deb", blob=await put(f"deb of {name}".encode()))
    audit = Audit(result="clean", checks=(), objects=(), findings=())
    return ev.BuildSucceeded(
        module=MODULE.model_copy(update=module),
        log=await put(b"built"),
        compiled_objects=(),
        environment=WHERE,
        audit=await job.blobs.put_model(audit),
        package=rpm if job.case.inputs.bundle else None,
        deb=deb if job.case.inputs.bundle else None,
    )


async def verify(job):
    bundle, seen = job.case.inputs.bundle, {"module_sha256": job.case.module.blob.sha256}
    if bundle and bundle.previous:
        old = bundle.previous.module
        seen["upgrade"] = Upgrade(
            previous_name=old.name, previous_sha256=old.blob.sha256, passed=True
        )
    log, passed = await job.blobs.put(b"fine"), PASSED.model_copy(update=seen)
    return ev.Verified(verification=passed, log=log, dmesg=log, environment=WHERE)


async def exported(bus, run, folder):
    lessons = await known_to(bus, run, Reader())
    return await export(bus, run, LESSONS.dump_json(lessons), folder)


def forge(folder, messages):
    """Write these as an archive's events, with each chain and the manifest's list made anew."""
    last, chained = {}, []
    for stored in messages:
        link = b'"%b"' % last[stored.subject].encode() if stored.subject in last else b"null"
        data = re.sub(rb'(?<="prev_digest":)("\w+"|null)', link, stored.data, count=1)
        last[stored.subject] = digest(data)
        chained.append(replace(stored, data=data))
    (folder / "events.jsonl").write_bytes(b"".join(map(line_of, chained)))
    events = tuple(map(EventEntry.of, chained))
    own = read_manifest(folder / "manifest.json")
    own = own.model_copy(update={"events": events, "heads": heads(events)})
    (folder / "manifest.json").write_bytes(own.to_json())


def with_text(stored, old, new):
    assert old in stored.data
    return replace(stored, data=stored.data.replace(old, new))
