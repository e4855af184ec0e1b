"""`revoke`, and what `status`, `bundle`, `timeline` and memory then say."""

import asyncio
import json
import re

import pytest

from livesmith.session import Session
from livesmith_advisor.memory.reader import Reader
from livesmith_advisor.memory.recall import Memory
from livesmith_cases import revocation
from livesmith_cases.bundles import bundling
from livesmith_cases.runs import Run
from livesmith_contracts.events import CaseRevoked
from livesmith_contracts.inputs import CaseInputs, InputFile
from livesmith_kernel.patch import unified_diff
from livesmith_runtime.errors import InputError
from tests.support.ledger import FIXES, GOOD, carried_on, decided
from tests.support.processes import snapshot
from tests.support.runs import TESTER
from tests.support.stories import CVE, DOUBT, GUESS, candidate, fix, rewrite
from tests.support.toy import FILES, TOY

OTHER = "CVE-2026-0009"
PART = unified_diff("net/part.c", FILES["net/part.c"], FILES["net/part.c"].replace("1;", "2;"))
BOTH = {GOOD: FIXES[GOOD], OTHER: PART.encode()}
WHY = ("--reason", "It leaks.\x1b[2J", "--reviewer", "Ana")


def withdrawal(case):
    return CaseRevoked(module_sha256=case.module.blob.sha256, reason="It leaks.")


@pytest.fixture
def run(on_bus, settings, toy):
    return lambda fixes=BOTH: on_bus(lambda bus: decided(bus, settings, fixes))


@pytest.fixture
def bundle(on_bus, settings):
    async def made(bus, order, meanwhile):
        session = Session(settings, bus, TESTER)
        planned = await bundling.plan(session, order)
        await meanwhile(bus)
        return await carried_on(bus, settings, await bundling.request(session, planned, "normal"))

    def make(*wanted, meanwhile=lambda bus: asyncio.sleep(0), **more):
        return on_bus(lambda bus: made(bus, bundling.BundleOrder(wanted, **more), meanwhile))

    return make


@pytest.fixture
def retry(on_bus, settings):
    async def retried(bus, run_id, patch):
        found = await Run.load(bus, run_id)
        fixes = [InputFile(name="own.patch", blob=await bus.blobs.put(patch))]
        assert await found.retry(found.members[0], CaseInputs(fixes=fixes), TESTER)
        return await carried_on(bus, settings, found)

    return lambda run, patch: on_bus(lambda bus: retried(bus, run.id, patch))


async def test_memory_unlearns_a_revoked_case_until_it_is_proven_again(bus):
    async def known(reader):
        lessons = await reader.lessons(bus.log, bus.blobs, await bus.log.position())
        memory = Memory.of(lessons, TOY)
        return [len(part) for part in (memory.rewrites, memory.failures, memory.environments)]

    story, reader = await (await candidate(bus)).reviewed("approved"), Reader()
    assert await known(reader) == [1, 1, 1]
    racing = [await bus.log.load(story.case.ref) for _ in range(3)]
    fact = withdrawal(story.case)
    won = await asyncio.gather(*(revocation.revoke(bus.log, h, fact, TESTER) for h in racing))
    assert sum(won) == 1
    assert await known(reader) == await known(Reader()) == [0, 0, 0]
    await story.run.catch_up()
    await story.run.retry(story.member, CaseInputs(), TESTER)
    await (await story.analysed()).rewritten(rewrite(GUESS, review=(DOUBT,)))
    await story.reviewed("approved")
    assert await known(reader) == await known(Reader()) == [1, 1, 1]


