import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from livesmith_resolver.inputs.cve_list import MAX_INVALID, parse_list
from livesmith_runtime.errors import InputError

A, B, C = IDS = ["CVE-2026-53249", "CVE-2026-46101", "CVE-2024-1086"]
CLEAN = f"{A}\n{B}\n{C}\n"
SCAN = (
    "Vulnerability scan of web-01, 2026-12-01\n\n"
    "Host,Package,Vulnerability ID,Severity,Description,Link\n"
    f'web-01,linux,{A},HIGH,"Like CVE-2020-0001, but\nworse",https://example.org/{A}\n'
    f"web-01,linux,{B},LOW,CVE-2020-0002 was not fixed in full,\n"
    ",,,,,\n"
    f"web-01,linux,{C},HIGH,,\n"
)


def dashed(cve_id, code_point):
    return cve_id.replace("-", chr(code_point))


TRIVY = {
    "SchemaVersion": 2,
    "Results": [
        {"Target": "clean", "Vulnerabilities": None},
        {
            "Target": "host",
            "Vulnerabilities": [
                {"VulnerabilityID": name, "Description": "Like CVE-2020-0001"}
                for name in (A, "TEMP-0000000-F7A20F", B, A, C)
            ],
        },
    ],
}
GRYPE = {
    "matches": [
        {"vulnerability": {"id": A}, "relatedVulnerabilities": [{"id": A}]},
        {"vulnerability": {"id": "ALAS-1"}, "relatedVulnerabilities": [{"id": B}, {"id": C}]},
    ],
    "ignoredMatches": [{"vulnerability": {"id": "CVE-2020-0001"}}],
}
SAVED = {
    "Trivy": json.dumps(TRIVY),
    "Trivy, from PowerShell": json.dumps(TRIVY, indent=2).replace("\n", "\r\n").encode("utf-16"),
    "Grype": json.dumps(GRYPE, indent=1),
    "our own JSON": json.dumps([{"cve_id": name, "title": "CVE-2020-0001"} for name in IDS]),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a BOM": CLEAN.encode("utf-16-le"),
    "UTF-16BE": CLEAN.encode("utf-16-be"),
    "GB18030": f"# 内核漏洞\n{A}\uff0c{B}\u3001{dashed(C, 0xFF0D)} 高危\n".encode("gb18030"),
    "Windows-1252": f"# caf\xe9\n{A}\xa0{B}\n{dashed(C, 0x2013)}\n".encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "lower case": CLEAN.lower(),
    "blank lines": f"\n \n{A}\n\n\t{B}  \n{C}",
    "comments": f"# not CVE-2020-0001\n{A} # nor CVE-2020-0002\n// CVE-2020-0003\n{B}#x\n{C}\n",
    "several on a line": f"{A}, {B};{C}\n",
    "dashes": f"{dashed(A, 0x2011)}\n{dashed(B, 0x2014)}\n{dashed(C, 0x2212)}",
    "invisible marks": f"\u200b{A}\u200e\n\ufeff{B}\n{C}",
    "links": f"https://nvd.nist.gov/vuln/detail/{A}\n<https://www.cve.org/CVERecord?id={B}>\n"
    f"[{C}](https://nvd.nist.gov/vuln/detail/{C}#range-1)\n",
    "bullets and remarks": f"- {A}: source routes\n* `{B}`\n3. {C} (urgent)\n",
    "a JSON array": str(IDS).replace("'", '"'),
    "one column": f"CVE ID\n{CLEAN}",
    "a title over one column": f"Kernel findings\n\ncve_id\n{CLEAN}",
    "a scanner's CSV": SCAN,
    "semicolons": "sep=;\n" + SCAN.replace(",", ";"),
    "tabs in UTF-16": SCAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "a title padded like a row": SCAN.replace("web-01, 2026-12-01", "web-01,,,,,", 1),
    "a title with commas": SCAN.replace("web-01, 2026-12-01", "a,b,c,d,e,f", 1),
    "an unknown header": SCAN.replace("Vulnerability ID", "Schwachstelle"),
    "several in a cell": f'QID,CVE ID,Title\n1,"{A}, {B}",x\n2,,no CVE\n3,{C},y\n',
    "a Markdown table": f"| CVE | Note |\n|---|---|\n| {A} | a |\n| {B} | b |\n| {C} | c |\n",
    "a table without a header": f"web,{A},HIGH\nweb,{B},LOW\nweb,{C},LOW\n",
}


