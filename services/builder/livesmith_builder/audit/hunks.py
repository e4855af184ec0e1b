"""Follows each hunk into the module, and each of the module's functions back to a hunk."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import takewhile

from livesmith_builder.audit.registrations import differing_sections
from livesmith_builder.audit.shared_sections import only_moved
from livesmith_builder.audit.subject import Findings, Pair, Subject, listed
from livesmith_builder.audit.values import callers_in
from livesmith_contracts.audit import (
    AuditCheck,
    AuditFinding,
    FunctionTrace,
    HunkAccount,
    TraceCause,
)
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel import patch as patches
from livesmith_kernel.binary import gimple
from livesmith_kernel.binary.symbols import Symbol, Symbols, source_name
from livesmith_kernel.c.changes import Change, changes
from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.c.tokens import is_name, tokenize
from livesmith_kernel.target import module_name

_HUNKS = Findings(AuditCheck.HUNKS)


@dataclass(eq=False)
class _Hunk:
    file: str
    number: int
    # The changed lines, as [first, last] in the original and in the patched file.
    old: tuple[int, int]
    new: tuple[int, int]
    items: list[Item]  # the changed ones among those that it touches
    alters_tokens: bool
    sources: set[str] = field(default_factory=set)
    holders: set[str] = field(default_factory=set)
    missing: set[str] = field(default_factory=set)

    @property
    def label(self) -> str:
        return f"{self.file}#{self.number}"

    @property
    def definitions(self) -> list[Item]:
        return [item for item in self.items if item.kind is not Kind.FUNCTION]


@dataclass
class Accounts:
    findings: list[AuditFinding]
    hunks: list[HunkAccount]
    functions: list[FunctionTrace]


def account(subject: Subject) -> Accounts:
    hunks = list(_hunks(subject))
    result = Accounts([], [], [])
    for pair in subject.pairs:
        causes = {name: _causes(subject, pair, name, hunks) for name in pair.edited}
        for name, (_, found) in causes.items():
            for hunk in found:
                hunk.sources.add(name)
        for symbol in pair.new.symbols.functions:
            if symbol.name in pair.carried:
                trace = _trace(pair, symbol, causes, hunks)
                result.functions.append(trace)
                if trace.cause is TraceCause.UNTRACED:
                    result.findings.append(_untraced(pair, trace))
            elif (left_out := _left_out(pair, symbol, hunks)) and not _is_alias(pair, symbol):
                result.findings.append(_not_in_module(pair, symbol, left_out))
                for hunk in (
                    hunk for name in left_out if name in causes for hunk in causes[name][1]
                ):
                    hunk.missing.add(symbol.name)
    result.findings += _only_recompiled(subject, result.functions)
    result.hunks = [_account(hunk) for hunk in hunks]
    return result


def _hunks(subject: Subject) -> Iterator[_Hunk]:
    application = subject.application
    for file in patches.parse(application.diff()):
        was, now = application.before[file.path], application.after[file.path]
        found = [Change(_whole(c.old, was), _whole(c.new, now)) for c in changes(was, now)]
        last = file.hunks[-1]
        old_tokens = _tokens_up_to(was, last.old_start + len(last.old))
        new_tokens = _tokens_up_to(now, last.new_start + len(last.new))
        for number, hunk in enumerate(file.hunks, 1):
            pairs = zip(
                hunk.old[hunk.leading :][::-1], hunk.new[hunk.leading :][::-1], strict=False
            )
            trailing = [*(a == b for a, b in pairs), False].index(False)
            old = hunk.old_start + hunk.leading + 1, hunk.old_start + len(hunk.old) - trailing
            new = hunk.new_start + hunk.leading + 1, hunk.new_start + len(hunk.new) - trailing
            items = [c.item for c in found if _touches(c.old, old) or _touches(c.new, new)]
            alters = _within(old_tokens, old) != _within(new_tokens, new)
            alters = alters or any(item.tokens[0][0] == "#" for item in items)
            yield _Hunk(file.path, number, old, new, items if alters else [], alters)


def _tokens_up_to(text: str | None, line: int) -> list[tuple[str, int]]:
    return list(takewhile(lambda token: token[1] <= line, tokenize(text or "")))


def _within(tokens: list[tuple[str, int]], lines: tuple[int, int]) -> list[str]:
    return [token for token, line in tokens if lines[0] <= line <= lines[1]]


def _whole(item: Item | None, text: str | None) -> Item | None:
    """A directive is one token, on its first line, however many lines it is continued over."""
    if item is None or item.tokens[0][0] != "#":
        return item
    lines, last = patches.split_lines(text or ""), item.last_line
    while last < len(lines) and lines[last - 1].rstrip().endswith("\\"):
        last += 1
    return replace(item, last_line=last)


def _touches(item: Item | None, lines: tuple[int, int]) -> bool:
    """An empty range, whose last line is before its first, touches what lies around it."""
    return item is not None and item.first_line <= lines[1] and lines[0] <= item.last_line


Causes = tuple[TraceCause, list[_Hunk]]


def _causes(subject: Subject, pair: Pair, name: str, hunks: list[_Hunk]) -> Causes:
    """The hunks that make a source function differ. None, for a helper that just came into use."""
    application = subject.application
    direct, uses = [], set()
    for side, texts, lines in ((pair.old, application.before, 0), (pair.new, application.after, 1)):
        if (function := side.functions.get(name)) is None:
            continue
        file = function.span[0]
        item = _item_of(function, texts[file] if file in texts else subject.target.read(file))
        uses |= set(item.tokens if item else ())
        direct += [
            hunk
            for hunk in hunks
            if hunk.file == file
            and hunk.alters_tokens
            and _touches(item, (hunk.old, hunk.new)[lines])
        ]
    defining = [hunk for hunk in hunks if hunk.definitions]
    named = [hunk for hunk in defining if not uses.isdisjoint(_names(hunk))]
    if direct:
        return TraceCause.EDITED, list(dict.fromkeys(direct + named))
    if name not in pair.old.functions or name not in pair.new.functions:
        return TraceCause.INLINING, []
    called = pair.new.functions[name].callees
    named += [hunk for hunk in hunks if any(item.name in called for item in hunk.items)]
    # Through macros of other headers, any changed definition may be the one.
    found = list(dict.fromkeys(named)) or defining
    return (TraceCause.DEFINITION if found else TraceCause.UNTRACED), found


def _item_of(function: gimple.Function, text: str | None) -> Item | None:
    _, first, last = function.span
    items = [item for item in outline(text or "") if item.kind in (Kind.FUNCTION, Kind.MACRO_CALL)]
    return next(
        (item for item in items if item.first_line <= last and first <= item.last_line), None
    )


def _names(hunk: _Hunk) -> set[str]:
    names = {item.name.split()[-1] for item in hunk.definitions if item.name}
    enums = (item for item in hunk.definitions if item.tokens[0] == "enum")
    return names | {token for item in enums for token in item.tokens if is_name(token)}


def _trace(
    pair: Pair, symbol: Symbol, causes: dict[str, Causes], hunks: list[_Hunk]
) -> FunctionTrace:
    own, before = source_name(symbol.name), pair.old.symbols.by_name.get(symbol.name)
    inside = pair.new.sources_of(symbol) | pair.old.sources_of(symbol)
    edited = sorted(name for name in inside if name in causes and causes[name][1])
    found = list(dict.fromkeys(hunk for name in edited for hunk in causes[name][1]))
    tables = {source_name(reference.name) for reference in pair.new.symbols.references(symbol)}
    tables |= {t for name in inside for t in _variables_of(pair, name, hunks)}
    found += [h for h in hunks if h not in found and not tables.isdisjoint(_names(h))]
    for hunk in found:
        hunk.holders.add(symbol.name)
    strays = [name for name in inside if name in causes and causes[name][0] is TraceCause.UNTRACED]
    if strays:
        cause, detail = TraceCause.UNTRACED, f"no hunk explains the change to {listed(strays)}"
    elif own in edited:
        cause = causes[own][0]
        detail = "a hunk is in it" if cause is TraceCause.EDITED else "it uses a changed definition"
    elif edited:
        cause, detail = TraceCause.INLINING, f"it inlines {listed(edited)}"
    elif found:
        cause, detail = TraceCause.DEFINITION, "it uses changed data"
    elif moved := (inside | _givers_of_constants(pair, symbol)) & pair.differing - pair.edited:
        cause, detail = TraceCause.LINE_NUMBERS, f"__LINE__ moves in {listed(moved)}"
        spans = [pair.new.functions[name].span for name in moved]
        found = [h for h in hunks if any(h.file == f and h.new[0] <= last for f, _, last in spans)]
    else:
        cause = TraceCause.COMPILER
        detail = _why_recompiled(pair, symbol, before)
        files = {(pair.new.functions.get(n) or pair.old.functions[n]).span[0] for n in pair.edited}
        found = [
            hunk for hunk in hunks if hunk.alters_tokens and hunk.file in {*files, pair.unit.path}
        ]
    return FunctionTrace(
        object=module_name(pair.unit.parents[0]),
        name=symbol.name,
        new=before is None,
        cause=cause,
        hunks=tuple(hunk.label for hunk in found),
        detail=detail,
    )


def _givers_of_constants(pair: Pair, symbol: Symbol) -> set[str]:
    """gcc compiles a caller's constant arguments, __LINE__ among them, into a clone."""
    is_clone = ".constprop" in symbol.name
    return callers_in(pair.new, source_name(symbol.name)) if is_clone else set()


