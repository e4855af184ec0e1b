"""Pairs the definitions that a file should have with those that the patch gives it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.statements import Form
from livesmith_kernel.c.syntax_tree import Node
from livesmith_kernel.c.users import names
from livesmith_kernel.patch import Hunk, split_lines
from livesmith_patcher.check.definition import Definition
from livesmith_patcher.check.expected import Entry, ExpectedFile

# The compiler joins or ends lines here where the tokenizer does not.
_MISREAD = re.compile(r"\r(?!\n)|\\[ \t]+\n|[-+&|<>=/*]\\\n[-+&|<>=/*]|\?\?/")
_HEADER = re.compile(r'#include [<"].*\. ?h ?[>"]')


def definitions(
    file: ExpectedFile, target: Sequence[Entry], actual: Sequence[Entry]
) -> Iterator[Definition]:
    """Those in which the patch may differ from the fix. Doubts about the file are added to it."""
    pairs = _paired(file.entries, actual)
    file.doubts += _order_doubts(pairs, actual, file.path)
    taken = set(pairs.values())
    defined = {entry.item.name for entry in actual if entry.item.kind is Kind.FUNCTION}
    originals = {(e.item.kind, e.item.name, e.conditionals): e for e in reversed(target)}
    unexpected = ((None, entry) for entry in actual if entry not in taken)
    for ours, theirs in (*((entry, pairs.get(entry)) for entry in file.entries), *unexpected):
        entry = theirs or ours
        assert entry is not None
        item, noted = entry.item, ours.definition if ours else None
        if ours and theirs and ours.item.tokens == theirs.item.tokens and not noted:
            continue
        was = originals.get((item.kind, item.name, entry.conditionals))
        if _is_left_to_the_compiler(entry, defined, is_dropped=bool(was and not theirs)):
            continue
        definition = noted or Definition(file.path, item.kind, item.name)
        definition.target, definition.expected, definition.actual = map(_nodes, (was, ours, theirs))
        yield definition


def _nodes(entry: Entry | None) -> list[Node]:
    if entry and entry.item.kind in (Kind.MACRO, Kind.DIRECTIVE) and not entry.nodes:
        return [Node(Form.DIRECTIVE, entry.item.tokens)]
    return entry.statements() if entry else []


def _paired(expected: Sequence[Entry], actual: Sequence[Entry]) -> dict[Entry, Entry]:
    left: dict[tuple[Kind, str], list[Entry]] = {}
    for entry in actual:
        left.setdefault((entry.item.kind, entry.item.name), []).append(entry)
    pairs = {}
    for entry in expected:
        alike = left.get((entry.item.kind, entry.item.name), [])
        if found := next((other for other in alike if _stands_alike(entry, other)), None):
            alike.remove(found)
            pairs[entry] = found
    return pairs


def _stands_alike(ours: Entry, theirs: Entry) -> bool:
    """A hunk shows only the innermost #if lines of what it adds."""
    if not ours.is_new:
        return ours.conditionals == theirs.conditionals
    shown = theirs.conditionals[len(theirs.conditionals) - len(ours.conditionals) :]
    return shown == ours.conditionals


def _order_doubts(pairs: dict[Entry, Entry], actual: Sequence[Entry], path: str) -> Iterator[str]:
    """A definition means the same anywhere, unless it crosses a macro that it uses."""
    known = {ours.conditionals for ours in pairs if not ours.is_new} | {()}
    for ours, theirs in ((ours, theirs) for ours, theirs in pairs.items() if ours.is_new):
        name, outer = ours.item.name, theirs.conditionals[: -len(ours.conditionals) or None]
        above = actual[: actual.index(theirs)] if ours.item.kind is Kind.MACRO else ()
        if outer not in known:
            yield f"In {path}, the patch has {name} under `{outer[-1]}`, and the fix does not."
        elif user := next(
            (e for e in above if e.item.kind is not Kind.MACRO and name in names(e.item)), None
        ):
            yield f"In {path}, the patch defines {name} below {user.item.name}, which uses it."
    expected = [theirs for ours, theirs in pairs.items() if not ours.is_new]
    placed = set(expected)
    found = [entry for entry in actual if entry in placed]
    if expected == found:
        return
    blocks = SequenceMatcher(None, expected, found, autojunk=False).get_matching_blocks()
    kept = {expected[a + i] for a, _, size in blocks for i in range(size)}
    for entry in (entry for entry in expected if entry not in kept):
        crossed = set(expected[: expected.index(entry)]) ^ set(found[: found.index(entry)])
        for a, b in (pair for other in crossed for pair in ((entry, other), (other, entry))):
            is_used = a.item.kind is Kind.MACRO and a.item.name in names(b.item)
            is_directive = a.item.kind is Kind.DIRECTIVE and b.item.kind is not Kind.FUNCTION
            if is_used or is_directive or a.item.kind is b.item.kind is Kind.MACRO_CALL:
                yield f"In {path}, the patch has {a.item.name} on the other side of {b.item.name}."
                break


def _is_left_to_the_compiler(entry: Entry, defined: set[str], *, is_dropped: bool) -> bool:
    """A header or a prototype that is missing or does not fit ends the build."""
    item = entry.item
    if item.kind is Kind.DIRECTIVE:
        return bool(_HEADER.fullmatch(item.name)) and not is_dropped
    is_plain = not any(t in ("asm", "__alias", "__attribute__", "__weak") for t in item.tokens)
    return item.kind is Kind.DECLARATION and is_plain and item.name in defined


def misread(path: str, fixed: str, patched: str) -> Iterator[str]:
    if len(_MISREAD.findall(patched)) > len(_MISREAD.findall(fixed)):
        yield f"The patch gives {path} a line ending that the compiler reads in another way."


def other_lines(path: str, fixed: str, hunks: Sequence[Hunk], patched: str) -> Iterator[str]:
    """For a file that is not C. The order of its lines cannot be judged, so it has a doubt."""
    expected = _count([*split_lines(fixed), *(line for hunk in hunks for line in hunk.new)])
    expected.subtract(_count([line for hunk in hunks for line in hunk.old]))
    if {line: n for line, n in expected.items() if n} != _count(split_lines(patched)):
        yield f"The patch does not add and remove the same lines of {path} as the fix."
    elif fixed != patched and not re.search(r"(^|/)(Makefile|Kbuild|Kconfig[\w.-]*)$", path):
        yield f"The checker cannot read {path}, so the fix's lines may be misplaced."


def _count(lines: Sequence[str]) -> Counter[str]:
    return Counter(" ".join(line.split()) for line in lines if line.strip())