@pytest.mark.slow
def test_a_revocation_shows_wherever_its_module_or_a_bundle_of_it_does(
    run, bundle, command, tmp_path
):
    first, second = run(), run()
    holder, innocent = bundle(second.id), bundle(OTHER, line="other")
    for each in (first, second, holder):
        command("replay", each.id)
    module = (tmp_path / f"runs/{first.id}/{GOOD}/artifacts/livepatch.ko").read_bytes()
    held = tmp_path / "runs" / holder.id / "bundle-main-1"
    (tmp_path / "found.rpm").write_bytes((held / "artifacts/livesmith-main.rpm").read_bytes())
    assert command("timeline", module.decode()).out.count(": delivered") == 2

    done = json.loads(command("revoke", first.id, GOOD.lower(), *WHY, "--json").out)
    assert [ref["run_id"] for ref in done["flagged_bundles"]] == [holder.id]
    assert [ref["run_id"] for ref in done["same_patch"]] == [second.id]
    folder = tmp_path / "runs" / first.id / GOOD
    report = json.loads((folder / "report.json").read_bytes())
    assert (report["status"], report["reason_code"]) == ("manual_required", "revoked")
    assert report["summary"].startswith("Ana revoked") and "It leaks." in report["summary"]
    assert report["artifact"] is None and not list(folder.rglob("*.ko*"))
    assert json.loads((held / "report.json").read_bytes())["revoked_fixes"] == [done["revocation"]]
    assert "was revoked. Ana revoked" in (held.parent / "summary.md").read_text()
    assert [path.parent.name for path in tmp_path.glob("runs/*/*/artifacts")] == [OTHER, OTHER]
    for each in (second, holder):
        assert "revoked" in command("status", each.id).out
    assert "revoked" not in command("status", innocent.id).out

    again = command("revoke", first.id, GOOD, *WHY)
    assert "revoked already" in again.err and "\x1b" not in again.out
    for each in (first, second, holder):
        command("replay", each.id, "--workdir", "again")
        command("export", each.id, "--to", f"{each.id}.archive")
        command("replay", f"{each.id}.archive", "--workdir", "elsewhere")
        assert "a person's" in command("audit", f"{each.id}.archive").out
    assert snapshot(tmp_path / "runs") == snapshot(tmp_path / "again")
    assert snapshot(tmp_path / "runs") == snapshot(tmp_path / "elsewhere")

    (tmp_path / "found.ko").write_bytes(module)
    sha256 = done["revocation"]["module_sha256"]
    for asked in ("found.ko", module.decode(), sha256[:12], "bundle-main-1", "found.rpm"):
        assert "Ana revoked" in command("timeline", asked, status=1).out.split("Warning:")[1]
    told = json.loads(command("timeline", GOOD, "--json").out)["cases"]
    assert [(c["run_id"], c["reason"], len(c["revoked_fixes"])) for c in told] == [
        (first.id, "revoked", 0),
        (second.id, "revoked", 0),
        (holder.id, "revoked", 1),
    ]
    services = [moment["service"] for moment in told[0]["moments"]]
    assert services == ["cli", "resolver", "patcher", "patcher", "builder", "verifier", "cli"]
    assert told[0]["moments"][3]["decision"]["chosen"] == "build"
    assert told[0]["seconds_by_service"]["patcher"] > 0
    for asked, said in (
        ("CVE-2026-9999", "knows nothing"),
        ("CVE-2026-*", "is no CVE"),
        (folder / "report.json", "No build"),
    ):
        with pytest.raises(InputError, match=said):
            command("timeline", asked)


@pytest.mark.slow
def test_a_revoked_patch_stays_held_until_a_person_reinstates_it(
    run, bundle, retry, command, tmp_path
):
    first = run()
    bundle(first.id)
    command("replay", first.id)
    with pytest.raises(InputError, match="No revocation or rejection is in force"):
        command("reinstate", first.id, GOOD, "--reason", "r")
    command("revoke", first.id, GOOD, *WHY)
    with pytest.raises(InputError, match=r"\(revoked\)"):
        bundle(GOOD, OTHER)
    with pytest.raises(InputError, match="must be named"):
        command("retry", first.id)
    nightly = run()
    command("run", "--resume", nightly.id, status=1)
    report = json.loads((tmp_path / f"runs/{nightly.id}/{GOOD}/report.json").read_bytes())
    assert (report["reason_code"], report["revocation"]["run_id"]) == ("revoked", first.id)
    assert report["summary"].startswith("This very patch was revoked. Ana revoked")
    assert (
        retry(first, FIXES[GOOD]).members[0].history.case.outcome.failure.reason_code == "revoked"
    )
    with pytest.raises(InputError, match="takes no patch that was revoked"):
        bundle(OTHER, add=True)
    assert bundle(OTHER, drop=[GOOD]).members[0].history.case.succeeded

    assert "Lifted: Ana" in command("reinstate", nightly.id, GOOD, "--reason", "No leak.").out
    retry(first, FIXES[GOOD])
    assert bundle(first.id).members[0].history.case.succeeded
    command("replay", first.id)
    folder = tmp_path / "runs" / first.id / GOOD
    assert [p.relative_to(folder).parts[0] for p in folder.rglob("*.ko")] == ["artifacts"]
    caveats = json.loads((folder / "report.json").read_bytes())["caveats"]
    assert caveats[0].startswith("This very patch was revoked before. Ana")
    assert any("let in again" in said and "No leak." in said for said in caveats)

    command("revoke", first.id, GOOD, *WHY)
    assert not run().members[0].history.case.succeeded
    retry(first, fix("mended"))
    assert bundle(first.id).members[0].history.case.succeeded