def _variables_of(pair: Pair, name: str, hunks: list[_Hunk]) -> Iterator[str]:
    """The changed variables that a function names. gcc may have folded a constant into its code."""
    function = pair.new.functions.get(name)
    for item in (item for hunk in hunks for item in hunk.items if item.kind is Kind.VARIABLE):
        if function and function.mentions(item.name):
            yield item.name


def _why_recompiled(pair: Pair, symbol: Symbol, before: Symbol | None) -> str:
    if before is None:
        return "its source is unchanged, and new code needs a copy of it"
    if shifted := pair.new.sources_of(symbol) ^ pair.old.sources_of(before):
        return (
            f"its source is unchanged, and gcc now decides otherwise on inlining {listed(shifted)}"
        )
    if pair.new.symbols.content(symbol) == pair.old.symbols.content(before):
        return "its code is unchanged, and it belongs with a replaced function"
    return "it reaches the optimiser unchanged, and gcc lays it out differently in the changed unit"


def _left_out(pair: Pair, symbol: Symbol, hunks: list[_Hunk]) -> set[str]:
    """The changed source functions of a symbol that should be in the module, and is not."""
    before = pair.old.symbols.by_name.get(symbol.name)
    edited = pair.new.sources_of(symbol) & pair.edited
    if before is None:
        # Nothing in the module needs it: it is unused, or its user is left out too, or the kernel
        # would have called it while booting.
        own = {symbol.name} & pair.edited - pair.old.functions.keys()
        return own if symbol.section.startswith(".init") else set()
    edited |= pair.old.sources_of(before) & pair.edited
    if _same_but_for_lines(pair, before, symbol, hunks):
        # A jump label, an alternative or an exception fixup differs only in a special section.
        return (edited or {source_name(symbol.name)}) if differing_sections(pair, symbol) else set()
    if not edited and only_moved(pair, before, symbol):
        return set()
    return edited or {source_name(symbol.name)}