def read(saved):
    return parse_list(saved if isinstance(saved, bytes) else saved.encode())


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_a_list_as_people_save_it_gives_the_clean_lists_cases(saved):
    manifest = read(saved)
    assert [entry.name for entry in manifest.entries] == IDS
    assert manifest.duplicates == ()


def test_duplicates_are_recorded_with_their_lines():
    manifest = read(f"{A}\n{B}\n{A.lower()} {B}\n")
    assert [entry.name for entry in manifest.entries] == [A, B]
    assert [(d.cve_id, d.line, d.first_line) for d in manifest.duplicates] == [(A, 3, 1), (B, 3, 2)]


@pytest.mark.parametrize(
    "wrong",
    [
        "CVE-2026-12",
        "CVE-26-53249",
        "CVE-2026-5324O",
        "CVE-2026-1234-1240",
        "2026-46101",
        "oops",
        "../../x",
    ],
)
def test_an_invalid_id_is_reported_with_its_line_and_stops_nothing(wrong):
    entries = read(f"{A}\n\n{wrong}\n{B}\n").entries
    assert [(e.name, e.line, e.invalid_text) for e in entries] == [
        (A, 1, None),
        ("invalid-line-3", 3, wrong),
        (B, 4, None),
    ]


def test_a_mistyped_id_beside_a_good_one_is_not_lost():
    entries = read(f"{A}, CVE-2026-1, 2026-46101").entries
    assert [e.invalid_text for e in entries] == [None, "CVE-2026-1", "2026-46101"]
    assert len({entry.name for entry in entries}) == 3


def test_lines_of_a_table_are_counted_in_the_file():
    entries = read(SCAN.replace(B, "GHSA-xxxx-yyyy-zzzz")).entries
    assert [(e.line, e.invalid_text) for e in entries] == [
        (4, None),
        (6, "GHSA-xxxx-yyyy-zzzz"),
        (8, None),
    ]


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("", "empty"),
        ("\ufeff\n# nothing yet\n", "empty"),
        ("hello\n", "Line 1 reads: hello"),
        (b"PK\3\4" + A.encode(), "workbook"),
        (f'{{"Results": [{{"Description": "{A}"}}]}}', "JSON"),
        (json.dumps(TRIVY)[:-9], "damaged"),
        ("INFO Scanning\n" + json.dumps(TRIVY, indent=2), "damaged at line 1"),
        ('{"matches": []}', "names no CVE"),
        (f"<!DOCTYPE html><p>{A}", "HTML"),
        (f'CVE,Note\n{A},"open\n{B},x\n{C},y\n', "quote that opens on line 2"),
        (A + "\nprose" * (MAX_INVALID + 1), "more than"),
    ],
    ids=range(11),
)
def test_a_list_that_cannot_be_used_names_the_cause(saved, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read(saved)
    assert refusal.value.hint


@given(
    st.lists(
        st.builds("CVE-{}-{:04}".format, st.integers(1999, 2030), st.integers(1, 10**6)),
        min_size=1,
        unique=True,
    ),
    st.sampled_from(["\n", "\r\n", ", ", ";", "\t", " ", "\n\n# x\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32", "gb18030"]),
    st.sampled_from([str, str.lower, lambda text: text.replace("-", "\u2013")]),
)
def test_any_ids_come_back_in_order(ids, separator, encoding, respell):
    manifest = parse_list(respell(separator.join(ids)).encode(encoding))
    assert [entry.name for entry in manifest.entries] == ids


@given(st.binary() | st.lists(st.sampled_from([A, "CVE", *',;"\n\t#|', "x"])).map("".join))
def test_any_bytes_are_read_or_refused(saved):
    with contextlib.suppress(InputError):
        names = [entry.name for entry in read(saved).entries]
        assert len(set(names)) == len(names)


def test_valid_utf8_is_never_taken_for_another_encoding():
    assert [entry.name for entry in read(f"\u200b{A}\n").entries] == [A]
