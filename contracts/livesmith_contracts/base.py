"""What every record in the log is made of."""

import hashlib
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, StringConstraints

# These values become subjects and folder names, so their alphabets are closed.
Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
RUN_ID_PATTERN = r"^[0-9]{8}-[0-9]{6}-[0-9a-f]{6}$"
RunId = Annotated[str, StringConstraints(pattern=RUN_ID_PATTERN)]
CaseName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9-]{0,63}$")]
LINE_PATTERN = r"^[a-z][a-z0-9]{0,19}$"
LineName = Annotated[str, StringConstraints(pattern=LINE_PATTERN)]
RELEASE_PATTERN = r"^[0-9][A-Za-z0-9._+~-]{0,63}$"
Release = Annotated[str, StringConstraints(pattern=RELEASE_PATTERN)]


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Model(BaseModel):
    """An immutable record."""

    # A command uses few of the models, so each one's validator is built on first use.
    model_config = ConfigDict(frozen=True, defer_build=True)

    def to_json(self) -> bytes:
        """The form that is stored as a blob or written to a run folder."""
        return self.model_dump_json(indent=2).encode() + b"\n"


class Blob(Model):
    """Names bytes in the object store."""

    sha256: Sha256
    size: int

    @classmethod
    def of(cls, data: bytes) -> Self:
        return cls(sha256=digest(data), size=len(data))
