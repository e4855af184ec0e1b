"""Reads CVE records: CVE JSON 5, as in vulns.git and CVE Services, and NVD 2.0."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from pydantic_core import from_json

from livesmith_contracts.resolution import CveMetadata
from livesmith_resolver import kernel_records
from livesmith_resolver.fix_releases import pair
from livesmith_resolver.statement import COMMIT, MAX_LISTED, RecordError, Span, Statement
from livesmith_resolver.versions import Version
from livesmith_runtime.text import decode_record, one_line

Json = dict[str, Any]
MAX_RECORD_BYTES = 8 * 2**20
_MAX_DESCRIPTION = 20_000
_KERNEL_TEAM = ("416baaa9-dc9f-4396-8d5f-8c081fb06d67", "f4215fc3-5b6b-47ff-a258-f7189bd81038")
_KERNEL_CPE = re.compile(r"cpe:2\.3:[oa]:linux:(linux_)?kernel:")
_KERNEL_PRODUCT = re.compile(r"(the )?(linux|(linux[ _-]?|android )?kernel(-rt)?)", re.IGNORECASE)
_COMMIT_LINK = re.compile(
    r"https?://(?:git\.kernel\.org/(?:stable/c/|linus/|torvalds/c/"
    r"|(?:pub/scm|cgit)/linux/kernel/git/[\w.-]+/(?:linux|net|bpf|nf|tip)[\w.-]*/"
    r"(?:commit|patch)\b\S*?[?&]id=|\?p=linux/kernel/git/\S+?(?:;|%3B)h=)"
    rf"|github\.com/(?:torvalds|gregkh)/linux/commit/|kernel\.dance/#?)({COMMIT})\b"
)
_COMMIT = re.compile(COMMIT)
_TITLE = re.compile(r"In the Linux kernel, [^\n]* resolved:\s+([^\n]+)\n")
_BLAMED = re.compile(rf"(?:introduced|since|caused|regress)[^.]{{0,40}}?\b({COMMIT})\b", re.I)
# Flaws of processors, protocols and hypervisors are filed under other products, and yet are
# often mitigated in the kernel.
_MAY_CONCERN_KERNEL = re.compile(
    r"kernel|processor|\bcpus?\b|microcode|speculati|hypervisor|\b(kvm|xen|e?bpf)\b|\bdrivers?\b"
    r"|bluetooth|wi-?fi|802\.11|\.git\.|netfilter|\bTCP/IP\b",
    re.IGNORECASE,
)


@lru_cache(maxsize=16)  # a record is read to find its later CVEs, and then for each kernel
def read(cve_id: str, name: str, data: bytes) -> tuple[str, Statement]:
    """The kind of the record that has this file name, and what it says. Do not alter that."""
    if name.endswith(".dyad"):
        return "dyad", kernel_records.read_dyad(cve_id, data)
    if name.endswith(".sha1"):
        return "sha1", kernel_records.read_sha1(cve_id, data)
    if name.endswith(".mbox"):
        return "announcement", kernel_records.read_announcement(cve_id, data)
    return read_json(cve_id, data)


def read_json(cve_id: str, data: bytes) -> tuple[str, Statement]:
    """One that is about another CVE is refused."""
    try:
        record = _parsed(data)
        if "cveMetadata" in record:
            header = record["cveMetadata"]
            kind, about = "cve_json", header.get("cveId") or header["cveID"]
            statement = _from_cve_json(cve_id, record)
        else:
            record = record["vulnerabilities"][0] if "vulnerabilities" in record else record
            record = record.get("cve", record)
            kind, about, statement = "nvd", record["id"], _from_nvd(cve_id, record)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise RecordError("it is neither CVE JSON 5 nor an NVD record") from error
    if str(about).upper() != cve_id:
        raise RecordError(f"it is the record of {one_line(str(about), 40)}")
    return kind, statement


def _parsed(data: bytes) -> Any:
    try:
        return from_json(data, cache_strings="keys")
    except ValueError:  # the faster parser takes only UTF-8, and no lone surrogate
        return json.loads(decode_record(data))


def _from_cve_json(cve_id: str, record: Json) -> Statement:
    header, containers = record["cveMetadata"], record.get("containers", {})
    cna = containers.get("cna", {})
    scores = (
        value
        for container in (cna, *containers.get("adp", ()))
        for metric in container.get("metrics", ())
        for key, value in metric.items()
        if "cvss" in key
    )
    affected = cna.get("affected", ())
    files = (name for entry in affected for name in entry.get("programFiles", ()))
    metadata = _metadata(
        cve_id,
        cna,
        scores,
        title=one_line(cna["title"]) if cna.get("title") else None,
        program_files=tuple(dict.fromkeys(map(one_line, files))),
        rejected=header.get("state") == "REJECTED",
    )
    statement = Statement("cve_record", metadata)
    if header.get("assignerOrgId") in _KERNEL_TEAM:
        statement.by_kernel_team = True
        _read_versions(statement, cna)
    names = [str(e[key]) for e in affected for key in ("product", "packageName") if e.get(key)]
    products = [name for name in names if name.lower() not in ("n/a", "unspecified", "unknown")]
    _read_references(statement, products, any(map(_KERNEL_PRODUCT.fullmatch, products)))
    return statement


def _read_versions(statement: Statement, cna: Json) -> None:
    introducers: dict[str, str] = {}
    starts: list[Version] = []
    releases: set[Version] = set()
    spans = _cpe_spans(cna.get("cpeApplicability", ()))
    entries = [
        entry for product in cna.get("affected", ()) for entry in product.get("versions", ())
    ]
    for entry in entries[: 5 * MAX_LISTED]:
        first, below = entry["version"], entry.get("lessThan", "")
        if entry.get("versionType") == "git":
            if _COMMIT.fullmatch(first):
                statement.introducers.add(first)
            if _COMMIT.fullmatch(below):
                introducers[below] = first
            continue
        version, end = Version.parse(first), Version.parse(below)
        if version and entry["status"] == "unaffected":
            releases.add(version)
        elif version and end:
            # A stable branch that was never fixed is given as running up to the next series.
            spans.append(Span(version, end if end.series == version.series else None))
        elif version:
            starts.append(version)
    releases |= {span.fixed for span in spans if span.fixed}
    for release in sorted(releases - {span.fixed for span in spans}):
        earlier = [start for start in starts if start.is_mainline and start < release]
        spans.append(Span(max(earlier, default=None), release))
    backported = {s.fixed for s in spans if s.fixed and s.introduced and s.introduced.sublevel}
    statement.fixes = pair(introducers, releases, backported)
    of_release = {release: introducers[fix] for fix, release in statement.fixes.items() if release}
    statement.spans = [
        Span(span.introduced, span.fixed, of_release.get(span.fixed) if span.fixed else None)
        for span in spans
    ]


def _from_nvd(cve_id: str, record: Json) -> Statement:
    scores = (
        entry["cvssData"]
        for _, entries in sorted(record.get("metrics", {}).items(), key=lambda m: "V2" in m[0])
        for entry in entries
        if "cvssData" in entry
    )
    metadata = _metadata(cve_id, record, scores, rejected=record.get("vulnStatus") == "Rejected")
    statement = Statement("nvd", metadata)
    statement.by_kernel_team = record.get("sourceIdentifier") in _KERNEL_TEAM
    configurations = record.get("configurations", ())
    statement.rough_spans = _cpe_spans(configurations)
    products = [match["criteria"] for match in _vulnerable(configurations)]
    _read_references(statement, products, any(map(_KERNEL_CPE.match, products)))
    return statement


def _vulnerable(configurations: Iterable[Json]) -> list[Json]:
    return [
        match
        for configuration in configurations
        for node in configuration.get("nodes", ())
        for match in node.get("cpeMatch", ())
        if match.get("vulnerable")
    ]


def _cpe_spans(configurations: Iterable[Json]) -> list[Span]:
    spans = []
    for match in _vulnerable(configurations):
        is_kernel, single = _read_cpe(match["criteria"])
        if is_kernel:
            start = match.get("versionStartIncluding") or match.get("versionStartExcluding", "")
            end = Version.parse(match.get("versionEndExcluding", ""))
            spans.append(Span(single, single) if single else Span(Version.parse(start), end))
    return spans[:MAX_LISTED]


@lru_cache(maxsize=256)
def _read_cpe(name: str) -> tuple[bool, Version | None]:
    """Whether it names the kernel, and which release if only one."""
    return (True, Version.parse(name.split(":")[5])) if _KERNEL_CPE.match(name) else (False, None)


def _read_references(statement: Statement, products: list[str], names_kernel: bool) -> None:
    metadata = statement.metadata
    text = f"{metadata.title or ''} {metadata.description or ''}"
    if not statement.by_kernel_team:
        statement.introducers.update(_BLAMED.findall(text))
    for link in filter(None, map(_COMMIT_LINK.match, metadata.references)):
        statement.fixes.setdefault(link[1], None)
    if statement.by_kernel_team or names_kernel or statement.fixes or "Linux kernel" in text:
        statement.about_kernel = True
    elif products and not _MAY_CONCERN_KERNEL.search(" ".join((text, *products))):
        statement.about_kernel = False


def _metadata(cve_id: str, body: Json, scores: Iterator[Json], **rest: Any) -> CveMetadata:
    english = (d["value"] for d in body.get("descriptions", ()) if d["lang"].startswith("en"))
    description = next(english, "")[:_MAX_DESCRIPTION].encode(errors="replace").decode()
    if not rest.get("title") and (title := _TITLE.match(description)):
        rest["title"] = one_line(title[1])
    score = next(scores, {})
    links = dict.fromkeys(one_line(reference["url"]) for reference in body.get("references", ()))
    return CveMetadata(
        cve_id=cve_id,
        description=description or None,
        cvss_score=score.get("baseScore"),
        severity=one_line(score["baseSeverity"], 20) if "baseSeverity" in score else None,
        references=tuple(links)[:MAX_LISTED],
        **rest,
    )
