"""`audit` on runs that the real resolver, patcher and advisor decided."""

import json
import shutil
from importlib import resources

import pytest

from livesmith_reporter.ledger.archive import Archive
from livesmith_runtime.errors import InputError
from tests.support import cves
from tests.support.ledger import (
    FIXES,
    FULL_DISK,
    GOOD,
    UNDECLARED,
    decided,
    exported,
    forge,
    with_text,
)
from tests.support.model import CHECK, USE, action, block, in_turn, patch_reply, stubborn_fix
from tests.support.stories import candidate
from tests.support.web import PUBLISHED, mboxrd, stand_ins

pytestmark = pytest.mark.slow
RULES = resources.files("livesmith_advisor").joinpath("rules.yaml").read_text()


@pytest.fixture
def record(on_bus, settings, toy, tmp_path):
    async def work(bus, fixes, more):
        shutil.rmtree(tmp_path / "archive", ignore_errors=True)
        run = await decided(bus, settings, fixes, **more)
        await exported(bus, run, tmp_path / "archive")
        return run

    return lambda fixes=FIXES, **more: on_bus(lambda bus: work(bus, fixes, more))


@pytest.fixture
def audit(local_command, tmp_path):
    def decisions(*edit, status=0):
        if edit:
            assert edit[0] in RULES
            (tmp_path / "rules.yaml").write_text(RULES.replace(*edit))
        more = ("--rules", "rules.yaml") if edit else ()
        said = json.loads(local_command("audit", "archive", "--json", *more, status=status).out)
        assert said["intact"]
        return said["decisions"]

    return decisions


def results(rows, service):
    return {row["result"] for row in rows if row["service"] == service}


def differing(rows):
    return [(r["case"], r["result"]) for r in rows if r["result"] not in ("same", "not_made_again")]


def test_an_edited_rule_lists_just_the_decisions_that_it_changes(record, audit, local_command):
    record()
    rows = audit()
    assert [results(rows, s) for s in ("resolver", "patcher", "advisor")] == [{"same"}] * 3
    assert results(rows, "builder") == results(rows, "verifier") == {"not_made_again"}
    assert differing(audit("# The machine.", "# A comment changes nothing.")) == []
    reworded = audit("The build ran out of disk space", "The build had no room")
    assert differing(reworded) == [(FULL_DISK, "reworded")]

    rows = audit("strategies: [", "strategies: [hoist, ", status=1)
    first = next(row for row in rows if row["result"] == "rules_changed")
    assert "by hoist" not in first["then"] and "by hoist" in first["now"]
    assert {case for case, _ in differing(rows)} == {UNDECLARED}

    rows = audit("  status: failed\n", "", status=1)
    assert differing(rows) == [(FULL_DISK, "rules_changed")]
    said = " ".join(
        local_command("audit", "archive", "--rules", "rules.yaml", status=1).out.split()
    )
    assert "Was: failed, env_missing" in said and "Would be: manual_required" in said
    for broken in ("- pattern_id: [", "- pattern_id: x\n", "7\n#", "- matchers: ['(']\n"):
        with pytest.raises(InputError, match="not a rule library"):
            audit(RULES, broken)


def test_a_forged_decision_is_not_blamed_on_a_rule(record, audit, tmp_path):
    record({FULL_DISK: FIXES[FULL_DISK]})
    *earlier, last = Archive.open(tmp_path / "archive").messages
    forged = with_text(last, b'"status":"failed"', b'"status":"manual_required"')
    forge(tmp_path / "archive", [*earlier, forged])
    assert differing(audit(status=1)) == [(FULL_DISK, "not_reproduced")]
    assert differing(audit("  status: failed\n", "", status=1)) == [(FULL_DISK, "not_reproduced")]
    older = with_text(forged, b'"service_version":"', b'"service_version":"0.')
    forge(tmp_path / "archive", [*earlier, older])
    assert differing(audit(status=1)) == [(FULL_DISK, "release_changed")]


def test_without_the_target_only_the_patchers_decisions_are_left(record, audit, tmp_path):
    record({UNDECLARED: FIXES[UNDECLARED]})
    shutil.rmtree(tmp_path / "cache")
    rows = audit()
    assert results(rows, "resolver") == results(rows, "advisor") == {"same"}
    assert {row["detail"] for row in rows if row["service"] == "patcher"} == {
        "This build of 6.1.0-toy is not installed here."
    }


def test_recorded_replies_stand_in_for_the_model(record, audit, model, monkeypatch):
    for name, value in model.environment.items():
        monkeypatch.setenv(name, value)
    look_up = action("look_up", lookups=[{"tool": "find", "name": "copy("}])
    model.script = in_turn(look_up, "No JSON.", patch_reply(block(USE, CHECK + USE)))
    run = record({GOOD: stubborn_fix().encode()})
    assert run.members[0].history.case.rewrites[-1].strategy == "model_patch"
    asked = len(model.requests)
    rows = audit()
    assert results(rows, "advisor") == results(rows, "patcher") == {"same"}
    assert len(model.requests) == asked


def test_recorded_lessons_stand_in_for_memory_and_name_no_confidential_case(
    record, audit, on_bus, tmp_path
):
    async def teach(bus, **more):
        return (await (await candidate(bus, **more)).reviewed("approved")).run.id

    secret, public = on_bus(lambda bus: teach(bus, confidential=True)), on_bus(teach)
    run = record({UNDECLARED: FIXES[UNDECLARED]})
    assert public in str(run.members[0].history.case.decisions)
    assert results(audit(), "advisor") == {"same"}
    assert not any(secret.encode() in p.read_bytes() for p in tmp_path.glob("archive/blobs/*"))


def test_recorded_sources_stand_in_for_the_web(record, audit, monkeypatch):
    with stand_ins() as web:
        for name, value in web.environment.items():
            monkeypatch.setenv(name, value)
        web["patches"].pages["/patch/"] = cves.format_patch(cves.STABLE)
        for source, path, page, result in (
            ("lore", "/linux-cve-announce/?q=", mboxrd(cves.announcement()), "not_made_again"),
            ("vulns", f"{PUBLISHED}.dyad", cves.dyad(), "same"),
        ):
            web[source].pages[path] = page
            record({cves.CVE: None})
            asked = web.requests
            assert results(audit(), "resolver") == {result}
            assert asked and web.requests == asked
