"""Loads the failure rule library, and finds the rule that fits a log."""

import re
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Literal

import yaml
from pydantic import ConfigDict

from livesmith_contracts.base import Model, digest
from livesmith_contracts.codes import FailureCategory, NextAction, ReasonCode

_MAX_LINE = 2000
_IN_FUNCTION = re.compile(r"\S+: In function '(\w+)'")


class Rule(Model):
    model_config = ConfigDict(extra="forbid")

    pattern_id: str
    category: FailureCategory
    reason_code: ReasonCode
    finding: bool = False
    matchers: tuple[re.Pattern[str], ...] = ()
    summary: str
    next_step: str
    status: Literal["manual_required", "failed"] = "manual_required"
    action: NextAction = NextAction.MANUAL_REQUIRED


@dataclass(frozen=True)
class Hit:
    pattern: str
    line_number: int
    line: str
    groups: dict[str, str]


@dataclass(frozen=True)
class Library:
    rules: tuple[Rule, ...]
    digest: str

    def for_finding(self, code: ReasonCode) -> Rule | None:
        return next((r for r in self.rules if r.finding and r.reason_code is code), None)

    def for_log(self, log: str) -> tuple[Rule, Hit] | None:
        # gcc quotes names with curly marks in a UTF-8 locale.
        lines = [line[:_MAX_LINE] for line in re.sub("[\u2018\u2019]", "'", log).split("\n")]
        for rule in self.rules:
            for number, line in enumerate(lines, 1):
                for matcher in rule.matchers:
                    if match := matcher.match(line):
                        groups = {name: text for name, text in match.groupdict().items() if text}
                        if rule.category is FailureCategory.COMPILE:
                            groups |= _enclosing_function(lines[:number])
                        return rule, Hit(matcher.pattern, number, line, groups)
        return None


def _enclosing_function(lines: list[str]) -> dict[str, str]:
    for line in reversed(lines):
        if line.startswith("  CC ") or "At top level" in line:
            break
        if match := _IN_FUNCTION.match(line):
            return {"function": match[1]}
    return {}


@cache
def library() -> Library:
    source = resources.files(__package__).joinpath("rules.yaml").read_bytes()
    return Library(tuple(map(Rule.model_validate, yaml.safe_load(source))), digest(source))