@pytest.mark.slow
def test_a_revocation_between_a_bundles_plan_and_its_request_stops_it(run, bundle):
    history = run().members[0].history

    async def revoke(bus):
        await revocation.revoke(bus.log, history, withdrawal(history.case), TESTER)

    case = bundle(GOOD, meanwhile=revoke).members[0].history.case
    assert (case.outcome.failure.reason_code, case.module) == ("revoked", None)


@pytest.mark.slow
def test_a_revoked_bundle_loses_its_files_and_is_still_the_one_to_replace(
    run, bundle, command, tmp_path
):
    made = bundle(run().id)
    command("replay", made.id)
    with pytest.raises(InputError, match="has that digest"):
        command("revoke", made.id, "bundle-main-1", *WHY, "--digest", "0" * 12)
    command("revoke", made.id, "bundle-main-1", *WHY)
    assert not list(tmp_path.glob("runs/*/*/artifacts"))
    previous = bundle(GOOD, add=True).members[0].history.case.inputs.bundle.previous
    assert previous.module == made.members[0].history.case.module


@pytest.mark.slow
def test_only_a_success_is_revoked_and_it_cannot_be_approved_again(on_bus, command):
    story = on_bus(candidate)
    with pytest.raises(InputError, match="nothing to revoke"):
        command("revoke", story.run.id, CVE, *WHY)
    module = story.case.module.blob.sha256
    assert "no case's success" in command("timeline", module, status=1).out
    approval = ("approve", story.run.id, CVE, "--digest", module, "--reason", "r")
    command(*approval)
    command("revoke", story.run.id, CVE, *WHY)
    with pytest.raises(InputError, match="no longer a candidate"):
        command(*approval)


@pytest.mark.slow
def test_a_revoked_patch_is_known_again_under_any_name_comment_or_context(run, command):
    first = run()
    command("revoke", first.id, GOOD, *WHY)
    commented = FIXES[GOOD].replace(b"+\tif (!fits(len))", b"+\tif (! fits( len )) /* bound */")
    moved = re.sub(rb"@@ -\d+,(\d+) \+\d+,", rb"@@ -1,\1 +1,", FIXES[GOOD])
    assert len({FIXES[GOOD], commented, moved}) == 3
    again = {GOOD: commented, OTHER: FIXES[GOOD], "CVE-2026-0010": moved}
    *held, mended = (m.history.case for m in run(again | {"CVE-2026-0011": fix("mended")}).members)
    for case in held:
        failure = case.outcome.failure
        assert (failure.reason_code, case.module) == ("revoked", None)
        assert f"Ana revoked {GOOD} of run {first.id}" in failure.summary
    assert mended.succeeded


@pytest.mark.slow
def test_a_mended_fix_in_another_run_is_a_success_that_names_the_revocation(run, command, tmp_path):
    command("revoke", run().id, GOOD, *WHY)
    command("replay", (mended := run({GOOD: fix("mended")})).id)
    report = json.loads((tmp_path / f"runs/{mended.id}/{GOOD}/report.json").read_bytes())
    assert report["status"] == "success"
    assert report["caveats"][0].startswith("Another patch for this CVE was revoked. Ana revoked")


@pytest.mark.slow
def test_a_folder_that_cannot_be_written_does_not_save_the_module_in_another(
    run, command, tmp_path
):
    first = run()
    for workdir in ("a", "b"):
        command("replay", first.id, "--workdir", workdir)
    (in_the_way := tmp_path / f"a/{first.id}/{GOOD}/failure.json").mkdir()
    with pytest.raises(InputError, match=f"is in the log, but .*/a/{first.id}"):
        command("revoke", first.id, GOOD, *WHY)
    assert not list((tmp_path / "b" / first.id / GOOD).rglob("*.ko"))
    in_the_way.rmdir()
    assert command("revoke", first.id, GOOD, *WHY).out.count("Brought up to date") == 2
