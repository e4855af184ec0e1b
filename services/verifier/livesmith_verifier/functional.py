"""The operator's functional checks: how one is built and run, and what its runs add up to."""

import os
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from livesmith_contracts.evidence import CheckResult, CheckRun, CheckVerdict
from livesmith_runtime import confinement
from livesmith_runtime.text import decode_text, one_line
from livesmith_verifier.guest import Guest, Overdue
from livesmith_verifier.observations import CheckSeen

FIXED, VULNERABLE, KILLED = 0, 1, 137
# 2 GiB of memory, and files of at most 256 MiB.
_LIMITED = ("bash", "-c", 'ulimit -v 2097152 -f 262144 2>/dev/null; exec "$@"', "bash")
_WORST_FIRST = (
    CheckVerdict.FAILED,
    CheckVerdict.INCONCLUSIVE,
    CheckVerdict.NOT_RUN,
    CheckVerdict.PROVES_NOTHING,
    CheckVerdict.PASSED,
    CheckVerdict.NOT_PROVIDED,
)


class CheckBroken(Exception):
    pass


@dataclass(frozen=True)
class Check:
    fix: str  # its CVE in a bundle, and otherwise empty
    file: str
    program: bytes
    # Named in the source by a line such as `livesmith-modules: dummy sch_qfq`.
    modules: tuple[str, ...]


def title(fix: str) -> str:
    return f"The functional check of {fix}" if fix else "The functional check"


async def compile_static(text: str, parent: Path, keys: tuple[Path, ...] = ()) -> bytes:
    """In a folder of its own, which is all that gcc sees beside the system's headers."""
    folder = Path(tempfile.mkdtemp(prefix="compile-", dir=parent))
    (folder / "check.c").write_text(text, encoding="utf-8")
    done = await confinement.run(
        [*_LIMITED, "gcc", "-static", "-s", "-O1", "-pthread", "-fno-diagnostics-show-caret"]
        + ["-o", "check", "check.c"],
        confinement.View(write=(folder,), hidden=keys),
        cwd=folder,
        timeout=120,
    )
    if done.return_code != 0:
        errors = [
            line
            for line in done.text.splitlines()
            if "error" in line.lower() or "undefined" in line
        ]
        raise CheckBroken(one_line(errors[0] if errors else done.text))
    with open(folder / "check", "rb", opener=_no_link) as program:
        return program.read()


def _no_link(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW)


async def build(
    fix: str, language: str, source: bytes, folder: Path, keys: tuple[Path, ...]
) -> Check:
    text = decode_text(source)
    named = " ".join(re.findall(r"livesmith-modules:([\w ,-]*)", text))
    modules = tuple(re.findall(r"\w[\w-]*", named))
    file = f"check-{fix}" if fix else "check"
    if language == "sh":
        return Check(fix, f"{file}.sh", text.encode(), modules)
    return Check(fix, file, await compile_static(text, folder, keys), modules)


async def run(guest: Guest, check: Check) -> tuple[CheckRun, str, str]:
    """With the counters of the watched functions, as read just before it and just after."""
    try:
        answer = await guest.step("check", check.file, seconds=guest.seconds / 2)
    except Overdue:
        await guest.step("stop_check", seconds=guest.seconds / 2)
        return CheckRun(return_code=KILLED, output="It did not end in time."), "", ""
    before, _, rest = answer.text.partition("-- check")
    after, _, output = rest.partition("-- output")
    return CheckRun(return_code=answer.status, output=one_line(output, 1000)), before, after


def verdict(
    before: CheckRun | None, patched: CheckRun | None, after: CheckRun | None
) -> CheckVerdict:
    if patched and patched.return_code == VULNERABLE:
        return CheckVerdict.FAILED
    if not (before and patched and after):
        return CheckVerdict.NOT_RUN
    seen = (before.return_code, patched.return_code, after.return_code)
    if seen == (VULNERABLE, FIXED, VULNERABLE):
        return CheckVerdict.PASSED
    if seen == (FIXED, FIXED, FIXED):
        return CheckVerdict.PROVES_NOTHING
    return CheckVerdict.INCONCLUSIVE


def result(seen: CheckSeen) -> CheckResult:
    found = verdict(*map(seen.runs.get, ("before", "patched", "after")))
    if found is CheckVerdict.PASSED and not (seen.functions_ran or seen.tables_switched):
        found = CheckVerdict.PROVES_NOTHING  # it saw something else, such as the module's presence
    return CheckResult(verdict=found, functions_ran=seen.functions_ran, **seen.runs)


def overall(results: Iterable[CheckResult]) -> CheckResult:
    """The worst of the checks that there are."""
    none = CheckResult(verdict=CheckVerdict.NOT_PROVIDED)
    return min(results, key=lambda each: _WORST_FIRST.index(each.verdict), default=none)
