"""OpenVEX 0.2.0, as far as livesmith writes it."""

from typing import Literal

from pydantic import ConfigDict, Field

from livesmith_contracts.base import Model


class _Part(Model):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class Vulnerability(_Part):
    name: str


class Product(_Part):
    id: str = Field(alias="@id")


class Statement(_Part):
    vulnerability: Vulnerability
    products: tuple[Product, ...]
    status: Literal["fixed", "not_affected", "affected", "under_investigation"]
    status_notes: str
    justification: str | None = Field(default=None, exclude_if=lambda value: value is None)
    impact_statement: str | None = Field(default=None, exclude_if=lambda value: value is None)
    action_statement: str | None = Field(default=None, exclude_if=lambda value: value is None)


class VexDocument(_Part):
    context: str = Field(default="https://openvex.dev/ns/v0.2.0", alias="@context")
    id: str = Field(alias="@id")
    author: str = "livesmith"
    timestamp: str
    version: int = 1
    tooling: str
    statements: tuple[Statement, ...]
