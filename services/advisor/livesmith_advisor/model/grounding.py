"""Holds a reply to its schema, and its words to what the model was shown."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, ConfigDict, StringConstraints, ValidationError

from livesmith_advisor.model.prompts import Prompt
from livesmith_contracts.base import Model
from livesmith_runtime.text import first_few, one_line

MAX_REPLY_CHARACTERS = 64_000
_FENCE = re.compile(r"```(?:json)?\n(.*)\n```", re.S)
_PLACE = re.compile(
    r"\w+://[^\s\"'<>)]*[\w/]|\bwww\.[\w./-]*\w|\bCVE-\d+-\d+"
    r"|(?<![\w./-])[\w./-]*\w\.(?:[chSo]|ko|rs|rst|sh|log|json|patch)\b"
)
_COMMIT = re.compile(r"\b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,40}\b")
# What is written as code: with an underscore, called, a member, a tag, an errno, or in backticks.
_SYMBOL = re.compile(
    r"\b(?:[A-Za-z]\w*)?_\w+|\b[A-Za-z]\w*(?=\((?!s\)))|(?<=->)[A-Za-z]\w*|(?<=`struct )\w+"
    r"|(?<=-)E[A-Z0-9]{2,}\b|(?<=`)[A-Za-z]\w*(?=`)"
)
_OURS = (
    r"build|compilation|(?:live ?)?patch|fix|module|rewrite|backport|plan|edit|verification|tests?"
    r"|case|run|attempt|CVE[-\d]*|kernel|system|vulnerability|bug|issue|everything"
)
_FILLER = (
    r"is|are|was|were|has|have|been|now|already|fully|all|also|basically|essentially|mostly"
    r"|effectively|largely|successfully|an?|complete"
)
_SUCCESS = re.compile(
    rf"\b(?:{_OURS})(?: (?:{_FILLER}))* (?:succeed(?:s|ed)|success(?:ful)?|passe[sd]|verified|works"
    r"|(?:builds|built|compile[sd]|load(?:s|ed)) (?:successfully|cleanly|fine|correctly|without))\b"
    rf"|\b(?:{_OURS})(?: (?:{_FILLER}))+ (?:fixed|patched|protected|resolved|mitigated|safe|ready"
    r"|done|builds|compiles|no longer vulnerable)\b"
    r"|(?<!not )(?<!not be )\bsuccessfully (?:built|compiled|patched|fixed|verified|loaded|tested)"
    r"|(?<!not )\b(?:safe|ready) to (?:load|deploy|ship|install)"
    r"|\bstatus\W+(?:is\W+)?(?:success|skipped)"
    r"|\bno (?:further )?(?:action|review|module|livepatch) is (?:needed|required|necessary)"
    r"|\b(?:kernel|system|target) is (?:not |un)(?:affected|vulnerable|exposed)",
    re.I,
)

Sentences = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=1200),
    AfterValidator(lambda text: one_line(text, 1200)),
]


class Reply(Model):
    model_config = ConfigDict(extra="forbid")


R = TypeVar("R", bound=Reply)


class Rejected(Exception):
    """What is wrong with a reply, as a sentence for the model and for the report."""


def parsed(text: str, schema: type[R]) -> R:
    if len(text) > MAX_REPLY_CHARACTERS:
        raise Rejected(f"It is longer than {MAX_REPLY_CHARACTERS} characters.")
    fenced = _FENCE.fullmatch(text.strip())
    try:
        return schema.model_validate_json((fenced[1] if fenced else text).encode(errors="replace"))
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise Rejected(f"It is not one JSON object: {one_line(first['msg'], 120)}.") from None
        where = one_line(".".join(map(str, first["loc"])), 60)
        if first["type"] == "extra_forbidden":
            raise Rejected(f"It has a key that the schema lacks: {where}.") from None
        raise Rejected(f"Its {where} does not fit the schema: {first['msg']}.") from None


def check_prose(prompt: Prompt, *texts: str) -> None:
    shown = f"{prompt.template}\n{_shown(prompt)}"
    words = set(re.findall(r"\w+", shown))
    for text in texts:
        if any(c.isalpha() and "LATIN" not in unicodedata.name(c, "") for c in text):
            raise Rejected("It is not in English, so its claims cannot be checked.")
        rest = _PLACE.sub(" ", text)
        _refuse(
            [p for p in _PLACE.findall(text) if not re.search(rf"\b{re.escape(p)}\b", shown)]
            + [c for c in _COMMIT.findall(rest) if not any(w.startswith(c) for w in words)]
            + [name for name in _SYMBOL.findall(rest) if name not in words]
        )


def check_no_claim(*texts: str) -> None:
    if any(_SUCCESS.search(re.sub(r"[*`\"']", "", text)) for text in texts):
        raise Rejected("It claims a result that only tools can establish.")


def _refuse(invented: list[str]) -> None:
    if invented:
        names = first_few([one_line(name, 60) for name in dict.fromkeys(invented)], 3)
        raise Rejected(f"It names what its input lacks: {names}.")


def _shown(prompt: Prompt) -> str:
    """A question may hold a name that its asker made up, so it vouches for none."""
    parts = {key: part for key, part in prompt.document.items() if key != "question"}
    return "\n".join(_strings(parts))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from _strings([*value, *value.values()])
    elif isinstance(value, list | tuple):
        for entry in value:
            yield from _strings(entry)
    else:
        yield str(value)
