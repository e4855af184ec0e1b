"""Brings back functions of the target that the fix removes, or changes beyond their old callers."""

import re
from collections.abc import Collection, Iterable

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_kernel.c.edits import Editor, respelled
from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.statements import spelled
from livesmith_kernel.c.tokens import is_name
from livesmith_kernel.c.users import (
    Site,
    Source,
    exported_by,
    is_static,
    names,
    seen_from,
    writable_locals,
)
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.propose.state.layouts.mentions import files_spelling
from livesmith_patcher.propose.state.layouts.splices import put_above, span_of, text_of
from livesmith_patcher.propose.state.work import Work

MAX_RESTORED = 40
_LINKAGE = frozenset({"static", "extern", "inline", "noinline", "__always_inline"})
_TYPE_WORDS = re.compile(r"int|long|short|char|unsigned|signed|void|bool")


def signature(function: Item) -> list[str]:
    """Its type: without linkage, and without the names of parameters."""
    head = [token for token in function.head if token not in _LINKAGE and token != ";"]
    return [
        token
        for before, token, after in zip(("", *head), head, (*head[1:], ""), strict=False)
        if not (
            is_name(token)
            and after in (",", ")", "[")
            and before not in ("(", ",", "struct", "enum", "union", "const")
        )
        or _TYPE_WORDS.fullmatch(token)
    ]


class Originals:
    """Collects what old code needs. `restore` then makes the edits."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._removed: dict[str, list[Site]] = {}
        self._changed: dict[str, tuple[Site, Item]] = {}
        changes = work.changes()
        arrived = {change.item.name for _, change in changes if change.old is None}
        for path, change in changes:
            if change.old and change.new is None and change.item.kind is not Kind.DIRECTIVE:
                name = exported_by(change.old) or change.old.name
                for key in _defined(change.old, name) if change.item.name not in arrived else ():
                    self._removed.setdefault(key, []).append(Site(path, change.old))
            elif change.old and change.new and change.item.kind is Kind.FUNCTION:
                self._changed[change.item.name] = Site(path, change.old), change.new
        self.back: list[Site] = []
        self.forked: list[Site] = []

    def need(self, used: Iterable[str]) -> None:
        """Old code names these, and is to find them as it did."""
        for name in sorted(used):
            for site in self._removed.pop(name, ()):
                if site not in self.back:
                    self.back.append(site)
                    self.need(names(site.item))
            if name in self._changed:
                old, new = self._changed[name]
                if signature(old.item) != signature(new):
                    self.fork(name)

    def fork(self, name: str) -> None:
        """The old function stays, and the fixed one gets another name."""
        if name in self._changed:
            old, new = self._changed.pop(name)
            if writable_locals(new):
                raise Refused(f"{name} has a static variable, and cannot exist in two versions.")
            self.forked.append(old)
            self.need(names(old.item))

    def rename(self) -> None:
        """Comes first, so that the old code which is put back is not renamed."""
        if len(self.back) + len(self.forked) > MAX_RESTORED:
            raise Refused(
                f"More than {MAX_RESTORED} of the target's definitions would have to stay."
            )
        for site in self.forked:
            for path in list(files_spelling(self._work.tree, site.name, seen_from(site))):
                self._rename_in(path, site)

    def _rename_in(self, path: str, site: Site) -> None:
        work, source, copy = self._work, Source(self._work.tree), COPY_PREFIX + site.name
        if path != site.path and any(is_static(s.item) for s in source.defining(path, site.name)):
            return
        editor, pristine = Editor(work.read(path)), Source(PatchedTree(work.target, {})).items(path)
        declared = [i for i in pristine if i.kind is Kind.DECLARATION and i.name == site.name]
        needs_prototype = False
        for item in source.items(path):
            if site.name not in names(item) or exported_by(item) or item.kind is Kind.TYPE:
                continue
            if item.kind is Kind.DECLARATION:
                if item.name == site.name and declared:
                    editor.replace(item, text_of(work.target.read(path), declared[0]))
                continue
            if (text := respelled(editor.of(item), {site.name: copy})) != editor.of(item):
                editor.replace(item, text)
                is_own = (path, item.name) == site.key
                needs_prototype |= not (is_own and is_static(item)) and not site.path.endswith(".h")
                if not is_own:
                    work.did(path, item.name, f"Uses {copy}.")
        work.write(path, editor.text)
        if needs_prototype:
            source = Source(work.tree)
            head = (source.defining(site.path, copy) or source.defining(site.path, site.name))[
                0
            ].item.head
            first = next(item for item in source.items(path) if copy in names(item))
            if not (first.name == copy and is_static(first)):
                put_above(work, path, copy, respelled(spelled(head), {site.name: copy}) + ";")

    def restore(self) -> None:
        for site in sorted([*self.back, *self.forked], key=lambda site: site.item.first_line):
            put_back(self._work, site)
            self._work.did(site.path, site.name, "Stays as the target has it, for old code.")


def put_back(work: Work, site: Site) -> None:
    """Behind the nearest item that was above it and is still there, and under its own comment."""
    before, text = work.target.read(site.path) or "", work.read(site.path)
    now, own = outline(text), text_of(before, site.item)
    above = [item for item in outline(before) if item.first_line < site.item.first_line]
    gap = before[span_of(before, above[-1])[1] if above else 0 : span_of(before, site.item)[0]]
    at = 0
    for index in reversed(range(len(above))):
        key = above[index].kind, above[index].name
        same = [item for item in now if (item.kind, item.name) == key]
        if len(same) >= (nth := sum((i.kind, i.name) == key for i in above[: index + 1])):
            at = span_of(text, same[nth - 1])[1]
            break
    if gap.strip() and text.startswith(gap, at):
        at, gap, own = at + len(gap), "", own + "\n" * (site.item.kind is Kind.FUNCTION)
    work.write(site.path, text[:at] + gap + own + text[at:])


def _defined(item: Item, name: str) -> Collection[str]:
    if item.kind is Kind.MACRO_CALL and not exported_by(item):
        return re.findall(r"\((\w+)", name)
    if item.kind is Kind.TYPE and item.tokens[0] == "enum":
        return names(item) - {"enum"}
    return name.split()[-1:]
