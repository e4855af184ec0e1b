"""An operation is what a command does to the log: a typed request, a typed result and a role.

Its API route, its MCP tool and its command's `--server` all follow from the one declaration.
"""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Generic, Protocol, TypeVar, get_type_hints

from pydantic import AfterValidator

from livesmith_cases.runs import Run
from livesmith_contracts.api import MAX_REASON, Asked, Reason, Role
from livesmith_contracts.base import Model
from livesmith_contracts.codes import Priority
from livesmith_contracts.inputs import TargetPin
from livesmith_runtime.bus import Bus
from livesmith_runtime.log import Author
from livesmith_runtime.settings import Settings
from livesmith_runtime.text import one_line

Request = TypeVar("Request", bound=Asked)
Result = TypeVar("Result", bound=Model)


def _as_one_line(reason: str) -> str:
    if not (line := one_line(reason, MAX_REASON)):
        raise ValueError("it is empty")
    return line


# A reason for the log, with nothing in it that a terminal would act on.
PlainReason = Annotated[Reason, AfterValidator(_as_one_line)]


class Context(Protocol):
    """What an operation works with: a command's own session, or a server's for one token."""

    @property
    def bus(self) -> Bus: ...
    @property
    def author(self) -> Author: ...
    @property
    def settings(self) -> Settings: ...
    @property
    def reviewer(self) -> str | None:
        """The person's name, where the caller has one beside the actor's."""

    @property
    def embedded(self) -> bool:
        """Whether the caller itself does the steps of a run that it starts."""

    async def claim(self, run_id: str) -> None: ...
    async def find_run(self, name: str) -> Run: ...
    def admitting(self, target: TargetPin, priority: Priority) -> AbstractAsyncContextManager[None]:
        """Start a run inside it. It refuses one that cannot be built, or is beyond a quota."""

    async def rewrite(self, run_ids: Iterable[str]) -> list[Path]:
        """Bring these runs' folders up to date, and give those that the caller can see."""


@dataclass(frozen=True)
class Operation(Generic[Request, Result]):
    name: str
    description: str
    path: str
    role: Role
    reads: bool
    uploads: bool
    request: type[Request]
    result: type[Result]
    perform: Callable[[Context, Request], Awaitable[Result]]

    @property
    def method(self) -> str:
        return "GET" if self.reads and not self.uploads else "POST"


def operation(
    path: str, role: Role, *, reads: bool = False, uploads: bool = False
) -> Callable[[Callable[[Context, Request], Awaitable[Result]]], Operation[Request, Result]]:
    """Declares `async def name(context, asked) -> result`, at `path` under /v1.

    One that only `reads` is a GET with the request's fields as its query, and an MCP tool.
    One that `uploads` is a POST whose body may be as large as a task's, from `submit` up.
    The function's name and docstring are published, in the OpenAPI document and to agents.
    """

    def declare(
        perform: Callable[[Context, Request], Awaitable[Result]],
    ) -> Operation[Request, Result]:
        _, request, result = get_type_hints(perform).values()
        description = f"{inspect.getdoc(perform)}\n\nTakes the role `{role}`."
        return Operation(
            perform.__name__, description, path, role, reads, uploads, request, result, perform
        )

    return declare
