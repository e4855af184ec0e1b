"""Runs every check. One that breaks blocks the module, and never keeps another from running."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Literal

from livesmith_builder.audit import (
    branch_targets,
    code_patching,
    data,
    diagnostics,
    hunks,
    layouts,
    locks,
    ownership,
    pointers,
    registrations,
    run_time,
    sequences,
    shadows,
    switches,
)
from livesmith_builder.audit.originals import uncompared, with_original_names
from livesmith_builder.audit.reach import already_ran
from livesmith_builder.audit.review import graded
from livesmith_builder.audit.statements.account import Account
from livesmith_builder.audit.subject import Findings, Subject
from livesmith_contracts.audit import Audit, AuditCheck, AuditFinding, StatementAccount
from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.evidence import SwitchedTable
from livesmith_kernel.x86_64.ibt import has_ibt

logger = logging.getLogger(__name__)

Check = Callable[[Subject], Iterable[AuditFinding]]
# These set each changed function beside its old form.
_COMPARING = (
    AuditCheck.SETUP_CODE,
    AuditCheck.OWNERSHIP,
    AuditCheck.LOCKS,
    AuditCheck.CALL_SEQUENCES,
    AuditCheck.STATEMENTS,
)
_RESULTS: dict[str, Literal["blocked", "review", "caveats"]] = {
    "block": "blocked",
    "review": "review",
    "caveat": "caveats",
}


@dataclass
class _Tally:
    """The checks that have more to report than findings."""

    types: int = 0
    crcs: int = 0
    pinned: bool = False
    acts: bool = False
    switched: tuple[SwitchedTable, ...] = ()
    accounts: hunks.Accounts = field(default_factory=lambda: hunks.Accounts([], [], []))
    account: Account | None = None
    lines: tuple[StatementAccount, ...] = ()

    def layouts(self, subject: Subject) -> list[AuditFinding]:
        findings, self.types = layouts.compare_types(subject)
        return findings

    def symbol_crcs(self, subject: Subject) -> list[AuditFinding]:
        findings, self.crcs = layouts.compare_crcs(subject)
        return findings

    def data(self, subject: Subject) -> list[AuditFinding]:
        findings = list(data.check(subject))
        if subject.module is not None:
            self.switched, self.acts = switches.constants(subject), switches.acts(subject)
            findings += switches.check(subject)
        return findings

    def pointers(self, subject: Subject) -> list[AuditFinding]:
        self.pinned = pointers.is_pinned(subject)
        return list(pointers.check(subject))

    def setup_code(self, subject: Subject) -> list[AuditFinding]:
        self.account = Account(subject)
        return list(already_ran.check(subject, self.account.calls))

    def statements(self, subject: Subject) -> list[AuditFinding]:
        account = self.account or Account(subject)
        self.lines = tuple(account.statements)
        return list(account.findings())

    def hunks(self, subject: Subject) -> list[AuditFinding]:
        self.accounts = hunks.account(subject)
        return [
            *self.accounts.findings,
            *registrations.check(subject),
            *uncompared(subject),
            *diagnostics.check(subject),
        ]


def audit(subject: Subject) -> Audit:
    tally = _Tally()
    checks: dict[AuditCheck, Check] = {
        AuditCheck.LAYOUTS: tally.layouts,
        AuditCheck.SYMBOL_CRCS: tally.symbol_crcs,
    }
    if subject.module is not None or subject.nothing_extracted:
        checks |= {AuditCheck.DATA: tally.data, AuditCheck.HUNKS: tally.hunks}
    if subject.module is not None:
        checks |= {
            AuditCheck.SETUP_CODE: tally.setup_code,
            AuditCheck.SHADOW_VARIABLES: shadows.check,
            AuditCheck.CODE_PATCHING: code_patching.check,
            AuditCheck.BRANCH_TARGETS: branch_targets.check,
            AuditCheck.POINTERS: tally.pointers,
            AuditCheck.OWNERSHIP: ownership.check,
            AuditCheck.LOCKS: locks.check,
            AuditCheck.CALL_SEQUENCES: sequences.check,
            AuditCheck.STATEMENTS: tally.statements,
            AuditCheck.RUN_TIME: run_time.check,
        }
        if not has_ibt(subject.target.config):
            del checks[AuditCheck.BRANCH_TARGETS]
    findings: list[AuditFinding] = []
    broken: list[AuditFinding] = []
    by_original_names = cache(lambda: with_original_names(subject))
    for name, check in checks.items():
        try:
            findings += check(by_original_names() if name in _COMPARING else subject)
        except Exception as error:
            logger.warning("the audit's check of %s failed", name, exc_info=error)
            broken.append(_could_not_run(name, error))
    grade = partial(graded, for_review=subject.for_review, accepted=subject.accepted)
    findings = list(dict.fromkeys(map(grade, findings + broken)))
    findings.sort(key=lambda finding: list(_RESULTS).index(finding.severity))
    return Audit(
        result=_RESULTS[findings[0].severity] if findings else "clean",
        checks=tuple(name for name in checks if all(f.check is not name for f in broken)),
        objects=tuple(pair.unit.object for pair in subject.pairs),
        types_compared=tally.types,
        crcs_compared=tally.crcs,
        findings=tuple(findings),
        hunks=tuple(tally.accounts.hunks),
        functions=tuple(tally.accounts.functions),
        statements=tally.lines,
        pinned=tally.pinned,
        acts_in_callbacks=tally.acts,
        switched=tally.switched,
    )


def _could_not_run(check: AuditCheck, error: Exception) -> AuditFinding:
    # An OSError would name this machine's folders.
    said = error.strerror if isinstance(error, OSError) else error
    summary = f"The audit's check of {check} could not run, so the module is not known to be safe."
    evidence = [f"{type(error).__name__}: {said}"]
    return Findings(check).block(ReasonCode.AUDIT_FAILED, summary, evidence, "", "")
