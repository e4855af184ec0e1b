"""The known changes of the kernel's API that keep meaning, from api_history.yaml."""

from collections.abc import Callable, Iterable
from functools import cache
from importlib import resources
from typing import Literal

import yaml
from pydantic import ConfigDict

from livesmith_contracts.advice import Substitution
from livesmith_contracts.base import Model
from livesmith_kernel.c.items import Item

Kind = Literal["helper", "arguments", "field", "variable", "conditional"]


class Entry(Model):
    model_config = ConfigDict(extra="forbid")

    upstream: str
    target: str
    # For each name, what its declaration in the target must have in it.
    declared: dict[str, str] = {}
    statement: bool = False
    # The type of a variable, or the struct of a field, in the target.
    type: str | None = None

    def holds(self, definitions: Callable[[str], Iterable[tuple[str, Item]]]) -> bool:
        """Whether the target's declarations, which `definitions` looks up, are those it is for."""
        return all(
            any(_squeezed(text) in _squeezed(" ".join(item.head)) for _, item in definitions(name))
            for name, text in self.declared.items()
        )

    def rule(self, kind: Kind, function: str | None = None) -> Substitution:
        return Substitution(
            kind=kind,
            upstream=self.upstream,
            target=self.target,
            basis="api_history",
            evidence="a known change of the kernel's API",
            function=function,
        )


class Pointer(Model):
    given: str
    wanted: str
    target: str


class History(Model):
    model_config = ConfigDict(extra="forbid")

    helpers: tuple[Entry, ...]
    arguments: tuple[Entry, ...]
    variables: tuple[Entry, ...]
    fields: tuple[Entry, ...]
    pointers: tuple[Pointer, ...]
    options: dict[str, str]
    headers: dict[str, str]


@cache
def history() -> History:
    text = resources.files(__package__).joinpath("api_history.yaml").read_text()
    return History.model_validate(yaml.safe_load(text))


def _squeezed(text: str) -> str:
    return "".join(text.split())
