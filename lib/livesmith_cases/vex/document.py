"""The frame around a list of statements."""

import hashlib
from collections.abc import Sequence
from datetime import datetime

from livesmith_cases.vex.package_urls import package_urls
from livesmith_contracts.inputs import TargetPin
from livesmith_contracts.vex import Product, Statement, VexDocument
from livesmith_runtime.settings import VERSION


def products(target: TargetPin) -> tuple[Product, ...]:
    return tuple(Product(id=url) for url in package_urls(target))


def document(statements: Sequence[Statement], now: datetime) -> VexDocument:
    """Its id follows from what it says."""
    said = hashlib.sha256()
    for statement in statements:
        said.update(statement.model_dump_json().encode())
    return VexDocument(
        id=f"urn:livesmith:vex:{said.hexdigest()}",
        timestamp=now.isoformat(timespec="seconds"),
        tooling=f"livesmith {VERSION}",
        statements=tuple(statements),
    )
