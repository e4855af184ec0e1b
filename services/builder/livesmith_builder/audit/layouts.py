"""Types and exported symbols must mean to new code what they meant to old."""

import re
from collections.abc import Iterator
from functools import lru_cache

from livesmith_builder.audit.subject import Findings, Pair, Subject, listed
from livesmith_contracts.advice import COPY_PREFIX
from livesmith_contracts.audit import AuditCheck, AuditFinding
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel import kbuild
from livesmith_kernel.binary import dwarf
from livesmith_kernel.binary.dwarf import Layout, Member, Types
from livesmith_kernel.binary.symbols import Symbols
from livesmith_kernel.c.changes import C_SUFFIXES, changes
from livesmith_kernel.c.items import Kind
from livesmith_kernel.target import Target

_LAYOUTS, _CRCS = Findings(AuditCheck.LAYOUTS), Findings(AuditCheck.SYMBOL_CRCS)
_ABI = ReasonCode.STRUCT_ABI_CHANGE


def compare_types(subject: Subject) -> tuple[list[AuditFinding], int]:
    """The findings, and how many types both builds have."""
    findings: dict[str | None, AuditFinding] = {}
    compared: set[str] = set()
    defined = _defined_by_the_patch(subject)
    for pair in subject.pairs:
        old, new = pair.types
        compared |= old.layouts.keys() & new.layouts.keys()
        for finding in (*_layouts(pair, old, new), *_enumerators(pair, old, new)):
            findings.setdefault(finding.symbol, finding)
        gone = defined & (old.layouts.keys() - new.layouts.keys())
        fresh = defined & (new.layouts.keys() - old.layouts.keys())
        for name in sorted(name for name in gone if name.replace(" ", f" {COPY_PREFIX}") in fresh):
            gone.remove(name)
            findings[name] = _LAYOUTS.review(
                _ABI,
                f"New code has {name} under another name and with a layout of its own. That is "
                "safe only if no such object ever passes between old and new code.",
                [f"{pair.unit.object}: the DWARF of only one build has each name"],
                pair.unit.path,
                name,
            )
        if lost := {n for n in gone if fresh and old.layouts[n] not in map(new.layouts.get, fresh)}:
            findings[min(lost)] = _LAYOUTS.block(
                _ABI,
                f"The fix drops {listed(lost)} and brings in {listed(fresh)}, with another layout, "
                "so new code may take an old object for a new one.",
                [f"{pair.unit.object}: the DWARF of only one build has each"],
                pair.unit.path,
                min(lost),
            )
    return list(findings.values()), len(compared)


def _defined_by_the_patch(subject: Subject) -> set[str]:
    application = subject.application
    return {
        change.item.name
        for path in application.changed
        if path.endswith(C_SUFFIXES)
        for change in changes(application.before[path], application.after[path])
        if change.item.kind is Kind.TYPE
    }


def _layouts(pair: Pair, old: Types, new: Types) -> Iterator[AuditFinding]:
    changed = [
        name for name in old.layouts if new.layouts.get(name) not in (None, old.layouts[name])
    ]
    # A type that merely embeds a changed one comes after it.
    changed.sort(key=lambda name: any(m.type in changed for m in new.layouts[name].members))
    for name in changed:
        before, after = old.layouts[name], new.layouts[name]
        evidence = [f"{pair.unit.object}: {before.size} bytes before, {after.size} after"]
        evidence += sorted(
            [f"before: {m}" for m in before.members if m not in after.members][:4]
            + [f"after: {m}" for m in after.members if m not in before.members][:4],
            reverse=True,
        )
        if _storage(before) == _storage(after) and not _reordered(before, after):
            yield _LAYOUTS.caveat(
                f"Members of {name} change their name or sign, and none moves. Objects that exist "
                "keep the values that old code gave them.",
                evidence,
                pair.unit.path,
                name,
            )
            continue
        why = "so new code would misread objects that old code made"
        if before.size == after.size and set(before.members) < set(after.members):
            why = "and though nothing moves, what it adds is unset in objects that old code made"
        summary = (
            f"The layout of {name} differs between the original and the patched object, {why}."
        )
        yield _LAYOUTS.block(_ABI, summary, evidence, pair.unit.path, name)


