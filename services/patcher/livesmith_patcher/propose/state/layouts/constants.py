"""Enumerators and flags keep their values, and those that the fix inserts take free ones."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_kernel.binary.dwarf import COUNTING_ENUMERATOR
from livesmith_kernel.c.edits import Editor, respelled
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.tokens import is_name
from livesmith_kernel.c.types.program import Program
from livesmith_kernel.c.types.written import written
from livesmith_kernel.c.users import Site, Source, words
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.propose.state.layouts.mentions import sites_spelling
from livesmith_patcher.propose.state.layouts.originals import put_back
from livesmith_patcher.propose.state.layouts.splices import changed_sites, text_of
from livesmith_patcher.propose.state.work import Work
from livesmith_runtime.text import first_few

_NUMBER = r"(0[xX][\da-fA-F]+|[1-9]\d*|0)[uUlL]*"
_FLAG = re.compile(rf"#define \w+ (?:\( )?(BIT(?:_ULL)? \( |1[uUlL]* << )?{_NUMBER}(?: \))*")
_ORDERING = frozenset({"<", "<=", ">", ">=", "..."})


def keep_enumerators(work: Work) -> None:
    for path in list(work.tree.changed):
        for old, new in list(_changed_enums(work, path)):
            _keep_enum(work, path, old, new)


def enumerators_of(item: Item) -> list[str]:
    if item.kind is not Kind.TYPE or "enum" not in item.head or "{" not in item.tokens:
        return []
    found, depth, is_next = [], 0, False
    for token in (token for token in item.tokens if token[0] != "#"):
        if is_next and is_name(token):
            found.append(token)
        depth += (token in "({") - (token in ")}")
        is_next = depth == 1 and token in "{,"
    return found


def _changed_enums(work: Work, path: str) -> Iterator[tuple[Item, Item]]:
    """Paired by their enumerators, since an enum need not have a name."""
    pairs = [pair for pair in changed_sites(work) if any(s and s.path == path for s in pair)]
    for old in (was.item for was, _ in pairs if was):
        for new in (now.item for _, now in pairs if now):
            if old.tokens != new.tokens and set(enumerators_of(old)) & set(enumerators_of(new)):
                yield old, new


def _keep_enum(work: Work, path: str, old: Item, new: Item) -> None:
    before = _values(PatchedTree(work.target, {}), path, old)
    after = _values(work.tree, path, new)
    counters = list(itertools.takewhile(COUNTING_ENUMERATOR.search, reversed(before)))[::-1]
    kept = {name: value for name, value in before.items() if name not in counters}
    shifted = [name for name in kept if after.get(name, kept[name]) != kept[name]]
    added, removed = [n for n in after if n not in before], [n for n in before if n not in after]
    shrinks = any(after.get(name, before[name]) < before[name] for name in counters)
    reused = removed and any(after[name] in kept.values() for name in added)
    if not (shifted or shrinks or reused):
        return
    if not _is_incidental(work, path, added, removed):
        _renumber(work, path, shifted)
        return
    if not shifted and not shrinks and len(added) == len(removed):
        return  # a new name for the same value
    values = _free_values(path, kept, {name: after[name] for name in added})
    text = text_of(work.target.read(path), old)
    if values:
        tokens = written(text)
        at = (
            tokens.words.index(counters[0])
            if counters
            else len(tokens.words) - tokens.words[::-1].index("}") - 1
        )
        last = at - 1 if tokens.word(at - 1) != "endif" else None
        start = text.rfind("\n", 0, tokens.spans[at][0]) + 1
        start = tokens.spans[at][0] if text[start : tokens.spans[at][0]].strip() else start
        lines = "".join(f"\t{name} = {value},\n" for name, value in values.items())
        comma = tokens.spans[last][1] if last and tokens.words[last] != "," else None
        text = text[:start] + lines + text[start:]
        text = text if comma is None else f"{text[:comma]},{text[comma:]}"
    current = next(
        item for item in Source(work.tree).items(path) if set(enumerators_of(item)) & set(after)
    )
    editor = Editor(work.read(path))
    editor.replace(current, text)
    work.write(path, editor.text)
    _report(work, path, old.name, shifted or removed, values, [*kept, *added])


def _renumber(work: Work, path: str, shifted: list[str]) -> None:
    """The new values are the fix. They get new names, so that each old name keeps its value."""
    sites = {site for name in shifted for site in sites_spelling(work.tree, name, path)}
    if not shifted or any(s.item.kind is Kind.TYPE and not enumerators_of(s.item) for s in sites):
        return
    for file in sorted({site.path for site in sites}):
        work.write(file, respelled(work.read(file), {n: COPY_PREFIX + n for n in shifted}))
    work.did(path, None, f"Has the new values of {first_few(shifted, 6)} under new names.")
    users = sorted({site.name for site in sites if site.item.kind is Kind.FUNCTION})
    work.review.append(
        f"The fix is there to give {first_few(shifted, 6)} other values, and the rewrite does. "
        f"If {first_few(users, 6) or 'any code'} stores one in an object, a value from before "
        "loading is misread afterwards, and one from before unloading too."
    )


def _values(tree: PatchedTree, path: str, item: Item) -> dict[str, int]:
    known = Program(tree).enumerators(path)
    return {name: known[name] for name in enumerators_of(item) if name in known}


def _is_incidental(work: Work, path: str, added: Collection[str], removed: Collection[str]) -> bool:
    """If no code uses what comes or goes, then the new numbering is itself the fix."""
    sides = ((work.tree, added), (PatchedTree(work.target, {}), removed))
    return any(
        site.item.kind in (Kind.FUNCTION, Kind.VARIABLE)
        or (site.item.kind is Kind.MACRO and site.name != name)
        for tree, found in sides
        for name in found
        for site in sites_spelling(tree, name, path)
    )


def _free_values(path: str, kept: Mapping[str, int], added: Mapping[str, int]) -> dict[str, int]:
    taken, found = set(kept.values()), {}
    all_ = {value for value in (*taken, *added.values()) if value}
    bits = {value for value in all_ if value.bit_count() == 1}
    # Counting gives 1, 2 and 4 too, but not without 3. A few of the others may be masks.
    are_flags = max(bits, default=0) >= 4 and (all_ == bits or len(bits) > len(all_) / 2 + 1)
    for name, value in added.items():
        if value in taken:
            free = (1 << bit for bit in range(64) if not any(v >> bit & 1 for v in taken))
            value = next(free, 0) if are_flags else max(taken) + 1
        if value.bit_length() > max(31, max(taken).bit_length()) or value in taken:
            raise Refused(f"{path} has no free value for {name}.")
        taken.add(value)
        found[name] = value
    return found


def keep_flags(work: Work) -> None:
    """Macros that are renumbered to make room for a new one, or to close the gap of an old one."""
    for path in list(work.tree.changed):
        before, after = _flags(PatchedTree(work.target, {}), path), _flags(work.tree, path)
        moved = [name for name in before if name in after and after[name][1] != before[name][1]]
        for family in dict.fromkeys(map(_family, moved)):
            shifted = [name for name in moved if _family(name) == family]
            left, taken = ({side[n][1] for n in shifted} for side in (before, after))
            added = [n for n in after if n not in before and _family(n) == family]
            removed = [n for n in before if n not in after and _family(n) == family]
            displaces = any(after[n][1] in left for n in added)
            closes_up = any(before[n][1] in taken for n in removed)
            if (displaces or closes_up) and _is_incidental(work, path, added, removed):
                _keep_family(work, path, shifted, added, removed)


def _keep_family(
    work: Work, path: str, shifted: list[str], added: list[str], removed: list[str]
) -> None:
    before, after = _flags(PatchedTree(work.target, {}), path), _flags(work.tree, path)
    family = _family(shifted[0])
    shifted = [name for name in shifted if not COUNTING_ENUMERATOR.search(name)]
    if not shifted:
        return
    kept = {
        n: v
        for n, (_, v) in before.items()
        if _family(n) == family and not COUNTING_ENUMERATOR.search(n)
    }
    values = _free_values(path, kept, {name: after[name][1] for name in added})
    editor = Editor(work.read(path))
    for name in shifted:
        editor.replace(after[name][0], text_of(work.target.read(path), before[name][0]))
    for name, value in values.items():
        item, found = after[name][0], _FLAG.fullmatch(after[name][0].tokens[0])
        assert found is not None
        number = (
            str(value.bit_length() - 1)
            if found[1]
            else hex(value)
            if "x" in found[2]
            else str(value)
        )
        definition = item.tokens[0][: found.start(2)] + number + item.tokens[0][found.end(2) :]
        editor.replace(
            item, re.sub(r"(?<=\() | (?=\))|(?<=BIT) |(?<=BIT_ULL) ", "", definition) + "\n"
        )
    work.write(path, editor.text)
    for name in removed:
        put_back(work, Site(path, before[name][0]))
    _report(work, path, f"{family}_*", shifted, values, [*kept, *added])


def _flags(tree: PatchedTree, path: str) -> dict[str, tuple[Item, int]]:
    return {
        item.name: (item, 1 << min(int(found[2], 0), 64) if found[1] else int(found[2], 0))
        for item in (Source(tree).items(path) if path.endswith((".c", ".h")) else ())
        if item.kind is Kind.MACRO and (found := _FLAG.fullmatch(item.tokens[0]))
    }


def _family(name: str) -> str:
    """Flags of one word share the start of their names: two words of it, where they have more."""
    parts = name.strip("_").split("_")
    return "_".join(parts[: min(2, len(parts) - 1)])


def _report(
    work: Work,
    path: str,
    what: str,
    shifted: list[str],
    values: Mapping[str, int],
    family: Collection[str],
) -> None:
    work.did(path, None, f"Keeps the values of {what}.")
    taking = "".join(f" {name} is {value}." for name, value in values.items())
    work.proven.append(f"{first_few(shifted, 6)} keep the values that old code has stored.{taking}")
    work.review.append(
        f"The fix renumbers {what}, and the rewrite does not. That undoes the fix if a device, a "
        "protocol or user space dictates the numbers."
    )
    if not values:
        return
    ordered = {
        site.name
        for name in family
        for site in sites_spelling(work.tree, name, path)
        for pair in itertools.pairwise(words(site.item))
        if name in pair and not _ORDERING.isdisjoint(pair)
    }
    where = f" {first_few(sorted(ordered), 6)} compare these values by size." if ordered else ""
    work.review.append(
        f"{first_few(list(values), 6)} now comes last in {what}.{where} Judge any test or table "
        "that relies on its place, whether each field that stores it is wide enough, and what old "
        "code does if it finds that value after unloading."
    )
