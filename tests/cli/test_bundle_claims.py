"""A line of bundles stays signed, and a package says no more of a fix than its report does."""

import json
import subprocess

import pytest

from livesmith.session import Session
from livesmith_builder import service
from livesmith_builder.build import BuildResult
from livesmith_cases.bundles import bundling
from livesmith_contracts.audit import Audit, AuditFinding
from livesmith_contracts.evidence import Environment
from livesmith_runtime.errors import Fault, InputError
from tests.support import ledger
from tests.support.facts import MODULE
from tests.support.keys import make_key
from tests.support.ledger import FIXES, GOOD, carried_on, decided
from tests.support.runs import TESTER
from tests.support.toy import TOY

pytestmark = pytest.mark.slow
UNREACHED = "probe() runs when a device appears, so the fix reaches no existing device."
SPEC_SYNTAX = "%if 0\n%install\n%(echo expanded) %{name} 100% @name %{ # \\"


@pytest.fixture
def bundle(on_bus, settings, toy, monkeypatch):
    """Bundles a new success with the real builder's step, around a made-up kpatch-build."""

    async def built(self, job):
        audit = Audit(result="clean", checks=(), objects=(), findings=made.findings)
        return BuildResult("built", module=job.name.encode(), audit=audit)

    async def environment(self, target):
        return Environment(os="any", tools={})

    (toy.tree / ".config").touch()
    monkeypatch.setattr(service.Builder, "build", built)
    monkeypatch.setattr(service.Builder, "environment", environment)
    monkeypatch.setattr(service.elf, "modinfo", lambda _: {"vermagic": TOY, "livepatch": "Y"})
    monkeypatch.setattr(service.kpatch_tables, "replaced_functions", lambda _: MODULE.functions)
    monkeypatch.setattr(service.kpatch_tables, "callback_objects", lambda _: ())

    async def made(bus, key, embedded, more):
        builder = service.BuilderService(settings.model_copy(update=key))
        monkeypatch.setattr(ledger, "build", builder.handle)
        await decided(bus, settings, {GOOD: FIXES[GOOD]})
        client = settings if embedded else settings.model_copy(update={"nats_url": "a cluster"})
        session = Session(client, bus, TESTER)
        planned = await bundling.plan(session, bundling.BundleOrder([GOOD], **more))
        return await carried_on(bus, settings, await bundling.request(session, planned, "normal"))

    def make(*, key=None, embedded=True, findings=(), **more):
        made.findings = findings
        keys = {"signing_key": key[0], "signing_certificate": key[1]} if key else {}
        return on_bus(lambda bus: made(bus, keys, embedded, more))

    return make


@pytest.fixture
def artifacts(command, tmp_path):
    def of(run):
        command("replay", run.id)
        (folder,) = tmp_path.glob(f"runs/{run.id}/*/artifacts")
        return folder, json.loads((folder / "manifest.json").read_bytes())

    return of


def test_a_signed_line_goes_unsigned_only_when_that_is_asked_for(bundle, artifacts, tmp_path):
    assert artifacts(bundle(key=make_key(tmp_path)))[1]["signed_by"] == "CN=operator"
    with pytest.raises(InputError, match="was signed by CN=operator, and no key is given"):
        bundle()
    _, manifest = artifacts(bundle(allow_unsigned=True))
    assert manifest["signed_by"] is None
    assert any("was signed by CN=operator" in said for said in manifest["caveats"])
    assert artifacts(bundle())[1]["number"] == 3


def test_in_a_cluster_a_builder_without_a_key_refuses_a_signed_line(bundle, artifacts, tmp_path):
    key = make_key(tmp_path)
    for _ in range(2):
        assert artifacts(bundle(key=key, embedded=False))[1]["signed_by"] == "CN=operator"
    with pytest.raises(Fault, match="this builder has no key"):
        bundle(embedded=False)


def test_a_package_has_each_caveat_of_its_fixes_as_plain_text(bundle, artifacts):
    findings = tuple(
        AuditFinding(check="run_time", severity="caveat", summary=said, evidence=())
        for said in (UNREACHED, SPEC_SYNTAX)
    )
    folder, manifest = artifacts(bundle(findings=findings))
    query = ["rpm", "-qp", "--queryformat", "%{DESCRIPTION}", *folder.glob("*.rpm")]
    description = subprocess.run(query, check=True, capture_output=True, text=True).stdout
    assert "fixes" not in description
    assert description.splitlines()[-2:] == [
        f"- {GOOD}: {UNREACHED}",
        f"- {GOOD}: %if 0 %install %(echo expanded) %{{name}} 100% @name %{{ #",
    ]
    assert [said for said in manifest["caveats"] if UNREACHED in said] == [f"{GOOD}: {UNREACHED}"]