def renamed_members(subject: Subject) -> dict[str, str]:
    """The old name for each new one, both as `struct tag.member`."""
    return {
        f"{name}.{after.name}": f"{name}.{before.name}"
        for old, new in (pair.types for pair in subject.pairs)
        for name in old.layouts.keys() & new.layouts.keys()
        for before, after in zip(old.layouts[name].members, new.layouts[name].members, strict=False)
        if before.name != after.name and before.bit_offset == after.bit_offset
    }


def _storage(layout: Layout) -> tuple[int, list[Member]]:
    return layout.size, [
        member._replace(name="", type=re.sub(r"\bs(?=\d)", "u", member.type))
        for member in layout.members
    ]


def _reordered(before: Layout, after: Layout) -> bool:
    places = {member.name: index for index, member in enumerate(before.members)}
    return any(places.get(m.name, index) != index for index, m in enumerate(after.members))


def _enumerators(pair: Pair, old: Types, new: Types) -> Iterator[AuditFinding]:
    moved = {
        name: f"{pair.unit.object}: {name} is {value} before, and {new.enumerators[name]} after"
        for name, value in old.enumerators.items()
        if new.enumerators.get(name, value) != value
    }
    if values := [name for name in moved if not dwarf.COUNTING_ENUMERATOR.search(name)]:
        yield _LAYOUTS.block(
            _ABI,
            f"The fix gives another value to {listed(values)}, so new code would misread the "
            "values that old code stored.",
            [moved[name] for name in values],
            pair.unit.path,
            values[0],
        )
    elif moved:
        yield _LAYOUTS.caveat(
            f"The limit {listed(list(moved))} changes. What old code sized by it keeps its size.",
            list(moved.values()),
            pair.unit.path,
            next(iter(moved)),
        )


@lru_cache(maxsize=8)
def _kernels_crcs(target: Target) -> dict[str, int]:
    symvers = (target.tree / "Module.symvers").read_text()
    return {name: int(crc, 16) for crc, name in re.findall(r"^(\w+)\t(\w+)\t", symvers, re.M)}


def compare_crcs(subject: Subject) -> tuple[list[AuditFinding], int]:
    """kpatch-build compares Module.symvers, which a narrowed build does not write again."""
    known = _kernels_crcs(subject.target)
    imported = Symbols(subject.module).undefined if subject.module else set()
    findings, compared = [], 0
    for pair in subject.pairs:
        noted = kbuild.command_file(pair.new.file.parent, pair.new.file.name)
        crcs = {n: int(crc, 16) for n, crc in re.findall(r"^#SYMVER (\w+) (0x\w+)$", noted, re.M)}
        compared += len(crcs.keys() & known.keys())
        moved = {
            name: f"{name}: {known[name]:#010x} in the kernel, {crc:#010x} in {pair.unit.object}"
            for name, crc in crcs.items()
            if known.get(name, crc) != crc
        }
        retyped = [name for name in moved if not _keeps_its_type(pair, name)]
        if at_fault := retyped or sorted(imported.intersection(moved)):
            why = (
                "so its type changed under the modules that use it"
                if retyped
                else "and the module uses it, so kpatch-build itself would refuse a full build"
            )
            summary = f"The exported symbol {at_fault[0]} gets another CRC, {why}."
            evidence = [moved[name] for name in at_fault]
            code = ReasonCode.SYMBOL_CRC_CHANGE
            findings.append(_CRCS.block(code, summary, evidence, pair.unit.path, at_fault[0]))
        elif moved:
            summary = (
                f"The CRCs of {listed(list(moved))} change, though their prototypes do not. The "
                "running kernel keeps the old ones, and the module uses none of these."
            )
            findings.append(_CRCS.caveat(summary, list(moved.values()), pair.unit.path, min(moved)))
    return findings, compared


def _keeps_its_type(pair: Pair, name: str) -> bool:
    """An #include moves a CRC merely by completing a type. Layouts are compared on their own."""
    old, new = pair.old.functions.get(name), pair.new.functions.get(name)
    if old and new:
        return _prototype(old.code.signature) == _prototype(new.code.signature)
    before, after = pair.old.symbols.by_name.get(name), pair.new.symbols.by_name.get(name)
    return bool(before and after and before.size == after.size and not after.is_function)


def _prototype(signature: str) -> str:
    return re.sub(r" \w+(?=,|\)$)", "", signature)
