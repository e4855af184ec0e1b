"""Finds the CVEs in the JSON reports of Trivy and Grype, and in our own JSON lists."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from livesmith_runtime.errors import InputError

_HINT = "Use `trivy --format json` or `grype -o json`, or export it as CSV or one id a line."


@dataclass(frozen=True)
class Reported:
    id: str
    severity: str | None = None


def read_report(text: str) -> list[Reported]:
    """Every finding, whatever its package: which are the kernel's is for the records to say."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        where = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(f"The CVE list is JSON that is damaged{where}.", hint=_HINT) from None
    try:
        return list(_findings(document))
    except (LookupError, TypeError, AttributeError):
        raise InputError(
            "The CVE list is JSON, but not a report of Trivy or Grype. Any text in it may mention "
            "a CVE.",
            hint=_HINT,
        ) from None


def _findings(document: Any) -> Iterator[Reported]:
    if isinstance(document, list):
        ours = all("cve_id" in entry for entry in document)
        yield from (Reported(str(e["cve_id"])) for e in document) if ours else _trivy(document)
    elif "matches" in document:
        yield from _grype(document["matches"])
    elif "SchemaVersion" in document:
        yield from _trivy(document.get("Results") or ())
    else:  # `trivy k8s`
        for resource in document["Resources"]:
            yield from _trivy(resource.get("Results") or ())


def _trivy(results: Any) -> Iterator[Reported]:
    for result in results:
        if "Target" not in result:
            raise KeyError("Target")
        for finding in result.get("Vulnerabilities") or ():
            yield Reported(str(finding["VulnerabilityID"]), _severity(finding.get("Severity")))


def _grype(matches: Any) -> Iterator[Reported]:
    """A vendor's advisory, such as ALAS-2024-1, stands for the CVEs that are related to it."""
    for match in matches:
        own = match["vulnerability"]
        related = [str(other["id"]) for other in match.get("relatedVulnerabilities") or ()]
        cves = [name for name in related if name.startswith("CVE-")]
        names = [str(own["id"])] if own["id"].startswith("CVE-") or not cves else cves
        yield from (Reported(name, _severity(own.get("severity"))) for name in names)


def _severity(text: Any) -> str | None:
    known = isinstance(text, str) and re.fullmatch("critical|high|medium|low", text.lower())
    return known[0].upper() if known else None
