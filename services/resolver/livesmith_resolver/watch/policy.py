"""The policy file: the kernels, which CVEs to take, what ships with no person, and the rings."""

import difflib
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from livesmith_contracts.base import LineName, Release
from livesmith_contracts.exercise import Exercised
from livesmith_contracts.resolution import CVSS_FLOORS
from livesmith_contracts.rings import MAX_RINGS, RingRule
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import decode_text, one_line, read_limited

MAX_POLICY_BYTES = 2**20
MAX_KERNELS = 100
_MAX_DEPTH = 4
_WEEK = 7 * 24 * 60
_FOLDERS = ("records", "fixes", "checks")
_Lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
_Listed = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_CveId = Annotated[str, StringConstraints(to_upper=True, pattern=r"^(?i:CVE)-\d{4}-\d{4,19}$")]
_LEAST_RUN: dict[str, set[Exercised | None]] = {
    "changed_lines": {Exercised.CHANGED_LINES},
    "function": {Exercised.CHANGED_LINES, Exercised.FUNCTION},
    "any": {*Exercised, None},
}


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, fields: object) -> object:
        """A key with nothing after it, as when its lines are commented out, is its default."""
        if not isinstance(fields, dict):
            return fields
        for key in (key for key in fields if key not in cls.model_fields):
            near = difflib.get_close_matches(key, cls.model_fields, 1)
            known = f"Is `{near[0]}` meant" if near else f"Use {', '.join(cls.model_fields)}"
            raise ValueError(f"there is no key `{one_line(key, 60)}`. {known}{'?' * len(near)}")
        return {key: value for key, value in fields.items() if value != ""}


def _reaches(score: float, severity: str) -> bool:
    return score >= CVSS_FLOORS.get(severity.upper(), 0)


class Take(_Section):
    severity: Annotated[Literal["critical", "high", "medium", "low", "any"], _Lower] = "high"
    unscored: bool = True
    trust_version: bool = True
    backlog: bool = True
    ignore: Annotated[frozenset[_CveId], _Listed] = frozenset()

    def is_severe_enough(self, score: float) -> bool:
        return _reaches(score, self.severity)


class Ship(_Section):
    severity: Annotated[Literal["never", "critical", "high", "medium", "low", "any"], _Lower] = (
        "high"
    )
    ran: Annotated[Literal["changed_lines", "function", "any"], _Lower] = "changed_lines"
    gather_minutes: float = Field(default=60, ge=0, le=_WEEK)
    line: LineName = "main"

    def objection(self, score: float | None, exercised: Exercised | None) -> str | None:
        """Why a success must wait for a person."""
        if self.severity == "never":
            return "The policy ships nothing without a person."
        if score is None and self.severity != "any":
            return f"It has no score yet, and the policy ships from {self.severity} up."
        if score is not None and not _reaches(score, self.severity):
            return f"Its score is {score}, and the policy ships from {self.severity} up."
        if exercised not in _LEAST_RUN[self.ran]:
            unseen = "changed line" if self.ran == "changed_lines" else "replaced function"
            return f"No {unseen} was seen to run in the VM, and the policy asks for one."
        return None


class Ring(_Section, RingRule):
    @model_validator(mode="before")
    @classmethod
    def _by_name_alone(cls, value: object) -> object:
        return {"name": value} if isinstance(value, str) else value


class Policy(_Section):
    kernels: Annotated[tuple[Release, ...], _Listed] = Field(min_length=1, max_length=MAX_KERNELS)
    take: Take = Take()
    ship: Ship = Ship()
    # Without any, the log's rings stay as they are.
    rings: Annotated[tuple[Ring, ...], _Listed] = Field(default=(), max_length=MAX_RINGS)
    every_minutes: float = Field(default=15, ge=0.01, le=_WEEK)
    retry_minutes: float = Field(default=15, ge=0.01, le=_WEEK)
    records: Path | None = None
    fixes: Path | None = None
    checks: Path | None = None

    @field_validator("kernels", "rings")
    @classmethod
    def _each_once(cls, values: tuple[str | Ring, ...]) -> tuple[str | Ring, ...]:
        names = [value if isinstance(value, str) else value.name for value in values]
        for name in (name for name in names if names.count(name) > 1):
            raise ValueError(f"{name} is there twice")
        return values

    @property
    def ring_rules(self) -> tuple[RingRule, ...]:
        return tuple(RingRule(**ring.model_dump()) for ring in self.rings)


def read_policy(path: Path, **folders: Path | None) -> Policy:
    """A folder that is given here goes before the file's, which is relative to the file."""
    text = decode_text(read_limited(path, MAX_POLICY_BYTES, "policy"))
    try:
        policy = Policy.model_validate(_parse(text))
    except (yaml.YAMLError, ValueError) as error:
        problem = _problem(error.errors()[0]) if isinstance(error, ValidationError) else str(error)
        raise InputError(
            f"The policy {one_line(path.name)} cannot be used: {one_line(problem, 600)}",
            hint="Correct it. The least that it needs is the line `kernels: [RELEASE]`, and "
            "docs/watch.md has every key.",
        ) from None
    own = {name: path.parent / it.expanduser() for name in _FOLDERS if (it := vars(policy)[name])}
    policy = policy.model_copy(update=own | {name: it for name, it in folders.items() if it})
    for name in _FOLDERS:
        if (folder := vars(policy)[name]) and not folder.is_dir():
            raise InputError(
                f"The {name} of the watch, {folder}, are not a folder.",
                hint=f"Correct --{name}, or `{name}` in the policy.",
            )
    return policy


def _parse(text: str) -> Any:
    """Every value stays text, so that the kernel 6.10 is not the number 6.1."""
    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH or isinstance(event, yaml.AliasEvent):
            raise ValueError("it has an alias, or is nested too deeply.")
    return yaml.load(text, _Loader) or {}


class _Loader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """PyYAML would let the last of two equal keys win."""
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                raise ValueError(f"line {key.start_mark.line + 1} gives `{name}` a second time.")
            seen.add(name)
        return super().construct_mapping(node, deep)


def _problem(error: ErrorDetails) -> str:
    where = ".".join(str(part) for part in error["loc"] if isinstance(part, str))
    said = error["msg"].removeprefix("Value error, ")
    if error["type"] == "model_type":
        said = "it should be lines of `key: value`"
    elif error["type"] == "string_pattern_mismatch":
        said = f"it does not have the form {error.get('ctx', {}).get('pattern')}"
    given = f" is `{one_line(error['input'], 60)}`" if isinstance(error["input"], str) else ""
    said = said if said.endswith("?") else f"{said}."
    return f"`{where}`{given}: {said[0].lower()}{said[1:]}" if where else said
