"""The operator's functional check: how it is built, and what its three runs add up to."""

import re
from dataclasses import dataclass
from pathlib import Path

from livesmith_contracts.evidence import CheckRun, CheckVerdict
from livesmith_runtime import process
from livesmith_runtime.text import decode_text, one_line

FIXED, VULNERABLE = 0, 1
GUEST_PATH = "/tmp/check"


class CheckBroken(Exception):
    pass


@dataclass(frozen=True)
class Check:
    program: bytes
    command: tuple[str, ...]
    # Named in the source by a line such as `livesmith-modules: dummy sch_qfq`.
    modules: tuple[str, ...]


async def build(language: str, source: bytes, folder: Path) -> Check:
    text = decode_text(source)
    named = " ".join(re.findall(r"livesmith-modules:([\w ,-]*)", text))
    modules = tuple(re.findall(r"\w[\w-]*", named))
    if language == "sh":
        return Check(text.encode(), ("sh", GUEST_PATH), modules)
    (folder / "check.c").write_text(text, encoding="utf-8")
    done = await process.run(
        ["gcc", "-static", "-s", "-O1", "-pthread", "-fno-diagnostics-show-caret"]
        + ["-o", "check", "check.c"],
        cwd=folder,
        timeout=120,
        check=False,
    )
    if done.return_code != 0:
        errors = [line for line in done.text.splitlines() if "error" in line or "undefined" in line]
        raise CheckBroken(one_line(errors[0] if errors else done.text))
    return Check((folder / "check").read_bytes(), (GUEST_PATH,), modules)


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
