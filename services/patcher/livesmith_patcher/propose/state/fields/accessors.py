"""Sends the uses of new fields through accessors. All is planned on one version of the texts."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

from livesmith_kernel.c.changes import changes
from livesmith_kernel.c.edits import Editor
from livesmith_kernel.c.items import Item, Kind, classify, outline
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.model import Form
from livesmith_kernel.c.types.written import WrittenCall, written
from livesmith_kernel.c.users import parents
from livesmith_kernel.target import VMLINUX, UnitKind
from livesmith_patcher.propose.state import callbacks
from livesmith_patcher.propose.state.candidate import Candidate
from livesmith_patcher.propose.state.fields.added_fields import AddedFields, Mention

_HEADER = """\
/* SPDX-License-Identifier: GPL-2.0 */
/* {purpose} */
#ifndef {guard}
#define {guard}

{body}
#endif
"""


class Accessors:
    def __init__(self, candidate: Candidate) -> None:
        self.candidate = candidate
        self._editors: dict[str, Editor] = {}
        # For each file, the first place that needs a header.
        self._needs: dict[str, dict[str, int]] = defaultdict(dict)
        self._restored: dict[str, list[Item]] = defaultdict(list)
        self._afterwards: list[Callable[[], None]] = []

    def editor(self, path: str) -> Editor:
        if path not in self._editors:
            self._editors[path] = Editor(self.candidate.read(path))
        return self._editors[path]

    def redirect(self, mention: Mention, accessor: str, header: str) -> None:
        """`x->f` becomes `accessor(x)->f`."""
        access, editor = mention.access, self.editor(mention.path)
        assert access.base is not None
        address, mark = ("&", ".") if access.form is Form.DOT else ("", "->")
        editor.wrap(access.base, f"{accessor}({address}", ")")
        editor.splice((access.base[1], access.span[1]), f"->{access.member}")
        self.include(access.path, access.base[0], header)
        self.candidate.declare(
            f"$1{mark}{access.member}", f"{accessor}({address}$1)->{access.member}"
        )

    def drop(self, path: str, call: WrittenCall, why: str) -> None:
        if call.stands_alone:
            self.editor(path).splice(call.text.span(call.at, call.last + 1), f"/* {why} */")
        else:
            self.editor(path).splice(call.span, f"(void)0 /* {why} */")
        self.candidate.superseded.add(call.name)

    def header(self, name: str, purpose: str, body: str) -> None:
        text = _HEADER.format(purpose=purpose, guard=f"_LINUX_{name.upper()}_H", body=body)
        self._afterwards.append(partial(self.candidate.write, f"include/linux/{name}.h", text))

    def include(self, path: str, offset: int, header: str) -> None:
        self._needs[path][header] = min(offset, self._needs[path].get(header, offset))

    def append(self, path: str, text: str, header: str | None = None) -> None:
        self._afterwards.append(partial(self.candidate.append, path, text))
        if header:
            self.include(path, len(self.candidate.read(path)), header)

    def step(self, path: str, phase: callbacks.Phase, code: str, name: str, undo: str = "") -> None:
        adding = partial(callbacks.on, self.candidate, path, phase, code, undo=undo, name=name)
        self._afterwards.append(adding)

    def hold(self, path: str) -> None:
        self._afterwards.append(partial(callbacks.hold, self.candidate, path))

    def restore(self, added: AddedFields) -> None:
        """The target's definition, and the macros that the fix defines inside its own."""
        old, new = added.items
        definition = self.candidate.original_text(added.path, old)
        for token in (t for t in new.tokens if t.startswith("#define") and t not in old.tokens):
            definition += f"#undef {classify([token])[1]}\n{token}\n"
        self.editor(added.path).replace(new, definition)
        self._restored[added.path].append(new)

    def home(self, paths: Iterable[str]) -> str:
        """A C file with these in it, for what is defined once. vmlinux is always there to ask."""
        target, wanted, changed = self.candidate.target, set(paths), self.candidate.tree.changed
        units = [unit.path for unit in target.reach(wanted) if unit.kind is UnitKind.PATCHABLE]
        if not units:
            raise Refused(f"No livepatch can replace the code of {min(wanted)}.")
        return min(
            units,
            key=lambda path: (
                path not in wanted,
                path not in changed and path not in wanted,
                VMLINUX not in parents(target, path),
                path,
            ),
        )

    def apply(self) -> None:
        for path, needs in self._needs.items():
            for header, offset in needs.items():
                self._include(path, offset, f"#include <linux/{header}.h>\n")
        for path, editor in self._editors.items():
            text, original = editor.text, self.candidate.target.read(path)
            self.candidate.write(
                path, original if original and not changes(original, text) else text
            )
        for action in self._afterwards:
            action()

    def _include(self, path: str, offset: int, directive: str) -> None:
        """Above its first user, which a macro may be only once the type is defined."""
        text = self.candidate.read(path)
        items, user = outline(text), written(text).item(offset)
        if user and user.kind is Kind.MACRO:
            below = [item for item in self._restored[path] if item.first_line > user.first_line]
            last = below[-1].last_line if below else user.first_line - 1
            user = next((item for item in items if item.first_line > last), None)
        if user is None or offset >= len(text):
            self.editor(path).insert(len(text), directive)
        else:
            self.editor(path).put_before(user, items, directive)
