"""From a candidate, through a person's approval, to a success and to what later runs make of it."""

import asyncio

from livesmith_advisor.service import AdvisorService
from livesmith_cases.runs import create_run
from livesmith_cases.worker import Worker
from livesmith_contracts.base import digest
from livesmith_contracts.case import next_step
from livesmith_contracts.inputs import CaseInputs, InputFile, ListEntry, Manifest, RunSettings
from livesmith_contracts.subjects import SHARED_POOL
from livesmith_patcher.service import PatcherService
from livesmith_resolver.service import ResolverService
from tests.conftest import DEBIAN
from tests.support import widgets
from tests.support.processes import snapshot
from tests.support.rewrites.calls import checking
from tests.support.runs import TESTER, running
from tests.support.stories import CVE, Story
from tests.support.toy import make_toy_target

MISMATCH = (
    b"net/widget.c: In function 'widget_take':\nnet/widget.c:14:21: error: 'struct widget' has no "
    b"member named 'w_length'\n"
)


async def test_an_approved_guess_still_needs_a_review_in_another_module(bus, settings):
    """The resolver, the patcher and the advisor are real. Builds and VMs are recorded events."""

    async def submit(target, check):
        blob = await bus.blobs.put(widgets.adding(f"if ({check})\n\treturn -EINVAL;").encode())
        inputs = CaseInputs(fixes=(InputFile(name=f"{CVE}.patch", blob=blob),))
        manifest = Manifest(entries=(ListEntry(name=CVE, line=1, inputs=inputs),))
        chosen = RunSettings(targets=(target.pin,), offline=True)
        return Story(bus, await create_run(bus, chosen, manifest, b"", TESTER))

    async def until_a_build(story):
        await story.run.sweep(SHARED_POOL, TESTER)
        while next_step(story.case).name != "build":
            await asyncio.sleep(0.02)
            await story.run.catch_up()
        return story

    async def ended(story):
        await (await until_a_build(story)).unbuilt(log=MISMATCH)
        await (await until_a_build(story)).verified()
        ((rule,),) = (made.substitutions for made in story.case.rewrites)
        assert b"!w->w_len)" in await bus.blobs.get(story.case.patch)
        return story.case.outcome.status, rule.basis

    target = widgets.make_widgets(settings.cache)
    compiled = {"vmlinux": [widgets.SOURCE]}
    other = make_toy_target(settings.cache, "6.2.0-toy", files=widgets.FILES, compiled=compiled)
    handlers = (ResolverService(settings), PatcherService(settings), AdvisorService(settings))
    workers = (Worker(bus, handler, settings, SHARED_POOL).serve() for handler in handlers)
    async with running(*workers), asyncio.timeout(120):
        first, check = await submit(target, "!w->w_length"), "len && !w->w_length"
        assert await ended(first) == ("manual_required", "guess")
        pinned_earlier = await submit(target, check)
        await first.reviewed("approved")
        later, elsewhere = await submit(target, check), await submit(other, check)
        for story in (later, pinned_earlier, elsewhere):
            assert await ended(story) == ("manual_required", "guess")
        assert [precedent.run_id for precedent in later.case.precedents] == [first.run.id]
        assert later.case.doubts == first.case.doubts
        assert pinned_earlier.case.precedents == elsewhere.case.precedents == ()


def test_a_real_candidate_is_approved_and_replay_agrees(real_cli, debian):
    real_cli.write(f"fixes/{CVE}.patch", checking("attr->nla_length <= NLA_HDRLEN")(debian))
    real_cli.write("cves.txt", CVE)
    run = ("run", "--cves", "cves.txt", "--kernel-version", DEBIAN, "--fixes", "fixes")
    summary = real_cli.json(*run, status=1)
    folder = real_cli.folder / "runs" / summary["run_id"]
    assert summary["candidates"] == 1 and not (folder / CVE / "artifacts").exists()
    module = (folder / CVE / "candidate/candidate.ko").read_bytes()
    page = (folder / summary["cases"][0]["candidate"]).read_text()
    (printed,) = (line for line in page.splitlines() if line.startswith("livesmith approve"))
    assert digest(module) in printed

    row = real_cli.json(*printed.split()[1:])
    assert row["status"] == "success" and (folder / row["artifact"]).read_bytes() == module
    real_cli("replay", "latest", "--workdir", "again")
    assert snapshot(real_cli.folder / "again" / folder.name) == snapshot(folder)

    real_cli.env["LIVESMITH_RESULT_CACHE"] = "0"
    (again,) = real_cli.json(*run)["cases"]
    assert (again["status"], again["review"]["run_id"]) == ("success", folder.name)
    assert again["review"]["module_sha256"] == digest(module)
    real_cli("revoke", folder.name, CVE, "--reason", "It leaks.")
    assert not list(real_cli.folder.glob(f"*/*/{CVE}/artifacts"))
    (held,) = real_cli.json(*run, status=1)["cases"]
    assert held["reason_code"] == "revoked" and "It leaks." in held["summary"]
