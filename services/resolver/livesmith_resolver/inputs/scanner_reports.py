"""Finds the CVEs in the JSON reports of Trivy and Grype, and in our own JSON lists."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from livesmith_runtime.errors import InputError
from livesmith_runtime.text import one_line

_HINT = "Use `trivy --format json` or `grype -o json`, or export it as CSV or one id a line."
# Too wide rather than too narrow: the records say `not_kernel` of whatever is kept wrongly.
_KERNEL_PACKAGE = re.compile(
    r"(^|-)kernel(-|$)|^linux(-(?!firmware|pam|atm|base$)|$)"
    r"|^(bpftool|(python3?-|lib)?perf|(lib)?cpupower.*|usbip|hyperv-daemons|rtla|rv)$"
)
_KERNEL_TEXT = re.compile(r"\blinux kernel\b|^kernel: ", re.IGNORECASE)


@dataclass(frozen=True)
class Reported:
    id: str
    severity: str | None = None
    # False if it was found in another package, and its text does not name the kernel either.
    may_be_kernel: bool = True
    known_exploited: bool = False


@dataclass
class Report:
    findings: list[Reported] = field(default_factory=list)
    # The Kubernetes resources that Trivy could not scan.
    unscanned: list[str] = field(default_factory=list)


def read_report(text: str) -> Report:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        where = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(f"The CVE list is JSON that is damaged{where}.", hint=_HINT) from None
    try:
        return _report(document)
    except (LookupError, TypeError, AttributeError):
        raise InputError(
            "The CVE list is JSON, but not a report of Trivy or Grype. Any text in it may mention "
            "a CVE.",
            hint=_HINT,
        ) from None


def _report(document: Any) -> Report:
    if isinstance(document, list):
        ours = all("cve_id" in entry for entry in document)
        return Report([Reported(str(e["cve_id"])) for e in document] if ours else _trivy(document))
    if "matches" in document:
        return Report(list(_grype(document["matches"])))
    if "ClusterName" in document or "Resources" in document:
        # `trivy k8s --report all` has Resources, and `--report summary`, the default, Findings.
        resources = document.get("Resources") or document.get("Findings") or ()
        return Report(
            [found for resource in resources for found in _trivy(resource.get("Results") or ())],
            [one_line(f"{r.get('Kind')}/{r.get('Name')}", 80) for r in resources if r.get("Error")],
        )
    if "SchemaVersion" not in document:
        raise KeyError("SchemaVersion")
    return Report(_trivy(document.get("Results") or ()))


def _trivy(results: Any) -> list[Reported]:
    if not all("Target" in result for result in results):
        raise KeyError("Target")
    return [
        Reported(
            str(finding["VulnerabilityID"]),
            _severity(finding.get("Severity")),
            _may_be_kernel([finding.get("PkgName")], map(finding.get, ("Title", "Description"))),
        )
        for result in results
        for finding in result.get("Vulnerabilities") or ()
    ]


def _grype(matches: Any) -> Iterator[Reported]:
    """A vendor's advisory, such as ALAS-2024-1, stands for the CVEs that are related to it."""
    for match in matches:
        own, related = match["vulnerability"], match.get("relatedVulnerabilities") or ()
        cves = [str(other["id"]) for other in related if other["id"].startswith("CVE-")]
        names = [str(own["id"])] if own["id"].startswith("CVE-") or not cves else cves
        artifact, entries = match.get("artifact") or {}, (own, *related)
        packages = [
            package.get("name") for package in (artifact, *(artifact.get("upstreams") or ()))
        ]
        in_kernel = _may_be_kernel(packages, (entry.get("description") for entry in entries))
        exploited = {known["cve"] for e in entries for known in e.get("knownExploited") or ()}
        for name in names:
            yield Reported(name, _severity(own.get("severity")), in_kernel, name in exploited)


def _may_be_kernel(packages: Iterable[str | None], texts: Iterable[str | None]) -> bool:
    return any(not name or _KERNEL_PACKAGE.search(name) for name in packages) or any(
        _KERNEL_TEXT.search(text) for text in texts if text
    )


def _severity(text: Any) -> str | None:
    known = isinstance(text, str) and re.fullmatch("critical|high|medium|low", text.lower())
    return known[0].upper() if known else None
