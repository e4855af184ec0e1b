"""Brings back functions of the target that the fix removes, or changes beyond their old callers."""

import re
from collections.abc import Collection, Iterable

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_kernel.c.edits import respelled
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.statements import spelled
from livesmith_kernel.c.tokens import is_name
from livesmith_kernel.c.users import Site, exported_by, is_static, names, seen_from, writable_locals
from livesmith_patcher.propose.state.candidate import Candidate, files_spelling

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


class OldFunctions:
    """Collects what old code needs. `restore` then makes the edits."""

    def __init__(self, candidate: Candidate) -> None:
        self._candidate = candidate
        self._removed: dict[str, list[Site]] = {}
        self._changed: dict[str, tuple[Site, Item]] = {}
        changes = candidate.changes()
        arrived = {change.item.name for _, change in changes if change.old is None}
        for path, change in changes:
            if change.old and change.new is None and change.item.kind is not Kind.DIRECTIVE:
                for name in _defined(change.old) if change.item.name not in arrived else ():
                    self._removed.setdefault(name, []).append(Site(path, change.old))
            elif change.old and change.new and change.item.kind is Kind.FUNCTION:
                self._changed[change.item.name] = Site(path, change.old), change.new
        self._back: list[Site] = []
        self._forked: list[Site] = []

    def need(self, used: Iterable[str]) -> None:
        """Old code names these, and is to find them as it did."""
        for name in sorted(used):
            for site in self._removed.pop(name, ()):
                if site not in self._back:
                    self._back.append(site)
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
            self._forked.append(old)
            self.need(names(old.item))

    def restore(self) -> list[Site]:
        candidate, sites = self._candidate, [*self._back, *self._forked]
        if len(sites) > MAX_RESTORED:
            raise Refused(
                f"More than {MAX_RESTORED} of the target's definitions would have to stay."
            )
        # Renaming comes first, so that it spares the old code which is put back.
        for site in self._forked:
            candidate.declare(site.name, COPY_PREFIX + site.name)
            for path in list(files_spelling(candidate.tree, site.name, seen_from(site))):
                self._rename_in(path, site)
        for site in sorted(sites, key=lambda site: site.item.first_line):
            candidate.put_back(site.path, site.item)
            candidate.note_edit(site.path, site.name, "Stays as the target has it, for old code.")
        return sites

    def _rename_in(self, path: str, site: Site) -> None:
        candidate, name, copy = self._candidate, site.name, COPY_PREFIX + site.name
        namesake = candidate.function(path, name)
        if path != site.path and namesake and is_static(namesake):
            return
        fixed = candidate.function(site.path, copy) or candidate.function(site.path, name)
        assert fixed is not None
        declared = [
            i for i in candidate.originals(path) if (i.kind, i.name) == (Kind.DECLARATION, name)
        ]
        items = candidate.items(path)
        users = [
            i for i in items if name in names(i) and not exported_by(i) and i.kind is not Kind.TYPE
        ]
        with candidate.editing(path) as editor:
            needs_prototype = not site.path.endswith(".h")
            for item in users:
                if item.kind is Kind.DECLARATION:
                    if item.name == name and declared:
                        editor.replace(item, candidate.original_text(path, declared[0]))
                elif (text := respelled(editor.of(item), {name: copy})) != editor.of(item):
                    editor.replace(item, text)
                    if needs_prototype and not (item.name == name and is_static(item)):
                        editor.put_before(
                            item, items, respelled(spelled(fixed.head), {name: copy}) + ";\n"
                        )
                    needs_prototype = False
                    if item.name != name:
                        candidate.note_edit(path, item.name, f"Uses {copy}.")


def _defined(item: Item) -> Collection[str]:
    if item.kind is Kind.MACRO_CALL:
        return re.findall(r"\((\w+)", item.name)
    if item.kind is Kind.TYPE and item.tokens[0] == "enum":
        return names(item) - {"enum"}
    return item.name.split()[-1:]
