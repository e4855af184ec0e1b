"""Derives the retrieval benchmark's questions from CVE records and their fixes.

    python -m tests.support.questions RELEASE VULNS FIXES > questions.jsonl

VULNS is a checkout of the kernel's vulns.git, and FIXES holds a CVE-….patch for each CVE to ask
about. docs/knowledge.md states the rule. The header definitions come from gcc, not from the index.
"""

import json
import posixpath
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

from livesmith_kernel import patch, target
from livesmith_kernel.apply import apply
from livesmith_kernel.c.changes import C_SUFFIXES, changes
from livesmith_kernel.c.conditionals import Options, compiled_text
from livesmith_kernel.c.includes import FORCED, STANDARD
from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.tokens import is_name
from livesmith_runtime.settings import Settings


def changed_functions(kernel, text):
    """Each compiled function that the fix changes or removes, with its file and its new form."""
    result, options = apply(patch.parse(text), kernel.read), Options(kernel.config)
    paths = [p for p in result.changed if p.endswith(C_SUFFIXES) and p in kernel.compiled_files]
    return [
        (path, change)
        for path in paths
        for change in changes(
            *(compiled_text(side[path] or "", options) for side in (result.before, result.after))
        )
        if change.old and change.old.kind is Kind.FUNCTION
    ]


def names(question, symbol):
    """Also if it spells the name as words, or without its leading underscores or `sys_`."""
    parts = re.sub(r"^_*(sys_)?", "", symbol).split("_")
    spelled = "[ _-]*".join(map(re.escape, parts))
    return bool(re.search(rf"(?<![A-Za-z0-9]){spelled}(?![A-Za-z0-9])", question, re.IGNORECASE))


def names_exactly(question, symbols):
    return not set(re.findall(r"\w+", question)).isdisjoint(symbols)


@cache
def _defined_in_headers(kernel, path):
    """Where gcc finds each macro and each struct, union and enum, when it compiles this file."""
    units = kernel.reach([path])
    unit = next((unit for unit in units if unit.path == path), units[0])
    command = ["gcc", "-E", "-dD", "-nostdinc", "-D__KERNEL__", "-mno-red-zone", "-O2"]
    command += ["-DMODULE"] * ("vmlinux" not in unit.parents)
    command += [f"-I{folder}" for folder in (*STANDARD, Path(unit.path).parent)]
    command += [f"-include{header}" for header in FORCED]
    output = subprocess.run([*command, unit.path], cwd=kernel.tree, capture_output=True).stdout
    found, file = {}, ""
    marks = r'^# \d+ "(.*)"|^#define (\w+)|^#undef (\w+)|^((?:struct|union|enum) \w+)\s*\{'
    for marker, macro, gone, tag in re.findall(marks, patch.to_text(output), re.MULTILINE):
        file = posixpath.normpath(marker) if marker else file
        if macro or tag:
            found[macro or tag] = file
        found.pop(gone, None)
    return {
        name: file
        for name, file in found.items()
        if file.endswith(".h") and not name.startswith("CONFIG_")
    }


def header_definitions(kernel, path, item):
    tagged = [f"{a} {b}" for a, b in zip(item.tokens, item.tokens[1:], strict=False)]
    defined = _defined_in_headers(kernel, path)
    used = {*tagged, *item.tokens} - {"if", "inline", item.name}
    return sorted(f"{defined[name]}:{name}" for name in used & defined.keys())


def _key_points(changed):
    """The files, and the names that the fix takes out of the functions or uses less often."""
    touched = {
        token
        for _, change in changed
        for token in change.old.tokens
        if is_name(token) and "_" in token and change.new
        if change.new.tokens.count(token) < change.old.tokens.count(token)
    }
    return sorted({path for path, _ in changed}) + sorted(touched)[:3]


def derive(kernel, vulns, fixes):
    unnamed, by_title, by_sentence = [], [], []
    for file in sorted(fixes):
        changed = changed_functions(kernel, patch.to_text(file.read_bytes()))
        if not changed:
            continue
        record = vulns / f"cve/published/{file.stem.split('-')[1]}/{file.stem}.json"
        cna = json.loads(record.read_bytes())["containers"]["cna"]
        symbols = sorted({change.old.name for _, change in changed})
        answer = {
            "target_files": sorted({path for path, _ in changed}),
            "target_symbols": symbols,
            "expected_key_points": _key_points(changed),
            "header_definitions": {
                change.old.name: header_definitions(kernel, path, change.old)
                for path, change in changed
            },
        }
        title = {"query_id": f"{file.stem}-title", "question": cna["title"], **answer}
        if names_exactly(cna["title"], symbols):
            by_title.append(title)
            continue
        if not any(names(cna["title"], symbol) for symbol in symbols):
            unnamed.append(title)
        paragraphs = cna["descriptions"][0]["value"].split("\n\n")[2:]
        prose = " ".join(" ".join(p.split()) for p in paragraphs if not re.search(r"^\s|\+0x", p))
        sentences = (s for s in re.split(r"(?<=\.) ", prose) if len(s) <= 300)
        if sentence := next((s for s in sentences if names_exactly(s, symbols)), None):
            by_sentence.append({"query_id": f"{file.stem}-text", "question": sentence, **answer})
    named = by_title + by_sentence
    half = min(len(named), len(unnamed))
    return named[:half] + unnamed[:half]


if __name__ == "__main__":
    release, vulns_folder, fixes_folder = sys.argv[1:]
    prepared = target.find(Settings().cache, release)
    for question in derive(prepared, Path(vulns_folder), Path(fixes_folder).glob("CVE-*.patch")):
        print(json.dumps(question))