def _same_but_for_lines(pair: Pair, before: Symbol, after: Symbol, hunks: list[_Hunk]) -> bool:
    """kpatch passes over a function whose only change is a number that goes to printk.

    That is right for __LINE__ and wrong for any other, so each must move just as its line does.
    """
    old_size, old, old_references = pair.old.symbols.content(before)
    new_size, new, new_references = pair.new.symbols.content(after)
    if (old_size, old_references) != (new_size, new_references):
        return False
    if old == new:
        return True
    old, new = old.ljust(old_size, b"\0"), new.ljust(new_size, b"\0")
    moves = set()
    for name in pair.old.sources_of(before) & pair.old.functions.keys():
        file, first, last = pair.old.functions[name].span
        for line in range(first, last + 1):
            above = [hunk for hunk in hunks if hunk.file == file and hunk.old[1] < line]
            moved = line + (above[-1].new[1] - above[-1].old[1] if above else 0)
            moves.add((line, pair.new.lines.number(file, moved)))

    def is_a_line(start: int) -> bool:
        return tuple(int.from_bytes(c[start : start + 4], "little") for c in (old, new)) in moves

    return all(is_a_line(at) or is_a_line(at - 1) for at in range(old_size) if old[at] != new[at])


def _is_alias(pair: Pair, symbol: Symbol) -> bool:
    """Whether, before and after, it is another name for a function that the module replaces."""

    def names(symbols: Symbols) -> set[str]:
        own = symbols.by_name.get(symbol.name)
        place = own and (own.index, own.start)
        return {other.name for other in symbols.functions if (other.index, other.start) == place}

    return bool(names(pair.old.symbols) & names(pair.new.symbols) & pair.carried.keys())


