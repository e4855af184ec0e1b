"""Reads CVE records: CVE JSON 5, as in vulns.git and CVE Services, and NVD 2.0."""

import json
from collections.abc import Iterator
from typing import Any

from livesmith_contracts.resolution import Commit, CveMetadata
from livesmith_runtime.text import decode_text, one_line

_MAX_DESCRIPTION = 20_000
_MAX_LISTED = 200


class RecordError(Exception):
    pass


def read_record(cve_id: str, data: bytes) -> tuple[str, CveMetadata]:
    """The record's kind and what it says. One that is about another CVE is refused."""
    try:
        record = json.loads(decode_text(data))
        if "cveMetadata" in record:
            header = record["cveMetadata"]
            kind, about = "cve_json", header.get("cveId") or header["cveID"]
            metadata = _from_cve_json(cve_id, record)
        else:
            record = record["vulnerabilities"][0] if "vulnerabilities" in record else record
            record = record.get("cve", record)
            kind, about, metadata = "nvd", record["id"], _from_nvd(cve_id, record)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise RecordError("it is neither CVE JSON 5 nor an NVD record") from error
    if str(about).upper() != cve_id:
        raise RecordError(f"it is the record of {one_line(str(about), 40)}")
    return kind, metadata


def _from_cve_json(cve_id: str, record: dict[str, Any]) -> CveMetadata:
    cna = record["containers"]["cna"]
    scores = (
        value for metric in cna.get("metrics", ()) for key, value in metric.items() if "cvss" in key
    )
    files = (name for entry in cna.get("affected", ()) for name in entry.get("programFiles", ()))
    return _metadata(
        cve_id,
        cna,
        scores,
        title=one_line(cna["title"]) if cna.get("title") else None,
        program_files=tuple(dict.fromkeys(map(one_line, files)))[:_MAX_LISTED],
        rejected=record["cveMetadata"].get("state") == "REJECTED",
    )


def _from_nvd(cve_id: str, record: dict[str, Any]) -> CveMetadata:
    scores = (
        entry["cvssData"]
        for entries in record.get("metrics", {}).values()
        for entry in entries
        if "cvssData" in entry
    )
    return _metadata(cve_id, record, scores, rejected=record.get("vulnStatus") == "Rejected")


def _metadata(
    cve_id: str, body: dict[str, Any], scores: Iterator[dict[str, Any]], **rest: Any
) -> CveMetadata:
    english = (d["value"] for d in body.get("descriptions", ()) if d["lang"].startswith("en"))
    description = next(english, "")[:_MAX_DESCRIPTION].encode(errors="replace").decode()
    score = next(scores, {})
    return CveMetadata(
        cve_id=cve_id,
        description=description or None,
        cvss_score=score.get("baseScore"),
        severity=one_line(score["baseSeverity"], 20) if "baseSeverity" in score else None,
        references=tuple(one_line(r["url"]) for r in body.get("references", ()))[:_MAX_LISTED],
        **rest,
    )


def merge(first: CveMetadata, second: CveMetadata) -> CveMetadata:
    """The first record's word stands, and the second fills its gaps."""
    return first.model_copy(update={k: v for k, v in second if not getattr(first, k)})


def read_dyad(data: bytes) -> list[Commit]:
    """The fixes in a vulns.git .dyad: `bad version:bad commit:fixed version:fixed commit`."""
    commits = {}
    for line in decode_text(data).splitlines():
        fields = line.strip().split(":")
        if len(fields) == 4 and not line.startswith("#") and fields[3] != "0":
            version, commit = one_line(fields[2], 40), one_line(fields[3], 64)
            parts = version.split(".")
            commits[commit] = Commit(
                source="vulns.git",
                commit_id=commit,
                branch=f"{parts[0]}.{parts[1]}.y" if len(parts) > 2 else "mainline",
                reason=f"The kernel's CVE team names it as the fix in {version}.",
            )
    return list(commits.values())[:_MAX_LISTED]
