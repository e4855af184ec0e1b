"""A watch over made-up records, with the real resolver, patcher and advisor and made-up builds."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from livesmith import services
from livesmith.session import Session
from livesmith_cases.bundles.line import all_requested
from livesmith_cases.rings import Rings
from livesmith_cases.watch.operations import WatchQuery, status
from livesmith_cases.worker import Worker
from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.codes import Service
from livesmith_contracts.evidence import Finding
from livesmith_contracts.exercise import Exercise
from livesmith_kernel.patch import unified_diff
from livesmith_resolver.watch.policy import Policy
from livesmith_resolver.watch.service import WatchService
from livesmith_runtime.bus import Bus
from livesmith_runtime.settings import Settings
from tests.support import ledger
from tests.support.cves import cve_json, dyad, sha
from tests.support.facts import WHERE
from tests.support.runs import TESTER, running
from tests.support.toy import TOY, make_toy_target, pin

FILE = "net/many.c"
SOURCE = "".join(
    f"int read{n}(int len)\n{{\n\tprepare{n}();\n\tcopy{n}(len);\n\treturn {n};\n}}\n\n"
    for n in range(20)
)


def make_target(cache):
    return make_toy_target(cache, files={FILE: SOURCE}, compiled={"vmlinux": [FILE]})


def cve(number):
    return f"CVE-2026-{number:04}"


def fix(function, call="check"):
    """The made-up build and VM go by the name of its call."""
    line = f"\tcopy{function}(len);\n"
    return unified_diff(FILE, SOURCE, SOURCE.replace(line, f"\t{call}(len);\n{line}")).encode()


def record(number, score=7.8, *, blames=None, title=None, since="5.6", fixed=("6.1.9", "6.8")):
    """Its files, by their paths in vulns.git."""
    bug = sha(f"{blames} 6.8") if blames else sha(f"bug {number}")
    pairs = [(since, bug, release, sha(f"{number} {release}")) for release in fixed]
    fields = json.loads(cve_json(cve(number), pairs))
    cna = fields["containers"]["cna"]
    cna["title"] = title or cna["title"]
    cna["metrics"] = [{"cvssV3_1": {"baseScore": score}}] if score else []
    name = f"cve/published/2026/{cve(number)}"
    return {f"{name}.json": json.dumps(fields).encode(), f"{name}.dyad": dyad(pairs)}


@dataclass
class MadeUp:
    service: Service
    slots: int = 2
    # While it has any, each build fails for lack of room.
    full_disk: set = field(default_factory=set)

    def targets(self):
        return (pin(),)

    async def handle(self, job):
        patch, put = await job.blobs.get(job.case.patch), job.blobs.put
        is_bundle = job.case.inputs.bundle is not None
        if self.service is Service.BUILDER:
            if ("bundles" if is_bundle else "fixes") in self.full_disk:
                return ev.BuildFailed(log=await put(ledger.LOGS[b"huge"]), environment=WHERE)
            if b"oil(" in patch and b"water(" in patch:
                log = b"net/many.c:9:1: error: redefinition of 'mix'\n"
                return ev.BuildFailed(log=await put(log), environment=WHERE)
            built = await ledger.build(job)
            doubts = ("It is doubtful.",) * (b"doubtful(" in patch and not is_bundle)
            return built.model_copy(update={"review": doubts})
        verified = await ledger.verify(job)
        if is_bundle and b"crash(" in patch:
            finding = Finding(code="kernel_crash", summary="The kernel crashed.")
            return ev.VerifyFailed(**verified.model_dump(exclude={"type"}), finding=finding)
        ran = Exercise(exercised="none" if b"unrun(" in patch else "changed_lines", headline="h")
        seen = verified.verification.model_copy(update={"exercise": ran})
        return verified.model_copy(update={"verification": seen})


def crew(bus, settings, builder=None):
    real = (Service.RESOLVER, Service.PATCHER, Service.ADVISOR)
    handlers = [services.handler(service, settings) for service in real]
    handlers += [builder or MadeUp(Service.BUILDER), MadeUp(Service.VERIFIER)]
    return running(*(Worker(bus, it, settings, subjects.SHARED_POOL).serve() for it in handlers))


@dataclass
class Site:
    bus: Bus
    settings: Settings
    folder: Path
    builder: MadeUp
    policy: dict = field(default_factory=dict)

    @property
    def session(self):
        return Session(self.settings, self.bus, TESTER)

    def write(self, name, data):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(data)

    def publish(self, number, patch=None, score=7.8, **more):
        for name, data in record(number, score, **more).items():
            self.write(f"records/{name}", data)
        if patch:
            self.write(f"fixes/{cve(number)}.patch", patch)

    def reject(self, number):
        for file in list(self.folder.glob(f"records/cve/published/*/{cve(number)}.*")):
            self.write(f"records/cve/rejected/2026/{file.name}", file.read_bytes())
            file.unlink()

    def service(self):
        async def find_target(release):
            return pin(release)

        folders = {name: self.folder / name for name in ("records", "fixes")}
        for folder in folders.values():
            folder.mkdir(exist_ok=True)
        policy = Policy(kernels=[TOY], **folders, **self.policy)
        return WatchService(self.bus, self.settings, policy, find_target)

    async def once(self):
        """As from cron, with a process that remembers nothing. Gives each CVE's state."""
        await self.service().once()
        return {number: answer.state for number, answer in (await self.answers()).items()}

    async def answers(self):
        (kernel,) = (await status(self.bus, WatchQuery(every_cve=True))).kernels
        return {int(answer.cve_id[9:]): answer for answer in kernel.answers}

    async def canary(self):
        current = (await Rings.load(self.bus)).current.get(("canary", TOY))
        return current and {int(name[9:]) for name in current.cves}

    async def bundles(self):
        return [asked.bundle for _, asked in await all_requested(self.bus)]

    async def facts(self, kind):
        facts = [ev.decode(it.data).data async for it in self.bus.log.read_many("livesmith.log.>")]
        return [fact for fact in facts if fact.type == kind]