def _not_in_module(pair: Pair, symbol: Symbol, sources: set[str]) -> AuditFinding:
    return _HUNKS.block(
        ReasonCode.FIX_NOT_IN_MODULE,
        f"The fix changes {symbol.name}, and kpatch-build left that out of the module.",
        [
            f"{pair.unit.object}: {_what_differs(pair, symbol)}",
            f"the change is to {listed(sources)}",
            "create-diff-object's output does not hold it",
        ],
        pair.unit.path,
        source_name(symbol.name),
    )


def _what_differs(pair: Pair, symbol: Symbol) -> str:
    before = pair.old.symbols.by_name.get(symbol.name)
    if before and pair.old.symbols.content(before) == pair.new.symbols.content(symbol):
        return f"the entries of {symbol.name} in {listed(differing_sections(pair, symbol))} differ"
    return f"the code of {symbol.name} in {symbol.section} differs"


def _only_recompiled(subject: Subject, traces: list[FunctionTrace]) -> Iterator[AuditFinding]:
    """Machine code that differs is not shown to do the same, whatever gcc's dump says."""
    if any(t.cause not in (TraceCause.LINE_NUMBERS, TraceCause.COMPILER) for t in traces):
        return
    names = {trace.name for trace in traces if trace.cause is TraceCause.COMPILER}
    for pair in subject.pairs:
        old, new = pair.old.symbols, pair.new.symbols
        kept = names & pair.carried.keys() & old.by_name.keys()
        if other := {n for n in kept if old.content(old.by_name[n]) != new.content(new.by_name[n])}:
            yield _HUNKS.review(
                ReasonCode.UNTRACED_CHANGE,
                f"No statement that gcc compiles changes, yet the machine code of {listed(other)} "
                "does, so it is not known whether the module fixes anything.",
                [f"{pair.unit.object}: gcc's dumps are equal, and the instructions are not"],
                pair.unit.path,
                source_name(min(other)),
            )


def _untraced(pair: Pair, trace: FunctionTrace) -> AuditFinding:
    return _HUNKS.block(
        ReasonCode.UNTRACED_CHANGE,
        f"The module replaces {trace.name} with code that does something else, and {trace.detail}.",
        [f"{pair.unit.object}: gcc's dumps of it differ in more than line numbers"],
        pair.unit.path,
        source_name(trace.name),
    )


def _account(hunk: _Hunk) -> HunkAccount:
    by_kind: dict[Kind, list[str]] = defaultdict(list)
    for item in hunk.items:
        by_kind[item.kind].append(item.name)
    state = "missing" if hunk.missing else "in_module" if hunk.holders else "no_effect"
    if hunk.missing:
        reason = f"the module lacks {listed(hunk.missing)}"
    elif hunk.holders:
        reason = f"it changes {listed(hunk.sources or [item.name for item in hunk.items])}"
    elif not hunk.alters_tokens:
        reason = "it changes only comments or spacing"
    elif hunk.sources:
        reason = f"{listed(hunk.sources)} compiles to the same machine code, or nothing uses it"
    elif functions := by_kind[Kind.FUNCTION]:
        reason = (
            f"gcc sees no change in {listed(functions)}: the lines are under an #if that is off, "
            "say the same in other words, or are in a function that nothing uses"
        )
    else:
        names = listed([item.name for item in hunk.items]) or "what it moves"
        reason = f"no code or data that is compiled changes with {names}"
    return HunkAccount.model_validate(
        {
            "file": hunk.file,
            "hunk": hunk.number,
            "line": hunk.new[0],
            "state": state,
            "functions": sorted(hunk.holders),
            "reason": reason,
        }
    )
