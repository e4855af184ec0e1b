"""What the fix makes of one file of the target, including its hunks that do not apply."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import isclose

from livesmith_kernel.c.effects import effects_of, own_variables, purity_in
from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.c.patterns import substituted
from livesmith_kernel.c.scope import Scope
from livesmith_kernel.c.syntax_tree import Node, nodes_of
from livesmith_kernel.c.tokens import spans, tokens_of
from livesmith_kernel.patch import Hunk, split_lines
from livesmith_patcher.check.alignment import Alignment, align, is_same, weight
from livesmith_patcher.check.change import Change
from livesmith_patcher.check.context import context_doubts
from livesmith_patcher.check.definition import Definition
from livesmith_patcher.check.fragments import Part, fragments, under
from livesmith_patcher.check.merge import Merge
from livesmith_patcher.check.renames import witnessed

MAX_STATEMENTS = 1500
# A second place that scores this share of the best may as well be the one that is meant.
_RIVAL_SHARE = 0.85
_LEAST_CONTEXT, _LEAST_ELSEWHERE = 0.4, 0.6
# The weight of a statement with two names or more.
_TELLING = 0.6


@dataclass(eq=False)
class Entry:
    """A top-level item of a file, as far as the fix has changed it."""

    item: Item
    conditionals: tuple[str, ...]
    text: str
    # Set once a hunk has been merged into it statement by statement, and the text is out of date.
    nodes: list[Node] | None = None
    # Set once a hunk that does not apply has changed it.
    definition: Definition | None = None
    # The fix adds it, and where in the file is not known.
    is_new: bool = False

    def statements(self) -> list[Node]:
        return self.nodes or nodes_of(self.text, is_code=self.item.kind is Kind.FUNCTION)


def entries_of(text: str) -> list[Entry]:
    lines, items, found = split_lines(text), outline(text), []
    conditionals = tuple[str, ...]()
    for item, following in zip(items, (*items[1:], None), strict=False):
        if item.kind is Kind.DIRECTIVE and item.name.startswith(("#if", "#el", "#endif")):
            conditionals = under(conditionals, item.name)
            continue
        is_macro = item.kind is Kind.MACRO
        last = (following.first_line - 1 if following else None) if is_macro else item.last_line
        found.append(Entry(item, conditionals, "".join(lines[item.first_line - 1 : last])))
    return found


@dataclass
class ExpectedFile:
    path: str
    entries: list[Entry]
    scope: Scope
    # The definitions that the patch changes. Code that the fix's function lacks may be in one.
    edited: Collection[str] = ()
    doubts: list[str] = field(default_factory=list)

    def add(self, hunk: Hunk) -> None:
        for fragment in fragments(hunk):
            old, new = fragment.old, fragment.new
            if old and new:
                self._edit(old, new)
            elif new and new.is_whole:
                self._define(new)
            elif old and old.is_whole:
                self._remove(old)
            else:
                name = (old or new).name  # type: ignore[union-attr]
                self.doubts.append(f"The checker cannot follow the hunk that reshapes {name}.")

    def _noted(self, entry: Entry) -> Definition:
        entry.definition = entry.definition or Definition(
            self.path, entry.item.kind, entry.item.name, is_merged=True
        )
        return entry.definition

    def _named(self, part: Part) -> list[Entry]:
        found = [e for e in self.entries if e.item.name == part.name]
        found = [e for e in found if part.kind in (None, e.item.kind)]
        return [e for e in found if e.item.kind is not Kind.DECLARATION] or found

    def _define(self, part: Part) -> None:
        for entry in entries_of(part.text):
            theirs = [e for e in self._named(part) if not e.is_new]
            if any(e.item.tokens == entry.item.tokens for e in theirs):
                continue
            if theirs and entry.item.kind is not Kind.DECLARATION:
                self.doubts.append(f"The fix defines {part.name}, which the target has otherwise.")
            self.entries.append(replace(entry, conditionals=part.conditionals, is_new=True))

    def _remove(self, part: Part) -> None:
        found = self._named(part)
        same = [entry for entry in found if entry.item.tokens == tokens_of(part.text)]
        if found and len(same) != 1 and part.kind is not Kind.DECLARATION:
            self.doubts.append(f"The fix removes {part.name}, which the target has otherwise.")
        if gone := same or found:
            self.entries.remove(gone[0])

    def _edit(self, old: Part, new: Part) -> None:
        if old.conditionals != new.conditionals:
            self.doubts.append(f"The checker cannot follow the change to the #if of {old.name}.")
        named = self._named(old)
        homes = named or ([] if old.name else self.entries)
        exact = [(e, span) for e in homes if not e.nodes for span in _occurrences(old, e.text)]
        if len(exact) == 1:
            entry, (start, end) = exact[0]
            head = entry.text[:start].rstrip(" \t")
            entry.text = f"{head}{new.text.rstrip()}\n{entry.text[end:]}"
            entry.item = next(iter(outline(entry.text)), entry.item)
            self._noted(entry)
        elif not self._merge(old, new, homes):
            others = [entry for entry in self.entries if entry.item.name in self.edited]
            if found := self._merge(
                old, new, [e for e in others if e not in homes], _LEAST_ELSEWHERE
            ):
                found.doubts.append(f"The fix changes {old.name}, and the patch changes {found}.")
            elif old.kind is not Kind.DECLARATION:
                lack = (
                    "has none of the code that it expects there" if named else "has no such thing"
                )
                what = _first_line(new, old) or _first_line(old, new)
                doubts = self._noted(named[0]).doubts if named else self.doubts
                doubts.append(
                    f"The fix changes {old.name or self.path} (`{what}`), and the target {lack}."
                )

    def _merge(
        self, old: Part, new: Part, homes: Sequence[Entry], least: float = 0
    ) -> Definition | None:
        options = []
        for entry in homes:
            change = Change.of(old, new, is_code=entry.item.kind is Kind.FUNCTION)
            if max(len(change.old), len(change.new)) > MAX_STATEMENTS:
                return None
            nodes = entry.statements()
            options.append((align(change.old, nodes), entry, change, nodes))
        options.sort(key=lambda option: -option[0].score)
        if not options or not options[0][0].places:
            return None
        best, entry, change, nodes = options[0]
        if best.score < least * sum(map(weight, change.old)):
            return None
        definition, name = self._noted(entry), entry.item.name
        if renames := witnessed(best.places, nodes, name, self.scope.knows):
            definition.renames += renames
            for node in (*change.old, *change.new):
                node.tokens = substituted(renames, node.tokens)
            change = replace(change)
            best = align(change.old, nodes)
        definition.doubts += _place_doubts(change, nodes, best, [o[0] for o in options[1:]])
        effects = None
        if entry.item.kind is Kind.FUNCTION:
            definition.doubts += context_doubts(change, nodes, best.places, name)
            definition.context_declarations |= {n.tokens for n in change.new if n.declares}
            variables = own_variables([*nodes, *change.new], name)
            effects = partial(effects_of, variables=variables, is_pure=purity_in(self.scope))
        merge = Merge(change, nodes, best.places, effects)
        entry.nodes = merge.nodes
        if new.has_start and new.name and new.name != old.name:
            entry.item = replace(entry.item, name=new.name)
        definition.doubts += merge.doubts
        return definition


def _occurrences(part: Part, text: str) -> Iterable[tuple[int, int]]:
    """Where the text has just these tokens, whatever the comments and line breaks."""
    wanted, tokens, places = tokens_of(part.text), tokens_of(text), spans(text)
    for at in range(len(tokens) - len(wanted) + 1) if wanted else ():
        end = at + len(wanted)
        is_anchored = (not part.has_start or not at) and (not part.has_end or end == len(tokens))
        if not is_anchored or tokens[at:end] != wanted:
            continue
        # At another depth, other conditions or another loop govern the same lines.
        if _column(text, places[at][0]) == _column(part.text, spans(part.text)[0][0]):
            yield places[at][0], places[end - 1][1]


def _column(text: str, offset: int) -> int:
    return len(text[:offset].rpartition("\n")[2].expandtabs())


def _first_line(part: Part, other: Part) -> str:
    lines = (line.strip() for line in part.text.split("\n") if line not in other.text)
    return next(filter(None, lines), "")


def _place_doubts(
    change: Change, nodes: Sequence[Node], best: Alignment, elsewhere: Sequence[Alignment]
) -> Iterable[str]:
    steps = [step for step in change.steps if not step.is_context]
    moving = [node for step in steps for node in step if node and not node.declares]
    if not moving:
        return
    pins = [pin for pin in change.pins if pin in best.places]
    rival = align(change.old, nodes, {best.places[pin] for pin in pins})
    rivals = [*elsewhere, *[rival] * any(pin in rival.places for pin in pins)]
    whole = sum(map(weight, change.old))
    least = whole if isclose(best.score, whole) else _RIVAL_SHARE * best.score
    keys = [node.key for node in nodes]
    is_pinned = any(keys.count(pin.key) == 1 and weight(pin) > _TELLING for pin in pins)
    if any(other.score > least or isclose(other.score, least) for other in rivals):
        yield f"The hunk with {moving[0]} fits two places in the target about as well."
    elif len(best.places) < len(change.old) and max(map(weight, best.places)) < _TELLING:
        yield f"Only lines that any function has show where {moving[0]} belongs."
    elif best.score < _LEAST_CONTEXT * whole and not is_pinned:
        yield f"The target has under half of the code that the fix expects around {moving[0]}."


def unfixed_twin(hunk: Hunk, text: str) -> str | None:
    """For a hunk whose result the text has: a definition with like code that lacks the change."""
    if tuple(split_lines(text)[hunk.new_start :][: len(hunk.new)]) == hunk.new:
        return None
    entries = entries_of(text)
    for fragment in fragments(hunk):
        if not (fragment.old and fragment.new):
            continue
        named = [entry for entry in entries if entry.item.name == fragment.old.name]
        for entry in named or entries:
            is_code = entry.item.kind is Kind.FUNCTION
            change = Change.of(fragment.old, fragment.new, is_code=is_code)
            if _has_unfixed(change, entry.statements()):
                return entry.item.name
    return None


def _has_unfixed(change: Change, nodes: Sequence[Node]) -> bool:
    fixed: set[Node] = set()
    gone = [step.old for step in change.steps if step.old and not step.is_context]
    while (result := align(change.new, nodes, fixed).places) and all(
        node in result and is_same(node, result[node]) for node in change.written or change.new
    ):
        was = align(change.old, nodes, fixed).places
        if gone and all(node in was and is_same(node, was[node]) for node in gone):
            break
        fixed |= set(result.values())
    found = {o for o, t in align(change.old, nodes, fixed).places.items() if is_same(o, t)}
    return bool(found) and found >= set(gone) and 3 * len(found) >= 2 * len(change.old)
