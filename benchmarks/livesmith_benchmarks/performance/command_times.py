"""Times single commands: starting at all, the status of a run, and triage of every record."""

import json
from collections.abc import Mapping
from pathlib import Path

from livesmith_benchmarks.performance.checkouts import Compared, Installation, Usage, measured
from livesmith_benchmarks.performance.system import write_fixes
from livesmith_contracts.base import Model
from livesmith_runtime.errors import InputError

_TURNS = 5
_CASES = 300
# Each release writes the copies itself, in the shape that its own events have.
_LENGTHEN = (
    "import asyncio; from livesmith.bench.long_log import lengthen; "
    "from livesmith_runtime.settings import Settings; "
    f"print(asyncio.run(lengthen(Settings(), {_CASES})))"
)


class Triage(Model):
    records: int
    usage: Compared
    differing_verdicts: int | None


async def start_up(
    installed: Mapping[str, Installation], release: str, fixes: Mapping[str, bytes]
) -> dict[str, Compared]:
    """`status` is asked about a run that is made of copies of these fixes' cases."""
    runs = {name: await _long_run(each, release, fixes) for name, each in installed.items()}
    commands = {
        "--version": {name: ["--version"] for name in installed},
        "--help": {name: ["--help"] for name in installed},
        f"status of {_CASES} cases": {name: ["status", run] for name, run in runs.items()},
    }
    figures = {}
    for label, arguments in commands.items():
        times: dict[str, list[Usage]] = {name: [] for name in installed}
        for _ in range(_TURNS):
            for name, each in installed.items():
                times[name].append((await each.livesmith(*arguments[name]))[0])
        figures[label] = Compared(**{name: _median(all_) for name, all_ in times.items()})
    return figures


def _median(times: list[Usage]) -> Usage:
    return sorted(times, key=lambda usage: usage.seconds)[len(times) // 2]


async def _long_run(installed: Installation, release: str, fixes: Mapping[str, bytes]) -> str:
    folder = installed.folder
    (folder / "cves.txt").write_text("\n".join(fixes))
    await installed.livesmith(
        *("run", "--cves", "cves.txt", "--kernel-version", release, "--offline"),
        *("--fixes", write_fixes(fixes, folder)),
    )
    _, run_id = await measured([installed.python, "-c", _LENGTHEN], folder, installed.env)
    return run_id.decode().strip()


async def triage(installed: Mapping[str, Installation], release: str, records: Path) -> Triage:
    ids = sorted(file.stem for file in records.glob("**/published/*/CVE-*.json"))
    if not ids:
        raise InputError(
            f"{records} holds no published records.", hint="Give a checkout of vulns.git."
        )
    used, verdicts = {}, []
    for name, each in installed.items():
        (each.folder / "cves.txt").write_text("\n".join(ids))
        used[name], output = await each.livesmith(
            *("triage", "--cves", "cves.txt", "--kernel-version", release, "--offline"),
            *("--records", records.resolve(), "--json"),
        )
        verdicts.append({(row["cve_id"], row["verdict"]) for row in json.loads(output)})
    differing = len(verdicts[0] - verdicts[1]) if len(verdicts) > 1 else None
    return Triage(records=len(ids), usage=Compared(**used), differing_verdicts=differing)
