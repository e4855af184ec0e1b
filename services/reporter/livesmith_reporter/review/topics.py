"""Reads topics.yaml, and finds the topic of a doubt."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cache
from importlib import resources
from typing import Literal

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_contracts.base import Model
from livesmith_reporter.review.wording import plain

Origin = Literal["source", "vm", "analysis"]
_DEFINITION = r"\w+\(\)|[^,:`]+? in [\w/.+-]+"
_FIELDS = {
    "definition": _DEFINITION,
    "quote": "`[^`]*`",
    "handwritten": f'`(?![^`]*{COPY_PREFIX}|extern char \\* ")[^`]*`',
    "generated": f"`[^`]*{COPY_PREFIX}[^`]*`",
    "string": '".*"',
    "word": r"\w+",
    "count": r"\d+",
}
# The checker says first which definition a doubt is about.
_WITHIN = re.compile(rf"In ({_DEFINITION}): (.)(.*)", re.DOTALL)


class Risk(StrEnum):
    """From the worst."""

    PINNED = auto()
    DANGEROUS = auto()
    USELESS = auto()
    SIDE_EFFECT = auto()


class Wording(Model):
    match: str
    say: str | None = None


class Topic(Model):
    id: str
    risk: Risk
    ask: str
    if_not: str
    context: str = ""
    doubts: tuple[Wording | str, ...] = ()
    origin: Origin = "analysis"
    apart: bool = False
    part_of: tuple[str, ...] = ()

    @property
    def wordings(self) -> list[Wording]:
        return [Wording(match=each) if isinstance(each, str) else each for each in self.doubts]


UNKNOWN = Topic(
    id="unknown",
    risk=Risk.DANGEROUS,
    ask="Is what livesmith found here harmless on your hosts?",
    if_not="livesmith cannot say what would go wrong, so assume that it can harm a host.",
    apart=True,
)


@dataclass(frozen=True)
class Doubt:
    recorded: str  # as the log has it, and as approvals compare it
    topic: Topic
    said: str  # empty if its question says it all
    code: tuple[str, ...] = ()
    state: tuple[str, ...] = ()


@cache
def topics() -> tuple[Topic, ...]:
    import yaml  # here, since every command loads this module and few write a review

    listed = yaml.safe_load(resources.files(__package__).joinpath("topics.yaml").read_text())
    return tuple(map(Topic.model_validate, listed))


@cache
def _pattern(template: str) -> re.Pattern[str]:
    def field(name: str) -> str:
        return ".*?" if name == "_" else f"(?P<{name}>{_FIELDS.get(name.rstrip('2'), '.+?')})"

    parts = re.split(r"\{(\w+)\}", template)
    return re.compile("".join(field(p) if n % 2 else re.escape(p) for n, p in enumerate(parts)))


def classified(recorded: str, origin: Origin) -> Doubt:
    within = _WITHIN.fullmatch(recorded) if origin == "analysis" else None
    sentence = within[2].upper() + within[3] if within else recorded
    own = [topic for topic in topics() if topic.origin == origin]
    for topic in own:
        for wording in topic.wordings:
            if found := _pattern(wording.match).fullmatch(sentence):
                fields = found.groupdict() | ({"within": within[1]} if within else {})
                said = sentence if wording.say is None else wording.say.format(**_quoted(fields))
                said = f"In {within[1]}: {said[0].lower()}{said[1:]}" if within and said else said
                return Doubt(recorded, topic, said, _code(fields), _listed(fields.get("what", "")))
    return Doubt(recorded, next((topic for topic in own if not topic.doubts), UNKNOWN), recorded)


def as_code(name: str) -> str:
    """Unless it is quoted already, or is a description in words."""
    name = plain(name)
    is_code = re.fullmatch(r"((struct|union|enum) )?[^\s`\"]+", name)
    return f"`{name}`" if is_code else name


def _quoted(fields: Mapping[str, str]) -> dict[str, str]:
    what = fields.get("what", "")
    names = [what] if '"' in what else what.split(", ")
    return {**fields, "what": ", ".join(map(as_code, names))}


def _code(fields: Mapping[str, str]) -> tuple[str, ...]:
    names = [name for key in ("code", "code2") for name in _listed(fields.get(key, ""))]
    names += (re.split(r"[.\[]", slot)[0] for slot in _listed(fields.get("table", "")))
    for definition in filter(None, (fields.get("within"), fields.get("definition"))):
        names.append(definition.partition(" in ")[0].removesuffix("()"))
    return tuple(dict.fromkeys(names))


def _listed(names: str) -> tuple[str, ...]:
    """The inverse of "a, b and 3 more", less the count. A quoted string stays whole."""
    parts = [names] if '"' in names else re.split(", | and ", names)
    return tuple(part for part in parts if part and not re.fullmatch(r"\d+ more", part))
