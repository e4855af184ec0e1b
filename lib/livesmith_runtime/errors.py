"""Errors that a person can act on. Only entry points turn them into an exit status."""

from livesmith_contracts.codes import ReasonCode


class LivesmithError(Exception):
    def __init__(self, message: str, *, hint: str) -> None:
        super().__init__(message)
        self.hint = hint

    def __reduce__(self) -> tuple[object, ...]:
        """So that it can come back from another process."""
        return type(self).__new__, (type(self), *self.args), vars(self)


class InputError(LivesmithError):
    """Something that the operator gave cannot be used."""


class Fault(LivesmithError):
    """The machine, a tool or the bus let us down. Never a fact about a patch."""

    def __init__(
        self, code: ReasonCode, message: str, *, hint: str, retryable: bool = False, log: str = ""
    ) -> None:
        super().__init__(message, hint=hint)
        self.code = code
        self.retryable = retryable
        self.log = log
